"""Each finding gets the evidence that a vendor would ask for, at the top of the report."""

from collections.abc import Iterator, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.verdict import EVENT_METRICS
from linkgauge.orchestrator.judge.crossings import FABRIC_KINDS
from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.model.units import period
from linkgauge.orchestrator.present.blocks import Block, Table, Text, and_more, filled_table
from linkgauge.orchestrator.present.counters import quantity
from linkgauge.orchestrator.present.faults import Fault, Faults
from linkgauge.orchestrator.present.report.crossing_flows import end_blocks, flow_blocks
from linkgauge.orchestrator.present.report.identities import Identity, identities_of
from linkgauge.orchestrator.present.report.page import Folded, Item
from linkgauge.orchestrator.present.report.partners import Partners, crosses
from linkgauge.orchestrator.results.counters.errors import ranges_of, rises_of
from linkgauge.orchestrator.results.metrics import OF_OPS
from linkgauge.orchestrator.results.query import IS_OK, Results

_MAX_FINDINGS = 32
_MAX_UNFOLDED = 3
_MAX_COMPONENTS = 4
_MAX_PARTS_SIDE_BY_SIDE = 3
_MAX_LISTED = 6


def evidence_items(results: Results, faults: Faults) -> Iterator[Item]:
    """Findings about no component, such as an unfinished run, have nothing to add."""
    blamed = [(each, faults.of_finding(each)[:_MAX_COMPONENTS]) for each in faults.findings]
    blamed = [(each, own) for each, own in blamed if own or each.kind in FABRIC_KINDS]
    if not blamed:
        return
    shown, partners = blamed[:_MAX_FINDINGS], Partners(results, faults)
    ops = _ops_across(results, [fault for _, own in shown for fault in own])
    rises = rises_of(results, ranges_of(results, EVENT_METRICS))
    for number, (finding, own) in enumerate(shown):
        if finding.kind in FABRIC_KINDS:
            flows = faults.crossings.of_finding(finding)
            its_ops, names = flows.unique("row").sort("row"), finding.components[:_MAX_COMPONENTS]
            compared, tables = dict[str, str](), list(flow_blocks(finding, flows, faults, results))
        else:
            its_ops, names = ops.filter(crosses(own)), tuple(fault.name for fault in own)
            compared, tables = partners.compare(finding, own)
        facts = {
            "symptom": _symptom(finding),
            **_figures(finding),
            "when": _when(finding, its_ops, results),
            **compared,
            "ops that did not end well": _problems(its_ops),
            "resent segments": _resent(its_ops, own),
            "counters that rose": _counters(rises, own, results),
        }
        items: list[Item] = [
            Text(finding.readable_message),
            *_identity_blocks(finding, own, results),
            *end_blocks(finding, results.switch_graph),
            Table(("what was seen", ""), [fact for fact in facts.items() if fact[1]], (0, 1)),
            *tables,
        ]
        title = ", ".join(names) + " and more" * (len(finding.components) > len(names))
        yield Folded(f"{title}: {_symptom(finding) or finding.kind}", items, number < _MAX_UNFOLDED)
    yield from and_more(len(blamed) - len(shown), "more finding", ", which the list above has")


def _ops_across(results: Results, faults: Sequence[Fault]) -> pl.DataFrame:
    """Read the ops that crossed any of the components, whatever their status."""
    columns = ("src", "dst", "src_nic", "dst_nic", "test_index", "status", "start_ns", "end_ns")
    return results.query(
        lambda rows: (
            results.device_index.numbered(rows)
            .filter(crosses(faults))
            .select(*columns, "reason", "sent_segments", "resent_segments")
        )
    )


def _identity_blocks(
    finding: Finding, faults: Sequence[Fault], results: Results
) -> Iterator[Block]:
    """A boundary has no parts that the run knows of."""
    if finding.kind == "boundary":
        return
    parts: dict[str, Identity] = {}
    for fault in faults:
        parts |= identities_of(fault, results)
    labels = dict.fromkeys(label for own in parts.values() for label, fact in own.items() if fact)
    if len(parts) > _MAX_PARTS_SIDE_BY_SIDE:
        yield from filled_table(({"part": name} | own for name, own in parts.items()), labels)
    elif labels:
        lines = [[label, *(own.get(label, "") for own in parts.values())] for label in labels]
        yield Table(["part", *parts], lines, range(1 + len(parts)))


def _symptom(finding: Finding) -> str:
    way = {"send": " when sending", "receive": " when receiving", None: ""}[finding.direction]
    return finding.symptom.replace("_", " ") + way if finding.symptom else ""


def _figures(finding: Finding) -> dict[str, str]:
    def write(value: float | None) -> str:
        if value is None:
            return ""
        if metric := next((each for each in OF_OPS if each.unit == finding.unit), None):
            return metric.format(value)
        return quantity(value, finding.unit)

    return {"measured": write(finding.measured), "expected": write(finding.expected)}


def _when(finding: Finding, ops: pl.DataFrame, results: Results) -> str:
    """Give the time of a fault that came and went, or else that of the ops which showed it."""
    if finding.start_ns and finding.end_ns:
        return period(finding.start_ns, finding.end_ns)
    tests = [test.index for test in results.tests if finding.test in (None, test.title)]
    ops = ops.filter(pl.col("test_index").is_in(tests))
    start_ns, end_ns = ops.select(pl.min("start_ns"), pl.max("end_ns")).row(0)
    return f"measured {period(start_ns, end_ns)}" if start_ns and end_ns else ""


def _problems(ops: pl.DataFrame) -> str:
    by_status = ops.filter(~IS_OK).group_by("status", maintain_order=True)
    return "; ".join(
        f"{count:,} of {len(ops):,} {status}" + f", the first because: {reason}" * bool(reason)
        for status, count, reason in by_status.agg(pl.len(), pl.first("reason")).iter_rows()
    )


def _resent(ops: pl.DataFrame, faults: Sequence[Fault]) -> str:
    """What a component loses on receiving is resent by its partners."""

    def counts(side: str, which: str) -> str:
        own = ops.filter(crosses(faults, side))
        sent, resent = own.select(pl.sum("sent_segments", "resent_segments")).row(0)
        return f"{resent:,} of the {sent:,} {which}" if sent else ""

    both = counts("src", "that it sent"), counts("dst", "that were sent to it")
    return "; ".join(filter(None, both))


def _counters(rises: pl.DataFrame, faults: Sequence[Fault], results: Results) -> str:
    """List the counters of the component itself. A host has those of all its parts."""
    index, conditions = results.device_index, []
    for fault in (each for each in faults if each.finding.kind != "boundary"):
        numbers = [*fault.ends, *(fault.far_ends or ())]
        is_own = pl.col("number").is_in(numbers)
        conditions.append(pl.col("device").is_in(index.frame.filter(is_own)["device"].to_list()))
        for host, *names in index.nics.filter(is_own)["host", "name", "rdma_device"].iter_rows():
            is_nic = pl.col("link").str.replace(r":\d+$", "").is_in(list(filter(None, names)))
            conditions.append((pl.col("host") == host) & is_nic)
        conditions.append(pl.col("host") == fault.name)
    own = rises.filter(pl.any_horizontal(False, *conditions))
    totals = own.group_by("metric", "host", "device", "link").agg(pl.sum("count"))
    totals = totals.sort(-pl.col("count"), pl.exclude("count"))
    texts = [
        f"{metric} by {count:,} on {' '.join(filter(None, place))}"
        for metric, *place, count in totals.head(_MAX_LISTED).iter_rows()
    ]
    return "; ".join(texts) + "; and more" * (len(totals) > _MAX_LISTED)
