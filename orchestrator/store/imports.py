"""Add imported counters to a run: one new part, then its entry in the manifest."""

import hashlib
import json
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from linkgauge.orchestrator.model.errors import InputError, Stopped
from linkgauge.orchestrator.store.files import LockedDirectory, unusable
from linkgauge.orchestrator.store.manifest import Manifest, describe_without_plan, now
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.reader import open_run, reading
from linkgauge.orchestrator.store.schema import DATASETS_OF_EVERY_RUN, SCHEMAS
from linkgauge.orchestrator.store.writer import add_missing_first_parts, check_free

_ENTRY = b"linkgauge.import"
_LABELS = [name for name in SCHEMAS["counters"].names if name != "value"]
_SERIES = ["host", "device", "metric", "link", "source"]
_ORDER = [(name, "ascending") for name in (*_LABELS, "value")]
_MIN_ROUNDING = 1e-12


@dataclass(frozen=True)
class Origin:
    """`rounding` is the largest share of a value that the file lost to scientific notation."""

    file: str
    format: str
    rounding: float
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class EarlierImport:
    """An earlier file has the same metrics, hosts, devices and links, and perhaps their values."""

    file: str
    is_same: bool


def add_import(directory: Path, rows: pa.Table, origin: Origin) -> EarlierImport | None:
    """Add the rows unless the run has them already, and return any import that they overlap."""
    with closing(LockedDirectory(directory)) as locked:
        try:
            return _add(locked, _open_or_create(locked, origin), rows, origin)
        except OSError as error:
            raise unusable(directory, error) from None
        except Stopped as error:
            raise InputError(f"{error}. Put that right, and import the file again.") from None


def _open_or_create(locked: LockedDirectory, origin: Origin) -> Manifest:
    """The manifest comes first, so that the next import can finish a run that was half made."""
    if not (locked.path / MANIFEST).exists():
        check_free(locked.path)
        new = describe_without_plan("import", origin.file)
        locked.write_manifest(new | {"status": "complete", "ended": now()})
    manifest = open_run(locked.path).manifest
    if manifest.get("kind") == "import":
        add_missing_first_parts(locked)
    for name in DATASETS_OF_EVERY_RUN:
        if not (locked.path / name).is_dir():
            raise InputError(f"{locked.path} is not a whole run: {name}/ is missing.")
    return manifest


def _add(
    locked: LockedDirectory, manifest: Manifest, rows: pa.Table, origin: Origin
) -> EarlierImport | None:
    ordered = rows.sort_by(_ORDER)
    # Parts with the same labels share a prefix, and only their values need comparing.
    prefix = f"import-{_digest(ordered, _LABELS)}"
    folder = locked.path / "counters"
    parts = sorted(folder.glob(f"part-{prefix}-*.parquet"))
    earlier = next((part for part in parts if _same_values(part, ordered, origin)), None)
    found = EarlierImport(_entry(earlier)["file"], True) if earlier else _overlapping(folder, rows)
    if earlier is None:
        name = f"{prefix}-{_digest(ordered, ['value'])}"
        entry = asdict(origin) | {"rows": len(rows), "time": now(), "part": f"part-{name}.parquet"}
        noted = rows.replace_schema_metadata({_ENTRY: json.dumps(entry)})
        locked.write_part("counters", name, noted)
    # Each part carries its own entry, so the next import repairs a crash at this point.
    entries = manifest.setdefault("imports", [])
    listed = {entry["part"] for entry in entries}
    if new := [part for part in folder.glob("part-import-*.parquet") if part.name not in listed]:
        entries += map(_entry, sorted(new))
        locked.write_manifest(manifest)
    return found


def _overlapping(folder: Path, rows: pa.Table) -> EarlierImport | None:
    own = _series(rows)
    for part in sorted(folder.glob("part-import-*.parquet")):
        if not own.isdisjoint(_series(_read(part))):
            return EarlierImport(_entry(part)["file"], False)
    return None


def _series(rows: pa.Table) -> set[tuple[object, ...]]:
    return {tuple(row.values()) for row in rows.group_by(_SERIES).aggregate([]).to_pylist()}


def _read(part: Path) -> pa.Table:
    with reading(part):
        return pq.ParquetFile(part).read()


def _digest(rows: pa.Table, columns: list[str]) -> str:
    digest = hashlib.sha256()
    for name in columns:
        digest.update(json.dumps(rows[name].to_pylist()).encode())
    return digest.hexdigest()[:16]


def _same_values(part: Path, ordered: pa.Table, origin: Origin) -> bool:
    rounding = max(_MIN_ROUNDING, origin.rounding, _entry(part)["rounding"])
    before = _read(part).sort_by(_ORDER)["value"].to_numpy()
    return np.allclose(before, ordered["value"].to_numpy(), 1.01 * rounding, 0, equal_nan=True)


def _entry(part: Path) -> Manifest:
    try:
        return dict(json.loads((pq.read_schema(part).metadata or {})[_ENTRY]))
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{part} cannot be read as an import: {error}") from None
