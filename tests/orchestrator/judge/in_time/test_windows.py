"""Parts of long ops are slowed, in runs that are played out in time."""

import random
from functools import cache

import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from tests.support.stored import ns
from tests.support.timelines import Timeline, delays, only, slowdown, time_outs


def named(found):
    return [(finding.kind, *finding.components) for finding in found.findings], found.bad_hosts


def assert_between(finding, start_s, end_s):
    expected = ns(1e3 * start_s), ns(1e3 * end_s)
    assert (finding.start_ns, finding.end_ns) == pytest.approx(expected, abs=1.5e9)


@pytest.mark.parametrize(("hosts", "nics"), [(3, 0), (4, 0), (6, 2)])
def test_a_node_that_slows_for_the_last_18_s_of_a_ring_is_named_with_when(tmp_path, hosts, nics):
    timeline = Timeline(hosts, slowdown(0.2, 42, 99, "node2"), nics=nics).ring()
    found = check(timeline.stored(tmp_path))
    assert named(found) == ([("host", "node2")], ["node2"])
    (finding,) = found.findings
    assert_between(finding, 42, 60)
    assert (finding.symptom, finding.unit) == ("slow", "GB/s")
    assert (finding.measured, finding.expected) == pytest.approx((1, 5), rel=0.02)
    assert "ring: node2 was slow from 42 to 6" in finding.message
    assert "s into the run (2026-09-21 14:14:02 to 14:14:2" in finding.message
    assert finding.message.endswith("at other times (-80%).")


@pytest.mark.parametrize(
    ("speed", "start_s", "end_s", "iteration_s"),
    [
        (0.7, 20, 28, 0.05),
        (0.5, 0, 15, 0.2),
        (0.5, 1, 60, 0.2),
        (0.5, 0, 58, 0.2),
        (0.2, 39, 60, 1.4),
    ],
)
def test_a_slow_part_of_any_length_is_found(tmp_path, speed, start_s, end_s, iteration_s):
    timeline = Timeline(4, slowdown(speed, start_s, end_s, "node2:fab1"), nics=2)
    found = timeline.ring(60, iteration_s).judged(tmp_path)
    slow = [finding for finding in found.findings if finding.symptom == "slow"]
    assert [finding.components for finding in slow] == [("node2:fab1",)]
    assert_between(slow[0], start_s, end_s)


@pytest.mark.parametrize("nics", [0, 1, 2])
def test_a_node_that_is_slow_for_most_of_an_op_has_one_finding_that_says_when(tmp_path, nics):
    found = check(Timeline(6, slowdown(0.5, 5, 99, "node2"), nics=nics).ring().stored(tmp_path))
    (finding,) = found.findings
    assert found.bad_hosts == ["node2"]
    assert "is slow" in finding.message
    assert "was slow from 5 to 60 s" in finding.message
    assert_between(finding, 5, 60)


def test_slow_parts_are_counted_over_steps_and_told_apart_by_their_times(tmp_path):
    faults = [slowdown(0.5, start_s, start_s + 8, "node1") for start_s in (10, 40, 70)]
    timeline = Timeline(8, *faults, slowdown(0.2, 25, 35, "node2"), nics=0)
    found = timeline.ring().ring(30).judged(tmp_path)
    assert sorted(named(found)[0]) == [("host", "node1"), ("host", "node2")]
    (often,) = (finding for finding in found.findings if finding.hosts == ("node1",))
    assert "was slow 3 times" in often.message
    assert_between(often, 10, 78)


def test_one_slow_direction_names_the_link_and_no_host(tmp_path):
    fault = only(lambda op: op.src == "R2C0", slowdown(0.2, 42, 99))
    found = Timeline(6, fault, nics=0).ring().judged(tmp_path)
    assert named(found) == ([("link", "node2--node3")], [])


def test_hosts_that_slow_together_are_one_finding_and_none_is_excluded(tmp_path):
    found = Timeline(16, slowdown(0.2, 42, 99, "node2", "node9"), nics=0).ring().judged(tmp_path)
    assert named(found) == ([("cluster", "node2", "node9")], [])


def test_a_gpu_whose_copy_slows_is_named(tmp_path):
    found = Timeline(1, slowdown(0.5, 30, 45, "R0G1"), gpus=4).copies().judged(tmp_path)
    assert [(f.devices, f.bad_hosts) for f in found.findings] == [(("R0C0", "R0G1"), ("node0",))]
    assert_between(found.findings[0], 30, 45)


