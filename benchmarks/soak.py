"""Run a real soak, and measure how the memory of the driver and of each other process grows.

python benchmarks/soak.py [--duration 1h] [--window 20s] [--ranks 2] [--gpus none] [KEY=VALUE ...]

The ranks are on this machine, and send to each other over TCP on loopback. Each process's resident
memory is read five times a second. Its peak in the last quarter is held to that in the second.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from harness import LINKGAUGE, report

MOST_GROWTH_MB = 20


def name_of(process: psutil.Process, driver: psutil.Process) -> str:
    """Name a process by its module and its id, so that one that is replaced shows."""
    words = process.cmdline()
    if process == driver:
        return "driver"
    module = words[words.index("-m") + 1] if "-m" in words else process.name()
    return f"{module.rpartition('.')[2]} {process.pid}"


def follow(command: list[str], run: Path) -> dict[str, list[float]]:
    """Return each process's megabytes over time, from the run's first rows until its last."""
    readings = defaultdict(list)
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            time.sleep(0.2)
            with suppress(OSError, psutil.Error):
                manifest = json.loads((run / "manifest.json").read_text())
                if manifest["status"] == "running" and len(manifest["files"]["results"]) > 1:
                    for each in (driver, *driver.children(recursive=True)):
                        readings[name_of(each, driver)].append(each.memory_info().rss / 1e6)
    if driver.returncode not in (0, 1):  # A busy machine may well earn a finding.
        sys.exit(f"{' '.join(command)} exited with {driver.returncode}.")
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"duration": "1h", "window": "20s", "ranks": "2", "gpus": "none"}.items():
        parser.add_argument(f"--{name}", default=default)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    given = parser.parse_args()
    settings = [f"duration={given.duration}", f"window={given.window}", "transport=tcp"]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        command = [*LINKGAUGE, "run", "soak", f"-o{run}", f"--ranks={given.ranks}"]
        command += [f"--gpus={given.gpus}", *(f"--set={s}" for s in (*settings, *given.settings))]
        readings = follow(command, run)
        manifest = json.loads((run / "manifest.json").read_text())
        report("steps", manifest["steps"], "")
        report("iterations stored", sum(manifest["files"]["iterations"].values()) / 1e6, "million")
        report("on disk", sum(path.stat().st_size for path in run.rglob("*")) / 1e6, "MB")
        before = time.perf_counter()
        subprocess.run([*LINKGAUGE, "check", str(run)], capture_output=True, check=False)
        report("check", time.perf_counter() - before, "s")
    met = []
    for name, own in readings.items():
        quarter = len(own) // 4
        early, late = max(own[quarter : 2 * quarter]), max(own[3 * quarter :])
        report(f"{name}: peak in the second quarter", early, "MB")
        met.append(report(f"{name}: growth by the last", late - early, "MB", most=MOST_GROWTH_MB))
    sys.exit(not (met and all(met)))


if __name__ == "__main__":
    main()
