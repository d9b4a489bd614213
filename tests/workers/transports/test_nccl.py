"""The nccl path runs between two ranks that share a real GPU."""

import re
from typing import get_args

import pytest

from linkgauge.workers.protocol.collectives import CollectiveKind, ElementType, Reduction
from tests.support.gpu import NCCL_ON_LOOPBACK

pytestmark = pytest.mark.gpu

COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"]


def test_nccl_runs_every_collective_with_two_ranks(run_plan):
    plan = f"""
    tests:
      - {{pattern: collective, collective: {COLLECTIVES}, size: [8, 16000008]}}
      - {{name: timed, pattern: collective, size: 1MiB, duration: 0.3s, settle: 0.1s}}
    """
    run = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK).expect(0)
    rows = run.rows(test="collective")
    assert [row["collective"] for row in rows[::4]] == COLLECTIVES
    assert [(row["status"], row["path"]) for row in rows] == [("ok", "nccl")] * 20
    first, second = run.rows(test="timed")
    assert first["iterations"] == second["iterations"] > 1


def statuses(run):
    return {(row["status"], row["reason"]) for row in run.rows()}


def communicators(folder):
    """Count those that each process has built, by NCCL's own log."""
    return [log.read_text().count("Init COMPLETE") for log in folder.glob("*.log")]


def logged(folder):
    return NCCL_ON_LOOPBACK | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{folder}/%p.log"}


def test_every_kind_type_and_reduction_runs_on_one_communicator(run_plan, tmp_path):
    kinds, types, ways = (list(get_args(each)) for each in (CollectiveKind, ElementType, Reduction))
    plan = f"""
    defaults: {{size: 64KiB, warmups: 0, iterations: 1}}
    tests:
      - {{pattern: collective, collective: {kinds}, register: [false, true]}}
      - {{name: types, pattern: collective, dtype: {types}, reduce: {ways}}}
      - name: in place
        pattern: collective
        collective: [all_reduce, all_gather, reduce_scatter, broadcast, reduce, gather, scatter]
        in_place: true
    """
    run = run_plan(plan, gpus="0,0", ranks=2, env=logged(tmp_path)).expect(0)
    ran = [row for row in run.rows() if "reducing fp8" not in (row["reason"] or "")]
    assert {(row["status"], row["network"]) for row in ran} == {("ok", "Socket")}
    assert communicators(tmp_path) == [1, 1]


@pytest.mark.parametrize(("kind", "devices"), [("sendrecv", "R0G0"), ("all_reduce", "R0G0, R1G0")])
def test_graphs_and_direct_calls_take_turns(run_plan, kind, devices):
    plan = f"""
    defaults: {{collective: {kind}, devices: [{devices}], size: [8, 4MiB], timeout: 20s}}
    tests:
      - {{name: first, pattern: collective, graph: true, iterations: 40}}
      - {{name: direct, pattern: collective, graph: false}}
      - {{name: again, pattern: collective, graph: true, register: true}}
    """
    run = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK).expect(0)
    assert statuses(run) == {("ok", None)}
    assert all(row["graph"] == (row["test"] != "direct") for row in run.rows())


def test_a_survey_changes_partners_on_one_communicator(run_plan, tmp_path):
    plan = "tests: [{pattern: survey, transport: nccl, size: 1MiB, retests: 0, timeout: 30s}]"
    run = run_plan(plan, gpus="0,0,0", ranks=3, env=logged(tmp_path)).expect(0)
    assert [(row["status"], row["src_nics"]) for row in run.rows()] == [("ok", ["lo"])] * 6
    assert communicators(tmp_path) == [1, 1, 1]


def test_nccl_moves_transfers_and_ping_pongs(run_plan):
    plan = f"""
    defaults: {{transport: nccl, size: 4000003}}
    tests:
      - {{pattern: all_to_all, mode: [copy, write], iterations: 100}}
      - {{pattern: survey}}
      - {{pattern: latency, size: 8, iterations: 50, warmups: 5}}
      - {{pattern: parallel_copy, size: {2**32 + 7}, warmups: 0, iterations: 1}}
    """
    rows = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK).expect(0).rows()
    assert [(row["status"], row["path"]) for row in rows] == [("ok", "nccl")] * 8


def test_nccl_obeys_its_cta_limit_and_runs_in_the_background(run_plan):
    plan = """
    defaults: {settle: 0, duration: 0.1s, repeats: 1, launches: 2, gemm: {m: 2048}}
    tests:
      - {name: self, pattern: collective, collective: all_to_all, devices: R0G0, blocks: [2, 8]}
      - {pattern: gemm_interference, traffic: {pattern: collective, size: 1MiB}}
    """
    run = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK).expect(0)
    two, eight = run.rows(test="self")
    assert eight["gb_per_s"] == pytest.approx(4 * two["gb_per_s"], rel=0.25)
    assert {row["status"] for row in run.rows()} == {"ok"}


def test_rows_record_the_network_that_nccl_chose(run_plan):
    plan = f"""
    defaults: {{transport: nccl, size: 1MiB}}
    tests:
      - {{pattern: survey}}
      - {{pattern: latency, size: 8}}
      - {{pattern: collective, collective: {COLLECTIVES}}}
      - {{name: limited, pattern: collective, collective: [all_reduce, all_to_all], blocks: 1}}
    """
    run = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK).expect(0)
    assert "NCCL " not in run.stdout
    for row in run.rows():
        assert (row["status"], row["network"], row["gpudirect"]) == ("ok", "Socket", False)
        assert row["src_nics"] == row["dst_nics"] == ["lo"]
        assert row["channels"] == 1 if row["test"] == "limited" else row["channels"] > 1


def test_a_limit_that_nccl_would_exceed_gives_no_figure(run_plan, tmp_path):
    env = {"NCCL_MIN_NCHANNELS": "4", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{tmp_path}/%p.log"}
    plan = "tests: [{pattern: collective, size: 1MiB, blocks: [2, 4]}]"
    rows = run_plan(plan, gpus="0,0", ranks=2, env=NCCL_ON_LOOPBACK | env).expect(0).rows()
    assert [row["status"] for row in rows] == ["skipped", "skipped", "ok", "ok"]
    assert "NCCL took 4 channels, and so would not keep to 2 blocks" in rows[0]["reason"]
    assert ["via NET/Socket/0" in log.read_text() for log in tmp_path.glob("*.log")] == [True] * 2


def test_an_error_has_nccls_own_message(run_plan):
    env = NCCL_ON_LOOPBACK | {"NCCL_SOCKET_IFNAME": "=absent0"}
    run = run_plan("tests: [{pattern: collective, size: 1MiB}]", gpus="0,0", ranks=2, env=env)
    reason = run.rows()[0]["reason"]
    assert re.search("NCCL's last message: Bootstrap ?: no socket interface found", reason)
    assert "memlock" not in reason


def test_losing_a_peer_in_mid_transfer_is_an_error_and_no_time_out(start_plan, tmp_path):
    env = logged(tmp_path)
    plan = "tests: [{pattern: collective, size: 128MiB, iterations: 30}]"
    command = start_plan(plan, gpus="0,0", ranks=2, env=env)

    def connected():
        logs = [log for log in tmp_path.glob("*.log") if "Connected all rings" in log.read_text()]
        return len(logs) == 2 and logs

    pid = int(command.wait_for(connected)[0].stem)
    (worker,) = (process for process in command.processes() if process.pid == pid)
    worker.kill()
    rows = command.finish().rows(step_index=0)
    assert [row["status"] for row in rows] == ["failed", "failed"]
    assert any("NCCL's last message" in row["reason"] for row in rows), rows
