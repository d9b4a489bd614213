"""`tune` looks for the way of overlapping in which a workload and its traffic end soonest."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.overlap import AS_GOOD, FAR_SLOWER, Overlap
from linkgauge.orchestrator.patterns.base import Measure, Row
from linkgauge.orchestrator.patterns.interference.controls import PARTITION_GRANULE
from linkgauge.orchestrator.patterns.interference.settings import Settings
from linkgauge.orchestrator.patterns.interference.sides import Sides, marked
from linkgauge.workers.protocol.ops import Schedule

_USUAL_WIDTH = 16
_FINALISTS, _CONFIRMATIONS = 3, 3
_TRIALS_OF_A_SEARCH, _SETTINGS_OF_THE_GRID = 13, 52


def estimated_s(schedule: Schedule, tries_all: bool) -> float:
    brief, full = (each.settle_s + each.duration_s for each in _schedules(schedule))
    trials_s = _SETTINGS_OF_THE_GRID * full if tries_all else _TRIALS_OF_A_SEARCH * brief
    return trials_s + (_FINALISTS * _CONFIRMATIONS + 1) * full


def tune(
    sides: Sides, cluster: Cluster, tries_all: bool, rows: Sequence[Row], measure: Measure
) -> None:
    """Try settings briefly, and then measure the best afresh, since some of them were lucky."""
    alone = [row for row in rows if (row["condition"], row["status"]) == ("alone", "ok")]
    if {row["role"] for row in alone} != {"workload", "traffic"} or not sides.workload.schedule:
        return
    space = Settings(sides, cluster, {r["op_index"]: r for r in alone if r["role"] == "traffic"})
    brief, full = _schedules(sides.workload.schedule)

    def time_s(setting: Overlap, condition: Condition, schedule: Schedule, repeat: int) -> float:
        rounds = replace(schedule, rounds="in_turn" if setting.in_turn else "together")
        step = space.applied(setting).together(condition, rounds)
        found = measure(marked(step, repeat=repeat, setting=setting.to_json()))
        return max(float(row["span_seconds"] or math.inf) for row in found)

    times_s: dict[Overlap, float] = {}
    for setting in space.all() if tries_all else _search(space, times_s):
        if setting not in times_s:
            times_s[setting] = time_s(setting, "tried", full if tries_all else brief, 0)
    if not (chosen := _finalists(times_s)):
        return
    chosen.append(space.in_turn)
    for repeat in range(_CONFIRMATIONS):
        order = chosen[:: -1 if repeat % 2 else 1]
        fresh_s = {setting: time_s(setting, "confirmed", full, repeat) for setting in order}
        chosen = [each for each in chosen if fresh_s[each] <= FAR_SLOWER * min(fresh_s.values())]


def _schedules(of_study: Schedule) -> tuple[Schedule, Schedule]:
    """Return the schedules of a trial and of a confirmation. The GPU is already warm."""
    full = replace(of_study, settle_s=of_study.settle_s / 2, verify_each=False, one_by_one=False)
    return replace(full, settle_s=full.settle_s / 2, duration_s=full.duration_s / 3), full


def _search(space: Settings, times_s: dict[Overlap, float]) -> Iterator[Overlap]:
    """Change one thing at a time about the best settings so far. The caller fills in the times.

    Without a carve-out the time hardly depends on the width, once that is enough. With one it is
    least at the narrowest width that keeps up, so each of the two gets a search of its own.
    """

    def descend(setting: Overlap) -> Iterator[Overlap]:
        yield from (near := space.neighbours(setting))
        if times_s[better := min(near, key=times_s.__getitem__)] < times_s[setting]:
            yield from descend(better)

    def best() -> list[Overlap]:
        return _hopeful(times_s, times_s)[:1]

    start = min(space.widths, key=lambda width: abs((width or 0) - _USUAL_WIDTH))
    yield space.plain(start)
    for factor in (0.5, 2):
        width = start
        while (width := round((width or 0) * factor)) in space.widths:
            yield (setting := space.plain(width))
            if times_s[setting] > FAR_SLOWER * min(times_s.values()):
                break
    if plain := _hopeful(times_s, times_s):
        least = min(plain[0].width or 0, PARTITION_GRANULE)
        narrow = min((s for s in plain if (s.width or 0) >= least), key=lambda s: s.width or 0)
        for setting in space.with_sms_spared(narrow):
            yield from descend(setting) if setting.carve_out else [setting]
    for setting in best():
        yield from descend(setting)
    for setting in best():
        yield from space.with_priorities(setting)
    yield from space.by_dma


def _hopeful(settings: Iterable[Overlap], times_s: dict[Overlap, float]) -> list[Overlap]:
    """Return those that ran and are not far slower than the best of them, the soonest first."""
    ranked = sorted((s for s in settings if times_s[s] < math.inf), key=times_s.__getitem__)
    return [each for each in ranked if times_s[each] <= FAR_SLOWER * times_s[ranked[0]]]


def _finalists(times_s: dict[Overlap, float]) -> list[Overlap]:
    """The best without DMA is always among them, since a collective library may have no DMA."""

    def adds_nothing(setting: Overlap) -> bool:
        without_s = times_s.get(replace(setting, priority=None), math.inf)
        return bool(setting.priority) and without_s <= AS_GOOD * times_s[setting]

    ranked = _hopeful((each for each in times_s if not adds_nothing(each)), times_s)
    by_sms = _hopeful((s for s in times_s if s.mover != "dma" and not adds_nothing(s)), times_s)
    return list(dict.fromkeys([*ranked[:_FINALISTS], *by_sms[:1]]))