THROTTLING = [slowdown(0.72 + n / 50, 5 + 8 * n, 99, f"R0G{n}") for n in range(4)]


def test_a_gemm_that_slows_more_than_all_throttle_is_named(tmp_path):
    faults = *THROTTLING, slowdown(0.4, 40, 99, "R0G1")
    found = Timeline(1, *faults, gpus=4).gemms().judged(tmp_path)
    assert named(found) == ([("gpu", "node0:G1")], ["node0"])
    assert (found.findings[0].unit, found.findings[0].measured) == (
        "TFLOP/s",
        pytest.approx(500 * 0.74 * 0.4, rel=0.02),
    )
    assert_between(found.findings[0], 40, 60)


def test_many_faults_do_not_pass_for_wandering_speeds(tmp_path):
    hosts = [f"node{n}" for n in range(0, 24, 4)]
    in_turn = [slowdown(0.2, 10 * n, 10 * n + 9, host) for n, host in enumerate(hosts)]
    assert Timeline(24, *in_turn).ring().judged(tmp_path / "ring").bad_hosts == hosts
    hot = slowdown(0.5, 30, 99, *(f"R{n}G1" for n in range(6)))
    found = Timeline(8, hot, gpus=4).gemms().judged(tmp_path / "gemms")
    assert sorted(named(found)[0]) == [("gpu", f"node{n}:G1") for n in range(6)]


def test_what_slows_everywhere_is_a_note(tmp_path):
    throttled = Timeline(1, *THROTTLING, gpus=4).gemms().judged(tmp_path / "gpus")
    ring = Timeline(6, slowdown(0.2, 42, 99)).ring().judged(tmp_path / "ring")
    assert (throttled.findings, ring.findings) == ([], [])
    assert "Most like ops did so too" in throttled.notes[0].message
    (note,) = ring.notes
    assert "6 ops on node[0-5] slowed down by up to 80%, from 42 to 6" in note.message


def test_speeds_that_wander_exclude_nobody(tmp_path):
    @cache
    def factor(op, period):
        return 2 if random.Random(f"{op}{period}").random() < 0.05 else 1

    timeline = Timeline(48, lambda op, start_s, seconds: seconds * factor(op, start_s // 5))
    found = timeline.ring().judged(tmp_path)
    assert found.ok
    assert found.notes


def test_time_outs_that_come_close_together_are_no_stretch_and_hide_none(tmp_path):
    noisy = Timeline(4, delays(0.3, time_outs, "node1"), nics=2).ring(iteration_s=0.3)
    assert noisy.judged(tmp_path / "healthy").ok
    faults = delays(0.1, time_outs), slowdown(0.2, 42, 99, "node2")
    assert Timeline(6, *faults).ring().judged(tmp_path / "faulty").bad_hosts == ["node2"]


def test_a_brief_and_slight_slowdown_is_a_note(tmp_path):
    found = Timeline(6, slowdown(0.75, 20, 24, "node2")).ring().judged(tmp_path)
    assert found.ok
    assert "slowed down by up to 25%, from 20 to 24 s" in found.notes[0].message


def test_an_op_that_was_fast_only_at_first_or_once_its_rivals_had_ended_is_not_slow(tmp_path):
    burst = Timeline(6, slowdown(2, 0, 1.5, "node2")).ring()
    assert burst.judged(tmp_path / "burst").ok
    outlasting = Timeline(6, slowdown(0.5, 0, 20, "node2")).ring(0, iterations=100)
    assert outlasting.judged(tmp_path / "rivals").ok


def test_ops_under_interference_or_with_coupled_rates_are_not_judged(tmp_path):
    fault = slowdown(0.5, 42, 99, "node0")
    for name, timeline in {
        "study": Timeline(4, fault, gpus=2).gemms(condition="concurrent"),
        "nccl": Timeline(6, fault).ring(path="nccl"),
        "bisection": Timeline(6, fault).ring(pattern="bisection"),
    }.items():
        found = timeline.judged(tmp_path / name)
        assert (found.findings, found.notes) == ([], [])


@pytest.mark.parametrize(("speed", "words"), [(0.5, "anything else is"), (1, "anything is")])
def test_the_note_on_too_little_data_does_not_deny_a_slow_part(tmp_path, speed, words):
    found = check(Timeline(1, slowdown(speed, 48, 84), gpus=1).soak(12).stored(tmp_path))
    assert [finding.symptom for finding in found.findings] == ["slow"] * (speed < 1)
    (note,) = (note for note in found.notes if note.code == "too_little_data")
    assert f"whether {words} slow" in note.message
