"""Components that slowed over the same steps may share a cause, and are then named together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap

import polars as pl

from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.check.in_time.causes import (
    LEAST_COST,
    SHARE_OF_FAULTS_INSIDE,
    Cause,
    is_at_same_time,
)
from linkgauge.orchestrator.judge.check.in_time.runs import GROSS, component_at
from linkgauge.orchestrator.judge.check.in_time.stretches import MIN_WINDOWS
from linkgauge.orchestrator.model.component import (
    Component,
    GpuComponent,
    HostComponent,
    LinkComponent,
    NicComponent,
)
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, DeviceIndex

CLASS = ("alike", "link_class")


def whole_classes(rows: pl.DataFrame, devices: DeviceIndex) -> Iterator[Cause]:
    """Yield the classes of which most fell far, for several steps in a row."""
    is_low = pl.col("like") < 1 - pl.col("tolerance").clip(GROSS)
    rows = rows.with_columns(is_low=is_low).with_columns(run=pl.col("is_low").rle_id().over(CLASS))
    used = Counter(devices.ends[number].host for number in rows["src"].unique())
    low = rows.filter("is_low", pl.n_unique("step").over(*CLASS, "run") >= MIN_WINDOWS)
    for _, own in low.filter(~pl.col("is_slow")).group_by(CLASS, maintain_order=True):
        if own.select(pl.col("cost").sum() / pl.n_unique("src")).item() >= LEAST_COST:
            ends = [devices.ends[n] for n in own["src"].append(own["dst"]).unique().sort()]
            components = dict.fromkeys(
                component_at(end, None, used[end.host], devices) for end in ends
            )
            pauses_ns = pl.col("start_ns") - pl.col("end_ns").cum_max().shift().over("run")
            pause_ns = own.select(pauses_ns.max().fill_null(0).clip(0)).item()
            yield Cause(tuple(components), own.drop("is_low", "run"), pause_ns, is_of_a_class=True)


def merged(causes: list[Cause], rows: pl.DataFrame, devices: DeviceIndex) -> Iterator[Cause]:
    """Make one cause of those that were slow at the same time, if they may share something."""
    used = Counter(devices.ends[number].host for number in rows["src"].unique())
    is_between = rows.select(IS_BETWEEN_HOSTS.first()).item()
    few = 1 if is_between else max(3, SHARE_OF_FAULTS_INSIDE * len(used))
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
            more = tuple(component_at(end, None, used[end.host], devices) for end in hidden)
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
