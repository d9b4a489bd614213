"""Line charts, dot charts and timelines are drawn here."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from linkgauge.orchestrator.model.units import format_size
from linkgauge.orchestrator.present.charts import DotChart, LineChart, Timeline, Values
from linkgauge.orchestrator.present.svg import canvas

_MARKERS = "osD^vPX*"
_MAX_MARKERS_ON_A_LINE = 40
_BINS = 400
"""A timeline is thinned to about one value for each pixel."""
_SHADES = ("#edf0f4", "#d3dae3")
_LETTERS_ACROSS = 125


def draw_lines(chart: LineChart) -> Figure:
    figure = canvas.new_figure(3.8)
    axes = figure.subplots(subplot_kw={"xlabel": chart.x_title, "ylabel": chart.y_title})
    handles = []
    for line, colour, marker in zip(chart.lines, canvas.COLOURS, _MARKERS, strict=False):
        has_markers = len(line.xs) <= _MAX_MARKERS_ON_A_LINE
        handles += axes.plot(line.xs, line.ys, c=colour, marker=marker if has_markers else None)
        if line.band:
            axes.fill_between(line.xs, *line.band, color=colour, alpha=0.15, linewidth=0)
    xs = sorted({int(x) for line in chart.lines for x in line.xs})
    if chart.x_is_bytes or xs[-1] > 4 * len(xs) * xs[0] > 0:
        axes.set_xscale("log", base=2)
        ticks = [xs[0]]
        for x in xs:
            if x / ticks[-1] >= (xs[-1] / xs[0]) ** 0.09:
                ticks.append(x)
        axes.set_xticks(ticks, list(map(format_size if chart.x_is_bytes else str, ticks)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=xs[-1] > 1))
    if chart.y_is_log:
        axes.set_yscale("log")
        canvas.plain_log_ticks(axes.yaxis, axes.dataLim.ymax / axes.dataLim.ymin)
    else:
        axes.set_ylim(0, axes.dataLim.ymax * 1.08)
    axes.grid()
    names = [canvas.label(line.name, 36) for line in chart.lines]
    figure.legend(handles, names, loc="outside right center")
    return figure


def draw_dots(chart: DotChart) -> Figure:
    figure = canvas.new_figure(3.6)
    axes = figure.subplots()
    for line, colour, marker in zip(chart.lines, canvas.COLOURS, "ox+", strict=False):
        axes.plot(line.xs, line.ys, marker, color=colour, label=line.name, ms=4, mew=0.8)
    canvas.name_ticks(axes.xaxis, chart.categories)
    axes.set(ylabel=chart.y_title, ylim=(0, axes.dataLim.ymax * 1.08))
    axes.grid(axis="y")
    figure.legend(loc="outside right center")
    return figure


def draw_timeline(chart: Timeline) -> Figure:
    lines = [line for panel in chart.panels.values() for line in panel]
    first_s = min(line.xs[0] for line in lines)
    last_s = max(first_s + 1e-6, *(line.xs[-1] for line in lines))
    figure = canvas.new_figure(1 + 0.85 * len(chart.panels))
    panels = figure.subplots(len(chart.panels), sharex=True, squeeze=False)[:, 0]
    names = sorted({line.name for line in lines})
    handles = {}
    for axes, ((name, unit), own) in zip(panels, chart.panels.items(), strict=True):
        for line in own:
            turn, colour = divmod(names.index(line.name), len(canvas.COLOURS))
            style = ("-", "--", ":")[turn % 3]
            points = envelope(line.xs, line.ys, (last_s - first_s) / _BINS)
            (handles[line.name],) = axes.plot(*points, style, c=canvas.COLOURS[colour], lw=1)
        text = canvas.label(name, 28) + (f"\n({canvas.label(unit, 20)})" if unit else "")
        axes.set_ylabel(text, rotation=0, ha="right", va="center", size=8.5)
        axes.tick_params(labelsize=8)
        axes.locator_params(axis="y", nbins=3)
        _shade(axes, chart)
    figure.align_ylabels()
    panels[-1].set(xlabel=chart.x_title, xlim=(first_s, last_s))
    _write_headings(panels[0], chart)
    if shown := [name for name in names if name]:
        labels = [canvas.label(name, 24) for name in shown]
        figure.legend([handles[n] for n in shown], labels, loc="outside lower center", ncols=6)
    return figure


def envelope(seconds: Values, values: Values, bin_s: float) -> tuple[Values, Values]:
    """Return the least and the most of each bin, so that no spike is lost. A gap stays a gap."""
    longest_s = max(2 * bin_s, 10 * float(np.median(np.diff(seconds))))
    if seconds.size > 2 * _BINS:
        firsts = np.flatnonzero(np.diff(seconds // bin_s, prepend=np.nan))
        ends = [extreme.reduceat(values, firsts) for extreme in (np.fmin, np.fmax)]
        # The pair follows the signal, or every fall would be drawn as a saw tooth.
        is_falling = values[firsts] > values[np.append(firsts[1:], values.size) - 1]
        pairs = np.where(is_falling, ends[::-1], ends)
        seconds, values = np.repeat(seconds[firsts], 2), pairs.T.ravel()
    gaps = np.flatnonzero(np.diff(seconds) > longest_s) + 1
    return np.insert(seconds, gaps, np.nan), np.insert(values, gaps, np.nan)


def _shade(axes: Axes, chart: Timeline) -> None:
    limits, transform = axes.get_ylim(), axes.get_xaxis_transform()
    for is_dark, shade in enumerate(_SHADES):
        if spans := [(start, end - start) for start, end, dark in chart.shaded if dark == is_dark]:
            axes.broken_barh(spans, (0, 1), transform=transform, color=shade, lw=0.3, zorder=0)
    axes.set_ylim(limits)


def _write_headings(axes: Axes, chart: Timeline) -> None:
    first_s, last_s = axes.get_xlim()
    ends = [*(start for start, _ in chart.headings[1:]), last_s]
    for (start, heading), end in zip(chart.headings, ends, strict=False):
        room = int(_LETTERS_ACROSS * (min(end, last_s) - start) / (last_s - first_s))
        if room >= 6 and start >= first_s:
            text = "\n".join(canvas.label(part, room) for part in heading.split(" ", 1))
            transform = axes.get_xaxis_transform()
            axes.text(start, 1.06, text, transform=transform, size=7.5, va="bottom")
