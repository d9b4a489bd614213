"""Each contention study is a setting, and settings that do the same work can be compared."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.intervals import Estimate, arithmetic_mean, geometric_mean
from linkgauge.orchestrator.results.query import RecordedTest, Results
from linkgauge.orchestrator.results.tallies import RowsByTest
from linkgauge.orchestrator.results.tuning import Tuned, tuned_in
from linkgauge.orchestrator.store.schema import CAUSES, Row

LATENCY_OPS = ("pingpong", "collective")
"""Congestion shows in the tail of these ops' times, long before it does in their mean."""

_WORKLOAD_NAMES = {
    "gemm": "GEMM",
    "attention": "attention",
    "pingpong": "latency",
    "collective": "collective",
}
_MAX_INTERVAL_RATIO = 1.5
"""An interval whose ends are further apart than this factor tells a reader nothing."""
_MIN_LAUNCH_NOISE = 0.02
"""The median time of a launch varies by this share even when its launches agree."""
_GAIN_OVER_NOISE = 5
_MIN_POWER_WINDOW_NS = 900_000_000
"""An H100's power swings with a period of a second, so a shorter mean can lie above its cap."""


@dataclass(frozen=True)
class Slowdown:
    """This is a mean over the repeats, with its 95% interval if there were several."""

    mean: float
    low: float | None
    high: float | None

    @property
    def is_rough(self) -> bool:
        """This is true if the repeats disagree too much for their interval to be worth showing."""
        return bool(self.low and self.high and self.high > _MAX_INTERVAL_RATIO * self.low)

    @property
    def interval(self) -> tuple[float, float] | None:
        """These are the ends of the interval, if there is one that is worth showing."""
        return (self.low, self.high) if self.low and self.high and not self.is_rough else None

    def __str__(self) -> str:
        if self.interval:
            return f"{self.mean:.2f} ({self.low:.2f}-{self.high:.2f})"
        return f"about {self.mean:.1f}" if self.is_rough else f"{self.mean:.2f}"


@dataclass(frozen=True)
class Setting:
    """This is one study. Where it has several ops or hosts, the worst one counts."""

    title: str
    work: tuple[object, ...]
    """Settings that do the same two jobs, whichever way they go about them, have equal work."""
    workload: Slowdown | None
    traffic: Slowdown | None
    together: Row | None
    """This row of one launch of both jobs has its `span_seconds` and speed-ups."""
    name: str = "workload"
    """People call the workload this, as in `GEMM`."""
    is_on_gpus: bool = True
    tail: Slowdown | None = None
    """This is the slowdown of the 99th percentile, for a workload of messages."""
    causes: Mapping[str, Estimate] = field(default_factory=dict)
    """Each of `CAUSES` that was measured has its part of the workload's slowdown."""
    joules: tuple[float, float] | None = None
    """The workload's GPU used so much for a step alone, and beside the traffic."""
    traffic_gb_per_s: float | None = None
    curve: str = ""
    """This key is equal for settings that differ in nothing but the rate of their traffic."""
    tuned: Tuned | None = None

    def is_unbeaten(self, rivals: Iterable["Setting"]) -> bool:
        """Return whether both slowdowns were measured, and no rival has less of both."""
        if not (self.workload and self.traffic):
            return False
        means = ((s.workload.mean, s.traffic.mean) for s in rivals if s.workload and s.traffic)
        return not any(a < self.workload.mean and b < self.traffic.mean for a, b in means)

    @property
    def share_of_ideal(self) -> float | None:
        """This is the share of the ideal gain that was reached, unless noise would dominate it."""
        row = self.together
        if row is None or row["ideal_fraction"] is None:
            return None
        # The distance to p90 stands for the spread of the launches, which their median averages.
        spread = row["p90_seconds"] / row["seconds"] - 1
        noise = max(_MIN_LAUNCH_NOISE, spread / math.sqrt(row["iterations"]))
        if row["ideal_speedup"] - 1 < _GAIN_OVER_NOISE * noise:
            return None
        return min(1.0, max(0.0, float(row["ideal_fraction"])))


def settings_by_test(results: Results) -> dict[int, list[Setting]]:
    """Return the settings of each test that is a study, by its index."""
    rows = RowsByTest(results)
    tests = (test for test in results.tests_with_rows if test.traits.is_study)
    return {test.index: _settings(test, rows.of(test)) for test in tests}


