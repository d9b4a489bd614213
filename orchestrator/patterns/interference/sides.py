"""A study has two sides, and each of its steps runs one or both of them in some way."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.overlap import Side
from linkgauge.orchestrator.patterns.base import Step, Study
from linkgauge.workers.protocol.ops import Device, Op, Transfer
from linkgauge.workers.protocol.tasks import Schedule
from linkgauge.workers.protocol.tuning import Sharing


@dataclass(frozen=True)
class Sides:
    """Each side is the step in which it runs alone, and has a schedule."""

    workload: Step
    traffic: Step
    priority: Side | None = None
    first: Side = "traffic"
    traffic_sms: int | None = None
    carve_out: int | None = None

    def alone(self, side: Side, condition: Condition, schedule: Schedule | None = None) -> Step:
        """What runs alone has the whole GPU, so a slowdown includes the SMs of a partition."""
        return self._step(condition, schedule, {side: self._of(side).ops})

    def beside(self, side: Side, condition: Condition) -> Step:
        """Measure one side, while the other loops in the background."""
        other: Side = "traffic" if side == "workload" else "workload"
        background = [replace(op, background=True) for op in self._shared(other)]
        return self._step(condition, None, {side: self._shared(side), other: background})

    def together(self, condition: Condition, schedule: Schedule) -> Step:
        """Measure both sides at once."""
        ops = self._shared("workload"), self._shared("traffic")
        return self._step(condition, schedule, {"workload": ops[0], "traffic": ops[1]})

    def with_traffic(self, change: Callable[[int, Op], Op | None]) -> "Sides":
        """Change each op of the traffic, given with its index. None leaves it out."""
        skipped, ops = self.traffic.skip_reasons, enumerate(self.traffic.ops)
        changed = (change(index, op) for index, op in ops if index not in skipped)
        traffic = replace(self.traffic, ops=tuple(filter(None, changed)), skip_reasons={})
        return replace(self, traffic=traffic)

    def _of(self, side: Side) -> Step:
        return self.workload if side == "workload" else self.traffic

    def _shared(self, side: Side) -> list[Op]:
        split = (self.traffic_sms, side == "traffic") if self.traffic_sms else None
        carve_out = (self.carve_out or 0) * (side == "workload")
        sharing = Sharing(self.priority == side, split, self.first != side, carve_out)
        return [replace(op, sharing=sharing) for op in self._of(side).ops]

    def _step(
        self, condition: Condition, schedule: Schedule | None, parts: dict[Side, Sequence[Op]]
    ) -> Step:
        """The ops of the first part come first, and so have the same index in every step."""
        ops: list[Op] = []
        reasons: dict[int, str] = {}
        workload = range(0)
        for side, own in parts.items():
            reasons |= {len(ops) + n: why for n, why in self._of(side).skip_reasons.items()}
            workload = range(len(ops), len(ops) + len(own)) if side == "workload" else workload
            ops += own
        schedule = schedule or self._of(next(iter(parts))).schedule
        timeout_s = self.traffic.timeout_s or self.workload.timeout_s
        return Step(ops, schedule, timeout_s, condition, (), reasons, Study(workload=workload))


def marked(step: Step, **facts: Any) -> Step:
    """Return the step with these fields of its `Study` set."""
    return replace(step, study=replace(step.study or Study(), **facts))


def stays_in_a_node(op: Op, cluster: Cluster) -> bool:
    """Tell whether an op is a transfer that its own executor moves, and no network."""
    if not isinstance(op, Transfer) or op.network.transport:
        return False
    return cluster.host(op.src) == cluster.host(op.dst)


def with_blocks(ops: Sequence[Op], sms: int, chosen: Callable[[Op], bool]) -> list[Op]:
    """Share so many SMs of each GPU among its chosen transfers."""
    kernels = Counter[Device](op.device for op in ops if chosen(op))
    return [
        replace(op, blocks=max(1, sms // kernels[op.device]))
        if isinstance(op, Transfer) and chosen(op)
        else op
        for op in ops
    ]
