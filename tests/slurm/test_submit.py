"""The batch script, without Slurm."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.plan.model import RunKeys
from linkgauge.slurm import launches, supervisor
from linkgauge.slurm.settings import read_settings
from linkgauge.slurm.submit import SubmittedJob, resubmit, wait
from tests.support.commands import ROOT, invoke

pytestmark = pytest.mark.usefixtures("own_folder")

NASTY = "a b'\"$(touch x)`touch x`;\n#SBATCH --uid=0"
FOR_FAULTS = ["#SBATCH --no-kill", "#SBATCH --signal=B:USR2@30", "#SBATCH --open-mode=append"]


@pytest.mark.parametrize("dispatch", ["mpi", "ray"])
def test_users_text_reaches_the_script_as_text(tmp_path, dispatch):
    arguments = ["--nodes", 3, "--gpus-per-node", 4, "--dispatch", dispatch, "--dry-run"]
    setting = "interface='$(touch x)'"
    script = invoke("submit", "survey", *arguments, "-o", NASTY, "--set", setting).expect(0).stdout
    directives, _, _ = script.partition("\n\n")
    assert directives.splitlines() == [
        "#!/bin/bash",
        "#SBATCH --job-name=linkgauge-survey",
        "#SBATCH --nodes=3",
        "#SBATCH --ntasks-per-node=1",
        "#SBATCH --exclusive",
        *FOR_FAULTS,
        "#SBATCH --gpus-per-node=4",
    ]
    settings = script.partition("# End of settings.")[0]
    echo = settings + 'printf "%s\\0" "$python" "$output" "${options[0]}"'
    values = subprocess.check_output(["bash", "-c", echo], cwd=tmp_path, text=True).split("\0")
    assert values[:3] == [sys.executable, str(tmp_path / NASTY), f"--set={setting}"]
    assert "ray stop" not in script
    assert not (tmp_path / "x").exists()
    assert not (tmp_path / NASTY).exists()


def test_a_wrong_plan_is_not_submitted(tmp_path):
    (tmp_path / "p.yaml").write_text("tests: [survay]")
    assert 'Did you mean "survey"' in invoke("submit", "p.yaml", "--nodes", 2).expect(2).stderr


def test_without_sbatch_nothing_is_left(monkeypatch):
    monkeypatch.setenv("PATH", "/none")
    job = invoke("submit", "survey", "--nodes", 2, "-o", "run").expect(2)
    assert "cannot start sbatch" in job.stderr
    assert not list(job.directory.iterdir())


def test_the_mpi_scripts_share_one_body():
    survey, contention = (
        (ROOT / "slurm" / name).read_text().partition("# End of settings.")[2]
        for name in ("survey.sbatch", "contention.sbatch")
    )
    assert survey == contention != ""


@pytest.mark.parametrize("name", ["survey", "contention", "ray"])
def test_the_plain_scripts_ask_slurm_for_what_submit_does(name):
    assert set(FOR_FAULTS) < set((ROOT / "slurm" / f"{name}.sbatch").read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "text"),
    [("RELAUNCHES", "-1"), ("REQUEUES", "1.5"), ("SILENCE_S", "0"), ("PROBE_TIMEOUT_S", "nan")],
)
def test_a_wrong_setting_is_named(name, text):
    with pytest.raises(InputError, match=f"LINKGAUGE_{name} is '{text}', but must be"):
        read_settings({f"LINKGAUGE_{name}": text})


def test_only_a_stopped_job_in_its_own_directory_is_resubmitted(tmp_path):
    with pytest.raises(InputError, match="holds no job"):
        resubmit(tmp_path, [], requeue=False)
    script = "# sbatch also got: []\noutput={}\n"
    (tmp_path / "job.sbatch").write_text(script.format("/elsewhere"))
    with pytest.raises(InputError, match="written for another path"):
        resubmit(tmp_path, [], requeue=False)
    (tmp_path / "job.sbatch").write_text(script.format(tmp_path))
    shutil.copytree(ROOT / "tests/data/format-2", tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="is complete"):
        resubmit(tmp_path, [], requeue=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["survey", "--resume", "-o", "run"], "takes the plan and its options from the job"),
        (["--resume"], "needs -o"),
        (["survey"], "Give a PLAN and --nodes"),
    ],
)
def test_a_job_is_either_new_or_resumed(arguments, message):
    assert message in invoke("submit", *arguments).expect(2).stderr


def test_each_mpi_library_gets_its_own_interface():
    assert launches.mpi_type("Open MPI v5.0.11, package: Open MPI") == "pmix"
    assert launches.mpi_type("MPICH Version: 5.0.2") == "pmi2"


def test_a_job_whose_mpi_library_cannot_load_says_why(tmp_path, monkeypatch):
    (tmp_path / "mpi4py.py").write_text("raise RuntimeError('cannot load MPI library\\nlibmpi.so')")
    monkeypatch.delenv("SLURM_MPI_TYPE", raising=False)
    with pytest.raises(InputError, match=r"needs mpi4py .*cannot load MPI library\)\.$"):
        launches._find_mpi_type()


@pytest.fixture
def unchecked_run(tmp_path):
    """This complete run has no finding, but is one of `output: line` that could judge no GPU."""
    run = shutil.copytree(ROOT / "tests/data/format-2", tmp_path / "unchecked")
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["plan"]["run"] = RunKeys(output="line").model_dump()
    manifest["hosts"]["vm"]["gpu_problem"] = "there is an NVIDIA GPU, but CuPy is not installed"
    (run / "manifest.json").write_text(json.dumps(manifest))
    return run


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def write(command, script):
        (tmp_path / command).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / command).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return write


def test_a_job_that_is_not_fully_checked_does_not_pass(unchecked_run, stand_in, monkeypatch, capfd):
    launch = f"cp -r {unchecked_run}/. run; exit 3"
    stand_in("srun", f'case "$*" in *job-name=probe*) echo linkgauge-probe vm;; *) {launch};; esac')
    stand_in("scontrol", "echo vm")
    for name, value in {"JOB_ID": "7", "JOB_NODELIST": "vm", "MPI_TYPE": "none"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(supervisor, "STOP_SIGNALS", ())
    assert supervisor.main(["mpi", "gate", "run"]) == 3
    assert "The run is complete, but is not fully checked." in capfd.readouterr().out


def test_waiting_for_a_job_that_is_not_fully_checked_exits_3(unchecked_run, stand_in):
    stand_in("scontrol", "echo JobState=FAILED ExitCode=3:0")
    assert wait(SubmittedJob("7", unchecked_run, 0), print) == 3
