"""A component that was slow for a part of a long op, or of a long test, is named here."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.blame import Blame
from linkgauge.orchestrator.judge.check.evidence import metric_in
from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.check.in_time.causes import (
    COST,
    FACTOR,
    LEAST_COST,
    LENGTH_NS,
    SHARE_OF_FAULTS_INSIDE,
    Cause,
    add_finding,
    add_note,
    is_at_same_time,
)
from linkgauge.orchestrator.judge.check.in_time.periods import (
    course_over_steps,
    fold_links_into_ends,
)
from linkgauge.orchestrator.judge.check.in_time.stretches import (
    IS_LONG,
    LEAST_FACTOR,
    course_of,
)
from linkgauge.orchestrator.judge.check.inside.classes import LINK
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.judge.routes import routes_through_devices
from linkgauge.orchestrator.model.component import LinkComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.iterations import UNITS, iterations_of
from linkgauge.orchestrator.results.metrics import LATENCY, metric_of
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, DeviceIndex, Results

MAY_HAVE_STRETCH = IS_LONG & (pl.col("max_seconds") >= 1.1 * pl.col("min_seconds"))

_IS_LIKELY = MAY_HAVE_STRETCH & (
    (pl.col("p99_seconds") >= LEAST_FACTOR * pl.col("min_seconds"))
    | (pl.col("max_seconds") * UNITS * pl.col("iterations") / 100 >= 1)
).fill_null(True)
"""A stretch has a second of slow iterations. They are over a hundredth of all, or very slow."""
_LEAST_LATENCY_FACTOR = 2.5
"""A latency moves with the core that its thread gets, so only a gross change is a fault."""
_MAX_CAUSES = 50
_ABOVE_THE_REST = 3
"""A cause must cost this many times as much as the stretches of all but a few single links."""
_OTHER_FAULTS = 2
"""So many other stretches of a test that repeats its ops may be faults too, and not noise."""
_STRETCH = {"row": pl.UInt32, "start_ns": pl.Int64, "end_ns": pl.Int64, "slow_s": pl.Float64}


def check_windows(results: Results, steps: list[int], origin_ns: int, found: Judgement) -> None:
    """Judge inside these steps, and then across the steps of each test that repeats its ops."""
    causes, common, wandering = _inside_steps(results, steps) if steps else ([], [], [])
    lasting: list[Cause] = []
    periodic = [test for test in results.tests if test.traits.is_periodic]
    for test in periodic:
        if course := course_over_steps(test, results, found):
            lasting += course.causes
            wandering.append(course.unexplained)
    for number, cause in enumerate(lasting):
        lasting[number] = _with_finer_times(cause, [c.stretches for c in causes], common, wandering)
    explained = [row for cause in lasting for row in cause.stretches["row"]]
    is_left = ~pl.col("row").is_in(explained)
    causes = [c for c in causes if 2 * len(c.stretches.filter(is_left)) > len(c.stretches)]
    for test in periodic:
        noise = [part.filter(is_left, test=test.index) for part in (*common, *wandering)]
        doubtful = _like_other_steps(
            [c for c in causes if c.stretches["test"][0] == test.index], noise
        )
        causes = [cause for cause in causes if cause not in doubtful]
        wandering += (cause.stretches for cause in doubtful)
    by_op = grouped([*lasting, *causes], lambda c: (c.components, metric_in(c.stretches)))
    for same in by_op.values():
        stretches = _joined([cause.stretches for cause in same])
        add_finding(replace(same[0], stretches=stretches), results, origin_ns, found)
    for test in periodic:
        fold_links_into_ends(test, found)
    for parts, reason in (
        (common, "Most like ops did so too, so no one component is the cause"),
        (wandering, "That is too little, or too like the others, for any to be blamed"),
    ):
        left = _joined(parts).filter(is_left).group_by("test", maintain_order=True) if parts else ()
        for _, own in left:
            add_note(own, reason, results, origin_ns, found)


def _like_other_steps(causes: list[Cause], noise: list[pl.DataFrame]) -> set[Cause]:
    """Return the causes that stand out in their own step, but not among all steps of their test."""
    if not causes:
        return set()
    keys, cost = ("op", "step"), pl.max("cost")
    steps = _joined([causes[0].stretches.clear(), *noise]).group_by(keys).agg(cost)
    costs: list[tuple[str, object, float]] = [(op, None, c) for op, _, c in steps.iter_rows()]
    costs += [(c.stretches["op"][0], c.components, c.stretches.select(cost).item()) for c in causes]
    by_op = grouped(sorted(costs, key=lambda each: -each[2]), lambda each: each[0])

    def is_like_others(cause: Cause) -> bool:
        others = (c for _, owner, c in by_op[cause.stretches["op"][0]] if owner != cause.components)
        usual = next(islice(others, _OTHER_FAULTS, None), 0.0)
        return bool(cause.stretches.select(cost).item() < _ABOVE_THE_REST * usual)

    return set(filter(is_like_others, causes))


def _joined(stretches: list[pl.DataFrame]) -> pl.DataFrame:
    """Those inside a step and those of whole steps each have some columns of their own."""
    return pl.concat(stretches, how="diagonal_relaxed")


def _with_finer_times(cause: Cause, *inside_steps: list[pl.DataFrame]) -> Cause:
    """Stretches in the steps at a cause's edges say to the second when it began and ended."""
    own = cause.stretches
    finer = _joined([own.clear(), *(part for parts in inside_steps for part in parts)])
    ends = [pl.col(side).is_in(own[side].unique().to_list()) for side in ("src", "dst")]
    if len(cause.components) == 1 and cause.components[0].bad_hosts:
        # Its partners change, so only the ends that all of its own ops have in common count.
        hosts = own["src_host"].append(own["dst_host"]).mode().to_list()
        near = [own.filter(pl.col(f"{s}_host").is_in(hosts))[s].to_list() for s in ("src", "dst")]
        ends = [pl.col("src").is_in(near[0]) | pl.col("dst").is_in(near[1])]
    steps = [step + offset for step in own["step"].unique() for offset in (-1, 0, 1)]
    finer = finer.filter(*ends, pl.col("step").is_in(steps), op=own["op"][0], test=own["test"][0])
    whole_steps = own.filter(~pl.col("row").is_in(finer["row"].to_list()))
    return replace(cause, stretches=_joined([whole_steps, finer]))


