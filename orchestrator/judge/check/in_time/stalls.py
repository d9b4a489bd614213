"""A stall is an iteration that takes far longer than its op's others, as when a link flaps."""

from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.in_time import ops as timed
from linkgauge.orchestrator.judge.check.in_time.chance import whole
from linkgauge.orchestrator.judge.check.in_time.exposure import RAIL
from linkgauge.orchestrator.judge.check.in_time.overlaps import with_overlaps
from linkgauge.orchestrator.judge.check.in_time.recurring import Recurring, find_recurring
from linkgauge.orchestrator.judge.check.in_time.stretches import IS_LONG, MIN_WINDOWS
from linkgauge.orchestrator.judge.check.in_time.switches import with_switches
from linkgauge.orchestrator.judge.findings import Finding, Judgement, some_of
from linkgauge.orchestrator.model.component import HostComponent, NicComponent
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.model.units import counted, format_seconds
from linkgauge.orchestrator.results.iterations import STALL_S, UNITS, iterations_of
from linkgauge.orchestrator.results.query import DeviceIndex, Results

_STALL_SIZE = 5
"""A pause is this many times shorter than the least stall, and so takes in a time-out of TCP."""
_SHARED_SHARE = 0.1
"""A stall is no one component's if this share of its step's ops on other hosts stalled too."""
_LONE_GAP = 100
"""One outage must be so many times any other pause, and two the square root of that."""

_MEDIAN_S, _MIN_S = pl.col("seconds") * UNITS, pl.col("min_seconds") * UNITS
_MOST_STALLED = pl.max_horizontal(STALL_S, 2 * _MIN_S) <= _MEDIAN_S - _MIN_S
_USUAL_S = pl.when(_MOST_STALLED).then(_MIN_S).otherwise(_MEDIAN_S)


def _size(seconds: pl.Expr, usual_s: pl.Expr) -> pl.Expr:
    """Measure a delay in the least pause, which grows with iterations of over a second."""
    return (seconds - usual_s) / usual_s.clip(1) / STALL_S * _STALL_SIZE


_LARGEST = _size(pl.col("max_seconds") * UNITS, _USUAL_S)
HAS_STALL = _LARGEST >= _STALL_SIZE


def check_stalls(results: Results, origin_ns: int, found: Judgement) -> None:
    pauses = _pauses(results)
    if pauses is None:
        return
    stalls = with_overlaps(pauses.filter("is_large"))
    stalls = stalls.with_columns(is_shared=_are_shared(stalls, results))
    alone = stalls.filter("is_comparable", ~pl.col("is_shared"))
    small = pauses.filter("is_comparable", ~pl.col("is_large"))
    small = small.with_columns(at_src=pl.lit(1), at_dst=pl.lit(1))
    culprits = find_recurring(pl.concat([alone, small], how="diagonal_relaxed"), results)
    culprits, devices = with_switches(culprits, alone, results, found), results.device_index
    together = _stalling_together(culprits, len(devices.hosts))
    lone = _lone_outages(_without(stalls, culprits), _without(pauses, culprits), devices)
    culprits += with_switches(lone, alone, results, found)
    jointly_named = {own.component for own in together}
    for culprit in culprits:
        if culprit.component not in jointly_named:
            found.findings.append(_finding(culprit, results, origin_ns))
    if together:
        found.findings.append(_joint_finding(together, results, origin_ns))
    _note_the_rest(_without(stalls, culprits), results, origin_ns, found)


def _without(events: pl.DataFrame, culprits: list[Recurring]) -> pl.DataFrame:
    explained = [event for culprit in culprits for event in culprit.events["event"]]
    return events.filter(~pl.col("event").is_in(explained))


