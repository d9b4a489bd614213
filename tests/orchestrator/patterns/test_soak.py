"""A soak loads every GPU and NIC in each of its steps."""

import json
from collections import Counter

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.plan.loader import load_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.steps import plan_steps
from linkgauge.workers.protocol.ops import Gemm
from tests.support.clusters import inventory, linked_gpus, names, steps_of, two_sockets, with_nics
from tests.support.commands import FLUSHING_OFTEN, invoke
from tests.support.nodes import Nodes


def hosts(count, gpus=2):
    return [with_nics(inventory(f"node{n}", linked_gpus(gpus)), n) for n in range(count)]


def test_an_hour_has_180_steps_in_which_every_gpu_computes_and_every_nic_sends_and_receives():
    cluster = assign(hosts(5), None)
    fitted = outline(load_plan("soak", ["duration=1h"]), cluster)
    steps = list(plan_steps(fitted.plan.tests, cluster))
    assert [step.schedule.duration_s for step in steps] == [20] * 180
    assert (fitted.steps, fitted.ops, len({step.step_id for step in steps})) == (180, 3600, 180)
    assert 3600 < fitted.estimated_s < 3700
    assert [share.tested for share in fitted.coverage.shares().values()] == [10, 10, 0, 0]
    nics, partners = [(rank, f"fab{n}") for rank in range(5) for n in (0, 1)], Counter()
    for step in steps:
        gemms = [routed.op for routed in step.ops if isinstance(routed.op, Gemm)]
        copies = [routed.op for routed in step.ops if not isinstance(routed.op, Gemm)]
        assert len({op.device for op in gemms if op.device.is_gpu and not op.background}) == 10
        assert sorted((op.src.rank, op.network.nics[0]) for op in copies) == nics
        assert sorted((op.dst.rank, op.network.nics[1]) for op in copies) == nics
        partners.update(op.dst.rank for op in copies if op.src.rank == 0)
    assert partners == dict.fromkeys([1, 2, 3, 4], 2 * 45)


@pytest.mark.parametrize(
    ("keys", "lengths_s"),
    [("duration: 50s, window: 11s", [10] * 5), ("duration: 8s", [2] * 4), ("", [20] * 30)],
)
def test_the_steps_are_equal_and_at_least_four(keys, lengths_s):
    steps = steps_of(f"{{pattern: soak, {keys}}}", assign(hosts(2), None))
    assert [step.schedule.duration_s for step in steps] == lengths_s


def test_a_host_without_gpus_computes_on_a_core_beside_one_that_has_them():
    cluster = assign([hosts(1)[0], hosts(2, gpus=0)[1]], None)
    gemms = [name for name in names(steps_of("soak", cluster)[0]) if "GEMM" in name]
    assert [name.split()[::4] for name in gemms] == [
        ["fp16", "R0G0"],
        ["fp16", "R0G1"],
        ["fp32", "R1C0"],
    ]


def test_one_host_only_computes():
    step = steps_of("{pattern: soak, gemm: {m: 64}}", assign([two_sockets(gpus=2)], None))[0]
    assert names(step) == [f"fp16 GEMM 64x64x64 on R0G{n}" for n in (0, 1)]


def test_a_window_that_makes_too_many_steps_is_refused_at_its_place():
    with pytest.raises(PlanError, match=r"plan.yaml:1:47: window: 1 h would take 3,600,000 steps"):
        steps_of("{pattern: soak, duration: 1h, window: 1ms}", assign(hosts(2), None))


@pytest.mark.slow
def test_real_workers_load_all_rdma_nics_beside_verified_gemms(tmp_path):
    nodes = Nodes(tmp_path, "gb200", hosts=2)
    run = nodes.run("soak", "duration=40ms", "size=32KiB", "gemm.m=64", "counters.groups=[]")
    rows = run.expect(0).rows()
    assert {row["status"] for row in rows} == {"ok"}
    work = Counter((row["step_index"], row["op"], row["path"]) for row in rows)
    assert work == {
        (n, *op): 8 for n in range(4) for op in [("gemm", "local"), ("transfer", "rdma")]
    }
    assert {tuple(row["src_nics"]) for row in run.rows(op="transfer")} == {
        (f"mlx5_{n}",) for n in range(4)
    }
    assert nodes.noted("refusals") == []


@pytest.mark.slow
def test_a_worker_that_dies_costs_one_step(start):
    settings = ("duration=3s", "window=0.5s", "size=1MiB", "gemm.m=256", "transport=tcp")
    options = ("--ranks=2", "--gpus=none", "-o", "run", *(f"--set={each}" for each in settings))
    command = start("run", "soak", *options, launcher=FLUSHING_OFTEN)
    command.wait_for(lambda: len([*command.directory.glob("results/*")]) > 1)
    command.processes("process.worker")[0].kill()
    rows = command.finish().expect(1).rows(role="main")
    assert len(rows) == 6 * 4
    assert len({row["step_id"] for row in rows if row["status"] != "ok"}) == 1


@pytest.mark.gpu
def test_a_gpu_computes_beside_traffic_and_is_judged_while_it_runs(start):
    settings = ("--set=duration=6s", "--set=transport=tcp", "--gpus=0", "--ranks=1")
    command = start("run", "soak", *settings, "--set=counters.rate=10Hz", "-o", "run")
    command.wait_for(lambda: len([*command.directory.glob("results/*")]) > 1)
    partial = json.loads(invoke("check", command.directory, "--json").stdout)
    assert "unfinished" in [finding["kind"] for finding in partial["findings"]]
    run = command.finish()
    gemms, copies = run.rows(op="gemm", status="ok"), run.rows(path="tcp", status="ok")
    assert (len(gemms), len(copies), len(run.rows())) == (4, 4, 8), run.stdout
    assert {row["work"] for row in gemms} == {"fp16 GEMM 16384x16384x16384"}
    for gemm, copy in zip(gemms, copies, strict=True):
        both_ns = min(gemm["end_ns"], copy["end_ns"]) - max(gemm["start_ns"], copy["start_ns"])
        assert both_ns > 1.3e9
        assert 10 < gemm["tflop_per_s"] < 5000
        assert gemm["power_w"] > 50
