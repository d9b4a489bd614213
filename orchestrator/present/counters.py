"""Counters get a line for each step, or a line for each metric in a run without steps."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import polars as pl

from linkgauge.orchestrator.model import units
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.present.blocks import Block, Text, and_more, filled_table
from linkgauge.orchestrator.present.tables.cells import name_of, span
from linkgauge.orchestrator.results.counters.l2 import HIT_RATE
from linkgauge.orchestrator.results.counters.payload import LOOPBACK
from linkgauge.orchestrator.results.counters.steps import CounterSummary, StepCounters, by_step
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.results.studies import has_mean_power
from linkgauge.orchestrator.store.schema import Row
from linkgauge.workers.counters import SOURCES

SEE_ALL = "; linkgauge show --counters has them all"
IS_IMPORTED = ~pl.col("source").is_in(list(SOURCES))

_STEPS_SHOWN = 6
_L2_LINES_SHOWN = 12
_METRICS_SHOWN = 40
_L2_METRICS = {
    "L2 from GPC": "l2_gpc_{}_sectors",
    "L2 from FBP": "l2_fbp_{}_sectors",
    "L2 from HUB": "l2_hub_{}_sectors",
    "DRAM": "dram_{}_bytes",
}

_AGREEING_RATIOS = (0.8, 1.5)
"""Protocol, and requests that go the other way, add to a link's bytes. Buffers delay some."""
_MIN_SIZE_BYTES = 1 << 20
"""Protocol may outweigh the payload of a smaller transfer."""
_MIN_WINDOW_S = 0.1
"""Over a shorter time, the instant of a sample is too uncertain to doubt the payload."""
_MAX_ROWS_EXAMINED = 20_000


def step_blocks(summary: CounterSummary, rows: Iterable[Row], whole: bool) -> Iterator[Block]:
    """Show the steps of which the counters say anything: all, or a few with any errors first."""
    steps = sorted(by_step(rows), key=lambda own: whole or own[0]["step_id"] not in summary.errors)
    telling = (step for step in map(summary.step, steps) if step.links or step.gpus or step.errors)
    shown = list(islice(telling, None if whole else _STEPS_SHOWN))
    yield from _step_table(shown)
    lines = [
        {"GB/s r/w": f"step {step.rows[0]['step_index']}", "GPU": gpu.device} | l2_cells(gpu.l2)
        for step in shown
        for gpu in step.gpus
        if gpu.l2
    ]
    yield from filled_table(lines if whole else lines[:_L2_LINES_SHOWN], left=("GPU",))
    if next(telling, None) or (not whole and lines[_L2_LINES_SHOWN:]):
        yield Text(f"and more steps{SEE_ALL}", "aside")


def l2_cells(l2: Mapping[str, float]) -> dict[str, str]:
    """Return the GB/s read and written by each source, and the hit rate."""
    cells = {}
    for name, metric in _L2_METRICS.items():
        rates = [l2.get(metric.format(access)) for access in ("read", "write")]
        figures = ("-" if rate is None else f"{rate:.1f}" for rate in rates)
        cells[name] = "-" if rates == [None, None] else " / ".join(figures)
    return cells | {"L2 hits": f"{l2[HIT_RATE]:.1f}%" if HIT_RATE in l2 else "-"}


def doubtful_steps(results: Results, summary: CounterSummary) -> list[StepCounters]:
    """Return the steps in which a link counted errors, and then those that its bytes contradict."""
    has_errors = pl.col("step_id").is_in(list(filter(None, summary.errors)))
    can_be_checked = (
        (pl.col("end_ns") - pl.col("start_ns") >= _MIN_WINDOW_S * 1e9)
        & (pl.col("size_bytes") >= _MIN_SIZE_BYTES)
        & (pl.col("path") != "local")
    )
    steps = results.count("step_id", has_errors.alias("urgent"), where=has_errors | can_be_checked)
    if steps.is_empty():
        return []
    steps = steps.sort("urgent", descending=True, maintain_order=True)
    steps = steps.filter(pl.col("count").cum_sum() - pl.col("count") < _MAX_ROWS_EXAMINED)
    where = pl.col("step_id").is_in(steps["step_id"].to_list())
    rows = results.select(pl.exclude("params"), where=where).iter_rows(named=True)
    doubtful = (s for s in map(summary.step, by_step(rows)) if s.errors or _disagrees(s))
    return sorted(doubtful, key=lambda step: not step.errors)


