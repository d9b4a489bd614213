"""These agents run under the real driver. They move nothing, and report the rates they are told."""

import socket
import time
from itertools import accumulate

from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.workers.host.identity import machine_id
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.ops import Gemm, Transfer
from linkgauge.workers.protocol.wire import decode, encode


class SimulatedDispatcher:
    """`rate(op, alone)` is in GB/s or TFLOP/s. `alone` is true in a step of two ranks.

    An op's iterations take `spread` times the time of its rate. `tasks` collects every task.
    """

    name = "simulated"
    mpi = MpiSupport(threads=True, gpu_memory=False)

    def __init__(self, inventories, rate, corrupts=lambda op: False, spread=(1, 1, 1), tasks=None):
        self.versions, self.hosts = {}, {}
        self._spread, self._log = spread, [] if tasks is None else tasks
        self._corrupts = corrupts
        self._inventories, self._rate = inventories, rate
        self._tasks, self._replies = {}, []
        self._run_ranks = {}

    def start(self, ranks):
        return len(self._inventories)

    def send(self, rank, frame):
        self._replies.append((rank, encode(self._answer(rank, decode(decode(frame).body)))))

    def poll(self, timeout_s):
        replies, self._replies = self._replies, []
        return replies

    def drop(self, rank):
        pass

    def close(self, exit_code=0):
        pass

    def _answer(self, agent, request):
        """In a step, an agent goes by the rank that it was told, as a real one does."""
        rank = self._run_ranks.get(agent)
        match request:
            case m.Discover():
                return self._inventories[agent]
            case m.Ping():
                found = self._inventories[agent]
                machine = machine_id() if found.host == socket.gethostname() else found.cpu_model
                return m.Pong(time.monotonic_ns(), found.host, machine, found.slurm_name)
            case m.Probe():
                return m.Alive()
            case m.Setup():
                self._run_ranks[agent] = request.rank
            case m.StartSampling():
                return m.Failure("failed", "nothing to sample")
            case m.MakeIds(gpus):
                return m.Ids(dict.fromkeys(gpus, b"id"))
            case m.Prepare(task):
                self._tasks[rank] = task
                self._log.append(task)
                return m.Prepared({})
            case m.WarmUp():
                return m.Ready(0.0, 0.0)
            case m.Go(start_ns):
                own = [routed for routed in self._tasks[rank].ops if routed.timed_by == rank]
                timings = {routed.index: self._timing(routed.op, own, start_ns) for routed in own}
                return m.Timings(timings, time.monotonic_ns())
            case m.Reschedule():
                return m.Verified({})
            case m.Verify():
                own = (routed for routed in self._tasks.pop(rank).ops if routed.op.dst.rank == rank)
                return m.Verified({r.index: "wrong data" for r in own if self._corrupts(r.op)})
        return m.Done()

    def _timing(self, op, own, start_ns):
        """Transfers that share a kernel start each iteration together."""
        together = [r.op for r in own if _shares_kernel(r.op) and r.op.device == op.device]
        period_s = max(map(self._seconds, together if _shares_kernel(op) else [op]))
        periods = accumulate(self._spread[:-1], initial=0)
        return m.Timing(
            tuple(start_ns + round(n * period_s * 1e9) for n in periods),
            tuple(factor * self._seconds(op) for factor in self._spread),
        )

    def _seconds(self, op):
        work = op.flop / 1e12 if isinstance(op, Gemm) else op.size_bytes / 1e9
        repeats = op.tuning.sub_iterations if isinstance(op, Transfer) else 1
        return repeats * work / self._rate(op, len(self._tasks) <= 2)


def _shares_kernel(op):
    return isinstance(op, Transfer) and op.tuning.kernel.single_stream


class Silent:
    def __getattr__(self, name):
        return lambda *arguments: None


def drive(directory, plan, dispatcher, listener=None, **options):
    """Run a plan, given as YAML, and open its run."""
    options, listener = loop.Options(directory, **options), listener or Silent()
    loop.run(parse_plan(plan, "plan.yaml"), dispatcher, options, listener, Interrupt())
    return open_run(directory)


def simulate(directory, test, inventories, rate, corrupts=lambda op: False):
    """Run one test, given as YAML, and return the run and its verdict."""
    plan = f"counters: {{groups: []}}\ntests: [{test}]"
    run = drive(directory, plan, SimulatedDispatcher(inventories, rate, corrupts))
    return run, check(Results(run))
