"""A plan that leaves busy GPUs alone skips the ops that would use them, or share their links."""

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.workers.protocol.inventory import WHY_UNTESTED, Gpu
from linkgauge.workers.protocol.ops import Device, Op


def obstacle_of_others(op: Op, cluster: Cluster) -> str | None:
    """Say why an op must not run. Beside a job's traffic, a sound link would also seem slow."""
    gpus = {device: cluster.gpu(device) for device in op.devices if device.is_gpu}
    for device, gpu in gpus.items():
        if gpu.why_untested:
            return f"GPU {device} {WHY_UNTESTED[gpu.why_untested]}"
    is_among_gpus = all(device.is_gpu for device in op.devices)
    has_own_links = all(any(link.is_up for link in gpu.links) for gpu in gpus.values())
    if is_among_gpus and (len(gpus) == 1 or has_own_links):
        return None
    for device, gpu in gpus.items():
        if not _pcie_links(gpu).isdisjoint(_busy_pcie_links(device, cluster)):
            return f"GPU {device} shares a PCIe switch with a GPU that is in use"
    return None


def _pcie_links(gpu: Gpu) -> set[str]:
    return {link.address for link in gpu.pcie_chain}


def _busy_pcie_links(device: Device, cluster: Cluster) -> set[str]:
    gpus = cluster.ranks[device.rank].inventory.gpus
    return set().union(*(_pcie_links(gpu) for gpu in gpus if gpu.why_untested == "busy"))
