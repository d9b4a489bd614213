"""Requests to many agents at once, and the wait for their replies."""

import threading
import time
from collections.abc import Container, Mapping
from typing import Any

from linkgauge.orchestrator.dispatch.base import Dispatcher
from linkgauge.orchestrator.errors import Stopped
from linkgauge.workers.messages import Request
from linkgauge.workers.wire import decode, encode

_POLL_S = 0.1
_AGENT_GRACE_S = 30.0
"""An agent reports a missed deadline itself. One that stays silent this much longer is lost."""


class Agents:
    def __init__(self, dispatcher: Dispatcher, interrupt: threading.Event) -> None:
        self.dispatcher = dispatcher
        self.hosts: dict[int, str] = {}
        """For messages, once they are known."""
        self._interrupt = interrupt

    def name(self, rank: int) -> str:
        return f"rank {rank} on {self.hosts[rank]}" if rank in self.hosts else f"rank {rank}"

    def ask(
        self, requests: Mapping[int, object], timeout_s: float, in_agent: Container[int] = ()
    ) -> dict[int, Any]:
        """Send each rank its request, and return every reply. A reply may be a `Failure`."""
        if not requests:
            return {}
        self.check_interrupt()
        for rank, body in requests.items():
            self.dispatcher.send(rank, encode(Request(encode(body), timeout_s, rank in in_agent)))
        deadline = time.monotonic() + timeout_s + _AGENT_GRACE_S
        replies: dict[int, Any] = {}
        while len(replies) < len(requests):
            arrived = self.dispatcher.poll(_POLL_S)
            self.check_interrupt()
            for rank, frame in arrived:
                if frame is None:
                    raise Stopped(f"the agent of {self.name(rank)} died")
                replies[rank] = decode(frame)
            if not arrived and time.monotonic() > deadline:
                rank = next(rank for rank in requests if rank not in replies)
                phase = type(requests[rank]).__name__
                raise Stopped(f"the agent of {self.name(rank)} did not answer {phase}")
        return replies

    def check_interrupt(self) -> None:
        if self._interrupt.is_set():
            raise Stopped("interrupted")
