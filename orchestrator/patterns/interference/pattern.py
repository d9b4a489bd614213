"""`interference` takes any workload and any traffic, and `gemm_interference` a GEMM."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from typing_extensions import Self

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.overlap import Side
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.patterns import fields
from linkgauge.orchestrator.patterns.base import ClusterMismatch, FollowUp, Pattern, Step
from linkgauge.orchestrator.patterns.fields import between
from linkgauge.orchestrator.patterns.groups import Payload
from linkgauge.orchestrator.patterns.interference import controls, tuning
from linkgauge.orchestrator.patterns.interference.hosts import Hosts, chosen_hosts
from linkgauge.orchestrator.patterns.interference.nested import (
    AS_ITS_KEYS,
    UNLESS_NESTED,
    Nested,
    NestedPattern,
)
from linkgauge.orchestrator.patterns.interference.sides import (
    Sides,
    marked,
    stays_in_a_node,
    with_blocks,
)
from linkgauge.orchestrator.patterns.keys import keys_of
from linkgauge.orchestrator.patterns.workloads import Computation, GemmShape
from linkgauge.workers.protocol.ops import Op, Transfer
from linkgauge.workers.protocol.tasks import Schedule

_DEFAULT_DURATION_S = 1.0
"""At its power cap an H100's clock swings by a tenth with this period, so a whole one is timed."""

_MIN_PATTERN_DURATION_S = 0.1
"""A pattern that is timed more briefly could fit between two iterations of the traffic."""

_MAX_LONE_SETTLE_S = 0.05
_DEFAULT_BLOCKS_PER_GPU = 16
"""A collective library takes about this many. Kernels that fill the GPU would only take turns."""

_SideInPlan = Literal["workload", "traffic", "gemm"]
_Sms = Annotated[int, between(1, 10_000)]


class NoTraffic(Pattern):
    """Nothing runs. This is the control of a study, in which a slowdown has to be 1."""

    payload: Payload

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        yield Step([])


