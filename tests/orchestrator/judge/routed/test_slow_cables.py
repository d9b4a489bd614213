"""Slow cables and switches of simulated fabrics are named, and the faults are the truth."""

import pytest

from linkgauge.orchestrator.fabric.files import read_topology
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import open_results
from tests.support.simulator import (
    Pods,
    Racks,
    SimulatedCluster,
    SlowCable,
    SlowNic,
    SlowSwitch,
    cabling_plan,
    run_test,
    survey,
)
from tests.support.simulator.fabric_cases import fabric_case
from tests.support.topologies import FAULTY

NIC_GB_PER_S = 24.0
CABLE = SlowCable("leaf2a--spine2", 0.8)
COVER_AND_RING = (
    "{pattern: survey, peers: cover, size: 16MiB, warmups: 1, iterations: 5},"
    "{pattern: ring, nics: auto, size: 16MiB, iterations: 50}"
)


def three_racks(*faults, size=2, oversubscription=1, routing="traced"):
    racks = Racks(size, oversubscription, spines=2, routing=routing)
    return SimulatedCluster(3 * size, 2, racks, faults=faults)


def told(run):
    return sorted((each.kind, *each.components) for each in run.verdict.findings)


@pytest.mark.parametrize(("routing", "peers"), [("traced", "all"), ("static", "cover")])
def test_a_slow_uplink_is_one_finding_with_its_rate_and_blames_no_host(tmp_path, routing, peers):
    run = survey(tmp_path, three_racks(CABLE, routing=routing), f"peers={peers}")
    (finding,) = run.verdict.findings
    assert run.names_exactly_the_faults
    assert (finding.kind, finding.symptom, run.verdict.bad_hosts) == ("cable", "slow", [])
    expected = (0.8 * NIC_GB_PER_S, NIC_GB_PER_S)
    assert (finding.measured, finding.expected) == pytest.approx(expected, rel=0.04)
    counts = {sort: (len(own.cleared), own.total) for sort, own in run.verdict.coverage.items()}
    assert counts == {"gpu": (0, 0), "nic": (12, 12), "cable": (11, 12), "switch": (8, 8)}


def test_a_cable_that_is_slow_one_way_says_which(tmp_path):
    cluster = three_racks(SlowCable("leaf2a--spine2", 0.5, "down"))
    (finding,) = survey(tmp_path, cluster, files=[cabling_plan]).verdict.findings
    assert finding.components == ("leaf2a:swp4--spine2:swp3",)
    assert "from spine2 to leaf2a" in finding.message


def test_oversubscribed_uplinks_are_a_figure_and_no_finding(tmp_path):
    verdict = survey(tmp_path, three_racks(oversubscription=2), "peers=cover").verdict
    assert verdict.ok
    assert not any(own.untested for own in verdict.coverage.values())
    assert [each.gb_per_s for each in verdict.uplinks] == pytest.approx([24] * 6, rel=0.03)
    assert [each.oversubscription for each in verdict.uplinks] == pytest.approx([2] * 6, rel=0.03)


def test_a_cable_that_still_carries_more_than_its_share_of_the_nics_is_found(tmp_path):
    """An uplink carries four NICs, and gets two when all send. At 70% it carries 2.8."""
    cluster = three_racks(SlowCable("leaf2a--spine2", 0.7), size=4, oversubscription=0.5)
    (finding,) = survey(tmp_path, cluster, "peers=cover").verdict.findings
    assert finding.components == ("leaf2a--spine2",)
    assert finding.measured == pytest.approx(2.8 * NIC_GB_PER_S, rel=0.04)


@pytest.mark.parametrize(
    ("faults", "expected", "bad_hosts"),
    [
        ([SlowSwitch("leaf2a", 0.7)], [("switch", "leaf2a")], []),
        ([SlowSwitch("leaf2a", 0.7, only_uplinks=True)], [("switch", "leaf2a")], []),
        (
            [SlowNic(2, 0, 0.7), SlowNic(3, 0, 0.7)],
            [("nic", "node2:fab0"), ("nic", "node3:fab0")],
            ["node2", "node3"],
        ),
    ],
)
def test_a_slow_leaf_is_told_from_its_slow_nics(tmp_path, faults, expected, bad_hosts):
    run = survey(tmp_path, three_racks(*faults))
    assert (told(run), run.verdict.bad_hosts) == (expected, bad_hosts)


def test_a_slow_nic_is_named_behind_uplinks_that_are_slower_still(tmp_path):
    run = survey(tmp_path, three_racks(SlowNic(2, 0, 0.8), oversubscription=2))
    assert (told(run), run.verdict.bad_hosts) == ([("nic", "node2:fab0")], ["node2"])
    assert "node3:fab0" in run.verdict.coverage["nic"].cleared


def test_three_faults_on_three_tiers_are_three_findings(tmp_path):
    racks = Racks(4, spines=4, pods=Pods(2), routing="traced")
    faults = [CABLE, SlowNic(9, 1, 0.8), SlowSwitch("spine3", 0.7)]
    run = survey(tmp_path, SimulatedCluster(24, 2, racks, faults=faults), "peers=cover")
    assert told(run) == [("cable", "leaf2a--spine2"), ("nic", "node9:fab1"), ("switch", "spine3")]


def test_cables_that_no_flow_can_part_are_named_together(tmp_path):
    racks = Racks(3, 1.5, spines=2, routing="traced")
    run = survey(tmp_path, SimulatedCluster(6, 1, racks, faults=[CABLE]))
    assert told(run) == [("cable", "leaf1a--spine2", "leaf2a--spine2")]


