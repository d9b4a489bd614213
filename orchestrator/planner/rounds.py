"""A few pairs of hosts stand for each round of a survey, whose ops are too many to visit.

No host is in two pairs of a round. So what a pair's ops take, and whether they can run, depends on
its two hosts alone, and is the same for any two hosts of the same kinds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.fabric import Pair
from linkgauge.orchestrator.patterns.round_robin import RoundRobin
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.host_kinds import HostKinds
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step

_MAX_PAIRS_KEPT = 4096


@dataclass(frozen=True)
class StepSummary:
    """A summary counts the ops of a real step, without listing them."""

    examples: Sequence[PlannedStep]
    """These are the step's parts of a sort that no earlier step has had."""
    estimated_s: float
    ops: int
    skipped: Counter[str]


_Turn = tuple[bool, int]
"""A step's place in its round is whether it runs backwards, and the number of its set of rails."""


def summarize_rounds(
    test: Test, round_robin: RoundRobin, cluster: Cluster, headroom: int
) -> Iterator[StepSummary]:
    hosts = HostKinds.in_fabric(round_robin.fabric, headroom * round_robin.payload.size_bytes)
    kinds = np.array(hosts.of_node)
    known: dict[int, dict[_Turn, StepSummary]] = {}  # A pair of two kinds adds this to each step.
    for firsts, seconds in round_robin.pairings():
        codes, places, counts = np.unique(
            kinds[firsts] * len(kinds) + kinds[seconds], return_index=True, return_counts=True
        )
        examples: dict[_Turn, list[PlannedStep]] = defaultdict(list)
        weighted: dict[_Turn, list[tuple[int, StepSummary]]] = defaultdict(list)
        for place, code, count in sorted(
            zip(places.tolist(), codes.tolist(), counts.tolist(), strict=True)
        ):
            if code not in known:
                pair, known[code] = (int(firsts[place]), int(seconds[place])), {}
                for turn, step in _steps_of_pair(test, pair, round_robin, cluster):
                    skipped = Counter(map(hosts.reason, step.skipped))
                    ops = len(step.ops) + len(step.skipped)
                    known[code][turn] = StepSummary((), step.estimated_s, ops, skipped)
                    examples[turn].append(step)
            for turn, outcome in known[code].items():
                weighted[turn].append((count, outcome))
        for turn in sorted(weighted):
            yield _summed(examples[turn], weighted[turn])
        if len(known) > _MAX_PAIRS_KEPT:
            known.clear()


def _summed(examples: list[PlannedStep], outcomes: list[tuple[int, StepSummary]]) -> StepSummary:
    skipped: Counter[str] = Counter()
    for pairs, outcome in outcomes:
        for reason, count in outcome.skipped.items():
            skipped[reason] += pairs * count
    longest_s = max(outcome.estimated_s for _, outcome in outcomes)
    ops = sum(pairs * outcome.ops for pairs, outcome in outcomes)
    return StepSummary(examples, longest_s, ops, skipped)


def _steps_of_pair(
    test: Test, pair: Pair, round_robin: RoundRobin, cluster: Cluster
) -> Iterator[tuple[_Turn, PlannedStep]]:
    fabric = round_robin.fabric
    for step in round_robin.steps_of_round([pair]):
        rail = step.rails[0]
        is_backwards = step.ops[0].src != fabric.wiring[rail].ends[pair[0]]
        number = next(n for n, own in enumerate(fabric.at_once) if rail in own)
        yield (is_backwards, number), plan_step(test, step, "", cluster)
