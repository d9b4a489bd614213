"""The headline gives each test or sweep one line that says what it found."""

from collections.abc import Iterator, Mapping, Sequence

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.units import format_rate
from linkgauge.orchestrator.present.blocks import Block, and_more, filled_table
from linkgauge.orchestrator.present.tables import Tables
from linkgauge.orchestrator.present.tables.cells import (
    at_fault,
    is_between_hosts,
    is_cached,
    name_of,
    span,
)
from linkgauge.orchestrator.results.metrics import GEMM_RATE
from linkgauge.orchestrator.results.query import RecordedTest, of_tests
from linkgauge.orchestrator.results.spreads import CURVE_LAYOUTS, Spread
from linkgauge.orchestrator.results.studies import Setting, name_of_side

_MAX_LINES = 40


def headline(
    tables: Tables, sweeps: Sequence[Sequence[RecordedTest]], settings: Mapping[int, list[Setting]]
) -> Iterator[Block]:
    lines = []
    for tests in sweeps[:_MAX_LINES]:
        if tests[0].traits.is_study:
            own = [setting for test in tests for setting in settings[test.index]]
            rates = "" if any(setting.traffic for setting in own) else _gemm_rates(tables, tests)
            found = "; ".join(filter(None, (rates, _slowdowns(own))))
        else:
            found = _figures(tables, tests)
        result = "; ".join(filter(None, (found, tables.problems(tests))))
        lines.append({"test": tests[0].name if tests[1:] else tests[0].title, "result": result})
    yield from filled_table(lines, left=("result",))
    yield from and_more(len(sweeps) - _MAX_LINES, "more test", ", below")


def _figures(tables: Tables, tests: Sequence[RecordedTest]) -> str:
    """Describe one test, or the best point of a sweep among those that no cache served."""
    points = [(spread, test) for test in tests for spread in tables.spreads.get(test.index, ())]
    if not points:
        return ""
    alike = (point for point in points if point[0].metric == points[0][0].metric)
    spread, test = max(alike, key=lambda point: (not is_cached(point[0].slowest), _speed(*point)))
    row, metric = spread.slowest, spread.metric
    text = metric.format(spread.median, is_between_hosts(row))
    text = f"median {text}" if spread.count > 1 else text
    if test.traits.layout == "collective" and row["bus_gb_per_s"]:
        text = f"bus bandwidth {format_rate(row['bus_gb_per_s'], tables.crosses_network(test))}"
        text += " for the slowest pair" * test.traits.in_rounds
    elif test.traits.layout in CURVE_LAYOUTS:
        text += ", with each link at its best" if spread.count > 1 else " at best"
    elif spread.count > 1:
        name = name_of(row, tables.has_several_hosts)
        text += f", slowest {metric.format(row['value'])} for {name}{at_fault(row)}"
    text += ", from the cache" * is_cached(row)
    return f"best at {test.sweep}: {text}" if tests[1:] else text


def _speed(spread: Spread, test: RecordedTest) -> float:
    bus = spread.slowest["bus_gb_per_s"] if test.traits.layout == "collective" else None
    return bus or spread.metric.speed(spread.median)


def _gemm_rates(tables: Tables, tests: Sequence[RecordedTest]) -> str:
    """A study that has no traffic may be run for its workload's rates."""
    rows = tables.results.select("op", "tflop_per_s", where=of_tests(tests))
    rates = rows["tflop_per_s"].drop_nulls()
    if rates.is_empty() or rows["op"].n_unique() > 1:
        return ""
    name = name_of_side({"op": rows["op"][0], "role": "workload"})
    return f"{name} {span(rates, GEMM_RATE.format)}"


def _slowdowns(settings: Sequence[Setting]) -> str:
    sides = {
        **{
            name: [s.workload for s in own]
            for name, own in grouped(settings, lambda s: s.name).items()
        },
        "its p99": [s.tail for s in settings],
        "traffic": [s.traffic for s in settings],
    }
    parts = []
    for name, slowdowns in sides.items():
        if known := list(filter(None, slowdowns)):
            figure = "{:.1f}" if any(slowdown.is_rough for slowdown in known) else "{:.2f}"
            parts.append(f"{name} {span((each.mean for each in known), figure.format)}x")
    if not parts:
        return "no slowdown could be measured"
    return f"slowdown side by side: {', '.join(parts)}"
