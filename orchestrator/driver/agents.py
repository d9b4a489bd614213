"""Send requests to many agents at once, and wait for their replies."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, NamedTuple

from linkgauge.orchestrator.dispatch import Dispatcher
from linkgauge.orchestrator.driver.liveness import Liveness
from linkgauge.orchestrator.model.errors import Stopped
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.workers.host.identity import machine_id
from linkgauge.workers.protocol.messages import ALIVE, AgentRequest, Cancel, Failure
from linkgauge.workers.protocol.wire import GAP, decode_each, encode, encode_each, encode_fields

_POLL_S = 0.1
START_TIMEOUT_S = 300.0
"""Importing CuPy from a shared file system, on many nodes at once, can take minutes."""
_LATE_START_S = 30.0
_AGENT_GRACE_S = 30.0
"""An agent reports a missed deadline itself. One that has not done so this much later is lost,
even if it answers probes."""
_FIRST_PROBE_S = 2.0
_PROBE_EVERY_S = 1.0
_CALL_S = 10.0
"""A dispatcher that needs longer than this to send or to poll is stuck."""

Dependents = Callable[[Collection[int]], Collection[int]]
"""Given some ranks, this returns those that cannot finish their requests without them."""


class Requests(NamedTuple):
    """Each encoded request goes to its group of ranks, as far as they are among `ranks`."""

    ranks: Set[int]
    bodies: Sequence[bytes]
    groups: Collection[Iterable[int]]

    @classmethod
    def of(cls, requests: Mapping[int, object]) -> "Requests":
        """Ranks that are given the same object share its encoding."""
        groups = grouped(requests, lambda rank: id(requests[rank])).values()
        return cls(requests.keys(), [encode(requests[ranks[0]]) for ranks in groups], groups)

    @classmethod
    def to_all(cls, ranks: Set[int], request: object) -> "Requests":
        return cls(ranks, [encode(request)], [ranks])


class Agents:
    def __init__(
        self,
        dispatcher: Dispatcher,
        interrupt: Interrupt,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.dispatcher = dispatcher
        self.hosts: dict[int, str] = {}
        """Messages name a rank's host, once it is known."""
        self.machines: dict[int, str] = {}
        """Each agent has said which machine it is on, and is listed by the dispatcher's rank."""
        self.lost: dict[int, Failure] = {}
        """The agents of these ranks died or fell silent, and are asked nothing more."""
        self.liveness = Liveness(dispatcher)
        self._interrupt, self._warn = interrupt, warn
        self._to_dispatcher: dict[int, int] = {}
        self._from_dispatcher: dict[int, int] = {}

    def start(self, count: int | None) -> range:
        """Start agents until there are `count`, or the default number, and return the new ranks."""
        with self._calling(START_TIMEOUT_S):
            ranks = range(len(self._to_dispatcher), self.dispatcher.start(count))
        self.liveness.has_agents = True
        self._to_dispatcher = self._from_dispatcher = {rank: rank for rank in range(ranks.stop)}
        return ranks

    def renumber(self, dispatcher_ranks: dict[int, int], hosts: dict[int, str]) -> None:
        """Go by the run's ranks from now on. An agent that has none of them is ignored."""
        self._to_dispatcher, self.hosts = dispatcher_ranks, hosts
        self._from_dispatcher = {theirs: rank for rank, theirs in dispatcher_ranks.items()}
        self.lost.clear()
        self.liveness.forget()

    def own_host(self) -> str | None:
        """Return the run's name for the driver's machine, if a rank is on it."""
        ranks = (r for r, n in self._to_dispatcher.items() if self.machines.get(n) == machine_id())
        return next((self.hosts[rank] for rank in ranks), None)

    def name(self, rank: int) -> str:
        return f"rank {rank} on {self.hosts[rank]}" if rank in self.hosts else f"rank {rank}"

    def ask_to_start(self, requests: Mapping[int, object]) -> dict[int, Any]:
        """Ask with the long deadline of a start, and name the late ranks well before it."""
        return self.ask(requests, START_TIMEOUT_S, late_s=_LATE_START_S)

    def ask(
        self,
        requests: Requests | Mapping[int, object],
        timeout_s: float,
        in_agent: Set[int] = frozenset(),
        late_s: float = math.inf,
        dependents: Dependents = lambda _: (),
    ) -> dict[int, Any]:
        """Send each rank its request, and return every reply. A reply may be a `Failure`.

        Equal replies may be one object. Under MPI, a lost agent stops the run.
        """
        requests = requests if isinstance(requests, Requests) else Requests.of(requests)
        if not (ranks := requests.ranks):
            return {}
        self.check_interrupt()
        lost = self.lost
        replies: dict[int, Any] = {rank: lost[rank] for rank in lost if rank in ranks}
        with self._calling(_CALL_S):
            asked = time.monotonic()
            self._send(requests, timeout_s, in_agent)
            next_probe_s = _FIRST_PROBE_S
            while len(replies) < len(ranks):
                replies |= self._receive(ranks)
                waited_s = time.monotonic() - asked
                if waited_s < next_probe_s or len(replies) == len(ranks):
                    continue
                next_probe_s = waited_s + _PROBE_EVERY_S
                waiting = {rank for rank in ranks if rank not in replies}
                if waited_s > late_s:
                    self._name_late(waiting, timeout_s)
                    late_s = math.inf
                self._cancel(waiting, dependents)
                self._probe(waiting if waited_s > timeout_s + _AGENT_GRACE_S else ())
                replies |= {rank: lost[rank] for rank in waiting if rank in lost}
        return replies

    @contextmanager
    def _calling(self, limit_s: float) -> Iterator[None]:
        self.liveness.call_due = time.monotonic() + limit_s
        try:
            yield
        finally:
            self.liveness.call_due = None

    def _send(self, requests: Requests, timeout_s: float, in_agent: Set[int] = frozenset()) -> None:
        present = requests.ranks - self.lost.keys() if self.lost else requests.ranks
        send, numbers = self.dispatcher.send, self._to_dispatcher
        for is_in_agent, chosen in ((False, present - in_agent), (True, present & in_agent)):
            form = encode_fields(AgentRequest, GAP, timeout_s, is_in_agent)
            frames = encode_each(form, requests.bodies) if chosen else ()
            for frame, ranks in zip(frames, requests.groups, strict=False):
                for rank in ranks:
                    if rank in chosen:
                        send(numbers[rank], frame)

    def _receive(self, asked: Set[int]) -> dict[int, Any]:
        self.liveness.call_due = time.monotonic() + _CALL_S
        arrived, lost = self.dispatcher.poll(_POLL_S), self.lost
        self.check_interrupt()
        self.liveness.heard_from(sender for sender, _ in arrived)
        distinct: dict[Any, Any] = dict.fromkeys(map(itemgetter(1), arrived))
        ranks = self._from_dispatcher
        if None in distinct or ALIVE in distinct:
            died = [ranks[sender] for sender, frame in arrived if frame is None and sender in ranks]
            self._lose(died, Failure("failed", "its agent died"))
            arrived = [(sender, frame) for sender, frame in arrived if frame != ALIVE]
        frames = list(filter(None, distinct))
        distinct.update(zip(frames, decode_each(frames), strict=True))
        replies = {
            rank: distinct[frame]
            for sender, frame in arrived
            if (rank := ranks.get(sender, -1)) in asked
        }
        replies |= {rank: lost[rank] for rank in lost if rank in replies}
        return replies

    def _cancel(self, waiting: set[int], dependents: Dependents) -> None:
        """End the requests that wait for a lost rank, which would last until their deadline."""
        for rank in self.lost:
            if stuck := waiting.intersection(dependents([rank])):
                cancel = Cancel(f"it was waiting for {self.name(rank)}, which is lost")
                self._send(Requests.to_all(stuck, cancel), 0.0)

    def _probe(self, overdue: Collection[int]) -> None:
        """Probe every agent, since one that has replied may be what the others are waiting for."""
        present = (n for rank, n in self._to_dispatcher.items() if rank not in self.lost)
        silent = [self._from_dispatcher[n] for n in self.liveness.probe(present)]
        if self.dispatcher.mpi and silent:
            self._check_not_cut_off()
        elif self.dispatcher.mpi and len({self.hosts.get(rank) for rank in overdue}) > 1:
            raise Stopped(
                f"MPI carries no reply from {self.name(min(overdue))} and {len(overdue) - 1:,} "
                "more, and nothing tells whose fault that is"
            )
        self._lose(silent or overdue, Failure("timeout", "its agent fell silent"))

    def _check_not_cut_off(self) -> None:
        """Stop if no other host answers. Of only two hosts, either may be the one cut off."""
        others = {n: machine for n, machine in self.machines.items() if machine != machine_id()}
        if len(set(others.values())) > 1 and others.keys() <= self.liveness.doubted():
            for rank in others:
                self.dispatcher.drop(rank)
            raise Stopped(
                f"rank 0 on {self.own_host()} reaches no other host, so it is cut off or the "
                "network has failed"
            )

    def _name_late(self, ranks: Collection[int], timeout_s: float) -> None:
        others = f" and {len(ranks) - 1:,} more" if len(ranks) > 1 else ""
        self._warn(
            f"still waiting for {self.name(min(ranks))}{others} to start, for up to "
            f"{timeout_s / 60:.0f} minutes."
        )

    def _lose(self, ranks: Collection[int], failure: Failure) -> None:
        for rank in ranks:
            if rank not in self.lost:
                self.lost[rank] = failure
                self.liveness.drop(self._to_dispatcher[rank])
        if ranks and self.dispatcher.mpi:
            raise Stopped(f"{self.name(min(ranks))} is lost, and MPI cannot go on without it")

    def check_interrupt(self) -> None:
        if self._interrupt.is_set():
            raise Stopped(self._interrupt.cause)
