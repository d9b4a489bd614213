"""Verdicts on simulated fabrics whose flows share links. The faults are planted, and so known."""

import itertools

import numpy as np
import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.levels import top_level
from linkgauge.orchestrator.results.query import IS_RETEST, open_results
from tests.support.simulator import (
    HEAVY_TAILED,
    Noise,
    Racks,
    SimulatedCluster,
    SlowHost,
    SlowNic,
    SlowPair,
    SlowUplink,
    run_test,
    survey,
)
from tests.support.stored import link, nodes, store


def told(verdict):
    return sorted((finding.kind, *finding.components) for finding in verdict.findings)


def states(verdict):
    nics = verdict.coverage["nic"]
    return len(nics.cleared), len(nics.faulty), len(nics.untested)


def test_four_slow_nodes_of_six_are_named(tmp_path):
    cluster = SimulatedCluster(6, faults=[SlowHost(n, 0.5) for n in (0, 2, 3, 5)])
    verdict = survey(tmp_path, cluster).verdict
    assert told(verdict) == [("host", f"node{n}") for n in (0, 2, 3, 5)]
    assert (verdict.exclude, states(verdict)) == ("node[0,2-3,5]", (2, 4, 0))


def test_the_two_healthy_nics_of_a_rail_are_found_though_the_rounds_never_paired_them(tmp_path):
    slow = [SlowNic(n, 1, 0.5) for n in (1, 2, 3, 5)]
    cluster = SimulatedCluster(6, 2, Racks(2, spines=2, routing="traced"), faults=slow)
    surveyed = survey(tmp_path, cluster, "peers=cover")
    planned = surveyed.results.select("src_host", "dst_host", "rail", "condition").rows()
    assert ("node0", "node4", 1, None) not in planned
    assert told(surveyed.verdict) == [("nic", f"node{n}:fab1") for n in (1, 2, 3, 5)]


@pytest.mark.parametrize(
    ("hosts", "rails", "racks", "peers", "slow", "share", "seed"),
    [
        (4, 1, Racks(2, spines=2), "all", (1, 3), 0.85, 3),
        (4, 1, Racks(2, spines=2), "all", (1, 3), 0.5, 2),
        (6, 1, Racks(4, 2, spines=2, routing="traced"), "cover", (0, 1, 2, 5), 0.85, 0),
        (6, 2, Racks(2, spines=2, routing="traced"), "all", (1, 2, 3, 5), 0.5, 0),
    ],
    ids=["fast one way", "far from the rating", "fast in a cable's test", "below a like rail"],
)
def test_the_two_healthy_nics_of_a_rail_are_found_though_their_flows_shared_a_link(
    tmp_path, hosts, rails, racks, peers, slow, share, seed
):
    faults = [SlowNic(n, rails - 1, share) for n in slow]
    cluster = SimulatedCluster(hosts, rails, racks, faults=faults)
    verdict = survey(tmp_path, cluster, f"peers={peers}", seed=seed).verdict
    assert verdict.bad_hosts == [f"node{n}" for n in slow]
    assert len(verdict.findings) == len(slow)


def test_without_retests_a_note_names_the_nics_that_were_far_above_the_level(tmp_path):
    faults = [SlowNic(n, 0, 0.5) for n in (1, 3)]
    cluster = SimulatedCluster(4, 1, Racks(2, spines=2), faults=faults)
    (note,) = survey(tmp_path, cluster, "retests=0", seed=3).verdict.notes
    assert "most of the network of fab0 is slower than the best" in note.message
    assert ". node0:fab0, node2:fab0 reached that" in note.message
    assert {"node1:fab0", "node3:fab0"} <= {*note.doubted}


@pytest.mark.parametrize("seed", range(6))
def test_one_slow_sender_of_three_is_not_taken_for_noise(tmp_path, seed):
    cluster = SimulatedCluster(3, noise=Noise(0.05), faults=[SlowHost(2, 0.1, "send")])
    assert survey(tmp_path, cluster, seed=seed).verdict.bad_hosts == ["node2"]


@pytest.mark.parametrize("share", [0.8, 0.5])
@pytest.mark.parametrize("peers", ["all", 8])
def test_a_slow_host_is_found_behind_shared_uplinks_which_are_a_figure(tmp_path, share, peers):
    cluster = SimulatedCluster(24, racks=Racks(4, 2), faults=[SlowHost(9, share)])
    verdict = survey(tmp_path, cluster, f"peers={peers}").verdict
    assert told(verdict) == [("host", "node9")]
    assert verdict.findings[0].measured == pytest.approx(share * verdict.findings[0].expected, 0.03)
    # In this sample, no more than three hosts of a rack ever send over its two uplinks at once.
    ratio = 2 if peers == "all" else 1.5
    assert [sharing.ratio for sharing in verdict.sharing] == [pytest.approx(ratio, rel=0.04)]
    assert any(f"up to {ratio}:1" in note.message for note in verdict.notes)


