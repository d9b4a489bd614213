"""The switches near a run's hosts and the cables between them are numbered, so that a route is a
short list of numbers. Planning and judging use the same graph.

A link is one direction of a cable. Link `2 * cable` leads up, away from the hosts, and the next
one leads down.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.networks import NicKey

Route = tuple[int, ...]
"""These are the links between switches, in the order of crossing. Inside a leaf there are none."""
Hops = Sequence[str | None]
"""Each switch on a traced route answered from an address, or stayed silent."""

Reach = Callable[[NicKey, NicKey], bool]
"""This tells whether a test can send a flow from one NIC to another."""

UP, DOWN = 0, 1
_MAX_LINKS = 12


class Flow(NamedTuple):
    """Bytes are to go from one NIC to another, by this route if it is not None."""

    src: NicKey
    dst: NicKey
    route: Route | None = None


class Probe(NamedTuple):
    """These flows are to run at once, and for at least so long."""

    flows: Sequence[Flow]
    duration_s: float
    rail: int | None = None
    """A NIC that is on several rails takes the one that runs together with this."""


@dataclass(frozen=True)
class Forwarding:
    """Static routes follow from these tables, whose lists have an entry for each switch."""

    lids: Mapping[NicKey, int]
    ports: Sequence[bytes]
    """A switch has an output port for each LID."""
    links: Sequence[Mapping[int, int]]
    """Each of a switch's ports that leads to another switch has its link."""


