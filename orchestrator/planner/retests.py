"""The pairs and flows that the judge wants measured again become steps of their test."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.switch_graph import Probe
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step, step_id_of

Retest = Sequence[tuple[End, End]] | Probe


class RetestPlanner:
    def __init__(self, test: Test, cluster: Cluster) -> None:
        assert isinstance(test.params, InRounds)
        self._test, self._cluster = test, cluster
        self.fabric = fabric = test.params.round_robin(cluster).fabric
        self._of_hosts = {host: node for node, host in enumerate(cluster.hosts)}
        self._of_devices = {str(d): n for rail in fabric.wiring for n, d in enumerate(rail.ends)}

    def steps(self, chosen: Iterable[Retest], after: str) -> Iterator[PlannedStep]:
        """Run each set of pairs or flows at once. `after` is the id of the test's last step."""
        test, cluster = self._test, self._cluster
        for number, step in enumerate(chain.from_iterable(map(self._steps_of, chosen))):
            yield plan_step(test, step, step_id_of((after, number), step, cluster), cluster)

    def _steps_of(self, retest: Retest) -> Iterator[Step]:
        if isinstance(retest, Probe):
            params = self._test.params
            duration_s = max(params.schedule.duration_s, retest.duration_s)
            schedule = replace(params.schedule, duration_s=duration_s)
            step = self.fabric.step_of_probe(retest)
            yield replace(step, schedule=schedule, timeout_s=params.timeout)
        else:  # All rails run, as in the rounds, because a host's NICs may hold each other back.
            pairs = dict.fromkeys((self._node(src), self._node(dst)) for src, dst in retest)
            yield from self.fabric.steps([*pairs], "retest")

    def _node(self, end: End) -> int:
        if self.fabric.is_between_hosts:
            return self._of_hosts[end.host]
        return self._of_devices[end.device]