def _inside_steps(
    results: Results, steps: list[int]
) -> tuple[list[Cause], list[pl.DataFrame], list[pl.DataFrame]]:
    """Return the causes, the stretches that most like ops had, and those that may be noise.

    Only what was slow is kept, so a long run takes no more memory.
    """
    causes: list[Cause] = []
    common, wandering = [], []
    where, median_s = pl.col("step_index").is_in(steps), pl.col("seconds") * UNITS
    chosen = {"is_chosen": MAY_HAVE_STRETCH, "is_likely": _IS_LIKELY}
    for ops in timed.timed_ops(results, where, median_s=median_s, **chosen):
        ops, stretches = _stretches(ops, results)
        common.append(stretches.filter("is_common"))
        for (step, is_between), own in stretches.filter(~pl.col("is_common")).group_by(
            "step", IS_BETWEEN_HOSTS, maintain_order=True
        ):
            peers = ops.filter(pl.col("step") == step, IS_BETWEEN_HOSTS.eq(is_between))
            clear, left = _standing_out(own, peers, results.device_index)
            causes += clear
            wandering.append(left)
    return causes, common, wandering


def _stretches(ops: pl.DataFrame, results: Results) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the ops that can be judged, and their slow stretches with the columns of their ops."""
    rivals = ("step", pl.when(~IS_BETWEEN_HOSTS).then("src_host"))
    ops = ops.with_columns(all_ran_until_ns=pl.min("end_ns").over(rivals)).filter("is_comparable")
    until_ns = dict(ops.select("row", "all_ran_until_ns").iter_rows())
    levels, stretches = [], []
    # The other ops matter only as the like of one that has a stretch.
    for chosen in (pl.col("is_likely"), pl.col("is_chosen") & ~pl.col("is_likely")):
        for iterations in iterations_of(results, ops.filter(chosen)):
            for (row,), own in iterations.group_by("row", maintain_order=True):
                times = own["start_ns"].to_numpy(), own["seconds"].to_numpy()
                if course := course_of(*times, until_ns[row], len(ops)):
                    levels.append((row, course.usual_s, course.factor))
                    stretches += [(row, *stretch) for stretch in course.stretches]
        if not stretches:
            break
    known = {"row": pl.UInt32, "usual_s": pl.Float64, "factor": pl.Float64}
    like = ("step", "alike", "link_class")
    ops = ops.join(pl.DataFrame(levels, known, orient="row"), on="row", how="left").with_columns(
        like_factor=pl.col("factor").fill_null(1).quantile(0.25, "lower").over(like),
        like_s=pl.col("median_s").quantile(0.25, "lower").over(like),
        is_lone=pl.len().over(like) == 1,
        op_ns=LENGTH_NS,
    )
    latencies = [op for op in ops["op"].unique() if metric_of(op) == LATENCY]
    is_latency = pl.col("op").is_in(latencies)
    least = pl.when(is_latency).then(_LEAST_LATENCY_FACTOR).otherwise(LEAST_FACTOR)
    # An op that runs at its like's speed for the most part was fast for a moment, and not slow.
    is_most = LENGTH_NS.sum().over("row") * 2 > pl.col("op_ns")
    was_burst = (
        is_most & (pl.col("slow_s") < least * pl.col("like_s")) & (pl.col("like_factor") < least)
    )
    return ops, (
        pl.DataFrame(stretches, _STRETCH, orient="row")
        .join(ops.drop("start_ns", "end_ns"), on="row", maintain_order="left")
        .filter(least <= FACTOR, ~was_burst)
        .with_columns(COST, is_common=least * pl.col("like_factor") > FACTOR)
    )


def _standing_out(
    stretches: pl.DataFrame, ops: pl.DataFrame, devices: DeviceIndex
) -> tuple[list[Cause], pl.DataFrame]:
    """Return the causes of one step's stretches, and the stretches that may be only noise."""
    causes: list[Cause] = []
    left = stretches.sort("cost", descending=True, maintain_order=True)
    while len(left) and len(causes) < _MAX_CAUSES:
        is_same = is_at_same_time(left["start_ns"][0], left["end_ns"][0])
        is_same &= pl.col("cost") * 2 >= left["cost"][0]
        causes += _causes(left.filter(is_same), ops, devices)
        left = left.filter(~is_same)
    worst = {
        components: max(cause.stretches["cost"].sort()[-1] for cause in own)
        for components, own in grouped(causes, lambda cause: cause.components).items()
    }
    # Many links that slow down at their own times show that speeds wander, as when flows compete.
    links = [cost for (first, *_), cost in worst.items() if isinstance(first, LinkComponent)]
    few = timed.most_lone_faults(len(devices.hosts))
    if not stretches.select(IS_BETWEEN_HOSTS.first()).item():
        few = max(few, int(SHARE_OF_FAULTS_INSIDE * len(ops)))
    least = _ABOVE_THE_REST * max(sorted(links, reverse=True)[few:], default=0)
    is_clear = {
        components: cost >= max(least, LEAST_COST * (1 if components[0].bad_hosts else 2))
        for components, cost in worst.items()
    }
    doubtful = [cause.stretches for cause in causes if not is_clear[cause.components]]
    return [cause for cause in causes if is_clear[cause.components]], pl.concat([left, *doubtful])


def _causes(stretches: pl.DataFrame, ops: pl.DataFrame, devices: DeviceIndex) -> Iterator[Cause]:
    """Yield what explains stretches at the same time. Between hosts, they have one cause."""
    rows, is_slow = ops["row"], ops["row"].is_in(stretches["row"].to_list()).to_numpy()
    routes = routes_through_devices(ops, devices, has_direction=False)
    blame = Blame(routes, is_slow, np.zeros(len(ops)))

    def among(chosen: pl.Series) -> pl.DataFrame:
        return stretches.filter(pl.col("row").is_in(chosen.to_list()))

    causes = [Cause((own.component,), among(rows[own.explained])) for own in blame.components()]
    for _, own in among(rows.filter(blame.is_left)).group_by(LINK, maintain_order=True):
        causes.append(Cause((timed.link_of(own, devices),), own))
    components = tuple(cause.components[0] for cause in causes)
    is_one_host = len({component.bad_hosts or component for component in components}) == 1
    if is_one_host or not stretches.select(IS_BETWEEN_HOSTS.first()).item():
        yield from causes
    else:
        yield Cause(components, stretches)
