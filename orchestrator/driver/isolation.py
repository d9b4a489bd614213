"""Find out whose fault a failed op was, by running each of its ends again with another partner.

A node is left out only if it fails with a partner that has done the same test's work well. So a
test that nobody can do, such as one with too short a timeout, leaves nobody out.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from linkgauge.orchestrator.driver.health import Health, Node
from linkgauge.orchestrator.driver.nic_isolation import NicIsolator
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.model.errors import FatalStop
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step
from linkgauge.workers.protocol.collectives import rounded_size
from linkgauge.workers.protocol.ops import Collective, Device, Op, PingPong, Transfer
from linkgauge.workers.protocol.tuning import Sharing

_ROUNDS = 2
_MAX_UNDECIDED_STEPS = 2
_MIN_HOSTS_TO_TELL = 3


@dataclass(frozen=True)
class _Trial:
    suspect: Node
    partner: Node
    """The partner is the suspect itself if the op stays within a node."""
    ops: list[Op]


class FaultIsolator:
    """An isolator follows the steps of one test. `run` runs a retest and stores its rows."""

    def __init__(self, health: Health, run: Callable[[PlannedStep], Outcome]) -> None:
        self._health, self._run = health, run
        self._cluster = health.cluster
        self._nics = NicIsolator(health, run)
        self._known_good: set[Node] = set()
        self._last_good_step: PlannedStep | None = None
        self._undecided_steps = 0
        self._suspects: dict[Node, Op] = {}
        """This maps each suspect of the present step to an op in which it failed."""
        self._teams: dict[Device, list[Collective]] = {}
        """This maps the root of each collective of that step to its shares."""
        self._failed_with: dict[Node, dict[Node, str]] = {}
        """This maps a suspect to the partners with which it failed again, and to the reasons."""

    def after_step(self, step: PlannedStep, outcome: Outcome) -> None:
        """Retest the ends of the step's failed ops, and leave out the NICs or nodes at fault."""
        self._nics.after_step(step, outcome)
        if not outcome.failures:
            if step.ops and not outcome.op_failures:
                self._last_good_step = step
            self._undecided_steps = 0
            return
        # A user's function can fail in any way on a healthy node, so it accuses none.
        if len(self._health.ranks_by_node) < 2 or step.runs_users_code:
            return
        troubled = outcome.failures.keys() | outcome.cancelled.keys()
        good = [r for r in step.ops if not any(d.rank in troubled for d in r.op.devices)]
        good = [routed for routed in good if routed.index not in outcome.op_failures]
        good += self._last_good_step.ops if self._last_good_step else ()
        self._known_good.update(*(self._nodes(routed.op) for routed in good))
        shares = (routed.op for routed in step.ops if isinstance(routed.op, Collective))
        self._teams = grouped(shares, lambda share: share.root)
        self._suspects, self._failed_with = self._find_suspects(step, outcome), {}
        self._known_good -= self._suspects.keys()
        schedule = replace(step.schedule, duration_s=0.0, settle_s=0.0)
        for number, trials in enumerate(self._trials()):
            ops = [op for trial in trials for op in trial.ops]
            again, indices = Step(ops, schedule, step.timeout_s, "retest"), count()
            step_id = f"{step.step_id}-{number}"
            result = self._run(plan_step(step.test, again, step_id, self._cluster))
            for trial in trials:
                have_run = [next(indices) in result.intervals for _ in trial.ops]
                if failure := next(filter(None, map(result.failure_of, trial.ops)), None):
                    self._failed_with.setdefault(trial.suspect, {})[trial.partner] = failure.cause
                elif all(have_run):
                    self._known_good |= {trial.suspect, trial.partner}
                    del self._suspects[trial.suspect]
        self._decide()

    def _find_suspects(self, step: PlannedStep, outcome: Outcome) -> dict[Node, Op]:
        """Suspect both ends of each failed op, unless a lost agent already explains it."""
        left_out, found = self._cluster.left_out, {}
        explained = step.entangled(left_out, self._cluster) if left_out else set()
        for routed in step.ops:
            ranks = {device.rank for device in routed.op.devices}
            if ranks & outcome.failures.keys() and not ranks & explained:
                for node in map(self._health.node_of, ranks):
                    if node not in found or self._crosses_nodes(routed.op):
                        found[node] = routed.op
        return found

    def _trials(self) -> Iterator[list[_Trial]]:
        """Yield sets of trials in which no node appears twice. Each builds on the last's result."""
        for _ in range(_ROUNDS):
            waiting = [node for node in self._suspects if not self._proof_against(node)]
            while waiting := list(filter(self._health.takes_part, waiting)):
                busy: set[Node] = set()
                trials = []
                for node in list(waiting):
                    partners = self._partners(node)
                    if not partners:
                        waiting.remove(node)
                    elif node not in busy and (free := [p for p in partners if p not in busy]):
                        waiting.remove(node)
                        busy |= {node, free[0]}
                        trials.append(_Trial(node, free[0], self._ops_with(node, free[0])))
                if trials:
                    yield trials

    def _partners(self, node: Node) -> list[Node]:
        """Prefer nodes that are known to be good, then unsuspected ones, then any not yet tried.

        Only those on the node's own leaves count if there are any, since a cable may be at fault.
        """
        op, health = self._suspects[node], self._health
        if not self._crosses_nodes(op):
            return [] if node in self._failed_with or not self._known_good else [node]
        tried = {node, *self._failed_with.get(node, ()), *self._nodes(op)}
        others = [n for n in health.ranks_by_node if n not in tried and health.takes_part(n)]
        if leaves := self._leaves.get(node):
            others = [other for other in others if self._leaves.get(other) == leaves] or others
        good = [other for other in others if other in self._known_good]
        return good or [other for other in others if other not in self._suspects] or others

    @cached_property
    def _leaves(self) -> dict[Node, set[int]]:
        found: dict[Node, set[int]] = {}
        for (host, _), leaf in self._cluster.switch_graph.leaves.items():
            found.setdefault(host, set()).add(leaf)
        return found

    def _ops_with(self, node: Node, partner: Node) -> list[Op]:
        op = self._suspects[node]
        is_shared = isinstance(op, Collective)
        ops = self._shares_with(node, partner) if is_shared else [self._op_with(node, partner)]
        return [replace(each, background=False, sharing=Sharing()) for each in ops]

    def _shares_with(self, node: Node, partner: Node) -> list[Collective]:
        """Each of the suspect's devices runs its collective with the like one of the partner."""
        node_of = self._health.node_of
        own = [op for team in self._teams.values() for op in team if node_of(op.src.rank) == node]
        if partner == node:
            return own
        return [
            replace(
                op,
                device=device,
                size_bytes=rounded_size(op.kind, op.size_bytes, 2, op.variant.dtype),
                root=min(op.device, other),
                participants=2,
            )
            for other, op in {self._counterpart(op.device, partner): op for op in own}.items()
            for device in (op.device, other)
        ]

    def _counterpart(self, device: Device, partner: Node) -> Device:
        ranks_by_node = self._health.ranks_by_node
        position = ranks_by_node[self._health.node_of(device.rank)].index(device.rank)
        ranks = ranks_by_node[partner]
        rank = self._cluster.ranks[ranks[min(position, len(ranks) - 1)]]
        like = replace(device, rank=rank.index)
        return Device(rank.index, "C", rank.home_node) if self._cluster.absence(like) else like

    def _op_with(self, node: Node, partner: Node) -> Op:
        """Return the suspect's op, with the partner's devices in place of other nodes' devices."""

        def moved(device: Device) -> Device:
            is_own = self._health.node_of(device.rank) == node
            return device if is_own else self._counterpart(device, partner)

        op = self._suspects[node]
        if isinstance(op, PingPong | Transfer) and op.network.nics and self._crosses_nodes(op):
            # The partner may have another name for its NIC on the same rail.
            host, networks = self._cluster.host, self._cluster.networks
            src_nic, dst_nic = (
                networks.counterpart(host(end), name, host(moved(end))) or name
                for end, name in zip((op.src, op.dst), op.network.nics, strict=True)
            )
            op = replace(op, network=replace(op.network, nics=(src_nic, dst_nic)))
        if isinstance(op, PingPong):
            return replace(op, src=moved(op.src), dst=moved(op.dst))
        if isinstance(op, Transfer):
            srcs, dsts = tuple(map(moved, op.sources)), tuple(map(moved, op.destinations))
            return replace(op, sources=srcs, device=moved(op.device), destinations=dsts)
        return op

    def _decide(self) -> None:
        """Leave out the nodes that were proved bad. Stop if most hosts keep failing unproved."""
        health = self._health
        undecided: set[Node] = set()
        for node in self._suspects:
            if cause := self._proof_against(node):
                health.mark_failed(health.ranks_by_node[node][0], cause)
            elif node in self._failed_with:
                undecided |= {node, *self._failed_with[node]}
        health.check_enough_left()
        hosts = len(self._cluster.hosts)
        is_most = hosts >= _MIN_HOSTS_TO_TELL and 2 * len(undecided) > hosts
        self._undecided_steps = self._undecided_steps + 1 if is_most else 0
        if self._undecided_steps >= _MAX_UNDECIDED_STEPS:
            raise FatalStop(
                f"{len(undecided)} of {hosts} hosts fail with every partner, so the fault may be "
                "in the network or the plan"
            )

    def _proof_against(self, node: Node) -> str | None:
        """Say how a node failed alone or with a good partner, if it did."""
        for partner, reason in self._failed_with.get(node, {}).items():
            if partner == node:
                return f"it failed again by itself, in a test that others passed ({reason})"
            if partner in self._known_good:
                name = partner if self._health.nodes_are_hosts else f"rank {partner}"
                return f"it failed again with {name}, which works with others ({reason})"
        return None

    def _nodes(self, op: Op) -> set[Node]:
        return {self._health.node_of(device.rank) for device in op.devices}

    def _crosses_nodes(self, op: Op) -> bool:
        parts: Iterable[Op] = self._teams[op.root] if isinstance(op, Collective) else [op]
        own = self._health.node_of(op.device.rank)
        return any(self._nodes(part) != {own} for part in parts)
