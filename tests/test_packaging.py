"""What is installed, and what imports what."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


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
        ("linkgauge.orchestrator.commands", {"cupy", "pynvml", "mpi4py", "ray"}),
        ("linkgauge.workers.agent", {"cupy", "pynvml", "numpy"}),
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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_quick_outside_the_checkout(repository, tmp_path, source):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    target = f"git+file://{repository}"
    if source == "wheel":  # by way of the sdist
        run(sys.executable, "-m", "build", "--outdir", "dist", repository)
        (target,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", target)
    assert "quick: 12 ops (12 ok)" in run("env/bin/linkgauge", "run", "quick", "--gpus", "none")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    assert not {"workers", "orchestrator", "plans", "tests"} & {p.name for p in packages.iterdir()}
    kernels = {path.name for path in (ROOT / "workers/kernels").glob("*.cu*")}
    assert kernels == {path.name for path in packages.glob("linkgauge/workers/kernels/*.cu*")}
