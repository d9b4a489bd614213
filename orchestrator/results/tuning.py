"""The rows of `tune` say with which setting a workload and its traffic end soonest."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from linkgauge.orchestrator.model.conditions import TUNING
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.overlap import AS_GOOD, FAR_SLOWER, Overlap
from linkgauge.orchestrator.results.intervals import Estimate, geometric_mean
from linkgauge.orchestrator.store.schema import Row


@dataclass(frozen=True)
class Candidate:
    setting: Overlap
    tried_s: float | None
    """A round took so long in the search. It is None if the setting could not run."""
    confirmed_s: dict[int, float]
    """It took so long in each repeat of the confirmation, which only the best get."""
    joules: float | None
    """The GPUs used so much for a round of the confirmation."""

    @property
    def time_s(self) -> Estimate:
        return geometric_mean(list(self.confirmed_s.values()))

    def is_surely_slower_than(self, other: "Candidate") -> bool:
        """Compare the two within each repeat, so that a drift between repeats cancels out."""
        repeats = self.confirmed_s.keys() & other.confirmed_s.keys()
        if not repeats:
            return False
        ratio = geometric_mean([self.confirmed_s[n] / other.confirmed_s[n] for n in repeats])
        return ratio.mean > FAR_SLOWER or (ratio.mean > AS_GOOD and (ratio.low or 0) > 1)


@dataclass(frozen=True)
class Tuned:
    candidates: list[Candidate]
    """Those that were confirmed come first, and the soonest first."""
    is_host_bound: bool = False
    """In some confirmed rounds the GPU waited for the workload's Python code."""

    @property
    def confirmed(self) -> list[Candidate]:
        return [each for each in self.candidates if each.confirmed_s]

    @property
    def winner(self) -> Candidate | None:
        """Of the settings that end soonest, this is the one that takes the least to set."""
        if not (confirmed := self.confirmed):
            return None
        as_good = (c for c in confirmed if c.time_s.mean <= AS_GOOD * confirmed[0].time_s.mean)
        return min(as_good, key=lambda each: (not each.setting.in_turn, each.setting.effort))

    @property
    def ties(self) -> list[Candidate]:
        """These cannot be told from the winner."""
        winner = self.winner
        others = (each for each in self.confirmed if each is not winner)
        return [each for each in others if winner and not each.is_surely_slower_than(winner)]

    @property
    def in_turn(self) -> Candidate | None:
        return next((each for each in self.confirmed if each.setting.in_turn), None)


def tuned_in(study: Sequence[Row]) -> Tuned | None:
    by_setting = grouped((r for r in study if r["condition"] in TUNING), lambda row: row["setting"])
    candidates = [_candidate(Overlap.from_json(text), rows) for text, rows in by_setting.items()]

    def rank(each: Candidate) -> tuple[int, float]:
        return (
            (0, each.time_s.mean)
            if each.confirmed_s
            else (1 if each.tried_s else 2, each.tried_s or 0)
        )

    waited = any("host_bound" in r["flags"] for r in study if r["condition"] == "confirmed")
    return Tuned(sorted(candidates, key=rank), waited) if candidates else None


def _candidate(setting: Overlap, rows: Sequence[Row]) -> Candidate:
    """A round ends when the slowest rank's does, and counts only if every op of it ended well."""
    times_s: dict[str, dict[int, float]] = {condition: {} for condition in TUNING}
    joules = []
    for (condition, repeat), own in grouped(rows, lambda r: (r["condition"], r["repeat"])).items():
        if all(row["span_seconds"] for row in own):
            times_s[condition][repeat] = max(row["span_seconds"] for row in own)
            used = sum(row["joules"] or 0 for row in own)
            joules += [used] if used and condition == "confirmed" else []
    mean_joules = fmean(joules) if joules else None
    return Candidate(setting, times_s["tried"].get(0), times_s["confirmed"], mean_joules)
