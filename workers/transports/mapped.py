"""Runs ops for which one rank maps all the memory: within a rank, or between those of a node."""

from collections.abc import Mapping
from typing import Any

from linkgauge.workers.backends.base import Buffer, Work
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.lanes.base import Lane
from linkgauge.workers.protocol.messages import FlowReport
from linkgauge.workers.protocol.ops import Chase, Device, RoutedOp, Transfer
from linkgauge.workers.transports.base import Part, TaskContext, destination_fault
from linkgauge.workers.workloads import WORKLOADS


class MappedTransfer(Part):
    """Each end's own rank allocates, fills and verifies it. The executor's rank maps them all."""

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        self._original = routed.op
        op = routed.op.as_read if isinstance(routed.op, Chase) else routed.op
        assert isinstance(op, Transfer)
        self._op, self._context = op, context
        self._content = content = Content.of(routed.seed, len(op.sources), op.tuning.fill)
        self._ends = (*op.sources, *op.destinations)
        self._executes = context.owns(op.device)
        self._work: Work | None = None
        self._buffers: dict[int, Buffer] = {}
        for position, (device, kind) in enumerate(op.ends):
            if not context.owns(device):
                continue
            shared, offset_bytes = not self._executes, op.tuning.offset_bytes
            buffer = context.allocate(device, op.size_bytes, shared, kind, offset_bytes)
            if position < len(op.sources):
                buffer.fill(content.source(position))
            else:
                context.poisoned(buffer, content)
            self._buffers[position] = buffer
        self._staging = routed.staging
        if self._staging and self._executes:
            place, offset_bytes = self._staging.memory, op.tuning.offset_bytes
            stage = context.allocate(place, op.size_bytes, offset_bytes=offset_bytes)
            self._stage = context.poisoned(stage, content)

    def offer(self) -> dict[int, Any]:
        if self._executes:
            return {}
        return {position: buffer.export() for position, buffer in self._buffers.items()}

    def connect(self, offers: Mapping[int, Any]) -> Lane | None:
        if not self._executes:
            return None
        op, backends, borrowed = self._op, self._context.backends, self._context.borrowed
        buffers = [
            self._buffers.get(position) or self._attach(device, offers[device.rank][position])
            for position, device in enumerate(self._ends)
        ]
        sources, destinations = buffers[: len(op.sources)], buffers[len(op.sources) :]
        if isinstance(self._original, Chase):
            work = backends.gpu(op.device.index).chase(self._original, sources[0], borrowed)
        elif self._staging:
            from linkgauge.workers.backends.gpu.staged import staged_lane  # it needs CuPy

            work = Work(staged_lane(op, sources[0], self._stage, destinations[0], borrowed))
        else:
            work = backends[op.device].transfer(op, sources, destinations, self._content, borrowed)
        if work.poison:
            self._context.poisons.append(work.poison)
        self._work = work
        return work.lane

    def verify(self) -> str | None:
        if self._op.only_holds:
            return None
        faults = [
            destination_fault(buffer, self._ends[position], self._content)
            for position, buffer in self._buffers.items()
            if position >= len(self._op.sources)
        ]
        if self._work is not None:
            faults.append(self._work.verify())
        return "; ".join(filter(None, faults)) or None

    def _attach(self, device: Device, handle: Any) -> Buffer:
        op, backends = self._op, self._context.backends
        offset = op.tuning.offset_bytes
        backend = backends[op.device] if device.is_gpu else backends.host
        if self._staging:  # only the GPU that holds the memory can map it
            backend = backends.visible_gpu(self._staging.far_ordinal)
        whole = backend.attach(handle, offset + op.size_bytes)
        self._context.borrowed.callback(whole.close)
        return whole.view(offset, op.size_bytes) if offset else whole


class LocalWorkload(Part):
    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        prepare = WORKLOADS[type(routed.op)]
        self._work = prepare(routed.op, context.backends, routed.seed, context.owned)

    def connect(self, offers: Mapping[int, Any]) -> Lane:
        return self._work.lane

    def details(self) -> dict[str, Any] | None:
        return self._work.details

    def flow(self, iterations: int) -> FlowReport | None:
        lateness = self._work.lateness
        return FlowReport(is_host_bound=lateness.is_host_bound) if lateness else None

    def verify(self) -> str | None:
        return self._work.verify()


PARTS = {Transfer: MappedTransfer, Chase: MappedTransfer} | dict.fromkeys(WORKLOADS, LocalWorkload)
