"""A sender's retries rise for a fault anywhere on the route, so they are blamed through routes."""

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.blame import Blame
from linkgauge.orchestrator.judge.check.failures.witnesses import narrowest
from linkgauge.orchestrator.judge.check.failures.wording import named
from linkgauge.orchestrator.judge.check.hardware.link_counters import TIMES_ITS_LIKE
from linkgauge.orchestrator.judge.check.hardware.nic_classes import PAYLOAD_BYTES, NicClasses
from linkgauge.orchestrator.judge.crossings import Crossings
from linkgauge.orchestrator.judge.fabric_parts import FabricPart, FabricParts
from linkgauge.orchestrator.judge.findings import Finding, Judgement, Symptom, blaming
from linkgauge.orchestrator.judge.routes import routes_through_devices, with_fabric
from linkgauge.orchestrator.model.component import NicComponent
from linkgauge.orchestrator.results.query import (
    IS_BETWEEN_HOSTS,
    IS_OK,
    IS_RETEST,
    DeviceIndex,
    Results,
)
from linkgauge.orchestrator.results.routes import with_routes

RETRY_METRICS = ("ib_retries", "ib_retry_failures")

_MIN_RETRIES = 10
_MIN_RETRIES_PER_GB = 25
"""That is one in ten thousand packets of 4 kB, and each may resend all that followed it."""
_COUNT, _RATE, _IS_RDMA = pl.col("count"), pl.col("rate"), pl.col("is_rdma")


def check_retries(
    results: Results, nics: NicClasses, ranges: pl.DataFrame, rises: pl.DataFrame, found: Judgement
) -> None:
    """Only ops that had their NICs to themselves count, since congestion causes retries too."""
    devices, known = results.device_index, nics.frame.filter(pl.col("part_of").is_null())
    numbers = known.select("host", "nic", "like", poster="number")

    def of_posters(rows: pl.DataFrame, metric: str) -> pl.DataFrame:
        return nics.of_links(rows.filter(metric=metric)).join(numbers, ["host", "nic"])

    retries, failures = (of_posters(rises, metric) for metric in RETRY_METRICS)
    retries = retries.with_columns(count="within").filter(_COUNT >= _MIN_RETRIES)
    is_counted = pl.col("retries") >= _MIN_RETRIES
    has_counts = len(numbers) and len(results.count("path", where=is_counted))
    if retries.is_empty() and failures.is_empty() and not has_counts:
        return
    # What has been found to lose packets explains the retries of the ops that crossed it.
    lossy = [finding for finding in found.findings if finding.symptom == "loss"]
    is_open = nics.is_independent & ~Crossings(results, lossy).has_crossed
    ops = results.query(lambda rows: _ops(rows.filter(is_open), devices))
    if len(failures):  # On the rdma path, an op that gives up has failed, and is judged as such.
        rows = _with_counts(ops.filter(~_IS_RDMA), failures)
        rows = rows.with_columns(rate=_COUNT, is_bad=_COUNT > 0)
        _blame(rows, "errors", "gave up {:,} RDMA requests after their last retry", results, found)
    if len(retries) or has_counts:
        period_s = (pl.col("seconds") / (pl.col("samples") - 1)).max()
        periods = of_posters(ranges, "ib_retries").group_by("poster").agg(period_s=period_s)
        # A shorter op may have had no two samples, and would then look clean.
        is_sampled = ~_IS_RDMA & (pl.col("length_s") >= 2 * pl.col("period_s"))
        rows = ops.join(periods, "poster", "left").join(numbers.select("poster", "like"), "poster")
        rows = _with_counts(rows.filter(is_sampled | pl.col("retries").is_not_null()), retries)
        rows = rows.with_columns(count=pl.coalesce("retries", "count"))
        rows = rows.with_columns(rate=_COUNT * (_COUNT >= _MIN_RETRIES) / pl.col("gigabytes"))
        usual = _RATE.quantile(0.25, "lower").over("like", "is_rdma")
        rows = rows.with_columns(is_bad=(TIMES_ITS_LIKE * usual).clip(_MIN_RETRIES_PER_GB) <= _RATE)
        _blame(rows, "loss", "counted {:,} RDMA retries", results, found)


