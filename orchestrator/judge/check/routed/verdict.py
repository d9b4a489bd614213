"""What the probes have proved becomes findings, and what they have cleared counts as tested."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.between.diagnosis import GROSS_DEFICIT
from linkgauge.orchestrator.judge.check.between.verdict import check_rails
from linkgauge.orchestrator.judge.check.between.wording import Writer
from linkgauge.orchestrator.judge.check.routed.blame import Culprit
from linkgauge.orchestrator.judge.check.routed.diagnosis import FabricDiagnosis, diagnose
from linkgauge.orchestrator.judge.check.routed.links import links_of
from linkgauge.orchestrator.judge.check.routed.uplinks import uplinks_of
from linkgauge.orchestrator.judge.check.routed.wording import (
    finding_of,
    finding_of_lone_flows,
    names_of,
    rates_of,
)
from linkgauge.orchestrator.judge.findings import Finding, Judgement
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.results.query import Results

_STEPS_WITHOUT_PROBES = 3
_MOST_TOLERANCE_TO_CLEAR = 0.17


def check_between_hosts(
    rows: pl.DataFrame, results: Results, by_test: Mapping[int, Judgement]
) -> None:
    devices, links = results.device_index, links_of(results.switch_graph, results.device_index)
    for (index,), own in rows.partition_by("test", as_dict=True).items():
        if (found := diagnose(own, devices, links)).rails:
            writer = Writer(results.tests[index].title, by_test[index])
            check_rails(found.rails, devices, writer)
            for fabric in found.fabrics:
                _check_fabric(fabric, found.contested_nics, writer)


def _check_fabric(found: FabricDiagnosis, contested: Collection[NicKey], writer: Writer) -> None:
    in_doubt = []
    if found.lone_flows:
        writer.found.findings += (
            finding_of_lone_flows(found, c, writer) for c in found.lone_flows.culprits
        )
    for culprit in found.culprits:
        if not culprit.switches and all(map(found.is_end, culprit.parts)):
            if _is_left_to_probes(found, culprit, contested, writer):
                _add(finding_of(found, culprit, writer), writer)
        elif found.is_proved(culprit) or _is_gross_without_probes(found, culprit):
            _add(finding_of(found, culprit, writer), writer)
        else:
            in_doubt.append(culprit)
    writer.note_doubts([name for each in in_doubt for name in names_of(found, each)])
    if (tolerance := found.loads.tolerance) < _MOST_TOLERANCE_TO_CLEAR:
        _count_tested(found, in_doubt, writer)
    else:
        writer.note(f"no cable is cleared, since noise would hide a slowdown of {tolerance:.0%}.")
    writer.found.uplinks += uplinks_of(found)


def _is_left_to_probes(
    found: FabricDiagnosis, culprit: Culprit, contested: Collection[NicKey], writer: Writer
) -> bool:
    """Ends that have met good partners were judged by those, and here only the others are."""
    ends = [found.links.end(part) for part in culprit.parts]
    if not ends[1:]:
        is_open = found.links.nic(culprit.parts[0]) in contested
        return is_open and (found.is_proved(culprit) or _is_gross_without_probes(found, culprit))
    named = {host for finding in writer.found.findings for host in finding.hosts}
    is_open = not any(end.host in named or end.name in writer.found.tested for end in ends)
    return is_open and found.is_proved(culprit)


def _is_gross_without_probes(found: FabricDiagnosis, culprit: Culprit) -> bool:
    """With too few probes, it takes a gross deficit in lone flows of several steps."""
    loads = found.loads
    rows = np.array(culprit.rows)[loads.is_alone[culprit.rows]]
    measured, expected = rates_of(found, culprit)
    is_gross = measured < expected * (1 - GROSS_DEFICIT + loads.end_tolerance)
    return is_gross and loads.rows["step"][rows].n_unique() >= _STEPS_WITHOUT_PROBES


def _add(finding: Finding, writer: Writer) -> None:
    """A NIC that its few good partners have accused already keeps one finding, the surer one."""
    findings = writer.found.findings
    names = {*finding.components, *finding.bad_hosts}
    same = [each for each in findings if each.hosts and names.issuperset(each.components)]
    if not any(each.bad_hosts for each in same):
        findings[:] = [*(each for each in findings if each not in same), finding]


def _count_tested(found: FabricDiagnosis, in_doubt: list[Culprit], writer: Writer) -> None:
    """A cable is cleared in both directions or not at all. A switch needs one cleared link."""
    loads, links, graph = found.loads, found.links, found.links.graph
    is_cleared = loads.is_cleared[::2] & loads.is_cleared[1::2]
    is_cleared[[part for culprit in found.culprits for part in culprit.parts]] = False
    cables = np.flatnonzero(is_cleared[: links.first_set]).tolist()
    ends = [part for part in loads.leaf_of if is_cleared[part]]
    switches = {switch for cable in cables for switch in graph.ends[cable]}
    switches |= {loads.leaf_of[part] for part in ends}
    switches -= {switch for culprit in in_doubt for switch in culprit.switches}
    tested = writer.found.tested
    tested |= {graph.cables[cable] for cable in cables} | {graph.switches[n] for n in switches}
