"""The times here are made up, so that arithmetic gives the right answer."""

import pytest

from linkgauge.orchestrator.driver.rows.builder import build_rows
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.model.roster import assign
from linkgauge.workers.protocol.messages import Failure, OpFailure, SeriesKey
from tests.support.clusters import inventory, linked_gpus, steps_of, two_sockets
from tests.support.intervals import ran, samples_of

TWO = assign([inventory(gpus=linked_gpus(2))], None)


def rows_of(test, *intervals, cluster=TWO, samples=(), **outcome):
    (step,) = steps_of(test, cluster)
    outcome = Outcome(dict(enumerate(intervals)), **outcome)
    return build_rows(step, outcome, samples, cluster).results


MI300X = assign([two_sockets(gpus=2, architecture="gfx942", cache_bytes=256 << 20)], None)
COPY = "{pattern: transfers, transfers: G0->G0->G0, size: 1GB}"


def test_a_billion_bytes_in_a_second_is_one_gb_per_s():
    (row,) = rows_of(COPY, ran(0, 1.0, 1.0, 1.0, 1.0, 9.0))
    assert (row["seconds"], row["gb_per_s"], row["memory_gb_per_s"]) == (1.0, 1.0, 2.0)
    assert (row["iterations"], row["end_ns"] - row["start_ns"]) == (5, 13 * 10**9)
    assert row["flags"] == ["stalled"]
    assert row.get("overlap") is None


def test_ops_that_take_turns_halve_the_aggregate_and_are_flagged():
    rows = rows_of("{pattern: a2a, size: 1GB}", ran(0, 1, 1), ran(2, 1, 1))
    assert [(r["gb_per_s"], r["step_gb_per_s"], r["overlap"]) for r in rows] == [(1, 1, 0)] * 2
    assert [row["flags"] for row in rows] == [["not_overlapped"]] * 2


def test_a_slow_op_beside_a_fast_one_is_not_flagged():
    rows = rows_of("{pattern: a2a, size: 1GB}", ran(0, 1, 1), ran(0, 4, 4))
    assert [(row["overlap"], row["flags"]) for row in rows] == [(1.0, []), (0.25, [])]
    assert rows[0]["step_gb_per_s"] == 4 / 8


def test_a_corrupt_op_has_no_number():
    good, bad = rows_of("a2a", ran(0, 1), ran(0, 1), faults={1: "wrong data"})
    assert (good["status"], bad["status"], bad["reason"]) == ("ok", "corrupt", "wrong data")
    assert (bad["seconds"], bad["gb_per_s"], bad["step_gb_per_s"]) == (None, None, None)


def test_a_failed_rank_costs_only_its_own_ops():
    cluster = assign([inventory()] * 2, None)
    test = "{pattern: transfers, transfers: C0->C0->C0}"
    rows = rows_of(test, ran(0, 1), cluster=cluster, failures={1: Failure("timeout", "late")})
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", None), ("timeout", "late")]


@pytest.mark.parametrize(
    "outcome",
    [
        {"faults": {1: "broken"}},
        {"op_failures": {1: OpFailure("failed", "unreachable", "broken")}},
        {"failures": {3: Failure("failed", "broken")}},
    ],
)
def test_a_fault_of_the_traffic_between_other_hosts_is_told_and_blames_no_victim(outcome):
    cluster = assign([inventory(f"node{number}") for number in range(4)], None)
    hosts = "workload_hosts: 'node[0-1]', traffic_hosts: 'node[2-3]'"
    test = f"{{pattern: interference, workload: incast, traffic: incast, {hosts}}}"
    step = steps_of(test, cluster)[1]
    (row,) = build_rows(step, Outcome({0: ran(1, 1), 1: ran(0, 3)}, **outcome), (), cluster).results
    assert (row["status"], row["failure_code"]) == ("failed", None)
    assert row["reason"] == "in the background on node[2-3], broken"


def test_a_workload_is_skipped_if_its_traffic_lacks_gpudirect():
    cluster = assign([inventory(f"node{number}") for number in range(2)], None)
    step = steps_of("{pattern: interference, workload: incast, traffic: incast}", cluster)[1]
    outcome = Outcome({0: ran(1, 1)}, op_failures={1: OpFailure("failed", "no_gpudirect", "none")})
    (row,) = build_rows(step, outcome, (), cluster).results
    assert (row["status"], row["skip_code"]) == ("skipped", "no_gpudirect")


@pytest.mark.parametrize(
    ("test", "cluster", "flags"),
    [
        ("{pattern: transfers, transfers: G0->G0->G0, size: 25MiB}", TWO, ["fits_in_cache"]),
        ("{pattern: transfers, transfers: G0->G0->G0, size: 26MiB}", TWO, []),
        ("{pattern: transfers, transfers: C0->C0->C0, size: 16MiB}", TWO, ["fits_in_cache"]),
        ("{pattern: transfers, transfers: C0->G0->N, size: 16MiB}", TWO, []),
        ("{pattern: transfers, transfers: C0->C0->C0, threads: 4}", TWO, []),
        ("{pattern: transfers, transfers: C0->C0->C0, threads: 5}", TWO, ["oversubscribed"]),
        (COPY, assign([inventory(gpus=linked_gpus(1))], [0, 0]), ["shared_gpu"]),
        ("{pattern: transfers, transfers: G0->G0->G1}", MI300X, []),
        ("{pattern: transfers, transfers: C0->D0->G0, size: 64MiB}", MI300X, []),
        ("{pattern: transfers, transfers: G0->G0->G0}", MI300X, []),
        ("{pattern: transfers, transfers: G0->G0->N}", MI300X, ["fits_in_cache"]),
        ("{pattern: transfers, transfers: G1->G0->N, size: 32MiB}", MI300X, ["fits_in_cache"]),
    ],
)
def test_flags_of_the_set_up(test, cluster, flags):
    assert rows_of(test, ran(0, 1), cluster=cluster)[0]["flags"] == flags


def test_scattered_iterations_are_unstable():
    assert rows_of(COPY, ran(0, 1, 1.3, 1, 1.3, 1, 1.3))[0]["flags"] == ["unstable"]


@pytest.mark.parametrize(
    ("usual_s", "longest_s", "flags"),
    [(0.01, 0.6, ["stalled"]), (0.01, 0.21, []), (4, 5, []), (4, 6.5, ["stalled"])],
)
def test_an_iteration_that_is_far_longer_than_the_rest_has_stalled(usual_s, longest_s, flags):
    assert rows_of(COPY, ran(0, *[usual_s] * 7, longest_s))[0]["flags"] == flags


@pytest.mark.parametrize(
    ("device", "time_s", "flags"),
    [("R0G0", 1.5, ["throttled"]), ("R0G0", 0.5, []), ("R0G1", 1.5, [])],
)
def test_throttling_counts_only_on_the_ops_gpu_while_it_is_timed(device, time_s, flags):
    samples = [samples_of((SeriesKey("throttled", device),), [time_s, 1.9], [1, 0])]
    assert rows_of(COPY, ran(1, 1), samples=samples)[0]["flags"] == flags
