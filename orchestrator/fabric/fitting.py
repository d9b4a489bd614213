"""Traced cables take the names and ports of the cabling plan, as far as the two agree."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from linkgauge.orchestrator.fabric.topology import Cable, Port, Topology, Wiring
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.model.hosts import short_name

_Place = tuple[str, str | None, str]


def fitted(topology: Topology) -> Topology:
    """Merge the traces with the files, whose hosts and NICs must have the run's names."""
    if not (traced := topology.on_basis("traced")):
        return topology
    files = replace(topology, cables=[c for c in topology.cables if c.basis != "traced"])
    planned = files.wiring if files.on_basis("planned") else Wiring([])
    has_only_leaves = all(cable.a.is_host for cable in traced)
    if files.on_basis("discovered"):
        return files if has_only_leaves else _with_another_network(files, traced)
    # Traces do not show the switches that only bridge.
    if (
        has_only_leaves
        and not planned.cables
        and len(files.wiring.switches_near(cable.a.node for cable in traced)) > 1
    ):
        return files
    if not planned.cables:
        return topology
    names = _planned_names(found := Wiring(traced), planned)
    if any(planned.tiers[name] > found.tiers[own] for own, name in names.items()):
        note = (
            f"The traces do not show the leaves of {planned.cables[0].file}, so they are not used."
        )
        return replace(files, notes=[*files.notes, note])

    def renamed(end: Port) -> Port:
        return end if end.is_host else end._replace(node=names.get(end.node, end.node))

    traced = [cable._replace(a=renamed(cable.a), b=renamed(cable.b)) for cable in traced]
    merged = list(_merged(traced, planned))
    return replace(
        files,
        cables=[*files.cables, *(cable for cable in merged if cable.basis == "traced")],
        untraced=[cable for cable in merged if cable.basis == "planned"],
    )


def _with_another_network(files: Topology, traced: list[Cable]) -> Topology:
    """Keep traces beside discovered cables, if they are of other NICs. A plan may hold both."""
    nics = {nic[:2] for cable in traced for nic in cable.nics}
    discovered = files.on_basis("discovered")
    if any(nic[:2] in nics for cable in discovered for nic in cable.nics):
        note = f"The traces are not used, since {discovered[0].file} describes the same NICs."
        return replace(files, notes=[*files.notes, note])

    def places(cable: Cable) -> list[Hashable]:
        return [end[:2] if end.is_host else end.node for end in cable.ends]

    planned = files.on_basis("planned")
    reached = {
        n for own in connected_groups(map(places, planned)) if nics.intersection(own) for n in own
    }
    its_plan = {cable: None for cable in planned if places(cable)[0] in reached}
    beside = fitted(Topology([*its_plan, *traced]))
    others = [cable for cable in files.cables if cable not in its_plan]
    return replace(files, cables=others, notes=[*files.notes, *beside.notes], beside=beside)


def _planned_names(found: Wiring, planned: Wiring) -> dict[str, str]:
    """Match switches by their names, and the others by what they hold, where that is certain."""
    alike = grouped(planned.tiers, short_name)
    names = {}
    for switch in found.tiers:
        if switch in planned.tiers:
            names[switch] = switch
        elif "." not in switch and len(like := alike.get(switch.lower(), [])) == 1:
            names[switch] = like[0]
    planned_leaves = {(c.a.node, c.a.name): c.b.node for c in planned.cables if c.a.is_host}
    held = [
        (cable.b.node, leaf)
        for cable in found.cables
        if cable.a.is_host and (leaf := planned_leaves.get((cable.a.node, cable.a.name)))
    ]
    ours, theirs = (Counter(pair[side] for pair in held) for side in (0, 1))
    taken = set(names.values())
    for (own, leaf), count in Counter(held).items():
        if own not in names and leaf not in taken and 2 * count > max(ours[own], theirs[leaf]):
            names[own] = leaf
    for tier in range(2, max(found.tiers.values()) + 1):
        below, meant = _below(found, tier, names), _below(planned, tier, {})
        taken = set(names.values())
        meant = {switch: lower & taken for switch, lower in meant.items() if switch not in taken}
        free = grouped(meant, meant.__getitem__)
        for lower, like in grouped(below.keys() - names.keys(), below.__getitem__).items():
            # A switch that should hold more may be this one, with a cable missing.
            if len(like) == len(free.get(lower, ())) == 1 and not any(lower < own for own in free):
                names[like[0]] = free[lower][0]
    return names


def _below(wiring: Wiring, tier: int, names: Mapping[str, str]) -> dict[str, frozenset[str]]:
    cables = (c for c in wiring.cables if not c.a.is_host and wiring.tier(c.b) == tier)
    return {
        switch: frozenset(names.get(cable.a.node, cable.a.node) for cable in own)
        for switch, own in grouped(cables, lambda cable: cable.b.node).items()
    }


def place_of(cable: Cable) -> _Place:
    """Traces tell a NIC from another, but not always a switch's ports."""
    return cable.a.node, cable.a.name if cable.a.is_host else None, cable.b.node


def _merged(traced: Sequence[Cable], planned: Wiring) -> Iterator[Cable]:
    """Yield the traced cables, and then the planned ones for which none of those may stand."""
    meant = grouped(planned.cables, place_of)
    uses = Counter(end.address for cable in traced for end in cable.ends)
    for place, own in grouped(traced, place_of).items():
        yield from _paired(own, meant.setdefault(place, []), uses)
    beside_unplanned = {c.a.node for c in traced if c.b.node not in planned.tiers}
    seen = {place_of(cable)[:2] for cable in traced if cable.a.is_host}
    known = {cable.b.node for cable in traced}
    for cable in (cable for own in meant.values() for cable in own):
        if cable.a.is_host:
            if place_of(cable)[:2] not in seen:
                yield cable
        elif cable.a.node not in beside_unplanned or cable.b.node in known:
            yield cable


def _paired(traced: list[Cable], planned: list[Cable], uses: Counter[str | None]) -> list[Cable]:
    """Give ports to the cables between two nodes. Only missing ones are left in `planned`."""
    found, rest = [], []
    for cable in traced:
        if like := next((other for other in planned if _shares_port(cable, other)), None):
            planned.remove(like)
            found.append(_with_ports(cable, like))
        else:
            rest.append(cable)
    if len(rest) == len(planned) == 1:
        return [*found, _with_ports(rest[0], planned.pop())]
    ends = [end for cable in rest for end in cable.ends]
    if rest and planned[len(rest) :] and all(uses[e.address] == 1 and not e.aliases for e in ends):
        # One of several parallel cables is missing, and nothing says which.
        planned[:] = [planned[0]._replace(a=Port(ends[0].node), b=Port(ends[1].node))]
        rest = [cable._replace(a=cable.a.by_address(), b=cable.b.by_address()) for cable in rest]
    elif rest:
        planned.clear()
    return found + rest


def _shares_port(traced: Cable, planned: Cable) -> bool:
    return any(
        ours.name and _plain(ours.name) == _plain(theirs.name or "")
        for ours, theirs in zip(traced.ends, planned.ends, strict=True)
    )


def _plain(port: str) -> list[str]:
    """DNS has `et-0-0-1` or `eth1-1` for the port `et-0/0/1` or `Ethernet1/1`."""
    return re.findall(r"\d+", port)


def _with_ports(traced: Cable, planned: Cable) -> Cable:
    a, b = (
        ours._replace(name=theirs.name or ours.name, model=theirs.model)
        for ours, theirs in zip(traced.ends, planned.ends, strict=True)
    )
    return traced._replace(a=a, b=b)
