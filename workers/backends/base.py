"""Defines what a back end gives out: buffers, and work that is ready to run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from linkgauge.workers.kernels.content import POISON_BYTE, Content
from linkgauge.workers.lanes.base import Lane, Lateness


class Buffer(Protocol):
    address: int
    size_bytes: int

    def view(self, offset: int, size_bytes: int) -> "Buffer":
        """Return a part of the buffer, to fill or to check. Never close such a part."""

    def fill(self, content: Content) -> None: ...

    def poison(self, byte: int = POISON_BYTE) -> None: ...

    def first_mismatch(self, content: Content) -> int | None:
        """Return the offset of the first wrong byte, if there is one."""

    def export(self) -> Any:
        """Return a handle with which another process of this host can map the buffer."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Work:
    lane: Lane
    verify: Callable[[], str | None] = lambda: None
    """This call checks a result that no destination holds, and says what is wrong with it."""
    poison: Callable[[], None] | None = None
    """This call spoils that result, so that the next iteration has to make it again."""
    details: dict[str, Any] | None = None
    """This says how the work is launched."""
    lateness: Lateness | None = None


def checksum_fault(found: int, expected: int) -> str | None:
    if found == expected:
        return None
    return f"the data that was read sums to {found:#010x}, not {expected:#010x}"
