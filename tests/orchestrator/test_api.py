"""`linkgauge.run` and `linkgauge.load`."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import linkgauge
from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.cli.progress import ProgressView
from tests.support.commands import ROOT

PAGE = (ROOT / "docs" / "python.md").read_text()
COPY = {"pattern": "transfers", "transfers": "C0->C0->C0", "size": 4096}
ALONE = {"ranks": 1, "gpus": [], "progress": False}


def plan_of(*tests):
    return {"counters": {"groups": []}, "tests": tests}


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, psutil.Process().children()

    monkeypatch.chdir(tmp_path)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    before = state()
    yield
    assert state() == before


def test_the_examples_run_and_every_name_is_described(capsys):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.S):
        exec(example, names)
    run = names["run"]
    assert set(run.results["size_bytes"].to_pylist()) == {1 << 20, 4 << 20}
    assert run.iterations.num_rows == 5 * run.results.num_rows
    assert "metric" in run.counters.column_names
    assert "complete True" in capsys.readouterr().out
    assert repr(run) == f"<linkgauge.Run plan, complete, in {Path.cwd()}/runs/first>"
    assert pickle.loads(pickle.dumps(run)).results == run.results
    public = [*linkgauge.__all__, *dir(run), *dir(run.verdict), *linkgauge.Finding.__annotations__]
    assert [n for n in public if n[0] != "_" and not re.search(rf"`{n}[`(]", PAGE)] == []


def test_python_values_from_a_thread_beside_an_event_loop(capfd):
    test = COPY | {
        "name": Path("a/b: c"),
        "size": (np.int64(1024), 2e3),
        "iterations": np.uint8(4),
        "settle": np.float32(0.001),
        "timeout": None,
        "single_stream": np.False_,
        "expect": {"min_gb_per_s": 1e9},
    }

    async def cell():
        return linkgauge.run(plan_of(test), settings={"warmups": np.int32(1)}, **ALONE)

    with ThreadPoolExecutor() as pool:
        run = pool.submit(asyncio.run, cell()).result()
    rows = run.results.to_pylist()
    assert [(r["test"], r["size_bytes"], r["iterations"]) for r in rows] == [
        ("a/b: c", 1024, 4),
        ("a/b: c", 2000, 4),
    ]
    params = json.loads(rows[0]["params"])
    assert (params["settle"], params["warmups"]) == (0.001, 1)
    assert not run.verdict
    assert {(each.kind, each.expected) for each in run.verdict.findings} == {("limit", 1e9)}
    assert capfd.readouterr() == ("", "")


def test_an_interrupt_keeps_the_finished_steps_and_the_command_line_resumes(
    cli, tmp_path, monkeypatch
):
    plan = plan_of(COPY | {"size": [1024, 2048, 4096]})
    monkeypatch.setattr(
        ProgressView, "step_finished", lambda *_: os.kill(os.getpid(), signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt, match=f"finished steps are in {tmp_path}/run"):
        linkgauge.run(plan, output="run", **ALONE)
    stopped = linkgauge.load("run")
    assert (stopped.manifest["status"], stopped.results.num_rows) == ("stopped", 1)
    Path("again.yaml").write_text(stopped.manifest["plan"]["text"])
    cli("run", "again.yaml", "-o", "run", "--resume").expect(0)
    done = linkgauge.run(plan, output="run", resume=True, **ALONE)
    assert done.results["size_bytes"].to_pylist() == [1024, 2048, 4096]
    assert linkgauge.run(Path("again.yaml"), output="run", resume=True).results == done.results
    assert CliRunner().invoke(main, ["report", "run"]).output == "Wrote run/report.html\n"
    assert "<html" in Path("run/report.html").read_text()


def test_a_deadline_stops_the_run_and_not_the_program():
    plan = plan_of(COPY | {"size": "1MiB", "duration": "10min", "verify": "each"})
    with pytest.raises(linkgauge.Stopped, match="could not finish within its deadline of 1"):
        linkgauge.run(plan, output="run", settings={"run.deadline": "1s"}, **ALONE)


def holding_itself():
    plan = {}
    plan["tests"] = [plan]
    return plan


@pytest.mark.parametrize(
    ("plan", "start"),
    [
        (plan_of(COPY, COPY | {"size": [1, "lots"]}), 'plan["tests"][1]["size"][1]: size: "lots"'),
        (plan_of(COPY | {"colour": 1}), 'plan["tests"][0]["colour"]: unknown key'),
        (plan_of({"pattern": "transfers"}), 'plan["tests"][0]: "transfers" is missing'),
        (plan_of(COPY | {"size": float("nan")}), 'plan["tests"][0]["size"]: size:'),
        (plan_of(COPY | {"size": True}), 'plan["tests"][0]["size"]: size:'),
        (plan_of(COPY | {"size": {1, 2}}), 'plan["tests"][0]["size"]: a value of type set'),
        (plan_of({1: 2}), 'plan["tests"][0]: a key must be a string'),
        (plan_of(COPY | {"transfers": "G0->G0->G0"}), 'plan["tests"][0]["transfers"]: "G0'),
        (holding_itself(), 'plan["tests"][0]["tests"][0]'),
        ({}, 'plan: the plan has no "tests"'),
    ],
)
def test_a_mistake_in_a_dict_names_its_key(plan, start):
    with pytest.raises(linkgauge.PlanError) as caught:
        linkgauge.run(plan, **ALONE)
    assert str(caught.value).startswith(start)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)  # as a pool sends it
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        ("quik", {}, 'Did you mean "quick"'),
        ("quick", {"settings": {"size": "lots"}}, '"lots" is not a size'),
        ([COPY], {}, "not a list"),
        ("quick", {"ranks": 0}, "ranks is 0"),
        ("quick", {"gpus": "0,1"}, "Give a list"),
        ("quick", {"gpus": [-1]}, "whole number from 0"),
        ("quick", {"dispatch": "slurm"}, "Choose from"),
        ("quick", {"resume": True}, "give output"),
    ],
)
def test_bad_arguments_are_input_errors(plan, options, message):
    with pytest.raises(linkgauge.InputError, match=message):
        linkgauge.run(plan, **options)


def test_errors_name_arguments_and_not_flags():
    linkgauge.run(plan_of(COPY), output="a-o", **ALONE)
    with pytest.raises(linkgauge.InputError, match=r"/a-o .* Give output .* with resume=True\.$"):
        linkgauge.run(plan_of(COPY), output="a-o", **ALONE)
    with pytest.raises(linkgauge.PlanError, match=r"^settings sise=1"):
        linkgauge.run("quick", settings={"sise": 1})


def test_loading_what_is_no_run_is_an_input_error():
    with pytest.raises(linkgauge.InputError, match="not a run directory"):
        linkgauge.load(".")


@pytest.mark.mpi
def test_under_mpi_rank_0_gets_each_run_and_the_others_none():
    program = f"""
