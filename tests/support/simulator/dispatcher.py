"""These agents answer for the hosts of a simulated cluster, one rank each.

They serve thousands of hosts, so they read and write a step's frames without building records.
"""

import math
import time
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import msgpack
import numpy as np

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.ops import Network, Transfer, Verbs
from linkgauge.workers.protocol.tasks import MAX_ITERATIONS, RoutedOp
from linkgauge.workers.protocol.tuning import Tuning
from linkgauge.workers.protocol.wire import decode, encode
from tests.support.simulated import SimulatedDispatcher
from tests.support.simulator.faults import CutPort, UnfitHost
from tests.support.simulator.network import SimulatedNetwork
from tests.support.simulator.tracing import Tracer

_SEGMENT_BYTES, _RDMA_PACKET_BYTES = 1448, 4096
_PORT = 40_000
_SPARE = 1.1
"""Noise may make iterations quicker, so that more of them fit a duration."""
_UNREACHABLE = m.OpFailure("timeout", "unreachable", "nothing reached the other end")


class _Copy(NamedTuple):
    rank: int
    """This rank times the copy."""
    flow: tuple[int, int, int, int]
    streams: int
    size_bytes: int
    is_bound: bool = False
    pace: int | None = None
    via: tuple[str, ...] | None = None
    is_rdma: bool = False


