"""A test that repeats its ops for a long time is followed from step to step.

Each link or GEMM is held to its own usual speed, and to how its like fared in the same step. Slow
steps in a row form a run, and a component is named if chance would not have given it such a run.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.causes import joined
from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.check.in_time.causes import (
    COST,
    LEAST_COST,
    SHARE_OF_FAULTS_INSIDE,
    Cause,
    is_at_same_time,
)
from linkgauge.orchestrator.judge.check.in_time.ops import IS_BETWEEN
from linkgauge.orchestrator.judge.check.in_time.stretches import LEAST_FACTOR, MIN_WINDOWS
from linkgauge.orchestrator.judge.findings import Finding, Judgement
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
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.metrics import BANDWIDTH
from linkgauge.orchestrator.results.query import DeviceIndex, RecordedTest, Results, of_tests

_LEAST_TOLERANCE = 0.1
"""A component must fall this much further than its like did, if noise allows no less."""
_GROSS = 1 - 1 / LEAST_FACTOR
"""It takes this deficit to name what all of a class did, or what lasted only a step or two."""
_DEVIATIONS = 4
_QUARTILE_OF_A_CHANGE = 0.45
"""A quarter of the differences between two normal values are under so many deviations."""
_STEPS_FOR_A_LEVEL = 4
_CHANCE_TO_NAME = 1e-3
_MAX_CAUSES = 200

_LINK = ("alike", "src", "dst")
_CLASS = ("alike", "link_class")
_KEPT = (
    *("row", "test", "step", "op", "speed", "median_s", "start_ns", "end_ns", *_CLASS),
    *("src", "dst", "src_host", "dst_host"),
)
_SIDES: dict[Direction, tuple[str, str]] = {"send": ("src", "dst"), "receive": ("dst", "src")}


class Course(NamedTuple):
    causes: list[Cause]
    unexplained: pl.DataFrame
    """These rows were slow too, and nothing can be blamed for them."""


def course_over_steps(test: RecordedTest, results: Results, found: Judgement) -> Course | None:
    where = of_tests([test]) & (pl.col("role") == "main")
    parts = timed.timed_ops(results, where, median_s=pl.col("seconds") * UNITS)
    may_accuse = pl.col("is_comparable") & ~pl.col("is_host_bound")
    if not (kept := [part.filter(may_accuse).select(_KEPT) for part in parts]):
        return None
    devices, named = (
        results.device_index,
        {n for f in _slow_ends(test, found) for n in f.components},
    )
    slow_ends = [number for number, end in enumerate(devices.ends) if named & {end.name, end.host}]
    if (rows := _with_references(pl.concat(kept), slow_ends)).is_empty():
        return None
    for _, own in rows.filter(pl.col("tolerance") > _GROSS).group_by("op", maintain_order=True):
        worst = own.sort("tolerance", maintain_order=True).tail(1)
        found.note(
            f"{test.title}: {timed.link_of(worst, devices)} and its like vary from step to step, "
            f"which hides any slowdown over time under {worst['tolerance'][0]:.0%}."
        )
    causes: list[Cause] = []
    for _, own in rows.group_by("op", IS_BETWEEN, maintain_order=True):
        apart = [*_standing_out(own, devices, named), *_whole_classes(own, devices)]
        causes += _merged(apart, own, devices)
    explained = [row for cause in causes for row in cause.stretches["row"]]
    is_gross = pl.col("share") < 1 - pl.col("tolerance").clip(_GROSS)
    return Course(causes, rows.filter(is_gross, ~pl.col("row").is_in(explained)))


def fold_links_into_ends(test: RecordedTest, found: Judgement) -> None:
    """An end that was slow for about half of the time has slow medians on only some links."""
    for link in [each for each in found.findings if each.kind == "link" and each.hosts[1:]]:
        names = {*link.components[0].split("--"), *link.hosts}
        ends = [each for each in _slow_ends(test, found) if names.intersection(each.components)]
        if ends and (link.symptom, link.test) == ("slow", test.title):
            found.findings.remove(link)
            if ends[0].start_ns is None and link.start_ns is not None:
                found.findings[found.findings.index(ends[0])] = joined(ends[0], link)


def _slow_ends(test: RecordedTest, found: Judgement) -> list[Finding]:
    """Return the test's findings on NICs and hosts, or GPUs, that are slow to move bytes."""
    own = (each for each in found.findings if each.kind != "link" and each.unit == BANDWIDTH.unit)
    return [each for each in own if (each.symptom, each.test) == ("slow", test.title)]