import signal, linkgauge
from mpi4py import MPI
runs = [linkgauge.run({plan_of(COPY)}, dispatch="mpi", gpus=[]) for _ in range(2)]
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
open(f"rank{{MPI.COMM_WORLD.rank}}", "w").write(str([r and r.results.num_rows for r in runs]))
"""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    launcher = [mpiexec if mpiexec.exists() else "mpiexec", "-n", "2"]
    subprocess.run(
        [*launcher, sys.executable, "-m", "mpi4py", "-c", program], check=True, timeout=90
    )
    assert [Path(f"rank{n}").read_text() for n in range(2)] == ["[2, 2]", "[None, None]"]


RUN_UNDER_RAY = f"""
import signal, linkgauge
def run():
    done = linkgauge.run({plan_of(COPY)}, dispatch="ray", ranks=2, gpus=[])
    print(done.manifest["dispatcher"], *done.results["status"])
"""


def lines_printed_by(program):
    command = [sys.executable, "-c", RUN_UNDER_RAY + program]
    return subprocess.check_output(command, text=True, timeout=200).splitlines()


@pytest.mark.ray
def test_under_ray_a_program_can_run_twice_and_keeps_its_handlers():
    program = """
run(), run()
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""
    assert lines_printed_by(program) == ["ray ok ok"] * 2


@pytest.mark.ray
def test_a_programs_own_ray_is_used_and_stays_up():
    program = """
from linkgauge.orchestrator.dispatch import private_ray
with private_ray.private_environment() as home:
    import ray
    ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20,
             _temp_dir=str(home))
    try:
        run()
        print(ray.get(ray.put("still up")))
    finally:
        private_ray.shut_down(ray.shutdown, ())
"""
    assert lines_printed_by(program) == ["ray ok ok", "still up"]


@pytest.mark.ray
def test_no_private_ray_starts_once_ray_has_read_other_settings():
    program = """
import ray
ray.init = None  # it must not start, whatever becomes of the guard
try:
    run()
except linkgauge.InputError as error:
    print(error)
"""
    (message,) = lines_printed_by(program)
    assert "Call ray.init() first" in message


def test_importing_loads_no_library():
    program = "import sys, linkgauge; linkgauge.InputError; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numpy", "pyarrow", "pydantic", "rich", "yaml", "click"}.isdisjoint(loaded)
