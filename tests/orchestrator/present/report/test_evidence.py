"""Views name a faulty component by itself, and give what its vendor would ask for."""

import re
from dataclasses import replace

import numpy as np
import pytest

import linkgauge
from linkgauge.orchestrator.driver.manifest import device_rows, nic_rows
from linkgauge.orchestrator.judge.findings import Coverage, Finding
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.present.faults import Faults
from linkgauge.orchestrator.present.report.evidence import evidence_items
from linkgauge.orchestrator.present.report.nics import nic_items
from linkgauge.orchestrator.present.tables import rails
from linkgauge.orchestrator.results.query import DeviceIndex, Results
from tests.support.clusters import inventory, with_nics
from tests.support.reports import WrittenReport, charts_of, sections_of, simulated
from tests.support.simulator import DownNic, Noise, SimulatedCluster, SlowNic, run_test, survey
from tests.support.stored import link, nodes, ns, op, printed, samples, shown, store
from tests.support.wirings import MI250X_LINKS, mi250x

MODEL = "<b>ConnectX-7</b>"


class DescribedCluster(SimulatedCluster):
    """Its healthy NICs carry 24 GB/s, and each has a GUID that ends in its host and rail."""

    def inventories(self):
        facts = {"model": MODEL, "driver": "mlx5_core", "firmware": "28.39.1002"}

        def described(number, host):
            nics = (
                replace(nic, hardware_address=f"0xa088c2:{number}:{rail}", **facts)
                for rail, nic in enumerate(host.nics)
            )
            return replace(host, nics=tuple(nics))

        return [described(*each) for each in enumerate(super().inventories())]


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    faults = [SlowNic(2, 1, 0.5), DownNic(4, 2)]
    cluster = DescribedCluster(6, nics=3, noise=Noise(0), faults=faults)
    return survey(tmp_path_factory.mktemp("run"), cluster)


def test_the_report_leads_with_the_nic_its_partners_and_its_class(surveyed):
    report = WrittenReport(surveyed.results)
    assert list(report.text)[:2] == ["verdict", "evidence"]
    assert "Coverage: 16 of 18 NICs cleared, 2 faulty." in report.text["verdict"]
    evidence = report.text["evidence"]
    for facts in (
        f"node2:fab1|model|{MODEL}|GUID or MAC|0xa088c2:2:1|",
        "driver|mlx5_core|firmware|28.39.1002|link|200 Gbit/s|",
        "symptom|slow|measured|12.0 GB/s|expected|24.0 GB/s|",
        "across it|10 measurements: 12.0 GB/s",
        "its class, without faults|20 measurements: 24.0 GB/s",
        "node4:fab2: down|",
        "10 of 10 skipped",
    ):
        assert facts in evidence
    assert re.search(r"retests\|\d+ measurements: 12.0 GB/s", evidence)
    assert re.search(r"\|node0:fab1\|12.0 GB/s\|12.0 GB/s\|[^|]+\|24.0 GB/s\|", evidence)
    assert re.findall(r"0xa088c2:(\d:\d)", evidence) in (["2:1", "4:2"], ["4:2", "2:1"])
    assert re.search(r"cleared\|16\|fab0, fab1, fab2\|node\[0-5\]", report.text["nics"])
    assert "b" not in report.tags


def test_only_the_faulty_nics_are_dark_or_marked(surveyed):
    charts = charts_of(surveyed.results)
    by_rail = charts["survey: by rail"]
    expected = np.full((6, 3), 24.0)
    expected[2, 1], expected[4, 2] = 12, np.nan
    np.testing.assert_allclose(by_rail.values, expected, 1e-2)
    assert sorted(by_rail.outlined) == [(2, 1), (4, 2)]
    assert list(charts) == ["survey: by rail", "survey: fab1", "survey: fab2"]
    for side in (charts["survey: fab1"].down, charts["survey: fab1"].across):
        assert [side.names[position] for position in side.suspects] == ["node2:fab1"]


def test_the_terminal_names_the_nic_and_a_dead_rail_hides_no_other(surveyed, monkeypatch):
    lines = shown(surveyed.run, surveyed.verdict)
    assert {"node2 24.0 *12.0 24.0", "node4 24.0 24.0 *skipped"} <= set(lines)
    assert "node4 24.0 24.0 12.0 24.0 . 24.0" in lines
    assert any(re.search(r"slowest 12.0 GB/s .* \(at fault: node2:fab1\)", line) for line in lines)
    assert sum(" tcp 16 MiB " in line for line in lines) <= 10
    monkeypatch.setattr(rails, "_MAX_HOSTS", 5)
    lines = shown(surveyed.run, surveyed.verdict)
    assert "fab1 6 of 6 24.0 GB/s node2:fab1 12.0 GB/s node2:fab1" in lines


