"""A faulty component's measurements are set beside those of its partners and of its class."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import IS_LINK, gather, metric_in
from linkgauge.orchestrator.judge.check.inside.classes import with_link_classes
from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Block, and_more, filled_table
from linkgauge.orchestrator.present.faults import SIDES, Fault, Faults, is_among
from linkgauge.orchestrator.present.tables.cells import format_median, span
from linkgauge.orchestrator.results.metrics import Metric
from linkgauge.orchestrator.results.query import Results

_MAX_PARTNERS = 8
_MAX_LINKS = 64
_COLUMNS = ("speed", "src", "dst", "src_nic", "dst_nic", "test", "op", "alike", "is_retest")
_KEYS_BETWEEN_HOSTS = ["link_class", "src_nic_model", "dst_nic_model"]
_SPEED = pl.col("speed")


def crosses(faults: Sequence[Fault], side: str | None = None) -> pl.Expr:
    """Return the condition that a numbered row has one of the components, at one side or either."""
    sides = [side] if side else list(SIDES)
    return pl.any_horizontal(False, *(fault.leaves(own) for fault in faults for own in sides))


class Partners:
    """This reads the evidence of a run once, for all findings."""

    def __init__(self, results: Results, faults: Faults) -> None:
        self._results, self._devices, self._faults = results, results.device_index, faults

    @cached_property
    def _rows(self) -> pl.DataFrame:
        results, faults = self._results, self._faults
        traits = [test.traits for test in results.tests]
        is_fair = IS_LINK & ~faults.crossings.has_crossed
        rows = results.query(
            lambda rows: gather(rows.filter(is_fair), self._devices, traits).select(
                *_COLUMNS, "link_class", is_inside=pl.col("src_host") == pl.col("dst_host")
            )
        )
        every = [fault for finding in faults.findings for fault in faults.of_finding(finding)]
        ends = {number for fault in every if fault.far_ends is None for number in fault.ends}
        links = [fault for fault in every if fault.far_ends][:_MAX_LINKS]
        is_faulty = is_among("src", ends) | is_among("dst", ends) | crosses(links)
        return rows.with_columns(is_healthy=~is_faulty)

    def compare(
        self, finding: Finding, faults: Sequence[Fault]
    ) -> tuple[dict[str, str], list[Block]]:
        """Return facts about the component's measurements by their labels, and a table of them."""
        tests = [test.index for test in self._results.tests if finding.test in (None, test.title)]
        own = self._rows.filter(pl.col("test").is_in(tests), crosses(faults))
        if own.is_empty():
            return {}, []
        own, like = self._one_class(finding, own)
        metric, on_network = metric_in(own), not own["is_inside"][0]

        def figures(rows: pl.DataFrame) -> str:
            speeds = rows["speed"]
            if speeds.is_empty():
                return "none"
            values = map(metric.speed, speeds.sort().gather([0, -1]))
            median = f", median {format_median(metric, speeds)}" if len(speeds) > 2 else ""
            return f"{counted(len(speeds), 'measurement')}: {span(values, metric.format)}{median}"

        is_sending = crosses(faults, "src")
        own = own.with_columns(
            is_sending=is_sending,
            partner=pl.when(is_sending)
            .then(_end("dst", on_network))
            .otherwise(_end("src", on_network)),
        )
        facts = {
            "compared in": self._results.tests[own["test"][0]].title,
            "across it": figures(own.filter(~pl.col("is_retest"))),
            "retests": figures(own.filter("is_retest")),
            "its class, without faults": figures(like),
        }
        return facts, list(self._partner_blocks(own, like, metric, on_network))

    def _one_class(self, finding: Finding, own: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Choose the ops like the one that the finding quotes, with and without the component."""
        sample = own.row(0, named=True)
        for rows in own.partition_by("op"):
            if finding.measured and (metric := metric_in(rows)).unit == finding.unit:
                distance = (_SPEED - metric.speed(finding.measured)).abs()
                sample = rows.row(rows.select(distance.arg_min()).item(), named=True)
        is_alike = pl.col("alike") == pl.lit(sample["alike"], pl.UInt64)
        own = own.filter(is_alike)
        both = pl.concat([own, self._rows.filter("is_healthy", is_alike)])
        if sample["is_inside"]:
            both, keys = with_link_classes(both, self._devices), ["wiring", "placement"]
        else:
            models = dict(self._devices.nics.select("number", pl.col("model").hash()).iter_rows())
            model = pl.col("src_nic", "dst_nic").replace_strict(
                models, default=0, return_dtype=pl.UInt64
            )
            both, keys = both.with_columns(model.name.suffix("_model")), _KEYS_BETWEEN_HOSTS
        own, like = both.head(len(own)), both.slice(len(own))
        return own, like.join(own, on=keys, how="semi")

    def _partner_blocks(
        self, own: pl.DataFrame, like: pl.DataFrame, metric: Metric, on_network: bool
    ) -> Iterator[Block]:
        """Those that retested it come first, and then those with which it was slowest."""
        partners = own.group_by("partner").agg(pl.any("is_retest"), _SPEED.min())
        order = partners.sort(~pl.col("is_retest"), "speed", "partner")["partner"]
        lines = []
        for partner in order.head(_MAX_PARTNERS):
            rows, end = own.filter(partner=partner), self._devices.ends[partner]
            first = rows.filter(~pl.col("is_retest"))
            others = like.filter(is_among("src", [partner]) | is_among("dst", [partner]))
            speeds = {
                "to the partner": first.filter("is_sending"),
                "from the partner": first.filter(~pl.col("is_sending")),
                "retested": rows.filter("is_retest"),
                "the partner with others": others,
            }
            name = end.host if on_network and not (end.is_nic or end.is_gpu) else end.name
            medians = {label: format_median(metric, own["speed"]) for label, own in speeds.items()}
            lines.append({"partner": name} | medians)
        yield from filled_table(lines)
        yield from and_more(len(order) - len(lines), "more partner")


def _end(side: str, on_network: bool) -> pl.Expr:
    return pl.coalesce(f"{side}_nic", side) if on_network else pl.col(side)
