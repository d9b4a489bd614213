"""The flows over a faulty cable or switch are set beside like flows that met nothing faulty."""

from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.model.conditions import TRIALS
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.present.blocks import Block, Text, and_more, filled_table
from linkgauge.orchestrator.present.faults import SIDES, Faults, is_among
from linkgauge.orchestrator.present.tables.cells import format_speed
from linkgauge.orchestrator.results.metrics import Metric, metric_of
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.schema import Row

_MAX_LINES = 8
_IS_TRIAL = pl.col("condition").is_in(TRIALS).fill_null(False)
_IS_PACED, _IS_PROBE = (pl.col("condition").eq_missing(own) for own in ("paced", "probe"))
_SORTS = {"": ~_IS_TRIAL & ~_IS_PROBE, ", probes": _IS_PROBE, ", paced": _IS_PACED}
_REACH = pl.coalesce(
    pl.col("route").list.len().cast(pl.Int32),
    -(pl.col("src_leaf") != pl.col("dst_leaf")).cast(pl.Int32),
).alias("reach")
"""Flows are alike if they cross as many cables, or else if they leave their leaf."""


def end_blocks(finding: Finding, graph: SwitchGraph) -> Iterator[Block]:
    """Say where each cable of a finding ends, and what hangs on each of its switches."""
    ends = (
        {"cable": cable.component, "host": end.host, "switch": end.switch, "port": end.port}
        | {"GUID": end.guid, "address": end.address}
        for cable in finding.cables
        for end in cable.ends
    )
    lines = [{label: fact or "" for label, fact in end.items()} for end in ends]
    for switch, name in enumerate(graph.switches if finding.kind == "switch" else ()):
        if name in finding.components:
            up, down = (str(len(own)) for own in graph.links_from[switch])
            hosts = host_list(host for host, _ in graph.nics[switch])
            lines.append({"switch": name, "tier": str(graph.tiers[switch])})
            lines[-1] |= {"cables up": up, "cables down": down, "hosts": hosts}
    yield from filled_table(lines, left={label for line in lines for label in line})


def flow_blocks(
    finding: Finding, flows: pl.DataFrame, faults: Faults, results: Results
) -> Iterator[Block]:
    """Compare within one test. Flows that filled uplinks on purpose say nothing of one cable."""
    is_fair = pl.col("condition").ne_missing("load") & (pl.col("status") == "ok")
    if (flows := flows.filter(is_fair)).is_empty():
        return
    kinds = flows.group_by("test_index", "op", maintain_order=True).len()
    index, op, _ = max(
        kinds.rows(), key=lambda kind: (results.tests[kind[0]].title == finding.test, kind[2])
    )
    title, metric, graph = results.tests[index].title, metric_of(op), results.switch_graph
    flows = flows.filter(test_index=index, op=op).with_columns(_REACH)
    like = faults.crossings.flows.filter(
        is_fair,
        ~faults.crossings.has_crossed,
        *(~is_among(side, faults.at_side(title, side)) for side in SIDES),
        _REACH.is_in(flows["reach"].drop_nulls().unique().to_list()),
        test_index=index,
        op=op,
    )
    if finding.kind == "switch":
        flows = flows.with_columns(link=None)
    ways = flows.sort("name", "link").partition_by("name", "link")
    groups = {_way(own.row(0, named=True), finding, graph): own for own in ways[:_MAX_LINES]}
    groups["as far, over nothing faulty"] = like
    yield from filled_table(
        {f"flows of {title}": label + sort} | _figures(own, metric)
        for sort, is_own in _SORTS.items()
        for label, every in groups.items()
        if len(own := every.filter(is_own))
    )
    if flows.select(_IS_PROBE.any()).item():
        yield Text("Several probes may share a cable on purpose, to fill it.", "aside")
    lost = pl.col("resent_segments") / pl.col("sent_segments")
    order = [-lost.fill_nan(None)] * (finding.symptom == "loss") + [_IS_PROBE, pl.col("speed")]
    worst = flows.unique("row").sort("row").sort(order, nulls_last=True, maintain_order=True)
    lines = (_flow_line(row, metric, results) for row in worst.head(_MAX_LINES).to_dicts())
    yield from filled_table(lines, left=("to", "route", "sort"))
    yield from and_more(len(worst) - _MAX_LINES, "more flow")


def _way(row: Row, finding: Finding, graph: SwitchGraph) -> str:
    if (link := row["link"]) is None:
        return f"{'through' if finding.kind == 'switch' else 'over'} {row['name']}"
    near, far = graph.switches[graph.tail(link)], graph.switches[graph.head(link)]
    return f"over {row['name'] if finding.components[1:] else 'it'}, from {near} to {far}"


def _figures(flows: pl.DataFrame, metric: Metric) -> dict[str, str]:
    speed = pl.col("speed").filter(~_IS_TRIAL)
    speeds = flows.select(slowest=speed.min(), median=speed.median(), fastest=speed.max())
    return {
        "count": f"{len(flows):,}",
        **{label: format_speed(metric, own) for label, own in speeds.row(0, named=True).items()},
        "segments resent": _resent(flows.select("sent_segments", "resent_segments").sum().row(0)),
    }


def _flow_line(row: Row, metric: Metric, results: Results) -> dict[str, str]:
    graph, ends, route = results.switch_graph, results.device_index.ends, row["route"] or ()
    src, dst = (ends[row[s] if row[f"{s}_nic"] is None else row[f"{s}_nic"]] for s in SIDES)
    switches = [*map(graph.tail, route), *map(graph.head, route[-1:])]
    return {
        "the worst flows, from": str(src),
        "to": str(dst),
        "route": " → ".join(graph.switches[switch] for switch in switches),
        "sort": row["condition"] or "",
        "result": format_speed(metric, None if row["condition"] in TRIALS else row["speed"]),
        "segments resent": _resent((row["sent_segments"], row["resent_segments"])),
    }


def _resent(counts: tuple[int | None, ...]) -> str:
    sent, resent = counts
    return f"{resent or 0:,} of {sent:,}" if sent else "-"
