"""A rank's agent passes requests to its worker and sampler, and holds them to their deadlines.

Unless a task moves data over MPI it imports no GPU library, so no GPU can stop it from answering.
"""

import socket
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import ClassVar, Literal

from linkgauge.workers.host import identity
from linkgauge.workers.process.channel import Channel, readable, serve
from linkgauge.workers.process.child import ChildProcess, describe_refusal, join_parent
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.wire import decode, encode, holds

_JOIN_S = 1.0
_MPI_WORKER = "MPI worker"
_MODULES = {role: f"linkgauge.workers.process.{role}" for role in ("worker", "sampler")}


class Agent:
    """Give the agent a request with `submit`, then call `poll` until the reply is there."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self._children: dict[str, ChildProcess | ThreadWorker] = {}
        self._setup = b""
        self._open: tuple[str, float] | None = None
        """An open request has the role of the child that is to answer, and a deadline."""
        self._replies: list[bytes] = []
        """These replies needed no child."""

    @property
    def busy(self) -> bool:
        return self._open is not None or bool(self._replies)

    def submit(self, frame: bytes) -> None:
        request: m.AgentRequest = decode(frame)
        if holds(request.body, m.Probe):
            self._replies.append(m.ALIVE)
        elif holds(request.body, m.Cancel):
            if self._open:
                self._replies.append(self._give_up("failed", decode(request.body).cause))
        elif holds(request.body, m.Ping):
            where = socket.gethostname(), identity.machine_id(), identity.slurm_name()
            self._replies.append(encode(m.Pong(time.monotonic_ns(), *where)))
        elif holds(request.body, m.Restart):
            self._pass_on(m.AgentRequest(self._setup, request.timeout_s))
        else:
            self._pass_on(request)

    def poll(self, timeout_s: float, wake: Channel | None = None) -> bytes | None:
        """Wait for a reply, but no longer than `timeout_s` or until `wake` is readable."""
        if self._replies or self._open is None:
            return self._replies.pop(0) if self._replies else None
        role, deadline = self._open
        channel = self._children[role].channel
        timeout_s = max(0.0, min(timeout_s, deadline - time.monotonic()))
        if channel in readable([channel] if wake is None else [channel, wake], timeout_s):
            self._open = None
            return self._receive(role)
        if time.monotonic() < deadline:
            return None
        return self._give_up("timeout", f"the {role} did not finish before the deadline")

    def close(self) -> None:
        self._open, self._replies = None, []
        while self._children:
            self._children.popitem()[1].end()

    def start_child(self, role: str) -> None:
        if role not in self._children:
            self._children[role] = (
                ThreadWorker(self._setup)
                if role == _MPI_WORKER
                else ChildProcess(_MODULES[role], self._environment)
            )

    def _pass_on(self, request: m.AgentRequest) -> None:
        if holds(request.body, m.Setup):
            self._setup = request.body
        is_for_sampler = holds(request.body, m.Collect) or holds(request.body, m.StartSampling)
        role = "sampler" if is_for_sampler else _MPI_WORKER if request.in_agent else "worker"
        try:
            self.start_child(role)
        except (OSError, RuntimeError) as error:
            failure = m.Failure("failed", f"the {role} {describe_refusal(error)}")
            self._replies.append(encode(failure))
            return
        self._open = role, time.monotonic() + request.timeout_s
        self._children[role].channel.send(request.body)

    def _give_up(self, status: Literal["failed", "timeout"], cause: str) -> bytes:
        assert self._open
        (role, _), self._open = self._open, None
        self._children.pop(role).end()
        return encode(m.Failure(status, cause))

    def _receive(self, role: str) -> bytes:
        try:
            frame = self._children[role].channel.receive()
        except OSError:
            ending = self._children.pop(role).end(grace_s=1.0)
            return encode(m.Failure("failed", f"the {role} {ending}"))
        if holds(frame, m.Failure):
            # Its GPU context may be poisoned and its threads stuck: the next request gets another.
            self._children.pop(role).end()
        return frame


class ThreadWorker:
    """Tasks that use MPI run on this thread. It cannot be killed, so it is told to give up."""

    abandoned: ClassVar[list[object]] = []
    """These workers ended within a task. MPI may still write to their memory, so it is never
    freed; and with their messages in flight, MPI cannot be finalised."""

    def __init__(self, setup: bytes) -> None:
        from linkgauge.workers.process.worker import Worker

        self._worker = Worker()
        self._worker.set_up(decode(setup))
        ours, theirs = socket.socketpair()
        self.channel, self._theirs = Channel(ours), Channel(theirs)
        arguments = (self._theirs, self._worker.handle)
        self._thread = threading.Thread(target=serve, args=arguments, daemon=True)
        self._thread.start()

    def end(self, grace_s: float = 0.0) -> str:
        has_task = self._worker.abandon()
        self.channel.close()
        self._thread.join(_JOIN_S)
        if has_task or self._thread.is_alive():
            self.abandoned.append(self)
        else:
            self._theirs.close()
        return "ended"


def main() -> None:
    """Run an agent in this process until the driver hangs up."""
    driver = join_parent()
    with closing(Agent()) as agent, suppress(OSError):
        with suppress(OSError):  # The first request tries again, and reports why it cannot.
            agent.start_child("worker")  # It loads while the driver does.
        while True:
            if agent.busy and (reply := agent.poll(60.0, wake=driver)) is not None:
                driver.send(reply)
            elif not agent.busy or readable([driver], 0):
                agent.submit(driver.receive())


if __name__ == "__main__":
    main()
