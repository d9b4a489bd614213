"""What `check` finds in each simulated night is followed through the nights."""

import polars as pl
import pytest

from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.judge.history.summary import summary_of
from tests.support import nights
from tests.support.nic_runs import NicRun
from tests.support.nights import told, verdict_on
from tests.support.simulator import DownNic, SlowCable, SlowNic
from tests.support.stored import DEVICES, op, store

CABLE = "leaf2a--spine2"
SLOW, DOWN = [SlowCable(CABLE, 0.5)], [DownNic(3, 1)]


def test_a_slow_cable_is_dated_and_blames_no_host(series):
    found = verdict_on(series([], [], SLOW, SLOW))
    assert told(found) == [("cable", "slow", CABLE, "night2")]
    assert found.bad_hosts == []
    assert (found.coverage["cable"].faulty, found.coverage["switch"].faulty) == ((CABLE,), ())


def test_a_cable_that_gets_ever_slower_is_degrading(series):
    found = verdict_on(series([], *([SlowCable(CABLE, share)] for share in (0.7, 0.6, 0.5))))
    assert told(found) == [("cable", "degrading", CABLE, "night1")]


def test_repaired_faults_are_no_findings(series):
    found = verdict_on(series([], SLOW, DOWN, DOWN, []))
    assert found.ok
    assert found.notes[0].message == f"faulty for a while, and normal since: node3:fab1, {CABLE}."


def test_a_nic_that_keeps_going_down_is_named_while_it_is_up(series):
    runs = series([], DOWN, [], DOWN, [], DOWN, [])
    found = verdict_on(runs)
    assert told(found) == [("nic", "down", "node3:fab1", "night1")]
    assert "keeps coming back: 3 times" in found.findings[0].message


def test_a_new_part_ends_a_fault_that_kept_coming_back(series):
    runs = series([], DOWN, [], DOWN, [], DOWN, [])
    for night, run in enumerate(runs):
        row = ("node3", "fab1", "hardware address", "new" if night == 6 else "old")
        more = pl.DataFrame([row], run.setup.schema, orient="row")
        runs[night] = nights.moved(run, night, setup=pl.concat([run.setup, more]))
    assert verdict_on(runs).ok


def test_a_nic_that_was_always_slow_is_no_pass(series):
    found = verdict_on(series(*[[SlowNic(2, 0, 0.7)]] * 3))
    assert told(found) == [("nic", "slow", "node2:fab0", "night0")]
    assert "its first run" in found.findings[0].message


def test_a_fault_that_both_the_class_and_the_past_show_is_one_finding(series):
    found = verdict_on(series([], [], [SlowNic(2, 0, 0.7)]))
    assert told(found) == [("nic", "slow", "node2:fab0", "night2")]


def test_a_run_that_cannot_see_a_fault_does_not_clear_it(series, surveyed):
    without_fabric = nights.moved(summary_of(surveyed(racks=None, hosts=3)), 2)
    found = verdict_on([*series(SLOW, [*SLOW, *DOWN]), without_fabric])
    assert sorted(each.components for each in found.findings) == [(CABLE,), ("node3:fab1",)]


def in_turn(*directories):
    return [nights.moved(summary_of(each), night) for night, each in enumerate(directories)]


def copy_between_gpus(directory, **columns):
    ops = [op("R0G0->R0G0->R0G1", "peer", work="copy", role="main", **columns)]
    hosts = {"a": {"slurm_name": None, "versions": {}}}
    return store(directory, ops, devices=DEVICES[:2], nics=[], hosts=hosts).directory


def test_a_run_that_skipped_an_op_does_not_clear_its_wrong_data(tmp_path):
    outcomes = {"corrupt": "wrong data", "skipped": "the GPU is in use", "ok": None}
    runs = in_turn(
        *(copy_between_gpus(tmp_path / s, status=s, reason=why) for s, why in outcomes.items())
    )
    assert (verdict_on(runs[:2]).bad_hosts, verdict_on(runs).bad_hosts) == (["a"], [])


def test_a_counter_that_is_full_does_not_clear_the_errors_that_filled_it(tmp_path):
    run = NicRun(tmp_path, hosts=3).survey()
    run.count("ib_errors", "mlx5_1:1", lambda host, *pair: 500 * (host == 2)).check()
    for sample in (each for each in run.counters if each["host"] == "node2"):
        sample["value"] = None
    run.check()
    found = verdict_on(in_turn(tmp_path / "run0", tmp_path / "run1"))
    assert told(found) == [("nic", "errors", "node2:fab1", "night0")]


@pytest.mark.parametrize("is_sampled", [False, True])
def test_only_a_run_that_samples_a_counter_clears_its_errors(tmp_path, is_sampled):
    run = NicRun(tmp_path, hosts=3).survey()
    run.count("ib_errors", "mlx5_1:1", lambda host, *pair: 500 * (host == 2)).check()
    run.counters[:] = [sample | {"value": 0.0} for sample in run.counters if is_sampled]
    run.check()
    found = verdict_on(in_turn(tmp_path / "run0", tmp_path / "run1"))
    assert told(found) == ([] if is_sampled else [("nic", "errors", "node2:fab1", "night0")])


def test_a_limit_that_the_fleet_misses_does_not_hide_a_fault_of_the_same_gpu(tmp_path):
    (run,) = in_turn(copy_between_gpus(tmp_path))
    gpu = {"hosts": ("a",), "components": ("a:G1",), "message": ""}
    run.findings[:] = [Finding(kind="limit", **gpu), Finding(kind="pcie", bad_hosts=("a",), **gpu)]
    assert verdict_on([run]).bad_hosts == ["a"]