def _disagrees(step: StepCounters) -> bool:
    low, high = _AGREEING_RATIOS
    ratios = (link.ratio for link in step.links if link.seconds >= _MIN_WINDOW_S)
    are_large = all((row["size_bytes"] or 0) >= _MIN_SIZE_BYTES for row in step.rows)
    return are_large and any(ratio is not None and not low <= ratio <= high for ratio in ratios)


def doubt_blocks(steps: Sequence[StepCounters]) -> Iterator[Block]:
    """Show the first steps from `doubtful_steps`, and say why they are shown."""
    if steps:
        causes = ("counted errors" if s.errors else "disagree with the payload" for s in steps)
        why = ", or ".join(dict.fromkeys(causes))
        yield Text(f"In {units.counted(len(steps), 'step')}, the links' counters {why}:", "warning")
        yield from _step_table(steps[:_STEPS_SHOWN])
    yield from and_more(len(steps) - _STEPS_SHOWN, "more step", SEE_ALL)


def metric_blocks(found: Sequence[Row], whole: bool) -> Iterator[Block]:
    """Show the rows from `summarise_metrics`."""
    # Most of a host's ports and error counters never move.
    moving = [item for item in found if item["total"] != 0 or item["samples"] == 1]
    shown = found if whole else moving[:_METRICS_SHOWN]
    yield from filled_table(map(_metric_line, shown), left=("device", "metric", "link"))
    yield from and_more(len(found) - len(shown), "more line", SEE_ALL)
    if not found:
        yield Text("No counter has a value.", "warning")


def _step_table(steps: Iterable[StepCounters]) -> Iterator[Block]:
    lines = ((_label(step.rows), _step_cells(step)) for step in steps)
    filled = ({"counters": label} | cells for label, cells in lines if any(cells.values()))
    return filled_table(filled, left=("link bytes", "new errors"))


def _label(rows: Sequence[Row]) -> str:
    first = rows[0]
    words = [
        name_of(first),
        f"and {len(rows) - 1:,} more" if rows[1:] else "",
        units.format_size(first["size_bytes"]) if first["size_bytes"] else "",
        units.counted(first["blocks"], "block") if first["blocks"] else "",
        first["condition"],
    ]
    return f"step {first['step_index']}: {' '.join(filter(None, words))}"


def _step_cells(step: StepCounters) -> dict[str, str]:
    links = []
    by_name = grouped(step.links, lambda n: n.name + f" {n.direction}" * (n.name != LOOPBACK))
    for name, alike in by_name.items():
        ratios = [link.ratio for link in alike if link.ratio is not None]
        rates = span((link.link_bytes / link.seconds / 1e9 for link in alike), units.format_rate)
        links.append(f"{name} {span(ratios, '{:.2f}'.format) + 'x payload' if ratios else rates}")
    errors: Counter[str] = Counter()
    for item in step.errors:
        errors[item.metric] += item.count
    clocks = [gpu.lowest_sm_clock_hz for gpu in step.gpus if gpu.lowest_sm_clock_hz is not None]
    watts = [gpu.mean_power_w for gpu in step.gpus if gpu.mean_power_w is not None]
    return {
        "link bytes": ", ".join(links),
        "mean power": span(watts, "{:.0f} W".format) if has_mean_power(step.rows) else "",
        "lowest SM clock": f"{min(clocks) / 1e6:.0f} MHz" if clocks else "",
        "new errors": ", ".join(f"{count:,} {metric}" for metric, count in errors.items()),
    }


def _metric_line(item: Row) -> dict[str, str]:
    line = {name: item[name] or "" for name in ("host", "device", "metric", "link")}
    line["samples"] = f"{item['samples']:,}"
    for name in ("least", "mean", "most"):
        is_telling = item["samples"] > 1 or (name == "mean" and item["total"] is None)
        line[name] = quantity(item[name], item["level_unit"]) if is_telling else ""
    if item["total"] is not None:
        line["total"] = "at least " * (item["gaps"] > 0) + quantity(item["total"], item["unit"])
    return line


def quantity(value: float, unit: str | None) -> str:
    """Write a count in full, and any other value to three digits."""
    divisor, unit = units.with_prefix(unit or "", abs(value))
    is_whole = divisor == 1 and float(value).is_integer()
    number = round(value) if is_whole else units.format_number(value / divisor)
    return f"{number} {unit.replace('1/', '/')}".strip()
