"""What the diagnoses of a test's rails have proved becomes findings, and the rest becomes notes."""

from collections.abc import Sequence

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import Diagnosis
from linkgauge.orchestrator.judge.check.between.rail import count_nics
from linkgauge.orchestrator.judge.check.between.sharing import load_of
from linkgauge.orchestrator.judge.check.between.slow_classes import (
    note_low_levels,
    note_slow_designs,
    slow_rails,
)
from linkgauge.orchestrator.judge.check.between.slow_ends import slow_ends
from linkgauge.orchestrator.judge.check.between.slow_paths import (
    links_in_doubt,
    slow_boundaries,
    slow_links,
)
from linkgauge.orchestrator.judge.check.between.wording import Writer, rail_name
from linkgauge.orchestrator.judge.findings import Finding, Sharing, some_of
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.query import DeviceIndex

_NOISE_WORTH_A_NOTE = 0.075


def check_rails(diagnoses: Sequence[Diagnosis], devices: DeviceIndex, writer: Writer) -> None:
    _note_noise(diagnoses, writer)
    counts = count_nics((each.rail for each in diagnoses), devices)
    diagnoses = [each for each in diagnoses if not each.capacities.is_too_noisy]
    for alike in grouped(diagnoses, lambda each: each.rail.rows["group"][0]).values():
        writer.found.findings += slow_ends(alike, counts, writer)
        writer.found.findings += slow_rails(alike, writer)
    _check_paths(diagnoses, devices, writer)
    note_slow_designs(diagnoses, writer)
    note_low_levels(diagnoses, writer)
    _count_tested(diagnoses, writer)


def _note_noise(diagnoses: Sequence[Diagnosis], writer: Writer) -> None:
    worst = max(diagnoses, key=lambda each: each.capacities.row_tolerance)
    found, tolerance = worst.capacities, worst.capacities.tolerance.max()
    where = f" on {rail_name(worst.rail)}" if diagnoses[1:] else ""
    scatter = f"like measurements{where} scatter by {found.noise:.0%}"
    if worst.capacities.is_too_noisy:
        writer.note(f"too noisy to tell: {scatter}.")
    elif tolerance > max(_NOISE_WORTH_A_NOTE, found.min_tolerance):
        writer.note(
            f"{scatter}, which hides any slowdown under {tolerance:.0%}. "
            "More iterations or a larger size help."
        )


def _check_paths(diagnoses: Sequence[Diagnosis], devices: DeviceIndex, writer: Writer) -> None:
    """Judge what lies between the ends. A boundary that several rails have is named once."""
    boundaries: dict[tuple[str, ...], Finding] = {}
    sharing: list[Sharing] = []
    recovered: list[End] = []
    doubtful_links: list[str] = []
    for diagnosis in diagnoses:
        rail, load = diagnosis.rail, load_of(diagnosis)
        where = f", on {rail_name(rail)}" if diagnoses[1:] else ""
        own = list(slow_boundaries(diagnosis, load, where, writer))
        boundaries = {finding.hosts: finding for finding in own} | boundaries
        writer.found.findings += slow_links(diagnosis, devices, writer)
        if load.ratio and not rail.is_latency:
            sharing.append(Sharing(writer.title, load.ratio, load.slow_share))
        elif not own:
            recovered += (rail.ends[end] for end in load.held_back)
            doubtful_links += links_in_doubt(diagnosis)
    writer.found.findings += boundaries.values()
    writer.note_doubts(list(dict.fromkeys(doubtful_links)))
    if recovered:
        has_retests = any(each.rail.is_retest.any() for each in diagnoses)
        when = "when retested" if has_retests else "with other partners"
        writer.note(f"slow under load, but normal {when}: {some_of(recovered)}.")
    if worst := max(sharing, key=lambda each: each.slow_share, default=None):
        writer.found.sharing.append(worst)
        writer.note(
            f"flows between hosts shared links, up to {worst.ratio:.2g}:1, which slowed "
            f"{worst.slow_share:.0%} of the measurements. That is no fault as such."
        )


def _count_tested(diagnoses: Sequence[Diagnosis], writer: Writer) -> None:
    """An end counts as tested if it was cleared, and is not in doubt in its other direction."""
    in_doubt: list[End] = []
    for diagnosis in diagnoses:
        rail, found = diagnosis.rail, diagnosis.capacities
        doubted = [end for suspect in diagnosis.in_doubt for end in suspect.ends]
        doubted += diagnosis.without_good_partner
        in_doubt += (rail.ends[end] for end in doubted)
        is_tested = found.is_ever_cleared & found.is_judged
        is_tested[doubted] = False
        for end in np.flatnonzero(is_tested):
            writer.found.tested |= {each.name for each in (rail.ends[end], rail.nics[end]) if each}
        writer.found.compared += int((~rail.is_retest).sum()) // rail.rows_per_measurement
    writer.note_doubts(in_doubt)
