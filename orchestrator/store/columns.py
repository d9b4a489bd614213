"""Columns of Arrow as arrays of NumPy, for work on rows by the million."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def numbers_of(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(column.to_numpy(), np.float64)


def coded(column: pa.ChunkedArray) -> tuple[NDArray[np.int64], list[Any]]:
    """A code for each value, and what each code stands for. Some codes may be unused."""
    array = column.combine_chunks()
    array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    if len(array.dictionary) > len(array):  # a slice has the values of its whole file
        array = array.dictionary_decode().dictionary_encode()
    values = array.dictionary.to_pylist()
    indices = array.indices.fill_null(len(values)) if array.null_count else array.indices
    return indices.to_numpy().astype(np.int64), [*values, None]


def among(column: pa.ChunkedArray, *wanted: object) -> NDArray[np.bool_]:
    codes, values = coded(column)
    return np.array([value in wanted for value in values])[codes]


def distinct(*keys: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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
