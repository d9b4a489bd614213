"""Without a table, `healthcheck` holds simulated GPUs to what their links should carry."""

from dataclasses import replace

import polars as pl
import pytest

from linkgauge.orchestrator.driver.manifest import device_rows, nic_rows
from linkgauge.orchestrator.judge.check.hardware import gpus
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.model.link_limits import Flow, Wiring, peer_capacities
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.results.query import DeviceIndex, Results
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.workers.protocol.inventory import GpuLinks
from tests.support import wirings
from tests.support.clusters import inventory
from tests.support.commands import GIB
from tests.support.simulated import simulate
from tests.support.wirings import address, changed, down, hgx_h100, meshed, switched, wired

GEN4, GEN5 = (16, 16, 16), (32, 16, 16)


def verdict_of(tmp_path, node, host=52, peer=48, keys="", both_ways=None):
    """A rate is a number, or a function of the op."""

    def rate(op, alone):
        own = peer if op.mode == "copy" else both_ways if op.blocks and both_ways else host
        return own(op) if callable(own) else own

    return simulate(tmp_path / "run", f"{{pattern: healthcheck, {keys}}}", [node], rate)[1]


def limits(verdict):
    return [finding for finding in verdict.findings if finding.kind == "limit"]


def shared_with_six_forwarded(op):
    return 36 * wirings.MI250X_LINKS.get((op.src.index, op.dst.index), 1) / 7


