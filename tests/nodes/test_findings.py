"""A fault in a stand-in node goes through the real workers, and comes out as the right finding."""

import json
import re

import pytest

from tests.support.commands import invoke
from tests.support.nodes import Nodes

pytestmark = pytest.mark.slow

SMALL = ("size=32KiB", "iterations=2", "warmups=0", "counters.groups=[]")


def verdict(run):
    return json.loads(invoke("check", run.directory, "--json").stdout)


def findings(run):
    return sorted((each["kind"], *each["components"]) for each in verdict(run)["findings"])


def with_gpus(count, nodes):
    for host in nodes.hosts:
        del host["gpus"][count:]
    return nodes


def healthcheck(nodes):
    """Return the lines of its findings."""
    run = nodes.run_each({"healthcheck": SMALL})["healthcheck"].expect(1)
    assert "--exclude=node1" in run.stdout
    return re.findall(r"(?m)^- (.*)", run.stdout)


def test_healthcheck_needs_no_table_to_name_slow_and_missing_links(tmp_path):
    nodes = Nodes(tmp_path, "hgx-h100")
    nodes.gpu(0, 2)["host_rate"] = 6
    nodes.gpu(0, 4)["peer_rate"] = 3
    nodes.gpu(0, 6)["nvlink"]["up"] = 17
    found = healthcheck(nodes)
    assert {re.search(r"R0G\d", line)[0] for line in found} == {"R0G2", "R0G4", "R0G6"}, found
    assert any("R0G2" in line and "63 GB/s of PCIe" in line for line in found)
    assert any("R0G6" in line and "17 of 18" in line for line in found)


@pytest.mark.parametrize(
    ("machine", "link", "rate"), [("gb200", "peer", 3), ("pcie-box", "host", 6)]
)
def test_healthcheck_fails_a_node_that_is_slow_throughout(tmp_path, machine, link, rate):
    nodes = Nodes(tmp_path, machine)
    for gpu in nodes.hosts[0]["gpus"]:
        gpu[f"{link}_rate"] = rate
    assert any(f"missed {link}_gb_per_s" in line for line in healthcheck(nodes))


def test_healthcheck_holds_grace_to_its_c2c_links_and_not_to_pcie(tmp_path):
    nodes = Nodes(tmp_path, "gh200")
    nodes.gpu(0, 0)["host_rate"] = 55
    run = nodes.run("healthcheck", *SMALL, "size=64MiB").expect(1)
    assert {kind for kind, *_ in findings(run)} == {"limit"}
    assert "C2C" in run.stdout


def test_sockets_beside_rdma_are_a_finding(tmp_path):
    nodes = with_gpus(2, Nodes(tmp_path, "hgx-h100", hosts=2))
    for host in nodes.hosts:
        host["lacks_libibverbs"] = True
    run = nodes.run("survey", *SMALL).expect(1)
    ways = {(row["path"], row["network"], row["gpudirect"]) for row in run.rows()}
    assert ways == {("nccl", "Socket", False), ("rdma", "IB", None)}
    assert [kind for kind, *_ in findings(run)] == ["fallback"]


def test_a_host_without_gpudirect_is_named(tmp_path):
    nodes = with_gpus(1, Nodes(tmp_path, "hgx-h100", hosts=4))
    nodes.hosts[2]["lacks_gpudirect"] = True
    run = nodes.run("survey", *SMALL, "transport=nccl").expect(1)
    for row in run.rows():
        assert row["gpudirect"] == ("node3" not in (row["src_host"], row["dst_host"]))
    assert "fallback" in [kind for kind, *_ in findings(run)]
    assert verdict(run)["bad_hosts"] == ["node3"]


def test_a_failed_connection_gives_nccls_own_message(tmp_path):
    nodes = Nodes(tmp_path, "gh200", hosts=2)
    warning = "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
    for host in nodes.hosts:
        host |= {"nccl_warning": warning, "may_lock_any_memory": False}
    limited = ["sh", "-c", 'ulimit -l 64 && exec "$@"', "-"]
    run = nodes.run("tests: [ring]", *SMALL, launcher=limited).expect(1)
    reason = run.rows(status="failed")[0]["reason"]
    assert warning in reason
    assert "memlock limit is 64 KiB" in reason


