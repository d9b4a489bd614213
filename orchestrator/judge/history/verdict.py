"""`history` says what has gone wrong over many runs, since when, and what changed then."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.causes import joined
from linkgauge.orchestrator.judge.check.coverage import blamed_names
from linkgauge.orchestrator.judge.findings import (
    Coverage,
    Finding,
    Judgement,
    Note,
    components_named,
    followed_by,
    some_of,
)
from linkgauge.orchestrator.judge.history import setups
from linkgauge.orchestrator.judge.history.falls import Falls
from linkgauge.orchestrator.judge.history.faults import Fault, faults_of
from linkgauge.orchestrator.judge.history.runs import read_runs
from linkgauge.orchestrator.judge.history.slowdowns import (
    Cause,
    Judged,
    component_of,
    finding_of,
    judge_tracks,
)
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.judge.history.tracks import tracks_of
from linkgauge.orchestrator.judge.noise import as_deficit
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.metrics import LATENCY

_RECENT = timedelta(days=30)
"""What no run has measured for this long, before the last run, is taken to be gone."""
_CHANGES_NAMED = 4
_NOISE_WORTH_A_NOTE = 0.11


@dataclass(frozen=True)
class History:
    runs: Sequence[Summary]
    verdict: Judgement
    """`compared` counts the speeds that were held to their own past."""
    judged: Judged
    faults: Sequence[Fault]


class Dating:
    """This gives findings their dates, and says what changed when each began."""

    def __init__(self) -> None:
        self._setup = lru_cache(8)(lambda run: run.setup)

    def changes(self, finding: Finding, old: Summary, new: Summary) -> pl.DataFrame:
        found = setups.changed(self._setup(old), self._setup(new), finding.hosts)
        is_one = finding.kind != "cluster" and finding.components
        return setups.of_components(found, finding.components) if is_one else found

    def of_cause(self, cause: Cause, is_baseline: bool = False) -> Finding:
        """The run in which a drift began is uncertain, so its neighbours are searched too."""
        slowdown = cause.typical
        fall, runs = slowdown.fall, slowdown.tracks.runs
        known = np.flatnonzero(~np.isnan(slowdown.tracks.logs[fall.row]))
        place, reach = int(known.searchsorted(fall.since)), int(fall.shape == "drift")
        old, new = (runs[c] for c in known.take([place - 1 - reach, place + reach], mode="clip"))
        finding = finding_of(cause, is_baseline)
        return self.dated(finding, slowdown.since, runs[fall.now[-1]], old, new)

    def of_fault(self, fault: Fault) -> Finding:
        before, since = fault.onset
        return self.dated(fault.finding(), since, fault.last[0], before, since)

    def dated(
        self, finding: Finding, since: Summary, last: Summary, old: Summary | None, new: Summary
    ) -> Finding:
        changes = (*setups.in_words(self.changes(finding, old, new)),) if old else ()
        if changes:
            more = f"; and {len(changes) - _CHANGES_NAMED:,} more" * bool(changes[_CHANGES_NAMED:])
            sentence = f"What changed then: {'; '.join(changes[:_CHANGES_NAMED])}{more}."
            finding = followed_by(finding, sentence)
        elif old and old is not new and finding.hosts:
            finding = followed_by(finding, "No recorded version or part changed then.")
        finding = replace(finding, start_ns=since.started_ns, end_ns=last.started_ns)
        return replace(finding, since=str(since.directory), changes=changes)


def history(directories: Iterable[Path]) -> History:
    found = Judgement()
    return history_of(read_runs(directories, found), found)


def history_of(runs: Sequence[Summary], found: Judgement) -> History:
    """Judge runs that are in the order of time, and add to the notes that reading them gave."""
    judged, faults, dating = judge_tracks(list(tracks_of(runs))), faults_of(runs), Dating()
    of_speeds = [(dating.of_cause(cause), cause.typical.last) for cause in judged.causes]
    standing = [fault for fault in faults if _stands(fault, dating)]
    of_checks = [(dating.of_fault(fault), fault.seen[-1][0]) for fault in standing]
    found.findings = folded(
        *(_still_current(own, runs[-1], found) for own in (of_speeds, of_checks))
    )
    found.notes += [Note(text) for text in runs[-1].facts["doubts"]]
    count_compared(judged, found)
    found.coverage = _coverage(runs, found)
    if repaired := _repaired(judged, [f for f in faults if f not in standing], found):
        found.note(f"faulty for a while, and normal since: {some_of(repaired)}.")
    note_limits(judged, found)
    _note_what_is_unknown(runs, judged, found)
    if found.bad_hosts:
        names = {host: name for run in runs for host, name, _ in run.hosts.iter_rows()}
        found.exclude = host_list(names.get(host, host) for host in found.bad_hosts)
    return History(runs, found, judged, faults)


def _stands(fault: Fault, dating: Dating) -> bool:
    """A fault that kept coming back is over once its part has been replaced."""
    if fault.is_there or not fault.recurs:
        return fault.is_there
    run, finding = fault.last
    return not setups.has_new_part(dating.changes(finding, run, fault.seen[-1][0]))


def _still_current(
    findings: Iterable[tuple[Finding, Summary]], newest: Summary, found: Judgement
) -> list[Finding]:
    """A fault stands while no run measures it, until its component is taken to be gone."""
    kept = []
    for finding, last in findings:
        if last is not newest:
            finding = followed_by(finding, f"No run has tested that since {last.when}.")
        if newest.started - last.started > _RECENT:
            found.note(finding.readable_message)
        else:
            kept.append(finding)
    return kept


def folded(of_speeds: Sequence[Finding], of_checks: Sequence[Finding]) -> list[Finding]:
    """Give a component one finding. Its past tells more of its slowness than its class does."""
    kept = dict(enumerate(of_speeds))
    others = []
    for finding in of_checks:
        same = next((n for n, each in kept.items() if _explains(each, finding)), None)
        if same is None:
            others.append(finding)
        elif finding.symptom not in ("slow", "degrading") or finding.kind == "limit":
            kept[same] = replace(
                joined(finding, kept[same]),
                since=kept[same].since,
                changes=finding.changes or kept[same].changes,
                start_ns=kept[same].start_ns,
            )
    return [*kept.values(), *others]


def _loss(finding: Finding) -> float:
    if not (finding.measured and finding.expected):
        return 0.0
    return abs(float(np.log(finding.measured / finding.expected)))


def _explains(cause: Finding, finding: Finding) -> bool:
    if not finding.components or not {*finding.hosts} <= {*cause.hosts} or not finding.hosts:
        return False
    if cause.kind == "cluster":
        is_later = finding.start_ns is None or finding.start_ns >= (cause.start_ns or 0)
        is_slow = finding.symptom in ("slow", "degrading") and finding.kind != "fallback"
        return is_slow and is_later and _loss(finding) < 2 * _loss(cause)
    ends = {end for name in finding.components for end in (name, *name.split("--"))}
    is_part = finding.symptom in ("slow", "degrading") and cause.components == cause.hosts
    return is_part or not ends.isdisjoint(cause.components)


def count_compared(judged: Judged, found: Judgement, run: Summary | None = None) -> None:
    """Count the speeds that have a past, or only those of them that one run has measured."""
    for tracks, falls in judged.falls.items():
        if run and tracks.runs[-1] is not run:
            continue
        # What the last run of this work had, and could not measure, may have fallen unseen.
        is_current = ~np.isnan(tracks.logs[:, -1])
        if not (run or is_current.all()):
            last_hosts = list(tracks.runs[-1].hosts["host"])
            is_current |= ~tracks.things["host"].is_in(last_hosts).to_numpy()
        has_past = is_current & ~np.isnan(falls.shortfall)
        has_past[falls.doubted] = False
        things = tracks.things.filter(has_past)
        found.compared += len(things.unique(["host", "name", "far_host", "far_name"]))
        tested = tracks.things.filter(has_past & ~falls.is_too_noisy)
        for end in (("host", "name"), ("far_host", "far_name")):
            found.tested.update(tested.select(pl.format("{}:{}", *end)).to_series().drop_nulls())


def _names(judged: Judged, rows_of: Callable[[Falls], list[int]]) -> Iterator[str]:
    for tracks, falls in judged.falls.items():
        for thing in tracks.things[rows_of(falls)].to_dicts():
            component = component_of(thing)
            yield component.name if component else host_list(thing["host"].split(","))


def _repaired(judged: Judged, over: Collection[Fault], found: Judgement) -> list[str]:
    names = {name for fault in over for name in fault.last[1].components}
    names.update(_names(judged, lambda falls: falls.recovered))
    return in_order(names.difference(*((*f.components, *f.hosts) for f in found.findings)))


def note_limits(judged: Judged, found: Judgement) -> None:
    """Say what noise leaves in doubt, and what it hides."""
    named = components_named(found.findings)
    if doubted := in_order({*_names(judged, lambda falls: falls.doubted)} - named):
        found.note(
            f"slower of late, as their like have been for a while: {some_of(doubted)}. "
            "More runs will tell."
        )
    hidden: dict[str, float] = {}
    for tracks, falls in judged.falls.items():
        if (known := falls.noticed[~np.isnan(falls.noticed)]).size and tracks.metric != LATENCY:
            test = tracks.things["test"][0]
            hidden[test] = max(hidden.get(test, 0), as_deficit(float(np.median(known))))
    if noisy := [test for test, share in hidden.items() if share > _NOISE_WORTH_A_NOTE]:
        found.note(
            f"noise hides a slowdown of up to {max(hidden.values()):.0%} in {some_of(noisy)}. "
            "More runs, more iterations or a larger size help."
        )


def _coverage(runs: Sequence[Summary], found: Judgement) -> dict[str, Coverage]:
    """A GPU or NIC is cleared by its own past, and a cable or switch by its last run."""
    states = runs[-1].states
    for run in (run for run in reversed(runs[:-1]) if runs[-1].started - run.started <= _RECENT):
        states = pl.concat([states, run.states.join(states, "name", "anti", maintain_order="left")])
    blamed = blamed_names(found)
    sorts: dict[str, dict[str, list[str]]] = {
        sort: {"cleared": [], "faulty": [], "untested": []}
        for sort in ("gpu", "nic", "cable", "switch")
    }
    for sort, name, state in states.iter_rows():
        is_of_a_host = sort in ("gpu", "nic")
        if name in blamed or (is_of_a_host and name.split(":")[0] in blamed):
            sorts[sort]["faulty"].append(name)
        elif name in found.tested or (not is_of_a_host and state == "cleared"):
            sorts[sort]["cleared"].append(name)
        elif is_of_a_host or state == "untested":
            sorts[sort]["untested"].append(name)
    return {sort: Coverage(*map(tuple, own.values())) for sort, own in sorts.items()}


def _note_what_is_unknown(runs: Sequence[Summary], judged: Judged, found: Judgement) -> None:
    with_speeds = {run for tracks in judged.falls for run in tracks.runs}
    if not found.compared and len(with_speeds) > 1:
        message = (
            "nothing could be compared, since no two runs did the same work on the same hosts. "
            "Run one plan, with the same sizes and paths."
        )
        found.findings.append(Finding(kind="failed", message=message))
    elif not found.compared:
        found.note(
            "There is too little data to tell whether anything has changed. That takes two runs of "
            "the same work, with ops that check can judge.",
            "too_little_data",
        )
    else:
        has_past = {
            run
            for tracks, falls in judged.falls.items()
            for run, logs in zip(tracks.runs, tracks.logs.T, strict=True)
            if not np.isnan(logs + falls.shortfall).all()
        }
        if alone := [str(run.directory) for run in reversed(runs) if run not in has_past]:
            found.note(
                f"{counted(len(alone), 'run')} had no speed in common with another, and only the "
                f"findings of check count there: {some_of(alone)}."
            )
