"""Runs transfers and ping-pongs over MPI, in the agent, which is the MPI rank."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mpi4py import MPI

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.backends.cpu.memory import HostBuffer
from linkgauge.workers.lanes.progress import ProgressThread, Routine
from linkgauge.workers.lanes.requests import RequestLane, until_complete
from linkgauge.workers.lanes.threads import Call, ThreadLane
from linkgauge.workers.protocol.messages import FlowReport
from linkgauge.workers.protocol.ops import Collective, Device, PingPong, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports.base import Part, TaskContext
from linkgauge.workers.transports.ends import PairPart
from linkgauge.workers.transports.mpi_calls import communicator_of, memory_of, tags, thread_lane
from linkgauge.workers.transports.mpi_collectives import MpiCollective
from linkgauge.workers.transports.mpi_library import data_communicator
from linkgauge.workers.transports.traffic import HostMeter

_PIECE_BYTES = 1 << 30
"""Before MPI 4 a count is an int, so larger messages go in pieces."""
_MIN_TRACED_BYTES = 1 << 16
"""A host's counters cannot tell smaller messages from its other traffic."""


def _pieces(buffer: Buffer) -> Iterator[tuple[int, MPI.buffer]]:
    for offset in range(0, buffer.size_bytes, _PIECE_BYTES):
        yield offset, memory_of(buffer, offset, min(_PIECE_BYTES, buffer.size_bytes - offset))


def _progress_thread(context: TaskContext) -> ProgressThread:
    progress = ProgressThread(context.abandoned)
    context.borrowed.callback(progress.close)
    return progress


class _MpiPair(PairPart):
    def __init__(self, routed: RoutedOp, context: TaskContext, skip: Device | None = None) -> None:
        super().__init__(routed, context, skip)
        self._messages = 0
        """A part that sees each message counts them. The others go by the schedule."""
        is_large = self._op.size_bytes >= _MIN_TRACED_BYTES
        self._meter = context.singleton(HostMeter) if is_large else None

    def flow(self, iterations: int) -> FlowReport | None:
        if not self._meter:
            return None
        payload_bytes = self._op.size_bytes * (self._messages or iterations)
        if not self._context.owns(self._op.src):
            return FlowReport(dst_nics=self._meter.carriers("received", payload_bytes))
        nics = self._meter.carriers("sent", payload_bytes)
        return FlowReport(nics, None, *self._meter.segments(payload_bytes) or ())

    def offer(self) -> int:
        """Offer a fresh tag, which the messages to this rank are to carry."""
        return next(tags)


class SendAndReceive(_MpiPair):
    """A copy uses persistent requests. The destination answers each message once it is whole."""

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        super().__init__(routed, context)
        self._requests: list[MPI.Prequest] = []
        self._answer = bytearray(1)
        context.borrowed.callback(self._free)  # it runs after the progress thread has ended

    def connect(self, offers: Mapping[int, Any]) -> RequestLane | None:
        world, progress = data_communicator(), self._context.singleton(_progress_thread)
        src, dst = (self._context.mpi_rank(end.rank) for end in (self._op.src, self._op.dst))
        there, back = offers[self._op.dst.rank], offers[self._op.src.rank]
        select = self._context.backends.selector(self._op.dst if self.destination else self._op.src)
        select()
        if self.destination:
            pieces = _pieces(self.destination)
            receives = self._keep(world.Recv_init(piece, src, there) for _, piece in pieces)
            answer = self._keep([world.Send_init(b"!", src, back)])
            progress.add(self._answer_each(receives, answer, select))
            return None
        assert self.source
        requests = self._keep([world.Recv_init(self._answer, dst, back)])
        pieces = _pieces(self.source)
        requests += self._keep(world.Send_init(piece, dst, there) for _, piece in pieces)
        return RequestLane(progress, partial(self._send, requests, select))

    def _send(self, requests: Sequence[MPI.Prequest], select: Call) -> Sequence[MPI.Prequest]:
        self._messages += 1
        return _start(requests, select)

    def _answer_each(
        self, receives: Sequence[MPI.Prequest], answer: Sequence[MPI.Prequest], select: Call
    ) -> Routine:
        yield from until_complete(_start(receives, select))
        while True:
            self._messages += 1
            yield from until_complete(_start((*answer, *receives), select))

    def _keep(self, requests: Iterable[MPI.Prequest]) -> list[MPI.Prequest]:
        made = list(requests)
        self._requests += made
        return made

    def _free(self) -> None:
        for request in self._requests:
            if not request.Test():  # the destination always has its next receive posted
                request.Cancel()
                request.Wait()
            request.Free()


