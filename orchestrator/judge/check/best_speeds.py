"""A component's speed is the best that crossed it, since a slow partner only lowers a speed.

These figures are exported as metrics. A history keeps other ones, in `history/speeds.py`, which
average out noise and leave out what no good partner bears out.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.comparable import read_comparable_rows
from linkgauge.orchestrator.judge.check.evidence import TWO_WAY_OPS, has_trait
from linkgauge.orchestrator.judge.check.routed.diagnosis import diagnose
from linkgauge.orchestrator.judge.check.routed.links import links_of
from linkgauge.orchestrator.judge.findings import Judgement, components_named
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import DOWN, UP
from linkgauge.orchestrator.results.metrics import BANDWIDTH, Metric, metric_of
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, Results


class BestSpeed(NamedTuple):
    test: str
    host: str
    """A cable has no host."""
    component: str
    link: str
    """The bytes went over the `network`, a `peer` link or a `host` link, or stayed `local`."""
    direction: str
    metric: Metric
    value: float


def best_speeds(results: Results, verdict: Judgement) -> Iterator[BestSpeed]:
    """Yield the speeds of NICs, GPUs, hosts and cables, from the rows that the judge compares."""
    traits = [test.traits for test in results.tests]
    inside, between = read_comparable_rows(results)
    # Outside rounds, flows collide by chance, and an end may have only one partner.
    in_rounds = between.filter(has_trait(traits, lambda own: own.in_rounds))
    found = chain(
        _of_ends(inside, results, verdict),
        _of_ends(in_rounds, results, verdict),
        _of_cables(in_rounds, results),
    )
    # A host has several NUMA nodes, and a cable may carry several paths.
    for alike in grouped(found, lambda each: each[:-1]).values():
        yield max(alike, key=lambda each: each.metric.speed(each.value))


def _of_ends(rows: pl.DataFrame, results: Results, verdict: Judgement) -> Iterator[BestSpeed]:
    """A healthy end gets no speed from a faulty partner, even if it had no other."""
    ends = results.device_index.ends
    blamed = components_named(verdict.findings)
    faulty = [n for n, end in enumerate(ends) if end.name in blamed or end.host in blamed]
    gpus = [number for number, end in enumerate(ends) if end.is_gpu]
    gpu_count = pl.sum_horizontal(pl.col("src", "dst").is_in(gpus))
    link = (
        pl.when(IS_BETWEEN_HOSTS & ~pl.col("is_over_nvlink").fill_null(False))
        .then(pl.lit("network"))
        .when((pl.col("src") == pl.col("dst")) | (gpu_count == 0))
        .then(pl.lit("local"))
        .when(gpu_count == 1)
        .then(pl.lit("host"))
        .otherwise(pl.lit("peer"))
    )
    is_two_way = pl.col("op").cast(pl.String).is_in(TWO_WAY_OPS) | (link == "local")

    def is_faulty(side: str) -> pl.Expr:
        return pl.any_horizontal(pl.col(side, f"{side}_nic").is_in(faulty)).fill_null(False)

    def side_of(own: str, other: str, direction: str) -> pl.LazyFrame:
        return (
            rows.lazy()
            .filter(is_faulty(own) | ~is_faulty(other), (link != "host") | pl.col(own).is_in(gpus))
            .select(
                "test",
                "speed",
                op=pl.col("op").cast(pl.String),
                end=pl.coalesce(pl.when(link == "network").then(f"{own}_nic"), own),
                link=link,
                direction=pl.when(is_two_way).then(pl.lit("both")).otherwise(pl.lit(direction)),
            )
        )

    keys = ("test", "op", "end", "link", "direction")
    sides = pl.concat([side_of("src", "dst", "send"), side_of("dst", "src", "receive")])
    best = sides.group_by(keys).agg(pl.max("speed")).sort(keys).collect()
    for test, op, number, kind, direction, speed in best.iter_rows():
        end, metric, title = ends[number], metric_of(op), results.tests[test].title
        name = end.name if end.is_gpu or end.is_nic else end.host
        yield BestSpeed(title, end.host, name, kind, direction, metric, metric.speed(speed))


def _of_cables(rows: pl.DataFrame, results: Results) -> Iterator[BestSpeed]:
    """A cable's speed is the most that its flows carried together, where routes are known."""
    devices, graph = results.device_index, results.switch_graph
    if not (links := links_of(graph, devices)):
        return
    for (index,), own in rows.filter(op="transfer").partition_by("test", as_dict=True).items():
        title = results.tests[index].title
        for fabric in diagnose(own, devices, links).fabrics:
            for number, cable in enumerate(graph.cables):
                for way, direction in ((UP, "up"), (DOWN, "down")):
                    if best := float(fabric.loads.best[2 * number + way]):
                        yield BestSpeed(title, "", cable, "network", direction, BANDWIDTH, best)
