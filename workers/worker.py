"""The worker process: owns a rank's devices, and runs its tasks."""

import os
import resource
import time

from linkgauge.workers import messages as m
from linkgauge.workers.backends import Backends
from linkgauge.workers.child import join_parent
from linkgauge.workers.execution import Execution
from linkgauge.workers.lanes.base import sharpen_timing
from linkgauge.workers.serving import WorkError, serve
from linkgauge.workers.topology import discover


class Worker:
    def __init__(self) -> None:
        sharpen_timing()
        # Every shared buffer and every connection holds a descriptor or two.
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._backends: Backends | None = None
        self._execution: Execution | None = None

    def handle(self, request: object) -> object:
        heard_ns = time.monotonic_ns()
        match request, self._backends, self._execution:
            case m.Discover(use_gpus), _, _:
                return discover(use_gpus)
            case m.Setup(rank, gpu_ordinals), _, _:
                self._backends = Backends(rank, gpu_ordinals)
                return m.Done()
            case m.Prepare(task), Backends() as backends, None:
                self._execution = Execution(task, backends)
                return m.Prepared(self._execution.offers())
            case m.WarmUp(offers), _, Execution() as execution:
                return m.Ready(execution.warm_up(offers))
            case m.Go(start_ns), _, Execution() as execution:
                return m.Timings(execution.go(start_ns), heard_ns)
            case m.Stop(), _, Execution() as execution:
                return m.Timings(execution.stop(), heard_ns)
            case m.Verify(release), _, Execution() as execution:
                faults = execution.verify()
                if release:
                    self._release()
                return m.Verified(faults)
            case m.Release(), _, _:
                self._release()
                return m.Done()
        raise WorkError(f"the worker got {type(request).__name__} out of turn")

    def _release(self) -> None:
        execution, self._execution = self._execution, None
        if execution is not None:
            execution.release()


if __name__ == "__main__":
    serve(join_parent(), Worker().handle)
    os._exit(0)  # without waiting for threads that may still be running an op
