"""Defines what building a Python workload gives."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Built:
    step: Callable[[], object]
    """This call does one step of the work. On a GPU it only queues that on the current stream."""
    verify: Callable[[], str | None] = lambda: None
    """This call says what is wrong with the last step's result, where the right one is known."""
