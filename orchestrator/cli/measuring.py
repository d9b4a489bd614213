"""The commands that measure, or prepare for that, are declared here.

Each imports the function that does its work only when it is called, and hands it the options.
"""

import os
import re
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import click

from linkgauge.orchestrator.cli import options
from linkgauge.orchestrator.model.interrupts import catch_signals


class _TakesNegativeNumbers(click.Command):
    """A leading space keeps "-2" and "->" from being read as options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^(?=-[\d>])", " ", word) for word in args])


@click.command(epilog=options.BUILT_IN_PLANS)
@options.plan
@options.gpus
@options.settings
@options.letter_u
@options.ranks
@options.output_option
@click.option(
    "--dispatch",
    type=click.Choice(["auto", "local", "mpi", "ray"], case_sensitive=False),
    default="auto",
    help="Where ranks run. auto is mpi under mpiexec or srun, and otherwise local.",
)
@click.option("--resume", is_flag=True, help="Run only the steps that the run in DIR lacks.")
@click.option("--dead", multiple=True, metavar="HOSTS", help="Count these absent hosts as bad.")
@options.topology
@options.baseline
@options.matrices
@options.counters
def run(dispatch: str, **given: Any) -> None:
    """Run PLAN: a YAML file, a TransferBench .cfg or a built-in plan."""
    from linkgauge.orchestrator.cli.deadline import Deadline
    from linkgauge.orchestrator.dispatch import dispatching

    if given["resume"] and given["output"] is None:
        raise click.UsageError("--resume needs the run's directory: give -o DIR.")
    interrupt = catch_signals()
    with closing(Deadline(interrupt)) as deadline, dispatching(dispatch) as dispatcher:
        if dispatcher is None:
            return
        if dispatcher.name == "local":
            dispatcher.start(given["ranks"])  # They load while the driver does.
        from linkgauge.orchestrator.cli import commands

        code = deadline.exit_code = commands.run(dispatcher, interrupt, deadline, **given)
    sys.exit(code)


@click.command(epilog=options.BUILT_IN_PLANS)
@options.plan
@options.gpus
@options.settings
@options.letter_u
@options.ranks
@click.option(
    "--hosts", type=click.IntRange(1, 100_000), metavar="N", help="Describe a cluster of N hosts."
)
@click.option(
    "--gpus-per-host", type=click.IntRange(0, 256), metavar="N", help="Its GPUs; 0 by default."
)
@options.topology
@click.option("--steps", is_flag=True, help="List every step with its ops.")
@options.as_json
def plan(**given: Any) -> None:
    """Show what PLAN would do, here or on a described cluster."""
    from linkgauge.orchestrator.cli import dry_run

    sys.exit(dry_run.plan(**given))


@click.command()
@click.argument(
    "words",
    metavar="[PLAN] [-- SBATCH_ARGS]",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=options.complete_plan,
)
@options.gpus
@options.settings
@options.letter_u
@click.option("--nodes", "-N", type=click.IntRange(1), metavar="N", help="How many.")
@click.option(
    "--ranks-per-node",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="By default one, which drives all of its node's GPUs.",
)
@click.option(
    "--gpus-per-node",
    type=click.IntRange(1),
    metavar="N",
    help="GPUs to ask Slurm for. By default the job uses all that its nodes have.",
)
@options.output_option
@click.option(
    "--dispatch",
    type=click.Choice(["mpi", "ray"], case_sensitive=False),
    default="mpi",
    help="How ranks start. mpi by default.",
)
@options.topology
@click.option("--requeue", is_flag=True, help="At the time limit, queue again and resume.")
@click.option("--resume", is_flag=True, help="Submit the stopped job in -o DIR again. No PLAN.")
@click.option("--wait", is_flag=True, help="Follow the job's log, and exit as its run does.")
@click.option("--dry-run", is_flag=True, help="Print the batch script, and submit nothing.")
def submit(**given: Any) -> None:
    """Write a Slurm batch script for PLAN, and submit it."""
    from linkgauge.orchestrator.cli import commands

    sys.exit(commands.submit(**given))


@click.command(cls=_TakesNegativeNumbers)
@click.argument("arguments", metavar="[FILE|PRESET [BYTES [ARGS]]]", nargs=-1)
@options.gpus
@options.letter_u
@options.directory_option("Also keep the run, as Parquet with counters.")
@click.option(
    "--as-version",
    type=click.Choice(["1.52", "1.67"]),
    default="1.52",
    help="Whose defaults and layout to take. 1.52, but for later presets and several ranks.",
)
@click.option(
    "--dispatch",
    type=click.Choice(["auto", "local"], case_sensitive=False),
    default="auto",
    help="auto joins the ranks of mpiexec or srun. With local, each runs alone.",
)
def tb(arguments: tuple[str, ...], dispatch: str, **given: Any) -> None:
    """Act as TransferBench, with its arguments, variables and output.

    With no argument, list the presets, the variables and this machine's devices.
    """
    from linkgauge.orchestrator.dispatch import dispatching
    from linkgauge.orchestrator.dispatch.launcher import find_launcher

    interrupt, launcher = catch_signals(), find_launcher(os.environ)
    words = tuple(re.sub(r"^ (?=-)", "", word) for word in arguments)
    joins = bool(dispatch == "auto" and launcher and launcher.is_parallel)
    if joins:
        from linkgauge.orchestrator.transferbench.session import runs_alone

        if runs_alone(words, given["as_version"]):
            joins, why = False, "Copies on one host slow each other."
            print(
                f"warning: {words[0]} has one rank, so each copy runs alone. {why}", file=sys.stderr
            )
    with dispatching("mpi") if joins else nullcontext() as dispatcher:
        if joins and dispatcher is None:
            return
        from linkgauge.orchestrator.cli import commands

        code = commands.tb(dispatcher, interrupt, words, **given)
    sys.exit(code)


@click.command()
def doctor() -> None:
    """Say what this machine has, and how to get what it lacks."""
    from linkgauge.orchestrator.cli.doctor import examine

    examine()


@click.command()
def schema() -> None:
    """Print the JSON Schema of plans, for an editor's completion."""
    from linkgauge.orchestrator.plan.json_schema import plan_schema

    options.print_json(plan_schema())


