"""This is the Python API, which docs/python.md describes. All of it must keep working."""

import copy
import io
import operator
import os
import signal
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, SupportsIndex, TypedDict, overload

import pyarrow as pa
from rich.console import Console
from typing_extensions import Unpack

from linkgauge.orchestrator.cli.progress import ProgressView
from linkgauge.orchestrator.dispatch import dispatching
from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.fabric.files import read_topology
from linkgauge.orchestrator.fabric.topology import Topology
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.findings import Finding as Finding
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.judge.history import verdict as over_time
from linkgauge.orchestrator.model.errors import OPTION_NAMES, InputError, PlanError, Stopped
from linkgauge.orchestrator.model.interrupts import STOP_SIGNALS, Interrupt, handler_that_sets
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.plan import objects
from linkgauge.orchestrator.plan.loader import load_plan, parse_plan
from linkgauge.orchestrator.present.terminal import console
from linkgauge.orchestrator.present.uplinks import uplink_records
from linkgauge.orchestrator.present.verdict import coverage_counts, untested_names
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.writer import default_directory

_Path = str | os.PathLike[str]
_Paths = _Path | Iterable[_Path]
_Plan = _Path | Mapping[str, object]

_ARGUMENTS = {
    "-o": "output",
    "--set": "settings",
    "--ranks": "ranks",
    "--gpus": "gpus",
    "--dispatch mpi": 'dispatch="mpi"',
    "--resume": "resume=True",
}


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """This is what `linkgauge check` or `history` says. It is true if there is no finding."""

    ok: bool
    bad_hosts: tuple[str, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    compared: int = field(default=0, compare=False)
    """This many measurements could be judged. If none could, `ok` means only that no op failed."""
    coverage: Mapping[str, Mapping[str, int]] = field(default_factory=dict, compare=False)
    """Each sort of component has its counts `total`, `tested`, `cleared` and `faulty`."""
    untested: tuple[str, ...] = field(default=(), compare=False)
    uplinks: tuple[Mapping[str, Any], ...] = field(default=(), compare=False)
    """Each switch whose uplinks were loaded fully has what they carried, as in `check --json`."""

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        state = "ok" if self.ok else counted(len(self.findings), "finding")
        state += " but no speed judged" * (self.ok and not self.compared)
        return f"<linkgauge.Verdict: {state}, {counted(len(self.bad_hosts), 'bad host')}>"


def _verdict_of(found: Judgement) -> Verdict:
    return Verdict(
        ok=found.ok,
        bad_hosts=tuple(found.bad_hosts),
        findings=tuple(found.findings),
        notes=tuple(note.message for note in found.notes),
        compared=found.compared,
        coverage=coverage_counts(found),
        untested=tuple(untested_names(found)),
        uplinks=tuple(uplink_records(found.uplinks)),
    )


class Run:
    """`run` and `load` return this view of a run directory. It reads each table on first use."""

    def __init__(self, directory: _Path, topology: _Paths | Topology = ()) -> None:
        self._added = topology if isinstance(topology, Topology) else _read_topology(topology)
        self._stored = open_run(Path(directory).expanduser().absolute())
        for part in self._stored.damage:
            warnings.warn(f"In {self.directory}, {part}.", stacklevel=3)

    @property
    def directory(self) -> Path:
        return self._stored.directory

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return copy.deepcopy(self._stored.manifest)

    @cached_property
    def results(self) -> pa.Table:
        """This table has one row for each measured op of a step."""
        return self._stored.table("results")

    @cached_property
    def iterations(self) -> pa.Table:
        """This table has one row for each timed iteration."""
        return self._stored.table("iterations")

    @cached_property
    def counters(self) -> pa.Table:
        """This table has one row for each sample of a counter."""
        return self._stored.table("counters")

    @cached_property
    def devices(self) -> pa.Table:
        """This table has one row for each device of each rank."""
        return self._stored.table("devices")

    @cached_property
    def nics(self) -> pa.Table:
        """Each NIC of each host has a row. Runs of format 1 have none."""
        return self._stored.table("nics")

    @cached_property
    def cables(self) -> pa.Table:
        """Each cable of the topology that the run stored has a row."""
        return self._stored.table("cables")

    @cached_property
    def verdict(self) -> Verdict:
        return _verdict_of(check(Results(self._stored, self._added)))

    def __reduce__(self) -> tuple[type["Run"], tuple[Path, Topology]]:
        return Run, (self.directory, self._added)

    def __repr__(self) -> str:
        manifest = self._stored.manifest
        return (
            f"<linkgauge.Run {manifest['plan']['name']}, {manifest['status']}, in {self.directory}>"
        )


def load(directory: _Path, *, topology: _Paths = ()) -> Run:
    """Open a run, even one that is still going. Any `topology` files count for its verdict."""
    return Run(directory, topology)


def history(*runs: _Path | Run | Iterable[_Path | Run]) -> Verdict:
    """Say what has gone wrong over many runs, as `linkgauge history` does.

    Each argument is a run, its directory, a folder of runs, or a list of those.
    """
    directories = []
    for given in runs:
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        for each in given if is_list else [given]:  # type: ignore[union-attr]
            if not isinstance(each, str | os.PathLike | Run):
                raise InputError(f"history was given {each!r}. Give runs, or their directories.")
            directories.append(each.directory if isinstance(each, Run) else Path(each).expanduser())
    if not directories:
        raise InputError("history was given no run. Give runs, or their directories.")
    return _verdict_of(over_time.history(directories).verdict)


def _read_topology(files: _Paths) -> Topology:
    given = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    if not all(isinstance(file, str | os.PathLike) for file in given):
        raise InputError(f"topology is {files!r}. Give a path, or a list of them.")
    return read_topology(str(Path(file).expanduser()) for file in given)


class _Options(TypedDict, total=False):
    output: _Path | None
    settings: Mapping[str, object] | None
    ranks: SupportsIndex | None
    gpus: Iterable[SupportsIndex] | None
    resume: bool
    progress: bool
    topology: _Paths


@overload
def run(plan: _Plan, *, dispatch: Literal["local", "ray"] = ..., **kw: Unpack[_Options]) -> Run: ...
@overload
def run(plan: _Plan, *, dispatch: Literal["mpi"], **kw: Unpack[_Options]) -> Run | None: ...
def run(
    plan: _Plan,
    *,
    output: _Path | None = None,
    settings: Mapping[str, object] | None = None,
    ranks: SupportsIndex | None = None,
    gpus: Iterable[SupportsIndex] | None = None,
    dispatch: str = "local",
    resume: bool = False,
    progress: bool = True,
    topology: _Paths = (),
) -> Run | None:
    """Run a plan: a file, the name of a built-in plan, or a dict.

    The options are those of `linkgauge run`. An op that fails is a row and a finding, and raises
    nothing. With `dispatch="mpi"` every rank must call this, and all but rank 0 get None.
    """
    _check_arguments(plan, dispatch, resume and output is None)
    rank_count = None if ranks is None else _whole(ranks, "ranks", 1)
    if gpus is not None and (isinstance(gpus, str) or not isinstance(gpus, Iterable)):
        raise InputError(f"gpus is {gpus!r}. Give a list, such as [0, 1], or [] for none.")
    chosen = None if gpus is None else tuple(_whole(gpu, "a GPU's number", 0) for gpu in gpus)
    if settings is not None and not isinstance(settings, Mapping):
        raise InputError(f'settings is {settings!r}. Give a dict, such as {{"size": "1MiB"}}.')
    text = objects.as_yaml(plan, "plan") if isinstance(plan, Mapping) else None
    changes = [
        f"{key}={objects.as_yaml(value, f'settings[{key!r}]')}"
        for key, value in (settings or {}).items()
    ]
    with ExitStack() as stack:
        stack.callback(OPTION_NAMES.reset, OPTION_NAMES.set(_ARGUMENTS))
        interrupt = stack.enter_context(_interruptible())
        if (dispatcher := stack.enter_context(dispatching(dispatch))) is None:
            return None
        try:
            if isinstance(plan, Mapping):
                loaded = parse_plan(text or "", objects.FILE, changes)
            else:
                loaded = load_plan(os.path.expanduser(plan), changes)  # noqa: PTH111, keeps "./"
            directory = Path(output or default_directory(loaded.name)).expanduser().absolute()
            options = loop.Options(
                directory, rank_count, chosen, resume, topology=_read_topology(topology)
            )
            if seconds := loaded.run.deadline:  # The process is the caller's, so it is never ended.
                timer = threading.Timer(seconds, interrupt.set_for_deadline, [seconds])
                stack.callback(timer.cancel)
                timer.start()
            with closing(ProgressView(_console(progress))) as view:
                loop.run(loaded, dispatcher, options, view, interrupt)
        except PlanError as error:
            raise (objects.with_key_paths(error, text) if text else error) from None
        except Stopped as stop:
            message = str(stop)
            if (directory / MANIFEST).exists():
                message += f"; the finished steps are in {directory}"
            raise (KeyboardInterrupt if interrupt.is_from_signal else Stopped)(message) from None
    return Run(directory)


def _check_arguments(plan: object, dispatch: str, lacks_output: bool) -> None:
    if not isinstance(plan, str | os.PathLike | Mapping):
        raise InputError(f"a plan is a path, a name or a dict, and not a {type(plan).__name__}.")
    if dispatch not in ("local", "mpi", "ray"):
        raise InputError(f'dispatch is {dispatch!r}. Choose from "local", "mpi" and "ray".')
    if lacks_output:
        raise InputError("resume needs the run's directory: give output.")
    if dispatch == "mpi" and threading.current_thread() is not threading.main_thread():
        raise InputError('dispatch="mpi" works only in the main thread.')


def _whole(value: SupportsIndex, name: str, minimum: int) -> int:
    if not isinstance(value, SupportsIndex) or operator.index(value) < minimum:
        raise InputError(f"{name} is {value!r}, and must be a whole number from {minimum}.")
    return operator.index(value)


def _console(progress: bool) -> Console:
    if not progress:
        return Console(file=io.StringIO(), quiet=True, force_terminal=False, force_jupyter=False)
    out = console(stderr=True)
    if out.is_jupyter:  # plain lines, since a notebook cannot erase a bar
        return Console(stderr=True, force_terminal=False, force_jupyter=False)
    return out


@contextmanager
def _interruptible() -> Iterator[Interrupt]:
    """Hold Ctrl-C back until the driver has stopped, so that it never cuts a write short.

    Afterwards every handler is as it was, including those that an MPI rank or Ray sets.
    """
    interrupt = Interrupt()
    if threading.current_thread() is not threading.main_thread():
        yield interrupt
        return

    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        if callable(before[signal.SIGINT]):
            signal.signal(signal.SIGINT, handler_that_sets(interrupt))
        yield interrupt
    finally:
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)
    if interrupt.is_from_signal:  # It came too late to stop the run, but the caller must stop.
        raise KeyboardInterrupt