@dataclass(frozen=True, eq=False)
class SwitchGraph:
    switches: Sequence[str] = ()
    tiers: Sequence[int] = ()
    """A leaf is in tier 1."""
    cables: Sequence[str] = ()
    ends: Sequence[tuple[int, int]] = ()
    """Each cable has its lower switch and then its upper one."""
    gbit_per_s: Sequence[float | None] = ()
    """Each cable has trained to this rate, if that is known."""
    leaves: Mapping[NicKey, int] = field(default_factory=dict)
    """Each NIC has its switch. Slurm's tree knows only hosts, and gives them the NIC ""."""
    addresses: Mapping[int, str] = field(default_factory=dict)
    """A traced link has the address from which the switch at its far end answers, or "" if
    that address does not follow from the link."""
    switch_of: Mapping[str, int] = field(default_factory=dict)
    """Each address that has answered a trace belongs to this switch."""
    forwarding: Forwarding | None = None
    joined: frozenset[tuple[str, str]] = frozenset()
    """A trace has arrived between NICs of each of these pairs of names, so they have a route."""

    @property
    def has_routes(self) -> bool:
        """Traces or forwarding tables tell which cables a flow takes."""
        return bool(self.addresses or self.forwarding)

    def is_static(self, switch: int | None) -> bool:
        """A cluster may have a network with forwarding tables beside one that is traced."""
        return bool(self.forwarding and switch is not None and self.forwarding.ports[switch])

    def leaf_of(self, nic: NicKey) -> int | None:
        """Return a NIC's switch, or else the one that Slurm's tree gives its host."""
        return self.leaves.get(nic, self.leaves.get((nic[0], "")))

    def tail(self, link: int) -> int:
        """Return the switch that sends on a link."""
        return self.ends[link >> 1][link & 1]

    def head(self, link: int) -> int:
        """Return the switch that receives from a link."""
        return self.ends[link >> 1][1 - (link & 1)]

    @cached_property
    def links_from(self) -> list[tuple[list[int], list[int]]]:
        """Each switch has its outgoing links under `UP` and `DOWN`."""
        found: list[tuple[list[int], list[int]]] = [([], []) for _ in self.switches]
        for link in range(2 * len(self.cables)):
            found[self.tail(link)][link & 1].append(link)
        return found

    @cached_property
    def nics(self) -> list[list[NicKey]]:
        """Each switch has the NICs that are plugged into it."""
        found: list[list[NicKey]] = [[] for _ in self.switches]
        for nic, leaf in self.leaves.items():
            found[leaf].append(nic)
        return found

    @cached_property
    def below(self) -> list[int]:
        """Each switch has a set of the leaves that it reaches downwards, with a bit for each."""
        found = [bool(own) << switch for switch, own in enumerate(self.nics)]
        for lower, upper in sorted(self.ends, key=lambda ends: self.tiers[ends[0]]):
            found[upper] |= found[lower]
        return found

    def route(self, src: NicKey, dst: NicKey, hops: Hops | None = None) -> Route | None:
        """Return the route that a flow took, or None if any part of it is unknown."""
        if (first := self.leaves.get(src)) is None or (last := self.leaves.get(dst)) is None:
            return None
        if hops:
            return self._traced_route(first, last, hops)
        if first == last:
            return ()
        return self._static_route(first, last, dst)

    def via(self, route: Route | None) -> tuple[str, ...] | None:
        """Return the hops after the first that steer a flow onto a route, if they are known."""
        if not route or not all(link in self.addresses for link in route):
            return None
        return tuple(self.addresses[link] for link in route)

    def flows_across(self, link: int, generator: random.Random) -> Iterator[Flow | None]:
        """Yield random flows over a link without end, and None for each try that found none.

        Each is on a route that it takes by the forwarding tables, or can be steered onto.
        """
        while True:
            if self.is_static(self.tail(link)):
                yield self._static_flow(link, generator)
            elif (route := self._shortest_route(link, generator)) and self.via(route):
                src, dst = self.nics[self.tail(route[0])], self.nics[self.head(route[-1])]
                yield Flow(generator.choice(src), generator.choice(dst), route)
            else:
                yield None

    def links_towards(self, switch: int, leaf: int) -> list[int]:
        """Return the links by which a switch may send a packet on to a leaf."""
        if not self.below[switch] >> leaf & 1:
            return self.links_from[switch][UP]
        return [n for n in self.links_from[switch][DOWN] if self.below[self.head(n)] >> leaf & 1]

    def steered_route(self, src: NicKey, dst: NicKey, generator: random.Random) -> Route | None:
        """Try to find a random route between two NICs that a flow can be steered onto."""
        switch, last, route = self.leaves.get(src), self.leaves.get(dst), list[int]()
        while switch != last and len(route) < _MAX_LINKS:
            if switch is None or last is None or not (links := self.links_towards(switch, last)):
                return None
            route.append(generator.choice(links))
            switch = self.head(route[-1])
        return tuple(route) if switch == last and self.via(tuple(route)) else None

    def _traced_route(self, first: int, last: int, hops: Hops) -> Route | None:
        """A silent hop is no obstacle if only one cable could have been its own.

        A trace that met a switch twice ran into a loop, as while a link is down. It arrived once
        the loop had ended, so the flow did not take that route.
        """
        near, met, route = first, {first}, []
        for place, hop in enumerate(hops[1:], start=2):
            if (found := self._traced_links.get((near, hop))) is None:
                far = self.switch_of.get(hop) if hop else last if place == len(hops) else None
                links = self.links_between.get((near, far), [])
                if len(links) != 1 or far is None:
                    return None
                found = links[0], far
            link, near = found
            if near in met:
                return None
            met.add(near)
            route.append(link)
        return tuple(route) if near == last else None

    @cached_property
    def _traced_links(self) -> dict[tuple[int | None, str | None], tuple[int, int]]:
        """A switch and the address of the next hop give a link and its far end, if just one."""
        found = grouped(self.addresses, lambda link: (self.tail(link), self.addresses[link]))
        return {key: (own[0], self.head(own[0])) for key, own in found.items() if not own[1:]}

    @cached_property
    def links_between(self) -> dict[tuple[int | None, int | None], list[int]]:
        return grouped(range(2 * len(self.cables)), lambda link: (self.tail(link), self.head(link)))

    def _static_route(self, switch: int, last: int, dst: NicKey) -> Route | None:
        route: list[int] = []
        while switch != last:
            if (link := self._next_link(switch, dst)) is None or len(route) == _MAX_LINKS:
                return None
            route.append(link)
            switch = self.head(link)
        return tuple(route)

    def _next_link(self, switch: int, dst: NicKey) -> int | None:
        if not (tables := self.forwarding) or (lid := tables.lids.get(dst)) is None:
            return None
        ports = tables.ports[switch]
        return tables.links[switch].get(ports[lid]) if lid < len(ports) else None

    def _static_flow(self, link: int, generator: random.Random) -> Flow | None:
        """Choose a destination that the link serves, and walk back to a source."""
        switch = self.tail(link)
        if link not in self._served:
            self._served[link] = [n for n in self.leaves if self._next_link(switch, n) == link]
        if not self._served[link]:
            return None
        dst = generator.choice(self._served[link])
        for _ in range(_MAX_LINKS):
            if self.nics[switch]:
                src = generator.choice(self.nics[switch])
                return Flow(src, dst, route) if (route := self.route(src, dst)) else None
            if (used := self._feeders.get((switch, dst))) is None:
                arriving = (own ^ 1 for way in self.links_from[switch] for own in way)
                used = [n for n in arriving if self._next_link(self.tail(n), dst) == n]
                self._feeders[switch, dst] = used
            if not used:
                break
            switch = self.tail(generator.choice(used))
        return None

    @cached_property
    def _served(self) -> dict[int, list[NicKey]]:
        """A link that has been asked about has the destinations that it serves."""
        return {}

    @cached_property
    def _feeders(self) -> dict[tuple[int, NicKey], list[int]]:
        """A switch and a destination have the links that bring its packets to the switch."""
        return {}

    def _shortest_route(self, link: int, generator: random.Random) -> Route | None:
        """Walk from a leaf up over the link's cable, and down to a leaf that is no nearer."""
        climb = [link & ~1]
        while not self.nics[switch := self.tail(climb[0])]:
            if not (down := self.links_from[switch][DOWN]):
                return None
            climb.insert(0, generator.choice(down) ^ 1)
        while (up := self.links_from[self.head(climb[-1])][UP]) and generator.random() < 0.5:
            climb.append(generator.choice(up))
        route, nearer = list(climb), self.below[self.tail(climb[-1])]
        while len(route) == len(climb) or not self.nics[self.head(route[-1])]:
            if not (down := self.links_from[self.head(route[-1])][DOWN]):
                return None
            route.append(generator.choice(down))
        if nearer >> self.head(route[-1]) & 1:
            return None
        return tuple(own ^ 1 for own in reversed(route)) if link & 1 else tuple(route)
