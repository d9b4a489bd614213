"""One test's rows of `results/`, which may be too many to hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from linkgauge.orchestrator.store.columns import numbers_of
from linkgauge.orchestrator.store.schema import SCHEMAS

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Piece:
    part: Path
    first: int
    count: int


@dataclass(frozen=True)
class StoredTest:
    index: int
    pieces: Sequence[Piece]
    read: Callable[[Path, tuple[str, ...]], pa.Table]

    def __len__(self) -> int:
        return sum(piece.count for piece in self.pieces)

    def tables(self, *columns: str) -> Iterator[pa.Table]:
        """A file at a time. Text may be dictionary-encoded."""
        for piece in self.pieces:
            yield self.read(piece.part, columns).slice(piece.first, piece.count)

    def numbers(self, column: str) -> NDArray[np.float64]:
        """Nulls become NaN."""
        return np.concatenate([numbers_of(table[column]) for table in self.tables(column)])

    def rows(self, positions: NDArray[np.int64] | None = None) -> list[dict[str, Any]]:
        """All of them, or those at these positions in the order given."""
        wanted = np.arange(len(self)) if positions is None else positions
        order = np.argsort(wanted)
        ordered, first = wanted[order], 0
        rows: list[dict[str, Any]] = []
        for piece in self.pieces:
            own = ordered[(ordered >= first) & (ordered < first + piece.count)]
            if own.size:
                table = self.read(piece.part, tuple(SCHEMAS["results"].names))
                table = table.take(own - first + piece.first).cast(SCHEMAS["results"])
                for batch in table.to_batches(_ROWS_AT_ONCE):
                    rows += batch.to_pylist()
            first += piece.count
        return [rows[place] for place in np.argsort(order).tolist()]
