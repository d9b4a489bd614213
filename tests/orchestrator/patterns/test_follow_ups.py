"""`explain` and `tune` find what was planted in a made-up GPU, whose times follow a formula."""

from dataclasses import replace

import numpy as np
import pytest

from linkgauge.orchestrator.driver.rows.causes import add_causes
from linkgauge.orchestrator.model.overlap import Overlap
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.interference.settings import Settings
from linkgauge.orchestrator.patterns.interference.sides import Sides
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.results.studies import settings_by_test
from linkgauge.orchestrator.results.tuning import Candidate, Tuned
from linkgauge.orchestrator.store.schema import CAUSES
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.ops import Gemm, Transfer
from tests.support.clusters import inventory, linked_gpus, steps_of
from tests.support.commands import invoke
from tests.support.simulated import SimulatedDispatcher, drive

SMS, WORK_S, BLOCK_BYTES_PER_S = 132, 0.01, 10e9


class SharedGpu(SimulatedDispatcher):
    """A GEMM loses the SMs that blocks hold, 10% to moving bytes, and 5% without a carve-out."""

    def __init__(self, dma_bytes_per_s):
        super().__init__([inventory(gpus=linked_gpus(1))], rate=None)
        self._dma_bytes_per_s = dma_bytes_per_s

    def _answer(self, agent, request):
        if isinstance(request, m.Stop):
            return m.Timings({}, 0)
        if not isinstance(request, m.Go):
            return super()._answer(agent, request)
        task = self._tasks[0]
        ops = [routed.op for routed in task.ops]
        times_s = [self._time_s(op, ops, task.schedule.rounds == "in_turn") for op in ops]
        if rounds := task.schedule.rounds:
            times_s = [sum(times_s) if rounds == "in_turn" else max(times_s)] * len(ops)
        timings = {
            routed.index: m.Timing((request.start_ns,), (10.0 if routed.op.background else own_s,))
            for routed, own_s in zip(task.ops, times_s, strict=True)
        }
        return m.Timings(timings, request.start_ns)

    def _time_s(self, op, ops, in_turn):
        if isinstance(op, Transfer):
            by_blocks = min(op.blocks or SMS, 10) * BLOCK_BYTES_PER_S
            rate = self._dma_bytes_per_s if op.executor == "dma" else by_blocks
            return op.paced_s if op.only_holds else max(op.paced_s, op.size_bytes / rate)
        others = [] if in_turn else [each for each in ops if not isinstance(each, Gemm)]
        held = max(op.sharing.spared_sms, sum(each.blocks or 0 for each in others))
        time_s = WORK_S * SMS / (SMS - held) * (1.05 if held > op.sharing.spared_sms else 1)
        return time_s * (1.1 if any(not each.only_holds for each in others) else 1)


def study(folder, keys, transfer="G0->G0->G0", dma_bytes_per_s=1e9):
    traffic = f"{{pattern: transfers, transfers: {transfer}, size: 700MB}}"
    plan = f"tests: [{{pattern: interference, traffic: {traffic}, repeats: 2, {keys}}}]"
    results = Results(drive(folder, plan, SharedGpu(dma_bytes_per_s)))
    ((setting,),) = settings_by_test(results).values()
    return setting


def test_planted_causes_are_recovered_and_shown(tmp_path):
    found = study(tmp_path, "explain: true")
    sms = 1.05 * SMS / (SMS - 16)
    assert found.workload.mean == pytest.approx(1.1 * sms)
    parts = {cause: part.mean / (found.workload.mean - 1) for cause, part in found.causes.items()}
    share = np.log(sms) / np.log(1.1 * sms)
    expected = {"lost_to_sms": share, "lost_to_memory": 1 - share, "unexplained": 0}
    assert parts == pytest.approx(expected, abs=1e-9)
    said = " ".join(invoke("show", tmp_path).expect(0).stdout.split())
    assert "changes by +31.4% (±0.0) beside the traffic: +20.5% (±0.0) from lost SMs" in said


def test_dma_loses_nothing_to_sms(tmp_path):
    causes = study(tmp_path, "explain: true", "C0->D0->G0").causes
    assert (causes["lost_to_sms"].mean, causes["lost_to_memory"].mean) == pytest.approx((0, 0.1))


def test_the_clock_is_counted_once_and_what_no_control_shows_is_unexplained():
    def row(condition, cycles, hertz):
        keys = {"role": "workload", "flags": [], "op_index": 0, "repeat": 0}
        return keys | {"condition": condition, "mean_seconds": cycles / hertz, "sm_clock_hz": hertz}

    # Each cause doubles the time, and so does one that no control has.
    rows = [
        row("alone", 1, 8),
        row("held", 2, 9),
        row("held_apart", 3, 7),
        row("moving_apart", 6, 5),
    ]
    add_causes([*rows, beside := row("concurrent", 8, 4) | {"slowdown": 16}])
    assert [beside[cause] for cause in CAUSES] == pytest.approx([15 / 4] * 4)


