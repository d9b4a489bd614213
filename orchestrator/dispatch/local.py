"""Run each rank as a process of this machine."""

import psutil

from linkgauge.workers.process.channel import Channel, readable
from linkgauge.workers.process.child import ChildProcess
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.messages import ALIVE, PROBE

_GRACE_S = 5.0


class LocalDispatcher:
    name = "local"
    mpi: MpiSupport | None = None

    def __init__(self) -> None:
        self._agents: list[ChildProcess] = []
        self._ranks: dict[Channel, int] = {}
        """This maps the channel of each agent that is not lost to its rank."""
        self._starting: set[int] = set()
        self._replies: list[tuple[int, bytes | None]] = []
        self.versions: dict[str, str] = {}
        self.hosts: dict[int, str] = {}

    def start(self, ranks: int | None) -> int:
        for rank in range(len(self._agents), ranks or 1):
            self._agents.append(ChildProcess("linkgauge.workers.process.agent"))
            self._ranks[self._agents[rank].channel] = rank
            self._starting.add(rank)
        return len(self._agents)

    def send(self, rank: int, frame: bytes) -> None:
        agent = self._agents[rank]
        if rank not in self._starting or frame != PROBE:
            agent.channel.send(frame)
        elif psutil.Process(agent.pid).status() != psutil.STATUS_STOPPED:
            self._replies.append((rank, ALIVE))  # It cannot answer while Python is loading.

    def poll(self, timeout_s: float) -> list[tuple[int, bytes | None]]:
        replies, self._replies = self._replies, []
        for channel in readable(list(self._ranks), timeout_s):
            self._starting.discard(rank := self._ranks[channel])
            try:
                replies.append((rank, channel.receive()))
            except OSError:
                replies.append((self._ranks.pop(channel), None))
        return replies

    def drop(self, rank: int) -> None:
        self._ranks.pop(self._agents[rank].channel, None)
        self._agents[rank].end()

    def dismiss(self) -> None:
        """Tell the agents to end, without waiting. A worker needs half a second to free its GPU."""
        for agent in self._agents:
            agent.channel.close()

    def close(self, exit_code: int = 0) -> None:
        self.dismiss()
        for agent in self._agents:
            agent.end(_GRACE_S)
