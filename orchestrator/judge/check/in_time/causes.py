"""A slow stretch has a cause, which becomes a finding that says when it was slow."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from linkgauge.orchestrator.judge.check.causes import joined
from linkgauge.orchestrator.judge.check.evidence import metric_in
from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about, messages, some_of
from linkgauge.orchestrator.model.component import Component
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results

LENGTH_NS = pl.col("end_ns") - pl.col("start_ns")
FACTOR = pl.col("slow_s") / pl.col("usual_s")
COST = (FACTOR.log() * LENGTH_NS / 1e9).alias("cost")
LEAST_COST = 2.0
"""This is 20% for 9 s, or half the speed for 3 s. A link between hosts takes twice as much."""
SHARE_OF_FAULTS_INSIDE = 0.25
"""Hosts do not compete with each other inside, so this share of such ops may be faults."""
_SAME_TIME = 0.6
"""Two stretches have one cause if each covers this share of the two together."""
_LEAST_GAP_NS = 1_500_000_000


@dataclass(frozen=True, eq=False)
class Cause:
    components: tuple[Component, ...]
    """Several that slowed at the same time may well be healthy, behind one faulty switch."""
    stretches: pl.DataFrame
    """Each has the evidence of its op, its own span, and its `slow_s`, `usual_s` and `cost`."""
    pause_ns: int = 0
    """Nothing was measured for up to this long, so such a gap does not end a stretch."""
    is_of_a_class: bool = False
    """Nothing like it stayed fast, so even a single component is not shown to be at fault."""


def is_at_same_time(start_ns: int, end_ns: int) -> pl.Expr:
    starts, ends = pl.col("start_ns"), pl.col("end_ns")
    both_ns = ends.clip(upper_bound=end_ns) - starts.clip(start_ns)
    either_ns = ends.clip(end_ns) - starts.clip(upper_bound=start_ns)
    return both_ns >= _SAME_TIME * either_ns


def add_finding(cause: Cause, results: Results, origin_ns: int, found: Judgement) -> None:
    """If the slow part was most of the time, its median has a finding already, which gains when."""
    new = _finding(cause, results, origin_ns)
    for number, old in enumerate(found.findings):
        is_host = {old.kind, new.kind} <= {"host", "direction"} and old.hosts == new.hosts
        is_same = is_host or (old.components == new.components and old.hosts == new.hosts)
        is_alike = (old.symptom, old.test, old.unit) == ("slow", new.test, new.unit)
        if is_same and is_alike and old.start_ns is None:
            found.findings[number] = joined(old, new)
            return
    found.findings.append(new)


def _finding(cause: Cause, results: Results, origin_ns: int) -> Finding:
    components, stretches = cause.components, cause.stretches
    title, metric = timed.title_of(stretches, results), metric_in(stretches)
    worst = stretches.filter(op=stretches["op"][0]).sort("cost").row(-1, named=True)
    measured, expected = (
        metric.speed(worst["speed"] * worst["median_s"] / worst[name])
        for name in ("slow_s", "usual_s")
    )
    subject, fields, advice = f"{components[0]} was", about(components[0]), ""
    on_network = worst["src_host"] != worst["dst_host"]
    is_shared = cause.is_of_a_class or bool(components[1:])
    if is_shared:
        names = in_order(component.name for component in components)
        hosts = in_order(host for component in components for host in component.hosts)
        fields = {"components": (*names,), "hosts": (*hosts,)}
        advice = " Nothing like it stayed fast, so its host is not excluded."
    if components[1:]:
        subject = f"{some_of(names, timed.MOST_NAMED)} were"
        shared = "a switch" if on_network else "cooling or power"
        advice = f" They slowed together, so look first at what they share, such as {shared}."
    gaps_ns = stretches.sort("start_ns").select(
        pl.col("start_ns") - pl.col("end_ns").cum_max().shift()
    )
    times = 1 + int((gaps_ns.to_series() > cause.pause_ns + _LEAST_GAP_NS).sum())
    often = f" {counted(times, 'time')}" if times > 1 else ""

    def sentence(write: Callable[[float], str]) -> str:
        return (
            f"{title}: {subject} slow{often} {timed.when(stretches, origin_ns)}: {write(measured)} "
            f"against {write(expected)} at other times ({measured / expected - 1:+.0%}).{advice}"
        )

    return Finding(
        kind="cluster" if is_shared else components[0].kind,
        symptom="slow",
        test=title,
        direction=None if is_shared else components[0].direction,
        measured=measured,
        expected=expected,
        unit=metric.unit,
        **fields,
        **timed.span_of(stretches),
        **messages(sentence, metric, on_network),
    )


def add_note(
    stretches: pl.DataFrame, reason: str, results: Results, origin_ns: int, found: Judgement
) -> None:
    hosts = host_list(timed.hosts_of(stretches, results.device_index))
    if stretches["is_lone"].all():
        reason = "No like op ran at the same time, so it may be by design"
    found.note(
        f"{timed.title_of(stretches, results)}: {counted(stretches['row'].n_unique(), 'op')} on "
        f"{hosts} slowed down by up to {1 - 1 / stretches.select(FACTOR.max()).item():.0%}, "
        f"{timed.when(stretches, origin_ns)}. {reason}."
    )
