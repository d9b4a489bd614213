"""linkgauge's copies against the driver's memcpy and libc's memmove, in alternating rounds.

python benchmarks/copy_speed.py [gpu] [cpu]
"""

import ctypes
import statistics
import sys
import time
from itertools import pairwise

import numpy as np
from harness import report, run_plan

ROUNDS = 5
ITERATIONS = 20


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


def memmove_gb_per_s(size_bytes: int) -> float:
    source = np.random.default_rng(0).integers(256, size=size_bytes, dtype=np.uint8)
    destination = np.ones_like(source)
    times_s = []
    for _ in range(ITERATIONS + 3):
        before = time.perf_counter()
        ctypes.memmove(destination.ctypes.data, source.ctypes.data, size_bytes)
        times_s.append(time.perf_counter() - before)
    return size_bytes / statistics.median(times_s[3:]) / 1e9


def measure(size_bytes: int, tests: list[dict[str, object]], *arguments: str) -> list[float]:
    defaults = {"size": size_bytes, "iterations": ITERATIONS}
    plan = {"defaults": defaults, "tests": [{"pattern": "transfers", **test} for test in tests]}
    return [row["gb_per_s"] for row in run_plan(plan, "--ranks", "1", *arguments)]


def gpu() -> bool:
    import cupy

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    size_bytes = 1 << 30
    tests = [{"transfers": "G0->G0->G0"}, {"transfers": "G0->G0->G0", "blocks": 16}]
    rounds = [
        (driver_memcpy_gb_per_s(size_bytes), *measure(size_bytes, tests, "--gpus", "0"))
        for _ in range(ROUNDS)
    ]
    driver, whole, sixteen = map(statistics.median, zip(*rounds, strict=True))
    report("driver's memcpy, 1 GiB", driver, "GB/s")
    report("kernel copy on the whole GPU", whole, "GB/s")
    met = report("  as a ratio", whole / driver, "", least=0.97)
    return report("kernel copy with 16 blocks", sixteen, "GB/s", least=750) and met


def cpu() -> bool:
    size_bytes = 256 << 20
    tests: list[dict[str, object]] = [{"transfers": "C0->C0->C0"}]
    rounds = [
        (memmove_gb_per_s(size_bytes), *measure(size_bytes, tests, "--gpus", "none"))
        for _ in range(2 * ROUNDS)
    ]
    libc, ours = map(statistics.median, zip(*rounds, strict=True))
    report("libc's memmove, 256 MiB", libc, "GB/s")
    report("CPU copy with one thread", ours, "GB/s")
    return report("  as a ratio", ours / libc, "", least=0.95)


if __name__ == "__main__":
    parts = {"gpu": gpu, "cpu": cpu}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
