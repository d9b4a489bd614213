"""A culprit on the routes gets its names, its rates and its sentence."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from linkgauge.orchestrator.judge.check.between.wording import RETESTED, Writer
from linkgauge.orchestrator.judge.check.routed.blame import Culprit
from linkgauge.orchestrator.judge.check.routed.diagnosis import FabricDiagnosis
from linkgauge.orchestrator.judge.check.routed.links import both_ways
from linkgauge.orchestrator.judge.findings import Finding, blaming, messages, some_of
from linkgauge.orchestrator.model.component import NicComponent
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.metrics import BANDWIDTH


def _accused_links(found: FabricDiagnosis, parts: Sequence[int]) -> list[int]:
    return [link for link in both_ways(parts) if found.loads.is_accused[link]]


def rates_of(found: FabricDiagnosis, culprit: Culprit) -> tuple[float, float]:
    """Return what the link that held back its typical flow has carried, and what its class has.

    Its other links may have carried less only because they were given less.
    """
    loads = found.loads
    cables = [part for part in culprit.parts if not found.is_end(part)]
    parts = culprit.parts if culprit.switches else cables or culprit.parts
    own = np.flatnonzero(loads.accuses & np.isin(loads.link >> 1, parts))
    own = own[np.argsort((loads.best[loads.link] / loads.flows)[own], kind="stable")]
    links = loads.link[own[np.unique(loads.row[own], return_index=True)[1]]]
    link = sorted(links, key=lambda link: loads.best[link] / loads.level[link])[len(links) // 2]
    return float(loads.best[link]), float(loads.level[link])


def names_of(found: FabricDiagnosis, culprit: Culprit) -> list[str]:
    links, graph = found.links, found.links.graph
    if culprit.switches:
        return [graph.switches[switch] for switch in culprit.switches]
    cables = (graph.cables[cable] for part in culprit.parts for cable in links.cables_of(part))
    return [*cables, *(links.end(part).name for part in culprit.parts if found.is_end(part))]


def finding_of(found: FabricDiagnosis, culprit: Culprit, writer: Writer) -> Finding:
    links, names = found.links, names_of(found, culprit)
    measured, expected = rates_of(found, culprit)
    ends = [links.end(part) for part in culprit.parts if found.is_end(part)]
    is_proved = found.is_proved(culprit)

    def sentence(write: Callable[[float], str]) -> str:
        change = f"{measured / expected - 1:+.0%}"
        rates = f"{write(measured)}{_way(found, culprit)}, and its class at least {write(expected)}"
        remarks = RETESTED * is_proved + _remark(found, culprit)
        return f"{writer.title}: {_subject(found, culprit)} carries {rates} ({change}){remarks}."

    finding = Finding(
        kind="switch" if culprit.switches else "cable" if names[len(ends) :] else "link",
        symptom="slow",
        test=writer.title,
        components=(*names,),
        hosts=() if culprit.switches else (*in_order(end.host for end in ends),),
        measured=measured,
        expected=expected,
        unit=BANDWIDTH.unit,
        **messages(sentence, BANDWIDTH, on_network=True),
    )
    if culprit.switches or len(names) > 1 or not ends:
        return finding
    tested = [part for part in found.loads.rail_of if links.end(part).host == ends[0].host]
    nic = NicComponent(ends[0], is_alone=len(tested) == 1)
    finding = replace(finding, **blaming(nic))
    return finding if is_proved else replace(finding, bad_hosts=())


def _subject(found: FabricDiagnosis, culprit: Culprit) -> str:
    links, names = found.links, names_of(found, culprit)
    if culprit.switches:
        nics = sum(map(found.is_end, culprit.parts))
        counts = {"cable": len(culprit.parts) - nics, "NIC": nics}
        ports = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        return f"the switch {' or '.join(names)} is slow on the ports of {ports}: each"
    if links.first_set <= culprit.parts[0] < links.first_end:
        return f"{_sets_in_words(found, culprit.parts)} is slow: it"
    if names[1:]:
        return f"one of {some_of(names)} is slow: it"
    (part,) = culprit.parts
    return str(NicComponent(links.end(part))) if found.is_end(part) else f"the cable {names[0]}"


def _sets_in_words(found: FabricDiagnosis, parts: Sequence[int]) -> str:
    links = found.links
    sets = [links.uplink_set(part) for part in parts]
    switches = some_of([links.graph.switches[switch] for own in sets for switch in own.switches])
    return f"the set of uplinks of {switches}"


def _way(found: FabricDiagnosis, culprit: Culprit) -> str:
    """Name the direction, if a cable is slow in only one."""
    graph, (link, *others) = found.links.graph, _accused_links(found, culprit.parts)
    if others or link >> 1 >= found.links.first_set or not found.loads.is_cleared[link ^ 1]:
        return ""
    return f" from {graph.switches[graph.tail(link)]} to {graph.switches[graph.head(link)]}"


def _remark(found: FabricDiagnosis, culprit: Culprit) -> str:
    nics = sum(map(found.is_end, culprit.parts))
    if culprit.switches:
        return "; no host is blamed"
    if not found.loads.is_routed and not nics:
        return (
            ". The routes are unknown, so any of those cables may be the cause; no host is at fault"
        )
    if culprit.parts[1:]:
        return ". No flow between these hosts can tell them apart; no host is blamed"
    return "" if nics else "; no host is at fault"


def finding_of_lone_flows(found: FabricDiagnosis, culprit: Culprit, writer: Writer) -> Finding:
    assert found.lone_flows
    loads = found.loads
    measured = float(np.median(loads.speed[culprit.rows]))
    expected = float(np.median((loads.expected * found.lone_flows.usual)[culprit.rows]))

    def sentence(write: Callable[[float], str]) -> str:
        return (
            f"{writer.title}: {_sets_in_words(found, culprit.parts)} has a slow cable or leads to "
            f"a slow switch. {counted(len(culprit.rows), 'flow')} that had it to themselves "
            f"carried {write(measured)}, and the others {write(expected)}{_remark(found, culprit)}."
        )

    return Finding(
        kind="cable",
        symptom="slow",
        test=writer.title,
        components=(*names_of(found, culprit),),
        measured=measured,
        expected=expected,
        unit=BANDWIDTH.unit,
        **messages(sentence, BANDWIDTH, on_network=True),
    )
