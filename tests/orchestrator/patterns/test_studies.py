"""Contention studies: their steps, their arithmetic on made-up times, and real runs on CPUs."""

import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from linkgauge.orchestrator.driver.rows.builder import build_rows
from linkgauge.orchestrator.driver.rows.outcome import Intervals, Outcome
from linkgauge.orchestrator.driver.rows.study import conclude
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.results.intervals import geometric_mean
from linkgauge.workers.lanes.base import LockstepBackground, Recording
from linkgauge.workers.protocol.ops import Gemm, Schedule
from linkgauge.workers.protocol.tuning import Sharing
from tests.support.clusters import inventory, linked_gpus, steps_of
from tests.support.intervals import ran

TWO = assign([inventory(gpus=linked_gpus(2))], None)
COPY = "traffic: {pattern: transfers, transfers: G0->G0->G1, blocks: %d}"


def study(keys="", blocks=16, cluster=TWO):
    return steps_of(f"{{pattern: gemm_interference, {COPY % blocks}, {keys}}}", cluster)


def test_the_conditions_take_turns_there_and_back():
    def roles(step):
        return step.condition, Counter((r.op.name, r.op.background) for r in step.ops)

    steps = study("repeats: 2")
    there = [
        ("alone", {("gemm", False): 2}),
        ("concurrent", {("gemm", False): 2, ("transfer", True): 1}),
        ("concurrent", {("transfer", False): 1, ("gemm", True): 2}),
        ("alone", {("transfer", False): 1}),
    ]
    assert list(map(roles, steps[:8])) == there + there[::-1]
    assert [step.condition for step in steps[8:]] == ["isolated", "isolated", "together"]
    assert [step.study.is_last for step in steps] == [False] * 10 + [True]
    assert len({step.step_id for step in steps}) == 11


def test_only_ops_that_run_beside_others_share_the_gpu():
    steps = study("repeats: 1, traffic_sms: 16, priority: traffic, first: gemm")
    for step in steps:
        for routed in step.ops:
            expected = Sharing(False, (16, False), False)
            if not isinstance(routed.op, Gemm):
                expected = Sharing(True, (16, True), True)
            is_shared = step.condition in ("concurrent", "together")
            assert routed.op.sharing == (expected if is_shared else Sharing())


@pytest.mark.parametrize(
    ("keys", "architecture", "reason"),
    [
        ("traffic_sms: 132", "sm_90", "leaves the workload none"),
        ("traffic_sms: 8, priority: traffic", "gfx90a", "both a priority and a CU mask"),
    ],
)
def test_sharing_that_cannot_be_had_is_skipped(keys, architecture, reason):
    gpus = [replace(gpu, architecture=architecture) for gpu in linked_gpus(2)]
    step = study(keys, cluster=assign([inventory(gpus=gpus)], None))[1]
    assert not step.ops
    assert reason in step.skipped[0].reason


def test_nccl_takes_its_cta_limit_and_may_be_the_background():
    test = "{pattern: gemm_interference, traffic: {pattern: collective, blocks: 8}}"
    background = [r for r in steps_of(test, TWO)[1].ops if r.op.background]
    assert [(r.path, r.team.max_ctas) for r in background] == [("nccl", 8)] * 2


def concluded(times, keys="repeats: 3", blocks=16):
    """`times(step, routed)` gives an op's intervals."""
    pairs = []
    for step in study(keys, blocks):
        outcome = Outcome({routed.index: times(step, routed) for routed in step.ops})
        pairs.append((step, build_rows(step, outcome, (), TWO).results))
    conclude(pairs, TWO)
    return [row for _, rows in pairs for row in rows]


def steady(gemm_slowdowns, traffic_slowdown, background=None):
    """A GEMM of 3 ms and a transfer of 1 ms. Launched together, they take 3.5 ms."""

    def times(step, routed):
        if routed.op.background:
            return background or ran(4, 9.0)
        is_gemm = isinstance(routed.op, Gemm)
        seconds = 0.003 if is_gemm else 0.001
        if step.condition == "concurrent":
            seconds *= gemm_slowdowns[step.study.repeat] if is_gemm else traffic_slowdown
        elif step.condition == "together" and not is_gemm:
            return ran(5.0025, 0.001)
        return ran(5, seconds, seconds)

    return times


def of(rows, op, condition="concurrent"):
    return [row for row in rows if (row["op"], row["condition"]) == (op, condition)]


