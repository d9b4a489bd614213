"""Planning, running and checking surveys of many hosts.

python benchmarks/scale.py [plan] [cost] [simulated] [faulty] [mpi] [ray]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from harness import LINKGAUGE, report, run_plan

ROOT = Path(__file__).resolve().parent.parent
PLANNED_HOSTS = 4096
SIMULATED_HOSTS = 1024
SLOW_RANK = 613
FAULTY_HOSTS = 1000
FAULTY_RANKS = range(0, FAULTY_HOSTS, 4)
TIMED_STEPS = {1: 128, 8: 16}
"""With so many rails, so many steps have 65,536 ops, which fill whole batches of the store."""
REAL_RANKS = {"mpi": 32, "ray": 16}


def measured(*command: str, exit_code: int = 0) -> tuple[str, float, float]:
    """What the command printed, the seconds that it took, and its peak memory in MB."""
    before = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != exit_code:
        sys.exit(f"{' '.join(command)} failed:\n{text}")
    return text, time.perf_counter() - before, usage.ru_maxrss * 1024 / 1e6


def plan() -> list[bool]:
    results = []
    for gpus in (0, 8):
        cluster = ("--hosts", str(PLANNED_HOSTS), "--gpus-per-host", str(gpus))
        text, seconds, peak_mb = measured(*LINKGAUGE, "plan", "survey", *cluster, "--json")
        found = json.loads(text)
        pairs = PLANNED_HOSTS * (PLANNED_HOSTS - 1)
        if (found["steps"], found["ops"]) != (2 * (PLANNED_HOSTS - 1), pairs * max(1, gpus)):
            sys.exit(f"the plan has {found['steps']} steps and {found['ops']} ops")
        name = f"plan, {PLANNED_HOSTS:,} hosts with {gpus} GPUs"
        results += [report(name, seconds, "s", most=5), report(name, peak_mb, "MB", most=300)]
    return results


def drive(directory: str, peers: str, count: str = str(SIMULATED_HOSTS), *slow: str) -> None:
    """In a process of its own, so that the peak memory is that of one run."""
    sys.path.insert(0, str(ROOT))
    from linkgauge.orchestrator.driver import loop
    from linkgauge.orchestrator.model.interrupts import Interrupt
    from linkgauge.orchestrator.plan.loader import load_plan
    from tests.support.simulated import Silent
    from tests.support.simulator import ClusterDispatcher, SimulatedCluster, SlowHost

    class Watcher(Silent):
        steps_mb = 0.0

        def step_finished(self, step: Any, rows: Any) -> None:
            if step.condition != "retest":
                self.steps_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6

    survey = load_plan("survey", [f"peers={peers}"])
    faults = [SlowHost(int(host), 0.8) for host in slow or [SLOW_RANK]]
    agents, watcher = ClusterDispatcher(SimulatedCluster(int(count), faults=faults)), Watcher()
    loop.run(survey, agents, loop.Options(Path(directory)), watcher, Interrupt())
    figures = {"cpu_s": time.process_time(), "agents_s": agents.cpu_s, "steps_mb": watcher.steps_mb}
    print(json.dumps(figures))


def time_steps(directory: str, rails: str, routing: str) -> None:
    """Print the driver's CPU time for each rank and step, in the steps after the first.

    That is all of the process's time but what the agents take to answer. The run's clock is that
    time too, or a busy machine would give each step more samples and flushes than an idle one.
    """
    time.monotonic, time.monotonic_ns = time.process_time, time.process_time_ns
    sys.path.insert(0, str(ROOT))
    from linkgauge.orchestrator.driver import loop
    from linkgauge.orchestrator.model.errors import Stopped
    from linkgauge.orchestrator.model.interrupts import Interrupt
    from linkgauge.orchestrator.plan.loader import load_plan
    from tests.support.simulated import Silent
    from tests.support.simulator import ClusterDispatcher, Racks, SimulatedCluster

    class Watcher(Silent):
        def step_finished(self, step: Any, rows: Any) -> None:
            if step.condition is None:
                spent_s.append(time.process_time() - agents.cpu_s)
            if len(spent_s) > steps:
                done.set()

    spent_s: list[float] = []
    steps, done = TIMED_STEPS[int(rails)], Interrupt()
    racks = Racks(32, spines=8, routing="traced") if routing == "traced" else None
    settings = [f"peers={steps // 2 + 1}", *(["transport=tcp"] if racks else [])]
    agents = ClusterDispatcher(SimulatedCluster(SIMULATED_HOSTS, int(rails), racks))
    options = loop.Options(Path(directory))
    with suppress(Stopped):
        loop.run(load_plan("survey", settings), agents, options, Watcher(), done)
    print((spent_s[steps] - spent_s[0]) / steps / SIMULATED_HOSTS * 1e6)


def cost() -> list[bool]:
    results = [report_machine()]
    for rails, routing in product(TIMED_STEPS, ("untraced", "traced")):
        with tempfile.TemporaryDirectory() as folder:
            text, _, _ = measured(sys.executable, __file__, "time", folder, str(rails), routing)
        name = f"the driver for a rank and step, {rails} x {routing} rail"
        results.append(report(name, float(text), "us", most=10 if rails == 1 else None))
    return [*results, report_machine()]


def report_machine() -> bool:
    """Time a fixed loop, by which figures from different machines or moments can be compared."""
    before_s, total = time.process_time(), 0
    for number in range(10_000_000):
        total += number * number
    return report("a turn of the reference loop", (time.process_time() - before_s) * 100, "ns")


def simulated() -> list[bool]:
    runs = []
    for peers in (SIMULATED_HOSTS // 10, SIMULATED_HOSTS - 1):
        with tempfile.TemporaryDirectory() as folder:
            text, run_s, run_mb = measured(sys.executable, __file__, "drive", folder, str(peers))
            run = json.loads(text) | {"run_s": run_s, "run_mb": run_mb}
            command = (*LINKGAUGE, "check", folder, "--json")
            text, run["check_s"], run["check_mb"] = measured(*command, exit_code=1)
            if (named := json.loads(text)["bad_hosts"]) != [f"node{SLOW_RANK}"]:
                sys.exit(f"check named {named}")
            text, run["show_s"], run["show_mb"] = measured(*LINKGAUGE, "show", folder)
            if f"{peers * SIMULATED_HOSTS:,} ops: slowest" not in text:
                sys.exit(f"rows are missing:\n{text}")
            run["files"] = sum(path.is_file() for path in Path(folder).rglob("*"))
            run["total_s"] = run_s + run["check_s"]
            runs.append(run)
    tenth, whole = runs
    name, steps = f"{SIMULATED_HOSTS:,} simulated agents", 2 * (SIMULATED_HOSTS - 1)
    cost_s = (whole["cpu_s"] - whole["agents_s"]) / steps / SIMULATED_HOSTS
    projected_s = cost_s * PLANNED_HOSTS * 2 * (PLANNED_HOSTS - 1)
    return [
        report(f"{name}, run and check", whole["total_s"], "s", most=120),
        report("  the run's CPU time", whole["cpu_s"], "s"),
        report("  of which the agents", whole["agents_s"], "s"),
        report("  check", whole["check_s"], "s"),
        report("  the run's peak memory", whole["run_mb"], "MB", most=1000),
        report("  check's peak memory", whole["check_mb"], "MB", most=1000),
        report("  files", whole["files"], "", most=999),
        report("  show", whole["show_s"], "s"),
        report("  show's peak memory", whole["show_mb"], "MB", most=1000),
        report(
            "against a tenth of the rows: time", whole["total_s"] / tenth["total_s"], "x", most=12
        ),
        report("  peak memory in the steps", whole["steps_mb"] / tenth["steps_mb"], "x", most=1.25),
        report("  peak memory, choosing retests too", whole["run_mb"] / tenth["run_mb"], "x"),
        report("the whole run's driver for a rank and step", cost_s * 1e6, "us"),
        report(f"  projected for all pairs of {PLANNED_HOSTS:,} hosts", projected_s / 60, "min"),
    ]


def faulty() -> list[bool]:
    """Check all pairs of a cluster with many slow hosts, and compare it with a healthier one."""
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        for folder, slow in ((old, [SLOW_RANK]), (new, FAULTY_RANKS)):
            arguments = map(str, (FAULTY_HOSTS - 1, FAULTY_HOSTS, *slow))
            measured(sys.executable, __file__, "drive", folder, *arguments)
        text, check_s, check_mb = measured(*LINKGAUGE, "check", new, "--json", exit_code=1)
        if (named := json.loads(text)["bad_hosts"]) != [f"node{rank}" for rank in FAULTY_RANKS]:
            sys.exit(f"check named {named}")
        _, compare_s, compare_mb = measured(*LINKGAUGE, "compare", old, new, exit_code=1)
    return [
        report(f"check, {len(FAULTY_RANKS)} slow hosts of {FAULTY_HOSTS:,}", check_s, "s", most=8),
        report("  its peak memory", check_mb, "MB", most=1000),
        report("compare, with a run that has one", compare_s, "s"),
        report("  its peak memory", compare_mb, "MB", most=600),
    ]


def real(dispatcher: str) -> list[bool]:
    ranks = REAL_RANKS[dispatcher]
    test = {"pattern": "survey", "size": "64KiB", "transport": "tcp", "retests": 0}
    launcher = ["mpiexec", "-n", str(ranks)] if dispatcher == "mpi" else []
    arguments = ("--dispatch", dispatcher, "--ranks", str(ranks), "--gpus", "none")
    before = time.perf_counter()
    rows = run_plan({"tests": [test]}, *arguments, launcher=launcher)
    seconds = time.perf_counter() - before
    pairs = {(row["src_rank"], row["dst_rank"]) for row in rows if row["status"] == "ok"}
    span_ms = (max(row["end_ns"] for row in rows) - min(row["start_ns"] for row in rows)) / 1e6
    name = f"{ranks} ranks under {dispatcher}"
    return [
        report(f"{name}, pairs measured", len(pairs), "", least=ranks * (ranks - 1)),
        report("  the whole command", seconds, "s"),
        report("  a step", span_ms / (2 * (ranks - 1) - 1), "ms"),
    ]


if __name__ == "__main__":
    if sys.argv[1:2] in (["drive"], ["time"]):
        (drive if sys.argv[1] == "drive" else time_steps)(*sys.argv[2:])
        sys.exit()
    parts = {"plan": plan, "cost": cost, "simulated": simulated, "faulty": faulty}
    names = sys.argv[1:] or [*parts, *REAL_RANKS]
    met = [parts[name]() if name in parts else real(name) for name in names]
    sys.exit(0 if all(map(all, met)) else 1)
