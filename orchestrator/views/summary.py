"""A run's results in the terminal: each test's tables, flags and reasons."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from linkgauge.orchestrator.analysis.flags import FLAGS
from linkgauge.orchestrator.analysis.settings import Setting, settings_of
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.units import counted, format_size
from linkgauge.orchestrator.views import contention
from linkgauge.orchestrator.views.counters import (
    print_imported,
    print_metrics,
    print_steps,
    summary_of,
)
from linkgauge.orchestrator.views.tables import Row, tables_of
from linkgauge.orchestrator.views.terminal import say

_REASONS_SHOWN = 5


def print_summary(run: Run, out: Console, counters: bool = False) -> None:
    """With `counters`, their tables are not cut short."""
    if run.has_only_counters:
        print_metrics(run.compact("counters"), out, counters)
        out.print()
        _print_warnings(run, out)
        say(out, f"Counters are in {run.directory}", "green")
        return
    flags: set[str] = set()
    settings: list[Setting] = []
    summary = summary_of(run)
    for test in run.rows_by_test():
        out.print()
        say(out, _heading(test), "bold")
        if any(row["status"] == "ok" for row in test):
            for item in tables_of(test):
                out.print(item) if isinstance(item, Table) else say(out, item)
        if test[0]["study_id"]:
            settings += settings_of(test)
            contention.print_l2(summary, test, out)
        if counters or not test[0]["study_id"]:
            print_steps(summary, test, out, counters)
        counts = Counter(flag for row in test for flag in row["flags"])
        if counts:
            flags.update(counts)
            text = ", ".join(f"{flag} ({count} of {len(test)})" for flag, count in counts.items())
            say(out, f"flags: {text}", "yellow")
        _print_reasons(test, out)
    contention.print_choices(settings, out)
    if counters:
        print_imported(run, out)
    out.print()
    for flag in sorted(flags):
        say(out, f"{flag}: {FLAGS.get(flag, 'see the documentation')}.", "dim")
    _print_warnings(run, out)
    say(out, _closing_line(run), "green" if run.succeeded else "red")


def _print_warnings(run: Run, out: Console) -> None:
    for warning in run.manifest["warnings"]:
        say(out, f"warning: {warning}", "yellow")


def _closing_line(run: Run) -> str:
    manifest = run.manifest
    counts = ", ".join(f"{count:,} {status}" for status, count in run.statuses.most_common())
    text = f"{manifest['plan']['name']}: {counted(run.results.num_rows, 'op')}"
    text += f" ({counts})." if counts else "."
    if "ok" not in run.statuses:
        text += " Nothing was measured."
    if manifest["status"] != "complete":
        done = len(
            {
                row["step_id"]
                for rows in run.rows_by_test()
                for row in rows
                if row["condition"] != "retest"
            }
        )
        why = manifest.get("stopped_because", "it is still running, or was killed")
        text += f" Only {done} of {counted(manifest['steps'], 'step')} finished: {why}."
    return f"{text} Results are in {run.directory}"


def _heading(rows: Sequence[Row]) -> str:
    def distinct(column: str) -> list[Any]:
        return list(dict.fromkeys(row[column] for row in moved if row[column] is not None))

    moved = [row for row in rows if row["op"] != "gemm" and row["status"] != "skipped"]
    sizes = distinct("size_bytes")
    facts = [
        f"{format_size(min(sizes))} to {format_size(max(sizes))}"
        if sizes[4:]
        else "/".join(map(format_size, sizes)),
        "/".join(distinct("mode") + distinct("collective")),
        "by " + "/".join(distinct("executor")),
        "over " + "/".join(distinct("path")) if distinct("path") else "",
    ]
    title = f"{rows[0]['test']} {rows[0]['sweep']}".strip()
    return f"{title}: {' '.join(filter(None, facts))}" if moved else title


def _print_reasons(rows: Sequence[Row], out: Console) -> None:
    by_reason: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if row["reason"]:
            by_reason.setdefault((row["status"], row["reason"]), []).append(row)
    # Faults first: they must not be the ones that are cut off.
    ordered = sorted(by_reason.items(), key=lambda item: item[0][0] in ("ok", "skipped"))
    for (status, reason), found in ordered[:_REASONS_SHOWN]:
        which = found[0]["description"] + (f" and {len(found) - 1} more" if found[1:] else "")
        style = "yellow" if status in ("ok", "skipped") else "red"
        say(out, f"{'note' if status == 'ok' else status}: {which}: {reason}", style)
    if more := len(ordered[_REASONS_SHOWN:]):
        say(out, f"and {counted(more, 'more reason')}; linkgauge show --csv has them all")
