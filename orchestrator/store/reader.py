"""A run directory of any format is opened here, and read as if it had today's."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.store import format_1
from linkgauge.orchestrator.store.manifest import Manifest, first_flaw
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.parts import Part, find_parts
from linkgauge.orchestrator.store.schema import FORMAT_VERSION, SCHEMAS

Query = Callable[[pl.LazyFrame], pl.LazyFrame]
REMEDY = "Restore it from a copy, or resume the run to measure what it held again."


@dataclass(frozen=True)
class StoredRun:
    directory: Path
    manifest: Manifest

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        """The files are listed once, so that all queries of a live run see the same rows."""
        # Results land last, so the other datasets have all that belongs to those that are listed.
        with reading(self.directory):
            return {n: [*find_parts(self.directory, self.manifest, n)] for n in reversed(SCHEMAS)}

    @cached_property
    def iteration_spans_ns(self) -> dict[Path, tuple[int, int]]:
        """Each file of `iterations/` has the starts of its first and its last iteration."""
        spans, starts = {}, pl.col("start_ns")
        for path in (part.path for part in self.parts["iterations"] if part.row_count):
            with reading(path):
                span = rows_of(path, "iterations").select(first=starts.min(), last=starts.max())
                spans[path] = span.collect().row(0)
        return spans

    @property
    def damage(self) -> list[Part]:
        """These files are missing, damaged or foreign, and every query leaves them out."""
        return [part for parts in self.parts.values() for part in parts if part.problem]

    def lost(self, dataset: str | None = None) -> list[Part]:
        """Return the files whose rows the run lacks, or only those of one dataset."""
        parts = self.parts[dataset] if dataset else self.damage
        return [part for part in parts if part.problem and not part.is_stray]

    @property
    def test_entries(self) -> list[dict[str, Any]]:
        """These are the tests of the manifest, each with its `traits` and `settings`."""
        entries = self.manifest["plan"]["tests"]
        return [
            e if {"traits", "settings"} <= {*e} else format_1.describe_test(e) | e for e in entries
        ]

    @property
    def has_only_counters(self) -> bool:
        return self.manifest.get("kind") in ("sample", "import")

    def scan(
        self, dataset: str, query: Query, only_rows: Sequence[int] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield a query's result for each file that has rows, or else for an empty one.

        In `results/`, the query also sees each row's number in the whole run, as `row`.
        """

        def answer(rows: pl.LazyFrame, first_row: int) -> pl.DataFrame:
            if dataset == "results":
                rows = rows.with_row_index("row", first_row)
            if only_rows is not None:
                rows = rows.filter(pl.col("row").is_in(only_rows))
            return query(rows).collect(engine="in-memory")

        if dataset == "devices" and (lost := self.lost("devices")):
            raise InputError(f"{self.directory} cannot be read, because {lost[0]}. {REMEDY}")
        first, found_any = 0, False
        for part in self.parts[dataset]:
            numbers = range(first, first + part.row_count)
            first = numbers.stop
            if numbers and (only_rows is None or any(row in numbers for row in only_rows)):
                found_any = True
                with reading(part.path):
                    yield answer(rows_of(part.path, dataset), numbers.start)
        if not found_any:
            yield answer(empty_rows(dataset).lazy(), 0)

    def table(self, dataset: str) -> pa.Table:
        """Return a whole dataset, with the types of its schema."""
        schema = SCHEMAS[dataset]
        parts = self.scan(dataset, lambda rows: rows.select(schema.names))
        return pa.concat_tables(part.to_arrow().cast(schema) for part in parts)


def rows_of(path: Path, dataset: str) -> pl.LazyFrame:
    """Columns that came after the file was written are computed from its others, or are null."""
    rows = pl.scan_parquet(path, glob=False)
    stored, computed = rows.collect_schema(), format_1.ADDED_COLUMNS if dataset == "results" else {}
    missing = {
        name: computed.get(name, pl.lit(None, kind))
        for name, kind in empty_rows(dataset).schema.items()
        if name not in stored
    }
    return rows.with_columns(**missing) if missing else rows


@cache
def empty_rows(dataset: str) -> pl.DataFrame:
    # `Schema.empty_table` would import pandas, which takes 0.3 s and 50 MB.
    return pl.DataFrame(pa.Table.from_batches([], SCHEMAS[dataset]))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, pl.exceptions.ComputeError) as error:
        raise InputError(f"{path} cannot be read ({error}). {REMEDY}") from None


def open_run(directory: Path) -> StoredRun:
    path = directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{directory} is not a run directory: it has no {MANIFEST}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by linkgauge: it has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{directory} has format version {version}, and this linkgauge reads up to "
            f"{FORMAT_VERSION}. Upgrade linkgauge."
        )
    if flaw := first_flaw(manifest):
        raise InputError(f"{path} is damaged: {flaw}. Restore it from a copy.")
    return StoredRun(directory, manifest)