def test_the_python_api_has_the_coverage(surveyed):
    verdict = linkgauge.load(surveyed.run.directory).verdict
    assert verdict.coverage["nic"] == {"total": 18, "tested": 18, "cleared": 16, "faulty": 2}
    assert verdict.untested == ()
    assert len({verdict, verdict}) == 1


def test_the_neighbours_of_a_slow_nic_in_a_ring_stay_bright(tmp_path):
    cluster = SimulatedCluster(8, nics=2, noise=Noise(0), faults=[SlowNic(3, 1, 0.5)])
    results = run_test(tmp_path, cluster, "{pattern: ring, nics: all}").results
    assert np.argwhere(charts_of(results)["ring: by rail"].values < 20).tolist() == [[3, 1]]


def test_a_link_between_gpus_is_shown_beside_links_of_its_own_width(tmp_path):
    def rate(op, alone):
        ends = op.src.index, op.dst.index
        return 36 * (1 if set(ends) == {4, 5} else MI250X_LINKS.get(ends, 1))

    results = simulated(tmp_path, "all_to_all", [mi250x()], rate)
    (folded,) = sections_of(results)["evidence"]
    lines = printed(folded.items)
    assert {"UUID GPU-4 GPU-5", "PCI address 0000:04:00.0 0000:05:00.0"} <= set(lines)
    assert "its class, without faults 6 measurements: 144 GB/s, median 144 GB/s" in lines


def test_the_evidence_says_when_and_has_only_the_components_own_counters(tmp_path):
    counters = samples("pcie_replays", {0: 5, 50: 905}, "R0G1")
    counters += samples("pcie_replays", {0: 0, 50: 7}, "R0G0")
    results = Results(store(tmp_path, [op("R0G1->R0G1->R0C0")], counters))
    when = {"start_ns": ns(2000), "end_ns": ns(8700)}
    finding = Finding(kind="gpu", symptom="errors", message="", components=("a:G1",), **when)
    (folded,) = evidence_items(results, Faults([finding], results))
    lines = printed(folded.items)
    assert "counters that rose pcie_replays by 900 on a R0G1" in lines
    assert "when 2026-09-21 14:13:22 to 14:13:29 UTC" in lines


def test_the_evidence_of_loss_on_receiving_has_what_the_partners_resent(tmp_path):
    ops = [
        link("R0C0", "R1C0", 1.0, sent_segments=5000, resent_segments=50),
        link("R1C0", "R0C0", 1.0, sent_segments=4000, resent_segments=0),
    ]
    results = Results(store(tmp_path, ops, devices=nodes(2)))
    own = {"symptom": "loss", "direction": "receive", "components": ("node1",)}
    finding = Finding(kind="direction", message="", hosts=("node1",), **own)
    (folded,) = evidence_items(results, Faults([finding], results))
    counts = "0 of the 4,000 that it sent; 50 of the 5,000 that were sent to it"
    assert f"resent segments {counts}" in printed(folded.items)


def test_the_table_of_nics_stays_small_and_lists_the_odd_ones():
    hosts = [with_nics(inventory(f"node{n}"), n, 8, firmware="2") for n in range(512)]
    hosts[77] = replace(
        hosts[77], nics=(replace(hosts[77].nics[0], firmware="1"), *hosts[77].nics[1:])
    )
    cluster = assign(hosts, None)
    devices = DeviceIndex(device_rows(cluster), nic_rows(cluster))
    odd = ("node5:fab3", "node9:fab1")
    cleared = tuple(end.name for end in devices.ends if end.is_nic and end.name not in odd)
    groups, _, listed = nic_items(devices, Coverage(cleared, odd[:1], odd[1:]))
    counts = [("faulty", "1"), ("untested", "1"), ("cleared", "4,093"), ("cleared", "1")]
    assert [tuple(line[:2]) for line in groups.lines] == counts
    assert [line[0] for line in listed.lines] == [*odd, "node77:fab0"]


def test_a_large_count_of_errors_is_written_in_full(tmp_path):
    results = Results(store(tmp_path, [link("R0C0", "R1C0", 1)], devices=nodes(2)))
    found = Finding(kind="host", message="", components=("node0",), measured=123456, unit="errors")
    assert "measured 123456 errors" in printed(
        next(evidence_items(results, Faults([found], results))).items
    )
