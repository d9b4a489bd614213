"""Run each host's sampler, and tie its samples to steps."""

from collections.abc import Callable, Mapping
from typing import Any

from linkgauge.orchestrator.driver.agents import START_TIMEOUT_S, Agents
from linkgauge.orchestrator.driver.clock import Clock
from linkgauge.orchestrator.driver.rows.samples import HostSamples, StepWindow
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.plan.model import Counters
from linkgauge.orchestrator.results.counters.samples import PROFILER
from linkgauge.workers.protocol import messages as m

_PROFILER_MARGIN_NS = 1_500_000
"""This margin takes in the samples at both ends of a window, and the last one before it."""

_COLLECT_TIMEOUT_S = 10.0
_COLLECT_EVERY_NS = 500_000_000
_MIN_TICKS_TO_COLLECT = 10


class Samplers:
    def __init__(
        self,
        agents: Agents,
        cluster: Cluster,
        clock: Clock,
        counters: Counters,
        warn: Callable[[str], None],
        lost: list[str],
    ) -> None:
        """`lost` gets a phrase for each source of counters that ends before the run does."""
        self._agents, self._clock, self._warn, self._lost = agents, clock, warn, lost
        self._period_ns = round(1e9 / counters.rate)
        self._windows: list[StepWindow] = []
        self._collected_ns = 0
        self._ranks = sorted(cluster.first_ranks().values()) if counters.groups else []
        requests = {
            rank: m.StartSampling(counters.rate, counters.chosen_groups, _gpus(cluster, rank))
            for rank in self._ranks
        }
        replies: dict[int, m.Sampling] = self._ask(requests, START_TIMEOUT_S)
        self.sources = {agents.hosts[rank]: reply for rank, reply in replies.items()}
        """This maps each host to the counters that it reads."""
        self.passes = max((reply.passes for reply in replies.values()), default=1)
        """A step has to run this often for all counters to be read."""
        self.profiles = any(PROFILER in reply.metrics for reply in replies.values())
        if "l2" in counters.chosen_groups:
            reasons = (reply.problems.get(PROFILER) for reply in replies.values())
            for reason in dict.fromkeys(filter(None, reasons)):
                warn(f"no l2 counters: {reason}.")

    def after_step(self, window: StepWindow, timed: StepWindow | None) -> list[HostSamples]:
        """Collect the samples if that is due. Short steps share a collection, to stay cheap."""
        self._windows.append(window)
        if self.profiles:
            return self.collect(timed, next_pass=1 % self.passes if timed else 0)
        is_long = window.end_ns - window.start_ns >= 2 * self._period_ns
        every_ns = max(_COLLECT_EVERY_NS, _MIN_TICKS_TO_COLLECT * self._period_ns)
        if is_long or window.end_ns - self._collected_ns >= every_ns:
            return self.collect()
        return []

    def collect(self, timed: StepWindow | None = None, next_pass: int = 0) -> list[HostSamples]:
        """Fetch the hosts' samples. Of the profiler's thousand a second, only `timed` is kept."""
        # A tick that was under way at the last collection belongs to a step from before it.
        windows = tuple(self._windows)
        self._windows = [window for window in windows if window.end_ns > self._collected_ns]
        self._collected_ns = self._clock.now_ns()
        replies = self._ask(dict.fromkeys(self._ranks, m.Collect(next_pass)), _COLLECT_TIMEOUT_S)
        found = []
        for rank, reply in replies.items():
            host, offset_ns = self._agents.hosts[rank], self._clock.rank_offsets_ns[rank]
            for source, problem in reply.problems.items():
                self._lose(f"{host}: no more counters from {source}: {problem}")
            for block in reply.blocks:
                samples = HostSamples(host, block, offset_ns, windows)
                if block.source != PROFILER:
                    found.append(samples)
                elif timed:
                    found.append(samples.within(timed, _PROFILER_MARGIN_NS))
        return [samples for samples in found if samples.block.times_ns]

    def _lose(self, phrase: str) -> None:
        if phrase not in self._lost:
            self._lost.append(phrase)
        self._warn(f"{phrase}.")

    def _ask(self, requests: Mapping[int, object], timeout_s: float) -> dict[int, Any]:
        """Ask the samplers. One that fails costs its host's counters, and nothing else."""
        replies = self._agents.ask(requests, timeout_s)
        for rank, reply in list(replies.items()):
            if isinstance(reply, m.Failure):
                if rank not in self._agents.lost:  # A lost agent gets its own warning.
                    self._lose(f"{self._agents.hosts[rank]}: no more counters: {reply.cause}")
                self._ranks.remove(rank)
                del replies[rank]
        return replies


def _gpus(cluster: Cluster, rank: int) -> tuple[m.SampledGpu, ...]:
    """List the GPUs of a rank's host. One that two ranks share goes by its first name."""
    found: dict[str, m.SampledGpu] = {}
    for neighbour in cluster.hosts[cluster.ranks[rank].host]:
        for device, gpu in zip(neighbour.gpu_devices, neighbour.gpus, strict=True):
            if gpu.pci_address:
                sampled = m.SampledGpu(str(device), gpu.pci_address, gpu.model, gpu.uuid)
                found.setdefault(gpu.uuid, sampled)
    return tuple(found.values())
