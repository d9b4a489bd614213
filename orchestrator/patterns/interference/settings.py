"""These are the settings among which `tune` searches, and how each changes a study's ops."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.overlap import Mover, Overlap, Side
from linkgauge.orchestrator.patterns.base import Row
from linkgauge.orchestrator.patterns.interference.controls import PARTITION_GRANULE
from linkgauge.orchestrator.patterns.interference.sides import Sides, with_blocks
from linkgauge.workers.protocol.ops import TRANSPORTS, Collective, Op, Transfer
from linkgauge.workers.protocol.tuning import KernelTuning

_WIDTHS = (2, 4, 6, 8, 12, 16, 24, 32)
"""The traffic is tried with so many blocks on a GPU. NCCL itself takes no more than 32."""
_THREADS = (1, 2, 4, 8, 16)
_PRIORITIES: tuple[Side | None, ...] = (None, "traffic", "workload")


class Settings:
    """These are the ways in which a study's traffic can be moved, and can share the GPUs."""

    def __init__(self, sides: Sides, cluster: Cluster, rows: dict[int, Row]) -> None:
        """`rows` has one of each op of the traffic that has run, by its index."""
        self._sides = sides.with_traffic(lambda index, op: op if index in rows else None)
        movers = [_mover(rows[index]) for index in sorted(rows)]
        self.mover: Mover = min(movers, key=["nccl", "kernel", "cpu", "network"].index)
        ops = self._sides.traffic.ops
        self._chosen = {op for op, mover in zip(ops, movers, strict=True) if mover == self.mover}
        self._shares_gpus = sides.workload.ops[0].device.is_gpu and {*movers} <= {"nccl", "kernel"}
        self._is_amd = self._shares_gpus and cluster.gpu(sides.workload.ops[0].device).is_amd
        self.widths = self._widths(cluster)
        # Within one GPU, the driver's copy is a kernel of its own.
        may_take_dma = self.mover == "kernel" and all(
            isinstance(op, Transfer)
            and len(op.sources) == len(op.destinations) == 1
            and cluster.identity(op.src) != cluster.identity(op.dst)
            for op in self._chosen
        )
        self.by_dma = [Overlap("dma")] * may_take_dma
        widest = self.widths[-1] if self.mover == "cpu" else None
        self.in_turn = Overlap(self.mover, widest, in_turn=True)

    def _widths(self, cluster: Cluster) -> Sequence[int | None]:
        if self.mover == "network":
            return [None]
        if self.mover == "cpu":
            cores = min(len(cluster.ranks[op.device.rank].inventory.cpus) for op in self._chosen)
            return [threads for threads in _THREADS if threads <= cores]
        most = min(cluster.gpu(op.device).sm_count for op in self._chosen) // 2
        if self.mover == "nccl":  # It keeps only to a power of two in every kind of op.
            return [width for width in _WIDTHS if width <= most and width.bit_count() == 1]
        kernels = max(Counter(op.device for op in self._chosen).values())
        return sorted(
            {max(1, width // kernels) * kernels for width in _WIDTHS if width <= most}
        ) or [kernels]

    def plain(self, width: int | None) -> Overlap:
        return Overlap(self.mover, width)

    def with_sms_spared(self, setting: Overlap) -> list[Overlap]:
        """Return a plain setting with a carve-out, and with a partition, where it can have them."""
        if not self._shares_gpus or not (width := setting.width):
            return []
        carved = [replace(setting, carve_out=width)] * (not self._is_amd)
        sms = width + -width % PARTITION_GRANULE
        fills_it = not any(width < (other or 0) <= sms for other in self.widths)
        return carved + [replace(setting, traffic_sms=sms)] * fills_it

    def with_priorities(self, setting: Overlap) -> list[Overlap]:
        """Sides that have SMs of their own never compete for one."""
        if not self._shares_gpus or setting.traffic_sms:
            return [setting]
        return [replace(setting, priority=side) for side in _PRIORITIES]

    def neighbours(self, setting: Overlap) -> list[Overlap]:
        """Return the settings that share the GPU in the same way, with the next widths."""
        kind = bool(setting.carve_out), bool(setting.traffic_sms), setting.priority
        alike = [
            each
            for each in self.all()
            if (bool(each.carve_out), bool(each.traffic_sms), each.priority) == kind
            and each.mover == setting.mover
        ]
        place = alike.index(setting)
        return alike[max(0, place - 1) : place + 2]

    def all(self) -> Iterator[Overlap]:
        for plain in map(self.plain, self.widths):
            for setting in (plain, *self.with_sms_spared(plain)):
                yield from self.with_priorities(setting)
        yield from self.by_dma

    def applied(self, setting: Overlap) -> Sides:
        def changed(op: Op) -> Op:
            if isinstance(op, Transfer) and setting.mover == "cpu":
                return replace(op, threads=setting.width or 1)
            if isinstance(op, Transfer) and setting.mover == "dma":
                tuning = replace(op.tuning, kernel=KernelTuning())
                return replace(op, executor="dma", blocks=None, tuning=tuning)
            if isinstance(op, Transfer) and setting.mover == "kernel":
                return replace(op, executor="kernel", blocks=None)
            if isinstance(op, Transfer | Collective) and setting.mover == "nccl":
                return replace(op, blocks=setting.width)
            return op

        sides = self._sides.with_traffic(lambda _, op: changed(op) if op in self._chosen else op)
        if setting.mover == "kernel" and setting.width:
            chosen = set(map(changed, self._chosen))
            ops = with_blocks(sides.traffic.ops, setting.width, chosen.__contains__)
            sides = replace(sides, traffic=replace(sides.traffic, ops=ops))
        sharing = (setting.priority, sides.first, setting.traffic_sms, setting.carve_out)
        return Sides(sides.workload, sides.traffic, *sharing)


def _mover(row: Row) -> Mover:
    """A GPU's DMA counts as its kernel here, since one can be tried in place of the other."""
    if row["path"] in TRANSPORTS or row["op"] != "transfer":
        return "nccl" if row["path"] == "nccl" else "network"
    return "cpu" if row["executor"] == "cpu" else "kernel"
