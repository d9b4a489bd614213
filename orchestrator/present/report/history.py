"""`linkgauge report` of several runs plots each component against time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from linkgauge.orchestrator.judge.findings import some_of
from linkgauge.orchestrator.judge.history.faults import Fault
from linkgauge.orchestrator.judge.history.setups import changed, in_words
from linkgauge.orchestrator.judge.history.slowdowns import Cause, Slowdown, component_of
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.judge.history.tracks import Logs, Tracks, quantiles
from linkgauge.orchestrator.judge.history.verdict import History
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Table, and_more
from linkgauge.orchestrator.present.charts import MAX_LINES, HistoryChart, Line, Values
from linkgauge.orchestrator.present.history import history_line, span_of
from linkgauge.orchestrator.present.report.page import Folded, Item, Page, render
from linkgauge.orchestrator.store.files import derived_file

_MAX_CHARTS = 16
_MAX_NAMED = MAX_LINES - 1
"""One colour is the fleet's."""
_MAX_CHANGES = 4
_MAX_RUNS_UNFOLDED = 14
_FIRST_RUNS = 3
_BANDS = {"all": (0, 1), "middle 80%": (0.1, 0.9)}


def write_history(found: History, path: Path) -> None:
    with derived_file(path.parent, path, "an .html file") as file:
        file.write(render(page_of(found)).encode())


def page_of(found: History) -> Page:
    is_short = len(found.runs) <= _MAX_RUNS_UNFOLDED
    sections: dict[str, list[Item]] = {
        "Speeds": list(_speeds(found)),
        "Faults that check found": list(_faults(found)),
        "Runs": [Folded("Each run, and what changed before it", [_runs(found.runs)], is_short)],
    }
    plans = ", ".join(dict.fromkeys(run.facts["plan"] for run in found.runs))
    return Page(
        f"History of {plans}",
        [counted(len(found.runs), "run"), span_of(found)],
        history_line(found),
        found.verdict,
        {title: items for title, items in sections.items() if items},
    )


def _speeds(found: History) -> Iterator[Item]:
    """The work that shows a finding comes first, and then that with the most components."""
    pairs = ((cause, each) for cause in found.judged.causes for each in _shown(cause))
    named = grouped(pairs, lambda pair: pair[1].tracks)
    every = [tracks for tracks in found.judged.falls if tracks.runs[1:]]
    every.sort(key=lambda tracks: (tracks not in named, -tracks.logs.size))
    yield from (_chart(tracks, named.get(tracks, [])) for tracks in every[:_MAX_CHARTS])
    yield from and_more(len(every) - _MAX_CHARTS, "more plot", " of other work, not drawn here")


def _shown(cause: Cause) -> list[Slowdown]:
    """A cause gets one line in each plot that shows it."""
    others = grouped(cause.slowdowns, lambda each: each.tracks)
    firsts = {tracks: own[0] for tracks, own in others.items()}
    return list((firsts | {cause.typical.tracks: cause.typical}).values())


def _chart(tracks: Tracks, named: Sequence[tuple[Cause, Slowdown]]) -> HistoryChart:
    times, shares = _times(tracks.runs), _shares(tracks.logs)
    worst = sorted((pair for pair in named if pair[0].component), key=lambda pair: -pair[1].loss)
    lines = [
        Line(_name(cause), times, shares[each.fall.row].astype(float))
        for cause, each in worst[:_MAX_NAMED]
    ]
    onsets = [times[each.fall.since] for _, each in worst[:_MAX_NAMED]]
    ends = tracks.things["host", "name", "far_name"].hash_rows().to_numpy()
    has_line = np.isin(ends, ends[[each.fall.row for _, each in worst[:_MAX_NAMED]]])
    others = shares[tracks.things["way"].is_null().to_numpy() & ~has_line].T
    fleet = [
        Line(name, times, _quantile(others, 0.5), (_quantile(others, low), _quantile(others, high)))
        for name, (low, high) in (_BANDS.items() if others.size else ())
    ]
    usual = tracks.metric.speed(float(np.exp(np.nanmedian(tracks.logs))))
    caption = "Each speed is a share of its own first runs, so that all start at 100%. "
    caption += f"The median is {tracks.metric.format(usual, tracks.sort == 'end')}."
    if fleet:
        caption += f" The bands hold {counted(others.shape[1], 'speed')} without a line."
    caption += " A dotted line marks the run in which a finding began." * bool(lines)
    return HistoryChart(_title(tracks), caption, "speed, %", fleet, lines, onsets)


