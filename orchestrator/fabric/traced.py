"""Switches and cables are worked out from traces, tier by tier from the leaves up.

Most switches answer from the address of the port that a packet came in by. Such an address stands
for one cable, so the hops before it are all one switch. Other switches answer from one address of
their own, or from that of the port by which the answer leaves, which says nothing of the cable.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linkgauge.orchestrator.fabric.addresses import mates, switch_names
from linkgauge.orchestrator.fabric.topology import Cable, Port
from linkgauge.orchestrator.fabric.traces import SILENT, Mask, Numbers, Traces, joined_groups, tally
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import in_order

SOURCE = "the traces"
"""A traced cable has this in place of a file."""
_CHANCE_OF_MISSING = 1e-8
"""A switch's uplinks are complete if one more would be missed only by this chance."""
_UNANSWERED_SHARE = 1 / 16
"""Nor are they if more flows than this share of one cable's, in both directions, went elsewhere."""
_MANY_PAIRS = 24

_Ends = dict[tuple[int, int], tuple[list[str], list[str]]]
"""A lower switch and an upper one each have their addresses on the cables between them."""


class _Crossings(NamedTuple):
    """Each trace that crossed from one tier to the next has an entry in each array."""

    switch: Numbers
    """This is the lower switch."""
    lower: Numbers
    upper: Numbers
    """These are the two hops."""


def traced_cables(traces: Traces) -> list[Cable]:
    return list(_Inference(traces).cables())


