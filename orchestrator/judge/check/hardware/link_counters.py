"""Outages, errors and drops that a NIC or GPU has counted itself become findings here.

Healthy links have a few errors, and congestion drops packets everywhere. So a count has to be
large for the traffic, and far above that of its like. Lesser ones are notes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses
from linkgauge.orchestrator.judge.findings import Finding, Judgement, Symptom, blaming
from linkgauge.orchestrator.model.component import GpuComponent
from linkgauge.orchestrator.model.hosts import in_order, nic_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, DeviceIndex, Results
from linkgauge.orchestrator.store.schema import Row

TIMES_ITS_LIKE = 10
OUTAGES = ("net_carrier_changes", "ib_link_downs")
_DROPS = ("net_drops", "ib_drops")
EVENT_METRICS = (*OUTAGES, *_DROPS, "remapped_rows")


@dataclass(frozen=True)
class _Limit:
    symptom: Symptom
    words: str
    least: int
    per_gb: float
    quantile: float
    """This quantile of its class is taken to be healthy."""


ERROR_LIMIT = _Limit("errors", "counted {} errors", 20, 0.1, 0.25)
"""That is about ten times the bit error rate of 1e-12 which Ethernet and InfiniBand allow."""
_DROP_LIMIT = _Limit("loss", "dropped {} packets", 100, 250, 0.5)
"""That is a thousandth of packets of 4 kB."""
MEMORY_ERRORS = {"ecc_uncorrected_errors": 1, "remapped_rows": 1, "ecc_corrected_errors": 1000}
"""A GPU keeps these counts for life, and no other GPU's excuse them."""
GPU_ERRORS = {
    **MEMORY_ERRORS,
    "nvlink_failed_recovery_errors": 1,
    "nvlink_recovery_errors": 10,
    "nvlink_integrity_errors": 10,
    **dict.fromkeys(("pcie_replays", "nvlink_replay_errors", "nvlink_crc_errors"), 100),
    **dict.fromkeys(("nvlink_receive_errors", "nvlink_effective_errors"), 100),
    **dict.fromkeys(("nvlink_malformed_errors", "nvlink_header_errors"), 100),
    **dict.fromkeys(("nvlink_symbol_errors", "c2c_crc_errors", "c2c_replay_errors"), 100),
}
"""It takes so many in a run, and so many a minute. Other counters can rise by a peer's fault."""
_SAME_TIME_NS = 2_000_000_000
_PLACES_NAMED = 3
_COUNT, _METRIC = pl.col("count"), pl.col("metric")
_TOTALS = (pl.sum("count"), pl.min("first_ns"), pl.max("last_ns"))


def needs_traffic(ranges: pl.DataFrame) -> bool:
    """Say whether a NIC's counter rose enough to be worth reading the samples of its bytes."""
    least = dict.fromkeys(OUTAGES, 1) | dict.fromkeys(_DROPS, _DROP_LIMIT.least)
    least |= dict.fromkeys(("net_errors", "ib_errors"), ERROR_LIMIT.least)
    return len(ranges.filter(pl.col("growth") >= _METRIC.replace_strict(least, default=None))) > 0


def check_nic_counters(
    results: Results, nics: NicClasses, rises: pl.DataFrame, found: Judgement
) -> None:
    """A NIC gets one finding, since an outage brings errors and drops with it."""
    used = nics.frame.filter("is_used", pl.col("part_of").is_null())
    used = used.select("host", "nic", "like", "model", "traffic_bytes")
    rises = nics.of_links(rises).join(used, ["host", "nic"], "semi", maintain_order="left")
    if rises.is_empty():
        return
    named: set[str] = set()
    for finding in (
        *_outages(_by_nic(used, _as_outages(rises)).filter(_COUNT > 0), nics),
        *_excesses(_by_nic(used, _as_errors(rises)), ERROR_LIMIT, nics),
        *_excesses(_by_nic(used, _uncontended_drops(results, nics, rises)), _DROP_LIMIT, nics),
    ):
        if named.isdisjoint(finding.components):
            named.update(finding.components)
            found.findings.append(finding)


def _by_link(rises: pl.DataFrame) -> pl.DataFrame:
    return rises.group_by("host", "nic", "link").agg(*_TOTALS)


