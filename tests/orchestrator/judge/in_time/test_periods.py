"""Components slow down in the course of a soak, which is played out in steps of 10 s, 2 s apart."""

import random

import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.present.verdict import verdict_blocks
from linkgauge.orchestrator.results.query import open_results
from tests.support import nights
from tests.support.stored import ns, printed, shown
from tests.support.timelines import Timeline, only, slowdown

END_S = 194
"""Sixteen steps end about then."""


def soak(hosts, *faults, steps=16, nics=2, gpus=2):
    return Timeline(hosts, *faults, nics=nics, gpus=gpus).soak(steps)


def named(found):
    return [(finding.kind, *finding.components) for finding in found.findings], found.bad_hosts


def assert_between(finding, start_s, end_s):
    expected = ns(1e3 * start_s), ns(1e3 * end_s)
    assert (finding.start_ns, finding.end_ns) == pytest.approx(expected, abs=4e9)


def is_gemm(op):
    return op.src == op.dst


def test_gpus_that_all_settle_a_little_once_warm_are_cleared_with_every_nic(tmp_path):
    found = check(soak(4, only(is_gemm, slowdown(0.92, 30, 999))).stored(tmp_path))
    assert (found.findings, found.notes) == ([], [])
    assert [len(found.coverage[sort].cleared) for sort in ("gpu", "nic")] == [8, 8]


@pytest.mark.parametrize(
    ("hosts", "speed", "start_s", "end_s"),
    [(4, 0.6, 30, END_S), (4, 0.87, 121, END_S), (4, 0.5, 60, 72), (1, 0.6, 140, END_S)],
)
def test_a_gpu_that_throttles_has_one_finding_that_says_when(
    tmp_path, hosts, speed, start_s, end_s
):
    throttles = slowdown(speed, start_s, end_s + (end_s == END_S) * 99, "R0G1")
    found = check(soak(hosts, throttles, gpus=4 if hosts == 1 else 2).stored(tmp_path))
    assert named(found) == ([("gpu", "node0:G1")], ["node0"])
    (finding,) = found.findings
    assert_between(finding, start_s, end_s)
    assert finding.measured / finding.expected == pytest.approx(speed, abs=0.02)
    assert "was slow from" in finding.message


@pytest.mark.parametrize(
    ("part", "speed", "finding"),
    [("R2G1", 0.83, ("gpu", "node2:G1")), ("node2:fab1", 0.9, ("nic", "node2:fab1"))],
)
def test_what_is_slow_throughout_is_held_to_its_like(tmp_path, part, speed, finding):
    found = check(soak(4, slowdown(speed, 0, 999, part)).stored(tmp_path))
    assert named(found) == ([finding], ["node2"])
    assert found.findings[0].start_ns is None


@pytest.mark.parametrize(("hosts", "start_s"), [(3, 140), (6, 16), (6, 40), (6, 136), (6, 184)])
def test_a_nic_that_degrades_is_named_once_and_none_of_its_partners(tmp_path, hosts, start_s):
    found = check(soak(hosts, slowdown(0.6, start_s, 999, "node1:fab1"), gpus=0).stored(tmp_path))
    assert named(found) == ([("nic", "node1:fab1")], ["node1"])
    assert_between(found.findings[0], start_s, END_S)
    assert "was slow from" in found.findings[0].message


def test_a_nic_that_only_sends_slowly_is_told_from_its_receivers(tmp_path):
    sending = only(lambda op: op.src == "R1C0", slowdown(0.5, 140, 999, "node1:fab1"))
    (finding,) = check(soak(6, sending, gpus=0).stored(tmp_path)).findings
    assert (finding.components, finding.direction) == (("node1:fab1",), "send")


def test_a_gpu_that_recovers_and_throttles_again_was_slow_twice(tmp_path):
    twice = slowdown(0.5, 30, 66, "R2G1"), slowdown(0.5, 140, 175, "R2G1")
    (finding,) = check(soak(4, *twice, nics=1).stored(tmp_path)).findings
    assert "GPU R2G1 of node2 was slow 2 times" in finding.message
    assert_between(finding, 30, 175)


def test_a_host_whose_nics_and_gpus_all_slow_down_is_one_finding(tmp_path):
    found = check(soak(6, slowdown(0.6, 140, 999, "node1")).stored(tmp_path))
    assert named(found) == ([("host", "node1")], ["node1"])