def test_the_search_finds_the_best_of_the_grid_in_a_third_of_its_trials(tmp_path):
    found, grid = (study(tmp_path / way, f"tune: {way}").tuned for way in ("true", "all"))
    # With 4 blocks the copy takes 17.5 ms, with 6 it takes 11.7, and with 8 the GEMM takes longer.
    assert found.winner.setting == grid.winner.setting == Overlap("kernel", 6, carve_out=6)
    assert found.winner.time_s.mean == pytest.approx(0.7 / 60)
    assert found.in_turn.time_s.mean == pytest.approx(WORK_S + 0.007)
    assert 3 * len(found.candidates) < len(grid.candidates)


def test_dma_is_tried_between_devices_and_the_setting_is_printed(tmp_path):
    tuned = study(tmp_path, "tune: true", "C0->G0->G0", 1e11).tuned
    assert tuned.winner.setting == Overlap("dma")
    assert "kernel" in {each.setting.mover for each in tuned.confirmed if not each.setting.in_turn}
    assert "non_blocking=True" in invoke("show", tmp_path).expect(0).stdout
    assert invoke("compare", tmp_path, tmp_path).expect(0)


def test_the_simplest_of_equals_wins_and_only_a_sure_difference_tells_settings_apart():
    plain = Overlap("nccl", 8)
    times = {
        replace(plain, traffic_sms=8): (1.0, 1.0, 1.0),
        plain: (1.005, 1.005, 1.005),
        replace(plain, width=4): (0.95, 1.05, 1.15),
        replace(plain, width=16): (1.04, 1.05, 1.05),
    }
    tuned = Tuned([Candidate(each, 1, dict(enumerate(own)), None) for each, own in times.items()])
    assert tuned.winner.setting == plain
    assert [each.setting for each in tuned.ties] == [*times][::2]


def test_the_report_plots_the_slowdown_by_rate_and_by_cause(tmp_path):
    traffic = "{pattern: transfers, transfers: G0->G0->G0, rate: [0, 20 GB/s, 90GB/s]}"
    plan = f"tests: [{{pattern: interference, traffic: {traffic}, repeats: 1, explain: true}}]"
    settings = settings_by_test(Results(drive(tmp_path, plan, SharedGpu(1e9)))).values()
    assert [own[0].traffic_gb_per_s for own in settings] == pytest.approx([0, 20, 90])
    invoke("report", tmp_path).expect(0)
    page = (tmp_path / "report.html").read_text()
    assert "slowdown against the rate of its traffic" in page
    assert "slowdown by cause" in page


def test_rounds_on_real_threads_take_the_longer_side_together_and_the_sum_in_turn(
    run_plan, tmp_path
):
    (tmp_path / "m.py").write_text("import time\ndef make(device): return lambda: time.sleep(0.02)")
    plan = """
    tests:
      - {pattern: interference, workload: "m.py:make", tune: true, explain: true,
         repeats: 1, launches: 0, settle: 0, iterations: 2, warmups: 0,
         traffic: {pattern: transfers, transfers: C0->C0->C0, size: 300kB, rate: 10MB/s}}
    """
    run = run_plan(plan, ranks=1).expect(0)
    rounds = run.rows(condition="confirmed", role="workload")
    in_turn = [row["min_seconds"] for row in rounds if "in_turn" in row["setting"]]
    together = [row["min_seconds"] for row in rounds if "in_turn" not in row["setting"]]
    assert 0.029 < min(together) < 0.049 < min(in_turn)
    assert {row["gb_per_s"] for row in run.rows(condition="confirmed")} == {None}
    assert run.rows(condition="concurrent", role="workload")[0]["lost_to_memory"] is not None


@pytest.mark.mpi
def test_the_ranks_of_a_collective_take_the_same_rounds_at_any_pace(run_plan, tmp_path):
    pause = "time.sleep(random.random() / 300)"
    (tmp_path / "m.py").write_text(f"import random, time\ndef make(device): return lambda: {pause}")
    plan = """
    tests:
      - {pattern: interference, workload: "m.py:make", tune: true, timeout: 30s,
         repeats: 1, launches: 0, settle: 0.1s, duration: 0.02s,
         traffic: {pattern: collective, size: 1KiB}}
    """
    rows = run_plan(plan, dispatch="mpi").expect(0).rows(condition="confirmed")
    assert {row["status"] for row in rows} == {"ok"}
    assert len({(r["step_id"], r["iterations"]) for r in rows}) == len({r["step_id"] for r in rows})


def test_the_widths_of_several_kernels_on_a_gpu_are_those_that_they_really_get():
    cluster = assign([inventory(gpus=linked_gpus(8))], None)
    alone = steps_of("{pattern: all_to_all}", cluster)[0]
    ops = [routed.op for routed in alone.ops]
    sides = Sides(Step([Gemm(ops[0].device, 8, 8, 8, "fp16")]), Step(ops))
    row = {"path": "peer", "op": "transfer", "executor": "kernel"}
    space = Settings(sides, cluster, dict.fromkeys(range(len(ops)), row))
    assert space.widths == [7, 14, 21, 28]
    assert {each.traffic_sms for each in space.all()} == {None, 8, 16, 24, 32}
    assert {op.blocks for op in space.applied(Overlap("kernel", 21)).traffic.ops} == {3}
