"""Holds `rate`, `explain` and `tune` to known answers, on one GPU with PyTorch.

python benchmarks/interference.py [pace] [causes] [tune] [predict] [calls] [--keep FOLDER]
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import Any

from harness import LINKGAUGE, report
from rich.console import Console

from linkgauge.orchestrator.present.terminal import print_blocks
from linkgauge.orchestrator.present.tuning import described, how_to_set
from linkgauge.orchestrator.results.query import Results, open_results
from linkgauge.orchestrator.results.studies import Setting, settings_by_test
from linkgauge.orchestrator.results.tuning import Candidate

HERE = Path(__file__).absolute().parent
RATES = (10, 50, 200, 450)
WORKLOADS = {
    "products": (HERE / "workloads/products.py", 1 << 30),
    "transformer": (HERE.parent / "plans/transformer.py", 2 << 30),
    "decoding": (HERE.parent / "plans/decoding.py", 512 << 20),
}
"""Each comes with the bytes that its traffic moves in a round. Decoding is replayed from a
graph, as servers do, since Python cannot launch its small kernels as fast as they run."""


def run(folder: Path, defaults: dict[str, Any], tests: list[dict[str, Any]]) -> Results:
    plan = {"counters": {"groups": ["clocks", "power"]}, "defaults": defaults, "tests": tests}
    (file := folder.with_suffix(".yaml")).write_text(json.dumps(plan))
    command = [*LINKGAUGE, "run", str(file), "-o", str(folder), "--gpus", "0"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return open_results(folder)


def studies_of(results: Results) -> dict[str, Setting]:
    return {own[0].title: own[0] for own in settings_by_test(results).values()}


def copy(transfer: str, size_bytes: int, **keys: object) -> dict[str, Any]:
    return {"pattern": "transfers", "transfers": transfer, "size": size_bytes, **keys}


def pace(folder: Path) -> Iterator[bool]:
    rates = [f"{rate}GB/s" for rate in RATES]
    tests = [
        copy(
            "G0->G0->G0", 256 << 20, name="kernel", blocks=16, method=["bulk", "loads"], rate=rates
        ),
        copy("G0->D0->G0", 256 << 20, name="DMA in the GPU", rate=rates),
        copy("C0->D0->G0", 256 << 20, name="DMA from the host", rate=["10GB/s", "30GB/s"]),
        copy("C0->C0->C0", 256 << 20, name="CPU", threads=4, rate="10GB/s"),
    ]
    rows = run(folder, {"duration": 0.1}, tests).select("*")
    for row in rows.iter_rows(named=True):
        error = row["size_bytes"] / row["mean_seconds"] / 1e9 / row["paced_gb_per_s"] - 1
        yield report(f"{row['test']} {row['sweep']}: off by", 100 * abs(error), "%", most=3)


def causes(folder: Path) -> Iterator[bool]:
    kernel = copy("G0->G0->G0", 1 << 30, blocks=16, rate="450GB/s")
    cases = {
        "control": ("in_registers", "none"),
        "registers": ("in_registers", kernel),
        "DRAM": ("in_dram", copy("C0->D0->G0", 256 << 20)),
        "L2": ("in_l2", kernel),
    }
    tests = [
        {"name": name, "pattern": "interference", "traffic": traffic}
        | {"workload": f"{HERE}/workloads/planted.py:{function}"}
        for name, (function, traffic) in cases.items()
    ]
    # These draw too little power for the clock to swing, so they need no whole seconds.
    defaults = {"explain": True, "repeats": 3, "launches": 0, "settle": 0.05, "duration": 0.2}
    studies = studies_of(run(folder, defaults, tests))
    for name, study in studies.items():
        parts = (f"{cause} {part.mean:+.1%}" for cause, part in study.causes.items())
        print(f"{name}: slowdown {study.workload}", *parts, sep=", ")

    def share(name: str, cause: str) -> float:
        return 100 * studies[name].causes[cause].mean / (studies[name].workload.mean - 1)

    yield report(
        "the control is off 1 by", abs(studies["control"].workload.mean - 1), "", most=0.02
    )
    yield report("registers: share lost to SMs", share("registers", "lost_to_sms"), "%", least=90)
    lost = 100 * abs(studies["DRAM"].causes["lost_to_sms"].mean)
    yield report("DRAM beside DMA: time lost to SMs", lost, "%", most=0.5)
    lost = 100 * studies["L2"].causes["lost_to_memory"].low
    yield report("L2: time lost to the memory system, at least", lost, "%", least=1)


def tuning_tests(traffic_of: Any, ways: list[object]) -> list[dict[str, Any]]:
    return [
        {"name": name, "pattern": "interference", "tune": ways}
        | {"workload": {"python": f"{file}:make_step", "graph": name == "decoding"}}
        | {"traffic": traffic_of(size_bytes)}
        for name, (file, size_bytes) in WORKLOADS.items()
    ]


def tune(folder: Path) -> Iterator[bool]:
    """Set the search against the whole grid, with a copy at the rate of an NVLink."""
    tests = tuning_tests(lambda size: copy("G0->G0->G0", size, rate="360GB/s"), [True, "all"])
    results = run(folder, {"repeats": 1, "launches": 0}, tests)
    studies, rows = studies_of(results), results.select("test", "sweep", "setting", "end_ns")

    def took_s(name: str, way: str) -> float:
        own = rows.filter(test=name, sweep=f"tune={way}")
        return (own["end_ns"].max() - own.filter(own["setting"].is_null())["end_ns"].max()) / 1e9

    for name in WORKLOADS:
        found, best = (
            studies[f"{name} tune=true"].tuned.winner,
            studies[f"{name} tune=all"].tuned.confirmed[0],
        )
        print(
            f"{name}: the search has {described(found.setting)}; the grid {described(best.setting)}"
        )
        search_s, grid_s = took_s(name, "true"), took_s(name, "all")
        yield report(
            "its round over the grid's best",
            found.time_s.mean / best.time_s.mean,
            "times",
            most=1.03,
        )
        yield report("the search takes", search_s, "s", most=60)
        yield report(f"that over the grid's {grid_s:.0f} s", search_s / grid_s, "times", most=0.25)


def all_to_all(size_bytes: int) -> dict[str, Any]:
    to_itself = {"pattern": "collective", "collective": "all_to_all", "devices": "G0", "blocks": 16}
    return to_itself | {"size": size_bytes}


def in_plain_pytorch(name: str, candidate: Candidate) -> bool:
    """Hand what is printed for a setting to a script in plain PyTorch, and compare the rounds."""
    print_blocks([how_to_set(candidate.setting)], Console(file=(printed := StringIO()), width=200))
    file, size_bytes = WORKLOADS[name]
    command = [sys.executable, HERE / "plain_overlap.py", file, str(size_bytes)]
    command += ["--graph"] * (name == "decoding")
    output = subprocess.check_output(command, input=printed.getvalue(), text=True)
    plain_s = float(output.split()[-1])
    predicted_s = candidate.time_s.mean if candidate.confirmed_s else candidate.tried_s
    print(f"{name}: {described(candidate.setting)}, {1e3 * predicted_s:.3f} ms")
    error = 100 * abs(plain_s / predicted_s - 1)
    return report(f"plain PyTorch takes {1e3 * plain_s:.3f} ms, off by", error, "%", most=5)


def predict(folder: Path) -> Iterator[bool]:
    """Tune beside NCCL, and try each winner in plain PyTorch."""
    results = run(folder, {"repeats": 1, "launches": 0}, tuning_tests(all_to_all, [True]))
    for name, study in zip(WORKLOADS, studies_of(results).values(), strict=True):
        yield in_plain_pytorch(name, study.tuned.winner)


def calls(folder: Path) -> Iterator[bool]:
    """Try the best carve-out, partition and priority in plain PyTorch, though none may win."""
    tests = tuning_tests(all_to_all, ["all"])[:2]
    results = run(folder, {"repeats": 1, "launches": 0}, tests)
    for test, study in zip(tests, studies_of(results).values(), strict=True):
        for key in ("carve_out", "traffic_sms", "priority"):
            with_key = (each for each in study.tuned.candidates if getattr(each.setting, key))
            best = min(with_key, key=lambda each: (each.setting.effort, each.tried_s or math.inf))
            yield in_plain_pytorch(test["name"], best)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pace, causes, tune, predict, calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--keep", type=Path, help="the runs are kept in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (root := arguments.keep or Path(temporary)).mkdir(exist_ok=True)
        results = [met for name in arguments.parts for met in parts[name](root / name)]
    sys.exit(0 if all(results) else 1)
