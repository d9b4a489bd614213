"""A step between many hosts has few kinds of op, so the driver works on one example of each kind.

Ops are alike if they are plain transfers between two hosts that differ only in their ranks and in
the switches that they ask to cross. Every other op is a kind of its own.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.planner.paths import route, staging
from linkgauge.workers.protocol.ops import Device, Network, Op, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.protocol.wire import GAP, encode, encode_each

_SEEN_APART = ("sources", "device", "destinations", "network", "tuning", "sharing", "via")
_WORK = attrgetter(*(name for name in Transfer.__match_args__ if name not in _SEEN_APART))
_NETWORK = attrgetter(*(name for name in Network.__match_args__ if name not in _SEEN_APART))


class AlikeOps:
    """These ops of a step are of one kind. Each list has an item for each, by rising index."""

    def __init__(self, ops: Sequence[RoutedOp]) -> None:
        self.ops, self.example = ops, ops[0]
        self.indices = [routed.index for routed in ops]

    def ranks_of(self, device: Device) -> list[int]:
        """Return the rank that each op has where the example has this device."""
        return self.ranks[device.rank]

    @cached_property
    def ranks(self) -> dict[int, list[int]]:
        """Each rank of the example maps to the ranks that the ops have in its place."""
        op = self.example.op
        if len(self.ops) == 1:
            return {device.rank: [device.rank] for device in op.devices}
        return {
            op.src.rank: [(c.sources[0] if c.sources else c.device).rank for c in self._copies],
            op.dst.rank: [
                (c.destinations[0] if c.destinations else c.device).rank for c in self._copies
            ],
        }

    @cached_property
    def _copies(self) -> list[Transfer]:
        return [routed.op for routed in self.ops]  # type: ignore[misc]

    def encoded(self) -> list[bytes]:
        """Return the frame of each op."""
        example = self.example
        if len(self.ops) == 1:
            return [encode(example)]
        op = self._copies[0]
        src, dst = replace(op.src, rank=GAP), replace(op.dst, rank=GAP)
        form = op.between(src, dst if op.device == op.dst else src, dst)
        columns: list[Sequence[object]] = [self.indices, *map(self.ranks_of, op.devices)]
        if op.network.via:
            form = replace(form, network=replace(op.network, via=GAP))
            columns.append([copy.network.via for copy in self._copies])
        columns.append([routed.seed for routed in self.ops])
        if example.team:
            columns.append([routed.team for routed in self.ops])
        team = GAP if example.team else None
        return encode_each(encode(RoutedOp(GAP, form, example.path, GAP, team)), *columns)


class PathFinder:
    """This finds the paths of one step's ops. An op takes that of the first that is like it."""

    def __init__(self, cluster: Cluster, may_stage: bool) -> None:
        self._cluster, self._may_stage = cluster, may_stage
        self._ends = cluster.network_ends
        self._with_down_nics = {host for host, _ in (*cluster.down_nics, *cluster.cut_off)}
        self._examples: dict[Hashable, tuple[RoutedOp, bool]] = {}
        self.kinds: dict[int, int] = {}
        """The index of each op that has a path maps to that of the first op of its kind."""

    def routed(self, index: int, op: Op, seed: int) -> RoutedOp:
        """Return the op as it will really run, or raise `NoPath`."""
        kind = self._kind(op)
        if found := self._examples.get(kind):
            example, is_changed = found
            self.kinds[index] = example.index
            if is_changed:
                assert isinstance(op, Transfer)
                like = example.op
                assert isinstance(like, Transfer)
                # The example has the ports of its kind, and RDMA has no route to ask for.
                network = like.network if example.path == "rdma" else op.network
                device = op.dst if like.device == like.dst else op.src
                op = like.between(op.src, device, op.dst, network)
            return RoutedOp(index, op, example.path, seed)
        as_run, path = route(op, self._cluster, self._may_stage)
        way = staging(op, self._cluster) if path == "staged" else None
        routed = RoutedOp(index, as_run, path, seed, None, way)
        self.kinds[index] = index
        if kind and _needs_nothing_of_its_hosts(op):
            self._examples[kind] = routed, as_run is not op
        return routed

    def _kind(self, op: Op) -> Hashable:
        """Return all that `route` looks at in a transfer between two sound NICs, or else None."""
        if type(op) is not Transfer or len(op.sources) > 1 or len(op.destinations) > 1:
            return None
        src, dst, network = op.src, op.dst, op.network
        src_host, src_nics, src_ports, src_defaults = self._ends[src.rank]
        dst_host, dst_nics, dst_ports, dst_defaults = self._ends[dst.rank]
        nics, ports = network.nics, None
        if network.transport == "rdma":
            src_nics, dst_nics = src_ports, dst_ports
            if not nics or self._cluster.networks.shares_ports:
                return None
            ports = src_ports.get(nics[0]), dst_ports.get(nics[1])
        if (
            src_host == dst_host
            or op.memories
            or (op.device is not src and op.device is not dst)
            or (nics and not (nics[0] in src_nics and nics[1] in dst_nics))
            or src_host in self._with_down_nics
            or dst_host in self._with_down_nics
        ):
            return None
        return (
            _WORK(op),
            _NETWORK(network),
            network.via and True,
            ports,
            not op.sources,
            not op.destinations,
            # A pattern shares these among its ops, and they are slow to compare.
            id(op.tuning),
            id(op.sharing),
            op.device is src,
            src.kind,
            src.index,
            src_defaults,
            dst.kind,
            dst.index,
            dst_defaults,
        )


def _needs_nothing_of_its_hosts(op: Op) -> bool:
    """Sharing depends on the GPU, and `interface` may name another NIC on each host."""
    assert isinstance(op, Transfer)
    is_shared = op.sharing.split or op.sharing.has_priority
    return not is_shared and bool(op.network.nics or not op.network.interface)
