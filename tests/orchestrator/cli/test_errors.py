"""Neither a fault of linkgauge nor a limit of the system ends in a traceback."""

import pytest

from tests.support.commands import ROOT, invoke

RUN = ROOT / "tests/data/format-1"
PLAN = "tests: [{pattern: ring, size: 64KiB, iterations: 3}]"


@pytest.fixture
def broken_reader(monkeypatch):
    monkeypatch.setattr("linkgauge.orchestrator.store.reader.first_flaw", lambda manifest: 1 / 0)


def test_an_internal_error_has_its_own_exit_code_and_names_its_place(broken_reader):
    done = invoke("check", RUN).expect(4)
    assert "ZeroDivisionError: division by zero" in done.stderr
    assert "test_errors.py:" in done.stderr


def test_the_traceback_is_there_on_request(broken_reader, monkeypatch):
    monkeypatch.setenv("LINKGAUGE_TRACEBACK", "1")
    done = invoke("check", RUN)
    assert (done.code, "Traceback" in done.stderr) == (4, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("--nofile=6", "open files"),
        ("--nofile=9", "open files"),
        ("--fsize=2000", "large"),
        ("--as=900000000", "memory (ulimit -v) is 878906. raise it"),
        ("--nproc=24", "threads (ulimit -u) is 24. raise it"),
    ],
)
def test_a_limit_of_the_system_is_named(start_plan, limit, words):
    done = start_plan(PLAN, ranks=4, launcher=["prlimit", limit]).finish()
    assert (done.code in (1, 2, 3), "Traceback" in done.stderr) == (True, False), done.stderr
    assert words in (done.stdout + done.stderr).lower()


@pytest.mark.slow
def test_the_lowest_limits_that_are_accepted_are_enough(start_plan, cli):
    lowest = ["prlimit", f"--as={2_000_000 * 1024}", "--nproc=64"]
    done = start_plan(PLAN, ranks=2, launcher=lowest).finish().expect(0)
    cli("report", done.directory, launcher=lowest).expect(0)