def _with_references(rows: pl.DataFrame, slow_ends: list[int]) -> pl.DataFrame:
    """Add each row's `share` of its usual speed, that of its `like`, and whether it `is_slow`.

    A link's usual speed is the best that it kept twice in a row, since one step may be lucky.
    An end that was slow for most of the time may have been fast on only one of its links.
    """
    speed, share = pl.col("speed"), pl.col("share")
    kept = pl.min_horizontal(speed, speed.shift().backward_fill())
    usual = pl.when(pl.len() >= _STEPS_FOR_A_LEVEL).then(kept.max()).otherwise(speed.max())
    at_ends = (
        pl.when(IS_BETWEEN, pl.col(side).is_in(slow_ends)).then(speed.max().over("alike", side))
        for side in ("src", "dst")
    )
    usual = pl.coalesce(*at_ends, usual.over(_LINK))
    noise = pl.col("change").quantile(0.25, "lower").over(_CLASS) / _QUARTILE_OF_A_CHANGE
    tolerance = 1 - (-_DEVIATIONS * noise.fill_null(0)).exp()
    return (
        rows.sort("row")
        .with_columns(share=speed / usual, change=speed.log().diff().abs().over(_LINK))
        .with_columns(
            like=share.quantile(0.75, "higher").over("step", *_CLASS).clip(upper_bound=1),
            tolerance=tolerance.clip(_LEAST_TOLERANCE),
            is_lone=pl.len().over("step", *_CLASS) == 1,
            slow_s="median_s",
            usual_s=pl.col("median_s") * share,
        )
        .with_columns(COST, is_slow=share < pl.col("like") * (1 - pl.col("tolerance")))
    )


def _standing_out(rows: pl.DataFrame, devices: DeviceIndex, named: set[str]) -> Iterator[Cause]:
    """Take the suspects in turn, by how much they explain. Ends go before their links.

    A link counts for an end that is slow by itself, or is `named` for its median.
    """
    if (left := rows.filter("is_slow")).is_empty():
        return
    is_between, ends, named = rows.select(IS_BETWEEN.first()).item(), devices.ends, set(named)
    used = Counter(ends[n].host for n in rows["src"].append(rows["dst"]).unique())
    suspects = sorted(_suspects(rows, is_between), key=lambda suspect: -len(suspect.slow))
    by_sort = grouped(suspects, lambda suspect: suspect.other is None)
    for suspect in (each for sort in (True, False) for each in by_sort.get(sort, [])[:_MAX_CAUSES]):
        own = left.filter(pl.col("row").is_in(suspect.slow))
        if 2 * len(own) <= len(suspect.slow) or own["cost"].sum() < LEAST_COST:
            continue
        of_others = (len(left) - len(own)) / max(1, len(rows) - suspect.measured)
        # Flows collide more often at some ends than at others, so each has its own odds too.
        odds = max(of_others, suspect.share_apart if is_between else 0)
        if len(rows) * odds ** min(suspect.longest, len(own)) > _CHANCE_TO_NAME:
            continue
        left = left.filter(~pl.col("row").is_in(suspect.slow))
        both = [ends[n] for n in dict.fromkeys((suspect.end, suspect.other)) if n is not None]
        blamed = [end for end in both if is_between and named & {end.name, end.host}] or both
        component: Component = LinkComponent(both[0], both[-1])
        if not blamed[1:] and (is_between or (blamed[0].is_gpu and not both[1:])):
            component = _component(blamed[0], suspect.direction, used[blamed[0].host], devices)
            named.add(blamed[0].name)
        yield Cause((component,), own, suspect.pause_ns)


def _component(end: End, direction: Direction | None, used: int, devices: DeviceIndex) -> Component:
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
    is_gross = (pl.col("share") < pl.col("like") * (1 - _GROSS)).all() & is_brief_enough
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
    for end, other, *figures in found.drop_nulls("longest").iter_rows():
        yield _Suspect(end, other, direction, *figures)


