"""Surveys on real Slurm: six hosts whose links are shaped, which makes their rates known."""

import json
import re
import time
from itertools import permutations

import pytest

from tests.support.commands import ROOT, Finished, invoke
from tests.support.slurm_cluster import SlurmCluster

pytestmark = [pytest.mark.slurm, pytest.mark.mpi, pytest.mark.real_time]

# After a pause a shaped link lets 256 kB through at once, which is under 5% of this size.
SURVEY = "tests: [{pattern: survey, size: 5MiB, warmups: 1, iterations: 3, transport: [tcp, mpi]}]"
FOUR = ["node1", "node2", "node3", "node4"]
SMALL = "tests: [{pattern: survey, size: 64KiB, retests: 0}]"


@pytest.fixture(scope="module")
def cluster():
    with SlurmCluster(6, gpus=[2]) as running:
        yield running


@pytest.fixture(scope="module")
def iperf3_gb_per_s(cluster):
    cluster.shape(200)
    return cluster.iperf3_gb_per_s("node1", "node2")


@pytest.fixture
def submit(cluster, cli, tmp_path):
    def submit_text(text, *arguments, nodes=4, out="run"):
        (tmp_path / "plan.yaml").write_text(text)
        arguments = ("--nodes", nodes, "-o", out, "--gpus", "none", "--wait", *arguments)
        job = cli("submit", "plan.yaml", *arguments, launcher=cluster.on("head"))
        job.directory = tmp_path / out
        return job

    return submit_text


def verdict(cli, job):
    return json.loads(cli("check", job.directory, "--json").stdout)


def assert_every_link_reads(rows, expected, nodes):
    rows = [row for row in rows if row["condition"] is None]
    assert sorted((row["src_host"], row["dst_host"]) for row in rows) == list(
        permutations(nodes, 2)
    )
    assert [row["gb_per_s"] for row in rows] == pytest.approx([expected] * len(rows), rel=0.05)


def test_under_mpi_every_link_reads_as_in_iperf3_and_none_is_blamed(
    cluster, iperf3_gb_per_s, submit, cli
):
    cluster.shape(200)
    job = submit(SURVEY).expect(0)
    for path in ("tcp", "mpi"):
        assert_every_link_reads(job.rows(path=path), iperf3_gb_per_s, FOUR)
    found = verdict(cli, job)
    assert (found["ok"], found["bad_hosts"], found["findings"]) == (True, [], [])
    assert "no fault among 24 measurements" in job.stdout
    assert job.manifest["slurm"]["nodes"] == "node[1-4]"


@pytest.mark.ray
def test_under_ray_every_link_reads_as_in_iperf3(cluster, iperf3_gb_per_s, submit, cli):
    cluster.shape(200)
    job = submit(SURVEY, "--dispatch", "ray", "--set", "transport=tcp").expect(0)
    assert job.manifest["dispatcher"] == "ray"
    assert_every_link_reads(job.rows(), iperf3_gb_per_s, FOUR)
    assert cluster.leftovers(FOUR) == {}


@pytest.mark.parametrize(
    ("transport", "nodes", "slow", "exclude"),
    [("mpi", 4, ["node3"], "node3"), ("tcp", 6, ["node2", "node5"], "'node[2,5]'")],
)
def test_slow_nodes_are_named_and_no_other(cluster, submit, cli, transport, nodes, slow, exclude):
    cluster.shape(200, **dict.fromkeys(slow, 160))
    job = submit(SURVEY, "--set", f"transport={transport}", nodes=nodes).expect(1)
    found = verdict(cli, job)
    assert found["bad_hosts"] == slow
    assert [finding["kind"] for finding in found["findings"]] == ["host"] * len(slow)
    for finding in found["findings"]:
        assert finding["measured"] / finding["expected"] == pytest.approx(160 / 200, rel=0.03)
    assert f"--exclude={exclude}" in job.stdout
    assert job.rows(condition="retest")


def test_collectives_alone_name_a_slow_node_and_then_run_without_it(cluster, submit, cli):
    """benchmarks/isolate.py has larger clusters, smaller faults and a node that hangs."""
    cluster.shape(200, node3=50)
    plan = "tests: [{pattern: collective, isolate: true, size: 2MiB, warmups: 1, iterations: 3}]"
    job = submit(plan, nodes=5).expect(1)
    assert verdict(cli, job)["bad_hosts"] == ["node3"]
    assert {row["op"] for row in job.rows()} == {"collective"}
    rerun = job.rows(condition="without_faulty", status="ok")
    assert [row["src_host"] for row in rerun] == ["node1", "node2", "node4", "node5"]


def test_loads_share_a_link_as_arithmetic_says(cluster, iperf3_gb_per_s, submit):
    """Three senders share one target's link. A broadcast cannot beat the root's."""
    cluster.shape(200)
    plan = """
    defaults: {size: 5MiB, warmups: 1, iterations: 3}
    tests:
      - {pattern: incast, transport: [tcp, mpi], interface: eth0}
      - {pattern: remote_write, max_peers: 1}
      - {pattern: collective, collective: broadcast}
      - {pattern: parallel_copy, max_peers: 1, transport: tcp, streams: 4}
    """
    job = submit(plan).expect(0)

    def shares(pattern, column="gb_per_s"):
        return [row[column] / iperf3_gb_per_s for row in job.rows(pattern=pattern)]

    assert shares("incast", "step_gb_per_s") == pytest.approx([1] * 6, rel=0.15)
    assert shares("remote_write") == pytest.approx([1] * 3, rel=0.05)
    assert shares("parallel_copy") == pytest.approx([1] * 3, rel=0.05)
    assert max(shares("collective")) < 1.07


