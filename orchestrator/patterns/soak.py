"""`soak` keeps every GPU and NIC under load for a long time, in steps that each land on disk."""

import math
from collections.abc import Iterator
from dataclasses import field, replace
from itertools import cycle, islice
from typing import ClassVar

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.nic_choice import AUTO
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.model.units import format_seconds
from linkgauge.orchestrator.patterns import fields
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step
from linkgauge.orchestrator.patterns.between_nodes import AUTO_NETWORK_BYTES
from linkgauge.orchestrator.patterns.fabric import EndpointFlow, Fabric
from linkgauge.orchestrator.patterns.groups import Nics, Pairwise
from linkgauge.orchestrator.patterns.workloads import GemmShape
from linkgauge.workers.protocol.ops import Gemm, Mode, Op, Transfer
from linkgauge.workers.protocol.tasks import Schedule

_DEFAULT_DURATION_S = 600.0
_MIN_STEPS, _MAX_STEPS = 4, 200_000
_STEPS_FOR_FOUR_PARTNERS = 16
"""A shorter soak has only two partners for each NIC, so that every link is measured often."""
_GPU_SIDE = 16_384
_RDMA_ITERATION_S, _MAX_MESSAGES = 0.02, 64
"""Every iteration is stored, so those of GPUs and of fast NICs are made long."""


class Soak(Pattern):
    """Every GPU computes while every NIC sends and receives, for `duration` in all."""

    traits = Traits(layout="periods", independent_links=True, coupled_paths=("nccl",))
    not_settings = "window nics mode gemm"
    defaults: ClassVar = {"size": "auto", "warmups": 1}
    can_be_traffic = False

    window: fields.PositiveSeconds = 20.0
    pairwise: Pairwise
    nics: Nics | None = None
    mode: Mode | None = None
    gemm: GemmShape = field(default_factory=GemmShape)

    @property
    def _duration_s(self) -> float:
        return self.duration or _DEFAULT_DURATION_S

    @property
    def _step_count(self) -> int:
        return max(_MIN_STEPS, math.ceil(round(self._duration_s / self.window, 6)))

    @property
    def schedule(self) -> Schedule:
        step_s = self._duration_s / self._step_count
        return replace(super().schedule, iterations=self.iterations or 1, duration_s=step_s)

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> "Soak":
        """Host memory is the default, since it reaches every NIC and leaves the SMs to the GEMM."""
        choice = self.pairwise.choice.on_host_if(self.pairwise.payload.transport != "nccl")
        if choice.memory == "host":
            auto_size_bytes = min(auto_size_bytes, AUTO_NETWORK_BYTES)
        return super().resolved(cluster, auto_size_bytes).with_values(memory=choice.memory)

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        """A few steps take turns, and each comes again as the same object."""
        if self._step_count > _MAX_STEPS:
            cause = f"{format_seconds(self._duration_s)} would take {self._step_count:,} steps of "
            cause += f"{format_seconds(self.window)}, and the most is {_MAX_STEPS:,}. Lengthen it."
            raise ClusterMismatch.of_key("window", cause)
        gemms = self._gemms(cluster)
        rings = list(self._rings(cluster)) or [Step([])]
        turns = [Step([*r.ops, *gemms], rails=(*r.rails, *[0] * len(gemms))) for r in rings]
        return islice(cycle(turns), self._step_count)

    def _rings(self, cluster: Cluster) -> Iterator[Step]:
        """Partners change from step to step, which tells a slow NIC from the one at the far end.

        They are neighbours, so that few flows leave a switch. One host has no NIC to load, and
        copies only if the plan names a transport.
        """
        if len(cluster.hosts) == 1 and not self.pairwise.payload.transport:
            return
        nics = self.nics or AUTO
        fabric = Fabric.of_transfers(cluster, self.pairwise, "together", nics, mode=self.mode)
        count = fabric.node_count
        shifts = (1, -1, 2, -2) if self._step_count >= _STEPS_FOR_FOUR_PARTNERS else (1, -1)
        # Rails that are bound to NICs share none. A library's rails may, and so take their turn.
        bound = [rail for own in fabric.sets for rail in own if fabric.wiring[rail].path]
        taken = [(end.host, end.nic) for rail in bound for end in fabric.endpoints[rail] if end]
        if len(set(taken)) == len(taken):
            others = ([rail for rail in own if rail not in bound] for own in fabric.sets)
            fabric.at_once = list(filter(None, [bound, *others]))
        for shift in dict.fromkeys(each % count for each in shifts if each % count or count == 1):
            for flows in fabric.flows([(n, (n + shift) % count) for n in range(count)]):
                yield _with_long_iterations(fabric, flows)

    def _gemms(self, cluster: Cluster) -> list[Gemm]:
        """Put a GEMM on each GPU, and on each rank's cores in a host that has none."""
        shape, gemms = self.gemm, list[Gemm]()
        large = shape.model_copy(update={"m": shape.m or shape.n or shape.k or _GPU_SIDE})
        for ranks in cluster.hosts.values():
            on_gpus = [large.on(device) for rank in ranks for device in rank.gpu_devices]
            gemms += on_gpus or [shape.on(rank.home) for rank in ranks]
        return gemms


def _with_long_iterations(fabric: Fabric, flows: list[EndpointFlow]) -> Step:
    """Have each iteration over RDMA repeat its message, as often as suits the rail's rating."""
    step = fabric.step_between(flows, None)
    tunings = {}
    for rail, op in dict(zip(step.rails, step.ops, strict=True)).items():
        assert isinstance(op, Transfer)
        if fabric.wiring[rail].path == "rdma" and op.tuning.sub_iterations == 1:
            fitting = round(_RDMA_ITERATION_S * (fabric.bytes_per_s(rail) or 0) / op.size_bytes)
            tunings[rail] = replace(op.tuning, sub_iterations=min(_MAX_MESSAGES, fitting or 1))
    ops: list[Op] = [
        replace(op, tuning=tunings[rail]) if isinstance(op, Transfer) and rail in tunings else op
        for rail, op in zip(step.rails, step.ops, strict=True)
    ]
    return replace(step, ops=ops)
