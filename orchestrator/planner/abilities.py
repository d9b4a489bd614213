"""These functions say why an op cannot run as it was asked for, so that no setting is ignored."""

import os

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.workers.kernels.shapes import GpuLimits
from linkgauge.workers.protocol.collectives import MAX_AVERAGED, REDUCING
from linkgauge.workers.protocol.ops import (
    Collective,
    Device,
    Function,
    Gemm,
    Op,
    Transfer,
    Workload,
)
from linkgauge.workers.protocol.tuning import MemoryKind

_MAX_BLOCKS_IN_A_STREAM = 16_384
_IGNORE_PRIORITIES = "DEBUG_HIP_IGNORE_STREAM_PRIORITY"
_FIRST_HIP_WITHOUT_PRIORITIES = (7, 16)
_FIRST_NCCL_WITH_FP8, _FIRST_SM_WITH_FP8 = (2, 24), 90
_FIRST_SM_WITH_FP8_GEMM = 89
_FIRST_CUDA_TO_PARTITION = (12, 5)
_NOT_IN_MPI = ("fp8_e4m3", "fp8_e5m2", "fp16", "bf16")
_AMD_ONLY: dict[MemoryKind, str] = {
    "fine": "fine-grained",
    "noncoherent": "non-coherent",
    "uncached": "uncached",
}


def is_older(version: str, first: tuple[int, int]) -> bool:
    """An empty version counts as new enough, since the made-up cluster of a dry run has such."""
    return bool(version) and tuple(map(int, version.split("."))) < first


def obstacle_in_a_node(op: Transfer, cluster: Cluster) -> str | None:
    return (
        _executor_obstacle(op)
        or (_memory_obstacle(op, cluster) if op.memories else None)
        or (_kernel_obstacle(op, cluster) if op.executor == "kernel" else None)
    )


def obstacle_on_a_network(op: Transfer, transport: str, cluster: Cluster) -> str | None:
    if len(op.sources) > 1 or len(op.destinations) > 1 or op.device not in (op.src, op.dst):
        return f"{transport} needs one source and one destination, and runs at one of them"
    if op.executor == "dma":
        return f"a copy engine cannot send over {transport}"
    if transport == "rdma":
        if "managed" in op.memories:
            return "a NIC cannot register managed memory: use G or C"
        return next(filter(None, (_lack_of_memory(*end, cluster) for end in op.ends)), None)
    if op.mode == "read" and transport != "mpi":
        return f"{transport} has no one-sided read; mpi and rdma have"
    if op.memories and set(op.memories) - {"plain", "unpinned"}:
        return f"{transport} moves only plain memory: use G or C"
    if op.tuning.offset_bytes or op.tuning.sub_iterations > 1:
        return f"offset and sub_iterations do not apply over {transport}"
    return None


def obstacle_to_collective(op: Collective, transport: str, cluster: Cluster) -> str | None:
    if op.variant.in_place and op.kind in ("all_to_all", "all_to_all_v", "sendrecv"):
        return f"{op.kind} would overwrite what it has yet to send: set in_place to false"
    return _mpi_obstacle(op) if transport == "mpi" else _nccl_obstacle(op, cluster)


def _mpi_obstacle(op: Collective) -> str | None:
    variant = op.variant
    if variant.graph or variant.register:
        key = "graph" if variant.graph else "register"
        return f"{key} applies only to NCCL, and this collective runs over MPI: leave it out"
    if op.kind in REDUCING and variant.dtype in _NOT_IN_MPI:
        return f"MPI cannot reduce {variant.dtype}: use fp32, fp64 or an integer type, or nccl"
    if op.kind in REDUCING and variant.reduce == "avg":
        return "MPI has no avg: use sum, or nccl"
    return None


