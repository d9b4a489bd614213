"""A cable or a switch that is down or loses packets is named, and no host is blamed.

The fabric is simulated: rack 2 has node2 and node3, whose fab0 is on leaf2a.
"""

from dataclasses import replace
from itertools import permutations

import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol import messages as m
from tests.support import simulator as sim
from tests.support.lossy import blamed
from tests.support.nic_runs import NicRun
from tests.support.simulated import drive
from tests.support.stored import link, nodes, store
from tests.support.timelines import Timeline, only, outages

CABLE = "leaf2a--spine2"
TEST = "{pattern: survey, nics: all, transport: tcp, size: 2MiB, iterations: 3}"


def fabric(*faults, routing="traced", hosts=6, nics=2, queue_loss=0.0, **racks):
    racks = sim.Racks(2, spines=2, routing=routing, **{"oversubscription": 0.5} | racks)
    return sim.SimulatedCluster(hosts, nics, racks, faults=faults, queue_loss=queue_loss)


def surveyed(directory, cluster, *files):
    return sim.run_test(directory, cluster, TEST, files=files)


def judged(directory, agents):
    return check(Results(drive(directory, f"counters: {{groups: []}}\ntests: [{TEST}]", agents)))


@pytest.mark.parametrize(
    ("routing", "files"), [("traced", []), ("traced", [sim.cabling_plan]), ("static", [])]
)
def test_cut_and_lossy_cables_are_named_beside_such_nics(tmp_path, routing, files):
    cables = sim.CutCable(CABLE), sim.LossyCable("leaf1b--spine1", 0.01)
    cluster = fabric(*cables, sim.CutNic(0, 0), sim.LossyNic(5, 1, 0.01), routing=routing)
    run = surveyed(tmp_path, cluster, *files)
    assert run.names_exactly_the_faults
    assert run.verdict.bad_hosts == ["node0", "node5"]
    down, loss = sorted(own for own in blamed(run.verdict) if own[1] == "cable")
    assert (down[0], loss[0], len(run.verdict.findings)) == ("down", "loss", 4)
    assert (down[2] == CABLE) == (routing == "traced" and not files)  # Only files have the ports.


def test_paced_flows_tell_loss_in_one_direction_from_full_queues_and_a_slow_cable(tmp_path):
    faults = sim.LossyCable(CABLE, 0.01, "down"), sim.SlowCable("leaf3b--spine1", 0.2)
    run = surveyed(tmp_path, fabric(*faults, oversubscription=2, queue_loss=0.02))
    (finding,) = (own for own in run.verdict.findings if own.symptom == "loss")
    assert (finding.components, finding.measured) == ((CABLE,), pytest.approx(1, rel=0.3))
    assert "of the packets from spine2 to leaf2a" in finding.message


@pytest.mark.parametrize(
    ("fault", "files", "expected"),
    [
        (sim.LossySwitch("spine2", 0.01), [], ("loss", "switch", "spine2")),
        (sim.LossySwitch("leaf2b", 0.01), [], ("loss", "switch", "leaf2b")),
        (sim.DeadSwitch("spine2"), [sim.cabling_plan], ("down", "switch", "spine2")),
        (sim.DeadSwitch("spine2"), [sim.slurm_tree], ("down", "switch", "spine2")),
        (sim.DeadSwitch("spine2"), [], ("down", "switch")),
        (sim.DeadSwitch("leaf2b"), [sim.cabling_plan], ("down", "switch", "leaf2b")),
        (sim.DeadSwitch("leaf2b"), [], ("down", "switch")),
    ],
)
def test_a_bad_switch_is_one_finding_with_its_name_if_any_is_known(
    tmp_path, fault, files, expected
):
    verdict = surveyed(tmp_path, fabric(fault), *files).verdict
    assert (blamed(verdict), verdict.bad_hosts) == ([expected], [])


def test_nics_that_lose_their_carrier_together_point_at_their_leaf(tmp_path):
    cluster = fabric(sim.DownNic(2, 0), sim.DownNic(3, 0), sim.DownNic(4, 1))
    verdict = surveyed(tmp_path, cluster, sim.cabling_plan).verdict
    assert sorted(blamed(verdict)) == [("down", "nic", "node4:fab1"), ("down", "switch", "leaf2a")]
    assert verdict.bad_hosts == ["node4"]


def test_a_rack_that_is_cut_off_is_one_finding_and_is_waited_for_in_one_step(tmp_path):
    run = surveyed(tmp_path, fabric(sim.CutCable(CABLE), sim.CutCable("leaf2a--spine1")))
    assert (blamed(run.verdict), run.verdict.bad_hosts) == ([("down", "switch", "leaf2a")], [])
    rows = run.results.select("role", "status", "skip_code", "step_index").filter(role="main")
    assert rows.filter(status="timeout")["step_index"].n_unique() == 1
    # Its 2 NICs have 16 flows to and from the 4 other hosts. All others are measured.
    assert len(rows.filter(status="timeout")) + len(rows.filter(skip_code="cut_off")) == 16
    assert len(rows.filter(status="ok")) == 60 - 16


@pytest.mark.parametrize("is_meshed", [True, False])
def test_the_only_uplink_of_a_spine_is_named_though_no_trace_has_crossed_it(tmp_path, is_meshed):
    pods = sim.Pods(racks=2, cores=1, is_meshed=is_meshed)
    cluster = fabric(sim.CutCable("spine3--core1"), hosts=12, nics=1, pods=pods)
    assert blamed(surveyed(tmp_path, cluster).verdict) == [("down", "cable", "spine3--core1")]


