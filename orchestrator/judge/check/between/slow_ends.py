"""A NIC or a GPU that is slow beyond doubt is named, or its host if all of its ends are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from linkgauge.orchestrator.judge.check.between.diagnosis import Diagnosis, Suspect
from linkgauge.orchestrator.judge.check.between.rail import RECEIVE, SEND, NicCounts
from linkgauge.orchestrator.judge.check.between.wording import (
    RETESTED,
    Shortfall,
    Writer,
    rail_name,
)
from linkgauge.orchestrator.judge.findings import Finding
from linkgauge.orchestrator.model.component import (
    Component,
    Direction,
    End,
    GpuComponent,
    HostComponent,
    NicComponent,
)
from linkgauge.orchestrator.model.grouping import grouped

_MOST_TO_EXCLUDE = 0.85
"""If more than this share of a rail's ends are slow, the few fast ones may be the odd ones."""
_DIRECTIONS: dict[tuple[int, ...], Direction] = {(SEND,): "send", (RECEIVE,): "receive"}


class _SlowEnd(NamedTuple):
    diagnosis: Diagnosis
    suspect: Suspect

    @property
    def end(self) -> End:
        return self.diagnosis.rail.ends[self.suspect.ends[0]]

    @property
    def doubt(self) -> str:
        """Say why its host must not be excluded, if there is a reason."""
        partners = self.diagnosis.count_partners(self.suspect)
        if partners < 2 or not self.diagnosis.is_proved(self.suspect):
            return "; too few retests ran to rule out chance"
        if not self.diagnosis.is_borne_out(self.suspect):
            return "; it was slower still with good partners, so an uplink may be the cause"
        if self.diagnosis.still_to_meet(self.suspect):
            return "; it could share a slow uplink with others that it was not measured with"
        return ""


def slow_ends(alike: Sequence[Diagnosis], nics: NicCounts, writer: Writer) -> Iterator[Finding]:
    """The rails have run the same work over the same path."""
    slow: list[_SlowEnd] = []
    for diagnosis in alike:
        own = [_SlowEnd(diagnosis, each) for each in diagnosis.named if not each.is_group]
        if len(own) <= _MOST_TO_EXCLUDE * len(diagnosis.rail.ends):
            slow += own
        else:
            yield _of_nearly_all(own, writer)
    ends_of_host = Counter(end.host for each in alike for end in each.rail.ends)
    for host, own in grouped(slow, lambda each: each.end.host).items():
        if len(own) == ends_of_host[host] > 1:
            ways = {way for each in own for way in each.suspect.directions}
            yield _finding(HostComponent(host, _DIRECTIONS.get((*ways,))), own, writer)
        else:
            yield from (_finding(_component(each, nics), [each], writer) for each in own)


def _of_nearly_all(slow: Sequence[_SlowEnd], writer: Writer) -> Finding:
    rail, suspects = slow[0].diagnosis.rail, [each.suspect for each in slow]
    subject = f"all but {len(rail.ends) - len(slow)} of the hosts on {rail_name(rail)} are"
    shortfall = Shortfall(
        rail, median(s.speed for s in suspects), median(s.share for s in suspects)
    )
    return writer.about_many(subject, [each.end for each in slow], shortfall, "; none is excluded")


def _component(slow: _SlowEnd, nics: NicCounts) -> Component:
    end, direction = slow.end, _DIRECTIONS.get(slow.suspect.directions)
    if end.is_gpu:
        return GpuComponent(end, direction)
    if end.is_nic and nics.present[end.host] > 1:
        return NicComponent(end, direction, is_alone=nics.tested[end.host] == 1)
    return HostComponent(end.host, direction)


def _finding(component: Component, slow: Sequence[_SlowEnd], writer: Writer) -> Finding:
    diagnosis, middle = sorted(slow, key=lambda each: each.suspect.share)[len(slow) // 2]
    rail, names = diagnosis.rail, [component.name]
    count = sum(each.suspect.rows.size for each in slow) // rail.rows_per_measurement
    details = f", in all {count:,} measurements with good partners" if count > 1 else ""
    details += RETESTED if any(each.suspect.retests for each in slow) else ""
    if isinstance(component, GpuComponent) and (nic := rail.nics[middle.ends[0]]):
        details += f"; its NIC {nic.local_name} could as well be the cause"
        names.append(nic.name)
    doubts = [each.doubt for each in slow]
    details += doubts[0] if all(doubts) else ""
    finding = writer.about_one(component, Shortfall(rail, middle.speed, middle.share), details)
    return replace(
        finding, components=(*names,), bad_hosts=() if all(doubts) else finding.bad_hosts
    )
