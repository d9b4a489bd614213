"""A test that repeats its ops for a long time is followed from step to step.

Each link or GEMM is held to its own usual speed, and to how its like fared in the same step.
"""

from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.causes import joined
from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.check.in_time.causes import (
    COST,
    Cause,
)
from linkgauge.orchestrator.judge.check.in_time.runs import GROSS, standing_out
from linkgauge.orchestrator.judge.check.in_time.shared import CLASS, merged, whole_classes
from linkgauge.orchestrator.judge.findings import Finding, Judgement
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.metrics import BANDWIDTH
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, RecordedTest, Results, of_tests

_LEAST_TOLERANCE = 0.1
"""A component must fall this much further than its like did, if noise allows no less."""
_DEVIATIONS = 5
_QUARTILE_OF_A_CHANGE = 0.45
"""A quarter of the differences between two normal values are under so many deviations."""
_STEPS_FOR_A_LEVEL = 4
"""A link between hosts, where flows may collide, needs twice as many."""

_LINK = ("alike", "src", "dst")
_KEPT = (
    *("row", "test", "step", "op", "speed", "median_s", "start_ns", "end_ns", *CLASS),
    *("src", "dst", "src_host", "dst_host"),
)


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
    devices = results.device_index
    named = {name for finding in _slow_ends(test, found) for name in finding.components}
    slow_ends = [number for number, end in enumerate(devices.ends) if named & {end.name, end.host}]
    if (rows := _with_references(pl.concat(kept), slow_ends)).is_empty():
        return None
    for _, own in rows.filter(pl.col("tolerance") > GROSS).group_by("op", maintain_order=True):
        worst = own.sort("tolerance", maintain_order=True).tail(1)
        found.note(
            f"{test.title}: {timed.link_of(worst, devices)} and its like vary from step to step, "
            f"which hides any slowdown over time under {worst['tolerance'][0]:.0%}."
        )
    causes: list[Cause] = []
    for _, own in rows.group_by("op", IS_BETWEEN_HOSTS, maintain_order=True):
        apart = [*standing_out(own, devices, named), *whole_classes(own, devices)]
        causes += merged(apart, own, devices)
    explained = [row for cause in causes for row in cause.stretches["row"]]
    is_gross = pl.col("share") < 1 - pl.col("tolerance").clip(GROSS)
    return Course(causes, rows.filter(is_gross, ~pl.col("row").is_in(explained)))


def fold_links_into_ends(test: RecordedTest, found: Judgement) -> None:
    """An end that was slow for a part of the time may seem so on only some of its links."""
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
    In a short test, or for most of a long one, an end may be slow before a link has had its turn.
    Such a link is held to the best of its ends.
    """
    speed, share = pl.col("speed"), pl.col("share")
    kept = pl.min_horizontal(speed, speed.shift().backward_fill())
    has_level = pl.len() >= _STEPS_FOR_A_LEVEL * (1 + IS_BETWEEN_HOSTS.first().cast(pl.UInt32))
    usual = pl.when(has_level).then(kept.max()).otherwise(speed.max()).over(_LINK)
    best = {side: speed.max().over("alike", side) for side in ("src", "dst")}
    usual = pl.coalesce(
        *(
            pl.when(IS_BETWEEN_HOSTS, pl.col(side).is_in(slow_ends)).then(best[side])
            for side in best
        ),
        pl.when(IS_BETWEEN_HOSTS, pl.len().over(_LINK) < _STEPS_FOR_A_LEVEL).then(
            pl.min_horizontal(best.values())
        ),
        usual,
    )
    noise = pl.col("change").quantile(0.25, "lower").over(CLASS) / _QUARTILE_OF_A_CHANGE
    tolerance = 1 - (-_DEVIATIONS * noise.fill_null(0)).exp()
    return (
        rows.sort("row")
        .with_columns(share=speed / usual, change=speed.log().diff().abs().over(_LINK))
        .with_columns(
            like=share.quantile(0.75, "higher").over("step", *CLASS).clip(upper_bound=1),
            tolerance=tolerance.clip(_LEAST_TOLERANCE),
            is_lone=pl.len().over("step", *CLASS) == 1,
            slow_s="median_s",
            usual_s=pl.col("median_s") * share,
        )
        .with_columns(COST, is_slow=share < pl.col("like") * (1 - pl.col("tolerance")))
    )
