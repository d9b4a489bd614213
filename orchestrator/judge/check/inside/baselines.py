"""A peer group holds measurements with what they should reach, and with the noise among them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from linkgauge.orchestrator.judge.noise import MAX_TOLERANCE, as_deficit, robust_deviations

_ROWS_IN_A_BATCH = 100_000

_SPEED = pl.col("speed")


@dataclass(frozen=True)
class PeerGroup:
    """These measurements are judged together. `rows` is evidence with an `expected` speed."""

    rows: pl.DataFrame
    noise: float = 0.0
    min_tolerance: float = 0.0
    finds_boundaries: bool = False
    has_classes: bool = False
    """Healthy links may differ, so a lone link is held only to the slowest class."""
    has_only_lone_links: bool = False
    """Each GPU has a link of its own here, so no other link can bear out that it is slow."""

    @property
    def tolerance(self) -> float:
        """Beyond this deficit a measurement is suspect. Many suspects can convict a component."""
        return max(self.min_tolerance, as_deficit(3 * self.noise))

    @property
    def is_too_noisy(self) -> bool:
        return self.tolerance > MAX_TOLERANCE

    def lone_tolerance(self, was_retested: bool) -> float:
        """A lone link has no others to bear it out, so it must fall short by more than this."""
        least = self.min_tolerance + (0.03 if was_retested else 0.15)
        return max(least, as_deficit(5 * self.noise))


def by_end(rows: pl.DataFrame, keys: Sequence[str], *aggregates: pl.Expr) -> pl.DataFrame:
    """Aggregate the links of each device, both those that it sends and those that it receives."""
    sides = (rows.select(*keys, "speed", end=end, host=f"{end}_host") for end in ("src", "dst"))
    batches = zip(*(_batches(side, pl.col("end")) for side in sides), strict=True)
    links: Iterator[pl.DataFrame] = (pl.concat(both) for both in batches)
    return pl.concat(own.group_by(*keys, "end").agg(aggregates) for own in links)


def _batches(rows: pl.DataFrame, key: pl.Expr) -> Iterator[pl.DataFrame]:
    """Yield a few rows at a time, to bound the memory of a grouping. Equal keys stay together."""
    count = len(rows) // _ROWS_IN_A_BATCH + 1
    batch = rows.select((key % count).cast(pl.UInt16)).to_series()
    return (rows.filter(batch == number) for number in range(count))


def partition(rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each group with its number. A single group is not copied, since it may be huge."""
    parts = rows.partition_by("group") if rows["group"].n_unique() > 1 else [rows]
    return ((part["group"][0], part) for part in parts if len(part))


def noises_of(rows: pl.DataFrame) -> dict[int, float]:
    """Estimate each group's noise from what should agree whatever the fault.

    That is a pair's two directions, a link and its retest, and a link's own iterations.
    """
    src, dst = pl.col("src"), pl.col("dst")
    link, links = ("group", "src", "dst"), rows.select("group", "src", "dst", "speed")
    distance = (_SPEED / pl.col("other")).log().abs() / math.sqrt(2)
    retested = rows.select("group", "speed", other="retest").drop_nulls()
    pairs = [retested.select("group", distance=distance)]
    for batch in _batches(links, src + dst):
        lasts = batch.unique(link, keep="last")
        backwards = lasts.filter(src > dst).select("group", src=dst, dst=src, other="speed")
        pairs.append(lasts.join(backwards, on=link).select("group", distance=distance))
    paired = robust_deviations(pl.concat(pairs).filter(pl.len().over("group") >= 3))
    # With too few such pairs, the scatter of the links themselves has to do.
    unpaired = links.filter(~pl.col("group").is_in(list(paired))).unique(link, keep="last")
    # Where one GPU of four slows half of the links, a median would lie between slow and fast.
    middle = _SPEED.quantile(0.5, "higher").over("group")
    unpaired = unpaired.with_columns(distance=(_SPEED / middle).log().abs())
    return at_least_own_error(paired | robust_deviations(without_nearest(unpaired, "group")), rows)


def without_nearest(distances: pl.DataFrame, key: str) -> pl.DataFrame:
    """The value nearest to a median is the median itself, and would understate the scatter."""
    return distances.filter(pl.col("distance").rank("ordinal").over(key) > 1)


def at_least_own_error(scatter: dict[int, float], rows: pl.DataFrame) -> dict[int, float]:
    errors = rows.group_by("group").agg(pl.median("error"))
    return {group: max(scatter.get(group, 0.0), error) for group, error in errors.iter_rows()}
