"""Steps that are ready to run, made one at a time."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Condition, Step
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner import cost
from linkgauge.orchestrator.planner.paths import NoPath, choose_path
from linkgauge.workers.ops import Device, Op, RoutedOp, Schedule, Task, Transfer


@dataclass(frozen=True)
class SkippedOp:
    index: int
    op: Op
    reason: str


@dataclass(frozen=True)
class PlannedStep:
    step_id: str
    test: Test
    condition: Condition | None
    ops: tuple[RoutedOp, ...]
    skipped: tuple[SkippedOp, ...]
    """Measured ops that cannot run."""
    schedule: Schedule
    memory_bytes: Counter[Device]
    estimated_s: float
    timeout_s: float

    @cached_property
    def has_background(self) -> bool:
        return any(routed.op.background for routed in self.ops)

    def tasks(self) -> dict[int, Task]:
        shares: dict[int, list[RoutedOp]] = {}
        for routed in self.ops:
            for rank in {device.rank for device in routed.op.devices}:
                shares.setdefault(rank, []).append(routed)
        return {rank: Task(tuple(ops), self.schedule) for rank, ops in sorted(shares.items())}


def plan_steps(tests: Iterable[Test], cluster: Cluster) -> Iterator[PlannedStep]:
    """The steps of tests whose parameters are resolved."""
    repeats: Counter[tuple[str, str]] = Counter()
    for test in tests:
        key = (test.name, test.params_json)
        repeats[key] += 1
        for number, step in enumerate(test.params.steps(cluster)):
            identity = (test.pattern, *key, repeats[key], number)
            yield plan_step(test, step, _step_id(identity, step, cluster), cluster)


def plan_step(test: Test, step: Step, step_id: str, cluster: Cluster) -> PlannedStep:
    routed: list[RoutedOp] = []
    skipped: list[SkippedOp] = []
    base_seed = zlib.crc32(step_id.encode())
    for index, op in enumerate(step.ops):
        try:
            # Far apart, because an op's sources take consecutive seeds.
            seed = (base_seed + index * 0x9E3779B1) % 2**32
            routed.append(RoutedOp(index, op, choose_path(op, cluster), seed))
        except NoPath as reason:
            skipped.append(SkippedOp(index, op, str(reason)))
    lost = [skip for skip in skipped if skip.op.background]
    skipped = [skip for skip in skipped if not skip.op.background]
    if lost and not any(item.op.background for item in routed):
        reason_text = f"its background cannot run: {lost[0].reason}"
        skipped += [SkippedOp(item.index, item.op, reason_text) for item in routed]
        routed = []
    if all(item.op.background for item in routed):
        routed = []
    ops = _share_sms(routed, cluster)
    needs = cost.memory_by_device(item.op for item in ops)
    estimated_s, deadline_s = cost.times_s(ops, needs, step.schedule)
    return PlannedStep(
        step_id,
        test,
        step.condition,
        ops,
        tuple(skipped),
        step.schedule,
        needs,
        estimated_s,
        step.timeout_s or deadline_s,
    )


def _step_id(identity: tuple[object, ...], step: Step, cluster: Cluster) -> str:
    """The same for the same work on the same hardware, whichever run or dispatcher does it."""
    devices = dict.fromkeys(device for op in step.ops for device in op.devices)
    text = repr((identity, [cluster.identity(device) for device in devices]))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _share_sms(ops: Sequence[RoutedOp], cluster: Cluster) -> tuple[RoutedOp, ...]:
    """Kernels that each asked for a whole GPU would take turns, so they split its SMs."""
    kernels = {
        routed.index: routed.op
        for routed in ops
        if isinstance(routed.op, Transfer) and routed.op.executor == "kernel"
    }
    sharers = Counter(cluster.identity(op.device) for op in kernels.values())

    def shared(routed: RoutedOp) -> RoutedOp:
        op = kernels.get(routed.index)
        if op is None or op.blocks or (count := sharers[cluster.identity(op.device)]) == 1:
            return routed
        blocks = max(1, cluster.gpu(op.device).sm_count // count)
        return replace(routed, op=replace(op, blocks=blocks))

    return tuple(map(shared, ops))