@pytest.mark.parametrize(
    "cluster",
    [
        SimulatedCluster(64, racks=Racks(8, 2)),
        SimulatedCluster(64, racks=Racks(4, 4, shuffle=1)),
        SimulatedCluster(32, 2, racks=Racks(8, 1, spines=8)),
        SimulatedCluster(32, older=range(0, 32, 4)),
        SimulatedCluster(32, noise=HEAVY_TAILED),
    ],
    ids=["2:1", "4:1 in random order", "ecmp", "a quarter older", "heavy tails"],
)
def test_every_nic_of_a_healthy_cluster_is_cleared(tmp_path, cluster):
    verdict = survey(tmp_path, cluster, "peers=8").verdict
    assert (verdict.findings, states(verdict)) == ([], (cluster.hosts * cluster.nics, 0, 0))


def test_collisions_of_most_flows_are_not_taken_for_noise(tmp_path):
    cluster = SimulatedCluster(96, racks=Racks(6, 2, spines=2), faults=[SlowHost(40, 0.9)])
    assert told(survey(tmp_path, cluster, "peers=8").verdict) == [("host", "node40")]


def test_uplinks_that_are_all_slower_than_a_nic_are_a_figure_too(tmp_path):
    verdict = survey(tmp_path, SimulatedCluster(8, racks=Racks(2, 2, spines=2))).verdict
    assert verdict.ok
    assert verdict.sharing[0].ratio == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize("share", [0.05, 0.15], ids=["slower than a NIC", "only under load"])
@pytest.mark.parametrize("shuffle", [None, 3])
def test_hosts_behind_a_slow_uplink_are_not_blamed_for_it(tmp_path, share, shuffle):
    cluster = SimulatedCluster(128, racks=Racks(8, shuffle=shuffle), faults=[SlowUplink(5, share)])
    verdict = survey(tmp_path, cluster, "peers=8").verdict
    assert [(f.kind, [*f.hosts]) for f in verdict.findings] == [("boundary", cluster.hosts_in(5))]
    assert verdict.bad_hosts == []


@pytest.mark.parametrize("older", [(1, 2, 3), (1, 2, 3, 4)])
def test_a_new_host_among_old_ones_is_not_excluded_for_their_uplink(tmp_path, older):
    cluster = SimulatedCluster(12, racks=Racks(4), older=older, faults=[SlowUplink(0, 0.05)])
    verdict = survey(tmp_path, cluster).verdict
    assert ([finding.kind for finding in verdict.findings], verdict.bad_hosts) == (["boundary"], [])


def test_an_older_model_is_judged_in_its_own_class(tmp_path):
    cluster = SimulatedCluster(16, older=range(4), faults=[SlowHost(2, 0.9), SlowHost(7, 0.5)])
    verdict = survey(tmp_path, cluster).verdict
    assert told(verdict) == [("host", "node2"), ("host", "node7")]
    old, new = sorted(finding.expected for finding in verdict.findings)
    assert old / new == pytest.approx(0.5, rel=0.02)


def test_the_only_host_of_its_model_is_not_taken_for_slow(tmp_path):
    verdict = survey(tmp_path, SimulatedCluster(5, older=[3])).verdict
    assert verdict.ok
    assert any("node3 (older" in note.message for note in verdict.notes)


def test_a_nic_a_direction_and_a_host_are_told_apart(tmp_path):
    faults = [SlowNic(1, 2, 0.9), SlowNic(3, 0, 0.7, "receive"), SlowHost(4, 0.8)]
    verdict = survey(tmp_path, SimulatedCluster(8, 3, faults=faults)).verdict
    assert told(verdict) == [("host", "node4"), ("nic", "node1:fab2"), ("nic", "node3:fab0")]
    assert [f.direction for f in verdict.findings if f.hosts == ("node3",)] == ["receive"]
    assert all("still slow when retested" in finding.message for finding in verdict.findings)
    assert (verdict.exclude, states(verdict)) == ("node[1,3-4]", (19, 5, 0))


def test_one_bad_route_is_found_though_both_of_its_ends_are_cleared(tmp_path):
    cluster = SimulatedCluster(8, 2, faults=[SlowPair(2, 5, 0.6)])
    verdict = survey(tmp_path, cluster).verdict
    assert told(verdict) == [("link", f"node2:fab{n}--node5:fab{n}") for n in (0, 1)]
    assert {finding.devices for finding in verdict.findings} == {("R2C0", "R5C0")}
    assert verdict.bad_hosts == []


