"""Captures the work that is put on some streams, and replays it with one launch for each."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from cupy.cuda import runtime

from linkgauge.workers.host.gpu.context import GpuContext

Streams = Sequence[tuple[GpuContext, Any]]


def captured(
    streams: Streams, work: Callable[[], object], resources: ExitStack
) -> Callable[[], None]:
    """Return a call that replays `work`, which does not run now. `resources` gets the graphs.

    All streams capture at once, since NCCL refuses a group in which only some of them do. CuPy
    captures in the relaxed mode, which lets NCCL and other threads allocate meanwhile.
    """
    for gpu, stream in streams:
        gpu.use(stream)
        runtime.streamBeginCapture(stream.ptr)
    work()
    graphs = []
    for gpu, stream in streams:
        gpu.use(stream)
        graphs.append(runtime.streamEndCapture(stream.ptr))
        resources.callback(runtime.graphDestroy, graphs[-1])
    executables = []
    for (gpu, stream), graph in zip(streams, graphs, strict=True):
        gpu.use(stream)
        executables.append(runtime.graphInstantiate(graph))
        resources.callback(runtime.graphExecDestroy, executables[-1])

    def replay() -> None:
        for (gpu, stream), executable in zip(streams, executables, strict=True):
            gpu.use(stream)
            runtime.graphLaunch(executable, stream.ptr)

    return replay
