"""Runs a transfer or a ping-pong between two ports, of which a rank may own one or both."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any, get_args

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.host import rdma
from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.host.verbs.devices import open_device
from linkgauge.workers.host.verbs.layouts import Ibv
from linkgauge.workers.host.verbs.library import Unusable, VerbError
from linkgauge.workers.lanes.base import Lateness
from linkgauge.workers.lanes.chains import ChainLane, receive
from linkgauge.workers.lanes.laps import LapLane
from linkgauge.workers.lanes.progress import ProgressThread
from linkgauge.workers.lanes.threads import LaneFailed
from linkgauge.workers.protocol.connections import EndOffer
from linkgauge.workers.protocol.messages import FlowReport, OpFailure, Side
from linkgauge.workers.protocol.ops import Device, PingPong, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports import binding
from linkgauge.workers.transports.base import TaskContext
from linkgauge.workers.transports.ends import PairPart
from linkgauge.workers.transports.rdma import failures
from linkgauge.workers.transports.rdma.end import End, Role
from linkgauge.workers.transports.rdma.registration import NoGpuDirect

_SIDES: tuple[Side, ...] = get_args(Side)
_OTHER: dict[Side, Side] = {"src": "dst", "dst": "src"}


class _Shared:
    """A task's ops share one thread, which ends before any of their queues is destroyed."""

    def __init__(self, context: TaskContext) -> None:
        self.resources = context.borrowed.enter_context(ExitStack())
        self.progress = ProgressThread(context.abandoned, may_sleep=True)
        context.borrowed.callback(self.progress.close)
        self.connecting = ThreadGroup()
        context.borrowed.callback(self.connecting.wait)
        self.arp_flux = cache(binding.arp_flux)
        self.ping_pong_ends = 0
        self._retries_before, self._retries_after = cache(rdma.retries), cache(rdma.retries)

    def count_retries(self, port: str) -> None:
        self._retries_before(port)

    def retries(self, port: str) -> int | None:
        before, after = self._retries_before(port), self._retries_after(port)
        return None if before is None or after is None or after < before else after - before


