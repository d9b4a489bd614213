"""Tells PyTorch what CuPy is told, if the workload has imported it. linkgauge never needs it."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from linkgauge.workers.protocol.messages import WorkError


def in_use() -> Any:
    """Return the module if the workload has used it on a GPU, or else None."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def use_stream(ordinal: int, stream: int) -> None:
    """Make a stream the calling thread's current one. Triton follows PyTorch in that."""
    if torch := in_use():
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream, f"cuda:{ordinal}"))


def carve_out(sms: int, resources: ExitStack) -> None:
    """Have GEMMs leave so many SMs alone. Only those of cuBLASLt and CUTLASS can."""
    if not (sms and (torch := in_use())):
        return
    if not hasattr(torch._C, "_set_sm_carveout_experimental"):
        raise WorkError("carve_out and traffic_sms need PyTorch 2.7 or later")
    choose_library = torch.backends.cuda.preferred_blas_library
    resources.callback(choose_library, choose_library())
    choose_library("cublaslt")
    resources.callback(torch._C._set_sm_carveout_experimental, None)
    torch._C._set_sm_carveout_experimental(sms)


def captured(step: Callable[[], object], resources: ExitStack) -> Callable[[], None]:
    """Capture a step on the current stream, in a way that keeps its tensors for the replays."""
    graph = in_use().cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    step()
    graph.capture_end()
    resources.callback(graph.reset)
    replay: Callable[[], None] = graph.replay
    return replay


def empty_cache() -> None:
    """Return the memory that PyTorch keeps for each stream on which it has run."""
    if torch := in_use():
        torch.cuda.empty_cache()
