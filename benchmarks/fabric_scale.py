"""Covering and judging every cable of a simulated fat tree of 4,096 hosts with 8 NICs each.

python benchmarks/fabric_scale.py [--routing traced|static] [--pods N] [--gbit N] [--keep DIR]

The tree has three tiers of switches with 64 ports, and a pod has 128 hosts. The simulator counts
the cables that the planned flows really crossed. Times are CPU times, of a process for each part.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from harness import report

from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.model.conditions import RETESTS
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.plan.loader import load_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.steps import plan_steps
from linkgauge.orchestrator.results.query import open_results
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.resuming import read_roster

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support import simulator
from tests.support.simulated import Silent
from tests.support.simulator.running import topology_of

HOSTS_OF_A_POD = 128
SETTINGS = ("counters.groups=[]", "peers=cover")
FAULTS = (
    simulator.SlowCable("leaf2a--spine2", 0.8),
    simulator.SlowCable("spine40--core230", 0.5, "up"),
    simulator.LossyCable("leaf7c--spine50", 0.01),
    simulator.SlowSwitch("spine70", 0.8),
    simulator.SlowNic(300, 5, 0.8),
)
Figures = dict[str, Any]


def cluster_of(options: argparse.Namespace) -> simulator.SimulatedCluster:
    racks = simulator.Racks(32, spines=32, pods=simulator.Pods(4, 32), routing=options.routing)
    hosts = HOSTS_OF_A_POD * options.pods
    return simulator.SimulatedCluster(hosts, 8, racks, faults=FAULTS, gbit_per_s=options.gbit)


def drive(directory: Path, options: argparse.Namespace) -> Figures:
    cluster = cluster_of(options)
    agents, links = simulator.ClusterDispatcher(cluster), range(2 * len(cluster.switches.cables))
    figures = {"planned": 0, "retests": 0, "cables": len(cluster.switches.cables)}

    class Watcher(Silent):
        def step_finished(self, step: Any, rows: Any) -> None:
            figures["retests" if step.condition in RETESTS else "planned"] += 1
            if step.condition not in RETESTS:
                figures["missed"] = len({link // 2 for link in links if link not in agents.crossed})

    given = loop.Options(directory, topology=topology_of(cluster))
    loop.run(load_plan("survey", SETTINGS), agents, given, Watcher(), Interrupt())
    return figures | {"agents_s": agents.cpu_s}


def plan(directory: Path, options: argparse.Namespace) -> Figures:
    """Plan again for the fabric that the run has found, up to the ops of the last step."""
    cluster = read_roster(open_run(directory))
    cluster.switch_graph = open_results(directory).switch_graph
    fitted = outline(load_plan("survey", SETTINGS), cluster)
    chosen_s = time.process_time()
    ops = sum(len(step.ops) for step in plan_steps(fitted.plan.tests, cluster))
    return {"chosen_s": chosen_s, "ops": ops}


def judge(directory: Path, options: argparse.Namespace) -> Figures:
    run = simulator.SimulatedRun(cluster_of(options), open_run(directory))
    verdict, figures = run.verdict, usage()  # The simulator has not built its switches yet.
    wrong = sorted(run.named_components ^ run.cluster.faulty_components)
    return figures | {"wrong": wrong, "untested": len(verdict.coverage["cable"].untested)}


def usage() -> Figures:
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"cpu_s": time.process_time(), "mb": peak_mb}


def with_usage(part: Callable[..., Figures], *arguments: object) -> Figures:
    figures = part(*arguments)
    return usage() | figures


def apart(part: Callable[..., Figures], *arguments: object) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_usage, part, *arguments).result()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--routing", choices=["traced", "static"], default="traced")
    parser.add_argument("--pods", type=int, choices=range(3, 33), default=32, metavar="3..32")
    parser.add_argument("--gbit", type=float, default=200.0, help="a NIC has so many Gbit/s")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        directory = options.keep or Path(folder)
        run = apart(drive, directory, options)
        name = f"{HOSTS_OF_A_POD * options.pods:,} hosts, {run['cables']:,} cables: planned steps"
        met = [
            report(name, run["planned"], "", most=64),
            report("  cables that they did not cross both ways", run["missed"], "", most=0),
            report("  steps of retests", run["retests"], ""),
            report("the run", run["cpu_s"], "s"),
            report("  of which the agents", run["agents_s"], "s"),
            report("  its peak memory, with theirs", run["mb"], "MB"),
        ]
        planned = apart(plan, directory, options)
        met += [
            report(f"planning {planned['ops']:,} ops", planned["cpu_s"], "s", most=30),
            report("  of which reading the fabric and choosing flows", planned["chosen_s"], "s"),
            report("  its peak memory", planned["mb"], "MB", most=2000),
        ]
        judged = apart(judge, directory, options)
    met += [
        report("judging", judged["cpu_s"], "s", most=30),
        report("  its peak memory", judged["mb"], "MB", most=2000),
        report("  cables left untested", judged["untested"], ""),
        report(
            f"  components misjudged, with {len(FAULTS)} faulty", len(judged["wrong"]), "", most=0
        ),
    ]
    if judged["wrong"]:
        print(f"The first of them are {', '.join(judged['wrong'][:10])}.")
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
