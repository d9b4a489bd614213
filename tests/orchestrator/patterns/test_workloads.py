"""Any workload can be studied: how a plan names it, and what a user's function can do to a run."""

import json
from pathlib import Path

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.plan.loader import load_plan, parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.steps import plan_steps
from linkgauge.slurm.submit import BatchJob, script
from tests.support.clusters import inventory, linked_gpus, steps_of
from tests.support.commands import invoke

GPU = assign([inventory(gpus=linked_gpus(1))], None)
TEN_HOSTS = assign([inventory(f"node{number}") for number in range(10)], None)
COPY = "{pattern: transfers, transfers: C0->C0->C0, size: 1MiB}"
BRIEF = "repeats: 2, settle: 0, iterations: 3, launches: 0"

MODEL = """
import os, time
from pathlib import Path

import neighbour

Path(__file__).with_name("imported").touch()


def make(device, fault=None, times=0, **others):
    with Path(__file__).with_name("built").open("a") as log:
        print(device, others, file=log)
    count = Path(__file__).with_name(f"count-{fault}")

    def step():
        time.sleep(neighbour.SECONDS)
        if fault and (not count.exists() or len(count.read_text()) < times):
            with count.open("a") as file:
                file.write("x")
            {"raises": lambda: 1 / 0, "crashes": os.abort, "hangs": lambda: time.sleep(60)}[fault]()

    return step
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "neighbour.py").write_text("SECONDS = 0.002")
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path


def workloads(keys, *settings, cluster=GPU):
    plan = parse_plan(f"tests: [{{pattern: interference, {keys}}}]", "p.yaml", settings)
    tests = outline(plan, cluster).plan.tests
    return [next(plan_steps([test], cluster)) for test in tests]


@pytest.mark.parametrize(
    ("written", "work", "flop"),
    [
        ("gemm", "fp16 GEMM 8192x8192x8192", 2 * 8192**3),
        ("{gemm: {m: 64, batch: 3, dtype: FP8}}", "3 x fp8 GEMM 64x64x64", 6 * 64**3),
        ("Attention", "bf16 causal attention 2x32x4096x128", 2**38),
        ("{attention: {sequence: 8, causal: no}}", "bf16 attention 2x32x8x128", 2**21),
        ("'some.module:make'", "some.module:make()", None),
    ],
)
def test_a_workload_says_what_it_computes(written, work, flop):
    (step,) = workloads(f"workload: {written}")
    assert [(routed.op.work, routed.op.flop) for routed in step.ops] == [(work, flop)]


def test_arguments_keep_their_spelling_and_get_the_types_that_they_show():
    args = "{N: [1, 2], lr: 1e-3, name: '8', dtype: bf16, on: True, shape: [[2, 3]], "
    args += "none: ~, D: {K: 1}}"
    steps = workloads(f"workload: {{python: 'm:f', args: {args}}}", "workload.args.Late='7'")
    expected = {"lr": 0.001, "name": "8", "dtype": "bf16", "on": True, "shape": [2, 3]}
    expected |= {"none": None, "D": {"K": 1}, "Late": "7"}
    assert [json.loads(step.ops[0].op.arguments) for step in steps] == [
        expected | {"N": n} for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            "workload: {gemm: {}, python: 'm:f'}",
            "exactly one of gemm, attention, python and pattern",
        ),
        ("workload: {python: model.py}", '"model.py" is not FILE:FUNCTION or MODULE:FUNCTION'),
        ("workload: {python: 'absent.py:f'}", "there is no file"),
        ("workload: {attention: {head: 4}}", 'unknown key "head". Did you mean "heads"?'),
        ("workload: {gemm: {}, args: {a: 1}}", "args are for a python workload"),
        ("workload: interference", "cannot be the workload of another pattern"),
        ("workload: ring, tune: true", "tune: it is for a workload that computes"),
        ("workload_hosts: 'node[8-11]'", "node[10-11] is not among the hosts for it"),
        ("workload_hosts: 'node[0-8]'", "leaves the traffic fewer than two hosts"),
        ("workload_hosts: 150%", "nor 1% to 99%"),
        ("carve_out: 8, traffic_sms: 8", "Set one of them"),
        ("rate: 360", "Write 360GB/s or 360Gbit/s"),
        ("rate: 400Gb/s", "may be bits or bytes"),
        ("rate: -1GB/s", "neither 0 nor"),
    ],
)
def test_a_mistake_has_its_place_and_cause(keys, cause):
    with pytest.raises(PlanError) as caught:
        workloads(keys, cluster=TEN_HOSTS)
    (mistake,) = map(str, caught.value.mistakes)
    assert mistake.startswith("p.yaml:1:")
    assert cause in mistake


@pytest.mark.parametrize("text", ["50GB/s", "50 GB/S", "400Gbit/s", "400 Gbps", "5e4MB/s"])
def test_a_rate_is_read_in_bytes_or_bits(text):
    (step,) = steps_of(f"{{pattern: transfers, transfers: G0->G0->G0, rate: {text}}}", GPU)
    assert step.ops[0].op.tuning.rate == 50e9


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("workload: {gemm: {m: 100, dtype: fp8}}", "multiples of 16"),
        (
            "traffic: {pattern: transfers, transfers: G0->G0->G0, rate: 0, blocks: 200}",
            "at most 132",
        ),
        (
            "traffic: {pattern: transfers, transfers: C0->C0->C0, rate: 0, transport: tcp}",
            "nothing to",
        ),
    ],
)
def test_what_cannot_run_as_asked_is_skipped(keys, reason):
    steps = steps_of(f"{{pattern: interference, {keys}}}", GPU)
    assert reason in next(skip.reason for step in steps for skip in step.skipped)


@pytest.mark.parametrize(
    ("keys", "victims", "others"),
    [
        ("workload_hosts: 20%", {0, 5}, {1, 2, 3, 4, 6, 7, 8, 9}),
        ("workload_hosts: 'NODE[7,9]', traffic_hosts: 'node[2-4]'", {7, 9}, {2, 3, 4}),
    ],
)
def test_two_patterns_each_range_over_hosts_of_their_own(keys, victims, others):
    test = f"{{pattern: interference, workload: latency, traffic: incast, {keys}}}"
    step = steps_of(test, TEN_HOSTS)[1]
    ranks = {
        is_traffic: {
            d.rank for r in step.ops if r.op.background == is_traffic for d in r.op.devices
        }
        for is_traffic in (False, True)
    }
    assert ranks == {False: victims, True: others}
    assert {routed.op.dst.rank for routed in step.ops if routed.op.background} == {min(others)}
    assert (step.schedule.iterations, step.schedule.head_start_s) == (1000, 0.5)


def test_a_list_of_traffic_is_swept_from_the_defaults_and_from_the_command_line():
    def sides(*settings):
        tests = outline(load_plan("congestion", settings), TEN_HOSTS).plan.tests
        return [[type(each).__name__ for each in test.params.with_nested()[1:]] for test in tests]

    victims = ("Latency", "Collectives")
    assert sides() == [[victim, load] for victim in victims for load in ("Incast", "AllToAll")]
    assert sides("traffic=[ring, none]", "workload.iterations=5") == [
        [victim, load] for victim in victims for load in ("Ring", "NoTraffic")
    ]


def test_a_function_is_built_once_and_only_run_imports_it(run_plan, model):
    plan = f"""
    tests:
      - {{pattern: interference, {BRIEF}, traffic: {COPY},
         workload: {{python: "model.py:make", args: {{Batch: 8}}}}}}
    """
    run = run_plan(plan, ranks=1).expect(0)
    assert (model / "built").read_text() == "cpu {'Batch': 8}\n"
    rows = run.rows(role="workload")
    assert {(row["op"], row["work"]) for row in rows} == {("workload", "model.py:make(Batch=8)")}
    assert min(row["min_seconds"] for row in rows) >= 0.002
    (model / "imported").unlink()
    invoke("plan", model / "plan.yaml", "--hosts", 2).expect(0)
    for command in ("check", "show", "report"):
        invoke(command, run.directory).expect(0)
    assert not (model / "imported").exists()


@pytest.mark.slow
def test_a_function_that_fails_costs_its_step_and_blames_no_host(run_plan, model):
    plan = f"""
    defaults: {{{BRIEF}, timeout: 4s, traffic: {COPY}, workload: {{python: "model:make"}}}}
    tests:
      - {{pattern: interference, workload: {{args: {{fault: [crashes, hangs], times: 1}}}}}}
      - {{name: always, pattern: interference, workload: {{args: {{fault: raises, times: 99}}}}}}
    """
    run = run_plan(plan, ranks=1)
    assert run.code == 1
    for fault, status in (("crashes", "failed"), ("hangs", "timeout")):
        assert [row["status"] for row in run.rows(sweep=f"fault={fault}")] == [status] + ["ok"] * 7
    rows = run.rows(test="always")
    assert [row["status"] for row in rows[:4]] == ["failed", "failed", "skipped", "ok"]
    assert 'model.py", line 20, in step' in rows[0]["reason"]
    assert rows[0]["reason"].endswith("ZeroDivisionError: division by zero")
    assert "linkgauge" not in rows[0]["reason"].replace(str(model), "")
    assert json.loads(invoke("check", run.directory, "--json").stdout)["bad_hosts"] == []


def test_a_submitted_plan_finds_its_function_from_the_copy(model):
    text = "tests: [{pattern: interference, workload: 'model.py:make'}]"
    (model / "p.yaml").write_text(text)
    batch = script(
        BatchJob(1, 1, None, None, "mpi", ()), load_plan(str(model / "p.yaml")), Path("/elsewhere")
    )
    assert (setting := f'folder="{model}"') in batch
    assert parse_plan(text, "job.yaml", [setting], Path("/elsewhere")).folder == model


def test_paced_copies_arrive_whole_no_sooner_than_their_rate_allows(run_plan):
    plan = """
    defaults: {size: 3000001, iterations: 3, warmups: 1}
    tests:
      - {pattern: transfers, transfers: [C0->C0->C0, C0->C0->N], rate: [0, 100MB/s], threads: 2}
      - {pattern: transfers, transfers: C0->C0->C0, rate: 400Mbit/s, transport: tcp, streams: 2}
      - {pattern: interference, workload: attention, traffic: none, repeats: 1, settle: 0}
    """
    run = run_plan(plan, ranks=1).expect(0)
    rows = run.rows(op="transfer")
    assert [row["paced_gb_per_s"] for row in rows] == [0, 0, 0.1, 0.1, 0.05]
    assert [row["gb_per_s"] for row in rows[:2]] == [None, None]
    assert all(row["gb_per_s"] < 1.1 * row["paced_gb_per_s"] for row in rows[2:])
    assert {row["status"] for row in run.rows()} == {"ok"}
