"""Keeps a worker's communicators from one step to the next.

A GPU is in one communicator at a time, which bounds NCCL's memory and lets its log be read by GPU.
The driver alone decides when they are built again, so all members agree on that.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

from linkgauge.workers.backends import Backends
from linkgauge.workers.host.gpu import nccl
from linkgauge.workers.host.gpu.nccl_log import nccl_log
from linkgauge.workers.lanes.groups import NcclMember
from linkgauge.workers.protocol.messages import Membership, WorkError
from linkgauge.workers.protocol.ops import Device
from linkgauge.workers.protocol.tasks import Team
from linkgauge.workers.protocol.tuning import Sharing
from linkgauge.workers.transports.base import TaskContext


class KeptMembers:
    """A rank has these ends of communicators. Each goes by the index of its GPU."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._members: dict[int, NcclMember] = {}
        self._unjoined: dict[int, bytes] = {}
        self._streams = ExitStack()

    def __getitem__(self, index: int) -> NcclMember:
        if index not in self._members:
            raise WorkError(f"GPU {index} was to reuse a communicator, and the worker has none")
        return self._members[index]

    def add(self, index: int, own: Membership, sharing: Sharing, max_ctas: int | None) -> None:
        """Give a GPU its member. Calls can be bound to it at once, and made after `join`."""
        gpu = self._backends.gpu(index).gpu
        stream = self._streams.enter_context(gpu.stream(sharing))
        communicator = nccl.Communicator(own.size, own.position, max_ctas)
        self._members[index] = NcclMember(gpu, stream, communicator)
        self._unjoined[index] = own.unique_id

    def join(self) -> None:
        """Block until all other members have joined. In a group, NCCL builds them side by side."""
        if not self._unjoined:
            return
        with nccl.group():
            for index, unique_id in self._unjoined.items():
                self._members[index].gpu.use()
                self._members[index].communicator.join(unique_id)
        self._unjoined.clear()

    def replace(self, memberships: Mapping[int, Membership]) -> None:
        self.leave()
        for index, own in memberships.items():
            self.add(index, own, Sharing(), None)
        self.join()

    def leave(self) -> None:
        """Their work is done by now, and unlike destroying, aborting waits for no other rank."""
        if joined := [own for index, own in self._members.items() if index not in self._unjoined]:
            with nccl.group():
                for member in joined:
                    member.gpu.use()
                    member.communicator.abort()
        self._members, self._unjoined = {}, {}
        self._streams.close()
        with nccl_log().paths() as paths:
            paths.forget_communicators()


@cache
def kept_members(backends: Backends) -> KeptMembers:
    return KeptMembers(backends)


class TaskMembers:
    """A task uses the kept communicators, or replaces them all with one for each of its teams."""

    def __init__(self, context: TaskContext) -> None:
        self.kept = kept_members(context.backends)
        self._is_reusing = context.communicators == "reuse"
        self._places: dict[int, dict[Device, tuple[int, Sharing]]] = {}
        self._ids: dict[int, bytes] = {}
        self._added: set[int] = set()
        if not self._is_reusing:
            self.kept.leave()
        if context.communicators == "once":
            context.borrowed.callback(self.kept.leave)
        nccl_log().forget_warnings()
        self._backends = context.backends

    def register(self, team: Team, device: Device, position: int, sharing: Sharing) -> None:
        self._places.setdefault(team.id, {})[device] = position, sharing
        # Later, on a GPU that ranks share, each round trip would wait for the others' kernels.
        self._backends.gpu(device.index).gpu.align_clock()
        if position == 0 and not self._is_reusing and team.id not in self._ids:
            self._ids[team.id] = nccl.unique_id()

    def offer(self, team: Team) -> bytes | dict[int, int] | None:
        """Offer the id of a new communicator, or the GPUs' positions in one of a whole rail."""
        if not self._is_reusing:
            return self._ids.get(team.id)
        own = {d.index: self.kept[d.index].communicator for d in self._places[team.id]}
        return {index: each.position for index, each in own.items() if each.size != team.size}

    def position(self, device: Device, in_team: int, offers: Mapping[int, Any]) -> int:
        """Return the position in its communicator of any of a team's devices."""
        return offers[device.rank][device.index] if self._is_reusing and offers else in_team

    def member(self, team: Team, device: Device, offers: Mapping[int, Any]) -> NcclMember:
        if not self._is_reusing and device.index not in self._added:
            position, sharing = self._places[team.id][device]
            own = Membership(next(iter(offers.values())), team.size, position)
            self.kept.add(device.index, own, sharing, team.max_ctas)
            self._added.add(device.index)
        return self.kept[device.index]
