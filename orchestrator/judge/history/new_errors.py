"""Counters run on between runs, so what they gained since a baseline happened under other jobs."""

from collections.abc import Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.link_counters import (
    ERROR_LIMIT,
    GPU_ERRORS,
    MEMORY_ERRORS,
    OUTAGES,
)
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses, nic_terms
from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    blaming,
    components_named,
    is_most_hosts,
    some_of,
)
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.model.component import GpuComponent
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.results.counters.samples import IS_TIMED
from linkgauge.orchestrator.results.query import Results, open_results
from linkgauge.orchestrator.store.schema import Row

_LEAST = GPU_ERRORS | dict.fromkeys(OUTAGES, 1)
_LEAST |= dict.fromkeys(("net_errors", "ib_errors"), ERROR_LIMIT.least)
"""A finding takes so many, and so many a day unless a single one is enough."""
_KEYS = ("host", "name", "serial", "metric", "link")
_DAY_NS = 86_400e9
_BASELINES_SEARCHED = 3
_NEW, _METRIC = pl.col("new"), pl.col("metric")


def check_new_errors(results: Results, earlier: Sequence[Summary], found: Judgement) -> None:
    """Set a run's first samples against the last of the baselines. `check` judges the rest."""
    nics = NicClasses(results, needs_traffic=False)
    now = _counts(results, nics)
    was = _last_counts(now, earlier)
    both = now.join(was, _KEYS, suffix="_then", nulls_equal=True).with_columns(
        new=pl.col("first") - pl.col("last_then"),
        days=(pl.col("time_ns") - pl.col("time_ns_then")) / _DAY_NS,
    )
    both = both.filter(pl.col("days") > 0).sort(_KEYS)
    # A restart resets all counters of a host, and bringing a link up changes its carrier.
    is_reset = ((_NEW < 0) | (pl.col("boot_id") != pl.col("boot_id_then"))).any().over("host")
    if restarted := host_list(both.filter(is_reset)["host"]):
        found.note(
            f"counters of {restarted} were reset since the baseline, so new errors are unknown."
        )
    risen = both.filter(_NEW > 0, ~is_reset | _METRIC.is_in(list(MEMORY_ERRORS)))
    # `ib_errors` counts drops too, which congestion causes.
    drops = _NEW.filter(_METRIC == "ib_drops").sum().over("host", "link")
    risen = risen.with_columns(new=_NEW - pl.when(_METRIC == "ib_errors").then(drops).otherwise(0))
    risen = risen.filter(_NEW > 0, _METRIC != "ib_drops")
    least = _METRIC.replace_strict(_LEAST, default=None)
    is_grave = pl.when(least > 1).then(least * pl.col("days").clip(1)).otherwise(least) <= _NEW
    if len(lesser := risen.filter(~is_grave)):
        places = [f"{_words(row)} on {row['host']}:{row['name']}" for row in lesser.to_dicts()]
        found.note(f"counted since the baseline, and too few for a finding: {some_of(places)}.")
    told = components_named(each for each in found.findings if each.symptom != "slow")
    grave = risen.filter(is_grave, ~pl.format("{}:{}", "host", "name").is_in(told))
    flapped = in_order(grave.filter(_METRIC.is_in(OUTAGES))["host"])
    if is_most_hosts(len(flapped), len(results.device_index.hosts)):
        grave = grave.filter(~_METRIC.is_in(OUTAGES))
        found.note(
            f"links of {host_list(flapped)} went down and up since the baseline, as when a switch "
            "or all hosts restart. No host is blamed."
        )
    for row in grave.unique(["host", "name"], keep="first", maintain_order=True).to_dicts():
        is_gpu = row["number"] is not None
        component = (
            GpuComponent(results.device_index.ends[row["number"]])
            if is_gpu
            else nics.component(row["host"], row["name"])
        )
        found.findings.append(
            Finding(
                symptom="stalls" if row["metric"] in OUTAGES else "errors",
                message=f"{component} has counted {_words(row)} since {row['when']}.",
                measured=row["new"],
                expected=0,
                unit="changes" if row["metric"] in OUTAGES else "errors",
                start_ns=row["time_ns_then"],
                end_ns=row["time_ns"],
                **blaming(component),
            )
        )


def _words(row: Row) -> str:
    return f"{row['new']:,.0f} {row['metric']}"


def _last_counts(now: pl.DataFrame, earlier: Sequence[Summary]) -> pl.DataFrame:
    """The last baseline may lack a counter, as when it stopped early, so go back a few runs."""
    was = now.clear().with_columns(when=pl.lit(""))
    for run in reversed(earlier[-_BASELINES_SEARCHED:]):
        baseline = open_results(run.directory)
        own = _counts(baseline, NicClasses(baseline, needs_traffic=False))
        own = own.join(was, _KEYS, "anti", nulls_equal=True).with_columns(when=pl.lit(run.when))
        was = pl.concat([was, own], how="diagonal_relaxed")
        if now.join(was, _KEYS, "anti", nulls_equal=True).is_empty():
            break
    return was


def _counts(results: Results, nics: NicClasses) -> pl.DataFrame:
    """Return the `first` and `last` count of each GPU and data NIC, with its `serial` number."""
    series, value = ("host", "device", "metric", "link"), pl.col("value")
    is_wanted = _METRIC.is_in([*_LEAST, "ib_drops"]) & IS_TIMED & value.is_finite()

    def ends(samples: pl.LazyFrame) -> pl.LazyFrame:
        figures = {"first": value.min(), "last": value.max(), "time_ns": pl.min("time_ns")}
        return samples.filter(is_wanted).group_by(series).agg(**figures)

    counts = results.query(ends, "counters").group_by(series)
    totals = counts.agg(pl.min("first", "time_ns"), pl.max("last"))
    gpus = results.device_index.frame.filter("is_gpu")
    of_gpus = gpus.select("host", "device", "number", name="local_name", serial="uuid")
    is_for_data = pl.col("is_expected") if nic_terms(results) else pl.col("not_for_data").is_null()
    data = nics.frame.filter(is_for_data, pl.col("part_of").is_null())
    of_nics = data.select("host", "nic", name="nic", serial="hardware_address")
    frames = (
        totals.join(of_gpus, ["host", "device"]),
        nics.of_links(totals.filter(pl.col("device").is_null())).join(of_nics, ["host", "nic"]),
    )
    boots = {host: own.get("boot_id") for host, own in results.manifest["hosts"].items()}
    boot_id = pl.col("host").replace_strict(boots, default=None, return_dtype=pl.String)
    return pl.concat(frames, how="diagonal_relaxed").with_columns(boot_id=boot_id)