class RdmaPair(PairPart):
    """One end posts, and times until the other's NIC has acknowledged the last byte.

    The other end only lends its memory, or receives and answers until the task ends, so it needs
    no schedule. Whatever goes wrong with a port or a connection fails this op alone.
    """

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        super().__init__(routed, context)
        op, network = self._op, self._op.network
        assert network.verbs.ports, "the planner chooses the ports"
        self._devices = dict(zip(_SIDES, (op.src, op.dst), strict=True))
        self._ports = dict(zip(_SIDES, network.verbs.ports, strict=True))
        self._nics = dict(zip(_SIDES, network.interfaces or ("", ""), strict=True))
        self._verb = (network.verbs.verb or op.mode) if isinstance(op, Transfer) else "send"
        self._poster: Side = "dst" if self._verb == "read" else "src"
        assert self._devices[self._poster].rank == routed.timed_by, "the rank that posts also times"
        self._shared = context.singleton(_Shared)
        self._ends: dict[Side, End] = {}
        self._peers: dict[Side, EndOffer] = {}
        self._errors: dict[Side, Exception] = {}
        self._port_down: OpFailure | None = None
        self._lateness = {side: Lateness() for side in _SIDES}
        for side in _SIDES:
            if context.owns(self._devices[side]):
                self._shared.ping_pong_ends += isinstance(op, PingPong)
                with self._guarded(side):
                    self._open(side)

    def allocate(self, device: Device, is_source: bool) -> Buffer:
        """A GPU exports whole pages, which a shared buffer has to itself."""
        op, allocate = self._op, self._context.allocate
        if isinstance(op, PingPong):
            return allocate(device, op.size_bytes, device.is_gpu)
        is_named = op.sources if is_source else op.destinations
        kind = op.ends[0 if is_source else -1][1] if is_named else "plain"
        return allocate(device, op.size_bytes, device.is_gpu, kind, op.tuning.offset_bytes)

    def offer(self) -> dict[Side, EndOffer]:
        return {side: end.offer for side, end in self._ends.items()}

    def connect(self, offers: Mapping[int, Any]) -> ChainLane | LapLane | None:
        """An end whose peer has no offer does nothing, as the peer reports why."""
        offered = {side: offer for own in offers.values() for side, offer in own.items()}
        if len(offered) < len(_SIDES):
            return None
        for side, end in self._ends.items():
            self._peers[side] = offered[_OTHER[side]]
            with self._guarded(side):
                end.build(self._peers[side])
                self._shared.connecting.start(partial(self._connect, side))
        if self._errors:
            return None
        lanes = [self._lane(side, end) for side, end in self._ends.items()]
        return next(filter(None, lanes), None)

    def wait_until_connected(self) -> None:
        self._shared.connecting.wait()

    def details(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for side, end in self._ends.items():
            if own := end.details():
                found[side] = own | {"nics": [self._nics[side] or end.port.device.name]}
            if end.sends and isinstance(self._op, Transfer):
                found["sub_iterations"] = end.sends.messages
        return found

    def failure(self) -> OpFailure | None:
        found = [self._port_down, *(self._failure_at(side) for side in _SIDES)]
        return min(filter(None, found), key=lambda own: own.code == "unreachable", default=None)

    def flow(self, iterations: int) -> FlowReport | None:
        if not (counted := [own for own in self._lateness.values() if own.total]):
            return None
        port = self._ports[self._poster]
        retries = self._shared.retries(port) if self._poster in self._ends else None
        return FlowReport(is_host_bound=any(own.is_host_bound for own in counted), retries=retries)

    @contextmanager
    def _guarded(self, side: Side) -> Iterator[None]:
        try:
            yield
        except (Unusable, VerbError, NoGpuDirect) as error:
            self._errors[side] = error
        except LaneFailed:
            self._errors[side] = self._error_of_queues(side) or LaneFailed()

    def _open(self, side: Side) -> None:
        name, _, number = self._ports[side].rpartition(":")
        port, nic = open_device(name).port(int(number)), self._nics[side]
        if down := failures.port_down(port, side):
            self._port_down = down
            return
        op = self._op
        if isinstance(op, Transfer) and (self._devices[side], "managed") in op.ends:
            raise Unusable("a NIC cannot keep managed memory on its GPU. Use G in place of M")
        if side == self._poster:
            self._shared.count_retries(self._ports[side])
        flux = self._shared.arp_flux(nic) if nic and port.is_ethernet else None
        with ExitStack() as on_failure:  # What a failed end has pinned is then free for others.
            self._ends[side] = End(port, nic, self._role(side), op.network.verbs, flux, on_failure)
            self._shared.resources.enter_context(on_failure.pop_all())

    def _role(self, side: Side) -> Role:
        own = self.source if side == "src" else self.destination
        if isinstance(self._op, PingPong):
            # The source keeps the connection alive with empty writes, which reach no buffer.
            access = Ibv.ACCESS_REMOTE_WRITE if side == "dst" else 0
            received = self.echo if side == "src" else own
            return Role(Ibv.WR_SEND, own, received, remote_access=access, is_ping_pong=True)
        opcode, access = {
            "write": (Ibv.WR_RDMA_WRITE, Ibv.ACCESS_REMOTE_WRITE),
            "read": (Ibv.WR_RDMA_READ, Ibv.ACCESS_REMOTE_READ),
        }.get(self._verb, (Ibv.WR_SEND, 0))
        if side == self._poster:
            return Role(opcode, own)
        return Role(lent=own, remote_access=access) if access else Role(received=own)

    def _connect(self, side: Side) -> None:
        end = self._ends[side]
        with self._guarded(side):
            end.connect(self._peers[side], self._context.outage_s)
        if end.sends and side in self._errors:
            end.sends.give_up(self._errors[side])

    def _lane(self, side: Side, end: End) -> ChainLane | LapLane | None:
        op, progress, lateness = self._op, self._shared.progress, self._lateness[side]
        if end.sends and end.receives:
            is_alone = self._shared.ping_pong_ends == 1
            lane = LapLane(progress, end.sends, end.receives, lateness, is_alone)
            if side == self._poster:
                return lane
            progress.add(lane.answer())
        elif end.receives:
            progress.add(receive(end.receives, lateness))
        elif end.sends and isinstance(op, Transfer):
            return ChainLane(progress, end.sends, op.tuning.sub_iterations, lateness)
        return None

    def _error_of_queues(self, side: Side) -> Exception | None:
        end = self._ends[side]
        if end.sends and end.receives and end.receives.error:
            with suppress(LaneFailed):  # The cause of a flushed receive is in the send queue.
                end.sends.poll()
        errors = [own.error for own in (end.sends, end.receives) if own and own.error]
        return min(errors, key=failures.is_consequence, default=None)

    def _failure_at(self, side: Side) -> OpFailure | None:
        end, port = self._ends.get(side), self._ports[side]
        if not (error := self._errors.get(side) or (end and self._error_of_queues(side))):
            return None
        if not end or not (failures.is_silence(error) or failures.is_consequence(error)):
            return failures.failure_of(error, port, side)
        with suppress(VerbError):
            if down := failures.port_down(end.port.device.port(end.port.number), side):
                return down
        if side != self._poster and side not in self._errors:
            return None  # The end that posts reports a broken connection.
        if failures.is_consequence(error):
            return failures.failure_of(error, port, side)
        peer = self._peers[side]
        flux = end.offer.arp_flux or peer.arp_flux
        if flux and not (end.sends and end.sends.has_succeeded):
            return OpFailure("failed", "wrong_nic", flux)
        other = f"{peer.port.name} of {self._devices[_OTHER[side]]}"
        return failures.unreachable(error, port, other)