class Contention(Pattern):
    """Each step of the traffic becomes a study, whose conditions take turns over the repeats."""

    traits = Traits(layout="study")
    not_settings = "repeats launches traffic explain tune workload_hosts traffic_hosts"
    # A GPU slows down as it reaches its power cap, so a cold baseline would invent a slowdown.
    defaults: ClassVar = {"settle": 0.5}
    can_be_traffic = False

    repeats: Annotated[int, between(1, 1000)] = 5
    launches: Annotated[int, between(0, 10_000)] = 20
    priority: _SideInPlan | None = None
    first: _SideInPlan = "traffic"
    traffic_sms: _Sms | None = None
    carve_out: _Sms | None = None
    explain: bool | None = None
    tune: fields.SwitchOrAll | None = None
    workload_hosts: Hosts | None = None
    traffic_hosts: Hosts | None = None
    if TYPE_CHECKING:  # Stored keys keep their order, in which a subclass's workload comes first.
        traffic: Nested

    @property
    @abstractmethod
    def protected(self) -> Computation | Nested:
        """Return the workload."""

    def settings(self) -> dict[str, Any]:
        found = super().settings() | {"traffic": self.traffic.pattern.settings()}
        if isinstance(workload := self.protected, Nested):
            found["workload"] = workload.pattern.settings()
        elif workload.graph:
            found["graph"] = True
        return found

    def with_nested(self) -> tuple[Pattern, ...]:
        sides = (self.protected, self.traffic)
        return (self, *(side.pattern for side in sides if isinstance(side, Nested)))

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> Self:
        timing = {key: getattr(self, key) for key in keys_of(Pattern) if key != "expect"}
        sides = {}
        if isinstance(workload := self.protected, Nested):
            # It keeps its own count of iterations, since congestion can make each far longer.
            asked = {key: timing[key] for key in ("iterations", "duration", "timeout", "verify")}
            sides["workload"] = workload.resolved(asked, cluster, auto_size_bytes)
        if not self.iterations and not self.duration:
            timing["duration"] = _DEFAULT_DURATION_S
        sides["traffic"] = self.traffic.resolved(timing, cluster, auto_size_bytes)
        return self.with_values(**timing, **sides)

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        self._check_keys()
        of_workload, of_traffic = self._hosts(cluster)
        for traffic in self.traffic.steps("traffic", cluster, of_traffic):
            sms = self.traffic_sms or self.carve_out or _DEFAULT_BLOCKS_PER_GPU
            traffic = _with_bounded_kernels(traffic, sms, cluster)
            for workload in self._workloads(traffic, cluster, of_workload):
                sharing = (_side(self.priority), _side(self.first) or "traffic", self.traffic_sms)
                sides = Sides(workload, traffic, *sharing, self.carve_out)
                *steps, last = self._study(sides)
                yield from steps
                yield marked(last, is_last=True, follow_ups=self._follow_ups(sides, cluster))

    def _check_keys(self) -> None:
        for key in ("explain", "tune", "carve_out"):
            if getattr(self, key) and isinstance(self.protected, Nested):
                cause = "it is for a workload that computes, and this one is a pattern."
                raise ClusterMismatch.of_key(key, cause)
        if self.carve_out and self.traffic_sms:
            cause = "traffic_sms already carves out its SMs. Set one of them."
            raise ClusterMismatch.of_key("carve_out", cause)

    def _hosts(self, cluster: Cluster) -> tuple[list[str], list[str]]:
        """Return the hosts of each side. The traffic takes those that the workload leaves."""
        of_workload = of_traffic = list(cluster.hosts)
        if self.workload_hosts:
            of_workload = chosen_hosts("workload_hosts", self.workload_hosts, of_workload)
            taken = set(of_workload)
            of_traffic = [host for host in of_traffic if host not in taken]
            if len(of_traffic) < 2:
                cause = "it leaves the traffic fewer than two hosts. Use more, or leave it out."
                raise ClusterMismatch.of_key("workload_hosts", cause)
        if self.traffic_hosts:
            of_traffic = chosen_hosts("traffic_hosts", self.traffic_hosts, of_traffic)
        return of_workload, of_traffic

    def _workloads(self, traffic: Step, cluster: Cluster, hosts: Sequence[str]) -> Iterator[Step]:
        """A computation runs on each GPU that the traffic touches, or else on each host device."""
        if isinstance(workload := self.protected, Nested):
            for step in workload.steps("workload", cluster, hosts):
                assert step.schedule
                step = replace(step, schedule=self._beside_traffic(step.schedule))
                yield _with_bounded_kernels(step, _DEFAULT_BLOCKS_PER_GPU, cluster)
            return
        devices = sorted({device for op in traffic.ops for device in op.devices})
        if self.workload_hosts or not devices:
            ranks = (rank for host in hosts for rank in cluster.hosts[host])
            devices = [each for rank in ranks for each in (*rank.gpu_devices, rank.home)]
        ops = workload.ops([device for device in devices if device.is_gpu] or devices)
        yield Step(ops, self.schedule, self.timeout)

    def _beside_traffic(self, own: Schedule) -> Schedule:
        """Return the schedule of a workload that is a pattern, from its own."""
        duration_s = max(own.duration_s, 0 if own.one_by_one else _MIN_PATTERN_DURATION_S)
        return replace(own, duration_s=duration_s, head_start_s=self.settle, may_be_congested=True)

    def _study(self, sides: Sides) -> Iterator[Step]:
        assert sides.workload.schedule
        assert sides.traffic.schedule
        conditions = [
            sides.alone("workload", "alone", replace(sides.workload.schedule, head_start_s=0)),
            sides.beside("workload", "concurrent"),
        ]
        if sides.traffic.ops:
            settle_s = min(sides.traffic.schedule.settle_s, _MAX_LONE_SETTLE_S)
            conditions += [
                sides.beside("traffic", "concurrent"),
                sides.alone("traffic", "alone", replace(sides.traffic.schedule, settle_s=settle_s)),
            ]
        for repeat in range(self.repeats):
            # Every other repeat runs in reverse, so that a steady drift favours no condition.
            for step in conditions[:: -1 if repeat % 2 else 1]:
                yield marked(step, repeat=repeat)
        if sides.traffic.ops and self.launches and isinstance(self.protected, Computation):
            once = Schedule(self.warmups, self.launches, one_by_one=True)
            # The traffic goes first, since that lets a GPU off its power cap.
            yield sides.alone("traffic", "isolated", once)
            yield sides.alone("workload", "isolated", once)
            yield sides.together("together", once)

    def _follow_ups(self, sides: Sides, cluster: Cluster) -> tuple[FollowUp, ...]:
        schedule, found = self.schedule, []
        if self.explain and sides.traffic.ops:
            each_s = controls.STEPS_OF_A_REPEAT * (schedule.settle_s + schedule.duration_s)
            run = partial(controls.explain, sides, self.repeats)
            found.append(FollowUp(run, self.repeats * each_s))
        if self.tune and sides.traffic.ops:
            run = partial(tuning.tune, sides, cluster, self.tune == "all")
            found.append(FollowUp(run, tuning.estimated_s(schedule, self.tune == "all")))
        return tuple(found)


class Interference(Contention):
    """A workload and some traffic run alone and side by side, to see what each costs the other."""

    not_settings = "workload"

    workload: Annotated[Computation, UNLESS_NESTED, AS_ITS_KEYS] = field(
        default_factory=lambda: Computation(gemm=GemmShape())
    )
    traffic: NestedPattern

    @property
    def protected(self) -> Computation | Nested:
        return self.workload

    def with_files_in(self, folder: Path) -> Self:
        """Raise `ValueError` if the workload names a file that is not there."""
        return self.with_values(workload=self.workload.found_in(folder))

    @property
    def runs_users_code(self) -> bool:
        return isinstance(workload := self.protected, Computation) and bool(workload.python)


class GemmInterference(Contention):
    """A GEMM and some traffic run alone and side by side, to see what each costs the other."""

    not_settings = "gemm"

    gemm: GemmShape = field(default_factory=GemmShape)
    traffic: NestedPattern

    @property
    def protected(self) -> Computation:
        return Computation(gemm=self.gemm)


def _side(written: _SideInPlan | None) -> Side | None:
    return "workload" if written == "gemm" else written


def _with_bounded_kernels(step: Step, sms: int, cluster: Cluster) -> Step:
    def is_unbounded(op: Op) -> bool:
        is_kernel = isinstance(op, Transfer) and op.executor == "kernel" and not op.blocks
        return is_kernel and stays_in_a_node(op, cluster)

    return replace(step, ops=with_blocks(step.ops, sms, is_unbounded))
