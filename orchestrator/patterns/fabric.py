"""Patterns between nodes run on rails: GPU i or NIC i of each node talks to that of the others.

On one node, or with `scope: node`, a node's devices take the place of the nodes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from ipaddress import ip_network
from statistics import multimode
from typing import Literal

from linkgauge.orchestrator.model.bound_paths import BoundPath, bound_path
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.nic_choice import NicChoice
from linkgauge.orchestrator.model.nic_rails import address_of
from linkgauge.orchestrator.model.switch_graph import Probe, Route
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.groups import DeviceChoice, Pairwise
from linkgauge.orchestrator.patterns.rails import Rail, RouteNeed, padded, rails_between_hosts
from linkgauge.workers.protocol.ops import Device, Mode, Network, Op, PingPong, Transfer

Pair = tuple[int, int]
RailOrder = Literal["together", "apart"]
OpMaker = Callable[[Device, Device], Op]


@dataclass(eq=False, slots=True)
class Endpoint:
    """An endpoint is one node's end of one rail."""

    rail: int
    node: int
    device: Device
    host: str
    nic: str | None
    """Its bytes are sure to cross this NIC."""
    is_broken: bool
    """Its NIC is down or missing, so its ops are skipped."""


EndpointFlow = tuple[Endpoint, Endpoint, Route | None]
"""Bytes go from the first endpoint to the second, by that route if it is known."""


