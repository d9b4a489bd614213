"""A run that is under way is judged now and then, by a process that takes only idle time.

The judge needs seconds and may need much memory, and the driver can spare neither.
"""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Text
from linkgauge.workers.process.channel import readable
from linkgauge.workers.process.child import ChildProcess, join_parent

_LEAST_PAUSE_S = 3.0
_PAUSE_PER_SECOND_OF_WORK = 4
"""After each second of judging there is a pause of so many."""
_FINDINGS_SHOWN = 4
_NOT_YET = Text("Nothing is judged yet. That waits for idle time on this host.", "aside")
_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class InterimVerdict:
    """The driver's thread starts and stops the judge. Any thread may ask for its `lines`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._child: ChildProcess | None = None
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._due = self._started + _LEAST_PAUSE_S
        self._lines = [_NOT_YET]
        self._is_final = self._is_given_up = False

    def start_if_due(self) -> None:
        self.lines()
        if self._child or self._is_final or time.monotonic() < self._due:
            return
        self._started = time.monotonic()
        try:
            child = ChildProcess(__name__, _ONE_THREAD)
        except OSError:  # The run matters more than its view, and a later try may succeed.
            self._due = self._started + _LEAST_PAUSE_S
            return
        with suppress(OSError):
            os.sched_setscheduler(child.pid, os.SCHED_IDLE, os.sched_param(0))
        with suppress(OSError):  # Linux may share the cores out among sessions first.
            Path(f"/proc/{child.pid}/autogroup").write_text("19")
        child.channel.send(os.fsencode(self._directory))
        self._is_given_up, self._child = False, child

    def lines(self) -> list[Text]:
        """Return the latest verdict, without waiting for one that is under way."""
        with self._lock:
            if self._child and readable([self._child.channel], 0):
                try:
                    lines, self._is_final = json.loads(self._child.channel.receive())
                    self._lines = [Text(*line) for line in lines]
                except OSError:
                    if not self._is_given_up:
                        self._lines = [Text("The run could not be judged just now.", "warning")]
                self._end()
        return self._lines

    def give_up(self) -> None:
        """Kill the judge if it is at work. On a busy host it is slow to die, so do not wait."""
        with self._lock:
            if self._child and not self._is_given_up:
                self._is_given_up = True
                os.kill(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        with self._lock:
            self._end()

    def _end(self) -> None:
        if self._child:
            self._child.end()
            self._child, now = None, time.monotonic()
            self._due = now + max(_LEAST_PAUSE_S, _PAUSE_PER_SECOND_OF_WORK * (now - self._started))


def verdict_so_far(directory: Path) -> tuple[list[Text], bool]:
    """Return the lines of a verdict on the stored rows, and whether no later one is to be had."""
    from linkgauge.orchestrator.judge.check.verdict import check
    from linkgauge.orchestrator.present.summary import is_large
    from linkgauge.orchestrator.results.query import IS_RETEST, open_results

    results = open_results(directory)
    if is_large(results):
        return [Text("The run is too large to judge as it goes. Use linkgauge check.")], True
    if not (done := results.count("step_id", where=~IS_RETEST).height):
        return [_NOT_YET], False
    verdict, steps = check(results), f"the first {counted(done, 'step')}"
    findings = [each for each in verdict.findings if each.kind != "unfinished"]
    if not findings:
        text = "No finding" if verdict.compared else "No op failed, and no speed could be judged,"
        return [Text(f"{text} in {steps}.", "aside")], False
    lines = [Text(f"{counted(len(findings), 'finding')} in {steps}:", "bad")]
    lines += (Text(f"- {each.readable_message}", "bad") for each in findings[:_FINDINGS_SHOWN])
    if more := len(findings[_FINDINGS_SHOWN:]):
        lines.append(Text(f"and {more:,} more, which linkgauge check lists", "bad"))
    return lines, False


def _serve() -> None:
    channel = join_parent()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A traceback would tear the view.
    lines, is_final = verdict_so_far(Path(os.fsdecode(channel.receive())))
    channel.send(json.dumps([[(line.text, line.style) for line in lines], is_final]).encode())
    channel.receive()  # This sends what did not fit at once, and waits to be ended.


if __name__ == "__main__":
    _serve()
