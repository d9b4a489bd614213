"""Each rail and each design has its own level, and one that is lower than the others is said."""

from collections.abc import Iterator, Sequence
from statistics import mode

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import GROSS_DEFICIT, Diagnosis
from linkgauge.orchestrator.judge.check.between.rail import Rail
from linkgauge.orchestrator.judge.check.between.wording import Shortfall, Writer, rail_name
from linkgauge.orchestrator.judge.findings import Finding, some_of
from linkgauge.orchestrator.model.hosts import host_list


def rails_below_their_like(diagnoses: Sequence[Diagnosis]) -> dict[Diagnosis, Shortfall]:
    """Return the rails whose level is below that of another with the same work and design."""
    levels = {each: float(np.median(each.capacities.level)) for each in diagnoses}
    kinds = {each: (each.rail.rows["group"][0], mode(each.rail.designs)) for each in diagnoses}
    found = {}
    for diagnosis, level in levels.items():
        best = max(levels[other] for other in diagnoses if kinds[other] == kinds[diagnosis])
        if level / best < 1 - diagnosis.capacities.lone_tolerance:
            found[diagnosis] = Shortfall(diagnosis.rail, level, level / best)
    return found


def is_far_from_rating(diagnosis: Diagnosis) -> bool:
    """The hosts' cores and memory may be the cause of that, but so may a fault in most NICs."""
    rail = diagnosis.rail
    is_limited_by_nics = not (rail.is_two_way or rail.is_over_nvlink)
    return is_limited_by_nics and not _is_near_rating(rail, diagnosis.capacities.level.max())


def _is_near_rating(rail: Rail, gb_per_s: float) -> bool:
    return 8 * gb_per_s >= (1 - GROSS_DEFICIT) * (mode(rail.designs).gbit_per_s or 0)


def slow_rails(alike: Sequence[Diagnosis], writer: Writer) -> Iterator[Finding]:
    """Only like physical NICs must reach the same on all rails. Other differences are notes."""
    noted = []
    for shortfall in rails_below_their_like(alike).values():
        rail, best = shortfall.rail, shortfall.speed / shortfall.share
        # Far from the rating, a difference may come from the hosts' cores and memory.
        is_clear = _is_near_rating(rail, best) or shortfall.share < 1 - GROSS_DEFICIT
        if mode(rail.designs).gbit_per_s and not rail.is_latency and is_clear:
            details = ", which like NICs reach on another network. Look at its switches"
            subject = f"on every host, {rail_name(rail)} is"
            yield writer.about_many(subject, rail.ends, shortfall, details)
        else:
            noted.append(shortfall)
    if noted:
        subject = f"on every host, {rail_name(*(each.rail for each in noted))} is"
        advice = "If that is not by design, look at its switches."
        writer.note_level(subject, min(noted, key=lambda each: each.share), advice)


def note_low_levels(diagnoses: Sequence[Diagnosis], writer: Writer) -> None:
    """One fast flow sets no level, but the ends that are cleared may then all be slow."""
    for diagnosis in diagnoses:
        rail, level, best = diagnosis.rail, diagnosis.capacities.level, diagnosis.best_speed
        fast = [e for e in diagnosis.above_level if level[e] < (1 - GROSS_DEFICIT) * best[e]]
        if fast:
            shortfall = Shortfall(rail, level[fast[0]], level[fast[0]] / best[fast[0]])
            advice = (
                f"{some_of([rail.ends[end] for end in sorted(fast)])} reached that, but no pair "
                "did both ways, so no end could be held to it."
            )
            writer.note_level(f"most of {rail_name(rail)} is", shortfall, advice, rail.ends)


def note_slow_designs(diagnoses: Sequence[Diagnosis], writer: Writer) -> None:
    noted = set()
    for diagnosis in diagnoses:
        rail, found = diagnosis.rail, diagnosis.capacities
        for first, *others in rail.classes:
            level = found.level[first]
            if (share := level / found.level.max()) >= 1 - diagnosis.capacities.lone_tolerance:
                continue
            if (hosts := host_list(rail.ends[end].host for end in (first, *others))) not in noted:
                noted.add(hosts)
                advice = "It is of another design, and is judged only against its like."
                alone = "No other host is of its design, so it could not be judged."
                subject = f"{hosts} ({rail.designs[first]}) is"
                writer.note_level(
                    subject, Shortfall(rail, level, share), advice if others else alone
                )
