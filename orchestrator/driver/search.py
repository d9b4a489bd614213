"""Find the block count for `blocks: best` in brief trials, which leave no rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.planner.alike import AlikeOps
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.protocol.ops import Transfer
from linkgauge.workers.protocol.tasks import Schedule

_TRIAL = Schedule(warmups=1, iterations=3)
_GOOD_SHARE_OF_BEST = 0.99
_REFINEMENTS = 4


def run_best(
    step: PlannedStep,
    cluster: Cluster,
    run: Callable[[PlannedStep], Outcome],
    warn: Callable[[str], None],
) -> tuple[PlannedStep, Outcome]:
    """Search, and then measure the best count afresh, since the winner of many trials was lucky."""
    searching = {routed.index: routed.op for routed in step.ops if routed.searches}
    rates: dict[int | None, float] = {}
    for blocks in _candidates(step, cluster, rates):
        trial = replace(_with_blocks(step, blocks), schedule=_TRIAL)
        outcome = run(trial)
        if outcome.has_faults:
            warn(
                f"{step.test.title} failed while the best blocks were sought, so that step's rows "
                "are from the last try, and not at the best count."
            )
            return trial, outcome
        seconds = {index: np.median(outcome.intervals[index].seconds) for index in searching}
        rates[blocks] = sum(
            op.size_bytes / max(float(seconds[index]), 1e-9)
            for index, op in searching.items()
            if isinstance(op, Transfer)
        )
    best = _with_blocks(step, _fewest_as_good(rates))
    return best, run(best)


def _candidates(
    step: PlannedStep, cluster: Cluster, rates: dict[int | None, float]
) -> Iterator[int | None]:
    """Yield doublings, then bisections next to the best so far. The caller fills in `rates`."""
    low, high, may_take_all = _range(step, cluster)
    yield from dict.fromkeys(min(low << n, high) for n in range(high.bit_length() + 1))
    if may_take_all:
        yield None
    for _ in range(_REFINEMENTS):
        if (best := _fewest_as_good(rates)) is None:
            return
        tried = [blocks for blocks in rates if blocks]
        below = max((blocks for blocks in tried if blocks < best), default=best)
        above = min((blocks for blocks in tried if blocks > best), default=best)
        middles = {(below + best) // 2, (best + above) // 2}
        yield from sorted(middles - rates.keys())


def _range(step: PlannedStep, cluster: Cluster) -> tuple[int, int, bool]:
    """Return the least and the most blocks to try, and whether to try the whole GPU too.

    By default, the most is what leaves every kernel of the step SMs of its own.
    """
    free: dict[tuple[str, str], int] = {}
    searching: Counter[tuple[str, str]] = Counter()
    is_alone = True
    for routed in step.ops:
        if isinstance(op := routed.op, Transfer) and op.executor == "kernel":
            gpu = cluster.identity(op.device)
            is_alone &= gpu not in free and not op.tuning.kernel.single_stream
            free[gpu] = free.get(gpu, cluster.gpu(op.device).sm_count) - (op.blocks or 0)
            if op.tuning.kernel.search:
                min_blocks, max_blocks = op.tuning.kernel.search
                searching[gpu] += 1
    fitting = min(free[gpu] // count for gpu, count in searching.items())
    return min_blocks, max_blocks or max(min_blocks, fitting), is_alone and max_blocks is None


def _fewest_as_good(rates: dict[int | None, float]) -> int | None:
    """Return the fewest blocks that come within 1% of the best rate, or None for the whole GPU."""
    enough = _GOOD_SHARE_OF_BEST * max(rates.values())
    good = (blocks for blocks, rate in rates.items() if blocks and rate >= enough)
    return min(good, default=None)


def _with_blocks(step: PlannedStep, blocks: int | None) -> PlannedStep:
    ops = tuple(
        replace(routed, op=replace(routed.op, blocks=blocks))
        if routed.searches and isinstance(routed.op, Transfer)
        else routed
        for routed in step.ops
    )
    return replace(step, ops=ops, kinds=tuple(AlikeOps([routed]) for routed in ops))
