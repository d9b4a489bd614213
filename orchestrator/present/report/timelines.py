"""Counters are drawn against time, with the timed windows of the steps shaded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import with_prefix
from linkgauge.orchestrator.present.blocks import Text
from linkgauge.orchestrator.present.charts import MAX_LINES, Line, Timeline
from linkgauge.orchestrator.present.counters import IS_IMPORTED, metric_blocks
from linkgauge.orchestrator.present.report.page import Folded, Item
from linkgauge.orchestrator.results.counters import samples
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.counters.catalogue import METRICS

_NOT_DRAWN = ("sample_gap", "throttle_reasons")
_ORDER = {name: position for position, name in enumerate(METRICS)}
_MAX_HOSTS = 3
_MAX_PANELS = 14
_MAX_WINDOWS = 200

_Panels = dict[tuple[str, str], list[Line]]

_CHART = (
    pl.when(IS_IMPORTED)
    .then("imported from " + pl.col("source"))
    .when(pl.col("source") == samples.PROFILER)
    .then(pl.lit("L2 and DRAM"))
    .when(pl.col("device").is_not_null())
    .then(pl.lit("GPUs"))
    .otherwise(pl.lit("host"))
)


def counter_items(results: Results, preferred_hosts: Sequence[str]) -> Iterator[Item]:
    """Yield timelines and a table for each of the first few hosts that have counters."""
    order = {host: position for position, host in enumerate(dict.fromkeys(preferred_hosts))}
    found = results.select(pl.col("host").unique(maintain_order=True), dataset="counters")
    hosts = sorted(found["host"].unique(maintain_order=True), key=lambda host: order.get(host, -1))
    if not (shown := hosts[:_MAX_HOSTS]):
        return
    if len(shown) < len(hosts):
        count = f"{len(shown)} of {len(hosts):,} hosts"
        yield Text(f"These are {count}, suspects first. linkgauge trace has them all.")
    is_shown = pl.any_horizontal(pl.col("host").eq_missing(host) for host in shown)
    series, windows = _read_series(results, is_shown), _read_windows(results)
    summaries = grouped(samples.summarise_metrics(results, is_shown), lambda row: row["host"])
    for host in shown:
        own = series.filter(pl.col("host").eq_missing(host))
        for (name, is_live), part in own.group_by("chart", "is_live", maintain_order=True):
            # An import has a clock of its own, so its chart has no steps.
            title = f"{host}: {name}" if host else str(name)
            yield _timeline(title, part, windows if is_live else windows.clear())
        title = f"Least, mean and most of each counter{f' of {host}' if host else ''}"
        table = list(metric_blocks(summaries.get(host, []), whole=True))
        yield Folded(title, table, is_open=results.run.has_only_counters)


def _read_series(results: Results, where: pl.Expr) -> pl.DataFrame:
    """Return lists of `time_ns` and `level` for each series that has two known levels or more."""
    keys = ("host", "chart", "is_live", "metric", "device", "link", "level_unit", "is_rate")
    where &= samples.IS_TIMED & ~pl.col("metric").is_in(_NOT_DRAWN)
    parts = (
        part.with_columns(chart=_CHART, is_live=~IS_IMPORTED, is_rate=samples.IS_CUMULATIVE)
        .group_by(keys)
        .agg("time_ns", "level")
        for part in samples.parts_with_rates(results, where)
    )
    time_ns, level = pl.col("time_ns").explode(), pl.col("level").explode()
    series = pl.concat(parts).group_by(keys).agg(time_ns.sort(), level.sort_by(time_ns))
    order = pl.col("metric").replace_strict(_ORDER, default=len(_ORDER))
    is_drawable = pl.col("level").list.drop_nulls().list.len() > 1
    return series.filter(is_drawable).sort("chart", order, "metric", "device", "link")


def _read_windows(results: Results) -> pl.DataFrame:
    """Return the timed window of each step, or that of the command of `linkgauge sample`."""
    if end_ns := results.manifest.get("command_end_ns"):
        start_ns, title = results.manifest["command_start_ns"], results.manifest["plan"]["name"]
        return pl.DataFrame(
            {"start_ns": start_ns, "end_ns": end_ns, "is_dark": False, "title": title}
        )
    is_contended = pl.col("condition").is_in(("concurrent", "together")).any()
    steps = results.query(
        lambda rows: (
            rows.drop_nulls("start_ns")
            .group_by("test_index", "step_index")
            .agg(pl.min("start_ns"), pl.max("end_ns"), is_dark=is_contended)
        )
    )
    titles = pl.Series([test.title for test in results.tests], dtype=pl.String)
    return steps.with_columns(title=titles[steps["test_index"]]).sort("start_ns")


def _timeline(title: str, series: pl.DataFrame, windows: pl.DataFrame) -> Timeline | Text:
    # All charts of a run share one origin, which is the start of its first step.
    origin_ns = windows["start_ns"][0] if windows.height else min(series["time_ns"].list.first())
    panels, caption = _panels(series, origin_ns)
    if not panels:
        return Text(f"{title}. {caption}")
    if windows.is_empty():
        return Timeline(title, caption, "time from the first sample (s)", panels)
    windows = windows.with_columns((pl.col("start_ns", "end_ns") - origin_ns) / 1e9)
    tests = windows.group_by("title", maintain_order=True).agg(pl.min("start_ns"), pl.max("end_ns"))
    shading = f"Timed windows are shaded{', darker under contention' * windows['is_dark'].any()}."
    if windows.height > _MAX_WINDOWS:
        shading = "Each test is shaded, since its steps are too many."
        windows = tests.with_columns(is_dark=pl.int_range(pl.len()) % 2 == 1)
    return Timeline(
        title,
        f"{shading} {caption}".strip(),
        "time from the first shaded window (s)",
        panels,
        shaded=windows.select("start_ns", "end_ns", "is_dark").rows(),
        headings=tests.select("start_ns", "title").rows(),
    )


def _panels(series: pl.DataFrame, origin_ns: int) -> tuple[_Panels, str]:
    """Give a panel to each metric that changes, and return a caption that names the others."""
    panels: _Panels = {}
    steady, not_drawn, has_more_lines = [], [], False
    for own in series.partition_by("metric"):
        metric, unit, is_rate = own.select("metric", "level_unit", "is_rate").row(0)
        lines = _lines(own, origin_ns)
        values = np.concatenate([line.ys for line in lines])
        divisor, unit = with_prefix((unit or "").replace("degC", "°C"), max(map(_peak, lines)))
        if (least := np.nanmin(values)) == np.nanmax(values):
            steady.append(f"{metric} {least / divisor:.4g} {unit if least else ''}".strip())
        elif len(panels) == _MAX_PANELS:
            not_drawn.append(metric)
        else:
            has_more_lines |= len(lines) > MAX_LINES
            # A port that carried nothing gets no line.
            used = sorted((n for n in lines if _peak(n) or not is_rate), key=_peak, reverse=True)
            name = metric.removesuffix("_bytes") if is_rate else metric
            panels[name, unit] = [replace(n, ys=n.ys / divisor) for n in used[:MAX_LINES]]
    notes = {
        f"A panel has its {MAX_LINES} highest lines at most.": has_more_lines,
        f"Steady throughout: {', '.join(steady)}.": steady,
        f"Not drawn: {', '.join(not_drawn)}.": not_drawn,
    }
    return panels, " ".join(filter(notes.get, notes))


def _lines(series: pl.DataFrame, origin_ns: int) -> list[Line]:
    """Sum rates over a GPU's links, but not over interfaces: a bond counts the same bytes again."""
    lines = []
    for own in series.partition_by("device"):
        device, is_rate = own["device"][0], own["is_rate"][0]
        first, *others = (
            Line(
                " ".join(filter(None, (device, link))),
                (times_ns.to_numpy() - origin_ns) / 1e9,
                levels.to_numpy(),
            )
            for link, times_ns, levels in zip(
                own["link"], own["time_ns"], own["level"], strict=True
            )
        )
        if others and device and is_rate and all(np.array_equal(first.xs, n.xs) for n in others):
            lines.append(Line(device, first.xs, sum((line.ys for line in others), first.ys)))
        else:
            lines += [first, *others]
    return lines


def _peak(line: Line) -> float:
    return float(np.fmax.reduce(np.abs(line.ys), initial=0))
