"""What a rank does for one op."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.content import Content
from linkgauge.workers.lanes.base import Lane
from linkgauge.workers.ops import Device

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """What the parts of one task share."""

    backends: Backends
    secret: bytes
    abandoned: threading.Event
    """Set once the agent has given up on this worker. Only one that cannot be killed needs it."""
    owned: ExitStack = field(default_factory=ExitStack)
    """Closed last, once no other rank uses it."""
    borrowed: ExitStack = field(default_factory=ExitStack)
    """Closed straight after verifying."""
    _singles: dict[object, Any] = field(default_factory=dict)

    def single(self, make: Callable[["Context"], T]) -> T:
        """The task's one object of this kind."""
        if make not in self._singles:
            self._singles[make] = make(self)
        return cast(T, self._singles[make])

    def owns(self, device: Device) -> bool:
        return device.rank == self.backends.rank

    def source(self, device: Device, size: int, content: Content, shared: bool = False) -> Buffer:
        buffer = self.owned.enter_context(closing(self.backends[device].allocate(size, shared)))
        buffer.fill(content)
        return buffer

    def destination(self, device: Device, size: int, shared: bool = False) -> Buffer:
        buffer = self.owned.enter_context(closing(self.backends[device].allocate(size, shared)))
        buffer.poison()
        return buffer


class Part(Protocol):
    """A rank's part in an op. Creating it allocates, and must not wait for another rank."""

    def offer(self) -> Any:
        """What the op's other ranks need from this one, if anything."""

    def connect(self, offers: Mapping[int, Any]) -> Lane | None:
        """Take up the other ranks' offers. A rank that only lends memory or answers has no lane."""

    def verify(self) -> str | None:
        """Describe what is wrong with the results that this rank holds."""


def destination_fault(buffer: Buffer, device: Device, content: Content) -> str | None:
    offset = buffer.first_mismatch(content)
    if offset is None:
        return None
    return f"wrong data in {device} at byte offset {offset} of {buffer.size_bytes}"
