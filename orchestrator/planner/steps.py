"""The planner makes a pattern's steps ready to run, one at a time."""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import starmap

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.patterns.base import Step, Study
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner import cost
from linkgauge.orchestrator.planner.alike import AlikeOps, PathFinder
from linkgauge.orchestrator.planner.skips import NoPath, SkipCode, SkippedOp
from linkgauge.orchestrator.planner.teams import form_teams
from linkgauge.orchestrator.planner.untested_gpus import obstacle_of_others
from linkgauge.workers.protocol.ops import Device, Function, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule


@dataclass(frozen=True)
class PlannedStep:
    step_id: str
    test: Test
    condition: Condition | None
    ops: tuple[RoutedOp, ...]
    kinds: tuple[AlikeOps, ...]
    """These are the same ops, sorted into kinds."""
    skipped: tuple[SkippedOp, ...]
    schedule: Schedule
    estimated_s: float
    timeout_s: float
    rails: tuple[int, ...]
    study: Study | None

    @cached_property
    def memory_bytes(self) -> Counter[Device]:
        return cost.memory_by_device(self.ops)

    @cached_property
    def has_background(self) -> bool:
        return any(alike.example.op.background for alike in self.kinds)

    @cached_property
    def runs_users_code(self) -> bool:
        return any(isinstance(alike.example.op, Function) for alike in self.kinds)

    @cached_property
    def searches(self) -> bool:
        return any(alike.example.searches for alike in self.kinds)

    def entangled(self, ranks: Collection[int], cluster: Cluster) -> set[int]:
        """Return these ranks and all whose ops would hang without them, or bear a lighter load."""
        joined: list[Iterable[object]] = [
            [("team", routed.rendezvous_id), *(device.rank for device in routed.op.devices)]
            for routed in self.ops
        ]
        joined += ([host, *(rank.index for rank in own)] for host, own in cluster.hosts.items())
        groups = (each for each in connected_groups(joined) if any(rank in each for rank in ranks))
        return {member for group in groups for member in group if isinstance(member, int)}

    def tasks(self) -> dict[tuple[int, ...], list[int]]:
        """Map the op indices of each task to the ranks that have it, such as both of a pair."""
        shares: dict[int, list[int]] = defaultdict(list)
        for alike in self.kinds:
            for ranks in alike.ranks.values():
                for rank, index in zip(ranks, alike.indices, strict=True):
                    shares[rank].append(index)
        tasks: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for rank, indices in shares.items():
            indices.sort()
            tasks[tuple(indices)].append(rank)
        return tasks


def plan_steps(tests: Iterable[Test], cluster: Cluster) -> Iterator[PlannedStep]:
    return (step for _, steps in plan_tests(tests, cluster) for step in steps)


def plan_tests(
    tests: Iterable[Test], cluster: Cluster
) -> Iterator[tuple[Test, Iterator[PlannedStep]]]:
    """Yield each test with its steps. The parameters of the tests must be resolved."""

    def steps(test: Test, identity: tuple[object, ...]) -> Iterator[PlannedStep]:
        own = test.params.steps(cluster) if test.params.applies_to(cluster) else ()
        for number, step in enumerate(own):
            yield plan_step(test, step, step_id_of((*identity, number), step, cluster), cluster)

    repeats: Counter[tuple[str, str]] = Counter()
    for test in tests:
        key = (test.name, test.params_json)
        repeats[key] += 1
        yield test, steps(test, (test.pattern, *key, repeats[key]))


def plan_step(test: Test, step: Step, step_id: str, cluster: Cluster) -> PlannedStep:
    finder = PathFinder(cluster, all(params.may_stage for params in test.params.with_nested()))
    schedule = step.schedule or test.params.schedule
    is_plain = not (step.study or schedule.one_by_one)
    routed, skipped = _route(step, zlib.crc32(step_id.encode()), cluster, finder, is_plain)
    lost = [skip for skip in skipped if skip.op.background]
    skipped = [skip for skip in skipped if not skip.op.background]
    if lost and not any(item.op.background for item in routed):
        reason = f"its background cannot run: {lost[0].reason}"
        code: SkipCode = "unavailable" if lost[0].broken_nics else lost[0].code
        skipped += [SkippedOp(item.index, item.op, reason, code) for item in routed]
        routed = []
    ops = () if all(item.op.background for item in routed) else _share_sms(routed, cluster)
    kinds = tuple(map(AlikeOps, grouped(ops, lambda item: finder.kinds[item.index]).values()))
    timeout_s = step.timeout_s if step.schedule else test.params.timeout
    estimated_s, deadline_s = cost.times_s(kinds, schedule, cluster)
    return PlannedStep(
        step_id,
        test,
        step.condition,
        ops,
        kinds,
        tuple(skipped),
        schedule,
        estimated_s,
        timeout_s or deadline_s,
        step.rails,
        step.study,
    )


def _route(
    step: Step, base_seed: int, cluster: Cluster, finder: PathFinder, is_plain: bool
) -> tuple[Sequence[RoutedOp], list[SkippedOp]]:
    left_out = cluster.left_out
    with_paths, skipped = [], []
    for index, op in enumerate(step.ops):
        try:
            if index in step.skip_reasons:
                raise NoPath(step.skip_reasons[index])
            if left_out and (absent := [d.rank for d in op.devices if d.rank in left_out]):
                skipped.append(SkippedOp(index, op, left_out[absent[0]], "left_out"))
                continue
            if cluster.has_untested_gpus and (obstacle := obstacle_of_others(op, cluster)):
                raise NoPath(obstacle)
            # The seeds lie far apart, because an op's sources take consecutive seeds.
            seed = (base_seed + index * 0x9E3779B1) % 2**32
            with_paths.append(finder.routed(index, op, seed))
        except NoPath as reason:
            skipped.append(SkippedOp(index, op, str(reason), reason.code, reason.broken_nics))
    routed, without_teams = form_teams(with_paths, cluster, is_plain)
    return routed, skipped + without_teams


def step_id_of(identity: tuple[object, ...], step: Step, cluster: Cluster) -> str:
    """Return an id that is the same for the same work on the same hardware, in any run."""
    devices = {(d.rank, d.kind, d.index): 0 for op in step.ops for d in op.devices}
    text = f"({identity!r}, [{', '.join(starmap(_identity_texts(cluster), devices))}])"
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=1)
def _identity_texts(cluster: Cluster) -> Callable[..., str]:
    return cache(lambda *fields: repr(cluster.identity(Device(*fields))))


def _share_sms(ops: Sequence[RoutedOp], cluster: Cluster) -> tuple[RoutedOp, ...]:
    """Split a GPU's SMs among kernels that each asked for all of them, and would take turns."""
    kernels = {
        routed.index: routed.op
        for routed in ops
        if isinstance(routed.op, Transfer)
        and routed.op.executor == "kernel"
        and routed.path != "nccl"
    }
    if not kernels:
        return tuple(ops)
    sharers = Counter(cluster.identity(op.device) for op in kernels.values())
    # All of a GPU's NCCL ops are one kernel.
    sharers.update({cluster.identity(d) for r in ops if r.path == "nccl" for d in r.op.devices})

    def shared(routed: RoutedOp) -> RoutedOp:
        op = kernels.get(routed.index)
        if op is None or op.blocks or routed.searches:
            return routed
        if (count := sharers[cluster.identity(op.device)]) == 1:
            return routed
        blocks = max(1, cluster.gpu(op.device).sm_count // count)
        return replace(routed, op=replace(op, blocks=blocks))

    return tuple(map(shared, ops))
