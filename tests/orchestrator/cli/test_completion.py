"""These tests speak the protocol of the shells' completion scripts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from linkgauge.orchestrator.cli import main
from linkgauge.plans import built_in_plans


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def offers(line, shell="bash"):
    words = f"linkgauge {line}".split(" ")
    env = {
        "_LINKGAUGE_COMPLETE": f"{shell}_complete",
        "COMP_WORDS": " ".join(words),
        "COMP_CWORD": words[-1] if shell == "fish" else str(len(words) - 1),
    }
    return CliRunner().invoke(main, prog_name="linkgauge", env=env).output.split()


@pytest.mark.parametrize("command", ["run", "plan", "submit"])
def test_a_plan_is_a_built_in_name_or_a_file(command):
    assert offers(f"{command} ") == [f"plain,{name}" for name in built_in_plans()]
    Path("queue.yaml").touch()
    Path("quarry").mkdir()
    assert offers(f"{command} qu") == ["plain,quick", "plain,quarry/", "plain,queue.yaml"]
    assert offers(f"{command} quarry/") == ["file,quarry/"]


@pytest.mark.parametrize(
    "start", ["show", "check", "report", "trace", "compare", "compare old", "run quick -o"]
)
def test_a_run_is_a_directory(start):
    assert offers(f"{start} ru") == ["dir,ru"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_commands_options_and_plans(shell):
    for line, word in (("comp", "compare"), ("run --dispatch r", "ray"), ("run qui", "quick")):
        assert word in ",".join(offers(line, shell)).split(",")


def test_bash_completes_with_the_generated_script_and_loads_no_library():
    script = """
        eval "$(_LINKGAUGE_COMPLETE=bash_source linkgauge)"
        COMP_WORDS=(linkgauge run sur); COMP_CWORD=2
        PYTHONPROFILEIMPORTTIME=1 _linkgauge_completion linkgauge
        echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "survey\n"
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint({"numpy", "pyarrow", "pydantic", "rich", "yaml"})
