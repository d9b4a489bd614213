"""Before steps are planned, the driver has the hosts trace flows to each other."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import starmap

import numpy as np

from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.fabric.trace_rounds import TracedNic, TraceRounds, Wanted
from linkgauge.orchestrator.fabric.traces import SILENT, Traces
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.nic_choice import AUTO
from linkgauge.orchestrator.model.nic_rails import NicRail, address_of, is_usable
from linkgauge.orchestrator.patterns.base import ClusterMismatch
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.workers.protocol import messages as m

_TIMEOUT_S = 60.0
_NAMES_FOR_A_HOST = 32


def trace_fabric(
    plan: Plan, cluster: Cluster, agents: Agents, ranks: Collection[int], is_discovered: bool
) -> Traces:
    """Trace between the NICs that the plan surveys, from the lowest of `ranks` on each host.

    If a file has discovered the cables, then its rails may meet without a router.
    """
    rank_of = {cluster.ranks[rank].host: rank for rank in sorted(ranks, reverse=True)}
    rails = _surveyed_rails(plan, cluster) if len(rank_of) > 1 else []
    nics = {
        (host, nic.name): TracedNic(number, str(address.ip), bool(nic.routes), is_discovered)
        for number, rail in enumerate(rails)
        for host, nic in rail.nics.items()
        if host in rank_of and is_usable(nic) and (address := address_of(nic))
    }
    return _Tracer(agents, rank_of, nics).run()


def _surveyed_rails(plan: Plan, cluster: Cluster) -> list[NicRail]:
    """A library chooses its own NICs, so its survey stands for all data NICs."""
    found: list[NicRail] = []
    for test in plan.tests:
        params = test.params
        if isinstance(params, InRounds) and params.applies_to(cluster):
            with suppress(ClusterMismatch):  # The outline reports it.
                fabric = params.resolved(cluster, 1 << 20).round_robin(cluster).fabric
                for rail in fabric.wiring if fabric.is_between_hosts else ():
                    if rail.nics:
                        found.append(rail.nics)
                    elif test.traits.independent_links:
                        found += cluster.networks.chosen(AUTO)
    return list(dict.fromkeys(found))


class _Tracer:
    """A host that fails here only drops out. The steps find out what is wrong with it."""

    def __init__(
        self, agents: Agents, rank_of: Mapping[str, int], nics: Mapping[NicKey, TracedNic]
    ) -> None:
        by_rank = grouped(nics, lambda nic: rank_of[nic[0]])
        requests = {rank: m.Listen(tuple(name for _, name in own)) for rank, own in by_rank.items()}
        replies = agents.ask(requests, _TIMEOUT_S)
        ports = {rank: own.ports for rank, own in replies.items() if isinstance(own, m.Listening)}
        keys = [(host, name) for host, name in nics if name in ports.get(rank_of[host], ())]
        self._agents, self._traces, self._present = agents, Traces(keys), set(ports)
        self._nics, self._ranks = [nics[key] for key in keys], [rank_of[host] for host, _ in keys]
        self._ports = [ports[rank_of[host]][name] for host, name in keys]

    def run(self) -> Traces:
        traces, rounds = self._traces, TraceRounds(self._traces, self._nics)
        for wanted in rounds:
            self._trace(wanted)
            rounds.leave_out({n for n, rank in enumerate(self._ranks) if rank not in self._present})
        rails = np.array([nic.rail for nic in self._nics], int)
        is_across = traces.has_arrived & (rails[traces.src] != rails[traces.dst])
        traces.keep((traces.hops.max(axis=1) != SILENT) | is_across)
        self._look_up([address for address in traces.addresses[1:] if address not in traces.names])
        self._ask(dict.fromkeys(self._present, m.Release()))
        return traces

    def _trace(self, wanted: Sequence[Wanted]) -> None:
        def target(src: int, dst: int, flows: int) -> m.TraceTarget:
            name = self._traces.nics[src][1]
            return m.TraceTarget(name, self._nics[dst].address, self._ports[dst], flows)

        asked = grouped(wanted, lambda own: self._ranks[own[0]])
        requests = {rank: m.TraceRoutes(tuple(starmap(target, own))) for rank, own in asked.items()}
        found = []
        for rank, reply in self._ask(requests).items():
            for (src, dst, _), own in zip(asked[rank], reply.traces, strict=True):
                found += [(src, dst, trace.hops, trace.has_arrived) for trace in own]
        self._traces.add(found)

    def _look_up(self, addresses: Sequence[str]) -> None:
        ranks = sorted(self._present)[: math.ceil(len(addresses) / _NAMES_FOR_A_HOST)]
        shares = (tuple(addresses[n :: len(ranks)]) for n in range(len(ranks)))
        self._ask({rank: m.TraceRoutes((), own) for rank, own in zip(ranks, shares, strict=True)})

    def _ask(self, requests: Mapping[int, object]) -> dict[int, m.Traced]:
        replies = sorted(self._agents.ask(requests, _TIMEOUT_S).items())
        self._present -= {rank for rank, reply in replies if isinstance(reply, m.Failure)}
        self._present -= self._agents.lost.keys()
        traced = {rank: reply for rank, reply in replies if isinstance(reply, m.Traced)}
        for reply in traced.values():
            self._traces.names |= reply.names
        return traced
