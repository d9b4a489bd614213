"""`linkgauge doctor` says what this machine has, what it lacks, and how to get that."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib import metadata
from typing import Any

from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.bound_paths import has_verbs_library, port_of
from linkgauge.orchestrator.model.cluster import Cluster, Rank
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.link_limits import LINK_NAMES
from linkgauge.orchestrator.model.nic_rails import is_usable
from linkgauge.orchestrator.model.units import counted, format_size
from linkgauge.orchestrator.present.blocks import Block, Table, Text, warning
from linkgauge.orchestrator.present.terminal import print_blocks
from linkgauge.workers.counters.catalogue import GROUPS, METRICS
from linkgauge.workers.process.agent import Agent
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.inventory import HOST, SWITCH, Gpu, Nic
from linkgauge.workers.protocol.wire import decode, encode

_TIMEOUT_S = 90.0
_RATE_HZ = 1.0
_GPU_SOURCES = ("nvml", "amd_smi", "level_zero")
_SOURCES_OF = {
    "busy": ("host", *_GPU_SOURCES),
    "mem_usage": ("host", *_GPU_SOURCES),
    "xgmi": ("amd_smi", "level_zero"),
    "nvlink": ("nvml",),
    "net": ("host", "infiniband"),
    "l2": ("cupti",),
}


def examine() -> None:
    """Ask a worker and a sampler side by side. Either may crash or hang in a vendor's library."""
    # The profiler is slow to start, and one GPU shows whether it works.
    one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    with closing(Agent()) as worker, closing(Agent(one_gpu)) as sampler:
        _ask(worker, m.Discover(use_gpus=True))
        _ask(sampler, m.StartSampling(_RATE_HZ, GROUPS, None))
        inventory, sampling = _reply(worker), _reply(sampler)
    if isinstance(inventory, m.Failure):
        raise InputError(f"this host cannot be examined: {inventory.cause}.")
    print_blocks(doctor_blocks(roster.assign([inventory], None), sampling))


def _ask(agent: Agent, request: object) -> None:
    agent.submit(encode(m.AgentRequest(encode(request), _TIMEOUT_S)))


def _reply(agent: Agent) -> Any:
    while (frame := agent.poll(_TIMEOUT_S)) is None:
        pass
    return decode(frame)


def doctor_blocks(cluster: Cluster, sampling: m.Sampling | m.Failure) -> Iterator[Block]:
    rank = cluster.ranks[0]
    inventory = rank.inventory
    cores = counted(len(inventory.cpus), "core")
    yield Text(f"{rank.host}: {inventory.cpu_model}, {cores} for this process", "heading")
    memory = (
        [
            f"C{node.index}",
            _size(node.memory_bytes),
            _size(node.free_bytes),
            _size(node.cache_bytes),
            str(len(node.cpus)),
        ]
        for node in inventory.numa_nodes
    )
    yield Table(["NUMA node", "memory", "free", "cache", "cores"], list(memory))
    yield from _gpu_blocks(rank)
    if not rank.gpus and not inventory.gpu_problem:
        yield Text("\nNo NVIDIA or AMD GPU was found, so plans run on CPU threads and host memory.")
    yield from map(warning, roster.warnings(cluster))
    yield Text("")
    yield from _nic_blocks(rank)
    yield Text("")
    yield Table(["software", "found"], list(_software(rank)), left=(0, 1))
    yield Table(["counters", "found"], list(_counters(sampling)), left=(0, 1))
    if isinstance(sampling, m.Sampling) and sampling.problems:
        headers = ["source of counters", "why it gives none"]
        yield Table(headers, list(sampling.problems.items()), left=(0, 1))


