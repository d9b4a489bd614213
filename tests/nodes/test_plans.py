"""The real workers run every built-in plan on each kind of stand-in node, and all is well."""

import json
import re
from collections import Counter

import pytest

from tests.support.commands import ROOT, invoke
from tests.support.nodes import MACHINES, Nodes

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("plans")]  # They share their runs.

SAMPLED = ("size=32KiB", "iterations=2", "warmups=0")
SMALL = (*SAMPLED, "counters.groups=[]")
STUDY = ("gemm.m=64", "settle=0s", "duration=0.1ms", "repeats=1", "launches=1")
IN_A_NODE = {
    "contention": (*SMALL, *STUDY),
    "gate": (*SMALL, *STUDY, "run.output=summary", "run.deadline=null"),
    "healthcheck": SMALL,
    "node": (*SMALL, *STUDY),
    "nvbandwidth": (*SMALL, "duration=null", "loads=16"),
    "p2p": (*SMALL, "threads=1"),
    "pointer_chase": (*SMALL, "loads=16"),
    "quick": (*SAMPLED, *STUDY),
    "scaling": (*SMALL, "max_blocks=2"),
    "schmoo": (*SMALL, "max_blocks=2"),
    "sweep": (*SMALL, "max_steps=20", "order=random"),
}
BETWEEN_NODES = {
    "acceptance": (*SMALL, *STUDY),
    "collectives": SMALL,
    "contention-cluster": (*SMALL, *STUDY),
    "fabric": SMALL,
    "soak": (*SMALL, "gemm.m=64", "duration=0.1ms", "memory=gpu", "--gpus=0"),
    "survey": SMALL,
}
HOSTS = {"hgx-h100": 2, "gb200": 3, "gh200": 3, "pcie-box": 2, "mi300x": 2}
RANKS_OF_A_NODE = {"gb200": 2, "pcie-box": 2}
LONG_PLANS = {"gate": 2, "node": 3, "nvbandwidth": 3, "contention-cluster": 2, "acceptance": 2}
"""To save time, these plans get only so many of a node's GPUs, which include the last."""


def run_each(nodes, plans):
    last = len(nodes.hosts[0]["gpus"]) - 1
    plans = dict(plans)
    for plan in plans.keys() & LONG_PLANS.keys() if last else ():
        chosen = [*range(LONG_PLANS[plan] - 1), last]
        plans[plan] += (f"--gpus={','.join(map(str, chosen))}",)
    return nodes, nodes.run_each(plans)


@pytest.fixture(scope="module", params=MACHINES)
def machine(request):
    return request.param


@pytest.fixture(scope="module")
def in_a_node(machine, tmp_path_factory):
    nodes = Nodes(tmp_path_factory.mktemp(machine), machine, 1, RANKS_OF_A_NODE.get(machine, 1))
    return run_each(nodes, IN_A_NODE)


@pytest.fixture(scope="module")
def between_nodes(machine, tmp_path_factory):
    nodes = Nodes(tmp_path_factory.mktemp(machine), machine, HOSTS[machine])
    for gpu in nodes.hosts[-1]["gpus"] if machine == "gb200" else ():
        gpu["fabric"]["cluster"] = 2  # the last host is in another rack
    return run_each(nodes, BETWEEN_NODES)


def test_no_built_in_plan_is_left_out():
    on_their_own = {"transformer", "decoding", "congestion"}  # They need PyTorch, or more hosts.
    assert {*IN_A_NODE, *BETWEEN_NODES, *on_their_own} == {
        path.stem for path in ROOT.glob("plans/*.yaml")
    }


