"""Rows of `results/` that are kept by column, since a dict for each costs more than its op."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import pyarrow as pa

from linkgauge.orchestrator.store.schema import SCHEMAS

Row = dict[str, Any]
Columns = dict[str, list[Any]]


class Rows(Sequence[Row]):
    """The dicts are made when one is first asked for. From then on, changes to them count."""

    def __init__(self, count: int, shared: Row, columns: Columns) -> None:
        self._count, self._shared, self._columns = count, shared, columns
        self._dicts: list[Row] | None = None

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, position: int) -> Row: ...

    @overload
    def __getitem__(self, position: slice) -> list[Row]: ...

    def __getitem__(self, position: int | slice) -> Row | list[Row]:
        return self._as_dicts()[position]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._as_dicts())

    def column(self, name: str) -> list[Any]:
        if self._dicts is not None:
            return [row.get(name) for row in self._dicts]
        return self._columns.get(name) or [self._shared.get(name)] * self._count

    def _as_dicts(self) -> list[Row]:
        if self._dicts is None:
            lines = zip(*self._columns.values(), strict=True)
            self._dicts = [self._shared | dict(zip(self._columns, v, strict=True)) for v in lines]
        return self._dicts


def table_of(
    steps: Sequence[Sequence[Mapping[str, Any]]], names: Iterable[str] = SCHEMAS["results"].names
) -> pa.Table:
    arrays = {}
    for name in names:
        values: list[Any] = []
        for rows in steps:
            values += rows.column(name) if type(rows) is Rows else [r.get(name) for r in rows]
        arrays[name] = pa.array(values, SCHEMAS["results"].field(name).type)
    return pa.table(arrays)
