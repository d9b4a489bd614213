"""What sampling at the default rate costs a copy and a GEMM, and how well it holds its rate.

python benchmarks/sampling_cost.py

One process keeps the GPU busy, so that it stays at a steady temperature. The sampler's processes
are stopped and continued in pairs of short turns, in random order: a fixed rhythm would beat
against that of the power cap.
"""

import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np
import psutil
from harness import report

from linkgauge.workers.backends import Backends
from linkgauge.workers.backends.base import Work
from linkgauge.workers.counters.catalogue import DEFAULT_GROUPS
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.lanes.base import Recording, Runner
from linkgauge.workers.process.child import ChildProcess
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.ops import Device, Gemm, Transfer
from linkgauge.workers.protocol.tasks import Schedule
from linkgauge.workers.protocol.wire import decode, encode
from linkgauge.workers.workloads.gemm import prepare as prepare_gemm

RATE_HZ = 50.0
TURN_S = 0.06
G0, C0 = Device(0, "G", 0), Device(0, "C", 0)


def keep_busy(work: Work, duration_s: float) -> tuple[Runner, Recording]:
    recording = Recording(Schedule(0, 1, duration_s), background=False)
    runner = work.lane.runner([(work.lane, recording)])
    runner.start(time.monotonic_ns())
    return runner, recording


def cost(name: str, work: Work, pairs: int, switch: Callable[[bool], None]) -> bool:
    runner, recording = keep_busy(work, 3600.0)
    time.sleep(1.0)
    generator = random.Random(0)
    turns = []
    for _ in range(pairs):
        for is_on in generator.sample([True, False], 2):
            switch(is_on)
            before_ns = time.monotonic_ns()
            time.sleep(TURN_S)
            turns.append((is_on, before_ns, time.monotonic_ns()))
    switch(True)
    recording.stop()
    runner.wait(background=True)
    timing = recording.timing()
    starts_ns, seconds = np.array(timing.starts_ns), np.array(timing.seconds)
    means: dict[bool, list[float]] = {True: [], False: []}
    for is_on, begin_ns, end_ns in turns:
        means[is_on].append(seconds[(starts_ns >= begin_ns) & (starts_ns < end_ns)].mean())
    changes = 100 * np.log(np.array(means[False]) / np.array(means[True]))
    change, error = changes.mean(), changes.std(ddof=1) / pairs**0.5
    return report(f"{name}: {change:+.3f}% +- {error:.3f}", abs(change), "%", most=0.5)


def main(resources: ExitStack) -> bool:
    sampler = ChildProcess("linkgauge.workers.process.sampler")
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

    gemm = prepare_gemm(Gemm(G0, 8192, 8192, 8192, "bf16"), backends, 1, resources)
    met = cost("kernel copy", copy(Transfer((G0,), "kernel", G0, (G0,), 1 << 30)), 10, switch)
    met &= cost("DMA from the host", copy(Transfer((C0,), "dma", G0, (G0,), 1 << 26)), 80, switch)
    met &= cost("bf16 GEMM", gemm, 180, switch)
    ask(m.Collect())
    before = time.monotonic()
    keep_busy(gemm, 3.0)[0].wait(background=True)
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
