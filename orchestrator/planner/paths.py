"""The path of an op follows from where its ends are."""

from dataclasses import replace
from functools import cache

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.roster import ISOLATION_REMEDY
from linkgauge.orchestrator.planner import abilities
from linkgauge.orchestrator.planner.binding import bound_to_nics
from linkgauge.orchestrator.planner.skips import NoPath
from linkgauge.workers.protocol import ops
from linkgauge.workers.protocol.collectives import TYPE_BYTES, aligned_size
from linkgauge.workers.protocol.ops import Collective, Device, Op, Path, PingPong, Transfer
from linkgauge.workers.protocol.tasks import Staging
from linkgauge.workers.protocol.tuning import KernelTuning, Tuning

_MAX_MPI_COUNT = 2**31 - 1
_USE_HOST_MEMORY = "set memory: host to measure from host memory"

NetworkOp = Transfer | PingPong | Collective


def route(op: Op, cluster: Cluster, may_stage: bool) -> tuple[Op, Path]:
    """Return the op as it will really run, and its path.

    Between hosts this is asked of one op of each kind, so alike.py must know all that it looks at.
    """
    path: Path = "local"
    if isinstance(op, ops.Workload):
        if obstacle := abilities.obstacle_to_computing(op, cluster):
            raise NoPath(obstacle)
    elif isinstance(op, ops.Chase):
        if not _on_one_host(op, cluster):
            raise NoPath("a pointer chase stays within a node")
        path = _within_a_node(op.as_read, cluster, may_stage=False)
    elif isinstance(op, Transfer) and not op.network.transport and _on_one_host(op, cluster):
        path = _within_a_node(op, cluster, may_stage)
    else:
        op, path = _over_a_network(op, cluster)
    if isinstance(op, Transfer) and (obstacle := abilities.obstacle_to_pacing(op, path, cluster)):
        raise NoPath(obstacle)
    if obstacle := abilities.obstacle_to_sharing(op, cluster):
        raise NoPath(obstacle)
    return op, path


def _over_a_network(op: NetworkOp, cluster: Cluster) -> tuple[Op, Path]:
    transport = op.network.transport or _default_transport(op, cluster)
    if transport == "nccl":
        _check_nccl(op, cluster)
    elif transport == "mpi":
        _check_mpi(op, cluster)
    elif isinstance(op, Collective):
        raise NoPath(f"{transport} has no collectives: use nccl or mpi")
    elif transport == "tcp" and (gpu := next((d for d in op.devices if d.is_gpu), None)):
        raise NoPath(f"tcp moves only host memory, and {gpu} is a GPU: {_USE_HOST_MEMORY}")
    else:
        op = bound_to_nics(op, transport, cluster)
    executor: ops.Executor = "kernel" if transport == "nccl" else "cpu"
    if isinstance(op, Collective):
        op = _fitted_collective(op, transport, cluster)
    if not isinstance(op, Transfer):
        return replace(op, executor=executor), transport
    if obstacle := abilities.obstacle_on_a_network(op, transport, cluster):
        raise NoPath(obstacle)
    device = op.dst if "read" in (op.mode, op.network.verbs.verb) else op.src
    threads = op.network.streams if transport == "tcp" else 1
    blocks = op.blocks if transport == "nccl" else None
    tuning = _without_kernel(op.tuning)
    settings = (executor, device, blocks, threads, tuning)
    if settings != (op.executor, op.device, op.blocks, op.threads, op.tuning):  # Copying is slow.
        op = replace(
            op, executor=executor, device=device, blocks=blocks, threads=threads, tuning=tuning
        )
    return op, transport


def _fitted_collective(op: Collective, transport: ops.Transport, cluster: Cluster) -> Collective:
    if obstacle := abilities.obstacle_to_collective(op, transport, cluster):
        raise NoPath(obstacle)
    if transport == "nccl":
        return replace(op, size_bytes=aligned_size(op.kind, op.size_bytes, op.participants))
    return replace(op, blocks=None)


@cache
def _without_kernel(tuning: Tuning) -> Tuning:
    return replace(tuning, kernel=KernelTuning())


def _on_one_host(op: Op, cluster: Cluster) -> bool:
    if cluster.host(op.src) != cluster.host(op.dst):
        return False
    return len({cluster.host(device) for device in op.devices}) == 1


