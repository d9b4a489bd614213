"""Every kind of workload runs beside traffic on a real GPU, and is explained and tuned."""

from importlib.util import find_spec

import pytest

from linkgauge.orchestrator.store.schema import CAUSES
from tests.support.commands import ROOT

pytestmark = pytest.mark.gpu

FUNCTIONS = ROOT / "tests" / "support" / "gpu_workloads.py"
BRIEF = "repeats: 1, settle: 0.02s, duration: 0.05s, launches: 0"
COPY = "{pattern: transfers, transfers: G0->G0->G0, size: 256MiB, rate: 200GB/s}"


@pytest.fixture(autouse=True)
def _needs_torch():
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("no PyTorch and Triton here")


def problems(run):
    return {
        (row["test"], row["sweep"], row["reason"]) for row in run.rows() if row["status"] != "ok"
    }


def test_each_library_is_timed_on_the_stream_that_it_is_given(run_plan):
    plan = f"""
    defaults: {{{BRIEF}, traffic: {COPY}, traffic_sms: 64}}
    tests:
      - {{name: fp8, pattern: interference, workload: {{gemm: {{m: 8192, dtype: fp8}}}}}}
      - {{name: batch, pattern: interference, workload: {{gemm: {{m: 2048, batch: 32}}}}}}
      - {{name: attention, pattern: interference, workload: {{attention: {{}}, graph: [no, yes]}}}}
      - name: functions
        pattern: interference
        workload:
          python: ["{FUNCTIONS}:with_cupy", "{FUNCTIONS}:with_triton", "{FUNCTIONS}:with_torch"]
          graph: [no, yes]
    """
    run = run_plan(plan, gpus="0")
    assert problems(run) == set()
    slowdowns = [row["slowdown"] for row in run.rows(role="workload", condition="concurrent")]
    # Each has lost half of the SMs. On any other stream it would have lost none.
    assert len(slowdowns) == 10
    assert min(slowdowns) > 1.05, slowdowns
    assert "host_bound" not in run.rows(test="attention", condition="alone")[0]["flags"]


def test_a_step_that_cannot_be_timed_is_refused_or_flagged(run_plan):
    plan = f"""
    defaults: {{{BRIEF}, traffic: none, workload: {{python: "{FUNCTIONS}:with_torch"}}}}
    tests:
      - {{name: waits, pattern: interference, workload: {{args: {{waits: true}}}}}}
      - {{name: tiny, pattern: interference, workload: {{args: {{tokens: 8}}}}}}
      - {{name: strays, pattern: interference, workload: {{args: {{strays: true}}}}}}
    """
    run = run_plan(plan, gpus="0").expect(1)
    assert "host_bound" in run.rows(test="tiny")[0]["flags"]
    assert "waits for the whole GPU" in run.rows(test="waits")[0]["reason"]
    assert "leaves work on another stream" in run.rows(test="strays")[0]["reason"]


def test_a_paced_transfer_delivers_every_byte_and_is_no_faster_than_its_rate(run_plan):
    plan = """
    defaults: {size: 100000003, rate: [0, 20GB/s], sub_iterations: 2}
    tests:
      - {pattern: transfers, transfers: G0->G0->G0, blocks: 8, method: [loads, bulk]}
      - {pattern: transfers, transfers: [G0->G0->N, N->G0->G0, C0->G0->G0, C0->D0->G0]}
    """
    rows = run_plan(plan, gpus="0").expect(0).rows()
    assert {row["status"] for row in rows} == {"ok"}
    assert [row["gb_per_s"] for row in rows if not row["paced_gb_per_s"]] == [None] * 6
    assert max(row["gb_per_s"] or 0 for row in rows) < 20.4


def test_copies_and_collectives_are_explained_and_tuned(run_plan):
    plan = f"""
    counters: {{groups: [clocks, power], rate: 200Hz}}
    defaults: {{{BRIEF}, explain: true, tune: true, workload: {{gemm: {{m: 8192, dtype: bf16}}}}}}
    tests:
      - name: host
        pattern: interference
        traffic: {{pattern: transfers, transfers: C0->G0->G0, size: 64MiB}}
      - name: nccl
        pattern: interference
        traffic: {{pattern: collective, collective: all_to_all, devices: G0, blocks: 16}}
    """
    run = run_plan(plan, gpus="0")
    assert problems(run) == set()
    for row in run.rows(role="workload", condition="concurrent"):
        assert sum(row[cause] for cause in CAUSES) == pytest.approx(row["slowdown"] - 1)
    assert "dma" in {row["executor"] for row in run.rows(test="host", condition="tried")}
    assert run.stdout.count("Both end soonest with") == 2
