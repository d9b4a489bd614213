"""A terminal shows a run's rates, slowest components and findings as it goes."""

import io
import os
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from linkgauge.orchestrator.cli import interim, live
from linkgauge.orchestrator.cli.progress import ProgressView
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.store.columns import Columns
from tests.support import nights
from tests.support.clusters import inventory, linked_gpus, steps_of, with_nics
from tests.support.commands import wait_until
from tests.support.simulated import SimulatedDispatcher, drive
from tests.support.stored import link
from tests.support.timelines import Timeline, slowdown

HOSTS = [with_nics(inventory(f"node{n}", linked_gpus(2)), n) for n in range(4)]


def terminal(file=None):
    options = {"force_terminal": True, "color_system": None, "_environ": {"TERM": "xterm"}}
    return Console(file=file or io.StringIO(), width=120, **options)


def rate(op, alone):
    if op.name == "gemm":
        return 300 if str(op.device) == "R3G1" else 600
    return 10 if 1 in (op.src.rank, op.dst.rank) and op.network.nics[0] == "fab1" else 20


def soak(directory, out):
    plan = 'counters: {groups: []}\ntests: [{pattern: soak, duration: 2min, name: "[red]a[/b]"}]'
    view = ProgressView(out)
    drive(directory, plan, SimulatedDispatcher(HOSTS, rate), view)
    view.close()


def judges():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and interim.__name__ in c.cmdline()]


def test_the_slow_nic_and_gpu_stand_out_and_a_name_stays_text(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_PAUSE_PER_SECOND_OF_WORK", 0)
    soak(tmp_path, out := terminal())
    text = [" ".join(line.split()) for line in out.file.getvalue().splitlines()]
    assert "The last step of [red]a[/b]" in text
    assert "bandwidth over tcp 8 ops 20.0 GB/s 10.0 GB/s node1:fab1 -50%" in text
    assert "compute 8 ops 600 TFLOP/s 300 TFLOP/s node3 R3G1 -50%" in text


def test_a_log_gets_plain_lines_and_no_rates(tmp_path):
    soak(tmp_path, out := Console(file=io.StringIO(), width=200))
    assert out.file.getvalue().splitlines()[2] == "[1/6] [red]a[/b]"
    assert not any(mark in out.file.getvalue() for mark in ("\x1b", "GB/s"))


def test_a_terminal_that_takes_no_output_holds_up_no_step(tmp_path):
    is_stuck, may_go_on = threading.Event(), threading.Event()

    class Stuck(io.StringIO):
        def write(self, text):
            if threading.current_thread() is not threading.main_thread():
                is_stuck.set()
                assert may_go_on.wait(30)
            return super().write(text)

    view = live.LiveView(out := terminal(Stuck()), 1, "", tmp_path, is_measured=False)
    assert is_stuck.wait(30)
    for step in steps_of("ring", assign(HOSTS, None)) * 3:
        view.step_started(step, "1/1", 0)
        view.step_finished(step, Columns.of_rows([link("R0C0", "R1C0", 1.5)[0]]))
    may_go_on.set()
    view.close()
    assert "1.50 GB/s" in out.file.getvalue()


@pytest.fixture
def judging(tmp_path, monkeypatch):
    """A view of a run with a slow GPU has started its judge, beside a long step."""
    Timeline(3, slowdown(0.5, 0, 99, "R2G0"), gpus=1).soak(4).stored(tmp_path)
    nights.edit_manifest(tmp_path, status="running", steps=180)
    monkeypatch.setattr(interim, "_LEAST_PAUSE_S", 0)
    view = live.LiveView(out := terminal(), 1, "", tmp_path, is_measured=True)
    step = steps_of("soak", assign(HOSTS, None))[0]
    view.step_finished(step, Columns.of_rows([link("R0C0", "R1C0", 1)[0]]))
    view.step_started(step, "5/180", 0)
    (judge,) = wait_until(judges)
    yield view, out, step, judge
    view.close()
    assert not judges()


def test_findings_so_far_come_from_a_process_that_takes_only_idle_time(judging):
    _, out, _, judge = judging
    assert os.sched_getscheduler(judge.pid) == os.SCHED_IDLE
    with suppress(PermissionError):  # Other tests may leave no idle time.
        os.sched_setscheduler(judge.pid, os.SCHED_OTHER, os.sched_param(0))
        Path(f"/proc/{judge.pid}/autogroup").write_text("0")
    wait_until(lambda: "1 finding in the first 4 steps:" in out.file.getvalue(), 120)
    assert "- soak: R2G0 of node2 is slow: 200 TFLOP/s against 400" in out.file.getvalue()


def test_the_judge_is_ended_before_a_short_step_that_a_cpu_times(judging):
    view, out, step, _ = judging
    view.step_started(replace(step, schedule=replace(step.schedule, duration_s=0)), "6/180", 0)
    wait_until(lambda: not judges())
    view.close()
    assert "finding" not in out.file.getvalue()
    assert "could not" not in out.file.getvalue()
