"""A finding about a cable or a NIC is given both ends of that cable, for whoever must find it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from linkgauge.orchestrator.fabric.topology import Cable, Port, Topology
from linkgauge.orchestrator.judge.findings import (
    CableEnd,
    CableEnds,
    Finding,
    components_named,
    followed_by,
)
from linkgauge.orchestrator.model.grouping import grouped

_KINDS_WITH_CABLES = ("cable", "nic", "host", "direction")
_SENTENCES = {
    "discovered": "{} is plugged into {}.",
    "planned": "The cabling plan has {} plugged into {}.",
}


def with_cable_ends(findings: Sequence[Finding], topology: Topology) -> list[Finding]:
    """A host stands for its NIC if it has only one cable. Slurm's tree knows no NIC's cable."""
    names = components_named(each for each in findings if each.kind in _KINDS_WITH_CABLES)
    known = grouped(_named_cables(topology, names) if names else (), lambda pair: pair[0])

    def completed(finding: Finding) -> Finding:
        if finding.kind not in _KINDS_WITH_CABLES or finding.devices:
            return finding
        cables = [known[name][0] for name in finding.components if name in known]
        ends = (CableEnds(name, (_end(cable.a), _end(cable.b))) for name, cable in cables)
        places = (
            _SENTENCES.get(cable.basis, _SENTENCES["discovered"]).format(*cable.ends)
            for _, cable in cables
            # The sentence of a miswired or badly trained cable has its far end already.
            if cable.a.is_host and str(cable.b) not in finding.message
        )
        return followed_by(replace(finding, cables=tuple(ends)), *places)

    return list(map(completed, findings))


def _named_cables(topology: Topology, names: Collection[str]) -> Iterator[tuple[str, Cable]]:
    """Yield the cables that go by these names. One that is missing is only in a plan."""
    wiring = topology.wiring
    for host in names:
        if (own := wiring.nics.get(host)) and not own[1:] and own[0].basis != "tree":
            yield host, own[0]
    for cable in (*wiring.cables, *topology.on_basis("planned")):
        for near, far in ((cable.a, cable.b), (cable.b, cable.a)):
            name = str(near) if near.is_host else f"{near}--{far}"
            if name in names and not (near.is_host and cable.basis == "tree"):
                yield name, cable._replace(a=near, b=far)
    # An uplink that only the likeness of other switches shows to be missing has no ports.
    for name in names:
        lower, _, upper = name.partition("--")
        if lower in wiring.tiers and upper in wiring.tiers:
            yield name, Cable(Port(lower), Port(upper), "planned", "")


def _end(port: Port) -> CableEnd:
    host, switch = (port.node, None) if port.is_host else (None, port.node)
    return CableEnd(host, switch, port.name, port.guid, port.address)
