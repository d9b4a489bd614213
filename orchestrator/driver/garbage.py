"""Keeps Python's search for cycles from taking a quarter of a large run's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_SEARCHES = 500_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """A step makes dozens of objects for each rank, and frees them all without any search."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
    try:
        yield
    finally:
        gc.set_threshold(*before)