def _within_a_node(op: Transfer, cluster: Cluster, may_stage: bool) -> Path:
    if obstacle := abilities.obstacle_in_a_node(op, cluster):
        raise NoPath(obstacle)
    if op.device.is_gpu and (far := _beyond_reach(op, cluster)):
        if obstacle := abilities.obstacle_to_staging(op, may_stage):
            raise NoPath(f"{op.device} has no peer access to {far}, {obstacle}")
        return "staged"
    if foreign := [device for device in op.devices if device.rank != op.device.rank]:
        return "ipc" if any(device.is_gpu for device in foreign) else "shm"
    if len({device.kind for device in op.devices}) > 1:
        return "host"
    return "peer" if op.device.is_gpu and len(set(op.devices)) > 1 else "local"


def staging(op: Op, cluster: Cluster) -> Staging:
    """Say which way a copy on the path `staged` goes."""
    far = op.dst if op.device == op.src else op.src
    return Staging(cluster.host_memory_near(op.device), _ordinal_for(op.device, far, cluster))


def _beyond_reach(op: Transfer, cluster: Cluster) -> Device | None:
    """Return a GPU of the op that its executor sees, but has no peer access to."""
    own = cluster.gpu(op.device)
    for end in op.devices:
        if end.is_gpu and (uuid := cluster.gpu(end).uuid) != own.uuid and uuid not in own.peers:
            _ordinal_for(op.device, end, cluster)
            return end
    return None


def _ordinal_for(executor: Device, end: Device, cluster: Cluster) -> int:
    for gpu in cluster.ranks[executor.rank].inventory.gpus:
        if gpu.uuid == cluster.gpu(end).uuid:
            return gpu.ordinal
    raise NoPath(f"rank {executor.rank} cannot see {end}. {ISOLATION_REMEDY}")


def _default_transport(op: NetworkOp, cluster: Cluster) -> ops.Transport:
    if op.network.implies_tcp and not isinstance(op, Collective):
        return "tcp"
    if op.device.is_gpu and all(device.is_gpu for device in op.devices):
        has_nccl = all(cluster.ranks[device.rank].has_nccl for device in op.devices)
        if has_nccl or not (cluster.mpi and cluster.mpi.gpu_memory):
            return "nccl"
    return "mpi" if cluster.mpi or isinstance(op, Collective) else "tcp"


def _check_nccl(op: NetworkOp, cluster: Cluster) -> None:
    for device in op.devices:
        if not device.is_gpu:
            raise NoPath(f"NCCL moves only GPU memory, and {device} is host memory")
        if not cluster.ranks[device.rank].has_nccl:
            raise NoPath(
                f"NCCL or RCCL is not installed on {cluster.host(device)}: install linkgauge's "
                f"cuda12, cuda13 or rocm extra, or {_USE_HOST_MEMORY}"
            )


def _check_mpi(op: NetworkOp, cluster: Cluster) -> None:
    if cluster.mpi is None:
        raise NoPath("the mpi path needs the MPI dispatcher: start linkgauge with mpiexec or srun")
    if not cluster.mpi.threads:
        raise NoPath("the mpi path needs MPI_THREAD_MULTIPLE, which this MPI did not give")
    if isinstance(op, Collective):
        dtype = op.variant.dtype
        if op.size_bytes // TYPE_BYTES[dtype] > _MAX_MPI_COUNT:
            limit_gib = 2 * TYPE_BYTES[dtype]
            raise NoPath(f"an MPI collective takes less than {limit_gib} GiB of {dtype}")
    elif op.src.rank == op.dst.rank:
        raise NoPath("the mpi path needs its ends on two ranks")
    elif isinstance(op, PingPong) and op.size_bytes > _MAX_MPI_COUNT:
        raise NoPath("an MPI ping-pong takes less than 2 GiB")
    if cluster.has_gpus and any(device.is_gpu for device in op.devices):
        if not cluster.mpi.gpu_memory:
            raise NoPath(
                f"this MPI library does not take GPU memory: use nccl, or {_USE_HOST_MEMORY}"
            )
        if isinstance(op, Transfer) and op.mode != "copy":
            # Libraries that can send GPU memory often crash on a window of it, and none says which.
            raise NoPath(f"one-sided MPI is used on host memory only: {_USE_HOST_MEMORY}")