@click.command()
def patterns() -> None:
    """List the patterns that a plan can use. Other packages can add some."""
    from linkgauge.orchestrator.patterns import registry
    from linkgauge.orchestrator.present.blocks import Table
    from linkgauge.orchestrator.present.terminal import print_blocks, print_warnings

    lines = [
        [name, registry.package_of(name) or "linkgauge", registry.summary(name)]
        for name, _ in registry.usable()
    ]
    print_blocks([Table(["pattern", "package", "what it does"], lines, left=(0, 1, 2))])
    print_warnings(registry.problems())


def _parse_name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (text.strip() and text.isprintable()):
        raise click.BadParameter(f"{text!a} is not a name.")
    return text and text.strip()


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND", nargs=-1, required=True, type=click.UNPROCESSED)
@options.output_option
@click.option("--rate", metavar="50Hz", help="How often to sample. 50Hz by default.")
@click.option(
    "--groups",
    multiple=True,
    metavar="pcie,net",
    help="Groups of counters, or all. By default all but ecc and l2; linkgauge doctor lists them.",
)
def sample(
    words: tuple[str, ...], output: Path | None, rate: str | None, groups: tuple[str, ...]
) -> None:
    """Record this host's counters while COMMAND runs. Exits as COMMAND does."""
    from linkgauge.orchestrator.driver.sample.command import HeldSignals

    signals = HeldSignals()  # The next import starts threads, which must inherit the held signals.
    from linkgauge.orchestrator.cli import counter_commands

    sys.exit(counter_commands.sample(words, output, rate, groups, signals))


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.directory_option("The run to add to. It is made if need be.", required=True)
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
    """Add a profiler's export to a run's counters.

    It may be from Nsight Compute, VTune or Ascend msprof.
    """
    from linkgauge.orchestrator.cli import counter_commands

    mark = {"point": ".", "comma": ",", None: None}[decimal]
    counter_commands.import_file(file, output, host, device, mark)


COMMANDS = (run, plan, submit, tb, sample, import_file, doctor, schema, patterns)