class ClusterDispatcher(SimulatedDispatcher):
    """The hosts run transfers and collectives. Those that name no NIC take `fab0`.

    A flow keeps its rate to its end, even if those that it shares a link with end sooner.
    `seed` gives the noise and the source ports. If counters are on, each host samples ten.
    `cpu_s` is the time that the simulation has taken, and `crossed` has the links that it used.
    """

    def __init__(self, cluster, seed=0):
        super().__init__(cluster.inventories(), rate=None)
        self.cpu_s, self.crossed = 0.0, set()
        self._cluster, self._network = cluster, SimulatedNetwork(cluster)
        self._tracer = Tracer(cluster, self._network, seed)
        self._rails = {f"fab{rail}": rail for rail in range(cluster.nics)}
        self._generator = np.random.default_rng(seed)
        self._loss_generator = np.random.default_rng([seed, 1])
        self._flows, self._failures = {}, {}
        """Each source's rank has what it is to report of its ops."""
        self._pack = msgpack.Packer().pack
        self._sent, self._copies, self._shares, self._schedule = {}, {}, {}, None
        self._cut_ports = {(f.host, f.rail) for f in cluster.faults if isinstance(f, CutPort)}
        self._unfit = {f.host: f.code for f in cluster.faults if isinstance(f, UnfitHost)}
        self._period_ns = self._sampled_ns = 0

    def send(self, rank, frame):
        self._sent.setdefault(frame, []).append(rank)

    def poll(self, timeout_s):
        """The driver sends a phase's requests to all ranks before it polls."""
        before = time.process_time()
        sent, self._sent, replies, starts_ns = self._sent, {}, [], {}
        for frame, ranks in sent.items():
            body = _fields(frame)[1]
            name, *fields = _fields(body)
            if name == "Go":
                starts_ns |= dict.fromkeys(ranks, fields[0])
            elif name == "Collect":
                replies += self._samples(ranks)
            elif name == "Verify":
                replies += [(rank, self._verified(rank)) for rank in ranks]
            elif reply := self._prepare(*fields) if name == "Prepare" else _FIXED.get(name):
                replies += [(rank, reply) for rank in ranks]
            else:
                request = decode(body)
                replies += [(rank, encode(self._answer(rank, request))) for rank in ranks]
        if starts_ns:
            replies += self._go(starts_ns)
        self.cpu_s += time.process_time() - before
        return replies

    def _answer(self, agent, request):
        if isinstance(request, m.StartSampling):
            self._period_ns, self._sampled_ns = round(1e9 / request.rate_hz), time.monotonic_ns()
            return m.Sampling({"host": ("net_tx_bytes",)}, {})
        if isinstance(request, m.Listen):
            up = self._inventories[agent].interfaces
            return m.Listening({nic: _PORT for nic in request.nics if nic in up})
        if isinstance(request, m.TraceRoutes):
            traces = tuple(
                self._tracer.traces((agent, self._rails[t.nic], *self._nics[t.address]), t.flows)
                for t in request.targets
            )
            return m.Traced(traces, self._tracer.names(request.addresses))
        return super()._answer(agent, request)

    @cached_property
    def _nics(self):
        """Each address has its host and its rail."""
        return {
            nic.addresses[0].partition("/")[0]: (host, rail)
            for host, own in enumerate(self._inventories)
            for rail, nic in enumerate(own.nics)
            if nic.addresses
        }

    def _samples(self, ranks):
        """Give each rank a block that differs from the others, as real ones do."""
        times_ns = np.arange(self._sampled_ns, time.monotonic_ns(), self._period_ns)
        self._sampled_ns += times_ns.size * self._period_ns
        values = bytes(8 * times_ns.size * len(_SERIES))
        for rank in ranks:
            block = m.SampleBlock("host", _SERIES, (times_ns + rank).tobytes(), values)
            yield rank, encode(m.Samples((block,)))

    def _prepare(self, task, outage_s):
        _, ops, self._schedule = task["!"][:3]
        offers = {}
        for routed in ops:
            index, op, path = _OF_ROUTED(routed["!"])
            if op["!"][0] == "Collective":
                self._shares[index] = decode(self._pack(op))
            elif index not in self._copies:
                self._copies[index] = self._copy(op["!"], path)
            offers[index] = 1  # a tag, as the mpi path offers
        return self._pack({"!": ("Prepared", offers)})

    def _copy(self, op, path):
        if op[0] != "Transfer":
            raise NotImplementedError(f"a simulated cluster runs transfers, and not a {op[0]}")
        sources, device, destinations, size_bytes = _OF_TRANSFER(op)
        (src,), (dst,) = sources or (device,), destinations or (device,)
        rank, src, dst = device["!"][1], src["!"][1], dst["!"][1]
        if len(op) <= _NETWORK:
            return _Copy(rank, (src, 0, dst, 0), 1, size_bytes)
        network = Network(*op[_NETWORK]["!"][1:])
        names = network.interfaces
        src_rail, dst_rail = map(self._rails.__getitem__, names) if names else (0, 0)
        if path == "rdma":  # Each queue pair has a hash of its own, as a stream has.
            count, flow = Verbs(*network.verbs["!"][1:]).queue_pairs, (src, src_rail, dst, dst_rail)
            return _Copy(rank, flow, count, size_bytes, is_bound=True, is_rdma=True)
        rate = Tuning(*op[_TUNING]["!"][1:]).rate if len(op) > _TUNING else None
        of_tcp = (bool(names), rate, network.via) if path == "tcp" else ()
        return _Copy(rank, (src, src_rail, dst, dst_rail), network.streams, size_bytes, *of_tcp)

    def _go(self, starts_ns):
        teams = grouped(sorted(self._shares.items()), lambda item: item[1].root).values()
        self._copies |= (each for team in teams for each in _ring(team))
        copies, self._copies, self._shares = dict(sorted(self._copies.items())), {}, {}
        by_rank = {rank: {} for rank in starts_ns}
        self._flows, self._failures = {}, {}
        if opened := self._connect(copies):
            for index, timing in self._run({i: copies[i] for i in opened}, opened, starts_ns):
                by_rank[copies[index].rank][index] = timing
        for team in teams:
            timings = (by_rank[share.device.rank][index] for index, share in team)
            slowest = max(timings, key=lambda timing: sum(timing["!"][2]))
            for index, share in team:
                by_rank[share.device.rank][index] = slowest
        heard_ns = time.monotonic_ns()
        return [(r, self._pack({"!": ("Timings", own, heard_ns)})) for r, own in by_rank.items()]

    def _connect(self, copies):
        """Return the connections of each copy that could make them all. The others fail."""
        streams = sum(copy.streams for copy in copies.values())
        ways = iter(self._generator.integers(self._network.ways, size=streams).tolist())
        opened, connect = {}, self._tracer.connect
        for index, copy in copies.items():
            if copy.is_rdma and self._has_unfit_end(index, copy):
                continue
            own = [connect(copy.flow, next(ways), copy.via) for _ in range(copy.streams)]
            is_cut = copy.is_rdma and self._cut_ports & {copy.flow[:2], copy.flow[2:]}
            if not is_cut and all(each.route is not None for each in own):
                opened[index] = own
                continue
            self._failures.setdefault(copy.flow[0], {})[index] = _UNREACHABLE
            if dead_ends := _dead_ends(own):
                self._flows.setdefault(copy.flow[0], {})[index] = m.FlowReport(dead_ends=dead_ends)
        return opened

    def _has_unfit_end(self, index, copy):
        """Each end that cannot do RDMA reports that itself."""
        ends = zip(("src", "dst"), copy.flow[::2], strict=True)
        unfit = [(side, host) for side, host in ends if host in self._unfit]
        for side, host in unfit:
            failure = m.OpFailure("failed", self._unfit[host], "this end is unfit", side)
            self._failures.setdefault(host, {})[index] = failure
        return bool(unfit)

    def _run(self, copies, opened, starts_ns):
        """Yield the index and the timing of each copy. A copy waits for its slowest stream."""
        network, schedule = self._network, decode(self._pack(self._schedule))
        streams = [(copies[index], each.route) for index, own in opened.items() for each in own]
        crossed = [network.crossed(copy.flow, route) for copy, route in streams]
        self.crossed.update(*(route for _, route in streams))
        paces = [copy.pace for copy, _ in streams]
        rates = network.share(crossed, paces)
        widths = np.array([copy.streams for copy in copies.values()])
        firsts = widths.cumsum() - widths
        sizes = np.array([copy.size_bytes for copy in copies.values()])
        seconds = self._iterations(sizes / widths / np.minimum.reduceat(rates, firsts), schedule)
        lengths_ns = np.ceil(seconds * 1e9).astype(np.int64)
        offsets_ns = lengths_ns.cumsum(axis=1) - lengths_ns
        counts = np.maximum(schedule.iterations, (offsets_ns < schedule.duration_s * 1e9).sum(1))
        begun_ns = offsets_ns + [[starts_ns[copy.rank]] for copy in copies.values()]
        losses = None
        if self._cluster.reports_flows:
            queued = network.are_queued(crossed, rates, paces) * self._cluster.queue_loss
            if self._cluster.routing != "traced":  # InfiniBand holds a sender back without loss.
                queued *= [not copy.is_rdma for copy, _ in streams]
            losses = queued * self._loss_generator.uniform(0, 2, queued.size)
            losses += [network.loss(links) for links in crossed]
            losses = np.add.reduceat(losses, firsts) / widths
        self._report(copies, opened, sizes * (schedule.warmups + counts), losses)
        timed = zip(copies, begun_ns.tolist(), seconds.tolist(), counts.tolist(), strict=True)
        for index, own_ns, own_s, count in timed:
            yield index, {"!": ("Timing", own_ns[:count], own_s[:count])}

    def _iterations(self, seconds, schedule):
        """Return the time of each iteration of each copy, for as many as the fastest needs."""
        lasting = math.ceil(_SPARE * schedule.duration_s / seconds.min())
        count = max(schedule.iterations, min(MAX_ITERATIONS, lasting))
        return seconds[:, None] * self._cluster.noise.factors(self._generator, seconds.size, count)

    def _report(self, copies, opened, payloads, losses):
        """Keep what each source has seen. Without `losses`, that is only its dead ends."""
        if losses is None:
            for index, own in opened.items() if self._network.dead else ():
                report = m.FlowReport(dead_ends=_dead_ends(own))
                self._flows.setdefault(copies[index].flow[0], {})[index] = report
            return
        sizes = [_RDMA_PACKET_BYTES if each.is_rdma else _SEGMENT_BYTES for each in copies.values()]
        needed = -(-payloads // sizes)
        resent = self._loss_generator.negative_binomial(needed, 1 - losses)
        segments = zip((needed + resent).tolist(), resent.tolist(), strict=True)
        for (index, copy), counts in zip(copies.items(), segments, strict=True):
            if copy.is_rdma:
                self._flows.setdefault(copy.rank, {})[index] = m.FlowReport(retries=counts[1])
                continue
            own = opened[index]
            hops = own[0].hops if all(each.hops == own[0].hops for each in own[1:]) else None
            nics = [None if copy.is_bound else (f"fab{rail}",) for rail in copy.flow[1::2]]
            report = m.FlowReport(*nics, *counts, hops, _dead_ends(own))
            self._flows.setdefault(copy.flow[0], {})[index] = report

    def _verified(self, rank):
        flows, failures = self._flows.pop(rank, {}), self._failures.pop(rank, {})
        return encode(m.Verified({}, flows, failures)) if flows or failures else _FIXED["Verify"]


def _ring(team):
    """Each participant of a collective sends its bus bytes to the next, and all end together."""
    for (index, share), (_, following) in zip(team, team[1:] + team[:1], strict=True):
        rank, size_bytes = share.device.rank, round(share.size_bytes * share.bus_factor)
        yield index, _Copy(rank, (rank, 0, following.device.rank, 0), 1, size_bytes)


def _dead_ends(connections):
    return tuple(trace for each in connections for trace in each.dead_ends)


def _fields(frame):
    """Return a record's name and then its fields, with the records among them left as maps."""
    return msgpack.unpackb(frame, use_list=False, strict_map_key=False)["!"]


def _places(cls, *names):
    return [1 + cls.__match_args__.index(name) for name in names]


_OF_ROUTED = itemgetter(*_places(RoutedOp, "index", "op", "path"))
_OF_TRANSFER = itemgetter(*_places(Transfer, "sources", "device", "destinations", "size_bytes"))
_NETWORK, _TUNING = _places(Transfer, "network", "tuning")
_FIXED = {
    "Connect": encode(m.Done()),
    "WarmUp": encode(m.Ready(0.0, 0.0)),
    "Verify": encode(m.Verified({})),
}
_SERIES = tuple(m.SeriesKey("net_tx_bytes", link=f"eth{n}") for n in range(10))