def _pauses(results: Results) -> pl.DataFrame | None:
    """Return each delayed iteration and its `lost_s`. Stalls in a row are one, with a `count`."""
    chosen = timed.timed_ops(results, _LARGEST >= 1, usual_s=_USUAL_S, is_long=IS_LONG, rail=RAIL)
    kept = ("row", "test", "step", "rail", "is_comparable", "is_long")
    route = ("src", "dst", "src_nic", "dst_nic", "src_host", "dst_host")
    ops = pl.concat(chosen)
    seconds, usual_s, size = pl.col("seconds"), pl.col("usual_s"), pl.col("size")
    is_large = size >= _STALL_SIZE
    parts = [
        iterations.join(ops.select("row", "usual_s"), on="row", maintain_order="left")
        .with_columns(size=_size(seconds, usual_s))
        .with_columns(run=(~(is_large & is_large.shift(fill_value=False))).cum_sum())
        .filter(size >= 1)
        .group_by("row", "run", maintain_order=True)
        .agg(
            pl.max("size"),
            pl.min("start_ns"),
            end_ns=(pl.col("start_ns") + (seconds * 1e9).cast(pl.Int64)).max(),
            lost_s=(seconds - usual_s).max(),
            count=pl.len(),
        )
        for iterations in iterations_of(results, ops)
    ]
    if not parts:
        return None
    pauses = pl.concat(parts).join(ops.select(*kept, *route), on="row", maintain_order="left")
    # Many slow iterations in a row are a slow stretch, which has a check of its own.
    is_stretch = pl.col("is_long") & pl.col("is_comparable") & (pl.col("count") > MIN_WINDOWS)
    pauses = pauses.filter(~is_stretch).with_columns(is_large=is_large)
    return pauses.with_row_index("event") if pauses["is_large"].any() else None


def _are_shared(stalls: pl.DataFrame, results: Results) -> pl.Series:
    in_steps = pl.col("step_index").is_in(stalls["step"].unique().to_list())
    ops = results.count(pl.col("step_index").alias("step"), where=in_steps).drop("row")
    elsewhere = pl.col("at_once") - pl.max_horizontal("at_src", "at_dst")
    joined = stalls.join(ops.rename({"count": "ops"}), on="step", maintain_order="left")
    return joined.select(elsewhere >= _SHARED_SHARE * pl.col("ops")).to_series()


def _stalling_together(culprits: list[Recurring], host_count: int) -> list[Recurring]:
    """Return the NICs and hosts that are too many, or too much in step, to be separate faults."""
    ends = [
        own
        for own in culprits
        if isinstance(own.component, HostComponent | NicComponent) and own.events["rail"][0] >= 0
    ]
    hosts = {own.component.hosts for own in ends}
    if len(hosts) > timed.most_lone_faults(host_count):
        return ends
    if len(hosts) < 2:
        return []
    events = pl.concat(own.events.with_columns(owner=pl.lit(n)) for n, own in enumerate(ends))
    has_company = pl.col("at_once") > pl.max_horizontal("at_src", "at_dst")
    shares = with_overlaps(events).group_by("owner").agg(share=has_company.mean()).sort("owner")
    together = [ends[owner] for owner, share in shares.iter_rows() if share >= 0.75]
    return together if len(together) > 1 else []


def _lone_outages(
    left: pl.DataFrame, pauses: pl.DataFrame, devices: DeviceIndex
) -> list[Recurring]:
    """Find stalls that are too few to be counted, but share one end and dwarf every other pause."""
    stalls = left.filter("is_comparable", ~pl.col("is_shared"), pl.col("size") >= 2 * _STALL_SIZE)
    if stalls.is_empty() or not (component := _common_end(stalls, devices)):
        return []
    others = pauses.join(stalls, on="event", how="anti")["size"].to_numpy()
    gap = stalls["size"].to_numpy().min() / others.max(initial=1)
    instants = max(
        1, whole(stalls.select((1 / pl.max_horizontal("at_src", "at_dst")).sum()).item())
    )
    is_apart = gap >= _LONE_GAP ** (1 / instants)
    return [Recurring(component, stalls, len(stalls), chance=1.0)] if is_apart else []


