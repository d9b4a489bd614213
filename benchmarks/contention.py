"""Whether the built-in contention study can be trusted: its control, and three runs side by side.

python benchmarks/contention.py [FOLDER]

The runs are kept in FOLDER, if one is given. Start it on an idle GPU: the first control is cold.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import LINKGAUGE, report

from linkgauge.orchestrator.results.query import open_results
from linkgauge.orchestrator.results.studies import settings_by_test

RUNS = 3


def main(folder: Path) -> bool:
    met = []
    slowdowns: dict[str, list[float]] = {}
    for number in range(1, RUNS + 1):
        directory, before = folder / f"run-{number}", time.monotonic()
        command = [*LINKGAUGE, "run", "contention", "--gpus", "0", "-o", str(directory)]
        subprocess.run(command, check=True, capture_output=True)
        met.append(report(f"run {number}", time.monotonic() - before, "s", most=180))
        for settings in settings_by_test(open_results(directory)).values():
            for setting in settings:
                for side, slowdown in (("GEMM", setting.workload), ("traffic", setting.traffic)):
                    if slowdown:
                        slowdowns.setdefault(f"{setting.title}, {side}", []).append(slowdown.mean)
        control = slowdowns["control, GEMM"][-1]
        met.append(report(f"  control: {control:.4f}, off by", abs(control - 1), "", most=0.02))
    for name, means in slowdowns.items():
        spread = max(means) / min(means) - 1 if len(means) == RUNS else float("inf")
        met.append(report(f"{name}: {' '.join(f'{m:.3f}' for m in means)}", spread, "", most=0.03))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        all_met = main(Path(sys.argv[1] if sys.argv[1:] else scratch))
    sys.exit(0 if all_met else 1)
