"""Each op is held to the limits under its test's `expect` key."""

from collections.abc import Callable, Mapping
from itertools import product

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import (
    DEFICIT,
    IS_ALONE,
    gather,
    with_retests,
)
from linkgauge.orchestrator.judge.check.inside.baselines import PeerGroup
from linkgauge.orchestrator.judge.check.inside.suspects import (
    find_suspects,
    gpus_at_ends,
    lone_links,
)
from linkgauge.orchestrator.judge.check.limits.sides import ROWS_OF_SIDE, add_unapplied, limit_of
from linkgauge.orchestrator.judge.crossings import Crossings
from linkgauge.orchestrator.judge.findings import Finding, Judgement, messages
from linkgauge.orchestrator.model.component import Component
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results import metrics
from linkgauge.orchestrator.results.query import DeviceIndex, RecordedTest, Results, of_tests

_METRIC_OF_LIMIT = {
    "min_gb_per_s": metrics.BANDWIDTH,
    "min_bus_gb_per_s": metrics.BUS_BANDWIDTH,
    "min_tflop_per_s": metrics.GEMM_RATE,
    "max_latency": metrics.LATENCY,
    "max_slowdown": metrics.MEAN_SLOWDOWN,
}


def check_limits(results: Results, by_test: Mapping[int, Judgement], cabling: Judgement) -> None:
    """A study's own limits apply to all of its ops, and those of a side to that side."""
    findings = (each for own in (*by_test.values(), cabling) for each in own.findings)
    crossings = Crossings(results, [f for f in findings if f.symptom in ("slow", "below_rating")])
    for side, (key, metric) in product(ROWS_OF_SIDE, _METRIC_OF_LIMIT.items()):
        limits = {t: limit for t in results.tests_with_rows if (limit := limit_of(t, side, key))}
        evidence = _evidence(results, key, list(limits), side, crossings) if limits else {}
        for test, limit in limits.items():
            found = by_test[test.index]
            if (rows := evidence.get((test.index,))) is None:
                add_unapplied(test.title, key, results, found, expected=limit, unit=metric.unit)
            else:
                _check(test.title, key, limit, rows, results.device_index, found)


def _evidence(
    results: Results, key: str, tests: list[RecordedTest], side: str, crossings: Crossings
) -> dict[tuple[object, ...], pl.DataFrame]:
    """Return each test's evidence. An op's speed is that of its retest, if that is better."""
    # An op under interference is judged through its slowdown.
    where = pl.col("condition") == "concurrent" if key == "max_slowdown" else IS_ALONE
    where &= of_tests(tests) & ROWS_OF_SIDE[side]
    traits, speed = [test.traits for test in results.tests], metrics.speed_by(_METRIC_OF_LIMIT[key])
    more = [crossings.has_crossed.alias("has_crossed")]
    found = results.query(
        lambda rows: gather(rows.filter(where), results.device_index, traits, speed, more)
    )
    found = with_retests(found).with_columns(speed=pl.max_horizontal("speed", "retest"))
    return found.partition_by("test", as_dict=True)


def _check(
    title: str, key: str, limit: float, rows: pl.DataFrame, devices: DeviceIndex, found: Judgement
) -> None:
    metric = _METRIC_OF_LIMIT[key]
    found.compared += len(rows)
    found.tested |= gpus_at_ends(rows, devices)
    rows = rows.with_columns(expected=metric.speed(limit))
    if (missed := rows.filter(DEFICIT > 0)).is_empty():
        return
    # An op that crossed a slow cable or switch says nothing about its hosts.
    crossed, others = int(missed["has_crossed"].sum()), rows.filter(~pl.col("has_crossed"))
    culprits = _culprits_to_drain(others, devices) if crossed < len(missed) else []
    bad_hosts = tuple(in_order(host for culprit in culprits for host in culprit.bad_hosts))
    worst = missed.row(missed["speed"].arg_min() or 0, named=True)
    measured, ends = metric.speed(worst["speed"]), [devices.ends[worst[e]] for e in ("src", "dst")]
    on_network = ends[0].host != ends[1].host
    causes = f" {crossed:,} of them crossed a slow cable or switch." if crossed else ""
    if bad_hosts:
        causes += f" The cause {'of others ' * bool(crossed)}is {host_list(bad_hosts)}."

    def sentence(write: Callable[[float], str], names_devices: bool) -> str:
        names = (
            f"{end.host} {end.device or end.local_name}" if names_devices else str(end)
            for end in ends
        )
        return (
            f"{title}: {len(missed):,} of {counted(len(rows), 'op')} missed {key}; the worst, "
            f"{' to '.join(dict.fromkeys(names))}, has {write(measured)} against {write(limit)} "
            f"expected.{causes}"
        )

    readable = messages(lambda write: sentence(write, not on_network), metric, on_network)
    found.findings.append(
        Finding(
            kind="limit",
            symptom="slow",
            message=messages(lambda write: sentence(write, True), metric)["message"],
            readable_message=readable["readable_message"],
            test=title,
            hosts=tuple(in_order(_hosts(missed, devices))),
            bad_hosts=bad_hosts,
            components=tuple(dict.fromkeys(culprit.name for culprit in culprits)),
            measured=measured,
            expected=limit,
            unit=metric.unit,
        )
    )


def _hosts(rows: pl.DataFrame, devices: DeviceIndex) -> set[str]:
    return {devices.hosts[n] for end in ("src_host", "dst_host") for n in rows[end].unique()}


def _culprits_to_drain(rows: pl.DataFrame, devices: DeviceIndex) -> list[Component]:
    """Draining is the answer only if few hosts miss the limit, and the rest then meet it."""
    everyone, met = _hosts(rows, devices), rows.filter(DEFICIT <= 0)
    # A collective is as slow as its slowest link, on every rank.
    if rows["op"][0] == "collective" or (len(everyone) > 1 and met.is_empty()):
        return []
    suspects, left = find_suspects(PeerGroup(rows, finds_boundaries=True), devices)
    suspects += lone_links(left.filter(pl.col("src_host") == pl.col("dst_host")), devices)
    culprits = [suspect.component for suspect in suspects if suspect.component.bad_hosts]
    bad = {host for culprit in culprits for host in culprit.bad_hosts}
    good = [number for number, host in enumerate(devices.hosts) if host not in bad]
    still_met = met.filter(pl.col("src_host").is_in(good), pl.col("dst_host").is_in(good))
    helps = 2 * len(bad) <= len(everyone) and not still_met.is_empty()
    return culprits if helps or len(everyone) == 1 else []
