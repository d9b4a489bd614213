"""A run's manifest lists its files, so that one that is lost, cut or copied is noticed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.orchestrator.store.names import FIRST_PART
from linkgauge.orchestrator.store.schema import DATASETS_OF_EVERY_RUN

_NUMBERED = re.compile(r"part-(\d{6,})\.parquet")
_IMPORTED = re.compile(r"part-import-[0-9a-f]{16}-[0-9a-f]{16}\.parquet")


@dataclass(frozen=True)
class Part:
    """A part is one file of a dataset, or the place of one that is missing."""

    path: Path
    row_count: int = 0
    problem: str | None = None
    """No reader uses a part that has a problem. The text follows the file's name in a message."""
    is_stray: bool = False
    """The run did not write this file, so no row is lost with it."""

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    @property
    def number(self) -> int | None:
        """Return the number that the files of one flush share. An imported part has none."""
        return int(found[1]) if (found := _NUMBERED.fullmatch(self.path.name)) else None

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


def find_parts(directory: Path, manifest: Manifest, dataset: str) -> Iterator[Part]:
    """Yield, in order, the parts that a dataset has and those that it should have."""
    listed = _listed(directory, manifest, dataset)
    # A part lands before the manifest that lists it, so a run that is not over may have more.
    may_grow = "files" not in manifest or manifest["status"] != "complete"
    folder = directory / dataset
    for name in sorted({*listed, *(path.name for path in folder.glob("*.parquet"))}):
        is_own = _IMPORTED.fullmatch(name) or (may_grow and _NUMBERED.fullmatch(name))
        if name in listed or is_own:
            yield _examined(folder / name, listed.get(name))
        elif not name.startswith((".", "_")):  # Other tools pass these over too.
            problem = "was not written by this run, and is left out since it may be a copy"
            yield Part(folder / name, problem=problem, is_stray=True)


def _listed(directory: Path, manifest: Manifest, dataset: str) -> dict[str, int | None]:
    """Map the names of the files that must be there to their counts of rows, where known."""
    listed = dict(manifest.get("files", {}).get(dataset, {}))
    if dataset == "counters":
        listed |= {entry["part"]: entry["rows"] for entry in manifest.get("imports", ())}
    if "files" in manifest or dataset not in DATASETS_OF_EVERY_RUN:
        return listed
    # Format 1 has no list, NICs or cables. Devices come first, and iterations before results.
    names, is_complete = [FIRST_PART], manifest["status"] == "complete"
    if dataset == "results":
        found = sorted(path.name for path in directory.glob("iterations/part-??????.parquet"))
        names += found if is_complete else found[:-1]
    elif dataset == "devices" and is_complete and manifest["plan"]["tests"]:
        names += [] if any(directory.glob("devices/*[1-9].parquet")) else ["part-000001.parquet"]
    return listed | dict.fromkeys(names)


def _examined(path: Path, listed_rows: int | None) -> Part:
    try:
        count = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
    except FileNotFoundError:
        return Part(path, problem="is missing")
    except pl.exceptions.PolarsError:
        return Part(path, problem="is cut short or damaged")
    if listed_rows not in (None, count):
        return Part(path, problem=f"has {count:,} rows, but was written with {listed_rows:,}")
    return Part(path, count)
