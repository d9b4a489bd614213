"""These tables and charts compare the settings of contention studies, and show the L2 in one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from linkgauge.orchestrator.model.conditions import UNPLANNED
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import format_number, format_seconds
from linkgauge.orchestrator.present.blocks import Block, Table, Text, and_more, filled_table
from linkgauge.orchestrator.present.causes import cause_blocks, cause_charts, rate_charts
from linkgauge.orchestrator.present.charts import Bar, BarChart, LineChart
from linkgauge.orchestrator.present.counters import SEE_ALL, l2_cells
from linkgauge.orchestrator.present.tuning import tuning_blocks
from linkgauge.orchestrator.results.counters.steps import CounterSummary, by_step
from linkgauge.orchestrator.results.studies import (
    Setting,
    Slowdown,
    has_mean_power,
    mean_of,
    name_of_side,
)
from linkgauge.orchestrator.store.schema import Row

_MAX_L2_TABLES = 2
_TIE_RATIO = 1.02
_MAX_SETTINGS = 40
_LAUNCH_COLUMNS = (
    "The speed-up is against one job after the other. It is ideal if neither slows the other."
)


def contention_charts(settings: Sequence[Setting]) -> Iterator[BarChart | LineChart | Text]:
    if not (measured := [setting for setting in settings if setting.workload or setting.traffic]):
        return
    if len(shown := measured[:_MAX_SETTINGS]) < len(measured):
        yield Text(f"The plots have the first {len(shown)} of {len(measured)} settings.")
    name = _common_name(shown)
    yield BarChart(
        f"Slowdown of the {name} and of traffic when they run together",
        "1 is no slowdown. Whiskers and brackets are 95% intervals, which take two repeats or "
        "more. Where a setting has several ops or hosts, this is the worst.",
        [setting.title for setting in shown],
        {
            f"{name}'s time beside traffic / alone": [_slowdown(s.workload) for s in shown],
            f"traffic's time beside the {name} / alone": [_slowdown(s.traffic) for s in shown],
        },
        baseline=1,
    )
    yield from rate_charts(shown)
    yield from cause_charts(shown)
    if timed := [(setting.title, setting.together) for setting in shown if setting.together]:
        yield BarChart(
            "Speed-up from launching both together",
            "A bar is the measured speed-up. Below 1, the jobs finish sooner one after the other.",
            [title for title, _ in timed],
            {"time one after the other / time together": [_speedup(row) for _, row in timed]},
            baseline=1,
        )


def _common_name(settings: Sequence[Setting]) -> str:
    name, *others = {setting.name for setting in settings}
    return "workload" if others else name


def _slowdown(slowdown: Slowdown | None) -> Bar:
    if slowdown is None:
        return Bar(label="not measured")
    mean, low, high = slowdown.mean, slowdown.low, slowdown.high
    if low is None or high is None:
        return Bar(mean, label=f"{mean:.2f}")
    return Bar(mean, (low, high), label=f"{mean:.2f} ({low:.2f}-{high:.2f})")


def _speedup(row: Row) -> Bar:
    reached, ideal = row["speedup"], row["ideal_speedup"]
    marks = {"ideal: neither is slowed": ideal}
    return Bar(reached, marks=marks, label=f"{reached:.2f} of {ideal:.2f}")


def l2_blocks(summary: CounterSummary, test: Sequence[Row], whole: bool = False) -> Iterator[Block]:
    """Give each condition a column. Only a study's first repeat is profiled."""
    by_gpu: dict[tuple[str, str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for rows in by_step(r for r in test if r["repeat"] == 0 and r["condition"] not in UNPLANNED):
        side = name_of_side(rows[0])
        label = f"{side} alone" if rows[0]["condition"] == "alone" else f"both, timing {side}"
        for gpu in (gpu for gpu in summary.step(rows).gpus if gpu.l2):
            hertz = mean_of((r for r in rows if r["executor_device"] == gpu.device), "sm_clock_hz")
            by_gpu[rows[0]["study_id"], gpu.host, gpu.device][label] = l2_cells(gpu.l2) | {
                "SM clock, MHz": format_number(hertz and hertz / 1e6),
                "power, W": format_number(gpu.mean_power_w if has_mean_power(rows) else None),
            }
    shown = list(by_gpu.items())[: None if whole else _MAX_L2_TABLES]
    for (_, host, device), columns in shown:
        labels = sorted(columns, key=lambda label: label.startswith("both"))
        lines = [[name, *(columns[label][name] for label in labels)] for name in columns[labels[0]]]
        headers = [f"{device} of {host}, GB/s r/w", *labels]
        yield Table(headers, [line for line in lines if set(line[1:]) != {"-"}])
    yield from and_more(len(by_gpu) - len(shown), "more table", SEE_ALL)


def study_blocks(settings: Sequence[Setting]) -> Iterator[Block]:
    """Say what the traffic costs, why, and what to set."""
    yield from choice_blocks(settings)
    yield from cause_blocks(settings)
    for setting in settings:
        yield from tuning_blocks(setting)


def choice_blocks(settings: Sequence[Setting]) -> Iterator[Block]:
    """Give each setting a line, and name the best of those that do the same work."""
    if not (choices := grouped(settings, lambda setting: setting.work).values()):
        return
    slowdowns = [side for s in settings for side in (s.workload, s.traffic) if side]
    intervals = " with their 95% intervals" * any(slowdown.interval for slowdown in slowdowns)
    launches = ", and one launch of both" * any(setting.together for setting in settings)
    yield Text(f"Contention: slowdowns{intervals}{launches}", "heading")
    name = _common_name(settings)
    yield from filled_table(_line(each, alike, name) for alike in choices for each in alike)
    if launches:
        yield Text(_LAUNCH_COLUMNS, "aside")
    if any(slowdown.is_rough for slowdown in slowdowns):
        yield Text("about: the repeats differ too much for an interval. Run more of them.", "aside")
    if contested := [alike for alike in choices if alike[1:]]:
        yield Text("* No other setting of the same two jobs has less of both slowdowns.", "aside")
    for alike in contested:
        if ranking := sorted((s.together["span_seconds"], s.title) for s in alike if s.together):
            (seconds, best), *others = ranking
            among = f", of the {len(ranking)} like it" if contested[1:] else ""
            text = f"Finishes both jobs soonest{among}: {best}, in {format_seconds(seconds)}."
            if close := [title for later, title in others if later <= _TIE_RATIO * seconds]:
                text += f" Within 2% of it: {'; '.join(close)}."
            yield Text(text)


def _line(setting: Setting, alike: Sequence[Setting], name: str) -> dict[str, str]:
    line = {
        "setting": setting.title + (" *" if alike[1:] and setting.is_unbeaten(alike) else ""),
        name: str(setting.workload or "-"),
        "its p99": str(setting.tail or "-"),
        "traffic": str(setting.traffic or "-"),
    }
    if (row := setting.together) is None:
        return line
    share = setting.share_of_ideal
    return line | {
        "both take": format_seconds(row["span_seconds"]),
        "speed-up": f"{row['speedup']:.2f}",
        "ideal": f"{row['ideal_speedup']:.2f}",
        "reached": "-" if share is None else f"{share:.0%}" if share else "none",
    }
