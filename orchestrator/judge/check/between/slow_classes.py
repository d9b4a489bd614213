"""Each rail and each design has its own level, and one that is lower than the others is said."""

from collections.abc import Iterator, Sequence
from statistics import mode

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import GROSS_DEFICIT, Diagnosis
from linkgauge.orchestrator.judge.check.between.wording import Shortfall, Writer, rail_name
from linkgauge.orchestrator.judge.findings import Finding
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


def slow_rails(alike: Sequence[Diagnosis], writer: Writer) -> Iterator[Finding]:
    """Only like physical NICs must reach the same on all rails. Other differences are notes."""
    noted = []
    for shortfall in rails_below_their_like(alike).values():
        rail, best = shortfall.rail, shortfall.speed / shortfall.share
        rating = mode(rail.designs).gbit_per_s
        # Far from the rating, a difference may come from the hosts' cores and memory.
        is_near_rating = 8 * best >= (1 - GROSS_DEFICIT) * (rating or 0)
        is_clear = is_near_rating or shortfall.share < 1 - GROSS_DEFICIT
        if rating and not rail.is_latency and is_clear:
            details = ", which like NICs reach on another network. Look at its switches"
            subject = f"on every host, {rail_name(rail)} is"
            yield writer.about_many(subject, rail.ends, shortfall, details)
        else:
            noted.append(shortfall)
    if noted:
        subject = f"on every host, {rail_name(*(each.rail for each in noted))} is"
        advice = "If that is not by design, look at its switches."
        writer.note_level(subject, min(noted, key=lambda each: each.share), advice)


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
