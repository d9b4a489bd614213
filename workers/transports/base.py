"""What a rank does for one op."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol

from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.content import Content
from linkgauge.workers.lanes.base import Lane
from linkgauge.workers.ops import Device


@dataclass(frozen=True)
class Context:
    backends: Backends
    owned: ExitStack
    """Closed last, once no other rank uses it."""
    borrowed: ExitStack
    """Closed straight after verifying."""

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
        """Take up the other ranks' offers. A rank that only lends memory has no lane."""

    def verify(self) -> str | None:
        """Describe what is wrong with the results that this rank holds."""


def destination_fault(buffer: Buffer, device: Device, content: Content) -> str | None:
    offset = buffer.first_mismatch(content)
    if offset is None:
        return None
    return f"wrong data in {device} at byte offset {offset} of {buffer.size_bytes}"