def _gpu_blocks(rank: Rank) -> Iterator[Block]:
    for index, gpu in enumerate(rank.gpus):
        yield Text(f"G{index}: {gpu.model} ({gpu.architecture}), {gpu.uuid}", "heading")
        node = "unknown" if gpu.numa_node is None else gpu.numa_node
        units, cache = ("CUs", "cache") if gpu.is_amd else ("SMs", "L2")
        yield Text(
            f"  {gpu.sm_count} {units}, {_size(gpu.memory_bytes)} ({_size(gpu.free_bytes)} free), "
            f"{cache} {_size(gpu.cache_bytes)}, PCI {gpu.pci_address}, NUMA node {node}",
        )
        yield Text(f"  PCIe: {_pcie(gpu)}")
        yield from (Text(f"  {line}") for line in _links(gpu, rank.gpus))
        peers = [f"G{i}" for i, peer in enumerate(rank.gpus) if peer.uuid in gpu.peers]
        if len(rank.gpus) > 1:
            yield Text(f"  peer access: {' '.join(peers) or 'none'}")
        hops = dict(gpu.xgmi_hops)
        links = [
            f"G{i} ({counted(hops[peer.uuid], 'hop')})"
            for i, peer in enumerate(rank.gpus)
            if peer.uuid in hops
        ]
        if links:
            yield Text(f"  XGMI peers: {', '.join(links)}")


def _pcie(gpu: Gpu) -> str:
    if (narrowest := gpu.narrowest_link) is None:
        return "not shown by this system"
    own = gpu.pcie_chain[0]
    text = f"{own.speed_gt_per_s:g} GT/s x{own.max_width}"
    if narrowest is own and own.width == own.max_width:
        return text
    return (
        f"{text}, but {narrowest.speed_gt_per_s:g} GT/s x{narrowest.width} at {narrowest.address}"
    )


def _links(gpu: Gpu, gpus: Sequence[Gpu]) -> Iterator[str]:
    names = {peer.pci_address: f"G{index}" for index, peer in enumerate(gpus)}
    names |= {SWITCH: "a switch", HOST: "the CPU", None: "another device"}
    for kind, name in LINK_NAMES.items():
        if not (own := [links for links in gpu.links if links.kind == kind and links.count]):
            continue
        up = [links for links in own if links.is_up]
        counts = f"{sum(links.count for links in up)} of {sum(links.count for links in own)}"
        ends = (f"{links.count} to {names.get(links.far_end, links.far_end)}" for links in up)
        rates = dict.fromkeys(f"{links.gb_per_s:.3g}" for links in up if links.gb_per_s)
        speed = f", each at {' or '.join(rates)} GB/s" if rates else ""
        yield ", ".join([f"{name}: {counts} links up", *ends]) + speed
    if gpu.nvlink_domain:
        yield f"NVLink domain: {gpu.nvlink_domain}"
    elif any(links.kind == "nvlink" and links.is_up for links in gpu.links):
        yield "NVLink domain: this host only"


def _nic_blocks(rank: Rank) -> Iterator[Block]:
    nics = rank.inventory.nics
    gpus = {gpu.pci_address: f"G{index}" for index, gpu in enumerate(rank.gpus)}
    lines = [
        [
            nic.name,
            "up" if nic.is_up else "down",
            _speed(nic),
            nic.addresses[0] if nic.addresses else "-",
            f"{nic.rdma_device} ({nic.link_layer})" if nic.rdma_device else "-",
            " ".join(gpus[address] for address in nic.nearest_gpus) or "-",
            nic.model or nic.driver or "-",
        ]
        for nic in nics
        if not nic.not_for_data
    ]
    header = ["NIC", "state", "speed", "address", "RDMA", "near", "model"]
    yield Table(header, lines, left=(0, 1, 3, 4, 5, 6)) if lines else Text("No NIC is for data.")
    for reason in dict.fromkeys(nic.not_for_data for nic in nics if nic.not_for_data):
        names = [nic.name for nic in nics if nic.not_for_data == reason]
        listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")
        yield Text(f"Not for data: {listed} ({reason})")
    yield Text("")
    if not any(nic.rdma_device for nic in nics):
        yield Text("No RDMA device was found.")
    elif problem := _why_no_rdma_path(rank):
        yield Text(f"The rdma path cannot be used: {problem}")
    else:
        yield Text(f"The rdma path can use {', '.join(map(port_of, _active_ports(rank)))}.")
        yield from _gpudirect_blocks(rank)
    limit_bytes = rank.inventory.memlock_bytes
    yield Text(f"memlock limit: {'unlimited' if limit_bytes is None else format_size(limit_bytes)}")
    if limit_bytes is not None and rank.inventory.rdma_devices:
        yield warning(
            "RDMA pins its buffers, and fails beyond the memlock limit. Make it unlimited: see "
            "ulimit -l, slurmd's LimitMEMLOCK and Slurm's PropagateResourceLimitsExcept."
        )


