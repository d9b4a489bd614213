"""Routes differ from run to run, so cables and switches are compared by the verdicts of `check`."""

from dataclasses import dataclass, replace

import polars as pl

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.compare.groups import ChangeGroup, ComparedRun
from linkgauge.orchestrator.judge.crossings import FABRIC_KINDS, Crossings
from linkgauge.orchestrator.judge.findings import Finding, Judgement, components_named
from linkgauge.orchestrator.results.query import Results

_NOISE_OF_A_FAULT = 0.05
"""The rate of a faulty part rests on few flows, and must change this far beyond the tolerance."""
_PARTS_NAMED = 4


@dataclass(frozen=True)
class FabricChanges:
    regressions: list[ChangeGroup]
    improvements: list[ChangeGroup]
    notes: list[str]
    rows: tuple[list[int], list[int]]
    """These rows of the old run and of the new one crossed a part that is faulty in either."""

    def without_flows(self, *runs: ComparedRun) -> list[ComparedRun]:
        """Take the flows over faulty parts from both runs, so that no host is blamed for them."""
        if not any(self.rows):
            return list(runs)
        crossed = [pl.col("row").is_in(own) for own in self.rows]
        pairs = list(zip(runs, crossed, strict=True))
        keys = pl.concat(run.ops.filter(own)["key"] for run, own in pairs)
        is_kept = ~pl.col("key").is_in(keys.implode())
        return [
            replace(run, ops=run.ops.filter(is_kept), retests=run.retests.filter(~own))
            for run, own in pairs
        ]


def compare_fabrics(old: Results, new: Results, tolerance: float) -> FabricChanges:
    verdicts = [check(run) if run.switch_graph.switches else Judgement() for run in (old, new)]
    findings = [finding for verdict in verdicts for finding in verdict.findings]
    before = _JudgedRun("old", verdicts[0], Crossings(old, findings))
    after = _JudgedRun("new", verdicts[1], Crossings(new, findings))
    worse, notes = _faults_beside(after, before, 1 - tolerance)
    better, more_notes = _faults_beside(before, after, 1 - tolerance)
    rows = list(before.crossings.names), list(after.crossings.names)
    if any(rows):
        more_notes.append(
            "The flows over a cable or switch that is faulty in either run are not compared singly."
        )
    return FabricChanges(worse, better, [*notes, *more_notes], rows)


class _JudgedRun:
    def __init__(self, name: str, verdict: Judgement, crossings: Crossings) -> None:
        self.name, self.crossings = name, crossings
        self.findings = [each for each in verdict.findings if each.kind in FABRIC_KINDS]
        sorts = [own for sort, own in verdict.coverage.items() if sort in FABRIC_KINDS]
        self.cleared = {part for own in sorts for part in own.cleared}
        self.known = self.cleared.union(*((*own.faulty, *own.untested) for own in sorts))

    def median_speed(self, finding: Finding) -> float | None:
        """Only the planned flows over its parts count, since each run chooses its own probes."""
        flows = self.crossings.of_finding(finding)
        flows = flows.filter(pl.col("condition").is_null(), op="transfer")
        speed: float | None = flows.select(pl.median("speed")).item()
        return speed


def _faults_beside(
    run: _JudgedRun, other: _JudgedRun, least: float
) -> tuple[list[ChangeGroup], list[str]]:
    """Return the faults that are worse in one run, and a note on those that only it could judge."""
    in_other = components_named(other.findings)
    answers = [(finding, _is_worse(finding, run, other, least)) for finding in run.findings]
    unknown = [part for each, is_worse in answers if is_worse is None for part in each.components]
    unknown = [part for part in unknown if part not in in_other]
    names = ", ".join(unknown[:_PARTS_NAMED]) + " and more" * bool(unknown[_PARTS_NAMED:])
    note = f"The {run.name} run finds {names} faulty, which the {other.name} run did not judge."
    return [_group(finding) for finding, is_worse in answers if is_worse], [note] * bool(names)


def _is_worse(finding: Finding, run: _JudgedRun, other: _JudgedRun, least: float) -> bool | None:
    """Return None if the other run cannot tell."""
    parts = set(finding.components)
    for each in other.findings:
        # A cable has ports in its name only if its run had a file that gives them.
        is_renamed = not parts & other.known and _switches_of(finding) & _switches_of(each)
        if each.symptom == finding.symptom and (is_renamed or parts & set(each.components)):
            return bool(_is_slower(finding, each.measured, least - _NOISE_OF_A_FAULT))
    # Traces give a cable another name once it is cut, since its far end stays silent.
    if parts & other.cleared or (other.cleared and not parts & other.known):
        return _is_slower(finding, finding.expected, least) is not False
    now, was = run.median_speed(finding), other.median_speed(finding)
    return True if was and (finding.symptom == "down" or (now and now < least * was)) else None


def _switches_of(finding: Finding) -> set[tuple[str | None, ...]]:
    return {tuple(end.switch for end in cable.ends) for cable in finding.cables}


def _is_slower(finding: Finding, reference: float | None, least: float) -> bool | None:
    """Return None for a fault that has no rate."""
    if finding.unit != "GB/s" or not (finding.measured and reference):
        return None
    return finding.measured < least * reference


def _group(finding: Finding) -> ChangeGroup:
    group = ChangeGroup(finding.test or "", finding.symptom or finding.kind, 1, "", (), 1)
    return replace(
        group,
        components=finding.components,
        message=finding.message,
        readable_message=finding.readable_message,
    )