def test_slowdowns_and_speed_ups_follow_their_formulas():
    rows = concluded(steady([1.1, 1.2, 1.3], 2.0))
    assert [row["slowdown"] for row in of(rows, "gemm")[::2]] == pytest.approx([1.1, 1.2, 1.3])
    gemm = of(rows, "gemm")[0]
    # exp(mean(ln x) -+ 4.303 sd(ln x) / sqrt(3)), worked by hand.
    found = (gemm["mean_slowdown"], gemm["slowdown_low"], gemm["slowdown_high"])
    assert found == pytest.approx((1.1972, 0.9728, 1.4734), abs=2e-4)
    assert of(rows, "transfer")[0]["slowdown_high"] == pytest.approx(2.0)
    both = of(rows, "transfer", "together")[0]
    found = (both["span_seconds"], both["speedup"], both["ideal_speedup"], both["ideal_fraction"])
    assert found == pytest.approx((0.0035, 4 / 3.5, 4 / 3, 3 / 7))


def test_one_repeat_has_no_interval():
    assert geometric_mean([1.5]) == (pytest.approx(1.5), None, None)


def test_only_iterations_wholly_inside_the_overlap_count():
    def times(step, routed):
        if routed.op.background:
            return ran(5.0005, 0.0065)
        return ran(5, 0.001, 0.002, 0.002, 0.009) if step.has_background else ran(5, 0.001)

    row = of(concluded(times, "repeats: 1"), "transfer")[0]
    assert (row["iterations"], row["slowdown"], row["overlap"]) == pytest.approx((2, 2, 1))


@pytest.mark.parametrize("background", [ran(4, 1.0005), Intervals(np.empty(0, int), np.empty(0))])
def test_there_is_no_slowdown_without_overlap(background):
    for row in of(concluded(steady([1.5] * 3, 2.0, background)), "gemm"):
        assert "not_overlapped" in row["flags"]
        assert (row.get("slowdown"), row.get("mean_slowdown")) == (None, None)


@pytest.mark.parametrize(
    ("blocks", "slowdowns", "took_turns"),
    [(132, (4 / 3, 4), True), (132, (1.1, 1.5), False), (16, (4 / 3, 4), False)],
)
def test_a_kernel_that_fills_the_gpu_and_gains_nothing_took_turns(blocks, slowdowns, took_turns):
    rows = concluded(steady([slowdowns[0]] * 3, slowdowns[1]), blocks=blocks)
    for row in (of(rows, "gemm")[0], of(rows, "transfer")[0]):
        assert ("not_overlapped" in row["flags"], row["slowdown"] is None) == (took_turns,) * 2
    assert of(rows, "gemm")[1]["slowdown"]  # that of the other GPU, which runs no traffic kernel


def test_a_background_in_lockstep_ends_on_the_turn_that_it_is_given():
    recording, turns = LockstepBackground(Schedule(0, 1), background=True), []
    assert all(recording.wants_more() for _ in range(3))
    assert recording.hold() == 3
    thread = threading.Thread(target=lambda: turns.extend(iter(recording.wants_more, False)))
    thread.start()
    recording.stop(5)
    thread.join()
    assert turns == [True, True]


@pytest.mark.mpi
def test_collectives_and_networks_run_as_traffic_and_show_names_the_choice(run_plan):
    plan = """
    defaults: {size: 1MiB, settle: 0, duration: 30ms, repeats: 2, launches: 3, gemm: {m: 256}}
    tests:
      - {name: control, pattern: gemm_interference, traffic: none}
      - {name: reduce, pattern: gemm_interference, traffic: collective}
      - {name: ring, pattern: gemm_interference, traffic: {pattern: ring, transport: [tcp, mpi]}}
    """
    run = run_plan(plan, dispatch="mpi").expect(0)
    assert {row["status"] for row in run.rows()} == {"ok"}
    assert all(row["slowdown_low"] for row in run.rows(test="control", condition="concurrent"))
    under_reduce = run.rows(test="reduce", op="gemm", condition="concurrent")
    assert [row["overlap"] > 0 for row in under_reduce] == [True] * 4
    assert len({row["study_id"] for row in run.rows()}) == 4
    assert "Finishes both jobs soonest: ring transport=" in run.stdout


def test_a_background_op_that_is_stopped_at_once_still_runs_once():
    recording = Recording(Schedule(0, 1), background=True)
    recording.stop()
    assert recording.wants_more()
    recording.add(0, 1.0)
    assert not recording.wants_more()
    assert LockstepBackground(Schedule(0, 1), background=True).hold() == 1
