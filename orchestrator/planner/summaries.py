"""An outline sums up each step of a test, by a short cut if the test's pattern allows one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.between_nodes import InPairs
from linkgauge.orchestrator.patterns.collectives import Collectives
from linkgauge.orchestrator.patterns.cover.loads import MAX_FLOWS_OF_A_NIC
from linkgauge.orchestrator.patterns.fabric import Endpoint
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.coverage import PlannedCoverage
from linkgauge.orchestrator.planner.examples import summarize_collective, summarize_flows
from linkgauge.orchestrator.planner.host_kinds import HostKinds
from linkgauge.orchestrator.planner.rounds import StepSummary, summarize_rounds
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step, plan_steps
from linkgauge.workers.protocol.ops import Path

_MAX_HOSTS_PLANNED = 64
"""Up to this size every op is planned, other than those of rounds."""


def summaries(
    test: Test, cluster: Cluster, coverage: PlannedCoverage | None, headroom: int = 1
) -> Iterator[StepSummary]:
    """Summarize each step, from examples where there are many hosts.

    Without a coverage to add to, this only serves to choose a size. Rounds then stand for a cover,
    so that the size does not depend on what was traced.
    """
    params = test.params
    if not params.applies_to(cluster):
        return
    is_large = len(cluster.hosts) > _MAX_HOSTS_PLANNED
    ends: Iterable[Endpoint | None]
    if (
        isinstance(params, InRounds)
        and (rounds := params.round_robin(cluster)).fabric.is_between_hosts
    ):
        fabric, ends = rounds.fabric, chain(*rounds.fabric.endpoints)
        if coverage and rounds.rounds.peers == "cover":
            coverage.add_cover(rounds.cover)
        if coverage and rounds.cover:
            kinds = HostKinds.in_fabric(fabric, MAX_FLOWS_OF_A_NIC * rounds.payload.size_bytes)
            step_of = partial(params.step_of_cover, rounds)
            found = summarize_flows(test, rounds.cover.steps, step_of, kinds, cluster)
        else:
            found = summarize_rounds(test, rounds, cluster, headroom)
    elif is_large and isinstance(params, InPairs) and params.pairwise.choice.scope != "node":
        fabric = params.fabric(cluster)
        pairings = list(params.pairs(fabric.node_count))
        ends = (rail[node] for node in {*chain(*chain(*pairings))} for rail in fabric.endpoints)
        steps = ((None, flows) for pairs in pairings for flows in fabric.flows(pairs))
        kinds = HostKinds.in_fabric(fabric, headroom * params.pairwise.payload.size_bytes)
        found = summarize_flows(test, steps, fabric.step_between, kinds, cluster)
    else:
        yield from _without_fabric(test, cluster, coverage, headroom if is_large else None)
        return
    paths: dict[int, Path] = {}
    for summary in found:
        paths |= {step.rails[r.index]: r.path for step in summary.examples for r in step.ops}
        yield summary
    if coverage:
        coverage.add_ends(fabric, filter(None, ends), paths)


def _without_fabric(
    test: Test, cluster: Cluster, coverage: PlannedCoverage | None, headroom: int | None
) -> Iterator[StepSummary]:
    """`headroom` is None where there are so few hosts that each op is planned."""
    params = test.params
    if headroom and isinstance(params, Collectives) and not params.call.choice.devices:
        team, *others = params.teams(cluster)
        if not others:
            yield (summary := summarize_collective(test, team, cluster, headroom))
            if coverage and (ops := summary.examples[0].ops):
                coverage.add_team(team, ops[0].path)
            return
    if not test.traits.is_periodic:
        yield from (_summary(step, coverage) for step in plan_steps([test], cluster))
        return
    known: dict[int, tuple[Step, StepSummary]] = {}  # A step that comes again is planned once.
    for step in params.steps(cluster):
        if id(step) in known:
            yield replace(known[id(step)][1], examples=[])
        else:
            known[id(step)] = step, _summary(plan_step(test, step, "", cluster), coverage)
            yield known[id(step)][1]


def _summary(step: PlannedStep, coverage: PlannedCoverage | None) -> StepSummary:
    count = len(step.skipped) + sum(not routed.op.background for routed in step.ops)
    if coverage:
        coverage.add_step(step)
    return StepSummary([step], step.estimated_s, count, Counter(s.reason for s in step.skipped))