def _active_ports(rank: Rank) -> list[Nic]:
    return [nic for nic in rank.inventory.nics if is_usable(nic, "rdma") and not nic.part_of]


def _why_no_rdma_path(rank: Rank) -> str | None:
    if not rank.rdma_devices:
        return "it needs an InfiniBand or RoCE port. NCCL and MPI can use the others"
    if not has_verbs_library(rank.inventory):
        return rank.inventory.verbs_problem or "libibverbs did not load"
    return None if _active_ports(rank) else "no port is up, and on RoCE has an address"


def _gpudirect_blocks(rank: Rank) -> Iterator[Block]:
    for way, own in grouped(enumerate(rank.gpus), lambda item: item[1].gpudirect).items():
        names = " ".join(f"G{index}" for index, _ in own)
        lack = "no; it needs a driver with dma-buf, or a module for peer memory (nvidia-peermem)"
        yield Text(f"GPUDirect RDMA on {names}: {f'by {way}' if way else lack}")


def _speed(nic: Nic) -> str:
    if not nic.gbit_per_s:
        return "-"
    possible = nic.max_gbit_per_s or 0
    return f"{nic.gbit_per_s:g}{f' of {possible:g}' * (possible > nic.gbit_per_s)} Gbit/s"


def _software(rank: Rank) -> Iterator[Sequence[str]]:
    yield from rank.inventory.versions.items()
    if rank.gpus and "nccl" not in rank.inventory.versions:
        major = rank.inventory.versions.get("nvrtc", "").partition(".")[0]
        cuda_remedy = f'pip install ".[cuda{major}]"'
        remedy = "install ROCm's rccl package" if rank.gpus[0].is_amd else cuda_remedy
        yield "nccl", f"no; for GPU memory between nodes, {remedy}"
    for package, extra in (("mpi4py", "mpi"), ("ray", "ray")):
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            yield package, f'no; for --dispatch {extra}, pip install ".[{extra}]"'
    yield "mpiexec", shutil.which("mpiexec") or "no; load your MPI module, or pip install mpich"


def _counters(sampling: m.Sampling | m.Failure) -> Iterator[Sequence[str]]:
    """Yield each group's metrics, or why it has none."""
    if isinstance(sampling, m.Failure):
        yield "all", f"no: {sampling.cause}"
        return
    found = dict.fromkeys(name for names in sampling.metrics.values() for name in names)
    for group in GROUPS:
        names = " ".join(name for name in found if METRICS[name].group == group)
        sources = _SOURCES_OF.get(group, _GPU_SOURCES)
        if working := [source for source in sources if source in sampling.metrics]:
            why = f"{' and '.join(working)} found none on this hardware"
        elif len(sources) == 1 and sources[0] in sampling.problems:
            why = sampling.problems[sources[0]]
        else:
            why = "needs " + " or ".join(filter(None, (", ".join(sources[:-1]), sources[-1])))
        yield group, names or f"no: {why}"


def _size(size_bytes: int | None) -> str:
    return format_size(size_bytes) if size_bytes else "unknown"