def test_without_probes_a_mildly_slow_cable_is_neither_named_nor_cleared(tmp_path):
    cluster = three_racks(SlowCable("leaf2a--spine2", 0.87))
    verdict = survey(tmp_path, cluster, "peers=cover", "retests=0").verdict
    assert verdict.ok
    assert "leaf2a--spine2" in verdict.coverage["cable"].untested
    assert any("not beyond doubt" in n.message and "leaf2a" in n.message for n in verdict.notes)


@pytest.mark.parametrize("routing", ["adaptive", "hidden"])
def test_unknown_routes_narrow_a_fault_down_to_a_leafs_uplinks(tmp_path, routing):
    cluster = three_racks(SlowCable("leaf2a--spine2", 0.5), routing=routing)
    run = survey(tmp_path, cluster, "peers=cover", files=[cabling_plan])
    (finding,) = run.verdict.findings
    assert [name.split(":")[0] for name in finding.components] == ["leaf2a", "leaf2a"]
    assert (run.verdict.bad_hosts, run.verdict.coverage["cable"].cleared) == ([], ())


@pytest.mark.parametrize(("faults", "bad_hosts"), [([], []), ([SlowNic(6, 0, 0.6)], ["node6"])])
def test_a_limit_that_is_missed_behind_a_slow_leaf_blames_no_host(tmp_path, faults, bad_hosts):
    racks = Racks(2, spines=2, routing="traced")
    cluster = SimulatedCluster(8, 1, racks, faults=[SlowSwitch("leaf2a", 0.6), *faults])
    verdict = survey(tmp_path, cluster, "peers=cover", "expect.min_gb_per_s=20").verdict
    (missed,) = (finding for finding in verdict.findings if finding.kind == "limit")
    assert "crossed a slow cable or switch" in missed.message
    assert verdict.bad_hosts == bad_hosts


def test_a_ring_over_a_slow_cable_adds_no_finding_of_its_own(tmp_path):
    cluster = SimulatedCluster(
        8, 2, Racks(2, spines=2, routing="traced"), faults=[SlowCable("leaf2a--spine2", 0.6)]
    )
    (finding,) = run_test(tmp_path, cluster, COVER_AND_RING).verdict.findings
    assert finding.components == ("leaf2a--spine2",)
    assert "Also, ring: the link" in finding.message


@pytest.mark.parametrize(("hosts", "shuffle"), [(16, 1), (8, 3)])
def test_collisions_in_a_ring_raise_no_doubt_about_what_a_cover_has_cleared(
    tmp_path, hosts, shuffle
):
    cluster = SimulatedCluster(hosts, 1, Racks(4, 2, spines=2, shuffle=shuffle, routing="traced"))
    verdict = run_test(tmp_path, cluster, COVER_AND_RING).verdict
    assert verdict.ok
    assert verdict.notes
    assert all("as when they collide" in note.message for note in verdict.notes)


def test_nics_behind_a_slow_leaf_are_not_held_to_their_rating(tmp_path):
    """TCP is trusted to fill a NIC of 10 Gbit/s."""
    racks, faults = Racks(2, spines=2, routing="traced"), [SlowSwitch("leaf2a", 0.4)]
    run = survey(tmp_path, SimulatedCluster(8, 1, racks, faults=faults, gbit_per_s=10))
    assert (told(run), run.verdict.bad_hosts) == ([("switch", "leaf2a")], [])
    assert not any("peers: cover" in note.message for note in run.verdict.notes)


def test_a_traced_network_is_judged_beside_a_discovered_one(tmp_path):
    """The file has the InfiniBand NICs of the same hosts, with a cable that trained narrow."""
    survey(tmp_path / "run", three_racks(CABLE))
    text = (FAULTY / "ibnetdiscover.txt").read_text()
    (tmp_path / "ib.txt").write_text(text.replace("leaf", "ib-leaf").replace("spine", "ib-spine"))
    verdict = check(open_results(tmp_path / "run", read_topology([str(tmp_path / "ib.txt")])))
    found = {(each.symptom, *each.components) for each in verdict.findings}
    assert {("slow", "leaf2a--spine2"), ("below_rating", "ib-leaf2a:5--ib-spine1:5")} <= found


def test_a_slow_switch_has_the_rate_of_the_ports_that_held_its_flows_back(tmp_path):
    """The seed's spine17 keeps 27%, and some of its cables never get that much."""
    findings = fabric_case(5287).run(tmp_path).verdict.findings
    (finding,) = (each for each in findings if each.components == ("spine17",))
    assert finding.measured / finding.expected == pytest.approx(0.27, abs=0.02)


SEEDS = {
    "a leaf whose two slow NICs cannot fill its uplinks": 5048,
    "a slow leaf that is one of only two": 5290,
    "parallel cables to a single core, without DNS": 5005,
    "a cable that only a flow between rails can reach": 5291,
    "a healthy cable that leads only to a dead spine": 5421,
    "two slow uplinks of a leaf whose others are used only one way": 6515,
    "two cables of a spine that are slow in opposite directions": 6506,
    "a healthy pod that is half empty": 105011,
    "a healthy host alone behind narrow, hidden uplinks": 105116,
    "a healthy NIC alone behind narrow uplinks, with delays": 105125,
}


@pytest.mark.parametrize("seed", SEEDS.values(), ids=SEEDS)
def test_exactly_the_faults_of_an_awkward_fabric_are_named(tmp_path, seed):
    run = fabric_case(seed).run(tmp_path)
    assert run.names_exactly_the_faults
    assert not run.wrongly_excluded
