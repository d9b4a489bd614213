"""Columns of Arrow as arrays of NumPy, for work on rows by the million."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def numbers_of(column: pa.ChunkedArray) -> Floats:
    return np.asarray(column.to_numpy(), np.float64)


def coded(column: pa.ChunkedArray) -> tuple[Indices, list[Any]]:
    """A code for each value, and what each code stands for. Some codes may be unused."""
    array = column.combine_chunks()
    array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    if len(array.dictionary) > len(array):  # a slice has the values of its whole file
        array = array.dictionary_decode().dictionary_encode()
    values = array.dictionary.to_pylist()
    indices = array.indices.fill_null(len(values)) if array.null_count else array.indices
    return indices.to_numpy().astype(np.int64), [*values, None]


def coded_texts(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], NDArray[np.object_]]:
    """As `coded`, in half the memory and with the texts as an array that the codes can index."""
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    whole = encoded.unify_dictionaries().combine_chunks()
    names = np.array([*whole.dictionary.to_pylist(), None], object)
    return whole.indices.fill_null(names.size - 1).to_numpy(), names


def among(column: pa.ChunkedArray, *wanted: object) -> Mask:
    codes, values = coded(column)
    return np.array([value in wanted for value in values])[codes]


def distinct(*keys: NDArray[Any]) -> tuple[Indices, Indices]:
    """Where each combination of keys first is, in order, and the number of each row's."""
    joint = np.zeros(keys[0].size, np.int64)
    for key in keys:
        if key.size and key.min() != key.max():
            # Renumbered, or the product of many keys would overflow.
            joint = joint if joint.max() < 1 << 30 else np.unique(joint, return_inverse=True)[1]
            joint = joint * (int(key.max()) - int(key.min()) + 1) + key - int(key.min())
    if not joint.any():
        return np.arange(min(1, joint.size)), joint
    _, firsts, numbers = np.unique(joint, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[numbers]


def with_later_columns(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """Those of the fields that came after the run was written are null."""
    present = set(table.column_names)
    for field in fields:
        if field.name not in present:
            table = table.append_column(field, pa.nulls(table.num_rows, field.type))
    return table


def positions_of_each(keys: NDArray[Any]) -> list[Indices]:
    """The positions of each key, by rising key."""
    order = np.argsort(keys, kind="stable")
    edges = np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1
    return np.split(order, edges) if keys.size else []
