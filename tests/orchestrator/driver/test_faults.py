"""These tests send real signals and do real damage, during real runs."""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.commands import FLUSHING_OFTEN, invoke, wait_until

AROUND = """
defaults: {{size: 1MiB}}
tests:
  - {{name: before, pattern: all_to_all, duration: 0.3s}}
  - {{name: middle, {}}}
  - {{name: after, pattern: all_to_all}}
"""
LONG = AROUND.format("pattern: all_to_all, size: 16MiB, duration: 100s")
IMPATIENT = {"LINKGAUGE_SILENCE_S": "12"}

pytestmark = pytest.mark.slow


def statuses(run):
    return {(row["test"], row["status"]) for row in run.rows(condition=None)}


def shared_buffers(command, size):
    """Find the open files of the memory that a worker lends, and the executor maps."""
    found = []
    for worker in command.processes("linkgauge.workers.process.worker"):
        for path in Path(f"/proc/{worker.pid}/fd").iterdir():
            with suppress(OSError):
                if "memfd:linkgauge" in str(path.readlink()) and path.stat().st_size == size:
                    found.append((worker, path))
    return found


def when_both_map(command, size):
    def both():
        found = shared_buffers(command, size)
        return found if len({worker for worker, _ in found}) == 2 else None

    return command.wait_for(both)


def test_one_flipped_byte_gives_a_corrupt_row_with_its_offset(start_plan):
    test = "pattern: transfers, transfers: R1C0->R0C0->R0C0, size: 3000001, duration: 3s"
    command = start_plan(AROUND.format(test))
    with when_both_map(command, 3000001)[0][1].open("r+b", buffering=0) as source:
        byte = os.pread(source.fileno(), 1, 1234567)[0]
        os.pwrite(source.fileno(), bytes([byte ^ 1]), 1234567)
    run = command.finish().expect(1)
    assert statuses(run) == {("before", "ok"), ("middle", "corrupt"), ("after", "ok")}
    (row,) = run.rows(test="middle")
    assert "R0C0 at byte offset 1234567 " in row["reason"]
    assert row["gb_per_s"] is None
    assert row["reason"] in run.stdout


def test_a_worker_that_dies_costs_one_step(start_plan):
    command = start_plan(AROUND.format("pattern: all_to_all, size: 3000001, duration: 3s"))
    when_both_map(command, 3000001)[0][0].kill()
    run = command.finish().expect(1)
    assert run.manifest["left_out"] == []
    assert statuses(run) == {("before", "ok"), ("middle", "failed"), ("after", "ok")}
    assert any(
        re.search(rf"on {os.uname().nodename}, in phase .*: the worker was killed", row["reason"])
        for row in run.rows(test="middle")
    )


def test_a_worker_that_hangs_costs_one_step(start_plan):
    test = "pattern: all_to_all, size: 3000001, duration: 3s, timeout: 4s"
    command = start_plan(AROUND.format(test))
    when_both_map(command, 3000001)[0][0].suspend()
    run = command.finish().expect(1)
    assert statuses(run) == {("before", "ok"), ("middle", "timeout"), ("after", "ok")}
    assert "timeout: 4 s" in run.rows(test="middle")[0]["reason"]
    assert command.processes() == []


def test_a_sampler_that_dies_costs_only_its_samples(start_plan):
    command = start_plan(AROUND.format("pattern: all_to_all, duration: 3s"))
    command.wait_for_test("middle")
    min(command.processes("process.sampler"), key=lambda process: -len(process.children())).kill()
    run = command.finish().expect(0)
    assert "no more counters" in run.manifest["warnings"][0]
    assert run.rows("counters")


def test_ctrl_c_keeps_finished_steps_and_stops_every_process(start_plan, dispatch):
    shared_before = set(Path("/dev/shm").iterdir())
    command = start_plan(LONG, dispatch=dispatch)
    command.wait_for_test("middle")
    if dispatch == "mpi":  # as srun and MPICH's mpiexec pass it on
        for rank in command.processes("-m linkgauge run"):
            if rank.pid != command.process.pid:
                rank.send_signal(signal.SIGINT)
    else:
        os.killpg(command.process.pid, signal.SIGINT)
    run = command.finish(60).expect(3)
    assert command.processes() == []
    assert set(Path("/dev/shm").iterdir()) <= shared_before
    assert statuses(run) == {("before", "ok")}
    assert run.manifest["status"] == "stopped"
    assert "Only 1 of 3 steps finished: interrupted" in run.stdout


def test_a_burst_of_ctrl_c_interrupts_no_query(start_plan):
    """Polars would raise KeyboardInterrupt in any query that a signal meets."""
    command = start_plan(LONG)
    command.wait_for_test("middle")
    deadline = time.monotonic() + 4
    while command.process.poll() is None and time.monotonic() < deadline:
        command.process.send_signal(signal.SIGINT)
        time.sleep(0.001)
    assert "Only 1 of 3 steps finished: interrupted" in command.finish(60).stdout


def test_sigterm_stops_a_run_in_the_same_way(start_plan):
    command = start_plan(LONG)
    command.wait_for_test("middle")
    for process in command.processes("python"):  # as Slurm sends it
        process.terminate()
    assert statuses(command.finish(60).expect(3)) == {("before", "ok")}


