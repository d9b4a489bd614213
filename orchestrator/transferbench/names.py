"""Write a transfer as TransferBench does, once its wildcards and nearest NICs are settled."""

from dataclasses import dataclass

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.notation import NIC_EXECUTORS, Name
from linkgauge.orchestrator.patterns.transfers import Match
from linkgauge.orchestrator.transferbench.measured import Executor
from linkgauge.workers.protocol.ops import Device
from linkgauge.workers.protocol.tuning import LETTERS

_KINDS = {"cpu": "CPU", "kernel": "GPU", "dma": "DMA"}


def number_of(device: Device, cluster: Cluster) -> int:
    """TransferBench numbers the NUMA nodes without gaps."""
    nodes = list(cluster.ranks[device.rank].numa_nodes)
    return device.index if device.is_gpu else nodes.index(device.index)


@dataclass(frozen=True)
class NamedTransfer:
    match: Match
    written: Name
    """The line has this as the executor."""
    cluster: Cluster
    letter_u: str

    @property
    def executor(self) -> Executor:
        op, nics = self.match.op, self.match.nics
        if self.written.letter in NIC_EXECUTORS:
            return Executor(op.device.rank, "NIC", nics[0].number if nics else 0)
        return Executor(op.device.rank, _KINDS[op.executor], number_of(op.device, self.cluster))

    def __str__(self) -> str:
        sources, destinations = self._ends()
        return f"{sources}->{self._later_executor()}->{destinations}"

    def route(self, sub_executors: int, is_later: bool) -> str:
        """Return `C0 -> G1:4 -> G1`, or as version 1.52 has it, `C0 -> GPU01:004 -> G1`."""
        (sources, destinations), (_, kind, number) = self._ends(), self.executor
        if is_later:
            return f"{sources} -> {self._later_executor()}:{sub_executors} -> {destinations}"
        part = ".*" if kind == "DMA" else "".join(f".{nic.number}" for nic in self.match.nics[1:])
        return f"{sources} -> {kind}{number:02}{part}:{sub_executors:03} -> {destinations}"

    def _later_executor(self) -> str:
        name, nics, rank = self.written, self.match.nics, self._rank(self.match.op.device)
        if name.letter not in NIC_EXECUTORS:
            part = f".{name.part}" if name.part else ""
            return f"{rank}{name.letter}{self.executor.number}{part}"
        if all(nic.text for nic in nics):
            return f"{rank}{name.letter}{'.'.join(nic.text for nic in nics)}"
        return f"{rank}I{'.'.join(str(nic.number) for nic in nics)}"  # No GPU names these NICs.

    def _ends(self) -> tuple[str, str]:
        op, unpinned = self.match.op, "U" if self.letter_u == "unpinned" else "H"
        names = [
            f"{self._rank(end)}{LETTERS[end.kind, kind].replace('H', unpinned)}"
            f"{number_of(end, self.cluster)}"
            for end, kind in op.ends
        ]
        return "".join(names[: len(op.sources)]) or "N", "".join(names[len(op.sources) :]) or "N"

    def _rank(self, device: Device) -> str:
        return f"R{device.rank}" if len(self.cluster.ranks) > 1 else ""
