"""A view is a sequence of these blocks, which a terminal or a page can show."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from linkgauge.orchestrator.model.units import counted

Style = Literal["plain", "heading", "aside", "code", "good", "warning", "bad"]


@dataclass(frozen=True)
class Text:
    text: str
    style: Style = "plain"


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    lines: Sequence[Sequence[str]]
    left: Sequence[int] = (0,)
    """These columns hold words and are aligned left. The others hold figures."""
    spans: Sequence[str] = ()
    """Each column may have a further heading above its own, which like neighbours share."""

    @property
    def shared_headings(self) -> list[tuple[str, int]]:
        """Return each heading of `spans` with the number of columns under it."""
        return [(heading, len(list(own))) for heading, own in groupby(self.spans)]


Block = Text | Table


def warning(text: str) -> Text:
    return Text(f"warning: {text}", "warning")


def and_more(count: int, noun: str, where: str = "") -> Iterator[Text]:
    """Say how many lines the table before lacks, if any, and `where` they can be seen."""
    if count > 0:
        yield Text(f"and {counted(count, noun)}{where}", "aside")


def filled_table(lines: Iterable[Mapping[str, str]], left: Collection[str] = ()) -> Iterator[Table]:
    """Yield a table of lines that map headers to cells, unless it would hold only their labels.

    Empty columns are left out. The first column and those in `left` hold words.
    """
    lines = list(lines)
    fullest_first = sorted(lines, key=len, reverse=True)
    named = dict.fromkeys(name for line in fullest_first for name in line)
    headers = [name for name in named if any(line.get(name, "") not in ("", "-") for line in lines)]
    if headers[1:]:
        cells = [[line.get(name, "-") for name in headers] for line in lines]
        yield Table(headers, cells, [n for n, name in enumerate(headers) if n == 0 or name in left])
