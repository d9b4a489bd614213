"""Keep the steps of a contention study until it ends, since its rows depend on each other."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from linkgauge.orchestrator.driver.rows.builder import StepRows
from linkgauge.orchestrator.driver.rows.description import DraftRow
from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.driver.rows.study import conclude
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.planner.skips import SkippedOp
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_step

_FAILURES_TO_GIVE_UP = 2


@dataclass
class OpenStudy:
    cluster: Cluster
    steps: list[tuple[PlannedStep, StepRows]] = field(default_factory=list)
    """These have run and are not stored yet. The retests of failed ops are among them."""
    _failures: int = 0
    """The user's function has been in so many steps in a row that failed."""

    def unless_given_up(self, step: PlannedStep) -> PlannedStep:
        """Skip a step whose function keeps failing, since each try may take a whole deadline."""
        if self._failures < _FAILURES_TO_GIVE_UP or not step.runs_users_code:
            return step
        reason = f"the workload failed in {self._failures} steps in a row"
        own = (SkippedOp(r.index, r.op, reason) for r in step.ops if not r.op.background)
        return replace(step, ops=(), kinds=(), skipped=(*step.skipped, *own))

    def add(self, step: PlannedStep, outcome: Outcome, rows: StepRows) -> None:
        self.steps.append((step, rows))
        if step.runs_users_code:
            self._failures = self._failures + 1 if outcome.failures else 0

    def finish(self, last: PlannedStep, run: Callable[[PlannedStep], StepRows]) -> None:
        """Run the steps that depend on what was measured, and fill in the slowdowns."""
        assert last.study
        numbers = count()

        def measure(step: Step) -> list[DraftRow]:
            step_id = f"{last.step_id}+{next(numbers)}"
            return run(plan_step(last.test, step, step_id, self.cluster)).results

        measured = [row for step, rows in self.steps if step.study for row in rows.results]
        for follow_up in last.study.follow_ups:
            follow_up.run(measured, measure)
        conclude([(step, rows.results) for step, rows in self.steps if step.study], self.cluster)
