"""The command line. It imports next to nothing, so that `--help` answers at once."""

import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from linkgauge import __version__
from linkgauge.orchestrator.completion import complete_directory, complete_plan
from linkgauge.orchestrator.errors import LinkgaugeError, Stopped

F = TypeVar("F", bound=Callable[..., Any])

_PATIENCE_S = 5.0


class _Commands(click.Group):
    """Turns errors into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            error: LinkgaugeError = Stopped("interrupted")
        except LinkgaugeError as caught:
            error = caught
        from linkgauge.orchestrator.views.terminal import plain

        click.echo(
            plain(f"Stopped: {error}." if isinstance(error, Stopped) else str(error)), err=True
        )
        sys.exit(error.exit_code)


class _TakesNegativeNumbers(click.Command):
    """A leading space keeps "-2" and "->" from being read as options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^(?=-[\d>])", " ", word) for word in args])


def _parse_gpus(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None or text.lower() == "all":
        return None
    if text.lower() == "none":
        return ()
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 6 for part in parts):
        raise click.BadParameter(f'"{text}" is not a list of numbers such as 0,1, or "none".')
    return tuple(map(int, parts))


def _parse_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (text.strip() and text.isprintable()):
        raise click.BadParameter(f"{text!a} is not a name.")
    return text and text.strip()


def _parse_tolerance(_: click.Context, __: click.Parameter, text: str) -> float:
    """A bare 0.05 could be a share or a percentage, so the sign is required."""
    match = re.fullmatch(r"(\d{1,2}(?:\.\d*)?|\.\d+) *%|0", text.strip(), re.ASCII)
    if not match:
        raise click.BadParameter(f"{text!a} is not a percentage below 100, such as 5% or 0.5%.")
    return float(match[1] or 0) / 100


def _with_letter_u(settings: tuple[str, ...], meaning: str | None) -> tuple[str, ...]:
    return (*settings, f"letter_u={meaning}") if meaning else settings


_gpus_option = click.option(
    "--gpus",
    callback=_parse_gpus,
    metavar="0,1",
    help='The GPUs of each node, or "none". One that is listed twice stands for two.',
)
_set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change the plan: size=1GiB for every test, tests.NAME.size=1GiB for one.",
)
_letter_u_option = click.option(
    "--letter-u",
    type=click.Choice(["unpinned", "uncached"], case_sensitive=False),
    help="What U means in a transfer: host memory as in TransferBench 1.52, or GPU memory.",
)


def _plan_options(command: F) -> F:
    decorators = [
        click.argument("source", metavar="PLAN", shell_complete=complete_plan),
        _gpus_option,
        _set_option,
        _letter_u_option,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


_ranks_option = click.option(
    "--ranks",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many ranks. By default one a node, or two on a lone machine without a GPU.",
)
_output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    shell_complete=complete_directory,
    help="The run directory. By default a new one in runs/.",
)


def _run_argument(name: str, metavar: str) -> Callable[[F], F]:
    return click.argument(
        name, metavar=metavar, type=click.Path(path_type=Path), shell_complete=complete_directory
    )


def _catch_signals() -> threading.Event:
    """The driver stops at its next look at the event, so a signal never cuts a write short."""
    interrupt = threading.Event()
    first_s = 0.0

    def on_signal(number: int, _: object) -> None:
        nonlocal first_s
        if not interrupt.is_set():
            first_s = time.monotonic()
            interrupt.set()
        elif number == signal.SIGINT and time.monotonic() - first_s > _PATIENCE_S:
            raise KeyboardInterrupt  # it is stuck in a library, and the user insists

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, on_signal)
    return interrupt


def _one_form(**chosen: bool) -> str:
    forms = [form for form, is_chosen in chosen.items() if is_chosen]
    if len(forms) > 1:
        raise click.UsageError(f"Choose one of --{' and --'.join(forms)}.")
    return forms[0] if forms else "text"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="linkgauge")
def main() -> None:
    """Measure how data moves between GPUs, hosts and nodes, and what that costs compute.

    Start with: linkgauge run quick

    \b
    Exit codes:
      0  all is well
      1  it ran to the end, but an op or a check failed, or nothing was measured
      2  bad input; nothing ran
      3  stopped early; finished steps are kept, and --resume goes on
    """