def _settings(test: RecordedTest, rows: Sequence[Row]) -> list[Setting]:
    """Return a setting for each study among one test's rows in which both jobs ran together."""
    found = grouped((row for row in rows if row["study_id"]), lambda row: row["study_id"])
    return [
        _setting(test.title + f" #{number}" * (len(found) > 1), test, study)
        for number, study in enumerate(found.values(), start=1)
        if any(row["status"] == "ok" and row["condition"] == "concurrent" for row in study)
    ]


def name_of_side(row: Row) -> str:
    """Return what people call the side of a study that a row belongs to."""
    return _WORKLOAD_NAMES.get(row["op"], "workload") if row["role"] == "workload" else "traffic"


def has_mean_power(rows: Sequence[Row]) -> bool:
    """Return whether these ops were timed for long enough that their mean power means anything."""
    windows = [row["end_ns"] - row["start_ns"] for row in rows if row["status"] == "ok"]
    return min(windows, default=0) >= _MIN_POWER_WINDOW_NS


def slowdown_of(row: Row) -> Slowdown | None:
    if row["mean_slowdown"] is None:
        return None
    return Slowdown(row["mean_slowdown"], row["slowdown_low"], row["slowdown_high"])


def mean_of(rows: Iterable[Row], column: str) -> float | None:
    values = [row[column] for row in rows if row[column] is not None]
    return statistics.fmean(values) if values else None


def _job(row: Row) -> str:
    """Return what a row's op gets done, leaving out how it does that."""
    if row["role"] == "workload":
        return f"{row['work']} {row['executor_device']}"
    what = "copy" if row["participants"] == 1 else row["collective"] or row["mode"]
    return f"{what} {row['size_bytes']} {row['src_device']} {row['dst_device']}"


def _setting(title: str, test: RecordedTest, rows: Sequence[Row]) -> Setting:
    good = grouped((r for r in rows if r["status"] == "ok"), lambda r: (r["role"], r["condition"]))

    def worst(role: str) -> list[Row]:
        """Return the repeats of the side's op that slows down most."""
        slowed = [row for row in good.get((role, "concurrent"), ()) if row["mean_slowdown"]]
        by_op = grouped(slowed, lambda row: row["op_index"]).values()
        return max(by_op, key=lambda own: own[0]["mean_slowdown"], default=[])

    workload, traffic = worst("workload"), worst("traffic")
    first = next((row for row in (*workload, *rows) if row["role"] == "workload"), rows[0])
    alone = [r for r in good.get(("workload", "alone"), ()) if r["op_index"] == first["op_index"]]
    joules = mean_of(alone, "joules"), mean_of(workload, "joules")
    parts = {cause: [row[cause] for row in workload if row[cause] is not None] for cause in CAUSES}
    ops = [row for row in rows if row["condition"] == "alone" and row["repeat"] == 0]
    jobs = sorted(f"{_job(row)} {row['paced_gb_per_s']}" for row in ops)
    means = sorted(f"{_job(r)} {r['executor']} {r['blocks']} {r['threads']}" for r in ops)
    together = (row for row in rows if row["speedup"])
    tails = [row["p99_slowdown"] for row in workload if row["op"] in LATENCY_OPS]
    return Setting(
        title,
        tuple(jobs),
        slowdown_of(workload[0]) if workload else None,
        slowdown_of(traffic[0]) if traffic else None,
        max(together, key=lambda row: row["span_seconds"], default=None),
        name=name_of_side(first),
        is_on_gpus=first["executor"] != "cpu",
        tail=Slowdown(*geometric_mean(tails)) if tails and all(tails) else None,
        causes={cause: arithmetic_mean(own) for cause, own in parts.items() if own},
        joules=(joules[0], joules[1]) if joules[0] and joules[1] else None,
        traffic_gb_per_s=_reached_gb_per_s(traffic),
        curve=f"{means} {test.settings}",
        tuned=tuned_in(rows),
    )


def _reached_gb_per_s(rows: Sequence[Row]) -> float | None:
    if not rows or rows[0]["paced_gb_per_s"] == 0:
        return 0.0 if rows else None
    return statistics.fmean(row["size_bytes"] / row["mean_seconds"] / 1e9 for row in rows)
