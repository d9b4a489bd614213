"""Send paced flows through the NICs and over the cables that seem to lose packets.

A healthy link drops packets too, whenever its queue fills. A flow at half of its rate fills none,
as long as it has the link to itself. InfiniBand drops nothing for a full queue, and needs no pace.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping

from linkgauge.orchestrator.driver.trial_routes import Choice, TrialRoutes
from linkgauge.orchestrator.driver.trials import Trial, step_of, tests_with_trials, verbs_of_trials
from linkgauge.orchestrator.judge.check.failures.loss_evidence import (
    RDMA_MTU,
    LossEvidence,
    resending_tests,
)
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol.ops import Verbs
from linkgauge.workers.protocol.tasks import Schedule

_SEGMENTS = 4000
"""At a loss of 0.5%, 20 of these are resent. Fewer than 4 are in one trial of 300,000."""
_SCHEDULE = Schedule(warmups=0, iterations=4)
_USUAL_MTU = 1500
_SHARE_OF_RATE = 0.5
_MAX_TRIAL_S = 30.0
_TIMEOUT_S = 10 * _MAX_TRIAL_S
_MAX_ROUNDS = 16


def loss_trials(
    plan: Plan, cluster: Cluster, stored: Callable[[], Results]
) -> Iterator[PlannedStep]:
    """Yield steps until every suspect is settled. Each is to be run and stored before the next.

    `stored` opens all rows so far, so a run that is resumed goes on where it stopped.
    """
    if not (tests := tests_with_trials(plan, cluster)):
        return
    resending = resending_tests(results := stored())
    if not (test := next((test for test in tests[::-1] if test.index in resending), None)):
        return
    evidence = LossEvidence(results)
    joined = evidence.joined | results.switch_graph.joined
    routes = TrialRoutes(evidence.fabric, cluster, evidence.rails, joined)
    verbs = verbs_of_trials(plan, cluster, results)
    for _ in range(_MAX_ROUNDS):
        if not (steps := _Round(evidence, routes, verbs).steps()):
            return
        for number, trials in enumerate(steps):
            step = step_of(trials, cluster, _SCHEDULE, _TIMEOUT_S, "paced")
            yield plan_step(test, step, f"paced-{len(evidence.paced)}-{number}", cluster)
        evidence.read_paced(stored())


class _Round:
    """A round has two steps, in each of which no two flows share a NIC or a link."""

    def __init__(
        self, evidence: LossEvidence, routes: TrialRoutes, verbs: Mapping[NicKey, Verbs]
    ) -> None:
        self._evidence, self._routes, self._verbs = evidence, routes, verbs
        routes.doubts, routes.suspects = evidence.doubts(), set(evidence.suspects)
        self._mtus = dict(evidence.fabric.devices.nics.select("number", "mtu").iter_rows())
        self._trials: list[list[Trial]] = [[], []]
        self._busy: list[set[Hashable]] = [set(), set()]

    def steps(self) -> list[list[Trial]]:
        evidence, routes = self._evidence, self._routes
        for nic, partners in evidence.wanted_partners().items():
            for partner in partners:
                there = routes.between(nic, partner, self._busy[0])
                if there and (back := routes.between(partner, nic, self._busy[1])):
                    self._add(0, there)
                    self._add(1, back)
                    break
        links, leaves = evidence.wanted_links(), evidence.wanted_pairs()
        served: set[int] = set()
        for step, busy in enumerate(self._busy):
            # What got no flow of its own goes first, since another suspect's cannot tell the two
            # apart. What the first step crosses need not again, unless it has lost packets.
            for link in sorted(links, key=served.__contains__):
                is_done = step and ("link", link) in self._busy[0] and not routes.doubts[link]
                if not is_done and (flow := routes.across(link, busy)):
                    served.add(link)
                    self._add(step, flow)
            for pairs in leaves:
                flows = (routes.unsteered(*pair, busy) for pair in pairs[step:] + pairs[:step])
                self._add(step, next(filter(None, flows), None))
        return [trials for trials in self._trials if trials]

    def _add(self, step: int, flow: Choice | None) -> None:
        if flow is None:
            return
        keys, pair = self._evidence.fabric.keys, flow[:2]
        bytes_per_s = _SHARE_OF_RATE * self._slowest_gb_per_s(flow) * 1e9
        verbs, mtu = self._verbs.get(keys[flow.src]), min(self._mtus[n] or _USUAL_MTU for n in pair)
        total_bytes = _SEGMENTS * (RDMA_MTU if verbs else mtu)
        if total_bytes <= _MAX_TRIAL_S * bytes_per_s:
            self._busy[step] |= self._routes.needs(flow)
            size_bytes, rail = total_bytes // _SCHEDULE.iterations, self._evidence.rails[flow.src]
            ends = keys[flow.src], keys[flow.dst]
            self._trials[step].append(
                Trial(*ends, size_bytes, rail, round(bytes_per_s), flow.route, verbs)
            )

    def _slowest_gb_per_s(self, flow: Choice) -> float:
        """A link that no known route has crossed is as slow as any flow of the leaves was."""
        evidence, nics = self._evidence, [flow.src, flow.dst]
        of_links = [evidence.slowest_on_links.get(link) for link in flow.route or ()]
        if flow.route is None or None in of_links:
            nics = [mate for nic in nics for mate in evidence.fabric.mates(nic)]
        return min(filter(None, [*map(evidence.slowest_gb_per_s.get, nics), *of_links]))