@pytest.mark.parametrize("slow_host", [None, "node2"])
def test_a_small_nvlink_domain_is_healthy_and_a_slow_host_in_a_large_one_is_not(
    tmp_path, slow_host
):
    nodes = with_gpus(1, Nodes(tmp_path, "gb200", hosts=6))
    for number, host in enumerate(nodes.hosts):
        host["gpus"][0]["fabric"]["clique"] = 1 if number < 4 else 2
        host["gpus"][0]["peer_rate"] /= 2 if host["name"] == slow_host else 1
    run = nodes.run("survey", *SMALL, "transport=nccl").expect(1 if slow_host else 0)
    for row in run.rows():
        is_inside = (row["src_host"] < "node5") == (row["dst_host"] < "node5")
        assert row["network"] == ("MNNVL" if is_inside else "IB")
    assert verdict(run)["bad_hosts"] == ([slow_host] if slow_host else [])


def rises(run):
    """Return by how much each series of counters rose, by its host, device, link and metric."""
    series = {}
    for row in sorted(run.rows("counters"), key=lambda row: row["time_ns"]):
        key = (row["host"], row["device"], row["link"], row["metric"])
        if row["value"] is not None:  # A load has none if two samples come close together.
            series.setdefault(key, []).append(row["value"])
    return {key: values[-1] - values[0] for key, values in series.items()}


def test_blackwells_link_errors_are_sampled(tmp_path):
    nodes = with_gpus(2, Nodes(tmp_path, "gb200"))
    errors = {"NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS": 50, "C2C_LINK_ERROR_REPLAY": 50}
    nodes.gpu(0, 1)["errors_per_s"] = errors
    run = nodes.run("tests: [{pattern: all_to_all, size: 32KiB, duration: 1.5s}]")
    assert {key for key, rise in rises(run).items() if rise and key[3].endswith("_errors")} == {
        ("node1", "R0G1", "0", "nvlink_failed_recovery_errors"),
        ("node1", "R0G1", "0", "c2c_replay_errors"),
    }


@pytest.mark.real_time
def test_efa_is_named_and_its_bytes_are_counted(tmp_path):
    nodes = with_gpus(1, Nodes(tmp_path, "hgx-h100", hosts=2, slowdown=100))
    for host in nodes.hosts:
        host["has_ofi_plugin"] = True
        host["nics"] = [host["nics"][0] | {"driver": "efa", "name": "rdmap79s0"}]
    plan = "tests: [{pattern: transfers, transfers: R0G0->R0G0->R1G0, size: 1MiB, iterations: 200}]"
    run = nodes.run(plan, "counters.groups=[net]").expect(0)
    (row,) = run.rows()
    assert (row["network"], row["src_nics"]) == ("Libfabric/efa", ["rdmap79s0"])
    risen = rises(run)
    for host, metric in (("node1", "ib_tx_bytes"), ("node2", "ib_rx_bytes")):
        # Samples may miss the ends of the step, and its warm-ups are counted too.
        assert 100 <= risen[host, None, "rdmap79s0:1", metric] / 2**20 <= 220


@pytest.mark.parametrize(
    ("machine", "facts"),
    [
        ("gb200", ["NVIDIA GB200", "mlx5_3"]),
        ("mi300x", ["MI300X", "XGMI"]),
        ("pcie-box", ["peer access: none"]),
    ],
)
def test_doctor_describes_the_node(tmp_path, machine, facts):
    output = Nodes(tmp_path, machine).command("doctor").expect(0).stdout
    assert [fact for fact in facts if fact not in output] == []


def test_a_slow_port_and_a_dead_one_are_named_and_a_spare_one_is_not(tmp_path):
    nodes = with_gpus(2, Nodes(tmp_path, "hgx-h100", hosts=3))
    for host in nodes.hosts:
        del host["nics"][2:]
    nodes.hosts[1]["nics"][0]["gbit_per_s"] = 200
    nodes.hosts[2]["nics"][1]["is_active"] = False
    found = verdict(nodes.run("survey", *SMALL))["findings"]
    assert sorted((each["symptom"], *each["components"]) for each in found) == [
        ("below_rating", "node2:mlx5_0"),
        ("down", "node3:mlx5_1"),
    ]
