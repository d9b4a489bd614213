"""These patterns measure every link between nodes, or put the fabric under a load of one shape."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.nic_choice import AUTO
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step
from linkgauge.orchestrator.patterns.fabric import Fabric, Pair, RailOrder
from linkgauge.orchestrator.patterns.fields import Count, CountOrZero, Seed, between
from linkgauge.orchestrator.patterns.groups import DeviceChoice, Nics, Pairwise, Payload
from linkgauge.orchestrator.patterns.rails import RouteNeed
from linkgauge.orchestrator.patterns.round_robin import InRounds, RoundRobin, Rounds
from linkgauge.workers.protocol.ops import Device, Mode, PingPong

_PING_BYTES = 8
AUTO_NETWORK_BYTES = 16 << 20
"""From host memory, this size takes long enough on a fast network, and is quick on a slow one."""


class Survey(InRounds):
    """Every pair of nodes copies in each direction, in rounds in which no node is in two pairs."""

    traits = Traits(layout="host_matrix", independent_links=True, gpus_alike=True, in_rounds=True)
    not_settings = "nics rails mode duplex"

    pairwise: Pairwise
    rails: RailOrder = "together"
    nics: Nics | None = None
    mode: Mode | None = None
    rounds: Rounds
    duplex: bool = False
    """This is off because a slow direction would hold up the other's acknowledgements."""

    def round_robin(self, cluster: Cluster) -> RoundRobin:
        routes: RouteNeed = "known" if self.rounds.peers == "cover" else "traced"
        nics = self.rounds.nics(self.nics)
        fabric = Fabric.of_transfers(cluster, self.pairwise, self.rails, nics, routes, self.mode)
        payload = self.pairwise.payload
        return RoundRobin(fabric, payload, self.rounds, "both" if self.duplex else "each")

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> "Survey":
        if self.nics == AUTO and not cluster.networks.nics:
            # A run of format 1 knows no NICs, and its survey resumes as the one that it was.
            return self.with_values(nics=None).resolved(cluster, auto_size_bytes)
        is_by_nic = self.pairwise.payload.network.implies_tcp or self.nics not in (None, AUTO)
        choice = self.pairwise.choice.on_host_if(is_by_nic)
        if choice.memory == "host" or not cluster.has_gpus:
            auto_size_bytes = min(auto_size_bytes, AUTO_NETWORK_BYTES)
        return super().resolved(cluster, auto_size_bytes)


class Latency(InRounds):
    """Every pair of nodes plays ping-pong, in rounds in which no node is in two pairs."""

    traits = Traits(layout="latency_matrix", independent_links=True, in_rounds=True)
    not_settings = "nics rails"
    defaults: ClassVar = {"size": _PING_BYTES, "warmups": 100}
    default_iterations = 1000

    payload: Payload
    choice: DeviceChoice
    rails: RailOrder = "together"
    nics: Nics | None = None
    rounds: Rounds

    def round_robin(self, cluster: Cluster) -> RoundRobin:
        choice = self.choice.on_host_if(self.payload.transport != "nccl")
        nics = self.rounds.nics(self.nics)
        fabric = Fabric(cluster, choice, self.rails, self._ping_pong, self.payload.network, nics)
        return RoundRobin(fabric, self.payload, self.rounds, "one")

    def _ping_pong(self, src: Device, dst: Device) -> PingPong:
        return PingPong(src, dst, self.payload.size_bytes, self.payload.network)

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> "Latency":
        return super().resolved(cluster, _PING_BYTES)


class InPairs(Pattern):
    """A subclass says which pairs of nodes copy at once."""

    not_settings = "nics rails mode"

    pairwise: Pairwise
    rails: RailOrder = "together"
    nics: Nics | None = None
    mode: Mode | None = None

    @abstractmethod
    def pairs(self, nodes: int) -> Iterator[Sequence[Pair]]: ...

    def fabric(self, cluster: Cluster) -> Fabric:
        return Fabric.of_transfers(cluster, self.pairwise, self.rails, self.nics, mode=self.mode)

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        fabric = self.fabric(cluster)
        return (step for pairs in self.pairs(fabric.node_count) for step in fabric.steps(pairs))


class Ring(InPairs):
    """Every node sends to the one `shift` places on, all at once."""

    traits = Traits(independent_links=True, coupled_paths=("nccl",))
    not_settings = "shift"

    shift: Count = 1

    def pairs(self, nodes: int) -> Iterator[Sequence[Pair]]:
        if nodes > 1 and self.shift % nodes == 0:
            cause = f"{self.shift} leads each of {nodes} nodes to itself."
            raise ClusterMismatch.of_key("shift", cause)
        yield [(n, (n + self.shift) % nodes) for n in range(nodes)]


class Bisection(InPairs):
    """Each node of one half exchanges with one of the other. `shuffles` adds random halves."""

    not_settings = "shuffles seed"

    shuffles: Annotated[int, between(0, 10**4)] = 0
    seed: Seed = 0

    def pairs(self, nodes: int) -> Iterator[Sequence[Pair]]:
        order, generator = list(range(nodes)), random.Random(self.seed)
        for _ in range(1 + self.shuffles):
            pairs = list(zip(order[: nodes // 2], order[nodes // 2 :], strict=False))
            yield [*pairs, *((b, a) for a, b in pairs)] or [(0, 0)]
            generator.shuffle(order)


class Incast(InPairs):
    """All other nodes, or the next `senders`, send to the target at once."""

    not_settings = "target senders"

    target: CountOrZero = 0
    senders: Count | None = None

    def pairs(self, nodes: int) -> Iterator[Sequence[Pair]]:
        if self.target >= nodes:
            cause = f"{self.target} counts from 0, and there are {nodes}."
            raise ClusterMismatch.of_key("target", cause)
        others = max(1, nodes - 1)
        if (senders := self.senders or others) > others:
            raise ClusterMismatch.of_key("senders", f"{senders} is too many: there are {others}.")
        yield [((self.target + 1 + n) % nodes, self.target) for n in range(senders)]