def check_all_is_well(nodes, plan, run):
    """Every op ran at the rate of its link, or was skipped for what the node really lacks."""
    if plan == "acceptance" and run.code == 1:
        # The stand-in's ping-pongs take real time, and far more if their two ranks share a core.
        found = json.loads(invoke("check", run.directory, "--json").stdout)["findings"]
        assert {(each["test"], each["symptom"]) for each in found} == {("latency", "slow")}
    else:
        assert "no finding" in run.expect(0).stdout
    gpu, rows = nodes.gpu(0, 0), run.rows()
    lacks = (
        ["needs two GPUs", "CPU threads cannot reach"] if len(nodes.hosts[0]["gpus"]) < 2 else []
    )
    lacks += [] if "peer_rate" in gpu else ["has no peer access"]
    for row in rows:
        assert row["status"] == "ok" or any(lack in row["reason"] for lack in lacks), row["reason"]
    assert run.rows(status="ok")
    rates = {"peer": gpu.get("peer_rate"), "ipc": gpu.get("peer_rate"), "host": gpu["host_rate"]}
    rates["staged"] = gpu["host_rate"] / 2  # in one piece, its halves take turns
    for row in run.rows(status="ok", op="transfer", blocks=None) if plan != "sweep" else ():
        if (rate := rates.get(row["path"])) and row["role"] != "background":
            assert row["gb_per_s"] == pytest.approx(rate, rel=0.02), row["description"]


@pytest.mark.parametrize("plan", IN_A_NODE)
def test_a_plan_for_one_node(in_a_node, plan):
    nodes, runs = in_a_node
    check_all_is_well(nodes, plan, runs[plan])


@pytest.mark.parametrize("plan", BETWEEN_NODES)
def test_a_plan_for_a_cluster(between_nodes, plan):
    nodes, runs = between_nodes
    check_all_is_well(nodes, plan, runs[plan])
    assert {row["src_host"] for row in runs[plan].rows(path="nccl")} == {
        host["name"] for host in nodes.hosts
    }


def test_acceptance_gives_the_rate_of_its_gemms_in_the_headline(between_nodes):
    assert re.search(r"^gemm +GEMM .*FLOP/s", between_nodes[1]["acceptance"].stdout, re.MULTILINE)


def test_healthcheck_judged_every_link(in_a_node):
    assert "not judged" not in in_a_node[1]["healthcheck"].stdout


def test_the_libraries_refused_nothing(in_a_node, between_nodes):
    assert in_a_node[0].noted("refusals") + between_nodes[0].noted("refusals") == []


def test_host_memory_is_that_of_cpus_and_expanders_and_never_a_gpus(machine, in_a_node):
    devices = in_a_node[1]["p2p"].rows("devices")
    found = {row["numa_node"] for row in devices if "C" in row["device"]}
    assert found == set(MACHINES[machine]["numa"])


def test_each_pair_of_gpus_takes_the_path_that_the_node_has(machine, in_a_node):
    rows = in_a_node[1]["p2p"].rows(status="ok")
    ends = [(row["src_device"], row["dst_device"], row["path"]) for row in rows]
    paths = {(src, dst): path for src, dst, path in ends if "C" not in src + dst and src != dst}
    assert (
        Counter(paths.values())
        == {
            "hgx-h100": {"peer": 56},
            "gb200": {"peer": 4, "ipc": 8},
            "gh200": {},
            "pcie-box": {"staged": 12},
            "mi300x": {"peer": 56},
        }[machine]
    )


def test_a_survey_records_the_network_that_nccl_chose(machine, between_nodes):
    over_nics = {
        "gh200": ("IB", "mlx5_{}", True, 24),
        "pcie-box": ("Socket", "lo", False, 2.5),
    }.get(machine, ("IB", "mlx5_{}", True, 48))
    for row in between_nodes[1]["survey"].rows(path="nccl"):
        is_in_a_rack = machine == "gb200" and "node3" not in (row["src_host"], row["dst_host"])
        network, nic, gpudirect, rate = ("MNNVL", None, None, 592) if is_in_a_rack else over_nics
        assert (row["network"], row["gpudirect"]) == (network, gpudirect)
        assert row["src_nics"] == row["dst_nics"] == ([nic.format(row["rail"])] if nic else [])
        assert (row["channels"], row["gb_per_s"]) == (8, pytest.approx(rate, rel=0.02))
