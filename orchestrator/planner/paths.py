"""Picks each op's path from where its ends are."""

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.roster import ISOLATION_REMEDY
from linkgauge.workers.ops import Gemm, Op, Path, Transfer


class NoPath(Exception):
    """The op cannot run as it was asked for. It is skipped, never run some other way."""


def choose_path(op: Op, cluster: Cluster) -> Path:
    if isinstance(op, Gemm):
        if not op.device.is_gpu and op.dtype not in ("fp32", "fp64"):
            raise NoPath(f"BLAS has no {op.dtype} GEMM; on CPUs use fp32 or fp64")
        return "local"
    if len({cluster.host(device) for device in op.devices}) > 1:
        raise NoPath("its ends are on different nodes, and there is no path between nodes")
    _check_executor(op)
    _check_reach(op, cluster)
    foreign = [device for device in op.devices if device.rank != op.device.rank]
    if foreign:
        return "ipc" if any(device.is_gpu for device in foreign) else "shm"
    if len({device.kind for device in op.devices}) > 1:
        return "host"
    return "peer" if op.device.is_gpu and len(set(op.devices)) > 1 else "local"


def _check_executor(op: Transfer) -> None:
    if op.executor == "cpu":
        if any(device.is_gpu for device in op.devices):
            raise NoPath("CPU threads cannot reach GPU memory")
    elif not op.device.is_gpu:
        raise NoPath(f"the {op.executor} executor needs a GPU, and {op.device} is host memory")
    elif op.executor == "dma" and op.mode != "copy":
        raise NoPath(f"a copy engine only copies: it cannot {op.mode} alone")


def _check_reach(op: Transfer, cluster: Cluster) -> None:
    if not op.device.is_gpu:
        return
    own = cluster.gpu(op.device)
    for end in op.devices:
        if not end.is_gpu or (uuid := cluster.gpu(end).uuid) == own.uuid or uuid in own.peers:
            continue
        if all(gpu.uuid != uuid for gpu in cluster.ranks[op.device.rank].inventory.gpus):
            raise NoPath(f"rank {op.device.rank} cannot see {end}. {ISOLATION_REMEDY}")
        raise NoPath(f"{op.device} has no peer access to {end}")