# The rates are one way, each of two ways, and to each peer. See docs/healthcheck.md.
HEALTHY = {
    "A100": (switched("NVIDIA A100-SXM4-40GB", GEN4, 12, 25), 25.1, 18.4, 189 / 7),
    "H100": (hgx_h100(), 35, 30.5, 0.71 * 478 / 7),
    "B200": (switched("NVIDIA B200", GEN5, 18, 53.125), 35, 30.5, 673 / 7),
    "GH200": (wirings.quad_gh200(), 290, 170, 0.71 * 159),
    "GB200": (wirings.gb200(), 193, 162, 673 / 3),
    "MI250X": (wirings.mi250x(), 25, 18, shared_with_six_forwarded),
    "MI300X": (meshed("AMD Instinct MI300X", GEN5, "xgmi", 1, 64, 8), 48, 48, 45),
    "PCIe": (wired("NVIDIA RTX A6000", 4, GEN4), 25, 18, 21.8 / 4),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_machine_passes_with_every_link_judged(tmp_path, name):
    node, host, both_ways, peer = HEALTHY[name]
    verdict, count = verdict_of(tmp_path, node, host, peer, both_ways=both_ways), len(node.gpus)
    assert (verdict.findings, verdict.notes) == ([], [])
    assert verdict.compared >= 3 * count + count * (count - 1)


def test_one_slow_host_link_is_named_with_the_basis_of_its_limit(tmp_path):
    verdict = verdict_of(tmp_path, hgx_h100(), lambda op: 6 if op.device.index == 2 else 52)
    assert [finding.message for finding in verdict.findings] == [
        "healthcheck: GPU R0G2 of node1, from and to host memory, missed host_gb_per_s: 6 GB/s "
        "against 31.51 GB/s expected, which is 50% of the 63 GB/s of PCIe at 32 GT/s x16.",
        "healthcheck: GPU R0G2 of node1 missed host_both_ways_gb_per_s: 12 GB/s against 44.11 GB/s "
        "expected, which is 35% of the 126 GB/s of PCIe at 32 GT/s x16, both ways.",
    ]
    assert verdict.bad_hosts == ["node1"]


@pytest.mark.parametrize(
    ("node", "host", "peer", "expected"),
    [
        (hgx_h100(), 52, 3, 18 * 26.562 / 2 / 7),
        (hgx_h100(gpus=2), 52, 50, 18 * 26.562 / 2),  # This is what PCIe would carry.
        (hgx_h100(gpus=2), 26, 370, 32 * 2 * 128 / 130 / 2),  # The link runs a generation lower.
        (wirings.quad_gh200(), 170, 130, 10 * 44.712 / 2),
        (wirings.quad_gh200(), 340, 60, 6 * 26.562 / 2),
        (HEALTHY["MI300X"][0], 50, 24, 0.45 * 64),
        (wired("NVIDIA L40S", 2, GEN4), 25, 3, 16 * 2 * 128 / 130 / 4),
    ],
)
def test_a_node_that_is_slow_throughout_fails(tmp_path, node, host, peer, expected):
    found = limits(verdict_of(tmp_path, node, host, peer))
    assert found
    assert [finding.expected for finding in found] == pytest.approx([expected] * len(found))


def test_a_bridged_pair_is_held_to_nvlink_and_the_other_peers_to_what_pcie_leaves():
    def links(own):
        return [GpuLinks("nvlink", 4, True, address(1 - own), 14.062)] * (own < 2)

    a, b, c, d = map(Wiring.of, wired("NVIDIA RTX A6000", 4, GEN4, links).gpus)
    pairs = [(a, b), (a, c), (a, d), (b, c), (b, d), (c, d)]
    for is_staged, sharers in ((False, 4), (True, 5)):
        found = peer_capacities([Flow(*pair, is_staged) for pair in pairs])
        over_pcie = 16 * 2 * 128 / 130 / 4 / sharers
        assert [each.limit for each in found] == pytest.approx([2 * 14.062] + [over_pcie] * 5)


def test_the_table_overrides_only_the_limits_that_it_has(tmp_path):
    keys = "expect: {by_model: [{model: H100, host_gb_per_s: 5}]}"
    found = limits(verdict_of(tmp_path, hgx_h100(gpus=2), 6, 370, keys))
    assert [round(finding.expected) for finding in found] == [44, 44]


@pytest.mark.parametrize(
    ("node", "keys", "why"),
    [
        (hgx_h100(gpus=2, cache_bytes=GIB), "", "the buffers fit in a cache"),
        (hgx_h100(gpus=2), "size: 32MiB", "the size is under 64 MiB"),
        (hgx_h100(gpus=2), "blocks: 1", "the plan sets blocks"),
        (switched("NVIDIA H100", GEN5, 18, None, 2), "", "the system hides the link's speed"),
        (changed(hgx_h100(gpus=2), 1, uuid="GPU-0"), "", "one GPU stood for several"),
    ],
)
def test_what_cannot_be_judged_is_said(tmp_path, node, keys, why):
    node = changed(node, 0, peers=("GPU-0", "GPU-1"))
    verdict = verdict_of(tmp_path, node, peer=1, keys=keys)
    assert limits(verdict) == []
    assert any("peer_gb_per_s" in n.message and why in n.message for n in verdict.notes)


def test_a_node_without_a_gpu_has_one_finding(tmp_path):
    keys = "expect: {min_gb_per_s: 5, by_model: [{host_gb_per_s: 5}]}"
    verdict = verdict_of(tmp_path, inventory(), keys=keys)
    assert [finding.message for finding in verdict.findings] == ["nothing was measured."]


def test_a_run_that_did_not_record_its_links_gets_no_derived_limits(tmp_path):
    assert not verdict_of(tmp_path, hgx_h100(gpus=2), 6, 3).ok
    results = Results(open_run(tmp_path / "run"))
    nothing = pl.lit(None, results.devices.schema["links"])
    vars(results)["devices"] = results.devices.with_columns(links=nothing)
    verdict = check(results)
    assert verdict.ok
    assert verdict.notes[0].message == (
        "healthcheck: not judged on 2 GPUs of node1: by_model has no peer_gb_per_s for "
        '"NVIDIA H100 80GB HBM3".'
    )


def all_down(node, count):
    for index in range(len(node.gpus)):
        node = down(node, index, count)
    return node


def bridged(count, unused=0):
    """The first two of these cards share a bridge."""

    def links(own):
        up = [GpuLinks("nvlink", 12, True, address(1 - own), 25)] * (own < 2)
        return [*up, GpuLinks("nvlink", 12 + unused - 12 * len(up), False, None, None)]

    return wired("NVIDIA A100 80GB PCIe", count, GEN4, links)


MI300X = HEALTHY["MI300X"][0]


@pytest.mark.parametrize(
    ("nodes", "faults", "notes"),
    [
        ([down(hgx_h100(), 3)], [("node0:G3", 17, 18)], 0),
        ([down(hgx_h100(), 3, 18)], [("node0:G3", 0, 18)], 0),
        ([all_down(hgx_h100(gpus=2), 9)], [("node0:G0", 9, 18), ("node0:G1", 9, 18)], 0),
        ([hgx_h100(), down(hgx_h100(gpus=1), 0, 18)], [("node1:G0", 0, 18)], 0),
        ([down(wirings.quad_gh200(), 1)], [("node0:G1", 17, 18)], 0),
        ([changed(MI300X, 5, links=MI300X.gpus[5].links[1:])], [("node0:G5", 6, 7)], 0),
        ([wirings.mi250x(), wirings.mi250x()], [], 0),
        ([all_down(switched("NVIDIA H800", GEN5, 18, 26.562), 10)], [], 1),
        ([bridged(3)], [], 1),
        ([bridged(2, unused=6)], [], 1),
    ],
)
def test_links_that_are_down_are_a_fault_unless_a_board_may_leave_them_so(nodes, faults, notes):
    cluster = assign([replace(node, host=f"node{n}") for n, node in enumerate(nodes)], None)
    gpus.check_links(DeviceIndex(device_rows(cluster), nic_rows(cluster)), found := Judgement())
    assert [(*f.components, f.measured, f.expected) for f in found.findings] == faults
    assert len(found.notes) == notes


@pytest.mark.parametrize(
    ("cpu", "link", "bad"),
    [("older", GEN4, []), ("newer", GEN4, ["node3"]), ("older", (16, 8, 16), ["node3"])],
)
def test_an_older_generation_of_pcie_is_no_fault_beside_an_older_cpu(cpu, link, bad):
    nodes = [replace(wired("NVIDIA H100 PCIe", 1, GEN5), cpu_model="newer")] * 3
    nodes.append(replace(wired("NVIDIA H100 PCIe", 1, link), cpu_model=cpu))
    cluster = assign([replace(node, host=f"node{n}") for n, node in enumerate(nodes)], None)
    gpus.check_links(DeviceIndex(device_rows(cluster), nic_rows(cluster)), found := Judgement())
    assert found.bad_hosts == bad
