"""GPU memory over NCCL, or over RCCL, which CuPy offers under the same name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cupy_backends.cuda.libs import nccl

from linkgauge.workers.lanes.groups import GroupLane, Member
from linkgauge.workers.ops import Collective, Device, PingPong, RoutedOp, Team, Transfer
from linkgauge.workers.transports.base import Context
from linkgauge.workers.transports.ends import CollectiveEnds, PairEnds

Call = Callable[[], object]


class Communicators:
    """A task's communicators: one for each team, with a member for each of its GPUs here."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._positions: dict[int, dict[Device, int]] = {}
        self._ids: dict[int, bytes] = {}
        self._members: dict[Device, Member] = {}

    def enrol(self, team: Team, device: Device, position: int) -> None:
        self._positions.setdefault(team.id, {})[device] = position
        if position == 0 and team.id not in self._ids:
            self._ids[team.id] = nccl.get_unique_id()

    def offer(self, team: Team) -> bytes | None:
        return self._ids.get(team.id)

    def member(self, team: Team, device: Device, offers: Mapping[int, Any]) -> Member:
        """Blocks until all of the team's ranks have asked."""
        if device not in self._members:
            self._join(team, next(iter(offers.values())))
        return self._members[device]

    def _join(self, team: Team, unique_id: bytes) -> None:
        context = self._context
        nccl.groupStart()  # one thread joins for several GPUs
        for device, position in self._positions[team.id].items():
            gpu = context.backends.gpu(device.index).gpu
            stream = context.borrowed.enter_context(gpu.stream())
            communicator = nccl.NcclCommunicator(team.size, unique_id, position)
            self._members[device] = Member(gpu, stream, communicator)
            # Its work is done by then, and unlike destroying, aborting waits for no other rank.
            context.borrowed.callback(communicator.abort)
        nccl.groupEnd()


class NcclPair:
    """Send and receive. A ping-pong's answer is a second group."""

    def __init__(self, routed: RoutedOp, context: Context) -> None:
        assert routed.team is not None
        self._op, self._team = routed.op, routed.team
        self._ends = PairEnds(routed, context)
        self._communicators = context.single(Communicators)
        for device, position in (
            (self._op.src, self._team.src_position),
            (self._op.dst, self._team.dst_position),
        ):
            if context.owns(device):
                self._communicators.enrol(self._team, device, position)

    def offer(self) -> bytes | None:
        return self._communicators.offer(self._team)

    def connect(self, offers: Mapping[int, Any]) -> GroupLane:
        team, ends = self._team, self._ends
        there: list[Call] = []
        back: list[Call] = []
        members = []

        def call(member: Member, verb: str, buffer: Any, peer: int) -> Call:
            arguments = (
                buffer.address,
                buffer.size_bytes,
                nccl.NCCL_UINT8,
                peer,
                member.stream.ptr,
            )
            return partial(getattr(member.communicator, verb), *arguments)

        if ends.source:
            members.append(src := self._communicators.member(team, self._op.src, offers))
            there.append(call(src, "send", ends.source, team.dst_position))
            if ends.echo:
                back.append(call(src, "recv", ends.echo, team.dst_position))
        if ends.destination:
            members.append(dst := self._communicators.member(team, self._op.dst, offers))
            there.append(call(dst, "recv", ends.destination, team.src_position))
            if isinstance(self._op, PingPong):
                back.append(call(dst, "send", ends.destination, team.src_position))
        if back:
            return GroupLane([there, back], members, team.largest)
        return GroupLane([there], members[::-1], team.largest)

    def verify(self) -> str | None:
        return self._ends.fault()


class NcclCollective:
    def __init__(self, routed: RoutedOp, context: Context) -> None:
        assert isinstance(routed.op, Collective)
        assert routed.team is not None
        self._op, self._team = routed.op, routed.team
        self._ends = CollectiveEnds(routed, context)
        self._communicators = context.single(Communicators)
        self._communicators.enrol(self._team, self._op.device, self._team.src_position)

    def offer(self) -> bytes | None:
        return self._communicators.offer(self._team)

    def connect(self, offers: Mapping[int, Any]) -> GroupLane:
        member = self._communicators.member(self._team, self._op.device, offers)
        return GroupLane(
            [self._calls(member.communicator, member.stream.ptr)], [member], self._team.largest
        )

    def verify(self) -> str | None:
        return self._ends.fault()

    def _calls(self, team: Any, stream: int) -> list[Call]:
        sent, received = self._ends.sent.address, self._ends.received.address
        whole = self._op.size_bytes // 4
        share = whole // self._team.size
        floats, add = nccl.NCCL_FLOAT32, nccl.NCCL_SUM
        match self._op.kind:
            case "all_reduce":
                return [partial(team.allReduce, sent, received, whole, floats, add, stream)]
            case "all_gather":
                return [partial(team.allGather, sent, received, share, floats, stream)]
            case "reduce_scatter":
                return [partial(team.reduceScatter, sent, received, share, floats, add, stream)]
            case "broadcast":
                return [partial(team.broadcast, sent, received, whole, floats, 0, stream)]
            case "all_to_all":
                return [
                    partial(verb, address + 4 * share * peer, share, floats, peer, stream)
                    for peer in range(self._team.size)
                    for verb, address in ((team.send, sent), (team.recv, received))
                ]


PARTS = {Transfer: NcclPair, PingPong: NcclPair, Collective: NcclCollective}
