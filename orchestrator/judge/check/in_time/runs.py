"""Slow steps in a row form a run. A component is named if chance would not give it such a run."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.in_time.causes import (
    LEAST_COST,
    Cause,
)
from linkgauge.orchestrator.judge.check.in_time.stretches import LEAST_FACTOR, MIN_WINDOWS
from linkgauge.orchestrator.model.component import (
    Component,
    Direction,
    End,
    GpuComponent,
    HostComponent,
    LinkComponent,
    NicComponent,
)
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, DeviceIndex

GROSS = 1 - 1 / LEAST_FACTOR
"""It takes this deficit to name what all of a class did, or what lasted only a step or two."""
_CHANCE_TO_NAME = 1e-3
_UNSEEN_COLLISIONS = 0.5
"""That no other flow of a short test collided does not show that none can."""
_MAX_CAUSES = 200
_SIDES: dict[Direction, tuple[str, str]] = {"send": ("src", "dst"), "receive": ("dst", "src")}


def standing_out(rows: pl.DataFrame, devices: DeviceIndex, named: set[str]) -> Iterator[Cause]:
    """Take the suspects in turn, by how much they explain. Ends go before their links.

    A link counts for an end that is slow by itself, or is `named` for its median.
    """
    if (left := rows.filter("is_slow")).is_empty():
        return
    is_between, ends, named = rows.select(IS_BETWEEN_HOSTS.first()).item(), devices.ends, set(named)
    used = Counter(ends[n].host for n in rows["src"].append(rows["dst"]).unique())
    sizes = dict(rows["step"].value_counts().iter_rows())
    unseen = _UNSEEN_COLLISIONS * is_between
    suspects = sorted(_suspects(rows, is_between), key=lambda suspect: -len(suspect.slow))
    by_sort = grouped(suspects, lambda suspect: suspect.other is None)
    for suspect in (each for sort in (True, False) for each in by_sort.get(sort, [])[:_MAX_CAUSES]):
        own = left.filter(pl.col("row").is_in(suspect.slow))
        if 2 * len(own) <= len(suspect.slow) or own["cost"].sum() < LEAST_COST:
            continue
        of_others = (len(left) - len(own) + unseen) / (len(rows) - suspect.measured + 1)
        # Others that were slow only in the same steps share a cause with it, and are no noise.
        steps = own["step"].unique().to_list()
        count = len(rows) - sum(sizes[step] for step in steps)
        if len(steps) >= MIN_WINDOWS and 2 * count >= len(rows):
            slow = len(left.filter(~pl.col("step").is_in(steps)))
            of_others = min(of_others, (slow + unseen) / count)
        # Flows collide more often at some ends than at others, so each has its own odds too.
        odds = max(of_others, suspect.share_apart if is_between else 0)
        if len(rows) * odds ** min(suspect.longest, len(own)) > _CHANCE_TO_NAME:
            continue
        left = left.filter(~pl.col("row").is_in(suspect.slow))
        both = [ends[n] for n in dict.fromkeys((suspect.end, suspect.other)) if n is not None]
        blamed = [end for end in both if is_between and named & {end.name, end.host}] or both
        component: Component = LinkComponent(both[0], both[-1])
        if not blamed[1:] and (is_between or (blamed[0].is_gpu and not both[1:])):
            component = component_at(blamed[0], suspect.direction, used[blamed[0].host], devices)
            named.add(blamed[0].name)
        yield Cause((component,), own, suspect.pause_ns)


def component_at(
    end: End, direction: Direction | None, used: int, devices: DeviceIndex
) -> Component:
    """The test has `used` so many ends of this one's host. An only NIC goes by its host."""
    if end.is_gpu:
        return GpuComponent(end, direction)
    if end.is_nic and (used > 1 or (devices.nics["host"] == end.host).sum() > 1):
        return NicComponent(end, direction, is_alone=used == 1)
    return HostComponent(end.host, direction)


class _Suspect(NamedTuple):
    end: int
    other: int | None
    """A link has this second end, which for a GEMM is the first."""
    direction: Direction | None
    slow: list[int]
    """These are the rows of its runs."""
    longest: int
    measured: int
    share_apart: float
    """This share of its other rows was slow."""
    pause_ns: int


def _suspects(rows: pl.DataFrame, is_between: bool) -> Iterator[_Suspect]:
    """An end is suspect where it was slow with two partners, in one direction or in both."""
    links = rows.with_columns(end="src", other="dst", partner="dst")
    yield from _with_runs(links, None, partners=1, is_brief_enough=not is_between)
    if is_between:
        sides = {
            direction: rows.with_columns(end=end, other=pl.lit(None, pl.UInt32), partner=partner)
            for direction, (end, partner) in _SIDES.items()
        }
        both = pl.concat(sides.values())
        both = both.with_columns(pl.col("is_slow").all().over("end", "step"))
        yield from _with_runs(both, None, partners=2, is_brief_enough=True)
        for direction, side in sides.items():
            yield from _with_runs(side, direction, partners=2, is_brief_enough=True)


def _with_runs(
    rows: pl.DataFrame, direction: Direction | None, partners: int, is_brief_enough: bool
) -> Iterator[_Suspect]:
    """Yield the suspects that have a run. One of few steps must be gross, if it counts at all."""
    owner, is_slow, in_run = ("end", "other"), pl.col("is_slow"), pl.col("in_run")
    rows = rows.filter(is_slow.any().over(owner)).sort("step", "row")
    run = (*owner, "run")
    gross = ((1 - pl.col("tolerance")) ** 2).clip(upper_bound=1 - GROSS)
    is_gross = (pl.col("share") < pl.col("like") * gross).all() & is_brief_enough
    is_enough = (pl.n_unique("step") >= MIN_WINDOWS) | is_gross
    rows = rows.with_columns(
        run=is_slow.rle_id().over(owner),
        pause_ns=(pl.col("start_ns") - pl.col("end_ns").shift()).over(owner),
    ).with_columns(
        in_run=is_slow & (is_enough & (pl.n_unique("partner") >= partners)).over(run),
        length=pl.len().over(run),
    )
    found = rows.group_by(owner, maintain_order=True).agg(
        slow=pl.col("row").filter(in_run),
        longest=pl.col("length").filter(in_run).max(),
        measured=pl.len(),
        share_apart=is_slow.filter(~in_run).mean().fill_null(0),
        pause_ns=pl.col("pause_ns").filter(in_run).max().fill_null(0).clip(0),
    )
    was_ever_fast = (pl.col("slow").list.len() < pl.col("measured")) | pl.col("other").is_null()
    for end, other, *figures in found.drop_nulls("longest").filter(was_ever_fast).iter_rows():
        yield _Suspect(end, other, direction, *figures)