def _by_nic(used: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """A bond repeats the counts of its members, so a NIC has those of its worst `link`."""
    worst = links.sort("count", "link").unique(["host", "nic"], keep="last")
    counts = used.join(worst, ["host", "nic"], "left", maintain_order="left")
    return counts.with_columns(_COUNT.fill_null(0))


def _as_outages(rises: pl.DataFrame) -> pl.DataFrame:
    """An outage changes the carrier twice."""
    changes = _by_link(rises.filter(metric="net_carrier_changes"))
    downs = _by_link(rises.filter(metric="ib_link_downs"))
    return pl.concat([changes.with_columns((_COUNT + 1) // 2), downs])


def _as_errors(rises: pl.DataFrame) -> pl.DataFrame:
    """`ib_errors` includes drops and outages, which runs of format 1 cannot tell apart."""
    signs = {"net_errors": 1, "ib_errors": 1, "ib_drops": -1, "ib_link_downs": -1}
    signed = _COUNT * _METRIC.replace_strict(signs, default=0)
    return _by_link(rises.filter(_METRIC.is_in(list(signs))).with_columns(signed))


def _uncontended_drops(results: Results, nics: NicClasses, rises: pl.DataFrame) -> pl.DataFrame:
    """Count no drops of steps that overload a NIC on purpose, as an incast does."""
    drops = rises.filter(_METRIC.is_in(_DROPS))
    if len(drops.group_by("host", "link").agg(pl.sum("count")).filter(_DROP_LIMIT.least <= _COUNT)):
        where = IS_BETWEEN_HOSTS | (pl.col("op") == "collective")
        steps = results.count("step_id", nics.is_independent.alias("is_calm"), where=where)
        if not steps["is_calm"].all():
            # The first sample after such a step may still show its drops.
            drops = drops.join(steps.filter("is_calm"), "step_id", "semi")
            drops = drops.filter(_COUNT.rank("ordinal", descending=True).over("host", "link") > 1)
    return _by_link(drops)


def _outages(counts: pl.DataFrame, nics: NicClasses) -> Iterator[Finding]:
    """Links of several hosts that fail at the same times have a common cause, such as a switch."""
    is_apart = pl.any_horizontal(
        (pl.col("first_ns", "last_ns").diff().abs() > _SAME_TIME_NS).fill_null(True)
    )
    counts = counts.sort("first_ns", maintain_order=True).with_columns(event=is_apart.cum_sum())
    for event in counts.partition_by("event"):
        if event["host"].n_unique() > 1:
            pairs = sorted(event.select("host", "nic").rows())
            yield Finding(
                kind="cluster",
                symptom="stalls",
                message=f"NIC {nic_list(pairs)} lost their links together, "
                f"{_when(event.row(0, named=True))}. They may share a switch or a cable.",
                hosts=tuple(in_order(event["host"])),
                components=tuple(nics.component(*pair).name for pair in pairs),
            )
            continue
        for nic in event.to_dicts():
            component = nics.component(nic["host"], nic["nic"])
            yield Finding(
                symptom="stalls",
                message=f"{component} lost its link {counted(nic['count'], 'time')}{_on(nic)}, "
                f"{_when(nic)}.",
                measured=nic["count"],
                expected=0,
                unit="outages",
                **blaming(component),
            )


def _excesses(counts: pl.DataFrame, limit: _Limit, nics: NicClasses) -> Iterator[Finding]:
    """A NIC that has no like is held to none for errors, and is not judged for drops.

    A link counts errors even while it is idle, as under the gate. It is then held to what a link
    that carried one byte may count.
    """
    rate, traffic, is_errors = pl.col("rate"), pl.col("traffic_bytes"), limit.symptom == "errors"
    is_alone = (pl.len() == 1) & is_errors
    usual = pl.when(is_alone).then(0.0).otherwise(rate.quantile(limit.quantile, "lower"))
    counts = counts.filter((traffic > 0) | is_errors)
    counts = counts.with_columns(rate=_COUNT / (traffic.clip(1) / 1e9))
    counts = counts.with_columns(usual=usual.over("like", "model"))
    is_fault = rate >= (TIMES_ITS_LIKE * pl.col("usual")).clip(limit.per_gb)
    for nic in counts.filter(limit.least <= _COUNT, is_fault).to_dicts():
        component = nics.component(nic["host"], nic["nic"])
        start = f"{component} {limit.words.format(format(nic['count'], ','))}{_on(nic)}"
        if nic["traffic_bytes"]:
            message = (
                f"{start} in {nic['traffic_bytes'] / 1e9:,.1f} GB, {_when(nic)}: "
                f"{nic['rate']:,.1f} for each GB, against {nic['usual']:,.1f} for its like."
            )
            figures = {"measured": nic["rate"], "expected": nic["usual"], "unit": "1/GB"}
        else:
            message = f"{start} with no traffic, {_when(nic)}."
            figures = {"measured": nic["count"], "expected": 0, "unit": "errors"}
        yield Finding(symptom=limit.symptom, message=message, **figures, **blaming(component))


def check_gpu_counters(
    results: Results, ranges: pl.DataFrame, rises: pl.DataFrame, found: Judgement
) -> None:
    """Hold each GPU that had ops to the others of its model that had some."""
    keys, devices = ("host", "device", "metric"), results.device_index
    counts = rises.filter(_METRIC.is_in(list(GPU_ERRORS))).group_by(keys).agg(*_TOTALS)
    if counts.is_empty() or not results.tests:
        return
    roles = ("src_device", "dst_device", "executor_device")
    busy = results.query(lambda rows: rows.select(roles).unpivot().select("value").unique())
    is_busy = pl.col("device").is_in(busy["value"].to_list()).any().over("host", "uuid")
    gpus = devices.frame.filter("is_gpu", is_busy).select("host", "device", "model", "number")
    minutes = ranges.group_by(keys).agg(minutes=pl.max("seconds") / 60)
    counts = (
        minutes.join(gpus, keys[:2]).join(counts, keys, "left").with_columns(_COUNT.fill_null(0))
    )
    least = _METRIC.replace_strict(GPU_ERRORS, default=None)
    least = pl.when(least == 1).then(1).otherwise(least * pl.col("minutes").clip(1))
    has_no_like = (pl.len() == 1) | _METRIC.first().is_in(list(MEMORY_ERRORS))
    usual = pl.when(has_no_like).then(0).otherwise(_COUNT.quantile(0.25, "lower"))
    counts = counts.with_columns(usual=usual.over("model", "metric"))
    faults = counts.filter(least <= _COUNT, TIMES_ITS_LIKE * pl.col("usual") <= _COUNT)
    faults = faults.sort("number", "count", "metric")
    for gpu in faults.unique("number", keep="last", maintain_order=True).to_dicts():
        component = GpuComponent(devices.ends[gpu["number"]])
        like = f", against {gpu['usual']:,.0f} for its like" * (gpu["metric"] not in MEMORY_ERRORS)
        found.findings.append(
            Finding(
                symptom="errors",
                message=f"{component} counted {gpu['count']:,} {gpu['metric']} {_when(gpu)}{like}.",
                measured=gpu["count"],
                expected=gpu["usual"],
                unit="errors",
                **blaming(component),
            )
        )


def note_other_rises(
    nics: NicClasses, devices: DeviceIndex, rises: pl.DataFrame, found: Judgement
) -> None:
    """Every interface drops packets of protocols that it does not know, so a few are left out."""
    places = rises.group_by("metric", "host", "device", "link").agg(pl.sum("count"))
    places = places.filter((_METRIC != "net_drops") | (_DROP_LIMIT.least <= _COUNT))
    told_of = (each for each in found.findings if each.symptom in ("stalls", "errors", "loss"))
    blamed = [name for finding in told_of for name in finding.components]
    gpus = devices.frame.select("host", "device", nic="local_name")
    owners = pl.concat([nics.of_links(places), places.join(gpus, ["host", "device"])])
    told = owners.filter(pl.format("{}:{}", "host", "nic").is_in(blamed))
    places = places.join(told, ["metric", "host", "device", "link"], "anti", nulls_equal=True)
    words = pl.concat_str(
        "host", "device", pl.format("link {}", "link"), separator=" ", ignore_nulls=True
    )
    places = places.with_columns(place=words).sort("metric", -_COUNT, "place")
    for own in places.partition_by("metric"):
        worst = [
            f"by {n:,} on {place}" for n, place in own["count", "place"].head(_PLACES_NAMED).rows()
        ]
        if more := len(own) - len(worst):
            worst.append(f"and in {counted(more, 'more place')}")
        found.note(f"{own['metric'][0]} rose during the run: {', '.join(worst)}.")


def _on(nic: Row) -> str:
    return "" if nic["link"] == nic["nic"] else f" on {nic['link']}"


def _when(rise: Row) -> str:
    """A switch's log has the time of day, so that is given."""
    first, last = (
        f"{datetime.fromtimestamp(rise[end] / 1e9, timezone.utc):%H:%M:%S}"
        for end in ("first_ns", "last_ns")
    )
    return f"at {first} UTC" if first == last else f"between {first} and {last} UTC"
