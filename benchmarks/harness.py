"""Runs the real command line for a benchmark, and prints figures beside their targets."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

LINKGAUGE = [sys.executable, "-m", "linkgauge"]


def run_plan(
    plan: dict[str, Any], *arguments: str, launcher: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Return the rows of `results/`. A run with any failed op ends the benchmark."""
    return timed_run(plan, *arguments, launcher=launcher)[0]


def timed_run(
    plan: dict[str, Any], *arguments: str, launcher: Sequence[str] = ()
) -> tuple[list[dict[str, Any]], float]:
    """Return the rows, and the seconds that the whole command took."""
    with tempfile.TemporaryDirectory() as folder:
        file, run = Path(folder, "plan.yaml"), Path(folder, "run")
        file.write_text(json.dumps(plan))
        command = [*launcher, *LINKGAUGE, "run", str(file), "-o", str(run), *arguments]
        before = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        whole_s = time.perf_counter() - before
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return list(pq.read_table(run / "results").to_pylist()), whole_s


def report(
    name: str, value: float, unit: str, least: float | None = None, most: float | None = None
) -> bool:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = ""
    if least is not None or most is not None:
        bound = f">= {least:g}" if most is None else f"<= {most:g}"
        target = f"target {bound}: {'met' if met else 'MISSED'}"
    print(f"{name:<52}{value:>10.4g} {unit:<7}{target}", flush=True)
    return met
