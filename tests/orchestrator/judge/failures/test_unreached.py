"""What a plan set out to test and could not reach is a finding, about that and nothing else."""

from dataclasses import replace

import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol import messages as m
from tests.support.clusters import gpu, inventory
from tests.support.simulated import SimulatedDispatcher, drive, simulate
from tests.support.wired import nic, routed, two_rails, wired


@pytest.fixture
def judge(tmp_path):
    def run(hosts, keys="nics: auto"):
        test = f"{{pattern: survey, size: 1MiB, {keys}}}"
        return simulate(tmp_path, test, hosts, lambda op, alone: 24.0)[1]

    return run


def found(verdict):
    assert {finding.symptom for finding in verdict.findings} == {"down"}
    return [(f.kind, *f.components) for f in verdict.findings], verdict.bad_hosts


def down(number, rail):
    return {f"node{number}_fab{rail}": routed(number, rail, is_up=False)}


@pytest.mark.parametrize("keys", ["nics: auto", "nics: 'fab*', peers: 1"])
def test_each_broken_nic_is_one_finding_and_its_partners_are_none(judge, keys):
    faults = down(2, 1) | {"node3_fab1": None, "node5_fab0": nic("fab0")}
    verdict = judge(wired(two_rails(**faults), count=6), keys)
    assert found(verdict) == (
        [("nic", "node2:fab1"), ("nic", "node3:fab1"), ("nic", "node5:fab0")],
        ["node2", "node3", "node5"],
    )
    for finding, state in zip(
        verdict.findings, ("is down", "is missing", "has no address"), strict=True
    ):
        assert state in finding.message


def test_a_hosts_only_nic_is_found_down_though_the_others_keep_their_path(judge):
    verdict = judge(wired(lambda n: [routed(n, 0, is_up=n != 3)]))
    assert found(verdict) == ([("host", "node3:fab0")], ["node3"])


def test_a_rail_that_is_down_everywhere_excludes_no_host(judge):
    verdict = judge(wired(lambda n: [routed(n, 0), routed(n, 1, is_up=False)], count=3))
    assert found(verdict) == ([("cluster", "node1:fab1", "node2:fab1", "node3:fab1")], [])


def test_a_nic_that_most_hosts_never_had_excludes_none_of_them(judge):
    verdict = judge(wired(lambda n: [routed(n, 0), n < 3 and routed(n, 1)], count=5), "nics: fab1")
    assert found(verdict) == ([("cluster", "node3:fab1", "node4:fab1", "node5:fab1")], [])


@pytest.mark.parametrize(
    ("keys", "kind", "bad"), [("", "host", ["node2"]), ("peers: 1", "failed", [])]
)
def test_a_host_without_a_path_is_blamed_if_its_partners_work_with_others(judge, keys, kind, bad):
    hosts = [inventory(f"node{n}", [gpu(0)]) for n in range(4)]
    hosts[2] = replace(hosts[2], versions={})
    verdict = judge(hosts, keys)
    assert found(verdict) == ([(kind, *bad)], bad)
    assert "NCCL or RCCL is not installed on node2" in verdict.findings[0].message


def test_the_nics_that_a_survey_left_out_are_noted(judge):
    verdict = judge(wired(lambda n: [*two_rails()(n), n == 1 and nic("wan", "198.51.100.7/24")]))
    left_out = "These NICs are left out: wan of node1 (no other host is on its network)."
    assert (verdict.ok, verdict.coverage["nic"].total) == (True, 8)
    assert left_out in [note.message for note in verdict.notes]


@pytest.mark.parametrize("taken", ["eth0", "ib0"])
def test_mpi_on_the_management_network_is_a_finding_that_excludes_nobody(tmp_path, taken):
    class Counted(SimulatedDispatcher):
        def _answer(self, agent, request):
            if not isinstance(request, m.Verify):
                return super()._answer(agent, request)
            ops = self._tasks.pop(self._run_ranks[agent]).ops
            return m.Verified({}, {op.index: m.FlowReport((taken,), (taken,)) for op in ops})

    def nics(n):
        fast = nic("ib0", f"10.1.0.{n}/24", gbit_per_s=200, rdma_device="mlx5_0")
        return [nic("eth0", f"10.0.0.{n}/24", gbit_per_s=1), fast]

    plan = "counters: {groups: []}\ntests: [{pattern: survey, nics: auto}]"
    verdict = check(Results(drive(tmp_path, plan, Counted(wired(nics), lambda op, alone: 0.1))))
    assert [f.kind for f in verdict.findings] == ["fallback"] * (taken == "eth0")
    assert verdict.bad_hosts == []
    for finding in verdict.findings:
        assert "eth0 of node[1-4], which is not for data, and not through ib0 of" in finding.message


def test_a_partner_that_ran_only_inside_itself_is_no_witness_against_a_host(tmp_path):
    hosts = [replace(inventory("node0", [gpu(0)]), versions={}), inventory("node1", [gpu(0)])]
    test = "{pattern: transfers, transfers: [R0G0->R0G0->R0C0, R0G0->R0G0->R1G0]}"
    _, verdict = simulate(tmp_path, test, hosts, lambda op, alone: 24.0)
    assert found(verdict) == ([("failed",)], [])
    assert "NCCL or RCCL is not installed on node0" in verdict.findings[0].message
