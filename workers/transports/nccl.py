"""Moves GPU memory over NCCL, or over RCCL."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.backends.gpu.memory import GpuBuffer
from linkgauge.workers.host.gpu import nccl
from linkgauge.workers.host.gpu.nccl_log import nccl_log
from linkgauge.workers.lanes.groups import GroupLane, NcclMember
from linkgauge.workers.lanes.threads import Call
from linkgauge.workers.protocol.collectives import PAIRWISE, REDUCING, ROOTED, CollectiveKind
from linkgauge.workers.protocol.ops import Collective, Device, PingPong, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports.base import TaskContext
from linkgauge.workers.transports.collectives import CollectivePart
from linkgauge.workers.transports.ends import PairPart
from linkgauge.workers.transports.nccl_members import TaskMembers

_FUNCTIONS: dict[CollectiveKind, str] = {
    "all_reduce": "AllReduce",
    "all_gather": "AllGather",
    "reduce_scatter": "ReduceScatter",
    "broadcast": "Broadcast",
    "reduce": "Reduce",
    # NCCL has had these since 2.28.
    "all_to_all": "AlltoAll",
    "gather": "Gather",
    "scatter": "Scatter",
}


def _message(member: NcclMember, verb: str, buffer: Buffer, peer: int) -> Call:
    what = ((buffer.address,), buffer.size_bytes, nccl.BYTES, peer)
    return member.communicator.bind(verb, *what, stream=member.stream.ptr)


def _pooled(context: TaskContext, device: Device, size_bytes: int) -> Buffer:
    buffer = context.backends.gpu(device.index).allocate_pooled(size_bytes)
    return context.owned.enter_context(closing(buffer))


class NcclPair(PairPart):
    """One end sends and the other receives. A ping-pong's answer is a second group of calls."""

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        self._members = context.singleton(TaskMembers)
        super().__init__(routed, context)
        assert routed.team is not None
        self._team = team = routed.team
        op = self._op
        for device, position in ((op.src, team.src_position), (op.dst, team.dst_position)):
            if context.owns(device):
                self._members.register(team, device, position, op.sharing)

    def allocate(self, device: Device, is_source: bool) -> Buffer:
        return _pooled(self._context, device, self._op.size_bytes)

    def offer(self) -> object:
        return self._members.offer(self._team)

    def connect(self, offers: Mapping[int, Any]) -> GroupLane:
        op, team = self._op, self._team
        src_position = self._members.position(op.src, team.src_position, offers)
        dst_position = self._members.position(op.dst, team.dst_position, offers)
        self._way = src_position, dst_position
        there: list[Call] = []
        back: list[Call] = []
        members = []
        if self.source:
            members.append(src := self._members.member(team, op.src, offers))
            there.append(_message(src, "Send", self.source, dst_position))
            if self.echo:
                back.append(_message(src, "Recv", self.echo, dst_position))
        if self.destination:
            members.append(dst := self._members.member(team, op.dst, offers))
            there.append(_message(dst, "Recv", self.destination, src_position))
            if isinstance(op, PingPong):
                back.append(_message(dst, "Send", self.destination, src_position))
        groups, members = ([there, back], members) if back else ([there], members[::-1])
        self._lane = GroupLane(groups, members, team.launch, self._context.borrowed)
        return self._lane

    def wait_until_connected(self) -> None:
        self._members.kept.join()

    def details(self) -> dict[str, Any]:
        op, found = self._op, self._lane.details()
        ways = [self._way, self._way[::-1]] if isinstance(op, PingPong) else [self._way]
        with nccl_log().paths() as paths:
            for side, device in (("src", op.src), ("dst", op.dst)):
                if self._context.owns(device):
                    ordinal = self._members.kept[device.index].gpu.ordinal
                    found[side] = paths.of_gpu(ordinal).of_pair(ways)
        return found


class NcclCollective(CollectivePart):
    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        self._members = context.singleton(TaskMembers)
        self._to_register: list[Buffer] = []
        super().__init__(routed, context)
        self._members.register(self._team, self._op.device, self._position, self._op.sharing)

    def allocate(self, size_bytes: int) -> Buffer:
        context, device = self._context, self._op.device
        if not self._op.variant.register:
            return _pooled(context, device, size_bytes)
        backend = context.backends.gpu(device.index)
        backend.pool.clear()
        backend.gpu.use()
        buffer = GpuBuffer(backend.gpu, nccl.allocate(size_bytes), size_bytes, nccl.free)
        self._to_register.append(context.owned.enter_context(closing(buffer)))
        return buffer

    def offer(self) -> object:
        return self._members.offer(self._team)

    def connect(self, offers: Mapping[int, Any]) -> GroupLane:
        self._member = member = self._members.member(self._team, self._op.device, offers)
        self._lane = GroupLane([self._calls()], [member], self._team.launch, self._context.borrowed)
        return self._lane

    def wait_until_connected(self) -> None:
        self._members.kept.join()
        for buffer in self._to_register:
            self._member.gpu.use()
            registered = self._member.communicator.registered(buffer.address, buffer.size_bytes)
            self._context.borrowed.enter_context(registered)

    def details(self) -> dict[str, Any]:
        own = self._position
        ways = {(own, peer) for peer, _ in self.sends} | {(peer, own) for peer, _ in self.receives}
        with nccl_log().paths() as paths:
            logged = paths.of_gpu(self._member.gpu.ordinal)
            return self._lane.details() | logged.of_collective(self._op.kind in PAIRWISE, ways)

    def _calls(self) -> list[Call]:
        kind, variant, member = self._op.kind, self._op.variant, self._member
        function = _FUNCTIONS.get(kind, "")
        # On a lone GPU, NCCL's own function would make a plain copy and run no kernel.
        if kind in PAIRWISE and not (function and nccl.has(function) and self._team.size > 1):
            message = partial(_message, member)
            return [
                *(message("Send", share, peer) for peer, share in self.sends),
                *(message("Recv", share, peer) for peer, share in self.receives),
            ]
        # NCCL does not touch a buffer that only the root has, but may check that it is a GPU's.
        sent, received = self.sent or self.received, self.received or self.sent
        assert sent
        assert received
        numbers = [nccl.DATA_TYPES[variant.dtype]]
        numbers += [nccl.REDUCTIONS[variant.reduce]] if kind in REDUCING else []
        numbers += [0] if kind in ROOTED else []
        bind = partial(member.communicator.bind, stream=member.stream.ptr)
        return [bind(function, (sent.address, received.address), self.count, *numbers)]


PARTS = {Transfer: NcclPair, PingPong: NcclPair, Collective: NcclCollective}
