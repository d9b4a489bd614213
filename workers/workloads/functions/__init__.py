"""Runs workloads that are Python functions: a user's own, and attention.

Building a model can take minutes, so a worker keeps each device's until its study ends.
"""

import gc
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Work
from linkgauge.workers.lanes.threads import ThreadLane
from linkgauge.workers.protocol.ops import Attention, Device, Function
from linkgauge.workers.protocol.tuning import Sharing
from linkgauge.workers.workloads.functions import attention, users
from linkgauge.workers.workloads.functions.built import Built

if TYPE_CHECKING:
    from linkgauge.workers.workloads.functions.gpu import OnGpu

_kept: dict[Device, tuple[object, "Built | OnGpu"]] = {}


def prepare(op: Function | Attention, backends: Backends, seed: int, resources: ExitStack) -> Work:
    work = replace(op, background=False, sharing=Sharing())
    if op.device not in _kept or _kept[op.device][0] != work:
        _kept.pop(op.device, None)
        _kept[op.device] = work, _build(op, backends)
    _, kept = _kept[op.device]
    if not isinstance(kept, Built):
        return kept.work(op.sharing, op.graph, resources)
    resources.enter_context(threadpool_limits(op.threads))
    return Work(ThreadLane([kept.step], backends.cpus(op.device)), kept.verify)


def forget() -> None:
    """Free all that was kept, so that the next test finds the memory that it planned with."""
    frees = [kept.free for _, kept in _kept.values() if not isinstance(kept, Built)]
    if _kept:
        _kept.clear()
        gc.collect()
    for free in frees:
        free()


def _build(op: Function | Attention, backends: Backends) -> "Built | OnGpu":
    def build(device: str) -> Built:
        return users.build(op, device) if isinstance(op, Function) else attention.build(op, device)

    if not op.device.is_gpu:
        return build("cpu")
    from linkgauge.workers.workloads.functions.gpu import OnGpu  # it needs CuPy

    return OnGpu(build, backends.gpu(op.device.index).gpu)
