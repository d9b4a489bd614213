"""A run's progress is a live view on a terminal, and plain lines in a log."""

import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import CONTROLS, RETESTS, TUNING
from linkgauge.orchestrator.model.units import counted, format_seconds
from linkgauge.orchestrator.planner.cost import DRIVER_S_FOR_AN_OP
from linkgauge.orchestrator.planner.outline import Outline
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.present.blocks import warning
from linkgauge.orchestrator.present.terminal import print_blocks, say

if TYPE_CHECKING:
    from linkgauge.orchestrator.cli.live import LiveView
    from linkgauge.orchestrator.driver.rows.builder import StepRows

_LOG_EVERY_S = 10.0
_LOG_NEW_NAME_EVERY_S = 0.2
_UNCOUNTED: dict[str | None, str] = {
    **dict.fromkeys(RETESTS, "retest"),
    **dict.fromkeys(CONTROLS, "explain"),
    **dict.fromkeys(TUNING, "tune"),
}
"""Steps with these conditions are not of the plan, and show this word in place of a number."""
_PROBLEMS_SHOWN = 3
"""So many problems of a step are printed as they happen. The summary counts them all."""
_SECONDS_WORTH_SAYING = 20.0
_STEPS_THAT_SET_THE_PACE = 200
_SHARE_BEFORE_ESTIMATE = 0.1
_SECONDS_BEFORE_ESTIMATE = (2.0, 30.0)
"""An estimate waits for the first of these times, and until the second for its share of work."""


class TimeLeft:
    """This scales the planner's estimate by how the finished steps compared with theirs.

    Its text is empty until enough has run for that to mean something.
    """

    def __init__(self, total_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.total_s, self.done_s = total_s, 0.0
        self._clock = clock
        self._started = self._last = clock()
        self._paces: deque[tuple[float, float]] = deque(maxlen=_STEPS_THAT_SET_THE_PACE)

    def advance(self, estimated_s: float) -> None:
        before, self._last = self._last, self._clock()
        self.done_s += estimated_s
        if estimated_s:
            self._paces.append(((self._last - before) / estimated_s, estimated_s))

    def __str__(self) -> str:
        soonest_s, latest_s = _SECONDS_BEFORE_ESTIMATE
        has_share = self.done_s >= _SHARE_BEFORE_ESTIMATE * self.total_s
        now, paces = self._clock(), sorted(self._paces)
        if not paces or now - self._started < (soonest_s if has_share else latest_s):
            return ""
        # This is a median weighed by length, so that a step that had to compile does not count.
        weights = list(accumulate(weight for _, weight in paces))
        pace = next(p for (p, _), w in zip(paces, weights, strict=True) if 2 * w >= weights[-1])
        if (left_s := round((self.total_s - self.done_s) * pace - (now - self._last))) < 1:
            return ""
        return f"{timedelta(seconds=left_s)} left"


class ProgressView:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._live: LiveView | None = None
        self._time_left = TimeLeft(0.0)
        self._steps = self._done = 0
        self._logged_name: str | None = None
        self._logged_at = 0.0
        self._problems: set[tuple[str, str]] = set()
        self.started = False

    def warn(self, text: str) -> None:
        print_blocks([warning(text)], self._out)

    def run_started(self, outline: Outline, dispatcher: str, directory: Path, done: int) -> None:
        self.started = True
        self._steps, self._done = outline.steps, done
        left = max(0, outline.steps - done)
        total_s = outline.estimated_s * left / max(1, outline.steps)
        self._time_left = TimeLeft(total_s)
        say(
            self._out,
            f"{'Resuming' if done else 'Running'} {outline.plan.name}: {counted(left, 'step')}, "
            f"{describe_cluster(outline.cluster)} ({dispatcher}), into {directory}",
        )
        if total_s >= _SECONDS_WORTH_SAYING:
            say(self._out, f"It should take roughly {format_seconds(total_s)}.")
        if self._out.is_terminal and not self._out.is_dumb_terminal:
            # This needs Polars, which `linkgauge plan` does without.
            from linkgauge.orchestrator.cli.live import LiveView, has_ranks_here

            is_measured = has_ranks_here(outline.cluster, dispatcher)
            self._live = LiveView(self._out, total_s, self._time_left, directory, is_measured)

    def step_started(self, step: PlannedStep) -> None:
        count = _UNCOUNTED.get(step.condition) or f"{self._done + 1}/{self._steps}"
        if self._live:
            self._live.step_started(step, count, self._time_left.done_s)
            return
        # All points of a sweep have one name, so they are logged as seldom as a test's steps.
        pause_s = _LOG_EVERY_S if step.test.name == self._logged_name else _LOG_NEW_NAME_EVERY_S
        if self._logged_name is None or time.monotonic() - self._logged_at >= pause_s:
            parts = (f"[{count}] {step.test.title}", str(self._time_left))
            say(self._out, ", ".join(filter(None, parts)))
            self._logged_name, self._logged_at = step.test.name, time.monotonic()

    def step_finished(self, step: PlannedStep, rows: "StepRows") -> None:
        is_planned = step.condition not in _UNCOUNTED
        self._done += is_planned
        estimated_s = step.estimated_s + len(step.ops) * DRIVER_S_FOR_AN_OP
        self._time_left.advance(estimated_s if step.condition not in RETESTS else 0.0)
        if self._live:
            self._live.step_finished(step, rows.columns)
        for problem in rows.problems[:_PROBLEMS_SHOWN] if step.condition != "trial" else ():
            if (step.test.name, problem) not in self._problems:
                self._problems.add((step.test.name, problem))
                say(self._out, f"{step.test.title}: {problem}", "bad")

    def close(self) -> None:
        if self._live:
            self._live.close()


def describe_cluster(cluster: Cluster) -> str:
    gpus = sum(len(rank.gpus) for rank in cluster.ranks)
    return (
        f"{counted(len(cluster.ranks), 'rank')} on {counted(len(cluster.hosts), 'host')}, "
        f"{counted(gpus, 'GPU') if gpus else 'no GPU'}"
    )
