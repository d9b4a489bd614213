"""The keys under `run` are checked, the deadline holds, and the gate works on a real GPU."""

import ctypes
import signal
import subprocess
import sys

import pytest

from tests.support.commands import invoke

HANGING = """
import ctypes, sys, threading
from linkgauge.orchestrator.cli.deadline import Deadline, _age_s
from linkgauge.orchestrator.model.interrupts import Interrupt
deadline = Deadline(Interrupt())
deadline.start(_age_s() + 1, lambda stop: print(str(stop).partition(" of ")[0], flush=True))
"""


@pytest.mark.parametrize(
    ("hang", "code", "said"),
    [
        ("threading.Event().wait()", 3, "it could not finish within its deadline\n"),
        ("deadline.exit_code = 1; threading.Event().wait()", 1, ""),
        ("ctypes.PyDLL(None).sleep(3600)", -signal.SIGALRM, ""),  # It keeps Python's lock.
    ],
)
def test_a_command_that_ignores_its_deadline_is_ended(hang, code, said):
    command = [sys.executable, "-c", HANGING + hang]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (code, said)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--set=run.deadline=0s", "run.deadline=0s:1:14: deadline: 0s is not between a second"),
        ("--set=run.busy_gpus=leav", 'Did you mean "leave"?'),
        ("--set=run.nics_up=auto,eth0", "nics_up: write auto, or names and globs"),
        ("--set=run.min_nic_gbit_per_s=400", "say with nics_up which NICs"),
        ("--baseline=nowhere", "nowhere does not exist"),
    ],
)
def test_bad_input_runs_nothing(tmp_path, option, words):
    assert words in invoke("run", "healthcheck", option, folder=tmp_path).expect(2).stderr
    assert not list(tmp_path.iterdir())


def has_context():
    """Tell whether an earlier test has left this process with a context on the first GPU."""
    driver, flags, is_active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)


@pytest.mark.gpu
def test_the_gate_passes_an_idle_gpu_and_leaves_a_busy_one_alone(cli):
    from cupy.cuda import runtime

    only_first = {"CUDA_VISIBLE_DEVICES": "0"}
    anyway = ["--set=run.busy_gpus=use"] * has_context()
    idle = cli("run", "gate", "-o", "run", *anyway, env=only_first).expect(0)
    assert " passed" in idle.stdout
    assert {row["op"] for row in idle.rows(status="ok")} == {"transfer", "gemm"}
    sampled = {row["metric"] for row in idle.rows("counters")}
    assert sampled >= {"ecc_uncorrected_errors", "remapped_rows", "row_remap_pending"}

    runtime.free(runtime.malloc(1 << 20))  # This process is now the job.
    busy = cli("run", "gate", "-o", "busy", "--baseline=run", env=only_first).expect(3)
    busy.directory = idle.directory.with_name("busy")
    assert "is not fully checked: G0 of" in busy.stdout
    assert "is in use" in busy.stdout
    assert {row["status"] for row in busy.rows()} == {"skipped"}
    print(idle.stdout, busy.stdout)
