"""Write a run directory so that it opens at every moment, and after a crash."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa

from linkgauge.orchestrator.model.errors import FatalStop, InputError, option
from linkgauge.orchestrator.store.files import LockedDirectory, unusable
from linkgauge.orchestrator.store.manifest import Manifest, now
from linkgauge.orchestrator.store.names import FIRST_PART, MANIFEST
from linkgauge.orchestrator.store.reader import empty_rows
from linkgauge.orchestrator.store.schema import SCHEMAS

# A crash loses at most a tenth of the run so far, and a long run still makes few files.
_FLUSH_SHARE = 0.1
_LONG_STEP_S, _FLUSH_SHARE_OF_LONG_STEPS = 3.0, 0.005
"""Beside a long step a flush costs nothing, so for hours each one's rows can be read at once."""
_FLUSH_RANGE_S = (2.0, 120.0)
_FLUSH_RESULTS = 16_000
_FLUSH_ROWS = 2_000_000
_ROWS_IN_A_TABLE = 32_000

T = TypeVar("T")
Convert = Callable[[Sequence[T]], pl.DataFrame]


def default_directory(plan_name: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", plan_name).strip(".-")[:60] or "run"
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


def check_free(directory: Path) -> None:
    """Refuse a directory that holds a run, or anything with the name of a part of one."""
    try:
        if directory.exists() and not directory.is_dir():
            raise FileExistsError
        taken = [name for name in (MANIFEST, *SCHEMAS) if (directory / name).exists()]
    except OSError as error:
        raise unusable(directory, error) from None
    if taken:
        what = "a run" if MANIFEST in taken else f'"{taken[0]}"'
        resume = f", or go on with {option('--resume')}" if MANIFEST in taken else ""
        raise InputError(
            f"{directory} already holds {what}, which is never overwritten. "
            f"Give {option('-o')} another directory{resume}."
        )


def add_missing_first_parts(directory: LockedDirectory) -> None:
    for name, schema in SCHEMAS.items():
        if not (path := directory.path / name / FIRST_PART).exists():
            path.parent.mkdir(exist_ok=True)
            directory.write_table(path, schema.empty_table())


class RunWriter:
    """A writer collects rows, and writes them as one numbered part of each dataset at a time.

    It creates the run, unless `first_part` is given to go on with an existing one.
    """

    def __init__(self, directory: LockedDirectory, manifest: Manifest, first_part: int = 0) -> None:
        self.directory, self.manifest = directory, manifest
        self._tables: dict[str, list[pa.Table]] = {name: [] for name in SCHEMAS}
        self._waiting: dict[tuple[str, Convert[Any]], list[Any]] = {}
        self._waiting_rows = 0
        self._row_counts: Counter[str] = Counter()
        self._part = first_part
        self._opened = self._flushed = time.monotonic()
        if not first_part:
            self._create(directory.path)

    def _create(self, directory: Path) -> None:
        check_free(directory)
        try:
            for name in SCHEMAS:  # Where there are no locks, one of two racing runs fails here.
                (directory / name).mkdir()
        except OSError as error:
            if isinstance(error, FileExistsError):
                check_free(directory)
            raise unusable(directory, error) from None
        for name in SCHEMAS:  # Part 0 is empty, so readers find the columns from the start.
            self.add(name, empty_rows(name))
        self.flush()

    def add(self, dataset: str, rows: pl.DataFrame) -> None:
        # Rows go through Polars, because Arrow would import pandas to convert Python's values.
        schema = SCHEMAS[dataset]
        self._tables[dataset].append(rows.to_arrow().select(schema.names).cast(schema))
        self._row_counts[dataset] += len(rows)

    def add_later(self, dataset: str, item: T, convert: Convert[T], count: int) -> None:
        """Add an item of `count` rows. Small items share a conversion, which is slow to start."""
        self._waiting.setdefault((dataset, convert), []).append(item)
        self._waiting_rows += count
        if self._waiting_rows >= _ROWS_IN_A_TABLE:
            self._convert_waiting()

    def _convert_waiting(self) -> None:
        for (dataset, convert), items in self._waiting.items():
            self.add(dataset, convert(items))
        self._waiting, self._waiting_rows = {}, 0

    def flush_if_due(self, next_step_s: float) -> None:
        """Flush if many rows wait, or if they would be overdue after a step of this length."""
        min_s, max_s = _FLUSH_RANGE_S
        share = _FLUSH_SHARE_OF_LONG_STEPS if next_step_s >= _LONG_STEP_S else _FLUSH_SHARE
        interval_s = min(max_s, max(min_s, (time.monotonic() - self._opened) * share))
        if (
            time.monotonic() + next_step_s - self._flushed >= interval_s
            or self._row_counts["results"] >= _FLUSH_RESULTS
            or self._row_counts.total() >= _FLUSH_ROWS
        ):
            self.flush()

    def flush(self) -> None:
        """Write the rows that wait, and the manifest."""
        self._convert_waiting()
        self._row_counts.clear()
        for name, tables in self._tables.items():
            if tables:
                table = pa.concat_tables(tables)
                file = self.directory.write_part(name, f"{self._part:06}", table)
                self.manifest.setdefault("files", {}).setdefault(name, {})[file] = len(table)
                tables.clear()
        self._part += 1
        self.directory.write_manifest(self.manifest)
        self._flushed = time.monotonic()

    def close(self) -> None:
        if self.manifest["status"] == "running":
            self.manifest["status"] = "stopped"
        self.manifest["ended"] = now()
        try:
            self.flush()
        except FatalStop as error:
            if self.manifest["status"] == "complete":
                self.manifest.update(status="stopped", stopped_because=str(error), may_resume=False)
            with suppress(FatalStop):  # The manifest is small, and may still fit.
                self.directory.write_manifest(self.manifest)
            raise
