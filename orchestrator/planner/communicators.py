"""Steps share NCCL's communicators where they can, because building one takes seconds."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.launches import nccl_host
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.protocol.ops import Collective, Device
from linkgauge.workers.protocol.tasks import RoutedOp

MAX_STEPS_OF_A_RAIL = 128
"""NCCL never closes a connection, so a long rail's communicator is rebuilt after so many steps."""
_MIN_RAIL = 3

_DEFAULT_SETTINGS = (None, False, None, False)


@dataclass(frozen=True)
class Communicators:
    """These communicators exist at one time, and no GPU is in two of them."""

    teams: frozenset[tuple[frozenset[Device], Hashable]] = frozenset()
    """Each has its members, and its settings: the limit on CTAs, the stream, and use of graphs."""
    are_rails: bool = False
    """Each spans a rail, and serves any pair of its members, since NCCL connects on first use."""

    @staticmethod
    def of_step(step: PlannedStep) -> "Communicators":
        """Return a communicator for each of the step's teams."""
        members: dict[int, set[Device]] = {}
        settings: dict[int, set[Hashable]] = {}
        for routed in nccl_ops(step):
            members.setdefault(routed.rendezvous_id, set()).update((routed.op.src, routed.op.dst))
            settings.setdefault(routed.rendezvous_id, set()).add(_settings(routed))
        teams = ((frozenset(members[team]), frozenset(settings[team])) for team in members)
        return Communicators(frozenset(teams))

    @staticmethod
    def of_rails(test: Test, cluster: Cluster) -> "Communicators":
        """Return a communicator for each rail along which a test's GPUs change partners.

        A pair must go the way that it would go alone. So a rail has one GPU of each host, and none
        in an NVLink domain, whose hosts NCCL would treat as one.
        """
        if not isinstance(test.params, InRounds):
            return Communicators()
        rails, taken = [], set[Device]()
        for rail in test.params.round_robin(cluster).fabric.wiring:
            gpus = {end for end in rail.ends if end and _may_join(end, cluster)}
            is_apart = len({nccl_host(gpu, cluster) for gpu in gpus}) == len(gpus)
            if not rail.path and is_apart and len(gpus) >= _MIN_RAIL and taken.isdisjoint(gpus):
                rails.append((frozenset(gpus), None))
                taken |= gpus
        return Communicators(frozenset(rails), are_rails=True)

    @cached_property
    def ranks(self) -> set[int]:
        return {device.rank for members, _ in self.teams for device in members}

    @cached_property
    def largest(self) -> int:
        return max((len(members) for members, _ in self.teams), default=0)

    @property
    def max_steps(self) -> float:
        """A short rail runs out of new connections, one to and one from each peer, before that."""
        is_long = self.are_rails and 2 * (self.largest - 1) > MAX_STEPS_OF_A_RAIL
        return MAX_STEPS_OF_A_RAIL if is_long else float("inf")

    def serve(self, step: PlannedStep) -> bool:
        """Tell whether all of a step's NCCL ops can run on these communicators."""
        if not self.are_rails:
            return Communicators.of_step(step).teams <= self.teams
        rails = self._numbers
        return all(
            fits_a_rail(routed) and rails.get(routed.op.src, -1) == rails.get(routed.op.dst)
            for routed in nccl_ops(step)
        )

    @cached_property
    def _numbers(self) -> dict[Device, int]:
        return {gpu: number for number, (gpus, _) in enumerate(self.teams) for gpu in gpus}


def nccl_ops(step: PlannedStep) -> list[RoutedOp]:
    return [routed for alike in step.kinds if alike.example.path == "nccl" for routed in alike.ops]


def fits_a_rail(routed: RoutedOp) -> bool:
    """Tell whether an op is between a pair of GPUs, and asks nothing of their communicator."""
    is_pair = routed.team and routed.team.size == 2 and not isinstance(routed.op, Collective)
    return bool(is_pair) and _settings(routed) == _DEFAULT_SETTINGS


def _settings(routed: RoutedOp) -> Hashable:
    """NCCL frees a graph's memory during some later call, which would block behind a gate."""
    team, sharing = routed.team, routed.op.sharing
    assert team
    return team.max_ctas, sharing.has_priority, sharing.split, team.launch.graph


def _may_join(device: Device, cluster: Cluster) -> bool:
    return (
        device.is_gpu
        and device.rank not in cluster.left_out
        and cluster.ranks[device.rank].has_nccl
        and not cluster.gpu(device).nvlink_domain
    )
