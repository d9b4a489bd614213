"""Blocks are printed here, for a terminal or for a log."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style as RichStyle

from linkgauge.orchestrator.model.text import plain
from linkgauge.orchestrator.present.blocks import Block, Style, Table, Text, warning

_LOG_WIDTH = 200
_GAP = "  "
_STYLES: dict[Style, RichStyle] = {
    "heading": RichStyle(bold=True),
    "code": RichStyle(bold=True),
    "aside": RichStyle(dim=True),
    "good": RichStyle(color="green"),
    "warning": RichStyle(color="yellow"),
    "bad": RichStyle(color="red"),
}


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup, and does not squeeze a log into 80 columns."""
    result = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not result.is_terminal:
        result.width = _LOG_WIDTH
    return result


def print_blocks(blocks: Iterable[Block], out: Console | None = None) -> None:
    """Print blocks to a console, which is standard output by default."""
    out = out or console()
    out.print(Segments(segments_of(blocks, out)), crop=False)


def segments_of(blocks: Iterable[Block], out: Console) -> list[Segment]:
    """Tables are laid out here, because rich's own take about a millisecond for each line."""
    segments: list[Segment] = []
    previous: Block | None = None
    for block in blocks:
        if previous and _needs_gap(previous, block):
            segments.append(Segment.line())
        for line in _table_lines(block, out) if isinstance(block, Table) else [block]:
            segments += Segment(plain(line.text), _STYLES.get(line.style)), Segment.line()
        previous = block
    return segments


def say(out: Console, text: str, style: Style = "plain") -> None:
    print_blocks([Text(text, style)], out)


def print_warnings(texts: Iterable[str]) -> None:
    print_blocks(map(warning, texts), console(stderr=True))


def _needs_gap(previous: Block, block: Block) -> bool:
    """Return whether a block starts something new, as a heading or the caption of a table does."""
    if isinstance(block, Table):
        return isinstance(previous, Table)
    follows_heading = isinstance(previous, Text) and previous.style == "heading"
    return block.style == "heading" or (block.text.endswith(":") and not follows_heading)


def _table_lines(table: Table, out: Console) -> Iterator[Text]:
    columns = [
        _padded([plain(" ".join(cell.split())) for cell in column], position in table.left)
        for position, column in enumerate(zip(table.headers, *table.lines, strict=True))
    ]
    rule = "-" if out.options.ascii_only else "─"
    for number, part in enumerate(_parts(table, columns, out.width)):
        header, *lines = map(_GAP.join, zip(*(columns[n] for n in part), strict=True))
        if number:
            yield Text("")
        if spans := _spans(table, columns, part, rule):
            yield Text(spans, "heading")
        yield Text(header.rstrip(), "heading")
        yield Text(rule * min(cell_len(header), out.width))
        yield from (Text(line.rstrip()) for line in lines)


def _spans(table: Table, columns: list[list[str]], part: list[int], rule: str) -> str:
    """Return the line of shared headings, each in the middle of a rule over its columns."""
    headings = []
    for heading, own in groupby(part if table.spans else (), table.spans.__getitem__):
        width = _width(columns, list(own))
        headings.append(f" {heading} ".center(width, rule) if heading else " " * width)
    return _GAP.join(headings).rstrip()


def _width(columns: list[list[str]], part: list[int]) -> int:
    return cell_len(_GAP.join(columns[position][0] for position in part))


def _padded(cells: Sequence[str], is_left: bool) -> list[str]:
    widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    widest = max(widths)
    pairs = ((cell, " " * (widest - width)) for cell, width in zip(cells, widths, strict=True))
    return [cell + room if is_left else room + cell for cell, room in pairs]


def _parts(table: Table, columns: list[list[str]], width: int) -> Iterator[list[int]]:
    """Split a table that is too wide into parts, each of which repeats what names a line.

    So no figure is cut or folded, and columns under one heading stay together. Words in the last
    column may run on instead.
    """
    spans = table.spans or [""] * len(columns)
    naming = list(range(next((n for n, heading in enumerate(spans) if heading), 1)))
    part = list(naming)
    for _, together in groupby(range(len(naming), len(columns)), lambda n: spans[n] or n):
        own = list(together)
        may_run_on = own == [len(columns) - 1] and own[0] in table.left
        if part != naming and _width(columns, part + own) > width and not may_run_on:
            yield part
            part = list(naming)
        part += own
    yield part
