"""`check --baseline` holds the components of one run to what they did in earlier runs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from linkgauge.orchestrator.judge.check.coverage import coverage_of
from linkgauge.orchestrator.judge.check.verdict import slurm_host_list
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.judge.history.lost_parts import check_lost_parts
from linkgauge.orchestrator.judge.history.new_errors import check_new_errors
from linkgauge.orchestrator.judge.history.runs import read_runs
from linkgauge.orchestrator.judge.history.slowdowns import judge_tracks
from linkgauge.orchestrator.judge.history.summary import summarise
from linkgauge.orchestrator.judge.history.tracks import tracks_of
from linkgauge.orchestrator.judge.history.verdict import Dating, count_compared, folded, note_limits
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results


def check_against_past(results: Results, baselines: Iterable[Path], found: Judgement) -> None:
    """Add to the verdict that `check` gave a run. Each baseline is a run, or a folder of runs."""
    run, own = summarise(results, found), Judgement()
    others = [each for each in read_runs(baselines, own) if each.identity != run.identity]
    hosts = set(results.device_index.hosts)
    earlier = [each for each in others if not hosts.isdisjoint(each.hosts["host"])]
    # The run comes last whatever its date, so a later run can be the baseline too.
    judged, dating = judge_tracks(list(tracks_of([*earlier, run]))), Dating()
    causes = [cause for cause in judged.causes if cause.typical.last is run]
    slower = [dating.of_cause(cause, is_baseline=True) for cause in causes]
    count_compared(judged, own, run)
    note_limits(judged, own)
    if earlier:
        last = earlier[-1]
        # A change of the fleet does not explain a host that was slow before it.
        old = {finding.components for finding in last.findings if finding.bad_hosts}
        dated = [
            replace(f, start_ns=f.start_ns or last.started_ns) if f.components in old else f
            for f in found.findings
        ]
        found.findings = folded(slower, dated)
        check_lost_parts(results, earlier, found)
        check_new_errors(results, earlier, found)
    if own.compared:
        found.notes = [note for note in found.notes if note.code != "too_little_data"]
        everything = len(run.speeds.filter(run.speeds["way"].is_null()))
        own.note(
            f"{own.compared:,} of {counted(everything, 'speed')} could be held to the baseline, "
            f"which has {counted(len(earlier), 'run')} of these hosts.",
            "baseline",
        )
    else:
        why = "it did not do the same work on the same hosts" if others else "it is this same run"
        own.note(f"No speed could be held to the baseline, since {why}.", "baseline")
    found.extend(own)
    found.coverage |= coverage_of(results.device_index, {}, found)
    found.exclude = slurm_host_list(results, found.bad_hosts)
