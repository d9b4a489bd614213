"""Several files merge into one topology, and what they disagree on is said."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from linkgauge.orchestrator.fabric.topology import Cable, Port, Topology
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted


def merged(parts: Iterable[Topology]) -> Topology:
    """Where two files of one basis describe the same thing, the later one holds."""
    cables: list[Cable] = []
    forwarding: dict[str, bytes] = {}
    notes: list[str] = []
    for part in parts:
        notes += part.notes
        if cables and part.cables:
            claimed = {claim for cable in part.cables for claim in _claims(cable)}
            repeated = set(map(_facts, part.cables))
            replaced = {cable for cable in cables if not claimed.isdisjoint(_claims(cable))}
            if gone := [c for c in cables if c in replaced and _facts(c) not in repeated]:
                notes.append(
                    f"{part.cables[0].file} contradicts {gone[0].file} on "
                    f"{counted(len(gone), 'cable')}, such as {gone[0]}. The former is used."
                )
            cables = [cable for cable in cables if cable not in replaced]
        cables += part.cables
        if changed := sum(forwarding.get(k, v) != v for k, v in part.forwarding.items()):
            tables = counted(changed, "forwarding table")
            notes.append(f"The files differ in {tables}. The later file is used.")
        forwarding |= part.forwarding
    return Topology(_with_distinct_switches(cables), forwarding, notes)


def _claims(cable: Cable) -> list[Hashable]:
    """A discovery lists all cables of its switches. Other files may each have a few of them."""
    if cable.basis == "discovered":
        return [end.guid for end in cable.ends]
    own = [end for end in cable.ends if end.name or (end.is_host and cable.basis != "planned")]
    pair = frozenset(end.node for end in cable.ends)
    return [(cable.basis, end.node, end.name) for end in own] or [(cable.basis, pair)]


def _facts(cable: Cable) -> Hashable:
    ends = frozenset((end.guid or end.node, end.name) for end in cable.ends)
    return ends, cable.basis, cable.gbit_per_s


def _with_distinct_switches(cables: Sequence[Cable]) -> Sequence[Cable]:
    """Switches that share a description, as unmanaged ones do, go by their GUIDs."""
    switches = {(e.node, e.guid) for c in cables for e in c.ends if e.guid and not e.is_host}
    uses = Counter(name for name, _ in switches)

    def distinct(end: Port) -> Port:
        is_shared = end.guid and not end.is_host and uses[end.node] > 1
        return end._replace(node=f"S-{end.guid}") if is_shared else end

    if len(uses) == len(switches):
        return cables
    return [cable._replace(a=distinct(cable.a), b=distinct(cable.b)) for cable in cables]


def contradictions(topology: Topology) -> Iterator[str]:
    """Say where forwarding tables or Slurm's tree do not fit the cables."""
    yield from topology.notes
    wiring = topology.wiring
    if topology.forwarding:
        known = {end.guid for cable in wiring.cables for end in cable.ends}
        if unknown := topology.forwarding.keys() - known:
            yield (
                f"No cable is known for {len(unknown):,} of the switches with forwarding tables. "
                "Give the output of ibnetdiscover for the same fabric too."
            )
        if astray := [
            cable
            for cable in wiring.cables
            if cable.a.is_host and cable.a.lid and cable.b.guid in topology.forwarding
            if _output_port(topology.forwarding[cable.b.guid or ""], cable.a.lid) != cable.b.name
        ]:
            yield (
                f"The forwarding tables contradict {astray[0].file}: they do not deliver to "
                f"{counted(len(astray), 'NIC')}, such as {astray[0].a}. Take both at the same time."
            )
    # The tree names one switch for a host, and the NIC that is on it may not have been traced.
    most = max(map(len, wiring.nics.values()), default=0) if topology.on_basis("traced") else 1
    if elsewhere := [
        cable
        for cable in topology.on_basis("tree")
        if cable.a.is_host and len(wiring.nics.get(cable.a.node, ())) >= most
        if cable.b.node in wiring.tiers
        if all(own.b.node != cable.b.node for own in wiring.nics[cable.a.node])
    ]:
        first = elsewhere[0]
        yield (
            f"{first.file} contradicts {wiring.cables[0].file} on the switch of "
            f"{host_list(cable.a.node for cable in elsewhere)}: {first.a} is not on {first.b}."
        )


def _output_port(table: bytes, lid: int) -> str | None:
    return str(table[lid]) if lid < len(table) else None
