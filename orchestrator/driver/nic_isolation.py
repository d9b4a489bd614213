"""Find out which NIC of an op that got no answer is down, by trying each with other partners.

Such an op fails alone, so all trials fit in one step. A NIC is down only if every one of its trials
fails. Some stay within its leaf, and the others take several routes, so a dead switch or cable on
the way does not condemn it.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import cycle, islice, pairwise

from linkgauge.orchestrator.driver.health import Health
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.driver.trials import SHORT_BYTES, Trial, short_step
from linkgauge.orchestrator.model.bound_paths import BOUND_PATHS, BoundPath
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.switch_graph import UP
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step
from linkgauge.workers.protocol.ops import PingPong, Transfer, Verbs
from linkgauge.workers.protocol.tasks import RoutedOp

_TRIALS_EACH = 8
_TRIES_OF_AN_UPLINK = 64

_Leaf = tuple[int, str]
"""This is a switch, and the name of the NICs if Slurm's tree gives it for all rails."""


class NicIsolator:
    """An isolator follows the steps of one test. `run` runs the trials and stores their rows."""

    def __init__(self, health: Health, run: Callable[[PlannedStep], Outcome]) -> None:
        self._health, self._cluster, self._run = health, health.cluster, run
        self._failures: Counter[tuple[NicKey, BoundPath]] = Counter()
        self._verbs: Verbs | None = None
        """The present trials take `rdma` with these settings if a failed op did, or else `tcp`."""

    def after_step(self, step: PlannedStep, outcome: Outcome) -> None:
        """Try both ends of each op that got no answer, and take out the NICs that are down."""
        failed = {routed.index: self._nics(routed) for routed in _unanswered(step, outcome)}
        if not (suspects := {nic for nics in failed.values() for nic in nics}):
            return
        self._verbs = next(filter(None, map(_verbs_of, _unanswered(step, outcome))), None)
        self._failures.update((nic, self._path) for nic in suspects)
        # One that was cleared is tried ever more seldom, since a fault elsewhere fails many steps.
        waiting = {nic for nic in suspects if self._failures[nic, self._path].bit_count() == 1}
        tried = set(waiting)
        done = (routed for routed in step.ops if routed.index in outcome.intervals)
        working = {nic for routed in done for nic in self._nics(routed)}
        trials: list[Trial] = []
        for index, nics in failed.items():
            rail = step.rails[index] if step.rails else None
            for own, other in (nics, nics[::-1]) if nics else ():
                if own in waiting:
                    waiting.remove(own)
                    for partner in (partners := list(self._partners(own, other, working))):
                        src, dst = (own, partner) if own == nics[0] else (partner, own)
                        trials.append(Trial(src, dst, SHORT_BYTES, rail))
                    # A failure counts against a NIC only if its partner is seen to work.
                    if len(working.intersection(partners)) < 2:
                        idle = (nic for nic in dict.fromkeys(partners) if nic not in suspects)
                        trials += (Trial(*pair, SHORT_BYTES, rail) for pair in pairwise(idle))
        if trials:
            trials += self._over_uplinks(step, outcome)
            trials = [trial._replace(verbs=self._verbs) for trial in trials]
            again = short_step(trials, self._cluster, step.timeout_s)
            planned = plan_step(step.test, again, f"{step.step_id}-nics", self._cluster)
            self._decide(tried - working, planned, result := self._run(planned))
            self._cut_off((step, outcome), (planned, result))

    def _partners(self, own: NicKey, other: NicKey, working: set[NicKey]) -> Iterator[NicKey]:
        """Choose NICs like the one that it failed with: its neighbours, and a spread of others."""
        hosts = list(self._cluster.hosts)
        place = hosts.index(own[0])
        like = [
            nic
            for host in hosts[place + 1 :] + hosts[:place]
            if (nic := self._counterpart(other, host))
        ]
        leaf = self._leaf(own)
        mates = [
            nic for nic in self._nics_on.get(leaf, ()) if nic[0] != own[0] and self._is_in(nic)
        ]
        # Where the switches are unknown, the hosts next to its own tend to share its switch.
        near = sorted(mates, key=lambda nic: nic not in working)[:2] or like[:1] + like[-1:]
        near = list(dict.fromkeys(near))
        like = [nic for nic in like if nic not in near and (not leaf or self._leaf(nic) != leaf)]
        rest = [nic for nic in like if nic in working]
        if len({self._leaf(nic) or nic for nic in rest}) < 2:
            rest = like
        spread = rest[:: max(1, len(rest) // (_TRIALS_EACH - len(near)))]
        return islice(cycle(near + spread), _TRIALS_EACH)

    def _over_uplinks(self, step: PlannedStep, outcome: Outcome) -> Iterator[Trial]:
        """Try each uplink of the leaves that nothing has left, if routes are static.

        A few faults elsewhere can stop many routes of a leaf, which is not cut off for all that.
        """
        graph, generator = self._cluster.switch_graph, random.Random(0)
        rails = {
            leaf: step.rails[routed.index] if step.rails else None
            for routed in (_unanswered(step, outcome) if graph.forwarding else ())
            for leaf in filter(None, map(self._leaf, self._nics(routed)))
        }
        done = (self._nics(routed) for routed in step.ops if routed.index in outcome.intervals)
        joined = (leaves for nics in done if len(leaves := {*map(self._leaf, nics)}) > 1)
        for leaf in sorted({*rails}.difference(*joined)):
            for link in graph.links_from[leaf[0]][UP]:
                flows = islice(graph.flows_across(link, generator), _TRIES_OF_AN_UPLINK)
                pairs = dict.fromkeys(
                    (src, dst)
                    for src, dst, _ in filter(None, flows)
                    if src[0] != dst[0] and self._is_in(src) and not self._is_cut_off(src)
                    if self._counterpart(src, dst[0]) == dst
                )
                for src, dst in islice(pairs, _TRIALS_EACH):
                    yield Trial(src, dst, SHORT_BYTES, rails[leaf])

    def _counterpart(self, nic: NicKey, host: str) -> NicKey | None:
        like = host, self._cluster.networks.counterpart(*nic, host) or nic[1]
        return like if self._is_in(like) and not self._is_cut_off(like) else None

    def _is_in(self, nic: NicKey) -> bool:
        cluster, path = self._cluster, self._path
        is_up = nic[1] in cluster.network_ends[cluster.hosts[nic[0]][0].index].usable_nics(path)
        is_down = nic in cluster.down_nics and cluster.has_failed_over(path, nic)
        return is_up and self._health.takes_part(nic[0]) and not is_down

    def _is_cut_off(self, nic: NicKey) -> bool:
        return nic in self._cluster.cut_off and self._cluster.has_failed_over(self._path, nic)

    @property
    def _path(self) -> BoundPath:
        return "rdma" if self._verbs else "tcp"

    def _leaf(self, nic: NicKey) -> _Leaf | None:
        graph = self._cluster.switch_graph
        switch = graph.leaf_of(nic)
        return None if switch is None else (switch, "" if nic in graph.leaves else nic[1])

    @cached_property
    def _nics_on(self) -> dict[_Leaf | None, list[NicKey]]:
        ends = self._cluster.network_ends
        nics = dict.fromkeys(
            (end.host, name) for end in ends for name in end.interfaces | end.ports
        )
        return grouped(filter(self._leaf, nics), self._leaf)

    def _cut_off(self, *steps: tuple[PlannedStep, Outcome]) -> None:
        """Find the leaves that nothing has left or entered, though their NICs are not down."""
        failures: list[tuple[NicKey, ...]] = []
        reaching: set[_Leaf | None] = {None}
        for step, outcome in steps:
            failed = {routed.index for routed in _unanswered(step, outcome)}
            for routed in step.ops:
                leaves = set(map(self._leaf, nics := self._nics(routed)))
                if len(leaves) > 1 and not _was_stopped(routed, outcome):
                    reaching |= leaves
                elif len(leaves) > 1 and routed.index in failed and all(map(self._is_in, nics)):
                    failures += (nics, nics[::-1])
        # With one other leaf, that one may as well be cut off. That matters only with a third.
        on_rails = Counter(nics[0][1] for nics in self._nics_on.values())
        least_leaves = min(2, max(on_rails.values(), default=0) - 1)
        for leaf, own in grouped(failures, lambda nics: self._leaf(nics[0])).items():
            if not leaf or leaf in reaching or len(own) < _TRIALS_EACH:
                continue
            # One cut cable is enough to cut a few NICs off, where routes are static.
            is_most = 2 * len({nic for nic, _ in own}) > len(self._nics_on[leaf])
            if is_most and len({self._leaf(other) for _, other in own}) >= least_leaves:
                switch = self._cluster.switch_graph.switches[leaf[0]]
                self._health.mark_cut_off(switch, self._nics_on[leaf], self._path)

    def _decide(self, suspects: set[NicKey], step: PlannedStep, outcome: Outcome) -> None:
        failed = {routed.index for routed in _unanswered(step, outcome)}
        silent = {nic for r in step.ops if r.index in failed for nic in self._nics(r)}
        passed = {nic for r in step.ops if not _was_stopped(r, outcome) for nic in self._nics(r)}
        self._health.mark_down(sorted((suspects & silent) - passed), self._path)

    def _nics(self, routed: RoutedOp) -> tuple[NicKey, ...]:
        """A library chooses its own NICs, which are known only where each host has just one."""
        if routed.path in BOUND_PATHS:
            return self._cluster.nics_of(routed.op)
        src, dst = (self._cluster.ranks[e.rank].inventory for e in (routed.op.src, routed.op.dst))
        if src.host == dst.host or not len(src.nics) == len(dst.nics) == 1:
            return ()
        return (src.host, src.nics[0].name), (dst.host, dst.nics[0].name)


def _verbs_of(routed: RoutedOp) -> Verbs | None:
    op = routed.op
    return (
        op.network.verbs if routed.path == "rdma" and isinstance(op, Transfer | PingPong) else None
    )


def _was_stopped(routed: RoutedOp, outcome: Outcome) -> bool:
    """Tell whether an op failed by itself before any NIC had carried its bytes."""
    failure = outcome.op_failures.get(routed.index)
    return bool(failure and failure.code != "wrong_nic" and not outcome.failure_of(routed.op))


def _unanswered(step: PlannedStep, outcome: Outcome) -> Iterator[RoutedOp]:
    """Yield the ops that could not reach their other end, although its worker was well."""
    for routed in step.ops if outcome.op_failures else ():
        failure = outcome.op_failures.get(routed.index)
        if failure and failure.code == "unreachable" and not outcome.failure_of(routed.op):
            yield routed
