"""Runs each node's sampler, and ties its samples to steps."""

from collections.abc import Callable, Mapping
from typing import Any

from linkgauge.orchestrator.analysis.samples import HostSamples, StepWindow
from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.driver.startup import START_TIMEOUT_S
from linkgauge.orchestrator.plan.model import Counters
from linkgauge.workers import messages as m

_COLLECT_TIMEOUT_S = 10.0
_COLLECT_EVERY_NS = 500_000_000


class Samplers:
    def __init__(
        self,
        agents: Agents,
        cluster: Cluster,
        clock: Clock,
        counters: Counters,
        warn: Callable[[str], None],
    ) -> None:
        self._agents = agents
        self._clock = clock
        self._warn = warn
        self._period_ns = round(1e9 / counters.rate)
        self._windows: list[StepWindow] = []
        self._collected_ns = 0
        self.sources: dict[str, m.Sampling] = {}
        """What each host reads."""
        self._ranks = [ranks[0].index for ranks in cluster.hosts.values() if counters.groups]
        requests = {
            rank: m.StartSampling(counters.rate, counters.chosen_groups, _gpu_names(cluster, rank))
            for rank in self._ranks
        }
        for rank, reply in self._ask(requests, START_TIMEOUT_S).items():
            self.sources[agents.hosts[rank]] = reply

    def after_step(self, window: StepWindow) -> list[HostSamples]:
        """Steps shorter than a tick share a collection, which keeps them cheap."""
        self._windows.append(window)
        is_long = window.end_ns - window.start_ns >= 2 * self._period_ns
        if is_long or window.end_ns - self._collected_ns >= _COLLECT_EVERY_NS:
            return self.collect()
        return []

    def collect(self) -> list[HostSamples]:
        # A tick that was under way at the last collection belongs to a step from before it.
        windows = tuple(self._windows)
        self._windows = [window for window in windows if window.end_ns > self._collected_ns]
        self._collected_ns = self._clock.now_ns()
        replies = self._ask(dict.fromkeys(self._ranks, m.Collect()), _COLLECT_TIMEOUT_S)
        return [
            HostSamples(self._agents.hosts[rank], block, self._clock.offset_ns(rank), windows)
            for rank, reply in replies.items()
            for block in reply.blocks
            if block.times_ns
        ]

    def _ask(self, requests: Mapping[int, object], timeout_s: float) -> dict[int, Any]:
        """A sampler that fails costs its host's counters, and nothing else."""
        replies = self._agents.ask(requests, timeout_s)
        for rank, reply in list(replies.items()):
            if isinstance(reply, m.Failure):
                self._warn(f"{self._agents.hosts[rank]}: no more counters: {reply.cause}.")
                self._ranks.remove(rank)
                del replies[rank]
        return replies


def _gpu_names(cluster: Cluster, rank: int) -> dict[str, str]:
    """The GPUs of a rank's host by UUID. One that is listed twice goes by its first name."""
    names: dict[str, str] = {}
    for neighbour in cluster.hosts[cluster.ranks[rank].host]:
        for device, gpu in zip(neighbour.gpu_devices, neighbour.gpus, strict=True):
            names.setdefault(gpu.uuid, str(device))
    return names
