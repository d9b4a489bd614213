"""This says why a workload slows down, and how that depends on the rate of its traffic."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import format_number
from linkgauge.orchestrator.present.blocks import Text
from linkgauge.orchestrator.present.charts import MAX_LINES, Bar, BarChart, Line, LineChart
from linkgauge.orchestrator.results.intervals import Estimate
from linkgauge.orchestrator.results.studies import Setting

_CAUSES = {
    "lost_to_sms": "lost SMs",
    "lost_to_memory": "the memory system",
    "lost_to_clock": "the clock",
    "unexplained": "unexplained",
}


def cause_blocks(settings: Sequence[Setting]) -> Iterator[Text]:
    """Give each study that was explained a sentence."""
    if explained := [setting for setting in settings if setting.causes]:
        yield Text("Why the workload slows down, with 95% intervals", "heading")
        yield from (Text(f"{setting.title}: {_sentence(setting)}") for setting in explained)


def _sentence(setting: Setting) -> str:
    assert setting.workload
    whole = setting.workload
    longer = Estimate(*(each - 1 for each in (whole.mean, whole.low, whole.high) if each))
    names = _CAUSES if setting.is_on_gpus else _CAUSES | {"lost_to_sms": "lost cores"}
    *parts, (_, left) = setting.causes.items()
    known = ", ".join(f"{_percent(part)} from {names[cause]}" for cause, part in parts)
    text = (
        f"the {setting.name}'s time changes by {_percent(longer)} beside the traffic: {known}, "
        f"and {_percent(left)} is unexplained."
    )
    if setting.joules:
        alone, beside = map(format_number, setting.joules)
        text += f" The GPU uses {alone} J for a step alone, and {beside} J together."
    return text


def _percent(part: Estimate) -> str:
    if part.low is None or part.high is None:
        return f"{part.mean:+.1%}"
    if part.high - part.low > 1:
        return f"{part.mean:+.0%} (the repeats disagree)"
    return f"{part.mean:+.1%} (±{100 * (part.high - part.low) / 2:.1f})"


def cause_charts(settings: Sequence[Setting]) -> Iterator[BarChart]:
    if not (explained := [setting for setting in settings if setting.causes]):
        return
    yield BarChart(
        "The workload's slowdown by cause",
        "The parts of a line add up to how much longer the workload takes. A part below 0 gives "
        "time back, as a clock does that rises. Whiskers are 95% intervals.",
        [setting.title for setting in explained],
        {
            f"{name} (%)": [_bar(setting.causes.get(cause)) for setting in explained]
            for cause, name in _CAUSES.items()
        },
    )


def _bar(part: Estimate | None) -> Bar:
    if part is None:
        return Bar(label="not measured")
    whisker = None if part.low is None or part.high is None else (100 * part.low, 100 * part.high)
    return Bar(100 * part.mean, whisker, label=f"{part.mean:+.1%}")


def rate_charts(settings: Sequence[Setting]) -> Iterator[LineChart]:
    """Draw a line through the settings that differ only in the rate of their traffic."""
    measured = (each for each in settings if each.workload and each.traffic_gb_per_s is not None)
    alike = grouped(measured, lambda each: each.curve).values()
    curves = [own for own in alike if len({each.work for each in own}) > 1]
    if lines := [_line(own) for own in curves[:MAX_LINES]]:
        yield LineChart(
            "The workload's slowdown against the rate of its traffic",
            "The rate is what each transfer reached beside the workload. At 0 the traffic only "
            "holds its SMs or cores. Bands are 95% intervals.",
            "rate of a transfer (GB/s)",
            "time beside traffic / alone",
            lines,
        )


def _line(settings: Sequence[Setting]) -> Line:
    points = sorted(
        (each.traffic_gb_per_s, own.mean, *(own.interval or (own.mean, own.mean)))
        for each in settings
        if (own := each.workload)
    )
    rates, means, lows, highs = np.array(points).T
    name = re.sub(r" rate=.*?(?= \w+=| #|$)", "", settings[0].title)
    return Line(name, rates, means, (lows, highs))
