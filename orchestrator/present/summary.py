"""`run` and `show` print this summary: the verdict and headline first, and then each test."""

from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Block, Text, warning
from linkgauge.orchestrator.present.contention import study_blocks
from linkgauge.orchestrator.present.counters import IS_IMPORTED, metric_blocks
from linkgauge.orchestrator.present.headline import headline
from linkgauge.orchestrator.present.sections import Sections
from linkgauge.orchestrator.present.tables import Tables, sweeps_of
from linkgauge.orchestrator.present.verdict import cleared_counts, style_of, verdict_blocks
from linkgauge.orchestrator.results.counters.samples import summarise_metrics
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.results.studies import settings_by_test

_MAX_QUICK_OPS = 200_000
_MAX_SAMPLES = 2_000_000
"""Working out the counters of steps holds all samples in memory."""
_BAD_HOSTS_NAMED = 4


def is_large(results: Results) -> bool:
    """Return whether a run has too many ops to judge them, or their counters, in a moment."""
    return results.statuses.total() > _MAX_QUICK_OPS


def summary_blocks(
    results: Results, verdict: Judgement | None, matrices: bool = False, counters: bool = False
) -> Iterator[Block]:
    """Yield a run's whole summary. Without a verdict, it says how to get one."""
    if results.run.has_only_counters:
        yield from metric_blocks(summarise_metrics(results), counters)
        yield from map(warning, results.manifest["warnings"])
        yield Text(f"Counters are in {results.run.directory}")
        return
    if verdict:
        yield from verdict_blocks(verdict, is_brief=True)
    else:
        yield Text("For a verdict, run linkgauge check.")
    tables = Tables(results, verdict.findings if verdict else ())
    sweeps, settings = sweeps_of(results), settings_by_test(results)
    hosts = results.device_index.hosts
    where = hosts[0] if len(hosts) == 1 else counted(len(hosts), "host")
    yield Text(f"{results.manifest['plan']['name']}, on {where}", "heading")
    yield from headline(tables, sweeps, settings)
    samples = results.select(pl.len(), dataset="counters").sum().item()
    are_many = samples > (0 if is_large(results) else _MAX_SAMPLES) and not counters
    sections = Sections(tables, matrices, counters, reads_counters=samples > 0 and not are_many)
    for tests in sweeps:
        yield from sections.of(tests)
    yield from study_blocks([setting for own in settings.values() for setting in own])
    if counters and (imported := summarise_metrics(results, IS_IMPORTED)):
        yield Text("Imported counters", "heading")
        yield from metric_blocks(imported, whole=True)
    yield Text("")
    yield from sections.legend(sweeps)
    if are_many:
        yield Text("The counters are many, so only linkgauge show --counters reads them.", "aside")
    yield from map(warning, results.manifest["warnings"])
    yield _closing_line(results, verdict)


def _closing_line(results: Results, verdict: Judgement | None) -> Text:
    """Repeat the verdict in short, because a terminal keeps only the last lines in sight."""
    manifest, statuses = results.manifest, results.statuses
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    text = f"{manifest['plan']['name']}: {counted(statuses.total(), 'op')}"
    text += f" ({counts})" if counts else ""
    text += f", {_findings(verdict)}" if verdict else ""
    text += "." if "ok" in statuses else ". Nothing was measured."
    if manifest["status"] != "complete":
        done = results.steps_done
        why = manifest.get("stopped_because", "it is still running, or was killed")
        text += f" Only {done} of {counted(manifest['steps'], 'step')} finished: {why}."
    all_ran = statuses.keys() - {"skipped"} == {"ok"}
    style = style_of(verdict) if verdict else "plain" if all_ran else "bad"
    return Text(f"{text} Results are in {results.run.directory}", style)


def _findings(verdict: Judgement) -> str:
    if verdict.ok:
        judged = cleared_counts(verdict) if verdict.compared else ["no speed judged"]
        return ", ".join(["no finding", *judged])
    text = counted(len(verdict.findings), "finding")
    if len(bad := verdict.bad_hosts) > _BAD_HOSTS_NAMED:
        return f"{text}, {counted(len(bad), 'bad host')}"
    return f"{text}, bad host{'s' * (len(bad) > 1)} {host_list(bad)}" if bad else text
