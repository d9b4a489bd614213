"""A NIC that loses packets is named, and links whose queues overflow are not.

The agents are simulated. tests/slurm/test_flows.py drops real packets.
"""

import pytest

from tests.support.lossy import LossyDispatcher, blamed, survey
from tests.support.nic_runs import NicRun


def lossy(share, *nics):
    return lambda src, dst: share * ((src in nics) + (dst in nics))


@pytest.mark.parametrize("overflow", [0, 0.02])
def test_a_lossy_nic_is_named_with_its_share(tmp_path, overflow):
    rows, verdict = survey(tmp_path, LossyDispatcher(5, 2, lossy(0.005, "node3:fab1"), overflow))
    assert (blamed(verdict), verdict.bad_hosts) == ([("loss", "nic", "node3:fab1")], ["node3"])
    (finding,) = verdict.findings
    assert (finding.measured, finding.unit) == (pytest.approx(0.5, rel=0.25), "%")
    assert (finding.direction, verdict.notes) == (None, [])
    assert {row["gb_per_s"] for row in rows if row["condition"] == "paced"} == {None}


@pytest.mark.parametrize(("overflow", "paced_steps"), [(0, 0), (0.02, 2)])
def test_full_queues_are_no_loss(tmp_path, overflow, paced_steps):
    rows, verdict = survey(tmp_path, LossyDispatcher(4, 2, lossy(0), overflow))
    assert (verdict.findings, verdict.notes) == ([], [])
    assert len({row["step_id"] for row in rows if row["condition"] == "paced"}) == paced_steps


def test_loss_in_one_direction_of_a_hosts_only_nic(tmp_path):
    _, verdict = survey(tmp_path, LossyDispatcher(3, 1, lambda _, dst: 0.01 * (dst[4] == "2")))
    assert blamed(verdict) == [("loss", "direction", "node2:fab0")]
    assert verdict.findings[0].direction == "receive"


def test_a_lossy_majority_is_named_and_the_rest_is_not(tmp_path):
    nics = [f"node{n}:fab0" for n in (0, 2, 3, 5)]
    _, verdict = survey(tmp_path, LossyDispatcher(6, 2, lossy(0.01, *nics), overflow=0.01))
    assert sorted(blamed(verdict)) == [("loss", "nic", nic) for nic in nics]


@pytest.mark.parametrize(
    ("hosts", "finding"),
    [(2, ("loss", "link", "node0:fab0--node1:fab0")), (4, ("loss", "cluster"))],
)
def test_loss_between_all_hosts_excludes_none(tmp_path, hosts, finding):
    _, verdict = survey(tmp_path, LossyDispatcher(hosts, 1, lambda *_: 0.01))
    assert (blamed(verdict), verdict.bad_hosts) == ([finding], [])


@pytest.mark.parametrize(
    ("flapping", "expected"),
    [
        (1, [("stalls", "host", "node1:fab0")]),
        (0, [("loss", "cluster"), ("stalls", "host", "node0:fab0")]),
    ],
)
def test_a_nic_that_comes_and_goes_explains_the_loss_of_its_own_flows(tmp_path, flapping, expected):
    """Some paced flows of node1 lose packets, and the others clear it."""
    tcp = {"rails": (0,), "path": "tcp", "sent_segments": 10_000}
    tcp |= {"src_nics": ["fab0"], "dst_nics": ["fab0"]}
    run = NicRun(tmp_path).survey(**tcp, resent_segments=0)
    for pairs, resent in (([(1, 2), (3, 1)], 100), ([(2, 1), (1, 3)], 0)):
        run.survey(pairs=pairs, **tcp, resent_segments=resent, condition="paced", role="retest")
    run.count("net_carrier_changes", "fab0", lambda host, *_: 2 * (host == flapping))
    assert sorted(blamed(run.check())) == expected


def test_without_retests_loss_is_only_a_note(tmp_path):
    _, verdict = survey(tmp_path, LossyDispatcher(4, 1, lossy(0.01, "node3:fab0")), "retests: 0")
    assert verdict.findings == []
    assert ["fab0 of node3 resent" in note.message for note in verdict.notes] == [True]


def test_wrong_data_is_blamed_on_the_nic_that_it_came_through(tmp_path):
    agents = LossyDispatcher(4, 2, lossy(0), corrupts=lambda src, _: src == "node2:fab1")
    _, verdict = survey(tmp_path, agents)
    assert (blamed(verdict), verdict.bad_hosts) == ([("errors", "failed", "node2:fab1")], ["node2"])


def test_hosts_that_lose_nothing_to_each_other_are_not_blamed_for_an_unknown_uplink(tmp_path):
    def loses(src, dst):
        return 0.01 * ((src < "node2") != (dst < "node2"))

    _, verdict = survey(tmp_path, LossyDispatcher(6, 1, loses))
    assert (blamed(verdict), verdict.bad_hosts) == ([("loss", "cluster")], [])
