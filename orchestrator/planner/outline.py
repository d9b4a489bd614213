"""Before anything runs, a plan is resolved for its cluster, checked against it, and added up."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.errors import LinkgaugeError, Mistake, PlanError
from linkgauge.orchestrator.model.units import format_size
from linkgauge.orchestrator.patterns import registry
from linkgauge.orchestrator.patterns.base import ClusterMismatch, beyond_gpu_caches
from linkgauge.orchestrator.patterns.interference.pattern import Contention
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Plan, Test
from linkgauge.orchestrator.planner.cost import DRIVER_S_FOR_AN_OP, memory_by_hardware
from linkgauge.orchestrator.planner.coverage import PlannedCoverage
from linkgauge.orchestrator.planner.nics import check_choices, unused_keys
from linkgauge.orchestrator.planner.setup_time import SetupTime
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.planner.summaries import summaries
from linkgauge.workers.protocol.ops import Compute

_AUTO_SMALL_BYTES, _AUTO_LARGE_BYTES = 64 << 20, 256 << 20
_AUTO_MIN_BYTES = 4 << 10
_AUTO_HEADROOM = 4
_AUTO_HOST_BYTES = 2 << 30
_AUTO_GPU_BYTES = 8 << 30
"""`size: auto` puts at most this much on one device, which bounds its time too."""


@dataclass
class TestOutline:
    __test__ = False  # This keeps pytest from collecting the class.

    test: Test
    steps: int = 0
    ops: int = 0
    """This counts the measured ops, each of which becomes a row of `results/`."""
    memory_bytes: int = 0
    """No step needs more than this on one device."""
    estimated_s: float = 0.0
    paths: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Outline:
    plan: Plan
    """The parameters of this plan are resolved."""
    cluster: Cluster
    tests: tuple[TestOutline, ...]
    coverage: PlannedCoverage
    warnings: tuple[str, ...]
    """These say what is odd about the cluster, and what the plan leaves unmeasured."""

    @property
    def steps(self) -> int:
        return sum(test.steps for test in self.tests)

    @property
    def ops(self) -> int:
        return sum(test.ops for test in self.tests)

    @property
    def memory_bytes(self) -> int:
        return max(test.memory_bytes for test in self.tests)

    @property
    def estimated_s(self) -> float:
        return sum(test.estimated_s for test in self.tests)


def outline(
    plan: Plan, cluster: Cluster, between_steps: Callable[[], None] = lambda: None
) -> Outline:
    """Fit the plan to the cluster. That can take long, so `between_steps` may raise to end it."""
    mistakes = []
    tests = []
    coverage, warnings = PlannedCoverage(cluster), roster.warnings(cluster)
    setup = SetupTime(cluster)
    for test in plan.tests:
        try:
            warnings += check_choices(test.params, cluster)
            fitted = _resolve(test, cluster)
            tests.append(_outline_test(fitted, cluster, coverage, setup, between_steps))
        except ClusterMismatch as mismatch:
            mistakes.append(Mistake(test.node.find(mismatch.path).place, str(mismatch)))
        except Exception as error:
            if isinstance(error, LinkgaugeError) or not registry.package_of(test.pattern):
                raise
            mistakes.append(_plugin_failure(test, error))
    if mistakes:
        raise PlanError(mistakes)
    warnings += (*coverage.warnings, *unused_keys([(item.test, item.paths) for item in tests]))
    warnings += (
        f"{item.test.title} measures nothing, because it pairs no two devices of this cluster."
        for item in tests
        if not item.steps and item.test.params.applies_to(cluster)
    )
    counters = plan.counters.resolved(len(cluster.hosts))
    studies = (test.params for test in plan.tests if isinstance(test.params, Contention))
    if cluster.has_gpus and any(study.explain for study in studies):
        counters = counters.with_l2()
    resolved = replace(plan, counters=counters, tests=tuple(item.test for item in tests))
    return Outline(resolved, cluster, tuple(tests), coverage, tuple(dict.fromkeys(warnings)))


def _plugin_failure(test: Test, error: Exception) -> Mistake:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = (
        f'The package {registry.package_of(test.pattern)} cannot plan its pattern "{test.pattern}" '
        f"({type(error).__name__} at {frame.filename}:{frame.lineno}: {error})."
    )
    return Mistake(test.node.find(["pattern"]).place, message)


def _outline_test(
    test: Test,
    cluster: Cluster,
    coverage: PlannedCoverage,
    setup: SetupTime,
    between_steps: Callable[[], None],
) -> TestOutline:
    result = TestOutline(test)
    for summary in summaries(test, cluster, coverage):
        between_steps()
        result.steps += 1
        result.ops += summary.ops
        result.estimated_s += summary.estimated_s + summary.ops * DRIVER_S_FOR_AN_OP
        setup.add_step(summary.examples)
        result.skipped.update(summary.skipped)
        for step in summary.examples:
            follow_ups = step.study.follow_ups if step.study else ()
            result.estimated_s += sum(each.estimated_s for each in follow_ups)
            result.paths.update(routed.path for routed in step.ops)
            result.memory_bytes = max(result.memory_bytes, _checked_memory_bytes(step, cluster))
    result.estimated_s += setup.end_test(test)
    return result


def _checked_memory_bytes(step: PlannedStep, cluster: Cluster) -> int:
    """Return the most that the step needs of one memory, or refuse it if that is not free."""
    most_bytes = 0
    for where, _, needed, free in _demands(step, cluster):
        most_bytes = max(most_bytes, needed)
        if free is not None and needed > free:
            only_computes = all(isinstance(routed.op, Compute) for routed in step.ops)
            raise ClusterMismatch(
                ("workload", "gemm") if only_computes else ("traffic", "size"),
                f"{step.test.title} needs {needed:,} bytes ({format_size(needed)}) {where}, which "
                f"has {free:,} ({format_size(free)}) free. Every op has buffers of its own, "
                "so use a smaller size or fewer ops.",
            )
    return most_bytes


def _demands(step: PlannedStep, cluster: Cluster) -> Iterator[tuple[str, bool, int, int | None]]:
    """Yield (where, is it a GPU, bytes needed, bytes free) for each memory that the step uses."""
    by_host: Counter[str] = Counter()
    for (host, name), (device, needed) in memory_by_hardware(step.memory_bytes, cluster).items():
        if device.is_gpu or len(cluster.ranks[device.rank].numa_nodes) > 1:
            where = f"on {device} ({name} of {host})"
            yield where, device.is_gpu, needed, cluster.hardware(device).free_bytes
        if not device.is_gpu:
            by_host[host] += needed
    for host, needed in by_host.items():
        free = cluster.hosts[host][0].inventory.free_bytes
        yield f"of host memory on {host}", False, needed, free


def _resolve(test: Test, cluster: Cluster) -> Test:
    """Resolve `size: auto`, which starts beyond the caches and halves until memory is ample."""
    cache_bytes = max(node.cache_bytes for node in cluster.ranks[0].inventory.numa_nodes)
    needs_large = cluster.has_gpus or 2 * cache_bytes > _AUTO_SMALL_BYTES
    size_bytes = beyond_gpu_caches(_AUTO_LARGE_BYTES, cluster) if needs_large else _AUTO_SMALL_BYTES
    is_auto = any(params.has_auto_size for params in test.params.with_nested())
    while True:
        resolved = replace(test, params=test.params.resolved(cluster, size_bytes))
        if not is_auto or size_bytes <= _AUTO_MIN_BYTES or _is_light(resolved, cluster):
            return resolved
        size_bytes //= 2


def _is_light(test: Test, cluster: Cluster) -> bool:
    first = 2 if isinstance(test.params, InRounds) else None  # All rounds are alike.
    found = islice(summaries(test, cluster, None, _AUTO_HEADROOM), first)
    for step in (step for summary in found for step in summary.examples):
        if any(isinstance(routed.op, Compute) for routed in step.ops):
            continue
        for _, is_gpu, needed, free in _demands(step, cluster):
            max_bytes = _AUTO_GPU_BYTES if is_gpu else _AUTO_HOST_BYTES
            if needed > max_bytes or (free is not None and needed * _AUTO_HEADROOM > free):
                return False
    return True
