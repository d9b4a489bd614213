"""Back ends: memory and executors, for CPUs and for GPUs."""

from collections.abc import Sequence

from linkgauge.workers.backends.base import Backend
from linkgauge.workers.backends.cpu.backend import CpuBackend
from linkgauge.workers.ops import Device
from linkgauge.workers.topology import allowed_cpus, numa_nodes


class Backends:
    """The back end of each of a rank's devices."""

    def __init__(self, rank: int, gpu_ordinals: Sequence[int]) -> None:
        self.rank = rank
        nodes = numa_nodes()
        self._by_device: dict[Device, Backend] = {
            Device(rank, "C", node.index): CpuBackend(node, allowed_cpus(), len(nodes) > 1)
            for node in nodes
        }
        self.host = next(iter(self._by_device.values()))
        if gpu_ordinals:
            from linkgauge.workers.backends.cuda.backend import CudaBackend

            for index, ordinal in enumerate(gpu_ordinals):
                self._by_device[Device(rank, "G", index)] = CudaBackend(ordinal)

    def __getitem__(self, device: Device) -> Backend:
        return self._by_device[device]
