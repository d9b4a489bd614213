"""Run one `linkgauge tb`: from its arguments and variables, through plans, to an exit code."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from linkgauge.orchestrator.dispatch import Dispatcher
from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.startup import discover_hosts
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.errors import InputError, Stopped
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.plan.cfg import language, translation
from linkgauge.orchestrator.plan.cfg.language import CfgLine
from linkgauge.orchestrator.plan.limits import MAX_POINTS
from linkgauge.orchestrator.store.writer import check_free
from linkgauge.orchestrator.transferbench.command import DRY_RUN, TbCommand, parse_command
from linkgauge.orchestrator.transferbench.environment import Environment
from linkgauge.orchestrator.transferbench.measured import ScriptTest
from linkgauge.orchestrator.transferbench.presets import PRESETS
from linkgauge.orchestrator.transferbench.printer import Output, Printer
from linkgauge.orchestrator.transferbench.reference import PAGES, usage
from linkgauge.orchestrator.transferbench.script import Context, EndedEarly, log_test
from linkgauge.orchestrator.transferbench.topology import topology

MAX_TESTS_IN_A_RUN = 1000
"""A plan is checked whole before it runs, so a sweep, which may never end, is many runs."""
_LATER_DEFAULT_BYTES = 256 << 20


def runs_alone(arguments: Sequence[str], as_version: str) -> bool:
    """Tell whether each copy that a launcher starts runs by itself, as in version 1.52."""
    preset = PRESETS.get(arguments[0]) if arguments else None
    return bool(preset and not (preset.takes_ranks or preset.is_later) and as_version == "1.52")


def run(
    arguments: Sequence[str],
    environ: Mapping[str, str],
    dispatching: Callable[[], AbstractContextManager[Dispatcher]],
    output: Output,
    interrupt: Interrupt,
    gpus: Sequence[int] | None = None,
    kept: Path | None = None,
    letter_u: str | None = None,
    as_version: str = "1.52",
) -> int:
    if arguments and arguments[0] in PAGES:
        output.write("".join(f"{line}\n" for line in PAGES[arguments[0]][1]()))
        return 0
    environment = Environment(environ, is_later=as_version != "1.52")
    command = parse_command(*arguments) if arguments else None
    if kept:
        check_free(kept)
    with ExitStack() as stack:
        dispatcher = stack.enter_context(dispatching())
        cluster, ordinals = _cluster(Agents(dispatcher, interrupt), gpus, environment)
        if command is None:
            environment.is_later |= len(cluster.ranks) > 1
            lines = () if environment.is_csv else usage(environment.title)
            output.write("".join(f"{line}\n" for line in lines) + topology(cluster, environment))
            return 0
        context = _context(command, cluster, environment, letter_u)
        printer, done = Printer(context, output), 0
        try:
            for number, batch in enumerate(_batches(command, context, printer), start=1):
                if not batch:
                    printer.print_until_next_test()
                    if command.name == DRY_RUN:
                        return 0
                    output.complain("[ERROR] There is nothing to measure.")
                    return 1
                if number > 1:
                    stack.close()
                    dispatcher = stack.enter_context(dispatching())
                directory = _directory(kept, number, stack)
                options = loop.Options(directory, len(cluster.ranks), ordinals)
                settings = () if kept else ("counters.groups=[]",)
                plan = context.plan(batch, done + 1, command.text, settings)
                plan = replace(plan, warnings=context.all_warnings())
                loop.run(plan, dispatcher, options, printer, interrupt)
                done += len(batch)
        except EndedEarly as end:
            output.write(end.closing_text)
        except InputError as error:
            if done:
                raise Stopped(str(error).rstrip(".")) from None
            raise
    return int(context.has_failed)


def _cluster(
    agents: Agents, chosen: Sequence[int] | None, environment: Environment
) -> tuple[Cluster, tuple[int, ...] | None]:
    """Find the devices, and order and narrow each host's as the variables say of the first's."""
    found = discover_hosts(agents, len(agents.dispatcher.hosts) or 1, chosen)
    for host, cause in found.failures.items():
        raise InputError(f"a rank cannot look at {host}: {cause}.")
    inventories = list(found.inventories.values())
    first = assign(inventories[:1], chosen).ranks[0]
    gpus = list(first.gpus)
    if environment["USE_PCIE_INDEX"]:
        gpus.sort(key=lambda gpu: (gpu.pci_address or "").lower())
    for name, noun, present in (
        ("NUM_CPU_DEVICES", "NUMA node", len(first.numa_nodes)),
        ("NUM_GPU_DEVICES", "GPU", len(gpus)),
    ):
        environment.default(**{name: present})
        if (wanted := environment[name]) > present:
            raise InputError(f"{name}: {wanted} is more than the {counted(present, noun)} here.")
    ordinals: tuple[int, ...] | None = tuple(
        g.ordinal for g in gpus[: environment["NUM_GPU_DEVICES"]]
    )
    is_narrowed = environment["USE_PCIE_INDEX"] or environment.is_set("NUM_GPU_DEVICES")
    if inventories[1:] and chosen is None and not is_narrowed:
        ordinals = None  # Another host may have more GPUs than the first.
    return assign(inventories, ordinals, agents.dispatcher.mpi), ordinals


def _context(
    command: TbCommand, cluster: Cluster, environment: Environment, letter_u: str | None
) -> Context:
    """Several ranks and the later presets bring the later version's defaults and layout."""
    preset, warnings = command.preset, []
    if preset and not preset.is_unbounded:
        letter_u = "uncached"  # Only a sweep takes the letter from the user.
    elif not letter_u and environment.is_later:
        letter_u = "uncached"
    elif not letter_u:
        letter_u = translation.meaning_of_u(command.lines)
        warnings = list(translation.warnings_of_u(command.lines))
    environment.is_later |= len(cluster.ranks) > 1 or bool(preset and preset.is_later)
    if not environment.is_later:
        environment.ignore("the tables of version 1.52 have none", "SHOW_BORDERS")
    if (size_bytes := command.size_bytes) is None:
        size_bytes = _LATER_DEFAULT_BYTES if environment.is_later else language.DEFAULT_BYTES
    if size_bytes:
        environment.ignore("BYTES is not 0", "SAMPLING_FACTOR", "SWEEP_MIN_POW2", "SWEEP_MAX_POW2")
    has_own_size = command.size_bytes is not None
    return Context(command.name, size_bytes, has_own_size, letter_u, environment, cluster, warnings)


def _batches(command: TbCommand, context: Context, printer: Printer) -> Iterator[list[CfgLine]]:
    """Yield the lines of each run, once the printer has that run's parts of the script."""
    lines: list[CfgLine] = []
    number, dump = 0, context.environment.text("TB_DUMP_CFG_FILE")
    for part in command.script(context):
        if isinstance(part, ScriptTest):
            if command.preset and command.preset.is_unbounded and len(lines) == MAX_TESTS_IN_A_RUN:
                yield lines
                lines = []
            lines.append(part.line)
            number += 1
            if len(lines) > MAX_POINTS:
                raise InputError(f"{command.name} is over the limit of {MAX_POINTS:,} tests.")
            if dump:
                printer.parts.append(partial(log_test, dump, number, part, part.line.size_bytes))
        printer.parts.append(part)
    yield lines


def _directory(kept: Path | None, number: int, stack: ExitStack) -> Path:
    if kept:
        return kept if number == 1 else Path(f"{kept.resolve()}-{number}")
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="linkgauge-")))
