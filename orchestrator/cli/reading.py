"""These commands read a run. Each imports what it needs only when it is called."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from linkgauge.orchestrator.cli import options

if TYPE_CHECKING:
    from linkgauge.orchestrator.results.query import Results


def _open(directory: Path, topology: tuple[str, ...] = ()) -> "Results":
    """Open a run, and warn of each file that is wrong."""
    from linkgauge.orchestrator.fabric.files import read_topology
    from linkgauge.orchestrator.present.terminal import print_warnings
    from linkgauge.orchestrator.results.query import open_results

    results = open_results(directory, read_topology(topology))
    print_warnings(f"{part}." for part in results.run.damage)
    return results


def _parse_tolerance(_: click.Context, __: click.Parameter, text: str) -> float:
    """A bare 0.05 could be a share or a percentage, so the sign is required."""
    match = re.fullmatch(r"(\d{1,2}(?:\.\d*)?|\.\d+) *%|0", text.strip(), re.ASCII)
    if not match:
        raise click.BadParameter(f"{text!a} is not a percentage below 100 with its sign, as in 5%.")
    return float(match[1] or 0) / 100


@click.command()
@options.run_argument()
@click.option("--csv", is_flag=True, help="Print every row of results/ as CSV.")
@click.option("--json", is_flag=True, help="Print every row of results/ as JSON.")
@options.matrices
@options.counters
def show(directory: Path, csv: bool, json: bool, matrices: bool, counters: bool) -> None:
    """Print the verdict and the results of the run in DIR."""
    from linkgauge.orchestrator.judge.check.verdict import check
    from linkgauge.orchestrator.present import export, summary
    from linkgauge.orchestrator.present.terminal import print_blocks

    options.allow_one_of(csv=csv, json=json, matrices=matrices, counters=counters and not matrices)
    results = _open(directory)
    if csv or json:
        (export.write_csv if csv else export.write_json)(results, sys.stdout)
    else:
        is_judged = not (results.run.has_only_counters or summary.is_large(results))
        verdict = check(results) if is_judged else None
        print_blocks(summary.summary_blocks(results, verdict, matrices, counters))
    sys.exit(1 if results.run.lost("results") else 0)


@click.command()
@options.run_argument("old", "OLD")
@options.run_argument("new", "NEW")
@click.option(
    "--tolerance",
    default="5%",
    callback=_parse_tolerance,
    metavar="5%",
    help="The least change to report. 5% by default.",
)
@click.option("--across-hosts", is_flag=True, help="Pair hosts and GPUs by order, not by name.")
@options.as_json
def compare(old: Path, new: Path, tolerance: float, across_hosts: bool, json: bool) -> None:
    """Say what changed from run OLD to run NEW. Exits 1 on a regression, or if nothing matches."""
    from linkgauge.orchestrator.judge.compare.comparison import compare
    from linkgauge.orchestrator.present.comparison import as_json, comparison_blocks
    from linkgauge.orchestrator.present.terminal import print_blocks
    from linkgauge.orchestrator.results.query import open_results

    found = compare(open_results(old), open_results(new), tolerance, across_hosts)
    if json:
        options.print_json(as_json(found))
    else:
        print_blocks(comparison_blocks(found))
    sys.exit(0 if found.ok else 1)


@click.command()
@options.runs_argument
@options.as_json
def history(directories: tuple[Path, ...], json: bool) -> None:
    """Name what got slower or keeps failing, and since when.

    Each DIR is a run, or a folder of runs. Exits 1 on a finding.
    """
    from linkgauge.orchestrator.judge.history.verdict import history
    from linkgauge.orchestrator.present.history import as_json, history_blocks
    from linkgauge.orchestrator.present.terminal import print_blocks

    found = history(directories)
    if json:
        options.print_json(as_json(found))
    else:
        print_blocks(history_blocks(found))
    sys.exit(0 if found.verdict.ok else 1)


@click.command()
@options.runs_argument
@options.file_option("report.html, and for several runs history.html")
@options.topology
def report(directories: tuple[Path, ...], output: Path | None, topology: tuple[str, ...]) -> None:
    """Write the run in DIR as one HTML file that opens offline.

    For several runs, or a folder of runs, it plots their history.
    """
    from linkgauge.orchestrator.judge.history.runs import holds_runs
    from linkgauge.orchestrator.judge.history.verdict import history
    from linkgauge.orchestrator.present.report import write_report
    from linkgauge.orchestrator.present.report.history import write_history
    from linkgauge.orchestrator.present.terminal import console, say

    directory, *others = directories
    if others or holds_runs(directory):
        if topology:
            raise click.UsageError("--topology goes with one run. A history uses each run's own.")
        path = output or (Path() if others else directory) / "history.html"
        write_history(history(directories), path)
    else:
        path = output or directory / "report.html"
        write_report(_open(directory, topology), path)
    say(console(), f"Wrote {path}")


@click.command()
@options.run_argument()
@options.file_option("trace.pftrace")
def trace(directory: Path, output: Path | None) -> None:
    """Write the run in DIR as a Perfetto trace. It has the steps, ops and counters."""
    from linkgauge.orchestrator.present.terminal import console, say
    from linkgauge.orchestrator.present.trace import write_trace

    path = output or directory / "trace.pftrace"
    write_trace(_open(directory), path)
    say(console(), f"Wrote {path}. Open it at https://ui.perfetto.dev")


COMMANDS = (show, compare, history, report, trace)
