"""The `check` command judges a run. It imports what it needs only when it is called."""

import re
import sys
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import click

from linkgauge.orchestrator.cli import options
from linkgauge.orchestrator.model.errors import LinkgaugeError
from linkgauge.orchestrator.model.text import plain

if TYPE_CHECKING:
    from linkgauge.slurm.draining import Draining

_MAX_DRAIN = Fraction(5, 100)
_OUTCOMES = {
    "drained": "Drained {node}: {reason}",
    "would_drain": "Would drain {node}: {reason}",
    "left": "Left {node} as it is, {state}: {reason}",
    "unknown": "Did not drain {host}: Slurm has no node that is known to be it. Tried {node}.",
    "not_drained": "Did not drain {node}.",
}


def _parse_share(_: click.Context, __: click.Parameter, text: str | None) -> Fraction | None:
    """A bare 5 could be a count of hosts, so the sign is required."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) *%", text.strip(), re.ASCII)
    if not match or Fraction(match[1]) > 100:
        raise click.BadParameter(f"{text!a} is not a percentage up to 100 with its sign, as in 5%.")
    return Fraction(match[1]) / 100


@click.command()
@options.run_argument()
@options.topology
@options.baseline
@click.option("--drain", is_flag=True, help="Drain the bad hosts in Slurm.")
@click.option("--dry-run", is_flag=True, help="Only say what --drain would do.")
@click.option(
    "--max-drain",
    callback=_parse_share,
    metavar="5%",
    help="Drain none if more of the run's hosts are to be drained. 5% by default, or one host.",
)
@click.option(
    "--prometheus",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    metavar="FILE",
    help="Write metrics for the node exporter's textfile collector.",
)
@options.as_json
def check(
    directory: Path,
    topology: tuple[str, ...],
    baseline: tuple[Path, ...],
    drain: bool,
    dry_run: bool,
    max_drain: Fraction | None,
    prometheus: Path | None,
    json: bool,
) -> None:
    """Name what is slow or broken in the run in DIR. Exits 1 if anything is."""
    from linkgauge.orchestrator.fabric.files import read_topology
    from linkgauge.orchestrator.judge.check.verdict import check
    from linkgauge.orchestrator.present.terminal import print_blocks
    from linkgauge.orchestrator.present.verdict import as_json, verdict_blocks
    from linkgauge.orchestrator.results.query import open_results

    if not drain and (dry_run or max_drain is not None):
        raise click.UsageError(f"{'--dry-run' if dry_run else '--max-drain'} needs --drain.")
    results = open_results(directory, read_topology(topology))
    verdict = check(results)
    if baseline:
        from linkgauge.orchestrator.judge.history.baseline import check_against_past

        check_against_past(results, baseline, verdict)
    if not json:
        print_blocks(verdict_blocks(verdict))
    # Neither action is given up because the other failed, and the verdict is always printed.
    errors: list[LinkgaugeError] = []
    done: dict[str, object] = {}
    if drain:
        from linkgauge.slurm import draining

        share = _MAX_DRAIN if max_drain is None else max_drain
        drained = draining.drain(results, verdict, share, dry_run)
        errors += filter(None, [drained.error])
        done["drain"] = {
            "hosts": [asdict(each) for each in drained.hosts],
            "error": drained.error and str(drained.error),
        }
        if not json:
            _print_draining(drained)
    if prometheus:
        from linkgauge.orchestrator.present.prometheus import write_metrics

        try:
            write_metrics(results, verdict, prometheus)
        except LinkgaugeError as error:
            errors.append(error)
    if json:
        options.print_json(as_json(verdict) | done)
    for each in errors:
        click.echo(plain(each.as_printed), err=True)
    sys.exit(max((each.exit_code for each in errors), default=0 if verdict.ok else 1))


def _print_draining(drained: "Draining") -> None:
    from linkgauge.orchestrator.present.blocks import Text
    from linkgauge.orchestrator.present.terminal import print_blocks

    lines = [_OUTCOMES[each.outcome].format_map(asdict(each)) for each in drained.hosts]
    print_blocks(map(Text, lines or ["There is no bad host to drain."]))