def test_nobody_is_excluded_because_two_hosts_of_many_are_fast(tmp_path):
    cluster = SimulatedCluster(20, faults=[SlowHost(n, 0.7) for n in range(2, 20)])
    verdict = survey(tmp_path, cluster).verdict
    assert [(f.kind, len(f.components)) for f in verdict.findings] == [("cluster", 18)]
    assert verdict.bad_hosts == []


def test_without_retests_shared_uplinks_leave_nics_untested_and_blame_none(tmp_path):
    cluster = SimulatedCluster(64, racks=Racks(4, 4))
    verdict = survey(tmp_path, cluster, "peers=8", "retests=0").verdict
    cleared, faulty, untested = states(verdict)
    assert (verdict.bad_hosts, faulty) == ([], 0)
    assert 0 < untested == 64 - cleared


def test_the_retests_keep_to_their_limit(tmp_path):
    cluster = SimulatedCluster(16, faults=[SlowHost(n, 0.5) for n in range(8)])
    surveyed = survey(tmp_path, cluster, "retests=5")
    assert len(surveyed.results.count("step_id", where=IS_RETEST)) == 5


def test_a_host_that_too_few_retests_show_slow_is_named_and_not_excluded(tmp_path):
    cluster = SimulatedCluster(8, faults=[SlowHost(3, 0.5)])
    verdict = survey(tmp_path, cluster, "peers=1", "retests=4").verdict
    assert (told(verdict), verdict.bad_hosts) == ([("host", "node3")], [])


def test_collisions_in_a_ring_drain_nobody(tmp_path):
    cluster = SimulatedCluster(64, racks=Racks(8, 1, spines=8, shuffle=0))
    assert run_test(tmp_path, cluster, "ring").verdict.findings == []


def test_a_slow_flow_of_a_ring_clears_neither_of_its_ends(tmp_path):
    cluster = SimulatedCluster(8, faults=[SlowHost(n, 0.3, "send") for n in (1, 3, 5)])
    verdict = run_test(tmp_path, cluster, "ring").verdict
    assert verdict.coverage["nic"].cleared == ("node0:fab0", "node7:fab0")
    assert [note.doubted for note in verdict.notes] == [verdict.coverage["nic"].untested]


def test_slow_links_that_too_few_retests_leave_in_doubt_are_noted(tmp_path):
    cluster = SimulatedCluster(8, faults=[SlowPair(n, n + 1, 0.1) for n in (0, 2, 4, 6)])
    (note,) = survey(tmp_path, cluster, "retests=0").verdict.notes
    assert sorted(note.doubted) == [f"node{n}:fab0--node{n + 1}:fab0" for n in (0, 2, 4, 6)]


def test_a_run_of_format_1_is_judged_from_what_it_holds(tmp_path):
    pairs = itertools.permutations(range(6), 2)
    rates = {(a, b): 25 if max(a, b) < 2 else 12 for a, b in pairs}
    ops = [link(f"R{a}C0", f"R{b}C0", rate, pattern="survey") for (a, b), rate in rates.items()]
    store(
        tmp_path,
        ops,
        devices=nodes(6),
        hosts={f"node{n}": {"slurm_name": None, "versions": {}} for n in range(6)},
    )
    assert check(open_results(tmp_path)).exclude == "node[2-5]"


@pytest.mark.parametrize("bad", [[(1, 6)], [(1, 6), (6, 1)]], ids=["one way", "both ways"])
def test_the_one_retest_that_the_release_gave_a_slow_link_proves_it(tmp_path, bad):
    """The release retested such a link once, and each of its ends with a good partner."""

    def measured(step, a, b, **columns):
        own = {"pattern": "survey", "step_id": f"s{step}", "step_index": step, **columns}
        return link(f"R{a}C0", f"R{b}C0", 20 if (a, b) in bad else 25, **own)

    ops = [measured((b - a) % 8, a, b) for a, b in itertools.permutations(range(8), 2)]
    retests = [pair for a, b in bad for pair in ((a, b), (a, 0), (0, b))]
    ops += [measured(n, *pair, condition="retest") for n, pair in enumerate(retests, 8)]
    hosts = {f"node{n}": {"slurm_name": None, "versions": {}} for n in range(8)}
    store(tmp_path, ops, devices=nodes(8), hosts=hosts)
    verdict = check(open_results(tmp_path))
    assert (told(verdict), verdict.bad_hosts) == ([("link", "node1--node6")], [])


@pytest.mark.parametrize(
    ("speeds", "level"),
    [([10, 10.1, 5, 5, 5, 5], 10.05), ([20, 10, 10, 10], 10), (np.arange(90, 111), 100)],
    ids=["a slow majority", "one freak", "a wide class"],
)
def test_the_level_of_a_class(speeds, level):
    assert top_level(np.array(speeds, float), 0.1).speed == pytest.approx(level)
