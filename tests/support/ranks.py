"""Takes real workers through a step, with no driver, so that a test can write each op itself."""

import subprocess
import sys
import time
from dataclasses import dataclass, field
from statistics import median

from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.ops import Device, Network, PingPong, Transfer, Verbs
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule, Task
from linkgauge.workers.protocol.wire import decode, encode

_SERVER = """
import os, sys
from linkgauge.workers.process.worker import Worker
from linkgauge.workers.protocol.wire import decode, encode
worker = Worker()
for line in sys.stdin:
    print(encode(worker.handle(decode(bytes.fromhex(line)))).hex(), flush=True)
os._exit(0)
"""


def rdma_op(verb, size_bytes, ports, ends=(0, 1), nics=None, settings=None, **verbs):
    """`verb` is write, read, send or ping. An end is a device, or a rank for its host memory."""
    src, dst = (end if isinstance(end, Device) else Device(end, "C", 0) for end in ends)
    ports = tuple(port if ":" in port else f"{port}:1" for port in ports)
    network = Network("rdma", nics=nics, verbs=Verbs(ports=ports, **verbs))
    settings = {"network": network} | (settings or {})
    if verb == "ping":
        return PingPong(src, dst, size_bytes, **settings)
    sources, destinations = (src,) * (verb != "write"), (dst,) * (verb != "read")
    device = dst if verb == "read" else src
    return Transfer(sources, "cpu", device, destinations, size_bytes, **settings)


@dataclass
class Result:
    """This is all that the ranks said of one op."""

    op: object
    timing: m.Timing | None = None
    details: dict = field(default_factory=dict)
    fault: str | None = None
    failures: list = field(default_factory=list)
    flows: list = field(default_factory=list)

    @property
    def is_ok(self):
        return bool(self.timing and self.timing.seconds) and not (self.fault or self.failures)

    @property
    def gb_per_s(self):
        assert self.is_ok, self
        chain_bytes = self.op.size_bytes * self.details["sub_iterations"]
        return chain_bytes / median(self.timing.seconds) / 1e9

    @property
    def is_host_bound(self):
        return any(flow.is_host_bound for flow in self.flows)


class Ranks:
    def __init__(self, environments, launcher=(), gpus=()):
        """Start a worker in each environment. None stands for that of this process."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [*launcher, sys.executable, "-c", _SERVER]
        self.processes = [subprocess.Popen(command, env=env, **pipes) for env in environments]
        self._set_up(len(environments), gpus)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.communicate()

    def ask(self, requests):
        for rank, request in requests.items():
            print(encode(request).hex(), file=self.processes[rank].stdin, flush=True)
        lines = {rank: self.processes[rank].stdout.readline() for rank in requests}
        assert all(lines.values()), "a worker has ended"
        return {rank: decode(bytes.fromhex(line)) for rank, line in lines.items()}

    def prepare(self, ops, schedule, outage_s=10.0):
        """Return each op's offers by rank."""
        tasks = {}
        for index, op in enumerate(ops):
            for rank in {device.rank for device in op.devices}:
                tasks.setdefault(rank, []).append(RoutedOp(index, op, "rdma", seed=index + 7))
        self._ops, self._schedule, self._ranks, offers = ops, schedule, list(tasks), {}
        asked = {
            rank: m.Prepare(Task(tuple(own), schedule), outage_s) for rank, own in tasks.items()
        }
        for rank, reply in self.ask(asked).items():
            for index, offer in reply.offers.items():
                offers.setdefault(index, {})[rank] = offer
        return offers

    def finish(self, offers, before_go=lambda: None):
        """Take the prepared step to its end, and return a result for each op."""
        results = [Result(op) for op in self._ops]
        self._ask_all(m.Connect(offers))
        for reply in self._ask_all(m.WarmUp({})):
            for index, details in reply.details.items():
                results[index].details |= details
        before_go()
        timings = self._ask_all(m.Go(self._now_ns() + 5_000_000, (1, self._schedule.iterations)))
        turns = max(reply.turns for reply in self._ask_all(m.Hold()))
        for reply in (*timings, *self._ask_all(m.Stop(turns))):
            for index, timing in reply.by_op.items():
                results[index].timing = timing
        for reply in self._ask_all(m.Verify(release=True)):
            for index, result in enumerate(results):
                result.fault = result.fault or reply.faults.get(index)
                result.failures += [reply.failures[index]] if index in reply.failures else []
                result.flows += [reply.flows[index]] if index in reply.flows else []
        return results

    def run(self, *ops, warmups=1, iterations=3, outage_s=10.0, before_go=lambda: None, **schedule):
        offers = self.prepare(ops, Schedule(warmups, iterations, **schedule), outage_s)
        return self.finish(offers, before_go)

    def _set_up(self, count, gpus=()):
        self.ask({rank: m.Setup(rank, gpus, False, b"") for rank in range(count)})

    def _now_ns(self):
        return time.monotonic_ns()

    def _ask_all(self, request):
        return list(self.ask(dict.fromkeys(self._ranks, request)).values())