def test_two_ranks_a_node_mix_paths_and_any_directory_name_works(cluster, submit, tmp_path):
    cluster.shape(None)
    name = "a b'\"%j$(touch x);\\é"
    plan = 'name: "$(touch x)\'"\ntests: [{pattern: a2a, size: 64KiB, scope: [node, cluster]}]'
    job = submit(plan, "--ranks-per-node", 2, nodes=2, out=name).expect(0)
    assert sorted(row["path"] for row in job.rows(status="ok")) == ["mpi"] * 8 + ["shm"] * 8
    assert job.manifest["plan"]["name"] == "$(touch x)'"
    assert "Results are in" in job.stdout
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("survey", "size=64KiB retests=0"),
        ("contention", "size=1MiB settle=0 iterations=2 repeats=1 launches=0 gemm.m=64"),
        pytest.param("ray", "size=64KiB retests=0", marks=pytest.mark.ray),
    ],
)
def test_the_scripts_work_with_plain_sbatch(cluster, tmp_path, script, options):
    cluster.shape(None)
    arguments = ["", "", "--gpus=none", *(f"--set={option}" for option in options.split())]
    path = ROOT / "slurm" / f"{script}.sbatch"
    job, log = cluster.sbatch(path, "--nodes=2", arguments=arguments, folder=tmp_path)
    assert "JobState=COMPLETED" in job, log
    (directory,) = tmp_path.glob(f"runs/{script}-*")
    run = Finished(0, "", "", directory)
    assert {row["src_host"] for row in run.rows(status="ok")} == {"node1", "node2"}
    assert run.manifest["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1"


def test_srun_without_mpi_is_refused_on_every_task(cluster, cli, tmp_path):
    launcher = [*cluster.on("head"), "srun", "--mpi=none", "--nodes=4", "--ntasks=4"]
    run = cli("run", "quick", launcher=launcher).expect(2)
    assert run.stderr.count("srun --mpi=pmi2") == 4
    assert not (tmp_path / "runs").exists()


def test_a_job_that_slurm_refuses_leaves_nothing(submit):
    job = submit(SMALL, "--", "--partition=none").expect(2)
    assert "nothing was submitted" in job.stderr
    assert not list(job.directory.iterdir())


def test_hosts_whose_clocks_differ_still_start_together(cluster, run_plan):
    cluster.shape(None)
    skew = 'exec unshare --time --monotonic=$((SLURM_PROCID * 1000)) "$@"'
    launcher = [*cluster.on("head"), "srun", "--mpi=pmi2", "--nodes=3", "bash", "-c", skew, "-"]
    run = run_plan("tests: [{pattern: ring, size: 64KiB}]", launcher=launcher).expect(0)
    first, *others = run.manifest["hosts"].values()
    for number, host in enumerate(others, start=1):
        error_ns = first["clock_offset_ns"] - host["clock_offset_ns"] - number * 1000 * 10**9
        assert abs(error_ns) <= host["clock_error_ns"] + 1
    starts = [row["start_ns"] for row in run.rows()]
    assert max(starts) - min(starts) < 10**9


def test_a_pair_that_stalls_times_out_and_the_other_pairs_finish(cluster, run_plan):
    cluster.shape(200, node4=6)
    plan = "tests: [{pattern: survey, size: 4MiB, iterations: 1, warmups: 1, transport: tcp, "
    plan += "peers: 1, timeout: 3s}]"
    launcher = [*cluster.on("head"), "srun", "--mpi=pmi2", "--nodes=4"]
    run = run_plan(plan, launcher=launcher).expect(1)
    rows = run.rows(condition=None)
    assert sorted(("node4" in (r["src_host"], r["dst_host"]), r["status"]) for r in rows) == [
        (False, "ok"),
        (False, "ok"),
        (True, "skipped"),
        (True, "timeout"),
    ]
    assert [entry["host"] for entry in run.manifest["left_out"]] == ["node4"]


def test_a_soak_is_read_as_it_runs_and_names_the_host_that_slows_with_when(cluster, start):
    cluster.shape(100)
    settings = ("duration=9.6s", "window=1.2s", "size=1MiB", "gemm.m=256", "transport=tcp")
    launcher = [*cluster.on("head"), "srun", "--mpi=pmi2", "--nodes=4"]
    options = ("--gpus=none", "-o", "run", *(f"--set={each}" for each in settings))
    command = start("run", "soak", *options, launcher=launcher)
    command.wait_for(lambda: len([*command.directory.glob("results/*")]) > 3)
    before_ns = time.time_ns()
    cluster.control("slow", "node3", "50mbit")
    after_ns = time.time_ns()
    so_far = invoke("show", command.directory).stdout
    assert re.search(r"this verdict covers only \d of its 8 steps", so_far)
    assert re.search(r"Bandwidth of each op, over \d steps:", so_far)
    run = command.finish().expect(1)
    assert len(run.rows(op="gemm", status="ok")) == 4 * 8
    found = json.loads(invoke("check", run.directory, "--json").stdout)["findings"]
    # The hosts share this machine's cores, so their GEMMs may really differ.
    (slow,) = (each for each in found if each["unit"] == "GB/s")
    assert (slow["components"], slow["bad_hosts"]) == (["node3"], ["node3"])
    assert before_ns - 2e9 < slow["start_ns"] < after_ns + 2e9
    assert slow["measured"] / slow["expected"] == pytest.approx(0.5, abs=0.1)