@main.command()
@_plan_options
@_ranks_option
@_output_option
@click.option(
    "--dispatch",
    type=click.Choice(["auto", "local", "mpi", "ray"], case_sensitive=False),
    default="auto",
    help="Where ranks run. auto is mpi under mpiexec or srun, and otherwise local.",
)
@click.option("--resume", is_flag=True, help="Run only the steps that the run in DIR lacks.")
@click.option("--dead", multiple=True, metavar="HOSTS", help="Record these hosts as dead.")
def run(
    source: str,
    ranks: int | None,
    gpus: tuple[int, ...] | None,
    settings: tuple[str, ...],
    letter_u: str | None,
    output: Path | None,
    dispatch: str,
    resume: bool,
    dead: tuple[str, ...],
) -> None:
    """Run PLAN: a YAML file, a TransferBench .cfg, or a built-in plan such as quick."""
    from linkgauge.orchestrator.dispatch import open_dispatcher

    if resume and output is None:
        raise click.UsageError("--resume needs the run's directory: give -o DIR.")
    interrupt = _catch_signals()
    dispatcher = open_dispatcher(dispatch)
    if dispatcher is None:
        return
    code = Stopped.exit_code
    try:
        from linkgauge.orchestrator import commands

        settings = _with_letter_u(settings, letter_u)
        code = commands.run(
            source, settings, dispatcher, output, ranks, gpus, resume, dead, interrupt
        )
    except LinkgaugeError as error:
        code = error.exit_code
        raise
    finally:
        dispatcher.close(code)
    sys.exit(code)


@main.command()
@_plan_options
@_ranks_option
@click.option(
    "--hosts", type=click.IntRange(1, 100_000), metavar="N", help="Describe a cluster of N hosts."
)
@click.option(
    "--gpus-per-host", type=click.IntRange(0, 256), metavar="N", help="Its GPUs; 0 by default."
)
@click.option("--steps", is_flag=True, help="List every step with its ops.")
@click.option("--json", is_flag=True, help="Print JSON.")
def plan(
    source: str,
    ranks: int | None,
    gpus: tuple[int, ...] | None,
    settings: tuple[str, ...],
    letter_u: str | None,
    hosts: int | None,
    gpus_per_host: int | None,
    steps: bool,
    json: bool,
) -> None:
    """Show what PLAN would do, on this machine or on a described cluster."""
    from linkgauge.orchestrator import commands

    described = None
    if hosts is not None or gpus_per_host is not None:
        if gpus is not None:
            raise click.UsageError("--gpus is for this machine; use --gpus-per-host.")
        described = (hosts or 1, gpus_per_host or 0)
    settings = _with_letter_u(settings, letter_u)
    commands.plan(source, settings, described, ranks, gpus, _one_form(steps=steps, json=json))


@main.command()
@_run_argument("directory", "DIR")
@click.option("--csv", is_flag=True, help="Print every row of results/ as CSV.")
@click.option("--json", is_flag=True, help="Print every row of results/ as JSON.")
@click.option("--counters", is_flag=True, help="Also summarise the counters of each step.")
def show(directory: Path, csv: bool, json: bool, counters: bool) -> None:
    """Print the results of the run in DIR."""
    from linkgauge.orchestrator import commands

    commands.show(directory, _one_form(csv=csv, json=json, counters=counters))


@main.command()
@_run_argument("directory", "DIR")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="By default DIR/trace.pftrace.",
)
def trace(directory: Path, output: Path | None) -> None:
    """Write the steps, ops and counters of the run in DIR as a Perfetto trace."""
    from linkgauge.orchestrator import commands

    commands.trace(directory, output)


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND", nargs=-1, required=True, type=click.UNPROCESSED)
@_output_option
@click.option("--rate", metavar="50Hz", help="How often to sample. 50Hz by default.")
@click.option(
    "--groups",
    multiple=True,
    metavar="pcie,net",
    help="Groups of counters, or all. By default all but l2; linkgauge doctor lists them.",
)
def sample(
    words: tuple[str, ...], output: Path | None, rate: str | None, groups: tuple[str, ...]
) -> None:
    """Record this host's counters while COMMAND runs, and exit as it does."""
    from linkgauge.orchestrator.sample.signals import HeldSignals

    signals = HeldSignals()
    from linkgauge.orchestrator import counter_commands

    sys.exit(counter_commands.sample(words, output, rate, groups, signals))


@main.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    shell_complete=complete_directory,
    help="The run to add to. It is made if need be.",
)
@click.option("--host", callback=_parse_name, metavar="NAME", help="The host that was profiled.")
@click.option("--device", callback=_parse_name, metavar="NAME", help="Its device, such as R0G0.")
@click.option(
    "--decimal",
    type=click.Choice(["point", "comma"], case_sensitive=False),
    help="The file's decimal mark, if its numbers do not show it.",
)
def import_file(
    file: Path, output: Path, host: str | None, device: str | None, decimal: str | None
) -> None:
    """Add an export of Nsight Compute, VTune or Ascend msprof to a run's counters."""
    from linkgauge.orchestrator import counter_commands

    mark = {"point": ".", "comma": ",", None: None}[decimal]
    counter_commands.import_file(file, output, host, device, mark)


@main.command()
@_run_argument("directory", "DIR")
@click.option("--json", is_flag=True, help="Print JSON.")
def check(directory: Path, json: bool) -> None:
    """Name what is slow or broken in the run in DIR. Exits 1 if anything is."""
    from linkgauge.orchestrator import commands

    sys.exit(commands.check(directory, _one_form(json=json)))