class _Inference:
    def __init__(self, traces: Traces) -> None:
        self._traces, self._addresses = traces, traces.addresses
        self._names = switch_names(traces.names)
        self._name_of = self._credible_names()
        """Each address has the number of the first one with the same switch's name, or 0."""
        switches, leaves = traces.leaves()
        self._switch_of = self._joined_by_name(switches, np.isin(switches, leaves))
        self._leaf_of = self._switch_of[leaves]
        src, dst = self._leaf_of[traces.src], self._leaf_of[traces.dst]
        # A flow does not come back to its leaf, so several leaves share that gateway's address.
        shared = src[traces.has_arrived & (traces.lengths > 1) & (src == dst)]
        self._leaf_of[np.isin(self._leaf_of, shared)] = SILENT
        self._tiers: list[tuple[_Crossings, _Crossings]] = []
        """The cables above each tier were crossed upwards, and downwards."""
        self._answer_by_port = False
        """A tier has shown that switches answer from the port that a packet came in by."""
        is_plain = self._climbs_and_descends()
        for tier in range(1, int(traces.lengths[is_plain].max(initial=0)) // 2 + 1):
            self._add_tier(tier, is_plain & (traces.lengths > 2 * tier))

    def cables(self) -> Iterator[Cable]:
        names = self._switch_names()
        gateways = {nic: hop for nic, hop, _ in tally(self._traces.src, self._traces.hops[:, 0])}
        sharing = Counter(gateways.values())
        for number, leaf in enumerate(self._leaf_of.tolist()):
            if leaf:
                hop = gateways.get(number, SILENT)
                port = self._port(names[leaf], [self._addresses[hop]], sharing[hop] == 1)
                host, nic = self._traces.nics[number]
                yield Cable(Port(host, nic, True, label=nic), port, "traced", SOURCE)
        for tier in range(1, len(self._tiers) + 1):
            yield from sorted(self._between(tier, names), key=_place)

    def _credible_names(self) -> Numbers:
        """A name that a flow met twice is not that of one switch."""
        firsts: dict[str, int] = {}
        found = [
            firsts.setdefault(name.switch, number) if (name := self._names.get(address)) else 0
            for number, address in enumerate(self._addresses)
        ]
        name_of = np.array(found)
        met = np.sort(name_of[self._traces.hops[self._traces.has_arrived]], axis=1)
        return np.where(np.isin(name_of, met[:, 1:][met[:, 1:] == met[:, :-1]]), 0, name_of)

    def _usual_names(self, switch_of: Numbers, among: Mask) -> dict[int, int]:
        """A switch has the name that most of its addresses have, since a record may be stale."""
        among = among & (self._name_of != 0)
        counts = np.bincount(switch_of[among]).tolist()
        votes = tally(switch_of[among], self._name_of[among])
        return {switch: name for switch, name, count in votes if 2 * count > counts[switch]}

    def _joined_by_name(self, switch_of: Numbers, among: Mask) -> Numbers:
        firsts: dict[int, int] = {}
        names = self._usual_names(switch_of, among)
        like = [firsts.setdefault(name, switch) for switch, name in names.items()]
        return joined_groups(switch_of, np.array([*names], np.int64), np.array(like, np.int64))

    def _climbs_and_descends(self) -> Mask:
        """Select the traces that go up from a known leaf, and as far down to another."""
        traces = self._traces
        is_leaf = np.isin(self._switch_of, self._leaf_of) & (self._switch_of != SILENT)
        places = np.arange(traces.hops.shape[1])
        is_inner = (places > 0) & (places < traces.lengths[:, None] - 1)
        is_detour = (is_leaf[traces.hops] & is_inner).any(axis=1)
        has_leaves = (self._leaf_of[traces.src] != SILENT) & (self._leaf_of[traces.dst] != SILENT)
        found: Mask = traces.has_arrived & (traces.lengths % 2 == 1) & has_leaves & ~is_detour
        return found

    def _add_tier(self, tier: int, crossing: Mask) -> None:
        """Find out which addresses of the next tier are one switch."""
        traces, ways = self._traces, []
        for nics, lower, upper in (
            (traces.src, traces.hops[:, tier - 1], traces.hops[:, tier]),
            (traces.dst, traces.from_end(tier - 1), traces.from_end(tier)),
        ):
            switch = self._leaf_of[nics] if tier == 1 else self._switch_of[lower]
            kept = crossing & (switch != SILENT)
            ways.append(_Crossings(switch[kept], lower[kept], upper[kept]))
        up, down = ways
        self._tiers.append((up, down))
        by_port = self._joined_by_cable(up, down)
        # Unless addresses stand for cables, that makes one switch of all those above another.
        # If they did in the tier below, then parallel cables to one switch are the likelier cause.
        several = _have_several_switches_above(up, by_port)
        self._answer_by_port |= 2 * sum(several) >= len(several) > 0
        if self._answer_by_port or not several:
            self._switch_of = by_port
        is_above = np.zeros(len(self._addresses), bool)
        is_above[up.upper] = is_above[down.upper] = True
        self._switch_of = self._joined_by_name(self._switch_of, is_above)

    def _joined_by_cable(self, up: _Crossings, down: _Crossings) -> Numbers:
        """Join the hops before each port of a lower switch, and the mate of that port's address."""
        size = len(self._addresses)
        is_port = np.zeros(size, bool)
        is_port[down.lower] = True
        is_port[up.lower] = is_port[SILENT] = False
        below: dict[int, int] = {}
        for hop, switch, _ in tally(up.upper, up.switch):
            below[hop] = SILENT if hop in below else switch
        heard = is_port[down.lower] & (down.upper != SILENT)
        ports, before = down.lower[heard], down.upper[heard]
        far_end = np.zeros(size, np.int64)
        far_end[ports] = before
        numbers, switch_of = self._traces.numbers, self._switch_of.tolist()
        for port in np.flatnonzero(far_end).tolist():
            for mate in map(numbers.get, mates(self._addresses[port])):
                if mate and below.get(mate) == switch_of[port]:
                    far_end[port] = mate
                    break
        return joined_groups(self._switch_of, before, far_end[ports])

    def _switch_names(self) -> dict[int, str]:
        """A switch without a name of its own goes by its lowest address."""
        usual = self._usual_names(self._switch_of, self._switch_of != SILENT)
        uses, switch_of = Counter(usual.values()), self._switch_of.tolist()
        names = {}
        for switch, own in grouped(range(1, len(switch_of)), switch_of.__getitem__).items():
            if uses[usual.get(switch, 0)] == 1:
                names[switch] = self._names[self._addresses[usual[switch]]].switch
            else:
                names[switch] = in_order(self._addresses[number] for number in own)[0]
        return names

    def _between(self, tier: int, names: dict[int, str]) -> Iterator[Cable]:
        """Yield the cables above one tier."""
        ends, crossed = self._ends(*self._tiers[tier - 1])
        uses = Counter(address for own in ends.values() for side in own for address in side)
        switch_of, numbers = self._switch_of.tolist(), self._traces.numbers
        has_many = {s for s, n in Counter(switch_of[numbers[a]] for a in uses).items() if n > 1}
        cables = {pair: _paired(*own, uses) for pair, own in ends.items()}
        # The one that is left of two parallel cables must not take the name of the missing one.
        are_parallel = 2 * sum(len(own) > 1 for own in cables.values()) >= len(cables)

        def end(switch: int, addresses: list[str], is_parallel: bool) -> Port:
            is_shared = any(uses[address] > 1 for address in addresses)
            if is_shared and switch in has_many:
                return Port(names[switch], aliases=tuple(in_order(addresses)))
            port = self._port(names[switch], addresses, not (is_shared or addresses[1:]))
            return port.by_address() if is_parallel else port

        unknown = self._unknown_uplinks(tier)
        for lower, pairs in grouped(cables, lambda pair: pair[0]).items():
            count = sum(len(cables[pair]) for pair in pairs)
            is_complete = (
                self._flows_are_samples
                and (count / (count + 1)) ** crossed[lower] < _CHANCE_OF_MISSING
                and unknown[lower] * count < _UNANSWERED_SHARE * crossed[lower]
            )
            for pair in pairs:
                is_parallel = are_parallel or len(cables[pair]) > 1
                for ours, theirs in cables[pair]:
                    a, b = end(lower, ours, is_parallel), end(pair[1], theirs, is_parallel)
                    yield Cable(a, b, "traced", SOURCE, is_complete=is_complete)

    def _ends(self, up: _Crossings, down: _Crossings) -> tuple[_Ends, Counter[int]]:
        """Return the addresses between each two switches, and each lower one's count of flows."""
        ends: _Ends = {}
        crossed: Counter[int] = Counter()
        for lower, upper, hop, count in tally(up.switch, self._switch_of[up.upper], up.upper):
            if upper:
                crossed[lower] += count
                ends.setdefault((lower, upper), ([], []))[1].append(self._addresses[hop])
        fan_in = Counter(upper for _, upper in ends)
        for lower, upper, hop, count in tally(down.switch, self._switch_of[down.upper], down.lower):
            # What only one switch leads up to may be a mere port of a switch that is not known.
            if (lower, upper) in ends or fan_in[upper] > 1 or self._name_of[upper]:
                crossed[lower] += count
                own = ends.setdefault((lower, upper), ([], []))[0]
                own += [self._addresses[hop]] if hop else []
        return ends, crossed

    def _unknown_uplinks(self, tier: int) -> Counter[int]:
        """Count the flows that left each switch for a silent one, or for one that none got past."""
        traces, up = self._traces, self._tiers[tier - 1][0]
        hops = traces.hops[:, tier]
        is_new = ~traces.has_arrived & (traces.lengths == tier + 1) & (hops != SILENT)
        is_new &= ~np.isin(hops, traces.hops[traces.has_arrived]) if is_new.any() else False
        before = self._switch_of[traces.hops[is_new, tier - 1]]
        return Counter([*up.switch[up.upper == SILENT].tolist(), *before.tolist()])

    def _port(self, switch: str, addresses: Sequence[str], is_own: bool) -> Port:
        address, *aliases = in_order(addresses) if addresses[1:] else addresses or [""]
        name = self._names.get(address) if is_own else None
        port = name.port if name and name.switch == switch else None
        return Port(switch, port, address=address or None, aliases=tuple(aliases))

    @cached_property
    def _flows_are_samples(self) -> bool:
        """Where only addresses are hashed, the flows of two NICs are one sample and not many.

        So either ports make a difference, or nothing does for many pairs of NICs.
        """
        traces, up = self._traces, self._tiers[0][0]
        pairs, hops = traces.src * len(traces.nics) + traces.dst, traces.hops[:, 1]
        is_other = (hops[1:] != hops[:-1]) & (hops[1:] != SILENT) & (hops[:-1] != SILENT)
        if (is_other & (pairs[1:] == pairs[:-1])).any():
            return True
        has_one_way = len([*tally(up.switch, up.upper)]) == len([*tally(up.switch)])
        return has_one_way and len([*tally(pairs[hops != SILENT])]) >= _MANY_PAIRS


def _have_several_switches_above(up: _Crossings, switch_of: Numbers) -> list[bool]:
    """Tell of each switch with several uplinks whether they would lead to several switches."""
    heard = up.upper != SILENT
    hops, above = (
        Counter(switch for switch, *_ in tally(up.switch[heard], upper[heard]))
        for upper in (up.upper, switch_of[up.upper])
    )
    return [above[switch] > 1 for switch, count in hops.items() if count > 1]


def _paired(
    lower: list[str], upper: list[str], uses: Counter[str]
) -> list[tuple[list[str], list[str]]]:
    """Give each cable between two switches its addresses, or else all of them to one entry."""
    if (lower[1:] or upper[1:]) and all(uses[address] == 1 for address in (*lower, *upper)):
        for subnet in (slice(0, 1), slice(1, 2)):
            mated = {own: mate for own in lower for mate in mates(own)[subnet] if mate in upper}
            rest = [own for own in lower if own not in mated], [*{*upper} - {*mated.values()}]
            if mated and max(map(len, rest)) < 2:
                return [([own], [mate]) for own, mate in mated.items()] + [rest] * any(rest)
    return [(lower, upper)]


def _place(cable: Cable) -> tuple[int | str, ...]:
    a, b = cable.a.node, cable.b.node
    return len(a), a, len(b), b, cable.b.address or ""
