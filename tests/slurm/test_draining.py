"""`check --drain` is tried on real Slurm, with simulated runs whose verdicts are certain.

Slurm has node1 to node5, of which the last is down. The command runs in this process, and its
scontrol on the head. The gate's scripts are tried on the same cluster, with stand-in GPUs.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from linkgauge.slurm import draining
from tests.support import gates
from tests.support.clusters import inventory
from tests.support.commands import LINKGAUGE, ROOT, invoke, wait_until
from tests.support.simulated import simulate
from tests.support.slurm_cluster import SlurmCluster

pytestmark = pytest.mark.slurm

HOSTS = [f"node{number}" for number in range(8)]


@pytest.fixture(scope="module")
def running():
    with SlurmCluster(5, gpus=(2,)) as cluster:
        cluster.crash("node5")  # A node that answers would return to service by itself.
        cluster.ask("scontrol", "update", "NodeName=node5", "State=DOWN", "Reason=no power")
        yield cluster


@pytest.fixture
def cluster(running, tmp_path, monkeypatch):
    scontrol = shutil.which("scontrol")

    def use_scontrol(*launcher):
        command = shlex.join([*running.on("head"), *launcher, scontrol])
        (tmp_path / "scontrol").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tmp_path / "scontrol").chmod(0o755)

    def update(nodes, *changes):
        running.ask(scontrol, "update", f"NodeName={nodes}", *changes)

    use_scontrol()
    running.use_scontrol, running.update = use_scontrol, update
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    yield running
    update("node[1-4]", "State=DRAIN", "Reason=reset")  # Slurm resumes no node in service.
    update("node[1-4]", "State=RESUME")


@pytest.fixture(scope="module")
def run_with(tmp_path_factory):
    """Give a function that returns a fresh copy of a run in which some hosts are slow."""

    @cache
    def simulated(slow, hosts):
        def rate(op, alone):
            return 12.5 if {op.src.rank, op.dst.rank} & set(slow) else 25.0

        run, verdict = simulate(
            tmp_path_factory.mktemp("run"), "survey", [*map(inventory, hosts)], rate
        )
        assert set(verdict.bad_hosts) == {hosts[number] for number in slow}
        return run.directory

    return lambda *slow, hosts=HOSTS: shutil.copytree(
        simulated(slow, tuple(hosts)), tmp_path_factory.mktemp("copy") / "night"
    )


def reasons(cluster):
    """Return the reason of each node that has one, having made sure that node5 keeps its own."""
    lines = cluster.ask("sinfo", "--noheader", "--Node", "--format=%N %E").splitlines()
    found = {node: why for node, why in (line.split(" ", 1) for line in lines) if why != "none"}
    assert found.pop("node5") == "no power"
    return found


def drained(cluster):
    return cluster.ask("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N").split()


def outcomes(done):
    return {each["host"]: each["outcome"] for each in json.loads(done.stdout)["drain"]["hosts"]}


def test_a_bad_host_is_drained_by_slurms_name_with_its_finding_but_not_in_a_dry_run(
    cluster, run_with
):
    run = run_with(3, hosts=[f"{host}.example.org" for host in HOSTS[:4]])
    dry = invoke("check", run, "--drain", "--dry-run").expect(1)
    assert reasons(cluster) == {}
    done = invoke("check", run, "--drain").expect(1)
    assert drained(cluster) == ["node3"]
    reason = reasons(cluster)["node3"]
    assert reason.startswith("linkgauge: survey: node3.example.org is slow: 12.5 GB/s")
    assert reason.endswith("(run night)")
    assert dry.stdout.endswith(f"Would drain node3: {reason}\n")
    assert done.stdout.endswith(f"Drained node3: {reason}\n")
    again = invoke("check", run, "--drain", "--json").expect(1)
    assert outcomes(again) == {"node3.example.org": "left"}


def test_a_run_that_has_lost_files_drains_none(cluster, run_with):
    shutil.rmtree((run := run_with(1)) / "iterations")
    refused = invoke("check", run, "--drain", "--json").expect(3)
    assert outcomes(refused) == {"node1": "not_drained"}
    assert "the run is damaged" in json.loads(refused.stdout)["drain"]["error"]
    assert reasons(cluster) == {}


def test_more_than_the_share_drains_none(cluster, run_with):
    run = run_with(1, 2)
    assert "give --max-drain 25%" in invoke("check", run, "--drain").expect(3).stderr
    refused = invoke("check", run, "--drain", "--max-drain=24.9%", "--json").expect(3)
    assert outcomes(refused) == {"node1": "not_drained", "node2": "not_drained"}
    assert "2 of the run's 8 hosts" in json.loads(refused.stdout)["drain"]["error"]
    assert reasons(cluster) == {}
    invoke("check", run, "--drain", "--max-drain=25%").expect(1)
    assert drained(cluster) == ["node1", "node2"]


def test_the_reasons_of_others_stay_and_one_host_is_always_allowed(cluster, run_with):
    theirs = {"node1": "State=IDLE Reason=linkgauge: no", "node3": "new fan"}
    for (node, why), state in zip(theirs.items(), ("DRAIN", "FAIL"), strict=True):
        cluster.update(node, f"State={state}", f"Reason={why}")
    done = invoke("check", run_with(1, 3, 4, 5), "--drain", "--max-drain=0%").expect(1)
    found = reasons(cluster)
    assert found.pop("node4").startswith("linkgauge:")
    assert found == theirs
    assert drained(cluster) == ["node1", "node4"]
    assert re.search(r"^Left node3 as it is, IDLE\+FAIL\S*: new fan \[", done.stdout, re.M)
    assert re.search(r"^Left node5 as it is, DOWN\S*: no power \[", done.stdout, re.M)


def test_hosts_that_slurm_does_not_know_are_told_and_the_rest_drained(cluster, run_with):
    unknown = ["node9", "ALL", "node[1-4]", "node1.other.org"]
    run = run_with(0, 1, 2, 3, 4, hosts=[*unknown, "node2", "node1", "a", "b", "c"])
    done = invoke("check", run, "--drain", "--json").expect(3)
    assert outcomes(done) == dict.fromkeys(unknown, "unknown") | {"node2": "drained"}
    assert "must be drained by hand" in done.stderr
    assert drained(cluster) == ["node2"]


def test_the_name_of_a_test_stays_text(cluster, run_with):
    name = '" State=DOWN NodeName=ALL $(reboot); %s \\ é'
    run = run_with(2)
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["plan"]["tests"][0]["name"] = f"{name}\n\0\x1b" + "long" * 10_000
    (run / "manifest.json").write_text(json.dumps(manifest))
    invoke("check", run, "--drain").expect(1)
    ((node, reason),) = reasons(cluster).items()
    assert reason.startswith(f"linkgauge: {name} \\x00\\x1blong")
    assert "node2 is slow" in reason
    assert len(reason) < 500
    assert drained(cluster) == [node] == ["node2"]


def test_only_the_cluster_that_was_measured_is_drained(cluster, run_with):
    path = run_with(2) / "manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"slurm": {"cluster": "other"}}))
    assert "measured the cluster other" in invoke("check", path.parent, "--drain").expect(2).stderr
    assert reasons(cluster) == {}
    path.write_text(json.dumps(manifest | {"slurm": {"cluster": cluster.env["TC_NAME"]}}))
    invoke("check", path.parent, "--drain").expect(1)
    assert drained(cluster) == ["node2"]


def test_a_user_without_privilege_is_told_so(cluster, run_with):
    cluster.use_scontrol("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    done = invoke("check", run_with(2), "--drain").expect(2)
    assert "Slurm does not let this user drain nodes" in done.stderr
    assert reasons(cluster) == {}


def test_a_controller_that_hangs_is_given_up(cluster, run_with, monkeypatch):
    run = run_with(2)
    monkeypatch.setattr(draining, "_CONTROLLER_TIMEOUT_S", 0.3)
    pid = Path(cluster.env["TC_DIR"], "head", "slurmctld.pid").read_text().strip()
    cluster.ask("sh", "-c", f"kill -STOP {pid}")
    try:
        done = invoke("check", run, "--drain", "--json").expect(3)
    finally:
        cluster.ask("sh", "-c", f"kill -CONT {pid}")
    assert "did not answer scontrol within 0.3 s" in done.stderr
    assert outcomes(done) == {"node2": "not_drained"}


@pytest.fixture
def gated(cluster, tmp_path):
    """Install the gate's scripts. Each node's gate runs on two stand-in GPUs, of which node2's
    second has a slow host link. node3 has no linkgauge, and neither has node4, which is strict."""
    folder, conf = tmp_path / "etc", Path(cluster.env["TC_DIR"], "slurm.conf")
    folder.mkdir()
    for script in ROOT.glob("slurm/gate*"):
        shutil.copy(script, folder)
    lines = [
        f"export SLURM_CONF={conf} STATE={tmp_path}/state/$SLURMD_NODENAME KEEP=1",
        f"PLAN=(gate {' '.join(f'--set={each}' for each in gates.SMALL)})",
        "[[ $SLURMD_NODENAME != node4 ]] || UNCHECKED=drain",
    ]
    for name, host_rate in (("node1", 52), ("node2", 6)):
        nodes = gates.node(tmp_path / name, 2, name=name)
        nodes.gpu(0, 1)["host_rate"] = host_rate
        variables = (f"{key}={value}" for key, value in nodes.environment().items())
        command = shlex.join(["env", *variables, *gates.SHRINKING, *LINKGAUGE])
        lines.append(f"[[ $SLURMD_NODENAME != {name} ]] || LINKGAUGE=({command})")
    with (folder / "gate.conf").open("a") as settings:
        print(*lines, sep="\n", file=settings)
    original = conf.read_text()

    def configure(*keys):
        conf.write_text("\n".join([original, *keys, ""]))
        subprocess.run(["scontrol", "reconfigure"], check=True)

    def log(name):
        path = tmp_path / "state" / name / "gate.log"
        return path.read_text().splitlines() if path.exists() else []

    yield SimpleNamespace(folder=folder, configure=configure, log=log, state=tmp_path / "state")
    configure()
    cluster.ask("scancel", "--partition=test")
    wait_until(lambda: not cluster.ask("squeue", "--noheader"), 30, 0.25)


def test_a_prolog_drains_a_bad_node_and_lets_a_good_one_run(cluster, gated, tmp_path):
    gated.configure(f"Prolog={gated.folder}/gate-prolog.sh")
    for name, gpus in (("node1", 1), ("node2", 2), ("node3", 2), ("node4", 2)):
        options = (f"--nodelist={name}", f"--gpus={gpus}", f"--job-name={name}", "-o/dev/null")
        cluster.ask("sbatch", *options, f"--wrap=touch {tmp_path}/ran-on-{name}")

    def jobs():
        return sorted(cluster.ask("squeue", "--noheader", "--format=%j %T").splitlines())

    wait_until(lambda: len(drained(cluster)) == 2, 90, 0.25)
    wait_until(lambda: jobs() == ["node2 PENDING", "node4 PENDING"], 90, 0.25)
    assert sorted(path.name for path in tmp_path.glob("ran-on-*")) == [
        "ran-on-node1",
        "ran-on-node3",
    ]
    found = reasons(cluster)
    assert drained(cluster) == list(found) == ["node2", "node4"]
    assert found["node2"].startswith("linkgauge: gate: node2 failed: links: GPU R0G1 of node2")
    assert found["node4"].startswith(
        "linkgauge: gate: node4 is not fully checked: linkgauge exited"
    )
    assert "node1 passed in part: 1 of 2 GPUs cleared, 1 GPU not given" in gated.log("node1")[0]
    assert "node3 is not fully checked: linkgauge exited with 127" in gated.log("node3")[0]
    kept = sorted(str(run.parent.relative_to(gated.state)) for run in gated.state.glob("*/*/2*"))
    assert kept == ["node1/passed", "node2/failed"]


def test_a_health_check_drains_an_idle_node_and_spares_the_gpus_of_a_job(cluster, gated):
    cluster.update("node4", "State=DRAIN", "Reason=new fan")
    cluster.ask("sbatch", "--nodelist=node1", "--gpus=1", "-o/dev/null", "--wrap=sleep 300")
    wait_until(lambda: cluster.ask("squeue", "--noheader", "--states=running"))
    program = f"HealthCheckProgram={gated.folder}/gate-healthcheck.sh"
    gated.configure(program, "HealthCheckInterval=1")
    wait_until(lambda: all(gated.log(f"node{number}") for number in (1, 2, 4)), 90)
    found = reasons(cluster)
    assert re.fullmatch(r"linkgauge: gate: node2 failed: .* \(health check\)", found.pop("node2"))
    assert found == {"node4": "new fan"}
    assert "node1 is not fully checked: nothing was measured" in gated.log("node1")[0]
    assert "2 GPUs not given and so untested" in gated.log("node1")[0]