@main.command()
@_run_argument("old", "OLD")
@_run_argument("new", "NEW")
@click.option(
    "--tolerance",
    default="5%",
    callback=_parse_tolerance,
    metavar="5%",
    help="The least change to report. 5% by default.",
)
@click.option("--across-hosts", is_flag=True, help="Pair hosts and GPUs by order, not by name.")
@click.option("--json", is_flag=True, help="Print JSON.")
def compare(old: Path, new: Path, tolerance: float, across_hosts: bool, json: bool) -> None:
    """Say what changed from run OLD to run NEW. Exits 1 on a regression, or if nothing matches."""
    from linkgauge.orchestrator import commands

    sys.exit(commands.compare(old, new, tolerance, across_hosts, _one_form(json=json)))


@main.command()
@_run_argument("directory", "DIR")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="By default DIR/report.html.",
)
def report(directory: Path, output: Path | None) -> None:
    """Write the run in DIR as one HTML file that opens offline."""
    from linkgauge.orchestrator import commands

    commands.report(directory, output)


@main.command()
def schema() -> None:
    """Print the JSON Schema of plans, for an editor's completion."""
    from linkgauge.orchestrator import commands

    commands.schema()


@main.command()
@click.argument(
    "words",
    metavar="[PLAN] [-- SBATCH_ARGS]",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=complete_plan,
)
@_gpus_option
@_set_option
@_letter_u_option
@click.option("--nodes", "-N", type=click.IntRange(1), metavar="N", help="How many.")
@click.option(
    "--ranks-per-node",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="By default one, which drives all of its node's GPUs.",
)
@click.option("--gpus-per-node", type=click.IntRange(1), metavar="N", help="GPUs to ask Slurm for.")
@_output_option
@click.option(
    "--dispatch",
    type=click.Choice(["mpi", "ray"], case_sensitive=False),
    default="mpi",
    help="How ranks start. mpi by default.",
)
@click.option("--requeue", is_flag=True, help="At the time limit, queue again and resume.")
@click.option("--resume", is_flag=True, help="Submit the stopped job in -o DIR again. No PLAN.")
@click.option("--wait", is_flag=True, help="Follow the job's log, and exit as its run does.")
@click.option("--dry-run", is_flag=True, help="Print the batch script, and submit nothing.")
def submit(
    words: tuple[str, ...],
    gpus: tuple[int, ...] | None,
    settings: tuple[str, ...],
    letter_u: str | None,
    nodes: int | None,
    ranks_per_node: int,
    gpus_per_node: int | None,
    output: Path | None,
    dispatch: str,
    requeue: bool,
    resume: bool,
    wait: bool,
    dry_run: bool,
) -> None:
    """Write a Slurm batch script for PLAN, and submit it."""
    from linkgauge.orchestrator import commands
    from linkgauge.orchestrator.slurm import Job

    has_plan = bool(words) and not words[0].startswith("-")
    if resume:
        shape = (nodes, gpus_per_node, gpus, letter_u, settings, ranks_per_node, dispatch, dry_run)
        if has_plan or shape != (None, None, None, None, (), 1, "mpi", False):
            raise click.UsageError(
                "--resume takes the plan and its options from the job. "
                "Give only -o, --requeue, --wait and arguments for sbatch."
            )
        if output is None:
            raise click.UsageError("--resume needs -o, with the directory of the stopped job.")
        sys.exit(commands.resubmit(output, words, requeue, wait))
    if not has_plan or nodes is None:
        raise click.UsageError("Give a PLAN and --nodes, or --resume and -o.")
    source, sbatch_args = words[0], words[1:]
    job = Job(nodes, ranks_per_node, gpus_per_node, gpus, dispatch, sbatch_args, requeue)
    form = "dry_run" if dry_run else "wait" if wait else "text"
    sys.exit(commands.submit(source, _with_letter_u(settings, letter_u), output, job, form))


@main.command(cls=_TakesNegativeNumbers)
@click.argument("arguments", metavar="[FILE|PRESET [BYTES [ARGS]]]", nargs=-1)
@_gpus_option
@_letter_u_option
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    shell_complete=complete_directory,
    help="Also keep the run, as Parquet with counters.",
)
def tb(
    arguments: tuple[str, ...],
    gpus: tuple[int, ...] | None,
    letter_u: str | None,
    output: Path | None,
) -> None:
    """Take TransferBench 1.52's arguments and variables, and print in its layout.

    With no argument, list the presets, the variables and this machine's devices.
    """
    interrupt = _catch_signals()
    from linkgauge.orchestrator import commands
    from linkgauge.orchestrator.transferbench.session import Request

    words = tuple(re.sub(r"^ (?=-)", "", word) for word in arguments)
    sys.exit(commands.tb(Request(words, gpus, output, _with_letter_u((), letter_u)), interrupt))


@main.command()
def doctor() -> None:
    """Say what this machine has, and how to get what it lacks."""
    from linkgauge.orchestrator import commands

    commands.doctor()
