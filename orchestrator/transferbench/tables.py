"""Lay out figures, and the ruled tables that TransferBench has printed since version 1.66."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TypeVar

from linkgauge.orchestrator.transferbench.environment import Environment
from linkgauge.orchestrator.transferbench.measured import ScriptTest, extremes, total

K = TypeVar("K", bound=Hashable)
Row = Sequence[str] | None
"""A row of None is a rule."""


def figure(value: float | None, width: int = 1, decimals: int = 2, align: str = ">") -> str:
    return f"{'N/A' if value is None else f'{value:.{decimals}f}':{align}{width}}"


def aggregate_line(test: ScriptTest) -> str:
    return f"Aggregate bandwidth (CPU Timed): {figure(test.aggregate.gb_per_s, 1, 3)} GB/s\n"


def table(
    environment: Environment,
    rows: Iterable[Row],
    bars: Container[int],
    left: Container[int] = (),
    is_framed: bool = True,
) -> str:
    """A bar stands before each column in `bars`. The columns in `left` are aligned to the left."""
    rows = list(rows)
    filled = [row for row in rows if row is not None]
    if environment.is_csv:
        return "".join(",".join(cell.strip() for cell in row) + "\n" for row in filled)
    widths = [max(map(len, column)) for column in zip_longest(*filled, fillvalue="")]

    def line(cells: Iterable[str], marks: str) -> str:
        first, inner, last = list(marks if environment["SHOW_BORDERS"] else "   ")
        text = "".join(inner * (n in bars) + cell for n, cell in enumerate(cells))
        return (f"{first}{text}{last}" if is_framed else text).rstrip() + "\n"

    def rule(marks: str) -> str:
        dashes = ("-" * (width + 2) for width in widths)
        return line(dashes, marks) if environment["SHOW_BORDERS"] else ""

    def text_of(row: Sequence[str]) -> str:
        cells = enumerate(zip_longest(row, widths, fillvalue=""))
        return line((f" {c:{'<' if n in left else '>'}{w}} " for n, (c, w) in cells), "│││")

    body = "".join(rule("├┼┤") if row is None else text_of(row) for row in rows)
    return rule("┌┬┐") + body + rule("└┴┘")


def with_totals(
    rates: Mapping[tuple[K, K], float | None], sources: Sequence[K], destinations: Sequence[K]
) -> list[list[float | None]]:
    """Return a matrix, with a last row of totals. Each row ends with two more figures.

    Those are its total, and what it would carry if all its transfers were as slow as the slowest.
    A pair that is absent counts for nothing, and one that has no rate leaves its totals unknown.
    """
    rows = []
    for src in sources:
        own = [rates[src, dst] for dst in destinations if (src, dst) in rates]
        slowest = extremes(own)[0] if own else 0.0
        actual = None if slowest is None else slowest * len(own)
        rows.append([*(rates.get((src, dst)) for dst in destinations), total(own), actual])
    received = (total(rates.get((src, dst), 0.0) for src in sources) for dst in destinations)
    return [*rows, [*received, *(total(row[n] for row in rows) for n in (-2, -1))]]
