"""The directories that a user gives become a list of distinct runs, in the order of time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.judge.history.summary import Summary, summary_of
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.store.names import MANIFEST

_MOST_LEVELS = 3
"""Runs may be filed by host or by month, in folders within folders."""


def holds_runs(folder: Path) -> bool:
    """Tell a folder of runs from a run, and from what is neither."""
    try:
        return _runs_in(folder) != [folder]
    except InputError:
        return False


def require_runs(given: Iterable[Path]) -> None:
    """Refuse a path that is neither a run nor a folder of runs, without judging any."""
    for path in given:
        _runs_in(path)


def _is_run(directory: Path) -> bool:
    """What cannot be read, or has lost its manifest, counts too, and is not passed over unseen."""
    if not os.access(directory, os.R_OK | os.X_OK):
        return True
    return (directory / MANIFEST).exists() or any(directory.glob("results/part-*.parquet"))


def read_runs(given: Iterable[Path], found: Judgement) -> list[Summary]:
    """Each path is a run or a folder of runs. What is wrong with some of them becomes notes."""
    directories = {each.resolve(): each for path in given for each in _runs_in(path)}
    runs: dict[tuple[str, float], Summary] = {}
    errors = []
    for directory in directories.values():
        try:
            run = summary_of(directory)
        except InputError as error:
            errors.append(error)
            found.note(f"{directory} is left out: {error}")
            continue
        if run.facts["has_only_counters"]:
            found.note(f"{directory} is left out, since it has counters and no ops.")
            continue
        key = run.identity
        if other := runs.get(key):
            found.note(f"{directory} and {other.directory} are the same run, which counts once.")
        runs[key] = min(other or run, run, key=lambda each: len(each.facts["flaws"]))
    if not runs:
        raise (
            errors[0] if errors else InputError("none of the runs has ops, so none has a history.")
        )
    in_order = sorted(runs.values(), key=lambda run: (run.started, run.facts["first_op_ns"]))
    for run in (run for run in in_order if run.facts["flaws"]):
        flaws = ", and ".join(run.facts["flaws"])
        found.note(f"{run.directory} counts only with what it holds: {flaws}.")
    return in_order


def _runs_in(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            what = "is not a directory" if path.exists() else "does not exist"
            raise InputError(f"{path} {what}. Give run directories, or a folder of them.")
        if not (found := list(_below(path, _MOST_LEVELS))):
            raise InputError(f"{path} is no run directory, and holds none: no {MANIFEST} is there.")
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return found


def _below(folder: Path, levels: int) -> Iterator[Path]:
    if _is_run(folder):
        yield folder
    elif levels:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _below(child, levels - 1)
