"""A terminal shows a run's bar, its latest rates and its findings so far, in place.

Rates are summed up between steps, when nothing is timed. The thread that draws only repeats lines
that are ready, and the driver never waits for it or for the terminal.
"""

import socket
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from textwrap import wrap

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TextColumn
from rich.segment import Segments
from rich.table import Column

from linkgauge.orchestrator.cli.interim import InterimVerdict
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.text import plain
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.present.blocks import Text
from linkgauge.orchestrator.present.live import STEPS_KEPT, rate_blocks
from linkgauge.orchestrator.present.terminal import segments_of
from linkgauge.orchestrator.store.columns import Columns

_LEAST_PAUSE_S = 0.5
_PAUSE_PER_SECOND_OF_WORK = 100
"""Summing up takes at most a hundredth of the driver's time."""
_LONG_STEP_S = 5.0
"""Idle work beside a shorter step could move a median that a CPU times, so none is done there."""
_LINES_OF_A_FINDING = 3


class _Screen(Progress):
    rates = Segments([])
    verdict: InterimVerdict | None = None
    _laid_out: tuple[list[Text], int, Segments] = ([], 0, Segments([]))

    def get_renderables(self) -> Iterable[RenderableType]:
        yield self.make_tasks_table(self.tasks)
        yield self.rates
        if self.verdict:
            lines, width = self.verdict.lines(), self.console.width
            if (lines, width) != self._laid_out[:2]:
                wrapped = (
                    Text(part, line.style)
                    for line in lines
                    for part in wrap(
                        plain(line.text), max(20, width), max_lines=_LINES_OF_A_FINDING
                    )
                )
                parts = [each for line in wrapped for each in segments_of([line], self.console)]
                self._laid_out = lines, width, Segments(parts)
            yield self._laid_out[2]


class LiveView:
    def __init__(
        self, out: Console, total_s: float, time_left: object, directory: Path, is_measured: bool
    ) -> None:
        """`time_left` is shown as its text. `is_measured` says that ranks run on this host."""
        title = Column(width=32, no_wrap=True, overflow="ellipsis")
        self._screen = screen = _Screen(
            TextColumn("{task.description}", markup=False, table_column=title),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[count]} {task.fields[time_left]}", markup=False),
            console=out,
            transient=True,
            refresh_per_second=2,
        )
        screen.verdict = self._verdict = InterimVerdict(directory)
        self._task = screen.add_task("", total=total_s or 1.0, count="", time_left=time_left)
        self._is_measured = is_measured
        self._recent: deque[Columns] = deque(maxlen=STEPS_KEPT)
        self._test, self._is_stale, self._due = (-1, ""), False, 0.0
        screen.start()

    def step_started(self, step: PlannedStep, count: str, done_s: float) -> None:
        title = plain(step.test.title)
        self._screen.update(self._task, description=title, count=count, completed=done_s)
        if self._is_stale and (began := time.monotonic()) + step.estimated_s >= self._due:
            blocks = rate_blocks(self._test[1], self._recent)
            self._screen.rates = Segments(segments_of(blocks, self._screen.console))
            pause_s = max(_LEAST_PAUSE_S, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began))
            self._is_stale, self._due = False, max(began, self._due) + pause_s
        is_timed_here = self._is_measured and any(
            alike.example.op.executor == "cpu" for alike in step.kinds
        )
        if is_timed_here and step.schedule.duration_s < _LONG_STEP_S:
            self._verdict.give_up()
        elif self._recent:
            self._verdict.start_if_due()

    def step_finished(self, step: PlannedStep, rows: Columns) -> None:
        if self._test[0] != step.test.index:
            self._recent.clear()
        self._recent.append(rows)
        self._test, self._is_stale = (step.test.index, step.test.title), True

    def close(self) -> None:
        try:
            self._screen.stop()
        finally:
            self._verdict.close()


def has_ranks_here(cluster: Cluster, dispatcher: str) -> bool:
    """Only Ray's driver may be on a host of its own."""
    here = socket.gethostname()
    return dispatcher != "ray" or any(rank.inventory.hostname == here for rank in cluster.ranks)
