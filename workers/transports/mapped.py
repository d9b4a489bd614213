"""Ops whose executor addresses all their memory itself: within a rank, or over `ipc` and `shm`."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from linkgauge.workers.backends.base import Buffer, Work
from linkgauge.workers.content import Content
from linkgauge.workers.lanes.base import Lane
from linkgauge.workers.ops import Gemm, RoutedOp, Transfer
from linkgauge.workers.transports.base import Context, destination_fault


class MappedTransfer:
    """Each end's own rank allocates, fills and verifies it. The executor's rank maps them all."""

    def __init__(self, routed: RoutedOp, context: Context) -> None:
        assert isinstance(routed.op, Transfer)
        self._op = op = routed.op
        self._context = context
        self._content = Content.of(routed.seed, len(op.sources))
        self._ends = (*op.sources, *op.destinations)
        self._executes = context.owns(op.device)
        self._work: Work | None = None
        self._buffers: dict[int, Buffer] = {}
        shared = not self._executes
        for position, device in enumerate(self._ends):
            if not context.owns(device):
                continue
            if position < len(op.sources):
                content = self._content.source(position)
                self._buffers[position] = context.source(device, op.size_bytes, content, shared)
            else:
                self._buffers[position] = context.destination(device, op.size_bytes, shared)

    def offer(self) -> dict[int, Any]:
        if self._executes:
            return {}
        return {position: buffer.export() for position, buffer in self._buffers.items()}

    def connect(self, offers: Mapping[int, Any]) -> Lane | None:
        if not self._executes:
            return None
        op, backends, borrowed = self._op, self._context.backends, self._context.borrowed
        buffers = []
        for position, device in enumerate(self._ends):
            buffer = self._buffers.get(position)
            if buffer is None:
                backend = backends[op.device] if device.is_gpu else backends.host
                attached = backend.attach(offers[device.rank][position], op.size_bytes)
                buffer = borrowed.enter_context(closing(attached))
            buffers.append(buffer)
        sources, destinations = buffers[: len(op.sources)], buffers[len(op.sources) :]
        self._work = backends[op.device].transfer(
            op, sources, destinations, self._content, borrowed
        )
        return self._work.lane

    def verify(self) -> str | None:
        faults = [
            destination_fault(buffer, self._ends[position], self._content)
            for position, buffer in self._buffers.items()
            if position >= len(self._op.sources)
        ]
        if self._work is not None and self._work.verify is not None:
            faults.append(self._work.verify())
        return "; ".join(filter(None, faults)) or None


class LocalGemm:
    """A GEMM stays on its device."""

    def __init__(self, routed: RoutedOp, context: Context) -> None:
        assert isinstance(routed.op, Gemm)
        self._work = context.backends[routed.op.device].gemm(routed.op, routed.seed, context.owned)

    def offer(self) -> None:
        return None

    def connect(self, offers: Mapping[int, Any]) -> Lane:
        return self._work.lane

    def verify(self) -> str | None:
        return self._work.verify() if self._work.verify else None


PARTS = {Transfer: MappedTransfer, Gemm: LocalGemm}