def _start(requests: Sequence[MPI.Prequest], select: Call) -> Sequence[MPI.Prequest]:
    select()  # one thread starts the requests of all of a rank's GPUs
    for request in requests:  # Startall may reorder, and pieces are matched by their order
        request.Start()
    return requests


class OneSided(_MpiPair):
    """A write is a Put and a read is a Get. Each is flushed, so that its bytes have arrived.

    MPI allocates the target's memory: some libraries cannot make a window over any other.
    """

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        op = routed.op
        self._target = op.src if op.device == op.dst else op.dst
        super().__init__(routed, context, skip=self._target)

    def connect(self, offers: Mapping[int, Any]) -> ThreadLane | None:
        op, context, target = self._op, self._context, self._target
        pair = communicator_of([op.device.rank, target.rank], offers[target.rank], context)
        window = MPI.Win.Allocate(op.size_bytes if context.owns(target) else 0, comm=pair)
        context.borrowed.callback(window.Free)
        if context.owns(target):
            self.adopt(target, HostBuffer(window.tomemory()))
        pair.Barrier()
        if context.owns(target):
            context.singleton(_progress_thread).add(_keep_progressing())
            return None
        own = self.source or self.destination
        assert own
        window.Lock(1, MPI.LOCK_SHARED)
        context.borrowed.callback(window.Unlock, 1)
        move = window.Put if self.source else window.Get
        pieces = [(piece, (offset, len(piece), MPI.BYTE)) for offset, piece in _pieces(own)]

        def iterate() -> None:
            for piece, place in pieces:
                move(piece, 1, place)
            window.Flush(1)

        return ThreadLane([iterate], context.backends.cpus(op.device))


def _keep_progressing() -> Routine:
    """Without RDMA, a library serves a window only while its process is in an MPI call."""
    while True:
        data_communicator().Iprobe(MPI.ANY_SOURCE, 1)
        os.sched_yield()
        yield True


def _transfer(routed: RoutedOp, context: TaskContext) -> Part:
    assert isinstance(routed.op, Transfer)
    return (SendAndReceive if routed.op.mode == "copy" else OneSided)(routed, context)


class MpiPingPong(_MpiPair):
    """A ping-pong uses persistent requests, so that Python reads no arguments on each lap."""

    def connect(self, offers: Mapping[int, Any]) -> ThreadLane:
        world, op = data_communicator(), self._op
        own, other = (op.src, op.dst) if self.source else (op.dst, op.src)
        outgoing, incoming = self.source or self.destination, self.echo or self.destination
        assert outgoing
        assert incoming
        peer = self._context.mpi_rank(other.rank)
        self._context.backends.selector(own)()
        send = world.Send_init(memory_of(outgoing), peer, offers[other.rank])
        receive = world.Recv_init(memory_of(incoming), peer, offers[own.rank])
        for request in (send, receive):
            self._context.borrowed.callback(request.Free)

        def ping() -> None:
            send.Start()
            receive.Start()
            send.Wait()
            receive.Wait()

        def pong() -> None:
            receive.Start()
            receive.Wait()
            send.Start()
            send.Wait()

        return thread_lane(ping if self.source else pong, own, self._context)


PARTS = {Transfer: _transfer, PingPong: MpiPingPong, Collective: MpiCollective}