def _nccl_obstacle(op: Collective, cluster: Cluster) -> str | None:
    dtype, reduce = op.variant.dtype, op.variant.reduce if op.kind in REDUCING else None
    if reduce == "avg" and op.participants > MAX_AVERAGED.get(dtype, op.participants):
        return (
            f"{dtype} is too narrow for an exact avg of more than {MAX_AVERAGED[dtype]:,} "
            "participants: use sum, or a wider type"
        )
    if not dtype.startswith("fp8"):
        return None
    version = cluster.ranks[op.device.rank].inventory.versions["nccl"]
    if is_older(version, _FIRST_NCCL_WITH_FP8):
        return f"{dtype} needs NCCL 2.24 or later, and this is {version}"
    architecture = cluster.gpu(op.device).architecture
    if architecture.startswith("sm_") and int(architecture[3:]) < _FIRST_SM_WITH_FP8:
        return f"{dtype} needs sm_90 or later, and this is {architecture}"
    if reduce == "prod" and architecture.startswith("gfx94"):
        return f"{architecture} has fp8 formats of its own, in which a prod cannot be checked"
    return None


def obstacle_to_staging(op: Transfer, may_stage: bool) -> str | None:
    """Say why an op that lacks peer access cannot go through the host, after saying that."""
    if not len(op.sources) == len(op.destinations) == 1 or op.device not in (op.src, op.dst):
        return "and only a copy by one of its two ends can go through the host"
    if op.memories or op.tuning.kernel.single_stream:
        return "and a copy through the host takes only plain memory, and no single_stream"
    if not may_stage:
        return "and a written-out transfer takes no other way: p2p copies through the host"
    return None


def obstacle_to_computing(op: Workload, cluster: Cluster) -> str | None:
    if not op.device.is_gpu:
        if not isinstance(op, Function) and op.dtype not in ("fp32", "fp64"):
            what = "GEMM" if isinstance(op, Gemm) else op.name
            return f"BLAS has no {op.dtype} {what}; on CPUs use fp32 or fp64"
        return None if isinstance(op, Gemm) or not op.graph else "a graph needs a GPU"
    gpu = cluster.gpu(op.device)
    if not isinstance(op, Gemm) or op.dtype not in ("tf32", "fp8"):
        return None
    if gpu.is_amd:
        return f"hipBLAS has no {op.dtype} GEMM: use fp32 or bf16"
    if op.dtype == "fp8" and int(gpu.architecture[3:]) < _FIRST_SM_WITH_FP8_GEMM:
        return f"an fp8 GEMM needs sm_89 or later, and this is {gpu.architecture}"
    if op.dtype == "fp8" and any(side % 16 for side in (op.m, op.n, op.k)):
        return "the sides of an fp8 GEMM must be multiples of 16"
    return None


def obstacle_to_pacing(op: Transfer, path: str, cluster: Cluster) -> str | None:
    if op.tuning.rate is None:
        return None
    if path in ("nccl", "mpi", "rdma", "staged"):
        return f"the {path} path cannot keep to a rate: tcp and copies inside a node can"
    if path == "tcp" and op.only_holds:
        return "tcp has nothing to hold at a rate of 0: for a control, use the traffic none"
    if op.executor == "kernel" and (op.blocks or 0) > (sms := cluster.gpu(op.device).sm_count):
        return f"a paced kernel's blocks must all run at once: give it at most {sms}"
    return None


def obstacle_to_sharing(op: Op, cluster: Cluster) -> str | None:
    sharing = op.sharing
    if not sharing.spared_sms and not sharing.has_priority:
        return None
    key = "carve_out" if sharing.carve_out else "traffic_sms"
    if op.executor == "cpu":
        return f"priority and {key} are for work that a GPU runs"
    gpu = cluster.gpu(op.device)
    if sharing.spared_sms >= gpu.sm_count:
        return f"{key} leaves the workload none of this GPU's {gpu.sm_count} SMs"
    driver = cluster.ranks[op.device.rank].inventory.versions.get("cuda_driver", "")
    if sharing.split and is_older(driver, _FIRST_CUDA_TO_PARTITION):
        return f"setting SMs apart needs a driver for CUDA 12.5 or later, and this is {driver}"
    if gpu.is_amd and sharing.carve_out:
        return "hipBLAS cannot be told to leave CUs alone: use traffic_sms"
    if gpu.is_amd and sharing.has_priority and _ignores_priorities(op.device, cluster):
        return f"this HIP ignores the priorities of streams, unless {_IGNORE_PRIORITIES} is 0"
    is_masked = sharing.split or (isinstance(op, Transfer) and op.tuning.kernel.cu_mask)
    if gpu.is_amd and is_masked and sharing.has_priority:
        return "HIP has no stream with both a priority and a CU mask: choose one"
    if sharing.split and isinstance(op, Transfer) and op.tuning.kernel.cu_mask:
        return "traffic_sms and cu_mask both choose the CUs: set one"
    return None