def _common_end(stalls: pl.DataFrame, devices: DeviceIndex) -> NicComponent | HostComponent | None:
    """Return the one NIC, or else the one host, that all these ops between hosts crossed."""
    hosts, nics = (
        set.intersection(*map(set, stalls.select(f"src_{sort}", f"dst_{sort}").rows())) - {None}
        for sort in ("host", "nic")
    )
    if len(hosts) != 1 or (stalls["rail"] < 0).any():
        return None
    if nics:
        is_alone = (
            len(devices.nics.filter(pl.col("not_for_data").is_null(), host_number=hosts.pop())) == 1
        )
        return NicComponent(devices.ends[nics.pop()], is_alone=is_alone)
    return HostComponent(devices.hosts[hosts.pop()])


def _how_long(stalls: pl.DataFrame) -> str:
    """Write how often these stalls came, with those of one cause as one, and their lengths."""
    alike = pl.when("is_shared").then("at_once").otherwise(pl.max_horizontal("at_src", "at_dst"))
    times = max(1, round(with_overlaps(stalls).select((pl.col("count") / alike).sum()).item()))
    lengths = dict.fromkeys(map(format_seconds, stalls["lost_s"].sort()[[0, -1]]))
    return f"{'once' if times == 1 else counted(times, 'time')} for {' to '.join(lengths)}"


def _fields(stalls: pl.DataFrame, results: Results) -> dict[str, Any]:
    figures = {"measured": stalls["lost_s"].max(), "unit": "s", "symptom": "stalls"}
    return {"test": timed.title_of(stalls, results), **figures, **timed.span_of(stalls)}


def _finding(culprit: Recurring, results: Results, origin_ns: int) -> Finding:
    stalls, component = culprit.events, culprit.component
    doubt = component.bad_hosts and not culprit.is_certain
    return Finding(
        message=f"{timed.title_of(stalls, results)}: {component} stalled {_how_long(stalls)}, "
        f"{timed.when(stalls, origin_ns)}.{timed.TOO_FEW if doubt else ''}",
        **culprit.fields,
        **_fields(stalls, results),
    )


def _joint_finding(culprits: list[Recurring], results: Results, origin_ns: int) -> Finding:
    stalls = pl.concat(culprit.events for culprit in culprits).with_columns(is_shared=True)
    names = in_order(culprit.component.name for culprit in culprits)
    listed = some_of(names, timed.MOST_NAMED)
    return Finding(
        kind="cluster",
        message=f"{timed.title_of(stalls, results)}: {listed} stalled "
        f"{_how_long(stalls)}, {timed.when(stalls, origin_ns)}. Look first at what they share, "
        "such as a switch.",
        hosts=tuple(in_order(host for culprit in culprits for host in culprit.component.hosts)),
        components=tuple(names),
        **_fields(stalls, results),
    )


def _note_the_rest(left: pl.DataFrame, results: Results, origin_ns: int, found: Judgement) -> None:
    devices, is_shared = results.device_index, pl.col("is_shared") & pl.col("is_comparable")
    reasons = {
        "Unrelated ops stalled at the same instants, so no one host is the cause": is_shared,
        "These ops depend on others, so the cause cannot be told": ~pl.col("is_comparable"),
        "No one component has enough of them to be blamed": pl.col("is_comparable") & ~is_shared,
    }
    for reason, where in reasons.items():
        if len(stalls := left.filter(where)):
            longest = stalls.sort("lost_s", descending=True, maintain_order=True).head(1)
            place = f"the longest on {timed.link_of(longest, devices)}"
            if common := _common_end(stalls, devices):
                place = f"all of them through {common}"
            found.note(
                f"{timed.title_of(stalls, results)}: {counted(stalls['row'].n_unique(), 'op')} "
                f"stalled {_how_long(stalls)}, {timed.when(stalls, origin_ns)}, {place}. {reason}."
            )
