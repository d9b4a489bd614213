"""How often `history` is wrong, how soon it names a node that degrades, and what it costs.

    python benchmarks/history.py [--seed 0] [healthy] [drift] [scale]
    sudo python benchmarks/history.py cluster

docs/performance.md has the method. A seed chooses all nights and fleets.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import LINKGAUGE, report

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from linkgauge.orchestrator.judge.history.slowdowns import judge_tracks
from linkgauge.orchestrator.judge.history.summary import LAYOUT, Summary, summary_of
from linkgauge.orchestrator.judge.history.tracks import Tracks, tracks_of
from linkgauge.orchestrator.store.summary import stamp_of, write_summary
from tests.support import nights
from tests.support.simulator import HEAVY_TAILED, Racks, SimulatedCluster, SlowHost
from tests.support.slurm_cluster import SlurmCluster

KINDS = {
    "flat": SimulatedCluster(8),
    "oversubscribed": SimulatedCluster(24, 2, Racks(6, oversubscription=2)),
    "ecmp, traced": SimulatedCluster(32, 2, Racks(8, spines=8, routing="traced")),
    "mixed, ecmp": SimulatedCluster(64, 1, Racks(8, spines=8), older=frozenset(range(0, 64, 3))),
    "heavy-tailed": SimulatedCluster(16, 2, noise=HEAVY_TAILED),
}
LARGE = SimulatedCluster(1000, 1, Racks(20, spines=20, routing="traced"))
FLEETS, NIGHTS, YEAR = 100, 90, 365
LOSS, TRIES, HEALTHY_NIGHTS = 0.02, 6, 10


def simulated(cluster: SimulatedCluster, night: int, seed: int) -> Summary:
    with tempfile.TemporaryDirectory() as folder:
        return summary_of(nights.surveyed(Path(folder), night, cluster, seed=seed))


def fleets_of_a_kind(number: int, seed: int) -> tuple[int, int, int]:
    """Each fleet has the nights of its kind in its own order, with like hosts shuffled."""
    kind, cluster = list(KINDS.items())[number]
    pool = [simulated(cluster, night, 100 * seed + number) for night in range(NIGHTS)]
    at_the_end = on_any_night = 0
    for text in (each.message for run in pool for each in run.findings):
        print(f"{kind}, check: {text}", flush=True)
    for fleet in range(FLEETS // len(KINDS)):
        generator = np.random.default_rng([seed, number, fleet])
        runs = [
            nights.moved(pool[n], night, nights.shuffled(pool[n], generator, cluster.older))
            for night, n in enumerate(generator.permutation(NIGHTS))
        ]
        findings = nights.verdict_on(runs).findings
        named = named_on_some_night(list(tracks_of(runs)))
        for text in (*(each.message for each in findings), *named):
            print(f"{kind}, fleet {fleet}: {text}", flush=True)
        at_the_end, on_any_night = at_the_end + len(findings), on_any_night + len(named)
    return at_the_end, on_any_night, sum(bool(run.findings) for run in pool)


def healthy(seed: int, processes: int) -> Iterator[bool]:
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        counts = list(pool.map(partial(fleets_of_a_kind, seed=seed), range(len(KINDS))))
    at_the_end, on_any_night, of_check = map(sum, zip(*counts, strict=True))
    yield report(f"findings, {FLEETS} fleets after {NIGHTS} nights", at_the_end, "", most=1)
    yield report("speeds named for their past, asked every night", on_any_night, "", most=1)
    yield report(f"nights of {NIGHTS * len(KINDS)} with a finding of check", of_check, "")


def named_on_some_night(every: list[Tracks]) -> set[str]:
    named = set()
    for count in range(2, NIGHTS + 1):
        cut = [
            Tracks(own.things, own.runs[:count], own.logs[:, :count], own.errors[:, :count])
            for own in every
        ]
        named |= {str(cause.component or "the fleet") for cause in judge_tracks(cut).causes}
    return named


def drift(seed: int) -> Iterator[bool]:
    """Every night is simulated. In a new history, the node is still whole on the first night."""
    on_night: dict[str, Counter[int | None]] = {"new": Counter(), "old": Counter()}
    others = as_degrading = 0
    for number, (kind, cluster) in enumerate(KINDS.items()):
        first = 100 * seed + 10 + 10 * number
        past = [simulated(cluster, night, first) for night in range(HEALTHY_NIGHTS)]
        for attempt in range(TRIES):
            host = int(np.random.default_rng([first, attempt]).integers(cluster.hosts))
            failing = [
                simulated(
                    replace(cluster, faults=[SlowHost(host, (1 - LOSS) ** step)]),
                    HEALTHY_NIGHTS + step,
                    first + attempt,
                )
                for step in range(5)
            ]
            for age, before, runs in (("new", [], failing[:4]), ("old", past, failing[1:])):
                verdicts = [nights.verdict_on(before + runs[:n]) for n in range(1, 5)]
                hits = [n for n, own in enumerate(verdicts, 1) if f"node{host}" in own.bad_hosts]
                on_night[age][hits[0] if 4 in hits else None] += 1
                others += len({h for own in verdicts for h in own.bad_hosts} - {f"node{host}"})
                symptoms = [each.symptom for each in verdicts[-1].findings]
                as_degrading += symptoms == ["degrading"]
                if symptoms != ["degrading"]:
                    print(kind, age, host, [each.message for each in verdicts[-1].findings])
    tries = TRIES * len(KINDS)
    for age, counts in on_night.items():
        print(f"{age} histories, by the night of the first finding: {dict(counts)}")
        named = tries - counts[None]
        yield report(f"named by the fourth night, of {tries} {age}", named, "", least=tries)
    yield report(f"as one finding that says degrading, of {2 * tries}", as_degrading, "")
    yield report("healthy hosts named", others, "", most=0)


def scale(seed: int, keep: Path | None) -> Iterator[bool]:
    """Three simulated nights stand for all. Each copy has the summary that `run` would leave."""
    with tempfile.TemporaryDirectory() as temporary:
        pool, year = Path(temporary), keep or Path(temporary, "year")
        sources = [nights.surveyed(pool, night, LARGE, seed=seed) for night in range(3)]
        before = time.process_time()
        summaries = [summary_of(source) for source in sources]
        report("CPU time for a run that has no summary", (time.process_time() - before) / 3, "s")
        generator = np.random.default_rng(seed)
        for night in range(YEAR):
            run, copy = summaries[night % 3], year / f"night{night}"
            shutil.copytree(run.directory, copy, copy_function=os.link)
            (copy / "manifest.json").unlink()
            shutil.copy(run.directory / "manifest.json", copy)
            nights.dated(copy, night)
            shares = {"node5": 0.999 ** max(0, night - 250), "node700": 1 - 0.1 * (night >= 100)}
            share = pl.col("host").replace_strict(shares, default=1.0, return_dtype=pl.Float32)
            speeds = nights.shuffled(run, generator).with_columns(pl.col("speed") * share)
            write_summary(copy, stamp_of(copy, LAYOUT), nights.moved(run, night, speeds).members)
        before = time.perf_counter()
        command = [*LINKGAUGE, "history", str(year), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            found = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - before
    named = sorted((*each["components"], each["symptom"]) for each in found["findings"])
    print(*(each["message"] for each in found["findings"]), sep="\n")
    yield named == [("node5", "degrading"), ("node700", "slow")]
    yield report(f"history of {YEAR} runs of {LARGE.hosts:,} hosts", seconds, "s", most=30)
    yield report("its CPU time", usage.ru_utime + usage.ru_stime, "s")
    yield report("its peak memory", usage.ru_maxrss * 1024 / 1e9, "GB", most=1)


def cluster(keep: Path | None) -> Iterator[bool]:
    """Four nodes have links of 100 Mbit/s. After three nights, node3 loses 2% a night."""
    with SlurmCluster(4) as running, tempfile.TemporaryDirectory() as temporary:
        folder, named, others = keep or Path(temporary), [], set()
        for night in range(-2, 5):
            running.shape(100, node3=100 * (1 - LOSS) ** max(0, night))
            command = [*running.on("head"), *LINKGAUGE, "submit", "survey", "--nodes=4", "--wait"]
            command += ["-o", str(folder / f"night{night + 2}"), "--set=size=5MiB"]
            subprocess.run(command, cwd=temporary, stdout=subprocess.DEVNULL, check=False)
            command = [*LINKGAUGE, "history", str(folder), "--json"]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
            print(f"night {night}: {[each['message'] for each in found['findings']]}", flush=True)
            named += [night] * ("node3" in found["bad_hosts"])
            others |= {*found["bad_hosts"]} - {"node3"}
    yield report("the night on which node3 is named", min(named, default=np.inf), "", most=4)
    yield report("healthy hosts named", len(others), "", most=0)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="healthy, drift, scale or cluster")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the runs of scale or cluster"
    )
    options = parser.parse_args()
    parts = {
        "healthy": healthy(options.seed, options.processes),
        "drift": drift(options.seed),
        "scale": scale(options.seed, options.keep),
        "cluster": cluster(options.keep),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    met = [each for name in options.parts or list(parts)[:3] for each in parts[name]]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
