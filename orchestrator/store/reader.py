"""Opens a run directory."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from linkgauge.orchestrator.errors import InputError
from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.orchestrator.store.schema import FORMAT_VERSION, MANIFEST, SCHEMAS


@dataclass(frozen=True)
class Run:
    directory: Path
    manifest: Manifest

    @cached_property
    def results(self) -> pa.Table:
        return self.table("results")

    @cached_property
    def statuses(self) -> Counter[str]:
        counts = self.results["status"].value_counts().to_pylist()
        return Counter({item["values"]: item["counts"] for item in counts})

    @property
    def succeeded(self) -> bool:
        """Something was measured, and nothing went wrong."""
        return "ok" in self.statuses and self.statuses.keys() <= {"ok", "skipped"}

    def rows_by_test(self) -> Iterator[list[dict[str, Any]]]:
        """The rows of `results/`, one test at a time."""
        rows = (row for batch in self.results.to_batches(4096) for row in batch.to_pylist())
        return (list(group) for _, group in groupby(rows, itemgetter("test_index")))

    @property
    def has_only_counters(self) -> bool:
        return self.manifest.get("kind") in ("sample", "import")

    def table(self, dataset: str) -> pa.Table:
        """Columns that came after the run was written are null."""
        tables = [SCHEMAS[dataset].empty_table(), *self._read(dataset, ())]
        return pa.concat_tables(tables, promote_options="default")

    def parts(self, dataset: str) -> Iterator[pa.Table]:
        """One file at a time. Text is dictionary-encoded, which is far smaller and quicker."""
        texts = [field.name for field in SCHEMAS[dataset] if field.type == pa.string()]
        return self._read(dataset, texts)

    def compact(self, dataset: str, metrics: Sequence[str] | None = None) -> pa.Table:
        """All of `parts`, or of `counters/` only the rows of some metrics."""
        tables = [
            part if metrics is None else part.filter(pc.is_in(part["metric"], pa.array(metrics)))
            for part in self.parts(dataset)
        ]
        tables = tables or [SCHEMAS[dataset].empty_table()]
        return pa.concat_tables(tables, promote_options="default")

    def _read(self, dataset: str, encoded: Sequence[str]) -> Iterator[pa.Table]:
        folder = self.directory / dataset
        if not folder.is_dir():
            raise InputError(f"{self.directory} is not a whole run: {dataset}/ is missing.")
        for part in sorted(folder.glob("part-*.parquet")):
            try:
                yield pq.ParquetFile(part, read_dictionary=encoded).read()
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{part} cannot be read: {error}") from None


def open_run(directory: Path) -> Run:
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
    return Run(directory, manifest)