def _ignores_priorities(device: Device, cluster: Cluster) -> bool:
    """HIP goes on reporting its range of priorities, so only its version tells."""
    version = cluster.ranks[device.rank].inventory.versions.get("hip", "0")
    by_default = not is_older(version, _FIRST_HIP_WITHOUT_PRIORITIES)
    return os.environ.get(_IGNORE_PRIORITIES, str(int(by_default))) != "0"


def _executor_obstacle(op: Transfer) -> str | None:
    if op.executor == "cpu":
        if any(device.is_gpu for device in op.devices):
            return "CPU threads cannot reach GPU memory: use a kernel or the copy engine"
    elif not op.device.is_gpu:
        return f"the {op.executor} executor needs a GPU, and {op.device} is host memory"
    elif op.executor == "dma":
        if op.mode != "copy":
            return f"a copy engine only copies: it cannot {op.mode} alone"
        if not op.src.is_gpu and not op.dst.is_gpu:
            return "the driver copies from host to host with the CPU: use CPU threads or a kernel"
    return None


def _lack_of_memory(end: Device, kind: MemoryKind, cluster: Cluster) -> str | None:
    if kind in _AMD_ONLY and not any(gpu.is_amd for gpu in cluster.ranks[end.rank].gpus):
        where = "GPU" if end.is_gpu else "host"
        return f"{_AMD_ONLY[kind]} {where} memory needs an AMD GPU: use {end.kind}{end.index}"
    return None


def _memory_obstacle(op: Transfer, cluster: Cluster) -> str | None:
    for end, kind in op.ends:
        where = "GPU" if end.is_gpu else "host"
        if lack := _lack_of_memory(end, kind, cluster):
            return lack
        if kind == "unpinned" and op.executor == "kernel":
            return f"a kernel cannot reach unpinned memory: use C{end.index}, or the copy engine"
        is_private = kind == "managed" or (kind in _AMD_ONLY and not end.is_gpu)
        if is_private and end.rank != op.device.rank:
            name = _AMD_ONLY.get(kind, kind)
            return f"ranks cannot share {name} {where} memory: give one rank both devices"
    return None


def _kernel_obstacle(op: Transfer, cluster: Cluster) -> str | None:
    kernel, gpu = op.tuning.kernel, cluster.gpu(op.device)
    limits = GpuLimits(gpu.sm_count, gpu.wave_size, gpu.shared_bytes, gpu.architecture)
    if kernel.block_size and kernel.block_size % gpu.wave_size:
        return f"block_size must be a multiple of this GPU's wave, which is {gpu.wave_size} threads"
    if kernel.shared_bytes > limits.dynamic_shared_bytes:
        return f"shared_memory is at most {limits.dynamic_shared_bytes:,} bytes on this GPU"
    if kernel.cu_mask and not gpu.is_amd:
        return "cu_mask needs an AMD GPU: limit the kernel with blocks"
    if kernel.cu_mask and kernel.cu_mask[-1] >= gpu.sm_count:
        return f"cu_mask names CU {kernel.cu_mask[-1]}, and this GPU has 0-{gpu.sm_count - 1}"
    if kernel.single_stream and (op.blocks or 0) > _MAX_BLOCKS_IN_A_STREAM:
        return f"single_stream takes at most {_MAX_BLOCKS_IN_A_STREAM:,} blocks for a transfer"
    if kernel.method == "bulk":
        if not limits.has_bulk_copy:
            return f"a bulk copy needs sm_90 or later, and this is {gpu.architecture}: use loads"
        if len(op.sources) != 1 or not op.destinations:
            return "a bulk copy needs one source and a destination: use loads"
        if kernel.unroll or kernel.wave_order:
            return "a bulk copy has no unroll or wave_order: use loads"
    return None
