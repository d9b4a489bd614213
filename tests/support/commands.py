"""These helpers run the real command line."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.model.interrupts import STOP_SIGNALS

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
LINKGAUGE = [sys.executable, "-m", "linkgauge"]
MIB = 1 << 20
GIB = 1 << 30


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str
    directory: Path

    def rows(self, dataset="results", **wanted):
        rows = pq.read_table(self.directory / dataset).to_pylist()
        return [row for row in rows if all(row[key] == value for key, value in wanted.items())]

    @property
    def manifest(self):
        return json.loads((self.directory / "manifest.json").read_text())

    def expect(self, code):
        assert self.code == code, f"{self.stdout}\n{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self


class Command:
    """This is a running linkgauge. Whatever it starts carries its mark, wherever it ends up."""

    def __init__(self, folder, *arguments, launcher=(), env=None):
        self._mark = uuid.uuid4().hex
        self.directory = folder / "run"
        self._logs = [folder / f"{self._mark}.{name}" for name in ("out", "err")]
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            self.process = subprocess.Popen(
                [*launcher, *LINKGAUGE, *map(str, arguments)],
                cwd=folder,
                env={**os.environ, "LINKGAUGE_TEST_MARK": self._mark, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stderr(self):
        return self._logs[1].read_text()

    def processes(self, module=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                marked = process.environ().get("LINKGAUGE_TEST_MARK") == self._mark
                if marked and module in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_for(self, condition, timeout_s=90):
        def met():
            assert self.process.poll() is None, f"it ended early:\n{self.stderr}"
            return condition()

        return wait_until(met, timeout_s)

    def wait_for_test(self, name):
        self.wait_for(lambda: re.search(rf"\] {re.escape(name)}[,\n]", self.stderr))

    def finish(self, timeout_s=240):
        try:
            code = self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"it did not end:\n{self.stderr}") from None
        return Finished(code, self._logs[0].read_text(), self.stderr, self.directory)

    def kill(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.kill()
        self.process.wait()


def wait_until(condition, timeout_s=30, pause_s=0.02):
    """Give a longer pause if the condition starts a process, or the wait takes half a core."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause_s)
    return result


def invoke(*arguments, folder=Path()):
    """Run a command in this process and in `folder`, which saves a second of imports."""
    out, err = io.StringIO(), io.StringIO()
    with ExitStack() as stack, redirect_stdout(out), redirect_stderr(err):
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(os.chdir, Path.cwd())
        os.chdir(folder)
        try:
            main(list(map(str, arguments)))
        except SystemExit as ending:
            return Finished(ending.code, out.getvalue(), err.getvalue(), folder / "run")


def with_constants(module, **constants):
    """Return a launcher that changes a module's constants, so that a test need not wait."""
    script = (
        f"import sys, {module} as module, linkgauge.orchestrator.cli as cli\n"
        f"assert vars(module).keys() >= {set(constants)!r}\n"
        f"vars(module).update({constants!r})\n"
        f"cli.main(sys.argv[{1 + len(LINKGAUGE)}:])"
    )
    return [sys.executable, "-c", script]


FLUSHING_OFTEN = with_constants("linkgauge.orchestrator.store.writer", _FLUSH_RANGE_S=(0.0, 0.0))
