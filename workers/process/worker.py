"""The worker owns a rank's devices, and runs its tasks."""

import os
import resource
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from linkgauge.workers.backends import Backends
from linkgauge.workers.host import memlock
from linkgauge.workers.host.discovery import discover
from linkgauge.workers.host.gpu.census import show_only
from linkgauge.workers.host.gpu.nccl_log import nccl_log
from linkgauge.workers.lanes.base import reduce_wakeup_latency
from linkgauge.workers.process.channel import serve
from linkgauge.workers.process.child import join_parent
from linkgauge.workers.process.execution import Execution
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.inventory import NO_ORDINAL
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.transports import discovery
from linkgauge.workers.transports.base import TaskContext
from linkgauge.workers.workloads import functions


class Worker:
    def __init__(self) -> None:
        reduce_wakeup_latency()
        # Every shared buffer and every connection holds a descriptor or two.
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        memlock.raise_limit()
        self._abandoned = threading.Event()
        self._new_context: Callable[[float, m.CommunicatorUse], TaskContext] | None = None
        self._backends: Backends | None = None
        self._execution: Execution | None = None
        self._listening = ExitStack()

    def handle(self, request: object) -> object:
        received_ns = time.monotonic_ns()
        match request, self._execution:
            case m.Discover(use_gpus, leaves_busy_gpus), _:
                if use_gpus:
                    nccl_log()  # RCCL reads its debug settings even when asked for its version
                return discover(use_gpus, leaves_busy_gpus)
            case m.Setup() as setup, _:
                backends = self.set_up(setup)
                for index, ordinal in enumerate(setup.gpu_ordinals):
                    if ordinal != NO_ORDINAL:
                        backends.gpu(index)  # this is slow, so keep it out of a step's deadline
                return m.Done()
            case m.Listen(nics), None:
                return m.Listening(discovery.listen(nics, self._listening))
            case m.TraceRoutes(targets, addresses), None:
                return m.Traced(discovery.trace_routes(targets), discovery.names_of(addresses))
            case (m.MakeIds() | m.Join() | m.Leave()) as change, None if self._backends:
                return _change_communicators(change, self._backends)
            case m.ForgetWorkloads(), None:
                functions.forget()
                return m.Done()
            case m.Prepare(task, outage_s, communicators), None if self._new_context:
                self._execution = Execution(task, self._new_context(outage_s, communicators))
                return m.Prepared(self._execution.offers())
            case m.Connect(offers), Execution() as execution:
                execution.connect(offers)
                return m.Done()
            case m.WarmUp(offers), Execution() as execution:
                return execution.warm_up(offers)
            case m.Go() as go, Execution() as execution:
                return m.Timings(execution.go(go), received_ns)
            case m.Hold(), Execution() as execution:
                return m.Held(execution.hold())
            case m.Stop(turns), Execution() as execution:
                return m.Timings(execution.stop(turns), received_ns)
            case m.Reschedule(schedule, verify), Execution() as execution:
                return m.Verified(execution.reschedule(schedule, verify))
            case m.Verify(release), Execution() as execution:
                verified = execution.verify()
                if release:
                    self._release()
                return verified
            case m.Release(), _:
                self._release()
                return m.Done()
        raise WorkError(f"the worker got {type(request).__name__} out of turn")

    def set_up(self, setup: m.Setup) -> Backends:
        show_only(setup.visibility)
        if setup.gpu_ordinals:
            nccl_log()
        if setup.shares_gpu:
            # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{setup.rank}"
        self._backends = backends = Backends(setup.rank, setup.gpu_ordinals)
        self._new_context = partial(
            TaskContext, backends, setup.secret, self._abandoned, setup.mpi_ranks
        )
        return backends

    def abandon(self) -> bool:
        """Stop the task's loops from another thread, and tell whether there is a task."""
        self._abandoned.set()
        if (execution := self._execution) is not None:
            execution.abandon()
        return execution is not None

    def _release(self) -> None:
        self._listening.close()
        execution, self._execution = self._execution, None
        if execution is not None:
            execution.release()


def _change_communicators(request: m.MakeIds | m.Join | m.Leave, backends: Backends) -> object:
    # Only a rank with GPUs can import these.
    from linkgauge.workers.host.gpu import nccl
    from linkgauge.workers.transports.nccl_members import kept_members

    match request:
        case m.MakeIds(gpus):
            return m.Ids({index: nccl.unique_id() for index in gpus})
        case m.Join(memberships):
            kept_members(backends).replace(memberships)
        case m.Leave():
            kept_members(backends).leave()
            backends.empty_gpu_pools()
    return m.Done()


if __name__ == "__main__":
    serve(join_parent(), Worker().handle)
    os._exit(0)  # do not wait for threads that may still be running an op
