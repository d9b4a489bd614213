"""linkgauge's 8-byte MPI latency against NetPIPE's, in alternating rounds.

    python benchmarks/mpi_latency.py NETPIPE

NETPIPE is NetPIPE's MPI program. It must load the same MPI library as mpi4py does.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import report, run_plan

ROUNDS = 7
LAUNCHER = ["mpiexec", "--bind-to", "core", "-n", "2"]


def netpipe_us(program: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "np.out")
        command = [*LAUNCHER, program, "-l", "8", "-u", "8", "-p", "0", "-o", str(output)]
        subprocess.run(command, capture_output=True, check=True)
        size_bytes, megabits_per_s, _ = map(float, output.read_text().split())
    return size_bytes * 8 / (megabits_per_s * 2**20) * 1e6  # its time column is rounded


def linkgauge_us() -> float:
    plan = {"tests": [{"pattern": "latency", "transport": "mpi", "iterations": 20_000}]}
    (row,) = run_plan(plan, "--gpus", "none", launcher=LAUNCHER)
    return row["seconds"] * 1e6


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rounds = [(netpipe_us(sys.argv[1]), linkgauge_us()) for _ in range(ROUNDS)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    report("NetPIPE, 8 bytes", theirs, "us")
    report("linkgauge, 8 bytes", ours, "us")
    sys.exit(0 if report("  the difference", abs(ours - theirs), "us", most=1.5) else 1)
