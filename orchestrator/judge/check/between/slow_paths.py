"""What is slow between cleared ends lies in the fabric: at a boundary, or on a single link."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from linkgauge.orchestrator.judge.check.between.diagnosis import (
    CHANCE_OF_RETESTS,
    GROSS_DEFICIT,
    Diagnosis,
)
from linkgauge.orchestrator.judge.check.between.rail import SEND
from linkgauge.orchestrator.judge.check.between.retests import links_to_retest
from linkgauge.orchestrator.judge.check.between.sharing import Load
from linkgauge.orchestrator.judge.check.between.wording import RETESTED, Shortfall, Writer
from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.judge.routes import Mask, Positions
from linkgauge.orchestrator.model.component import BoundaryComponent, LinkComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import DeviceIndex

_RARE = 0.05
"""Where no more than this share of the measurements is slow, one retest proves a link slow."""
_MAX_LINK_FINDINGS = 20
_HOSTS_ON_A_SWITCH = 32
_BEYOND_2_TO_1 = 0.45


def slow_boundaries(
    diagnosis: Diagnosis, load: Load, where: str, writer: Writer
) -> Iterator[Finding]:
    """Name each group of hosts that is slower to the rest than the fabric's design explains."""
    rail = diagnosis.rail
    if rail.is_latency:  # Every further switch adds some.
        return

    def finding(ends: Collection[int], shortfall: Shortfall, details: str) -> Finding:
        hosts = tuple(in_order(rail.ends[end].host for end in ends))
        others = tuple(in_order({end.host for end in rail.ends} - set(hosts)))
        return writer.about_one(BoundaryComponent(hosts, others), shortfall, details + where)

    least_share = load.unloaded * (1 - diagnosis.capacities.lone_tolerance)
    for group in diagnosis.named:
        if group.is_group and group.share < least_share:
            # An end that is as slow, and has met none of the group, is likely to belong to it.
            likely = [
                s.ends[0]
                for s in diagnosis.in_doubt
                if group in diagnosis.still_to_meet(s) and not s.is_group
            ]
            details = f", in all {counted(group.rows.size, 'measurement')} across it"
            details += RETESTED if group.retests else ""
            yield finding(
                [*group.ends, *likely], Shortfall(rail, group.speed, group.share), details
            )
    if 1 < len(load.held_back) <= len(rail.ends) / 3:
        seen = _shortfall(diagnosis, load.held_back_rows)
        # If all others may be on one switch, then these are just the second rack.
        has_like = load.ratio or len(rail.ends) - len(load.held_back) > _HOSTS_ON_A_SWITCH
        share = seen.share / load.typical
        if share < (1 - GROSS_DEFICIT if has_like else _BEYOND_2_TO_1):
            details = " under load; normal when retested, so these links share capacity"
            yield finding(load.held_back, Shortfall(rail, seen.speed, share), details)


def slow_links(diagnosis: Diagnosis, devices: DeviceIndex, writer: Writer) -> Iterator[Finding]:
    rail = diagnosis.rail
    suspects = diagnosis.suspect_links()
    links = [rows for rows in suspects if _is_proved(diagnosis, rows, suspects)]
    by_pair = grouped(links, lambda rows: frozenset(rail.sides[:, rows[0]].tolist()))
    for ways in list(by_pair.values())[:_MAX_LINK_FINDINGS]:
        rows = np.concatenate(sorted(ways, key=lambda own: rail.sides[SEND, own[0]]))
        src, dst = (rail.ends[end] for end in rail.sides[:, rows[0]])
        details = RETESTED if rail.is_retest[rows].any() else ""
        link = LinkComponent(src, dst, both_ways=len(ways) > 1)
        numbers = rail.rows["src_device", "dst_device"].row(int(rows[0]))
        finding = writer.about_one(link, _shortfall(diagnosis, rows), details)
        yield replace(finding, devices=tuple(devices.ends[number].device for number in numbers))
    if len(by_pair) > _MAX_LINK_FINDINGS:
        writer.note("more links are slow, though less so.")


def links_in_doubt(diagnosis: Diagnosis) -> Iterator[str]:
    """Name the slow links between cleared ends that too few retests have left undecided."""
    rail, suspects = diagnosis.rail, diagnosis.suspect_links()
    for rows in links_to_retest(diagnosis):
        if diagnosis.is_between_cleared[rows].all() and not _is_proved(diagnosis, rows, suspects):
            src, dst = (rail.ends[end] for end in rail.sides[:, rows[0]])
            yield LinkComponent(src, dst).name


def _is_proved(diagnosis: Diagnosis, rows: Positions, suspects: list[Positions]) -> bool:
    """Where nothing was retested, only a gross deficit counts, and only among healthy links."""
    rail = diagnosis.rail
    is_rare = diagnosis.slow_share <= max(_RARE, 2.5 / len(rail.rows))
    if rail.is_retest.any():
        if diagnosis.chance_of_link(rows) <= (_RARE if is_rare else CHANCE_OF_RETESTS):
            return True
        # A link's only retest must not pass for the noise that excuses it.
        others = diagnosis.is_inside_a_group & rail.is_retest
        others[np.concatenate(suspects)] = False
        was_alone = (rail.is_retest & rail.ran_alone)[rows].any()
        return bool(is_rare and was_alone and not diagnosis.capacities.is_slow[others].any())
    is_gross = diagnosis.capacities.share[rows].max() < 1 - GROSS_DEFICIT
    return bool(is_rare and is_gross and not rail.rows["is_doubtful"][rows].any())


def _shortfall(diagnosis: Diagnosis, rows: Positions | Mask) -> Shortfall:
    speeds, shares = diagnosis.rail.speed[rows], diagnosis.capacities.share[rows]
    return Shortfall(diagnosis.rail, float(np.median(speeds)), float(np.median(shares)))
