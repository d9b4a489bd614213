"""What sampling at the default rate costs a copy and a GEMM, and how well it holds its rate.

python benchmarks/sampling_cost.py

One process keeps the GPU busy, so that it stays at a steady temperature. The sampler's processes
are stopped and continued in turns of a quarter of a second, in the order on, off, off, on.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np
import psutil
from harness import report

from linkgauge.workers import messages as m
from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Work
from linkgauge.workers.child import Child
from linkgauge.workers.content import Content
from linkgauge.workers.counters.catalogue import DEFAULT_GROUPS
from linkgauge.workers.lanes.base import Recording
from linkgauge.workers.ops import Device, Gemm, Schedule, Transfer
from linkgauge.workers.wire import decode, encode

RATE_HZ = 50.0
TURN_S = 0.25
G0, C0 = Device(0, "G", 0), Device(0, "C", 0)


def mean_seconds(work: Work, duration_s: float) -> float:
    recording = Recording(Schedule(0, 1, duration_s), background=False)
    engine = work.lane.engine([(work.lane, recording)])
    engine.start(time.monotonic_ns())
    engine.wait(background=True)
    return statistics.fmean(recording.timing().seconds)


def cost(name: str, work: Work, cycles: int, switch: Callable[[bool], None]) -> bool:
    mean_seconds(work, 1.0)
    changes = []
    for _ in range(cycles):
        seconds = {True: 0.0, False: 0.0}
        for is_on in (True, False, False, True):
            switch(is_on)
            seconds[is_on] += mean_seconds(work, TURN_S)
        changes.append(100 * (seconds[False] / seconds[True] - 1))
    change, error = statistics.fmean(changes), statistics.stdev(changes) / cycles**0.5
    return report(f"{name}: {change:+.3f}% +- {error:.3f}", abs(change), "%", most=0.5)


def main(resources: ExitStack) -> bool:
    sampler = Child("linkgauge.workers.counters.sampler")
    resources.callback(sampler.end)

    def ask(request: object) -> m.Samples:
        sampler.channel.send(encode(request))
        return decode(sampler.channel.receive())

    ask(m.StartSampling(RATE_HZ, DEFAULT_GROUPS, None))
    processes = psutil.Process().children(recursive=True)

    def switch(is_on: bool) -> None:
        for process in processes:
            process.resume() if is_on else process.suspend()

    backends = Backends(0, [0])

    def copy(op: Transfer) -> Work:
        source, destination = (
            resources.enter_context(closing(backends[end].allocate(op.size_bytes)))
            for end in (op.src, op.dst)
        )
        source.fill(content := Content.of(1, 1))
        return backends[G0].transfer(op, [source], [destination], content, resources)

    gemm = backends[G0].gemm(Gemm(G0, 8192, 8192, 8192, "bf16"), 1, resources)
    met = cost("kernel copy", copy(Transfer((G0,), "kernel", G0, (G0,), 1 << 30)), 4, switch)
    met &= cost("DMA from the host", copy(Transfer((C0,), "dma", G0, (G0,), 1 << 28)), 4, switch)
    met &= cost("bf16 GEMM", gemm, 16, switch)
    ask(m.Collect())
    before = time.monotonic()
    mean_seconds(gemm, 4.0)
    blocks, seconds = ask(m.Collect()).blocks, time.monotonic() - before
    for block in blocks:
        if block.series[0].metric in ("pcie_tx_bytes", "cpu_busy"):
            share = np.frombuffer(block.times_ns, np.int64).size / seconds / RATE_HZ
            met &= report(f"share of its rate that {block.source} holds", share, "", least=0.95)
    return met


if __name__ == "__main__":
    with ExitStack() as stack:
        all_met = main(stack)
    sys.exit(0 if all_met else 1)
