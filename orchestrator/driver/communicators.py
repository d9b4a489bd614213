"""Decide before each step whether the workers build NCCL's communicators or reuse them.

Only the driver knows which workers have been replaced, so only it can make all members agree.
"""

from collections.abc import Callable, Collection, Mapping, Set
from typing import Any

from linkgauge.orchestrator.driver.agents import START_TIMEOUT_S, Agents
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import RETESTS
from linkgauge.orchestrator.plan.model import Test
from linkgauge.orchestrator.planner.communicators import Communicators
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.workers.protocol import messages as m

_NONE = Communicators()


class KeptCommunicators:
    def __init__(self, agents: Agents, cluster: Cluster, warn: Callable[[str], None]) -> None:
        self._agents, self._cluster, self._warn = agents, cluster, warn
        self._kept, self._steps = _NONE, 0
        self._holders: set[int] = set()
        """These ranks may hold communicators and buffers, whether or not those are still of use."""
        self._test: Test | None = None
        self._rails: Communicators | None = None
        self._left_out = 0
        self._may_join_rails = True

    def before(self, step: PlannedStep, in_agent: Set[int]) -> m.CommunicatorUse:
        """Get the workers ready for a step, and return what they are to do in it."""
        if len(self._cluster.left_out) != self._left_out:
            self._left_out = len(self._cluster.left_out)
            self._kept, self._rails, self._may_join_rails = _NONE, None, True
        is_new_test, self._test = step.test is not self._test, step.test
        if is_new_test:
            self._rails = None
        if all(alike.example.path != "nccl" for alike in step.kinds):
            if is_new_test:
                self._leave(self._holders, step)
            return "build"
        if in_agent:  # The agent's thread cannot be killed, so it is left with nothing.
            self._leave(self._holders, step)
            return "once"
        if self._steps < self._kept.max_steps and self._kept.serve(step):
            self._steps += 1
            return "reuse"
        has_rails = self._join_rails(step)
        self._kept = self._rails if has_rails and self._rails else Communicators.of_step(step)
        if is_new_test:
            self._leave(self._holders - self._kept.ranks, step, self._kept)
        self._holders |= self._kept.ranks
        self._steps = 1
        return "reuse" if has_rails else "build"

    def invalidate(self) -> None:
        """Reuse nothing, since a worker has failed and its peers' communicators lack a member."""
        self._kept = _NONE

    def _leave(self, ranks: Set[int], step: PlannedStep, kept: Communicators = _NONE) -> None:
        """Free what these ranks keep, so that no test runs beside the leftovers of another."""
        self._ask(dict.fromkeys(ranks - self._cluster.left_out.keys(), m.Leave()), step)
        self._holders, self._kept = self._holders - ranks, kept

    def _join_rails(self, step: PlannedStep) -> bool:
        """Build a communicator for each rail, if those serve the step, and tell whether they do.

        This waits for every host of a rail, so it comes before the step and is no part of it. If it
        fails, each pair builds its own, and only a pair with the faulty host fails.
        """
        if step.condition in RETESTS or not self._may_join_rails:
            return False
        self._rails = self._rails or Communicators.of_rails(step.test, self._cluster)
        if not self._rails.serve(step):
            return False
        rails = [sorted(gpus) for gpus, _ in self._rails.teams]
        leaders: dict[int, list[int]] = {}
        for first, *_ in rails:
            leaders.setdefault(first.rank, []).append(first.index)
        ids, problem = self._ask({r: m.MakeIds(tuple(own)) for r, own in leaders.items()}, step)
        if not problem:
            memberships: dict[int, dict[int, m.Membership]] = {}
            for gpus in rails:
                unique_id = ids[gpus[0].rank].by_gpu[gpus[0].index]
                for position, gpu in enumerate(gpus):
                    own = m.Membership(unique_id, len(gpus), position)
                    memberships.setdefault(gpu.rank, {})[gpu.index] = own
            self._holders |= memberships.keys()
            _, problem = self._ask({r: m.Join(own) for r, own in memberships.items()}, step)
        if problem:
            self._may_join_rails = False
            self._warn(
                f"NCCL could not join the GPUs of each rail ({problem}). Until a node is left out, "
                "each pair builds its own communicator, which takes longer."
            )
        return not problem

    def _ask(
        self, requests: Mapping[int, object], step: PlannedStep
    ) -> tuple[dict[int, Any], str | None]:
        """Return the replies and the first failure, if any. Workers that failed are replaced."""
        agents = self._agents

        def dependents(lost: Collection[int]) -> Collection[int]:
            return requests.keys() if any(rank in requests for rank in lost) else ()

        replies = agents.ask(requests, step.timeout_s, dependents=dependents)
        failed = {rank: reply for rank, reply in replies.items() if type(reply) is m.Failure}
        if not failed:
            return replies, None
        agents.ask(dict.fromkeys(failed.keys() - agents.lost.keys(), m.Restart()), START_TIMEOUT_S)
        rank = min(failed, key=lambda rank: (failed[rank].status == "timeout", rank))
        return replies, f"{agents.name(rank)}: {failed[rank].cause}"