def _whole_classes(rows: pl.DataFrame, devices: DeviceIndex) -> Iterator[Cause]:
    """Yield the classes of which most fell far, for several steps in a row."""
    is_low = pl.col("like") < 1 - pl.col("tolerance").clip(_GROSS)
    rows = rows.with_columns(is_low=is_low).with_columns(run=pl.col("is_low").rle_id().over(_CLASS))
    used = Counter(devices.ends[number].host for number in rows["src"].unique())
    low = rows.filter("is_low", pl.n_unique("step").over(*_CLASS, "run") >= MIN_WINDOWS)
    for _, own in low.filter(~pl.col("is_slow")).group_by(_CLASS, maintain_order=True):
        if own.select(pl.col("cost").sum() / pl.n_unique("src")).item() >= LEAST_COST:
            ends = [devices.ends[n] for n in own["src"].append(own["dst"]).unique().sort()]
            components = dict.fromkeys(
                _component(end, None, used[end.host], devices) for end in ends
            )
            pauses_ns = pl.col("start_ns") - pl.col("end_ns").cum_max().shift().over("run")
            pause_ns = own.select(pauses_ns.max().fill_null(0).clip(0)).item()
            yield Cause(tuple(components), own.drop("is_low", "run"), pause_ns, is_of_a_class=True)


def _merged(causes: list[Cause], rows: pl.DataFrame, devices: DeviceIndex) -> Iterator[Cause]:
    """Make one cause of those that were slow at the same time, if they may share something."""
    used = Counter(devices.ends[number].host for number in rows["src"].unique())
    is_between = rows.select(IS_BETWEEN.first()).item()
    few = 1 if is_between else max(3, SHARE_OF_FAULTS_INSIDE * used.total())
    causes = [*map(_as_one, grouped(causes, lambda own: _names(own.components)).values())]
    spans = [timed.span_of(cause.stretches) for cause in causes]
    left = pl.DataFrame(spans, dict.fromkeys(("start_ns", "end_ns"), pl.Int64)).with_row_index()
    while len(left):
        is_same = is_at_same_time(left["start_ns"][0], left["end_ns"][0])
        same, left = [causes[n] for n in left.filter(is_same)["index"]], left.filter(~is_same)
        by_owner = grouped(same, lambda own: own.components[0].bad_hosts or _names(own.components))
        if len(by_owner) > few or any(cause.is_of_a_class for cause in same):
            whole = _as_one(same)
            hidden = (devices.ends[n] for n in _never_fast(rows, whole.stretches) if is_between)
            more = tuple(_component(end, None, used[end.host], devices) for end in hidden)
            yield _as_one([whole, Cause(more, whole.stretches.clear())])
            continue
        for (host, *_), own in by_owner.items():
            if len(own) == used[host] > 1:
                yield replace(_as_one(own), components=(HostComponent(host),))
            else:
                yield from own


def _never_fast(rows: pl.DataFrame, stretches: pl.DataFrame) -> pl.Series:
    """An end between slow ones has no row of its own to explain, and is not cleared either."""
    during = rows.filter(pl.col("step").is_in(stretches["step"].unique().to_list()))
    sides = pl.concat(during.select("is_slow", end=side) for side in ("src", "dst"))
    return sides.group_by("end").agg(pl.all("is_slow")).filter("is_slow")["end"].sort()


def _names(components: Sequence[Component]) -> tuple[str, ...]:
    return tuple(component.name for component in components)


def _as_one(causes: Sequence[Cause]) -> Cause:
    """Join causes. A component that they name in different directions is slow in both."""

    def whole(first: Component, *others: Component) -> Component:
        if all(other == first for other in others):
            return first
        if isinstance(first, LinkComponent):
            return replace(first, both_ways=True)
        assert isinstance(first, HostComponent | GpuComponent | NicComponent)
        return replace(first, direction=None)

    by_name = grouped((each for own in causes for each in own.components), lambda each: each.name)
    return Cause(
        tuple(starmap(whole, by_name.values())),
        pl.concat(cause.stretches for cause in causes),
        max(cause.pause_ns for cause in causes),
        any(cause.is_of_a_class for cause in causes),
    )
