"""The planner chooses how NCCL's calls are launched, and counts each communicator's time once."""

from dataclasses import replace

import pytest

from linkgauge.orchestrator.driver.rows.builder import build_rows
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.workers.protocol import messages as m
from tests.support.clusters import gpu, inventory, linked_gpus, steps_of
from tests.support.intervals import ran
from tests.support.simulated import SimulatedDispatcher, drive


def hosts(count, gpus=1, **changes):
    own = [replace(each, **changes) for each in linked_gpus(gpus)]
    return [inventory(f"node{number}", own) for number in range(count)]


@pytest.mark.parametrize(
    ("keys", "shape", "expected"),
    [
        ("size: 8", (1, 8), (16, True, False)),
        ("size: 1GiB", (1, 8), (1, True, False)),
        ("size: 8, verify: each", (1, 8), (1, False, True)),
        ("size: 8", (2, 8), (4, False, True)),
        ("size: 8", (17, 8), (4, False, True)),
        ("size: 8, collective: all_to_all", (16, 8), (1, False, True)),
        ("size: 8, collective: all_to_all", (17, 8), (4, True, False)),
        ("size: 8, collective: all_to_all, graph: false", (17, 8), (4, False, False)),
    ],
)
def test_calls_are_repeated_and_captured_where_that_hides_the_host(keys, shape, expected):
    (step,) = steps_of(f"{{pattern: collective, {keys}}}", assign(hosts(*shape), None))
    (launch,) = {routed.team.launch for routed in step.ops}
    assert (launch.calls, launch.graph, launch.is_gated) == expected


def test_a_study_times_single_launches():
    test = "{pattern: gemm_interference, traffic: {pattern: collective, size: 1MiB}}"
    steps = steps_of(test, assign(hosts(1, 2), None))
    launches = {routed.team.launch for step in steps for routed in step.ops if routed.team}
    assert {(launch.calls, launch.graph) for launch in launches} == {(1, False)}


@pytest.mark.parametrize(("launch_s", "is_flagged"), [(0.9, True), (0.1, False)])
def test_without_a_gate_one_slow_host_flags_every_row(launch_s, is_flagged):
    cluster = assign(hosts(17, 8), None)
    test = "{pattern: collective, collective: all_to_all, graph: false, size: 1GiB}"
    (step,) = steps_of(test, cluster)
    intervals = {routed.index: ran(0, 1) for routed in step.ops}
    outcome = Outcome(intervals, details={0: {0: {"launch_s": launch_s}}})
    rows = build_rows(step, outcome, [], cluster).results
    assert {"host_bound" in row["flags"] for row in rows} == {is_flagged}


def test_an_old_nccl_skips_registered_buffers():
    old = [replace(host, versions={"nccl": "2.18.5"}) for host in hosts(2)]
    (step,) = steps_of("{pattern: collective, register: true}", assign(old, None))
    assert {skip.reason for skip in step.skipped} == {
        "register needs NCCL 2.19 or later, and this is 2.18.5"
    }


def estimates_s(test, inventories):
    fitted = outline(parse_plan(f"tests: [{test}]", "plan.yaml"), assign(inventories, None))
    return [each.estimated_s for each in fitted.tests]


def test_a_sweep_pays_for_its_communicator_once_and_again_for_another_limit():
    sizes = estimates_s("{pattern: collective, size: [8, 16, 32]}", hosts(2))
    limits = estimates_s("{pattern: collective, size: 8, blocks: [2, 4]}", hosts(2))
    assert [round(seconds) for seconds in sizes + limits] == [1, 0, 0, 1, 1]


def test_a_survey_pays_in_every_round_only_if_its_pairs_cannot_share_a_rail():
    (shared,) = estimates_s("{pattern: survey, size: 8}", hosts(10))
    (apart,) = estimates_s("{pattern: survey, size: 8}", hosts(10, nvlink_domain="a"))
    assert round(apart - shared) == 9 - 1


def test_a_long_rail_is_rebuilt_before_its_connections_pile_up(tmp_path):
    joins = []

    class Recording(SimulatedDispatcher):
        def _answer(self, agent, request):
            joins.extend([agent] * isinstance(request, m.Join))
            return super()._answer(agent, request)

    plan = "{counters: {groups: []}, tests: [{pattern: survey, size: 1MiB, retests: 0}]}"
    inventories = [inventory(f"node{number}", [gpu(0)]) for number in range(66)]
    drive(tmp_path, plan, Recording(inventories, lambda op, alone: 10.0))
    assert sorted(joins) == sorted([*range(66)] * 2)  # There are 130 steps.