def test_a_killed_driver_leaves_a_run_that_opens_and_nothing_else(start_plan, tmp_path, dispatch):
    shared_before = set(Path("/dev/shm").iterdir())
    command = start_plan(LONG, dispatch=dispatch)
    command.wait_for_test("middle")
    drivers = [
        process
        for process in command.processes("-m linkgauge run")
        if process.environ().get("PMI_RANK", process.environ().get("PMIX_RANK", "0")) == "0"
    ]
    max(drivers, key=lambda process: len(process.parents())).kill()
    run = command.finish()
    # Two of Ray's own processes try for 60 s to report the death to a server that has died too.
    wait_until(lambda: not command.processes(), 120, 0.25)
    assert {
        path for path in Path("/dev/shm").iterdir() if "linkgauge" in path.name
    } <= shared_before
    assert statuses(run) == {("before", "ok")}
    assert "was killed" in invoke("show", "run", folder=tmp_path).expect(0).stdout


def agent_of_a_later_rank(command):
    """Return the parent of a worker, but not the one that also keeps the sampler."""
    parents = [worker.parent() for worker in command.processes("linkgauge.workers.process.worker")]
    return min(parents, key=lambda parent: len(parent.children()))


@pytest.mark.parametrize(
    ("dispatch", "how"),
    [
        ("local", "kill"),
        ("local", "suspend"),
        pytest.param("ray", "suspend", marks=pytest.mark.ray),
    ],
)
def test_a_run_goes_on_without_a_dead_or_frozen_agent(start_plan, dispatch, how):
    plan = AROUND.format("pattern: all_to_all, duration: 3s, timeout: 1h")
    command = start_plan(plan, dispatch=dispatch, ranks=3, env=IMPATIENT)
    command.wait_for_test("middle")
    getattr(agent_of_a_later_rank(command), how)()
    run = command.finish(60).expect(1)
    (left,) = run.manifest["left_out"]
    assert re.fullmatch(
        r"rank \d on \S+ was left out: its agent (died|fell silent)", left["reason"]
    )
    assert [row["reason"] for row in run.rows(test="after", status="skipped")] == [
        left["reason"]
    ] * 4
    assert len(run.rows(test="after", status="ok")) == 2
    assert f"--exclude={os.uname().nodename.split('.')[0]}" in run.stdout
    wait_until(lambda: not command.processes())


def test_a_step_that_outlasts_the_allowed_silence_blames_nobody(start_plan, dispatch):
    plan = "tests: [{name: long, pattern: all_to_all, size: 1MiB, duration: 9s}]"
    command = start_plan(plan, dispatch=dispatch, env={"LINKGAUGE_SILENCE_S": "10"})
    assert command.finish().expect(0).manifest["left_out"] == []


@pytest.mark.mpi
def test_under_mpi_a_frozen_agent_stops_the_run_and_it_resumes_on_fewer_ranks(start_plan, run_plan):
    plan = AROUND.format("pattern: all_to_all, duration: 3s, timeout: 1h")
    plan += "  - {name: paths, pattern: transfers, transport: mpi, transfers: R0C0->R0C0->R1C0}"
    command = start_plan(plan, dispatch="mpi", ranks=3, env=IMPATIENT)
    command.wait_for_test("middle")
    agent_of_a_later_rank(command).suspend()
    run = command.finish(60)
    assert (run.code, run.manifest["may_resume"]) == (3, True)
    assert "MPI cannot go on without it" in run.manifest["stopped_because"]
    wait_until(lambda: not command.processes())
    run = run_plan(plan, "--resume", dispatch="mpi", ranks=2).expect(1)
    assert [row["status"] for row in run.rows(test="after")].count("ok") == 2
    assert run.rows(test="paths")[0]["status"] == "ok"


def test_too_few_descriptors_for_the_ranks_give_one_line_and_leave_no_process(start_plan):
    command = start_plan(LONG, ranks=12, launcher=["prlimit", "--nofile=14"])
    (line,) = command.finish().expect(3).stderr.splitlines()
    assert "ulimit -n" in line
    assert command.processes() == []


def test_a_full_disk_stops_the_run_and_what_was_written_stays(start_plan, tmp_path):
    plan = """
    counters: {groups: []}
    tests:
      - {name: before, pattern: all_to_all, size: 64}
      - {name: large, pattern: all_to_all, size: 64, iterations: 10000}
    """
    limited = ["prlimit", "--fsize=50000", *FLUSHING_OFTEN]  # A longer file meets a full disk.
    run = start_plan(plan, launcher=limited).finish().expect(3)
    assert re.search(r"Stopped: cannot write \S+iterations\S+: File too large", run.stderr)
    assert (statuses(run), run.manifest["may_resume"]) == ({("before", "ok")}, False)
    resumed = invoke("run", "plan.yaml", "-o", "run", "--resume", folder=tmp_path).expect(0)
    assert statuses(resumed) == {("before", "ok"), ("large", "ok")}


@pytest.mark.parametrize("dispatch", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_of_two_runs_on_a_host_each_stops_only_its_own(start_plan, run_plan, dispatch):
    first = start_plan(LONG, dispatch=dispatch, out="first")
    first.wait_for_test("middle")
    workers = first.processes("linkgauge.workers")
    run_plan("tests: [{pattern: a2a, size: 4KiB}]", dispatch=dispatch).expect(0)
    assert first.processes("linkgauge.workers") == workers
    first.process.send_signal(signal.SIGINT)
    first.finish(60).expect(3)
