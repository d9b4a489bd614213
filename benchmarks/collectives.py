"""linkgauge's NCCL path beside nccl-tests, in one run on one GPU.

python benchmarks/collectives.py FOLDER [one] [two] [survey]

FOLDER has sendrecv_perf and all_reduce_perf, linked to the NCCL that CuPy loads. `two` needs them
built with MPI, and that MPI's mpiexec. Ranks share the GPU, and reach each other over sockets.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import report, timed_run

SIZES = [8 << power for power in range(28)]
WARMUPS = 1
ITERATIONS = {1: 20, 2: 6}
"""Two ranks on one GPU get fewer, since 1 GiB over sockets takes over half a second."""
SURVEY_RANKS = 4
SHARED = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_NCHANNELS_PER_NET_PEER": "8"}
OUT_OF_PLACE = re.compile(r"(?m)^ *(\d+) +\d+ +\w+ +\w+ +-?\d+ +([\d.e+]+) ")


def run(tests: Sequence[dict[str, Any]], ranks: int) -> tuple[list[dict[str, Any]], float]:
    plan = {"defaults": {"memory": "gpu", "transport": "nccl"}, "tests": tests}
    return timed_run(plan, f"--ranks={ranks}", f"--gpus={','.join('0' * ranks)}")


def our_sweep(kind: str, ranks: int) -> tuple[dict[int, float], float]:
    """Return each size's microseconds, as a mean over the ranks, and the command's seconds.

    Like nccl-tests, this also times the reduction in place, and verifies both ways.
    """
    test = {"pattern": "collective", "collective": kind, "size": SIZES}
    test |= {"devices": [f"R{rank}G0" for rank in range(ranks)]}
    test |= {"warmups": WARMUPS, "iterations": ITERATIONS[ranks]}
    test |= {"in_place": [False, True]} if kind == "all_reduce" else {}
    rows, whole_s = run([test], ranks)
    rows = [row for row in rows if not row["in_place"]]
    by_size = {size: [r["seconds"] for r in rows if r["size_bytes"] == size] for size in SIZES}
    return {size: 1e6 * statistics.mean(own) for size, own in by_size.items()}, whole_s


def their_sweep(program: Path, ranks: int) -> tuple[dict[int, float], float]:
    options = f"-b {SIZES[0]} -e {SIZES[-1]} -f 2 -c 1 -w {WARMUPS} -n {ITERATIONS[ranks]}"
    command = [str(program), *options.split()]
    if ranks > 1:  # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        as_host = 'NCCL_HOSTID=host-$$ NCCL_TESTS_DEVICE=0 exec "$@"'
        command = ["mpiexec", "-n", str(ranks), "sh", "-c", as_host, "-", *command]
    before = time.perf_counter()
    output = subprocess.check_output(command, text=True)
    whole_s = time.perf_counter() - before
    found = [(int(size), float(time_us)) for size, time_us in OUT_OF_PLACE.findall(output)]
    if [size for size, _ in found] != SIZES:
        sys.exit(f"{program} did not give one line for each size. Was it built with MPI?\n{output}")
    return dict(found), whole_s


def compare(folder: Path, kind: str, ranks: int) -> list[bool]:
    if ranks == 1:  # Whichever ran first would otherwise read the libraries of both from disk.
        their_sweep(folder / f"{kind}_perf", ranks)
        our_sweep(kind, ranks)
    theirs, their_s = their_sweep(folder / f"{kind}_perf", ranks)
    ours, our_s = our_sweep(kind, ranks)
    print(f"{kind} on {ranks} of the GPU's ranks: our time over that of nccl-tests")
    results = [
        report(
            f"{size:>13,} B, {ours[size]:.1f} us over {theirs[size]:.1f}",
            ours[size] / theirs[size],
            "times",
            most=1.05,
        )
        for size in SIZES
    ]
    name = f"the whole command, {our_s:.1f} s less {their_s:.1f}"
    return [*results, report(name, our_s - their_s, "s", most=2)]


def survey() -> list[bool]:
    """Take the time from one step's last iteration to the next step's first, less the warm-ups.

    The steps forth meet a new partner, and those back connect the other direction.
    """
    rows, _ = run([{"pattern": "survey", "size": "1MiB", "warmups": 0, "retests": 0}], SURVEY_RANKS)
    indices = sorted({row["step_index"] for row in rows})
    steps = [[row for row in rows if row["step_index"] == index] for index in indices]
    added_ms = []
    for before, step in pairwise(steps):
        gap_ns = min(row["start_ns"] for row in step) - max(row["end_ns"] for row in before)
        # One untimed transfer connects, and another brings the ranks into step.
        added_ms.append(gap_ns / 1e6 - 2e3 * max(row["seconds"] for row in step))
    return [
        report("a survey step after the first adds", statistics.median(added_ms), "ms", most=50),
        report("the slowest of those steps adds", max(added_ms), "ms"),
    ]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.environ.update(SHARED | dict(os.environ))
    binaries = Path(sys.argv[1]).absolute()
    # On one rank, every other collective of NCCL 2.28 is a plain copy.
    parts = {
        "one": lambda: compare(binaries, "sendrecv", 1),
        "two": lambda: compare(binaries, "all_reduce", 2),
        "survey": survey,
    }
    results = [met for name in sys.argv[2:] or parts for met in parts[name]()]
    sys.exit(0 if all(results) else 1)
