"""The commands that measure do their work here, once their arguments have been parsed."""

import os
import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from linkgauge.orchestrator.cli.deadline import Deadline
from linkgauge.orchestrator.cli.options import Gpus, with_letter_u
from linkgauge.orchestrator.cli.progress import ProgressView
from linkgauge.orchestrator.dispatch import Dispatcher
from linkgauge.orchestrator.dispatch.local import LocalDispatcher
from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.fabric.files import parse_topology, read_topology, topology_text
from linkgauge.orchestrator.judge.check.standing import standing_of
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.judge.history.baseline import check_against_past
from linkgauge.orchestrator.judge.history.runs import require_runs
from linkgauge.orchestrator.judge.history.summary import keep_summary
from linkgauge.orchestrator.model.errors import InputError, Stopped
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.model.text import plain
from linkgauge.orchestrator.plan.loader import load_plan
from linkgauge.orchestrator.present.summary import is_large, summary_blocks
from linkgauge.orchestrator.present.terminal import console, print_blocks, print_warnings, say
from linkgauge.orchestrator.present.verdict import standing_line, unchecked_line
from linkgauge.orchestrator.results.query import open_results
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.writer import check_free, default_directory
from linkgauge.slurm import submit as slurm
from linkgauge.slurm.time_limit import with_time_limit


def run(
    dispatcher: Dispatcher,
    interrupt: Interrupt,
    deadline: Deadline,
    source: str,
    gpus: Gpus,
    settings: tuple[str, ...],
    letter_u: str | None,
    ranks: int | None,
    output: Path | None,
    resume: bool,
    dead: Sequence[str],
    topology: Sequence[str],
    baseline: Sequence[Path],
    **detail: bool,
) -> int:
    plan = load_plan(source, with_letter_u(settings, letter_u))
    is_one_line = plan.run.output == "line"

    def say_unchecked(stop: Stopped) -> None:
        """This takes no lock, since the thread that holds one may be what hangs."""
        subject = f"{plan.name}: {socket.gethostname()}"
        text = unchecked_line(subject, str(stop)) if is_one_line else stop.as_printed
        os.write(1 if is_one_line else 2, f"{plain(text)}\n".encode())

    if plan.run.deadline:
        deadline.start(plan.run.deadline, say_unchecked)
    require_runs(baseline)
    directory = output or default_directory(plan.name)
    options = loop.Options(directory, ranks, gpus, resume, _hosts(dead), read_topology(topology))
    progress = ProgressView(console(stderr=True))
    try:
        with closing(progress):
            loop.run(plan, dispatcher, options, progress, interrupt)
    except Stopped as stop:
        has_run = progress.started and (directory / MANIFEST).exists()
        if not is_one_line:
            if has_run:
                print_blocks(summary_blocks(open_results(directory), None, **detail))
            raise
        if not has_run:
            say_unchecked(stop)
            return stop.exit_code
    if isinstance(dispatcher, LocalDispatcher):
        dispatcher.dismiss()
    results = open_results(directory)
    verdict = check(results)
    if not is_large(results):  # That of a larger run waits until a history needs it.
        keep_summary(results, verdict)
    if baseline:
        try:
            check_against_past(results, baseline, verdict)
        except InputError as error:  # What the run has found by itself must still be told.
            message = f"the baseline cannot be used: {error}"
            verdict.findings.append(Finding(kind="damaged", message=message))
    if is_one_line:
        standing = standing_of(results, verdict)
        line, deadline.exit_code = standing_line(results, verdict, standing), standing.exit_code
        print_blocks([line])
        return standing.exit_code
    print_blocks(summary_blocks(results, verdict, **detail))
    return 0 if verdict.ok else 1


def _hosts(lists: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(host for text in lists for host in NodeSet(text, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise InputError(f"--dead takes a host list, such as node[3,7-9]: {error}") from None


def submit(
    words: tuple[str, ...],
    settings: tuple[str, ...],
    letter_u: str | None,
    output: Path | None,
    requeue: bool,
    resume: bool,
    wait: bool,
    dry_run: bool,
    topology: Sequence[str],
    **shape: Any,
) -> int:
    """Submit a job. The options in `shape` are the other fields of its `BatchJob`."""
    has_plan = bool(words) and not words[0].startswith("-")
    if resume:
        defaults = dict.fromkeys(shape) | {"ranks_per_node": 1, "dispatch": "mpi"}
        if has_plan or settings or letter_u or dry_run or topology or shape != defaults:
            raise click.UsageError(
                "--resume takes the plan and its options from the job. "
                "Give only -o, --requeue, --wait and arguments for sbatch."
            )
        if output is None:
            raise click.UsageError("--resume needs -o, with the directory of the stopped job.")
        return _follow(slurm.resubmit(output.absolute(), words, requeue), wait)
    if not has_plan or shape["nodes"] is None:
        raise click.UsageError("Give a PLAN and --nodes, or --resume and -o.")
    plan = load_plan(words[0], with_letter_u(settings, letter_u))
    print_warnings(plan.warnings)
    directory = (output or default_directory(plan.name)).absolute()
    check_free(directory)
    copies = {}
    for number, file in enumerate(topology, start=1):
        parse_topology(text := topology_text(file), file)  # A mistake should not wait in the queue.
        copies[f"topology-{number}{Path(file).suffix}"] = text
    job = slurm.BatchJob(**shape, sbatch_args=words[1:], requeue=requeue, topology=copies)
    job, note, caution = with_time_limit(job, plan, os.environ)
    print_warnings([caution] if caution else [])
    script = slurm.script(job, plan, directory)
    if dry_run:
        print(script, end="")
        return 0
    return _follow(slurm.submit(job, script, plan, directory), wait, note)


def _follow(job: slurm.SubmittedJob, wait: bool, note: str | None = None) -> int:
    out = console()
    say(out, f"Submitted job {job.job_id}. Its results and its log go to {job.directory}")
    if note:
        say(out, note)
    return slurm.wait(job, partial(say, out)) if wait else 0


def tb(
    joined: Dispatcher | None,
    interrupt: Interrupt,
    words: tuple[str, ...],
    output: Path | None,
    **given: Any,
) -> int:
    """Run on the ranks that MPI has `joined`, or else on this machine."""
    from linkgauge.orchestrator.transferbench import session
    from linkgauge.orchestrator.transferbench.printer import Output

    def write(text: str) -> None:
        print(plain(text), end="", flush=True)

    def dispatching() -> AbstractContextManager[Dispatcher]:
        return nullcontext(joined) if joined else closing(LocalDispatcher())

    printer = Output(write, partial(say, console(stderr=True)))
    return session.run(words, os.environ, dispatching, printer, interrupt, kept=output, **given)