class Fabric:
    """A fabric turns pairs of node numbers into steps, with an op for each pair on each rail."""

    def __init__(
        self,
        cluster: Cluster,
        choice: DeviceChoice,
        order: RailOrder,
        op: OpMaker,
        network: Network,
        nics: NicChoice | None = None,
        routes: RouteNeed = "none",
    ):
        self.cluster, self.order, self._op, self._network = cluster, order, op, network
        self.is_between_hosts = choice.scope != "node" and len(cluster.hosts) > 1
        if self.is_between_hosts:
            sets = rails_between_hosts(cluster, choice, network, nics, routes)
        else:
            sets = [[Rail(devices) for devices in choice.groups(cluster, "node")]]
        self.wiring = [rail for own in sets for rail in own]
        """This gives the devices, the NICs and the path of each rail, by the rail's number."""
        self.node_count = max(len(rail.ends) for rail in self.wiring)
        numbers = iter(range(len(self.wiring)))
        self.sets = [[next(numbers) for _ in own] for own in sets]
        """Rails of different sets may share a NIC."""
        self.at_once = [[n] for n in range(len(self.wiring))] if order == "apart" else self.sets
        """The rails of each of these sets share a step."""
        traces = routes != "none" and self.is_between_hosts and cluster.switch_graph.addresses
        self.is_traced = [bool(traces) and self._takes_tcp(rail) for rail in self.wiring]
        """The ops of each such rail are traced, and can be steered."""
        self._op_over: Callable[[Device, Device, Network], Op] = self._changed_op
        self._are_routed: dict[tuple[int, int], bool] = {}
        self._held_to = lru_cache(maxsize=1024)(self._network_with)
        self._by_nic = lru_cache(self._index_by_nic)

    @classmethod
    def of_transfers(
        cls,
        cluster: Cluster,
        pairwise: Pairwise,
        order: RailOrder,
        nics: NicChoice | None = None,
        routes: RouteNeed = "none",
        mode: Mode | None = None,
    ) -> "Fabric":
        """Without a `mode`, ops over `rdma` are one-sided, and all others copy."""
        network = pairwise.payload.network
        one_sided: Mode = "read" if pairwise.executed_by == "destination" else "write"
        examples: dict[tuple[str, str, str | None], Transfer] = {}

        def transfer(src: Device, dst: Device, over: Network = network) -> Op:
            # Transfers between the same kinds of device differ only in their ends and network.
            if (like := examples.get(kind := (src.kind, dst.kind, over.transport))) is None:
                usual: Mode = one_sided if over.transport == "rdma" else "copy"
                like = examples[kind] = pairwise.transfer(src, dst, mode or usual)
            return like.between(src, src if like.device is like.src else dst, dst, over)

        choice = pairwise.choice.on_host_if(network.implies_tcp)
        fabric = cls(cluster, choice, order, transfer, network, nics, routes)
        fabric._op_over = transfer
        return fabric

    def steps(self, pairs: Sequence[Pair], condition: Condition | None = None) -> Iterator[Step]:
        """Run these pairs of nodes at once, on all rails together or on one after the other."""
        return (self.step_between(flows, condition) for flows in self.flows(pairs))

    def flows(self, pairs: Sequence[Pair]) -> Iterator[list[EndpointFlow]]:
        """Yield the flows of each of those steps."""
        for chosen in self.at_once:
            rails = [self.endpoints[number] for number in chosen]
            ends = ((rail[src], rail[dst]) for src, dst in pairs for rail in rails)
            flows: list[EndpointFlow] = [(src, dst, None) for src, dst in ends if src and dst]
            if flows:
                yield flows

    def step_between(self, flows: Iterable[EndpointFlow], condition: Condition | None) -> Step:
        """Run flows at once, each on the rail of its source."""
        ops, rails = [], []
        for src, dst, route in flows:
            ops.append(self._op_between(src, dst, route))
            rails.append(src.rail)
        return Step(ops, condition=condition, rails=tuple(rails))

    def step_of_probe(self, probe: Probe) -> Step:
        """Run a probe's flows at once, on the set of its rail if that has all of their NICs."""
        ends, own = self._endpoints_by_nic, next((s for s in self.sets if probe.rail in s), ())
        in_set = self._by_nic(tuple(own))
        if all(flow.src in in_set and flow.dst in in_set for flow in probe.flows):
            ends = in_set
        flows = ((ends[flow.src], ends[flow.dst], flow.route) for flow in probe.flows)
        return self.step_between(flows, "probe")

    def can_send(self, src: NicKey, dst: NicKey) -> bool:
        """Tell whether a flow between two NICs could run now, and is sure to have a route."""
        cluster, ends = self.cluster, self._endpoints_by_nic
        for nic in (src, dst):
            if (
                nic not in ends
                or nic in cluster.down_nics
                or ends[nic].device.rank in cluster.left_out
            ):
                return False
        return self.are_routed(ends[src], ends[dst])

    def are_routed(self, first: Endpoint, second: Endpoint) -> bool:
        """Unless a trace has shown it, one pair of endpoints stands for all of their two rails."""
        if (first.nic, second.nic) in self.cluster.switch_graph.joined:
            return True
        if (rails := (first.rail, second.rail)) not in self._are_routed:
            self._are_routed[rails] = self._reaches(first, second) and self._reaches(second, first)
        return self._are_routed[rails]

    def _reaches(self, src: Endpoint, dst: Endpoint) -> bool:
        """MPI and NCCL need no route. InfiniBand needs a common switch, and others an IP route."""
        if src.rail == dst.rail or not (path := self.wiring[src.rail].path):
            return True
        keys, graph = [(end.host, end.nic or "") for end in (src, dst)], self.cluster.switch_graph
        own, other = map(self.cluster.networks.nics.get, keys)
        if path == "rdma" and own and own.link_layer == "InfiniBand":
            leaves = [graph.leaves[key] for key in keys if key in graph.leaves]
            return len(leaves) == 2 and any(all(s >> n & 1 for n in leaves) for s in graph.below)
        if not (own and other and (near := address_of(own)) and (far := address_of(other))):
            return False
        return any(far.ip in subnet for subnet in (near.network, *map(ip_network, own.routes)))

    @cached_property
    def _endpoints_by_nic(self) -> dict[NicKey, Endpoint]:
        """A rail that is bound to a NIC goes before one whose library chooses it."""
        numbers = sorted(range(len(self.wiring)), key=lambda n: not self.wiring[n].path)
        return self._by_nic(tuple(numbers))

    def _index_by_nic(self, numbers: Sequence[int]) -> dict[NicKey, Endpoint]:
        found: dict[NicKey, Endpoint] = {}
        for number in numbers:
            for end in self.endpoints[number]:
                if end and end.nic:
                    found.setdefault((end.host, end.nic), end)
        return found

    @cached_property
    def endpoints(self) -> list[list[Endpoint | None]]:
        """Each rail has an endpoint for each node that has a part in it."""
        rails = (padded(rail.ends, self.node_count) for rail in self.wiring)
        return [
            [self._endpoint(number, node, end) if end else None for node, end in enumerate(ends)]
            for number, ends in enumerate(rails)
        ]

    def _endpoint(self, number: int, node: int, device: Device) -> Endpoint:
        cluster, rail = self.cluster, self.wiring[number]
        host, nic = cluster.host(device), None
        if rail.nics:
            nic = rail.nics.name_on(host)
        elif (
            device.is_gpu
            and cluster.networks.nic_of_gpu
            and self._network.transport in (None, "nccl")
        ):
            nic = cluster.networks.nic_of_gpu.get(cluster.identity(device))
        usable = cluster.network_ends[device.rank].usable_nics(rail.path or "tcp")
        is_broken = bool(rail.nics) and nic is not None and nic not in usable
        return Endpoint(number, node, device, host, nic, is_broken)

    def bytes_per_s(self, rail: int) -> float | None:
        """Return the rate that most of a rail's NICs have, if they are devices."""
        nics = self.cluster.networks.nics
        own = (nics.get((end.host, end.nic or "")) for end in self.endpoints[rail] if end)
        rates = [nic.gbit_per_s for nic in own if nic and nic.is_physical and nic.gbit_per_s]
        return multimode(rates)[0] * 1e9 / 8 if rates else None

    def _takes_tcp(self, rail: Rail) -> bool:
        if path := rail.path or bound_path(self._network):
            return path == "tcp"
        return not (rail.has_gpus or self._network.transport or self.cluster.mpi)

    def _op_between(self, src: Endpoint, dst: Endpoint, route: Route | None) -> Op:
        """An op that is not bound names its NICs only if one is broken, and is then skipped."""
        rail, via = self.wiring[src.rail], None
        if self.is_traced[src.rail]:
            via = (route and self.cluster.switch_graph.via(route)) or ()
        if rail.nics and (rail.path or src.is_broken or dst.is_broken):
            network = self._held_to(rail.path, (src.nic or "", dst.nic or ""), via)
        elif rail.path or via is not None:
            network = self._held_to(rail.path, None, via)
        else:
            return self._op(src.device, dst.device)
        return self._op_over(src.device, dst.device, network)

    def _network_with(
        self, path: BoundPath | None, nics: tuple[str, str] | None, via: tuple[str, ...] | None
    ) -> Network:
        asked = self._network
        transport, interface = path or asked.transport, None if nics else asked.interface
        return Network(transport, interface, asked.streams, nics, via, asked.verbs)

    def _changed_op(self, src: Device, dst: Device, network: Network) -> Op:
        op = self._op(src, dst)
        return replace(op, network=network) if isinstance(op, Transfer | PingPong) else op
