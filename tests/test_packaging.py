"""What is installed, and what imports what."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from functools import partial

import pytest

from tests.support import tutorial
from tests.support.commands import ROOT


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def loaded_by(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_workers_know_nothing_of_the_orchestrator_yaml_or_parquet():
    banned = ("linkgauge.orchestrator", "yaml", "pyarrow", "pydantic")
    assert [name for name in imports("workers") if name.startswith(banned)] == []


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("linkgauge.orchestrator.cli.commands", {"cupy", "pynvml", "mpi4py", "ray"}),
        ("linkgauge.workers.process.agent", {"cupy", "pynvml", "numpy"}),
        ("linkgauge.orchestrator.cli", {"numpy", "pyarrow", "pydantic", "rich", "yaml"}),
    ],
)
def test_heavy_libraries_stay_out(module, banned):
    assert loaded_by(module) & banned == set()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "repository"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=ignored)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def run_in(folder, *command):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["PIP_COMPILE"] = "0"  # Compiling every library would take half of the time.
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    """Follow the tutorial in a clone. Give its environment, and the command that a shell finds."""
    clone = tmp_path_factory.mktemp("clone")
    run_in(clone, "git", "clone", "--quiet", repository, ".")
    (install,) = tutorial.blocks("Install", "sh")
    output = run_in(clone, "bash", "-ec", f"{install}\nlinkgauge doctor\ncommand -v linkgauge")
    return clone / ".venv", output.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.gigabytes
def test_the_tutorials_install_gives_a_working_command(installed):
    env, command = installed
    assert command == f"{env}/bin/linkgauge"


@pytest.mark.slow
@pytest.mark.gigabytes
def test_an_installed_copy_runs_quick_outside_the_checkout(repository, installed, tmp_path):
    """Of the tutorial's install, only the libraries that linkgauge always needs are kept."""
    run = partial(run_in, tmp_path)
    run(sys.executable, "-m", "build", "--outdir", "dist", repository)  # by way of the sdist
    (wheel,) = tmp_path.glob("dist/*.whl")
    (tmp_path / "env").symlink_to(installed[0])
    run("env/bin/pip", "uninstall", "--yes", "linkgauge", "mpi4py")
    run("env/bin/pip", "install", f"git+file://{repository}")
    output = run("env/bin/linkgauge", "run", "quick", "--gpus", "none", "-o", "run")
    assert re.search(r"quick: (\d+) ops \(\1 ok\)", output)
    run("env/bin/linkgauge", "report", "run")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if name.startswith("linkgauge/")}
    files = (path for path in packages.glob("linkgauge/**/*.*") if path.suffix != ".pyc")
    assert in_wheel == {str(path.relative_to(packages)) for path in files}
    assert not {"workers", "orchestrator", "plans", "tests"} & {p.name for p in packages.iterdir()}
    kernels = {path.name for path in (ROOT / "workers/kernels").glob("*.cu*")}
    assert kernels == {path.name for path in packages.glob("linkgauge/workers/kernels/*.cu*")}
