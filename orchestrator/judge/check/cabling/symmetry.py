"""Without a cabling plan, a switch or a host is held to how most of its like are cabled."""

from collections import Counter
from collections.abc import Iterator

from linkgauge.orchestrator.fabric.topology import Cable, Port, Wiring
from linkgauge.orchestrator.judge.check.cabling.flaws import Flaw
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.model.units import counted

_PARTLY_FILLED = 0.75
"""A switch with at most this share of the usual downlinks may be meant to have fewer uplinks."""


def missing_uplinks(wiring: Wiring) -> Iterator[Flaw]:
    """Switches are alike if they share switches of the next tier."""
    above = {s: Counter(c.b.node for c in own) for s, own in wiring.uplinks.items() if own}
    downlinks = Counter(c.b.node for c in wiring.cables if wiring.tier(c.a) < wiring.tier(c.b))
    sharing = grouped(((s, peer) for s in above for peer in above[s]), lambda pair: pair[1])
    for like in connected_groups([switch for switch, _ in own] for own in sharing.values()):
        alike = grouped(like, lambda switch: frozenset(above[switch].items())).values()
        most = max(alike, key=lambda own: (len(own), above[own[0]].total()))
        if 2 * len(most) < len(like):
            continue
        usual, filled = above[most[0]], max(downlinks[switch] for switch in most)
        for switch in like:
            own = above[switch]
            if wiring.uplinks[switch][0].is_complete is False:
                continue
            if not own < usual or (len(own) == len(usual) > 1 and len({*own.values()}) == 1):
                continue
            share = own.total() / usual.total()
            lacks_many = usual.total() - own.total() > max(1, usual.total() / 4)
            may_be_meant = lacks_many or downlinks[switch] / filled <= min(_PARTLY_FILLED, share)
            for peer, count in (usual - own).items():
                cable = wiring.uplinks[switch][0]
                message = (
                    f"{switch} lacks {counted(count, 'uplink')} to {peer}: it has {own[peer]}, "
                    f"where {most[0]} and most like switches have {usual[peer]}."
                    f"{_usual_ports(wiring, switch, most[0], peer)}"
                )
                absent = Cable(Port(switch), Port(peer), cable.basis, cable.file)
                yield Flaw("down", message, [absent], may_be_meant=may_be_meant)


def _usual_ports(wiring: Wiring, switch: str, model: str, peer: str) -> str:
    used = {cable.a.name for cable in wiring.uplinks[switch]}
    free = [c.a.name for c in wiring.uplinks[model] if c.b.node == peer and c.a.name not in used]
    return f" Look at its port {', '.join(map(str, free))}." if free and all(free) else ""


def wrong_rails(wiring: Wiring) -> Iterator[Flaw]:
    """A NIC is on the wrong rail if most like hosts on its leaf have only other NICs there."""
    leaves = {
        host: frozenset((cable.a.label or cable.a.name, cable.b.node) for cable in own)
        for host, own in wiring.nics.items()
        if len(own) > 1 and len({cable.a.label or cable.a.name for cable in own}) == len(own)
    }
    for hosts in grouped(leaves, lambda host: frozenset(dict(leaves[host]))).values():
        on_leaf: dict[str, Counter[frozenset[tuple[str | None, str]]]] = {}
        for host in hosts:
            for leaf in {leaf for _, leaf in leaves[host]}:
                on_leaf.setdefault(leaf, Counter())[leaves[host]] += 1
        for host in hosts:
            wrong, parts = [], []
            for cable in wiring.nics[host]:
                label, ways = cable.a.label or cable.a.name, on_leaf[cable.b.node]
                ((usual, count),) = ways.most_common(1)
                if 3 * count >= 2 * ways.total() and (label, cable.b.node) not in usual:
                    wrong.append(cable)
                    parts.append(
                        f"{cable.a} is cabled to {cable.b}, where {count} hosts on that switch "
                        f"have their {label} on {dict(usual)[label]}"
                    )
            if wrong:
                yield Flaw("miswired", f"{'; '.join(parts)}. That is the wrong rail.", wrong)