def _times(runs: Sequence[Summary]) -> Values:
    return np.array([run.started.timestamp() for run in runs])


def _shares(logs: Logs) -> Logs:
    """A track starts from the median of its first few runs, or if it is short from its first."""
    is_first = np.cumsum(~np.isnan(logs), axis=1) <= min(_FIRST_RUNS, max(1, logs.shape[1] // 4))
    return np.asarray(
        100 * np.exp(logs - quantiles(np.where(is_first, logs, np.nan), 0.5)[:, None])
    )


def _quantile(values: Logs, share: float) -> Values:
    return quantiles(values, share).astype(float)


def _name(cause: Cause) -> str:
    assert cause.component
    return " ".join(filter(None, (cause.component.name, cause.component.direction)))


def _title(tracks: Tracks) -> str:
    things, first = tracks.things, tracks.things.row(0, named=True)
    component = component_of(first)
    if tracks.sort == "end":
        names = things["far_name"].unique()
        where = f"each {names[0]}" if len(names) == 1 and names[0] else "each end"
    elif component:
        where = str(component) + " and its like" * (len(things) > 1)
    else:
        where = "the hosts together"
    return f"{first['test']}: {tracks.metric.name.replace('_', ' ')} of {where}"


def _faults(found: History) -> Iterator[Item]:
    """Cables and switches show their speed only once they are slow, so they are plotted here."""
    faults = sorted(found.faults, key=lambda fault: not fault.is_there)
    rated = [
        f for f in faults if f.last[1].kind in ("cable", "switch") and f.last[1].unit == "GB/s"
    ]
    if shown := rated[:_MAX_NAMED]:
        times = _times(found.runs)
        lines = [Line(f.last[1].components[0], times, _of_class(f, found.runs)) for f in shown]
        onsets = [fault.onset[1].started.timestamp() for fault in shown]
        caption = "A run that cleared a cable or a switch counts as 100%."
        yield HistoryChart("Slow cables and switches", caption, "% of its class", [], lines, onsets)
    if faults:
        headers = ("component", "symptom", "first seen", "last seen", "runs", "times", "now")
        yield Table(headers, [_line_of(fault) for fault in faults], left=(0, 1, 2, 3, 6))


def _of_class(fault: Fault, runs: Sequence[Summary]) -> Values:
    """The runs that cleared it before its first finding are looked up here."""
    name, shares = fault.last[1].components[0], {}
    for run in runs[: runs.index(fault.seen[0][0])]:
        shares[run] = 100 if len(run.states.filter(name=name, state="cleared")) else np.nan
    for run, found in fault.seen:
        if not found:
            shares[run] = 100
        elif found.unit == "GB/s" and found.measured and found.expected:
            shares[run] = 100 * found.measured / found.expected
    return np.array([shares.get(run, np.nan) for run in runs], float)


def _line_of(fault: Fault) -> list[str]:
    run, finding = fault.last
    return [
        some_of(finding.components) or finding.kind,
        finding.symptom or "",
        fault.seen[0][0].when,
        run.when,
        f"{sum(own is not None for _, own in fault.seen)} of {len(fault.seen)}",
        str(len(fault.starts)),
        "faulty" if fault.is_there else "normal",
    ]


def _runs(runs: Sequence[Summary]) -> Table:
    lines, old = [], None
    for run in runs:
        hosts, new = run.hosts["host"], run.setup
        is_same = old is None or old.equals(new)
        words = () if old is None or is_same else in_words(changed(old, new, hosts.to_list()))
        changes: list[str] = list(islice(words, _MAX_CHANGES + 1))
        told = "; ".join(changes[:_MAX_CHANGES]) + "; and more" * bool(changes[_MAX_CHANGES:])
        counts = f"{len(hosts):,}", f"{len(run.findings):,}"
        lines.append([run.when, run.facts["plan"], *counts, told])
        old = new
    return Table(("run", "plan", "hosts", "findings", "changed"), lines[::-1], left=(0, 1, 4))
