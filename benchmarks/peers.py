"""linkgauge beside TransferBench 1.52 and nvbandwidth, on 1 GiB, in one run on one GPU.

python benchmarks/peers.py TRANSFERBENCH NVBANDWIDTH [kernels] [links] [cpu] [wall]
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from harness import LINKGAUGE, report, run_plan

GIB = 1 << 30
ROUNDS = 3
ITERATIONS = 20
Line = tuple[str, int | None]
"""A transfer, and its blocks or threads."""

# Its largest blocks and unroll, which were faster than any smaller, in every wave order; and then
# with a stretch of the data for each block.
TUNINGS = [
    {"GFX_BLOCK_SIZE": "512", "GFX_UNROLL": "8", **more}
    for more in (*({"GFX_WAVE_ORDER": str(n)} for n in range(6)), {"GFX_SINGLE_TEAM": "0"})
]


def linkgauge(lines: Sequence[Line]) -> list[float]:
    tests = [
        {"pattern": "transfers", "transfers": transfer, "blocks": count, "threads": count or 1}
        for transfer, count in lines
    ]
    rows = run_plan({"defaults": {"size": GIB}, "tests": tests}, "--ranks", "1", "--gpus", "0")
    return [row["gb_per_s"] for row in rows]


def run_file(
    command: Sequence[str], lines: Sequence[Line], env: Mapping[str, str], size: str = "1G"
) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tests.cfg")
        file.write_text("".join(f"1 {count} ({transfer})\n" for transfer, count in lines))
        output = subprocess.check_output([*command, file, size], env=os.environ | env, text=True)
    rates = [float(rate) for rate in re.findall(r"Transfer 00 +\| *([\d.]+) GB/s", output)]
    if len(rates) != len(lines):
        sys.exit(f"{command[0]} gave {len(rates)} results for {len(lines)} tests:\n{output}")
    return rates


def driver_memcpy_gb_per_s(size_bytes: int) -> float:
    import cupy
    from cupy.cuda import runtime

    source = cupy.asarray(np.random.default_rng(0).integers(256, size=size_bytes, dtype=np.uint8))
    destination = cupy.empty_like(source)
    events = [cupy.cuda.Event() for _ in range(ITERATIONS + 4)]
    for event in events:
        runtime.memcpyAsync(
            destination.data.ptr, source.data.ptr, size_bytes, runtime.memcpyDeviceToDevice, 0
        )
        event.record()
    events[-1].synchronize()
    times_ms = [cupy.cuda.get_elapsed_time(*pair) for pair in pairwise(events[3:])]
    return size_bytes / statistics.median(times_ms) / 1e6


def versus(name: str, ours: float, theirs: float, least: float) -> bool:
    return report(f"{name}: {ours:.4g} / {theirs:.4g} GB/s", ours / theirs, "", least=least)


def kernels(transferbench: str, _: str) -> bool:
    import cupy

    lines: list[Line] = [*(("G0->G0->G0", blocks) for blocks in (4, 16, 32)), ("C0->G0->G0", 1)]
    default = run_file([transferbench], lines, {})
    # The search is on a smaller size, repeated within the kernel so that its start hardly counts.
    brief = {"NUM_SUBITERATIONS": "8", "NUM_WARMUPS": "1", "NUM_ITERATIONS": "2"}
    trials = [run_file([transferbench], lines, env | brief, "256M") for env in TUNINGS]
    best = [
        run_file([transferbench], [line], TUNINGS[rates.index(max(rates))])[0]
        for line, rates in zip(lines, zip(*trials, strict=True), strict=True)
    ]
    whole: list[Line] = [("G0->G0->G0", None), ("G0->G0->N", None), ("N->G0->G0", None)]
    rounds = [(driver_memcpy_gb_per_s(GIB), *linkgauge(lines + whole)) for _ in range(ROUNDS)]
    memcpy, *ours, copy, read, write = map(statistics.median, zip(*rounds, strict=True))
    met = []
    for (_, blocks), own, theirs, their_best in zip(lines[:3], ours, default, best, strict=False):
        met.append(versus(f"{blocks} blocks, default", own, theirs, 1.6))
        met.append(versus(f"{blocks} blocks, tuned", own, their_best, 1.05))
    attributes = cupy.cuda.Device().attributes  # these multiply to the data sheet's figure
    limit = attributes["MemoryClockRate"] * 2e3 * attributes["GlobalMemoryBusWidth"] / 8 / 1e9
    met.append(versus("whole GPU, memcpy", copy, memcpy, 0.98))
    met += (versus(name, rate, limit, 0.9) for name, rate in (("read", read), ("write", write)))
    met.append(report("the highest, of the limit", max(read, write, 2 * copy) / limit, "", most=1))
    met.append(versus("host to GPU, 1 block, tuned", ours[3], best[3], 1.3))
    return all(met)


def links(_: str, nvbandwidth: str) -> bool:
    cases = {
        "host_to_device_memcpy_ce": "P0->D0->G0",
        "device_to_host_memcpy_ce": "G0->D0->P0",
        "host_to_device_memcpy_sm": "P0->G0->G0",
        "device_to_host_memcpy_sm": "G0->G0->P0",
    }
    chase = {"pattern": "pointer_chase", "size": "2MiB", "memory": "host"}
    rounds = []
    for _round in range(ROUNDS):
        command = [nvbandwidth, "-i", "1", "-b", "1024", "-t", *cases, "host_device_latency_sm"]
        output = subprocess.check_output(command, text=True)
        theirs = [float(value) for value in re.findall(r"^SUM \S+ ([\d.]+)", output, re.MULTILINE)]
        ours = linkgauge([(transfer, None) for transfer in cases.values()])
        latency_ns = run_plan({"tests": [chase]}, "--gpus", "0")[0]["seconds"] * 1e9
        rounds.append([*ours, latency_ns, *theirs])
    medians = [statistics.median(values) for values in zip(*rounds, strict=True)]
    met = [versus(case, medians[n], medians[5 + n], 0.98) for n, case in enumerate(cases)]
    name = f"latency: {medians[4]:.0f} / {medians[9]:.0f} ns, apart by"
    return report(name, abs(medians[4] / medians[9] - 1), "", most=0.05) and all(met)


def cpu(transferbench: str, _: str) -> bool:
    lines: list[Line] = [("C0->C0->C0", 1), ("C0->C0->C0", 4)]
    rounds = [(*linkgauge(lines), *run_file([transferbench], lines, {})) for _ in range(ROUNDS)]
    one, four, their_one, their_four = map(statistics.median, zip(*rounds, strict=True))
    return versus("1 thread", one, their_one, 0.95) & versus("4 threads", four, their_four, 0.95)


def wall(transferbench: str, _: str) -> bool:
    on_gpu = ("G0->G0->G0", "G0->G0->N0", "N0->G0->G0", "G0G0->G0->G0")
    lines: list[Line] = [
        *((transfer, blocks) for transfer in on_gpu for blocks in (4, 8, 16, 32, 132)),
        *((transfer, blocks) for transfer in ("C0->G0->G0", "G0->G0->C0") for blocks in (4, 8, 16)),
        *((transfer, 1) for transfer in ("C0->D0->G0", "G0->D0->C0", "G0->D0->G0")),
        ("C0->C0->C0", 4),
    ]
    times_s = []
    for command in ([*LINKGAUGE, "tb"], [transferbench]):
        before = time.perf_counter()
        run_file(command, lines, {})
        times_s.append(time.perf_counter() - before)
    name = f"{len(lines)} lines: {times_s[0]:.1f} / {times_s[1]:.1f} s"
    return report(name, times_s[0] / times_s[1], "", most=0.2)


if __name__ == "__main__":
    parts: dict[str, Callable[[str, str], bool]] = {
        part.__name__: part for part in (kernels, links, cpu, wall)
    }
    if len(sys.argv) < 3 or set(sys.argv[3:]) - set(parts):
        sys.exit(__doc__)
    results = [parts[name](*sys.argv[1:3]) for name in sys.argv[3:] or parts]
    sys.exit(0 if all(results) else 1)
