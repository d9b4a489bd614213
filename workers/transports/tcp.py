"""Moves host memory over TCP, under any dispatcher."""

import errno
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.backends.cpu.backend import split
from linkgauge.workers.backends.cpu.memory import HostBuffer
from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.lanes.threads import LaneFailed, ThreadLane
from linkgauge.workers.protocol.messages import FlowReport, OpFailure
from linkgauge.workers.protocol.ops import PingPong, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports import binding, sockets
from linkgauge.workers.transports.base import OpError, TaskContext
from linkgauge.workers.transports.ends import PairPart
from linkgauge.workers.transports.probes import Target
from linkgauge.workers.transports.steering import Steering
from linkgauge.workers.transports.traffic import InterfaceMeter, Way, segments_of


class TcpPair(PairPart):
    """The source sends, and waits for an answer that leaves once the last byte is in place.

    A transfer's answer is one byte, and a ping-pong's is the message. Streams share a transfer
    evenly. The destination answers until the task ends, so it needs no schedule. A connection that
    cannot be made or that breaks fails this op alone.
    """

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        super().__init__(routed, context)
        op = self._op
        self._spans = split(op.size_bytes, op.network.streams if isinstance(op, Transfer) else 1)
        self._src_nic, self._dst_nic = op.network.interfaces or ("", "")
        self._outgoing: list[socket.socket] = []
        self._incoming: list[socket.socket] = []
        self._sent_bytes, self._received_bytes = [0] * len(self._spans), [0] * len(self._spans)
        self._connecting, self._accepting = ThreadGroup(), ThreadGroup()
        self._answering = ThreadGroup()
        self._failure: OpFailure | None = None
        self._listener: sockets.TcpListener | None = None
        self._steering: Steering | None = None
        self._is_local = self._src_nic == "lo"
        """The bytes stay within the host, so no NIC counts them."""
        self._meter = None if self._is_local else context.singleton(InterfaceMeter)
        if self.destination:
            self._listen()
        context.borrowed.callback(self._close)

    def offer(self) -> sockets.Offer | None:
        return self._listener.offer if self._listener else None

    def connect(self, offers: Mapping[int, Any]) -> ThreadLane | None:
        op = self._op
        if not self.source or op.dst.rank not in offers:
            return None
        self._connecting.start(partial(self._open, offers[op.dst.rank]))
        calls = []
        for stream, span in enumerate(self._spans):
            answer = _view(self.echo) if self.echo else memoryview(bytearray(1))
            calls.append(partial(self._send, stream, _view(self.source)[span], answer))
        return ThreadLane(calls, self._context.backends.cpus(op.src))

    def wait_until_connected(self) -> None:
        self._connecting.wait()

    def failure(self) -> OpFailure | None:
        if self._failure or (self._listener and not self._incoming):
            # Where ARP is to blame, a connection is refused or never answered.
            ends = ((self._src_nic, self.source), (self._dst_nic, self.destination))
            causes = (binding.arp_flux(nic) for nic, buffer in ends if nic and buffer)
            if not self._outgoing and (cause := next(filter(None, causes), None)):
                return OpFailure("failed", "wrong_nic", cause)
            return self._failure
        return self._shortfall(self._src_nic, "sent", sum(self._sent_bytes)) or self._shortfall(
            self._dst_nic, "received", sum(self._received_bytes)
        )

    def flow(self, iterations: int) -> FlowReport | None:
        steering = self._steering
        hops, dead_ends = (steering.hops, tuple(steering.dead_ends)) if steering else (None, ())
        if self._failure:
            return FlowReport(hops=hops, dead_ends=dead_ends) if steering else None
        sent, resent = segments_of(self._outgoing) or (None, None)
        return FlowReport(
            self._default_nics(self._outgoing, "sent", sum(self._sent_bytes)),
            self._default_nics(self._incoming, "received", sum(self._received_bytes)),
            sent,
            resent,
            hops,
            dead_ends,
        )

    def _shortfall(self, nic: str, way: Way, payload_bytes: int) -> OpFailure | None:
        """Hold one end to the counters of the NIC that it was asked to use."""
        meter = None if self._is_local else self._meter
        if not nic or not meter or meter.has_carried(nic, way, payload_bytes):
            return None
        moved = meter.moved(way)
        others = [other for other, count in moved.items() if count >= payload_bytes]
        instead = f", and {' or '.join(others)} {way} the rest" if others else ""
        remedy = binding.arp_flux(nic) or "Check the routes and rules with ip route and ip rule"
        counted = (
            f"{nic} {way} {moved[binding.device_of(nic)]:,} of the op's {payload_bytes:,} bytes"
        )
        return OpFailure("failed", "wrong_nic", f"{counted}{instead}. {remedy}")

    def _default_nics(
        self, connections: list[socket.socket], way: Way, payload_bytes: int
    ) -> tuple[str, ...] | None:
        """Say which NIC the kernel chose. Its counters outweigh the connection's address."""
        if self._src_nic or self._is_local or not self._meter or not payload_bytes:
            return None
        own = binding.interface_with(connections[0].getsockname()[0])
        if own and self._meter.moved(way).get(own, 0) >= payload_bytes:
            return (own,)
        if others := self._meter.carriers(way, payload_bytes):
            return others
        return (own,) if own and self._meter.has_carried(own, way, payload_bytes) else ()

    def _listen(self) -> None:
        """Accept from now on, so that a source never waits for this rank's other ops."""
        nic, streams, secret = self._dst_nic, len(self._spans), self._context.secret
        try:
            self._listener = sockets.TcpListener(binding.address_of(nic), streams, secret, nic)
        except OpError as error:
            self._failure = error.failure
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.EADDRNOTAVAIL):
                raise
            self._failure = binding.gone(nic)
        else:
            self._accepting.start(partial(self._accept, self._listener))

    def _open(self, offer: sockets.Offer) -> None:
        context, via = self._context, self._op.network.via
        if via is not None:
            self._steering = Steering(Target(self._src_nic, *offer[:2]), via, context.outage_s)
        try:
            for stream in range(len(self._spans)):
                own = sockets.connect(
                    offer, stream, context.secret, self._src_nic, context.outage_s, self._steering
                )
                self._outgoing.append(own)
                self._is_local |= own.getsockname()[0] == offer[0]
                if isinstance(self._op, Transfer) and (rate := self._op.tuning.rate):
                    sockets.pace(own, max(1, round(rate / len(self._spans))))
        except OpError as error:
            self._failure = error.failure

    def _send(self, stream: int, data: memoryview, answer: memoryview) -> None:
        if self._failure:
            raise LaneFailed
        connection = self._outgoing[stream]
        try:
            connection.sendall(data)
            if not sockets.receive_all(connection, answer):
                raise ConnectionResetError(0, "it hung up")
        except OSError as error:
            failure = sockets.broken(error, str(self._op.dst), self._context.outage_s)
            self._failure = self._failure or failure
            for other in self._outgoing:
                sockets.hang_up(other)
            raise LaneFailed from error
        self._sent_bytes[stream] += len(data)

    def _accept(self, listener: sockets.TcpListener) -> None:
        cpus = self._context.backends.cpus(self._op.dst)
        for stream, connection in listener.accept():
            self._incoming.append(connection)
            with suppress(OSError):  # the source reports a broken connection
                self._is_local |= connection.getpeername()[0] == listener.offer[0]
            self._answering.start(partial(self._answer, stream, connection), cpus)

    def _answer(self, stream: int, connection: socket.socket) -> None:
        assert self.destination
        data = _view(self.destination)[self._spans[stream]]
        answer = data if isinstance(self._op, PingPong) else memoryview(b"!")
        with suppress(OSError):
            while sockets.receive_all(connection, data):
                self._received_bytes[stream] += len(data)
                connection.sendall(answer)

    def _close(self) -> None:
        self._connecting.wait()
        if self._listener:
            self._listener.stop()
            self._accepting.wait()
            self._listener.close()
        connections = (*self._outgoing, *self._incoming)
        for connection in connections:
            sockets.hang_up(connection)
        self._answering.wait()
        for connection in connections:
            connection.close()


def _view(buffer: Buffer) -> memoryview:
    assert isinstance(buffer, HostBuffer), "the planner gives TCP only host memory"
    return buffer.data.data


PARTS = {Transfer: TcpPair, PingPong: TcpPair}
