"""`isolate` names who slows a collective, on simulated clusters with planted faults."""

import re

import polars as pl
import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results, open_results
from tests.support.clusters import inventory, linked_gpus
from tests.support.simulated import SimulatedDispatcher, drive
from tests.support.simulator import (
    HEAVY_TAILED,
    Racks,
    SimulatedCluster,
    SlowHost,
    SlowUplink,
    run_test,
    slurm_tree,
)

ISOLATE = "{pattern: collective, size: 16MiB, isolate: true}"


def rows(run, **where):
    return pl.from_arrow(run.table("results")).filter(**where)


@pytest.mark.parametrize(("hosts", "slow"), [(3, [0]), (7, [4]), (8, [2, 3]), (37, [0, 17, 36])])
def test_slow_hosts_are_named_and_leaving_them_out_gains_what_they_cost(tmp_path, hosts, slow):
    cluster = SimulatedCluster(hosts, faults=[SlowHost(number, 0.5) for number in slow])
    found = run_test(tmp_path, cluster, ISOLATE)
    assert [f.components for f in found.verdict.findings] == [(f"node{n}",) for n in slow]
    assert found.verdict.bad_hosts == cluster.faulty_hosts
    assert set(rows(found.run, status="ok")["op"]) == {"collective"}
    assert len(rows(found.run, condition="without_faulty")) == hosts - len(slow)
    (note,) = (n.message for n in found.verdict.notes if ": without node" in n.message)
    assert float(note.split("which is ")[1].split()[0]) == pytest.approx(2, rel=0.06)


def test_a_rerun_whose_first_run_is_lost_shows_no_gain(tmp_path):
    run_test(tmp_path, SimulatedCluster(3, faults=[SlowHost(0, 0.5)]), ISOLATE)
    *earlier, _ = sorted((tmp_path / "results").iterdir())
    for part in earlier:
        part.unlink()
    verdict = check(open_results(tmp_path))
    assert {finding.kind for finding in verdict.findings} == {"damaged"}
    assert not any("without" in note.message for note in verdict.notes)


def test_three_slow_hosts_of_1024_take_at_most_20_rounds(tmp_path):
    cluster = SimulatedCluster(1024, faults=[SlowHost(n, 0.8) for n in (5, 333, 700)])
    found = run_test(tmp_path, cluster, ISOLATE)
    assert found.names_exactly_the_faults
    assert rows(found.run, test="collective-between")["step_index"].n_unique() <= 20


@pytest.mark.parametrize(
    "cluster",
    [
        SimulatedCluster(8),
        SimulatedCluster(32, noise=HEAVY_TAILED),
        SimulatedCluster(64, racks=Racks(4, 4, shuffle=1)),
    ],
    ids=["flat", "heavy tails", "4:1 in random order"],
)
def test_a_healthy_cluster_is_cleared_and_runs_nothing_again(tmp_path, cluster):
    found = run_test(tmp_path, cluster, ISOLATE)
    assert (found.verdict.findings, found.verdict.coverage["nic"].tested) == ([], cluster.hosts)
    assert rows(found.run, condition="without_faulty").is_empty()


def test_neighbours_follow_the_topology_so_a_slow_uplink_blames_no_host(tmp_path):
    cluster = SimulatedCluster(64, racks=Racks(8, shuffle=3), faults=[SlowUplink(5, 0.05)])
    found = run_test(tmp_path, cluster, ISOLATE, files=[slurm_tree])
    racks = rows(found.run, step_index=1).select(
        "team", rack=pl.col("src_rank").replace_strict(dict(enumerate(cluster.rack_of)))
    )
    assert len(racks.unique()) == 32
    findings = [(f.kind, [*f.hosts]) for f in found.verdict.findings]
    assert (findings, found.verdict.bad_hosts) == ([("boundary", cluster.hosts_in(5))], [])


def test_the_pairs_and_the_gain_are_shown_and_reported(tmp_path, cli):
    run_test(tmp_path / "run", SimulatedCluster(7, faults=[SlowHost(4, 0.5)]), ISOLATE)
    shown = cli("show", "run").expect(0).stdout
    assert "21 pairs: the 10 slowest, and the fastest." in shown
    assert len(re.findall(r"^R\dC0 on node\d, R\dC0 on node\d .* node4$", shown, re.M)) == 6 + 3
    assert re.search(r"Without what is at fault:\n.*\n.*\nslowest of 6 ", shown)
    cli("report", "run").expect(0)
    assert "without node4, the collective takes" in (tmp_path / "run/report.html").read_text()


class WithSlowGpu(SimulatedDispatcher):
    """A team that has GPU 2 of a rank is half as fast, if `is_slowed` says so of its ranks."""

    def __init__(self, hosts, rank, is_slowed):
        def rate(op, alone):
            shares = (routed.op for task in self._tasks.values() for routed in task.ops)
            team = [share.device for share in shares if share.root == op.root]
            is_slow = f"R{rank}G2" in map(str, team) and is_slowed({d.rank for d in team})
            return 20 if is_slow else 40

        super().__init__([inventory(f"node{n}", linked_gpus(4)) for n in range(hosts)], rate)


@pytest.mark.parametrize(
    ("hosts", "test", "is_slowed", "left"),
    [
        (4, "collective-between", lambda ranks: len(ranks) > 1, 12),
        (4, "collective-inside", lambda ranks: len(ranks) != 2, 12),
        (1, "collective-inside", lambda ranks: True, 3),
    ],
    ids=["its way to other hosts", "its links in the host", "on one host"],
)
def test_a_slow_gpu_is_named(tmp_path, hosts, test, is_slowed, left):
    plan = "counters: {groups: []}\ntests: [{pattern: collective, isolate: true}]"
    run = drive(tmp_path, plan, WithSlowGpu(hosts, hosts - 1, is_slowed))
    (finding,) = check(Results(run)).findings
    assert (finding.test, finding.components) == (test, (f"node{hosts - 1}:G2",))
    assert len(rows(run, condition="without_faulty")) == left
