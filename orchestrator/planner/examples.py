"""A few hosts of each kind stand for a step between many, whose ops are too many to plan twice."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.collectives import Collectives
from linkgauge.orchestrator.patterns.fabric import EndpointFlow
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.host_kinds import HostKinds
from linkgauge.orchestrator.planner.rounds import StepSummary
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step
from linkgauge.workers.protocol.ops import Device

Flows = Sequence[EndpointFlow]


def summarize_flows(
    test: Test,
    steps: Iterable[tuple[Condition | None, Flows]],
    step_of: Callable[[Flows, Condition | None], Step],
    kinds: HostKinds,
    cluster: Cluster,
) -> Iterator[StepSummary]:
    """Summarize each step from a few of its flows.

    The busiest host of each kind gives the time and the memory. One flow between two kinds of host
    shows whether all such flows are skipped.
    """
    kind = kinds.of_node
    skips: dict[tuple[int, int, int, int], list[str]] = {}

    def planned(flows: Flows, condition: Condition | None) -> PlannedStep:
        return plan_step(test, step_of(flows, condition), "", cluster)

    for condition, flows in steps:
        examples, skipped = [], Counter[str]()
        sorts = grouped(flows, lambda f: (kind[f[0].node], f[0].rail, kind[f[1].node], f[1].rail))
        counts: Counter[int] = Counter()
        for sort, own in sorts.items():
            if sort not in skips:
                examples.append(planned(own[:1], condition))
                skips[sort] = list(map(kinds.reason, examples[-1].skipped))
            skipped.update(dict.fromkeys(skips[sort], len(own)))
            if not skips[sort]:
                counts.update([end.node for src, dst, _ in own for end in (src, dst)])
        nodes = {*{kind[node]: node for node, _ in reversed(counts.most_common())}.values()}
        busiest = planned([f for f in flows if f[0].node in nodes or f[1].node in nodes], condition)
        yield StepSummary([*examples, busiest], busiest.estimated_s, len(flows), skipped)


def summarize_collective(
    test: Test, team: Sequence[Device], cluster: Cluster, headroom: int
) -> StepSummary:
    """Two hosts of each kind form a small team, whose ops have the buffers of the large one."""
    params = test.params
    assert isinstance(params, Collectives)
    max_ranks = max(map(len, cluster.hosts.values()))
    kinds = HostKinds(cluster, 2 * headroom * params.call.payload.size_bytes * max_ranks)
    hosts: dict[str, int] = {}  # Each chosen host maps to the number of hosts that it stands for.
    for own in grouped(cluster.hosts, kinds.of_host.get).values():
        hosts |= zip(own, (1, len(own) - 1), strict=False)
    ranks = {rank.index for host in hosts for rank in cluster.hosts[host]}
    ops = list(params.call.ops(team, [device for device in team if device.rank in ranks]))
    step = plan_step(test, Step([replace(op, participants=len(ops)) for op in ops]), "", cluster)
    skipped: Counter[str] = Counter()
    for skip in step.skipped:
        skipped[kinds.reason(skip)] += hosts[cluster.host(skip.op.src)]
    whole = replace(step, ops=tuple(replace(routed, op=ops[routed.index]) for routed in step.ops))
    return StepSummary([whole], step.estimated_s, len(team), skipped)
