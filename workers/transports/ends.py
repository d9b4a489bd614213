"""Allocates the buffers of a pair that a network joins, and checks what they hold afterwards."""

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.protocol.ops import Device, PingPong, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports.base import Part, TaskContext, destination_fault


class PairPart(Part):
    """A transfer or a ping-pong has buffers at both ends. Those of the other rank are None."""

    def __init__(self, routed: RoutedOp, context: TaskContext, skip: Device | None = None) -> None:
        """Allocate this rank's buffers, except on `skip`, which gets its own through `adopt`."""
        op = routed.op
        assert isinstance(op, Transfer | PingPong)
        self._op, self._context = op, context
        # A network cannot write without reading, so a write sends its constant from a buffer.
        is_write = isinstance(op, Transfer) and op.mode == "write"
        fill = op.tuning.fill if isinstance(op, Transfer) else b""
        self._content = Content.of(routed.seed, 0 if is_write else 1, fill)
        self.source: Buffer | None = None
        self.destination: Buffer | None = None
        self.echo: Buffer | None = None
        """A ping-pong's message comes back into this buffer."""
        if context.owns(op.src) and op.src != skip:
            self.source = self.allocate(op.src, is_source=True)
            self.source.fill(self._content)
            if isinstance(op, PingPong):
                self.echo = context.poisoned(self.allocate(op.src, is_source=False), self._content)
        if context.owns(op.dst) and op.dst != skip:
            buffer = self.allocate(op.dst, is_source=False)
            self.destination = context.poisoned(buffer, self._content)

    def allocate(self, device: Device, is_source: bool) -> Buffer:
        return self._context.allocate(device, self._op.size_bytes)

    def adopt(self, device: Device, buffer: Buffer) -> None:
        """Use memory that a library allocated."""
        if device == self._op.src:
            buffer.fill(self._content)
            self.source = buffer
        else:
            self.destination = self._context.poisoned(buffer, self._content)

    def verify(self) -> str | None:
        held = ((self.destination, self._op.dst), (self.echo, self._op.src))
        faults = (destination_fault(buffer, end, self._content) for buffer, end in held if buffer)
        return next(filter(None, faults), None)
