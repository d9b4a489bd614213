"""The batch script, without Slurm."""

import subprocess
import sys

import pytest

from linkgauge.slurm.mpi_type import mpi_type
from tests.support import ROOT

NASTY = "a b'\"$(touch x)`touch x`;\n#SBATCH --uid=0"


@pytest.mark.parametrize("dispatch", ["mpi", "ray"])
def test_users_text_reaches_the_script_as_text(cli, tmp_path, dispatch):
    arguments = ["--nodes", 3, "--gpus-per-node", 4, "--dispatch", dispatch, "--dry-run"]
    setting = "interface='$(touch x)'"
    script = cli("submit", "survey", *arguments, "-o", NASTY, "--set", setting).expect(0).stdout
    directives, _, _ = script.partition("\n\n")
    assert directives.splitlines() == [
        "#!/bin/bash",
        "#SBATCH --job-name=linkgauge-survey",
        "#SBATCH --nodes=3",
        "#SBATCH --ntasks-per-node=1",
        "#SBATCH --exclusive",
        "#SBATCH --gpus-per-node=4",
    ]
    settings = script.partition("# End of settings.")[0]
    echo = settings + 'printf "%s\\0" "$python" "$output" "${options[0]}"'
    values = subprocess.check_output(["bash", "-c", echo], cwd=tmp_path, text=True).split("\0")
    assert values[:3] == [sys.executable, str(tmp_path / NASTY), f"--set={setting}"]
    assert "ray stop" not in script
    assert not (tmp_path / "x").exists()
    assert not (tmp_path / NASTY).exists()


def test_a_wrong_plan_is_not_submitted(cli, tmp_path):
    (tmp_path / "p.yaml").write_text("tests: [survay]")
    assert 'Did you mean "survey"' in cli("submit", "p.yaml", "--nodes", 2).expect(2).stderr


def test_without_sbatch_nothing_is_left(cli, tmp_path):
    job = cli("submit", "survey", "--nodes", 2, "-o", "run", env={"PATH": "/none"}).expect(2)
    assert "cannot start sbatch" in job.stderr
    assert not list(job.directory.iterdir())


def test_the_mpi_scripts_share_one_body():
    survey, contention = (
        (ROOT / "slurm" / name).read_text().partition("# End of settings.")[2]
        for name in ("survey.sbatch", "contention.sbatch")
    )
    assert survey == contention != ""


def test_each_mpi_library_gets_its_own_interface():
    assert mpi_type("Open MPI v5.0.11, package: Open MPI") == "pmix"
    assert mpi_type("MPICH Version: 5.0.2") == "pmi2"
