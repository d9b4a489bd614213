"""Find what a stopped run has done, and make its directory ready for more rows."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from linkgauge.orchestrator.model.cluster import Cluster, Rank
from linkgauge.orchestrator.model.conditions import UNPLANNED
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.store.files import LockedDirectory, unusable
from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.orchestrator.store.names import FIRST_PART, MANIFEST, ROSTER, SET_ASIDE
from linkgauge.orchestrator.store.parts import Part
from linkgauge.orchestrator.store.reader import StoredRun, rows_of
from linkgauge.orchestrator.store.schema import SCHEMAS
from linkgauge.orchestrator.store.writer import add_missing_first_parts
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.wire import decode, encode

_OF_HARDWARE = ("devices", "nics", "cables", "forwarding")
"""These datasets belong to no step, and are written again from the roster and the files."""


@dataclass(frozen=True)
class StoredProgress:
    test_index: int = 0
    """All tests before this one are finished."""
    step_ids: Mapping[int, frozenset[str]] = field(default_factory=dict)
    """The index of a test maps to its steps that are done."""
    next_step_index: int = 0
    planned_steps: int = 0
    """So many steps are done in all tests, not counting retests."""
    next_part: int = 0
    with_rows: frozenset[str] = frozenset()
    """These datasets have rows already."""
    warnings: Sequence[str] = ()


NOTHING = StoredProgress()


def write_roster(directory: LockedDirectory, cluster: Cluster) -> None:
    ranks = [(rank.inventory, rank.gpus, rank.home_node) for rank in cluster.ranks]
    directory.write_bytes(ROSTER, encode((ranks, cluster.mpi and astuple(cluster.mpi))))


def read_roster(run: StoredRun) -> Cluster:
    try:
        ranks, mpi = decode((run.directory / ROSTER).read_bytes())
    except (OSError, ValueError, LookupError, TypeError) as error:
        problem = f"{ROSTER} is unreadable: {error}"
        raise InputError(f"cannot resume {run.directory}: {problem}") from None
    return Cluster([Rank(n, *rank) for n, rank in enumerate(ranks)], mpi and MpiSupport(*mpi))


def prepare_to_resume(
    directory: LockedDirectory, run: StoredRun, record: Manifest
) -> StoredProgress:
    """Make a run's datasets ready for more rows, and list their files in its new manifest."""
    try:
        warnings = _set_aside_damage(directory, run, record)
        run = StoredRun(run.directory, {"status": "running", "files": {}})
        keys = ["step_id", "step_index", "test_index", "condition"]
        steps = pl.concat(run.scan("results", lambda rows: rows.select(keys).unique()))
        _rewrite_parts(directory, run, steps["step_id"].to_arrow())
        add_missing_first_parts(directory)
    except OSError as error:
        raise unusable(directory.path, error) from None
    run = replace(run)  # This lists the files again.
    own = {name: [p for p in run.parts[name] if p.number is not None] for name in SCHEMAS}
    record["files"] = {name: {p.path.name: p.row_count for p in own[name]} for name in own}
    by_test = steps.group_by("test_index").agg("step_id").iter_rows()
    done = {index: frozenset(ids) for index, ids in by_test}
    return StoredProgress(
        # Steps land in order, so only the last test that has rows is open, unless some were lost.
        0 if record.get("has_lost_rows") else max(done, default=0),
        done,
        max(steps["step_index"], default=-1) + 1,
        len(steps) - int(steps["condition"].is_in(UNPLANNED).sum()),
        1 + max(part.number or 0 for parts in own.values() for part in parts),
        frozenset(name for name, parts in own.items() if any(part.row_count for part in parts)),
        warnings,
    )


def _set_aside_damage(directory: LockedDirectory, run: StoredRun, record: Manifest) -> list[str]:
    """Move each bad file out of its dataset, with those of the same steps, which then run again."""
    damage = [*run.damage, *_unreadable(run)]
    of_steps = [part for part in damage if part.path.parent.name not in _OF_HARDWARE]
    lost = {part.number for part in of_steps if part.number and not part.is_stray}
    if lost:  # This is written first, so that a crash from here on cannot hide the gap.
        record["has_lost_rows"] = True
        directory.write_manifest(record)
    with_results = {part.number for part in run.parts["results"]}
    for name, parts in run.parts.items():
        (run.directory / name).mkdir(exist_ok=True)
        for part in filter(lambda part: part.path.exists(), parts):
            is_lost = part.number in lost and name not in _OF_HARDWARE
            if is_lost or part.name in {p.name for p in damage}:
                (folder := run.directory / SET_ASIDE / name).mkdir(parents=True, exist_ok=True)
                part.path.replace(folder / part.path.name)
            elif name == "iterations" and part.number not in with_results:
                part.path.unlink()  # A crash came before its results, so its steps run again.
    if "imports" in record:
        gone = {part.path.name for part in damage}
        record["imports"] = [entry for entry in record["imports"] if entry["part"] not in gone]
    return [f"{part}. On resuming, what was left of it went to {SET_ASIDE}/." for part in damage]


def _unreadable(run: StoredRun) -> Iterator[Part]:
    """Find the parts that are damaged inside, which only reading them whole can show."""
    for part in (part for parts in run.parts.values() for part in parts if not part.problem):
        try:
            pq.ParquetFile(part.path, page_checksum_verification=True).scan_contents()
        except (OSError, pa.ArrowException):
            yield replace(part, problem="is damaged")


def _rewrite_parts(directory: LockedDirectory, run: StoredRun, step_ids: pa.Array) -> None:
    """Give all parts today's columns, since other tools need them alike, and no stale `step_id`.

    The counters of a step that has no results stay, as samples between steps. All parts are
    rewritten aside before any is replaced, so a full disk changes nothing. The first is replaced
    last, because pandas, pyarrow and DuckDB take the columns from it.
    """
    staging, rewritten = directory.path / ".upgrading", {}
    staging.mkdir(exist_ok=True)
    try:
        for name, schema in SCHEMAS.items():
            for part in run.parts[name]:
                table = None
                if pq.read_schema(part.path).names != schema.names:
                    table = rows_of(part.path, name).select(schema.names).collect().to_arrow()
                elif name == "counters":
                    table = _without_stale_steps(pq.ParquetFile(part.path).read(), step_ids)
                if table is not None:
                    rewritten[part.path] = staging / f"{name}-{part.path.name}"
                    directory.write_table(rewritten[part.path], table.cast(schema))
        for path in reversed(rewritten):
            rewritten[path].replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _without_stale_steps(counters: pa.Table, step_ids: pa.Array) -> pa.Table | None:
    """Return the counters without the ids of other steps, or None if they have none of those."""
    ids = counters["step_id"]
    kept = pc.if_else(pc.is_in(ids, step_ids.cast(ids.type)), ids, None)
    return counters.set_column(0, "step_id", kept) if kept.null_count > ids.null_count else None


def clear_unstarted(directory: LockedDirectory) -> None:
    """Remove the empty first parts of a run that was killed before its manifest landed."""
    if (directory.path / ROSTER).exists() and not (directory.path / MANIFEST).exists():
        for name in SCHEMAS:
            with suppress(OSError):
                (directory.path / name / FIRST_PART).unlink(missing_ok=True)
                (directory.path / name).rmdir()