def test_cables_that_every_flow_crosses_together_are_named_together(tmp_path):
    verdict = surveyed(tmp_path, fabric(sim.LossyCable(CABLE, 0.01), hosts=4, nics=1)).verdict
    (finding,) = verdict.findings
    assert sorted(finding.components) == ["leaf1a--spine2", CABLE]


@pytest.mark.parametrize(
    ("fault", "routing"),
    [(sim.LossyCable(CABLE, 0.01), "adaptive"), (sim.CutCable(CABLE), "hidden")],
)
def test_where_routes_are_unknown_a_leafs_uplinks_are_named(tmp_path, fault, routing):
    run = surveyed(tmp_path, fabric(fault, routing=routing, nics=1, hosts=8), sim.cabling_plan)
    (finding,) = run.verdict.findings
    assert (finding.components, finding.bad_hosts) == (("leaf2a",), ())
    assert "on its uplinks" in finding.message


def test_loss_between_racks_is_a_finding_though_no_switch_is_known(tmp_path):
    cluster = fabric(sim.LossySwitch("spine2", 0.01), routing="hidden", nics=1, hosts=8)
    verdict = surveyed(tmp_path, cluster).verdict
    assert {own.symptom for own in verdict.findings} == {"loss"}
    assert verdict.bad_hosts == []


class Failing(sim.ClusterDispatcher):
    """The fault is there only in these steps."""

    def __init__(self, cluster, fault, steps):
        super().__init__(cluster)
        self._links, self._steps, self._step = {*self._network.links_of(fault)}, steps, 0

    def _go(self, starts_ns):
        self._network.dead = self._links if self._step in self._steps else set()
        self._step += 1
        return super()._go(starts_ns)


@pytest.mark.parametrize(
    ("fault", "steps", "name", "words"),
    [
        (sim.CutCable(CABLE), range(7, 99), CABLE, "is down"),
        (sim.DeadSwitch("spine1"), range(5, 99), "spine1", "is down"),
        (sim.CutCable(CABLE), range(2, 8), "leaf2a", "lost whole flows"),
    ],
)
def test_what_dies_in_mid_run_is_not_cleared_by_earlier_flows(tmp_path, fault, steps, name, words):
    verdict = judged(tmp_path, Failing(fabric(), fault, steps))
    (finding,) = verdict.findings
    assert (finding.symptom, verdict.bad_hosts) == ("down", [])
    assert finding.components[0].startswith(name)
    assert words in finding.message


class Walled(sim.ClusterDispatcher):
    """A firewall drops the traces that are meant for node2, and lets its ops pass."""

    def _answer(self, agent, request):
        reply = super()._answer(agent, request)
        if not isinstance(reply, m.Traced):
            return reply
        traces = tuple(
            tuple(replace(t, has_arrived=self._nics[target.address][0] != 2) for t in own)
            for target, own in zip(request.targets, reply.traces, strict=True)
        )
        return replace(reply, traces=traces)


def test_a_firewall_and_rails_without_a_route_between_them_are_no_fault(tmp_path):
    assert judged(tmp_path, Walled(fabric(has_planes=True))).findings == []


def test_a_cut_between_hosts_that_name_their_nics_differently_is_a_finding(tmp_path):
    def op(a, b):
        if a // 2 == b // 2:
            return link(f"R{a}C0", f"R{b}C0", 10)
        return link(f"R{a}C0", f"R{b}C0", "timeout", failure_code="unreachable", reason="no answer")

    ops = [op(*pair) for pair in permutations(range(4), 2)]
    nics = [{"host": f"node{n}", "name": "eth0" if n < 2 else "ens1"} for n in range(4)]
    hosts = {f"node{n}": {"slurm_name": None, "versions": {}} for n in range(4)}
    run = store(tmp_path, ops, devices=nodes(4), nics=nics, hosts=hosts)
    verdict = check(Results(run, sim.slurm_tree(fabric(hosts=4, nics=1))))
    assert ([each.symptom for each in verdict.findings], verdict.bad_hosts) == (["down"], [])


def test_a_flapping_uplink_is_not_put_on_the_nics_behind_it(tmp_path):
    def leaves_rack_2(op):
        return op.rail == 0 and len(op.parts & {"node2", "node3"}) == 1

    flapping = only(leaves_rack_2, outages([2.5 * n + 0.1 for n in range(200)]))
    run = Timeline(12, flapping, nics=2).survey(0.4).stored(tmp_path).run
    verdict = check(Results(run, sim.cabling_plan(fabric(hosts=12))))
    assert (blamed(verdict), verdict.bad_hosts) == ([("stalls", "switch", "leaf2a")], [])


def test_rdma_retries_on_a_static_route_are_put_on_its_cable(tmp_path):
    cluster = fabric(routing="static")
    switches = cluster.switches
    cable = switches.cable_named("leaf2b--spine2")

    def rise(host, src, dst):
        route = switches.static_route(switches.leaf_of(src, 1), dst, 1)
        return 400 * (host == src and 2 * cable + 1 in route)

    run = NicRun(tmp_path, hosts=6).survey().count("ib_retries", "mlx5_1:1", rise)
    verdict = run.check(topology=sim.discovery(cluster))
    assert verdict.bad_hosts == []
    assert [switches.cable_names[cable] in own.components for own in verdict.findings] == [True]


def test_a_hosts_only_nic_is_tried_whichever_path_got_no_answer(tmp_path):
    run = sim.survey(tmp_path, fabric(sim.CutNic(2, 0), routing="static", nics=1))
    assert "mpi" in run.results.count("path")["path"]
    assert (run.names_exactly_the_faults, run.verdict.bad_hosts) == (True, ["node2"])