def _ops(rows: pl.LazyFrame, devices: DeviceIndex) -> pl.LazyFrame:
    """Return the ops whose `poster` served no other in that step, with the columns of routes.

    The NIC that posts a request counts its retries, and for a read that is the destination's.
    """
    is_rdma = pl.col("path") == "rdma"
    is_tried = IS_BETWEEN_HOSTS & (pl.col("status") != "skipped") & (pl.col("path") != "tcp")
    rows = devices.with_nics(rows.filter(is_tried, IS_OK | ~is_rdma, op="transfer"))
    for end in ("src", "dst"):
        rows = devices.joined(rows, end, **{f"{end}_number": "host_number"})
    poster = pl.when(pl.col("mode").eq_missing("read")).then("dst_nic").otherwise("src_nic")
    rows = rows.drop_nulls(["src_nic", "dst_nic"]).with_columns(poster=poster)
    return rows.filter(pl.len().over("step_index", "poster") == 1).select(
        *("src_nic", "dst_nic", "poster", "retries"),
        step=pl.col("step_id").hash(),
        src="src_nic",
        dst="dst_nic",
        src_host="src_number",
        dst_host="dst_number",
        gigabytes=(PAYLOAD_BYTES / 1e9).cast(pl.Float32),
        length_s=((pl.col("end_ns") - pl.col("start_ns")) / 1e9).cast(pl.Float32),
        is_retest=IS_RETEST,
        is_rdma=is_rdma,
    )


def _with_counts(ops: pl.DataFrame, rises: pl.DataFrame) -> pl.DataFrame:
    counts = rises.group_by("poster", step=pl.col("step_id").hash()).agg(pl.sum("count"))
    return ops.join(counts, ["step", "poster"], "left").with_columns(_COUNT.fill_null(0))


def _blame(
    rows: pl.DataFrame, symptom: Symptom, words: str, results: Results, found: Judgement
) -> None:
    """One clean op clears its route. Without a retest or all partners, a NIC is only a suspect."""
    if not rows["is_bad"].any():
        return
    fabric = FabricParts(results.switch_graph, results.device_index)
    routes = routes_through_devices(rows, fabric.devices, has_direction=True)
    if fabric.count:
        rows = _with_routes(rows, fabric)
        routes = with_fabric(routes, _uncleared_parts(rows, fabric), fabric)
    may_blame = np.array([isinstance(n, NicComponent | FabricPart) for n in routes.components])
    blame = Blame(routes, rows["is_bad"].to_numpy(), rows["rate"].cast(pl.Float64).to_numpy())
    host_count = _count_hosts(rows)
    for culprit in blame.components(strict=True, among=may_blame):
        own, component, suspects = rows[culprit.explained], culprit.component, narrowest(culprit)
        if any(isinstance(each, FabricPart) for each in suspects):
            subject, place, doubt, fields = named(suspects)
            message = (
                f"in all {len(own):,} ops that crossed {subject}{place}, the senders "
                f"{words.format(own['count'].sum())}.{doubt}"
            )
            if symptom == "errors" or own["had_own_links"].sum() >= 2:
                found.findings.append(Finding(symptom=symptom, message=message, **fields))
            else:
                found.note(f"{message} They may have shared links, which causes retries too.")
            continue
        message = (
            f"in {len(own):,} of the {culprit.out_of:,} ops that crossed {component}, the senders "
            f"{words.format(own['count'].sum())}"
        )
        met = rows[routes.crossing(routes.components.index(component))]
        if own["is_retest"].any() or _count_hosts(met) == host_count:
            finding = Finding(symptom=symptom, message=f"{message}.", **blaming(component))
            found.findings.append(finding)
        else:
            found.note(f"{message}. It was not retested, so a shared uplink may be the cause.")


def _with_routes(rows: pl.DataFrame, fabric: FabricParts) -> pl.DataFrame:
    """Add each op's leaves and static route, and whether it `had_own_links` in its step."""
    untraced = rows.with_columns(hops=pl.lit(None, pl.List(pl.String))).with_row_index("place")
    rows = fabric.with_leaves(with_routes(untraced, fabric.graph, fabric.devices))
    links = rows.select("place", "step", "route").explode("route").drop_nulls()
    shared = links.filter(pl.len().over("step", "route") > 1)["place"].to_list()
    is_known = pl.col("route").is_not_null()
    return rows.with_columns(had_own_links=is_known & ~pl.col("place").is_in(shared))


def _uncleared_parts(rows: pl.DataFrame, fabric: FabricParts) -> pl.Series:
    """List for each op the cables and switches of its route that no clean op has crossed."""
    clean = rows.filter(~pl.col("is_bad"))
    cleared = fabric.of_links(clean["route"].explode().drop_nulls().unique())
    for first, last in clean.select("first", "last").unique().iter_rows():
        cleared |= fabric.of_flow(first, last)
    parts = [
        sorted(fabric.of_flow(*flow) - cleared) if is_bad else []
        for is_bad, *flow in rows.select("is_bad", "first", "last", "route").iter_rows()
    ]
    return pl.Series(parts, dtype=pl.List(pl.Int32))


def _count_hosts(rows: pl.DataFrame) -> int:
    return pl.concat([rows["src_host"], rows["dst_host"]]).n_unique()