@pytest.mark.parametrize(
    ("hosts", "gpus", "fault", "count"),
    [
        (4, 2, only(is_gemm, slowdown(0.6, 140, 999)), 8),
        (8, 1, only(is_gemm, slowdown(0.85, 134, 999, *(f"node{n}" for n in range(4)))), 4),
        (1, 1, slowdown(0.6, 140, 999), 1),
        (2, 0, slowdown(0.6, 140, 999, "node1:fab1"), 2),
        (8, 0, slowdown(0.6, 140, 999, "node1:fab0", "node2:fab0", "node3:fab0"), 3),
    ],
    ids=["all GPUs", "half of them", "a lone GPU", "two hosts", "a leaf"],
)
def test_what_may_share_a_cause_fails_the_soak_and_drains_no_host(
    tmp_path, hosts, gpus, fault, count
):
    found = check(soak(hosts, fault, gpus=gpus).stored(tmp_path))
    (finding,) = found.findings
    assert (finding.kind, len(finding.components), found.bad_hosts) == ("cluster", count, [])
    assert finding.start_ns == pytest.approx(ns(137e3), abs=4e9)


def test_a_link_that_degrades_condemns_neither_end(tmp_path):
    fault = only(lambda op: {op.src, op.dst} == {"R1C0", "R2C0"}, slowdown(0.5, 190, 999))
    found = check(soak(8, fault, steps=32, nics=1, gpus=0).stored(tmp_path))
    assert named(found) == ([("link", "node1:fab0--node2:fab0")], [])


def test_a_link_that_is_slow_throughout_is_named_too(tmp_path):
    fault = only(lambda op: {op.src, op.dst} == {"R1C0", "R2C0"}, slowdown(0.5, 0, 999))
    found = check(soak(8, fault, steps=6, nics=1, gpus=0).stored(tmp_path))
    assert named(found) == ([("link", "node1:fab0--node2:fab0")], [])
    assert found.findings[0].start_ns is None


@pytest.mark.parametrize(("chance", "steps"), [(0.02, 48), (0.3, 48), (0.2, 4), (0.2, 16)])
def test_flows_that_collide_by_chance_are_a_note(tmp_path, chance, steps):
    def collides(op, start_s, seconds):
        return seconds * (1 + (random.Random(f"{op}{timeline.steps}").random() < chance))

    timeline = Timeline(8, collides, nics=1)
    found = check(timeline.soak(steps, iteration_s=1).stored(tmp_path))
    assert found.findings == []
    assert "slowed down by up to 5" in found.notes[-1].message


def test_brief_dips_are_faults_if_few_have_them_and_noise_if_all_take_turns(tmp_path):
    dips = [slowdown(0.4, 24.6 * n + 3, 24.6 * n + 7, f"R{n % 4}G{n // 4}") for n in range(7)]
    few = check(soak(4, *dips[:2], nics=1).stored(tmp_path / "few"))
    assert named(few) == ([("gpu", "node0:G0"), ("gpu", "node1:G0")], ["node0", "node1"])
    many = check(soak(4, *dips, nics=1).stored(tmp_path / "many"))
    assert many.findings == []
    assert "7 ops on node[0-3] slowed down by up to 6" in many.notes[-1].message


def test_a_running_soak_says_how_far_it_is_and_is_no_pass(tmp_path):
    soak(4, steps=4).stored(tmp_path)
    nights.edit_manifest(tmp_path, status="running", steps=180)
    found = check(open_results(tmp_path))
    assert printed(verdict_blocks(found)) == [
        "Check: 1 finding.",
        "- the run is unfinished, so this verdict covers only 4 of its 180 steps: "
        "it is still running, or was killed.",
        "Coverage so far: 8 of 8 GPUs cleared; 8 of 8 NICs cleared.",
    ]


def test_the_summary_has_a_line_for_each_twelfth_of_the_time(tmp_path):
    results = soak(3, slowdown(0.5, 145, 999, "R2G0"), steps=24, nics=1, gpus=1).stored(tmp_path)
    lines = shown(results.run, check(results))
    table = lines[lines.index("Compute of each op, over 24 steps:") + 3 :][:12]
    cells = [line.split() for line in table]
    assert [int(each[0]) for each in cells] == pytest.approx([24.5 * n for n in range(12)], abs=3)
    # A GEMM of 100 TFLOP takes a quarter of a second, and later twice as long.
    assert [float(each[3]) for each in cells] == pytest.approx([400] * 12, rel=0.02)
    assert [float(each[5]) for each in cells] == pytest.approx([400] * 6 + [200] * 6, rel=0.02)
    assert table[-1].endswith("(node2) (at fault: node2:G0)")
