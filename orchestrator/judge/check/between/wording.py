"""The findings and notes about one test's rails share their wording."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import mode

from linkgauge.orchestrator.judge.check.between.rail import Rail
from linkgauge.orchestrator.judge.check.evidence import metric_in
from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    Note,
    blaming,
    messages,
    some_of,
)
from linkgauge.orchestrator.model.component import Component, End
from linkgauge.orchestrator.model.hosts import in_order

RETESTED = "; still slow when retested"


@dataclass(frozen=True)
class Shortfall:
    """Something on a rail has this speed, which is this share of what it should have."""

    rail: Rail
    speed: float
    share: float


@dataclass(frozen=True)
class Writer:
    """A writer words what is found in one test, whose judgement is `found`."""

    title: str
    found: Judgement

    def note(self, text: str) -> None:
        self.found.note(f"{self.title}: {text}")

    def note_doubts(self, names: Sequence[End | str]) -> None:
        if names:
            message = (
                f"{self.title}: slow, but not beyond doubt, and so not cleared by this test: "
                f"{some_of(names)}. A survey with more retests would tell."
            )
            doubted = (each if isinstance(each, str) else each.name for each in names)
            self.found.notes.append(Note(message, doubted=(*doubted,)))

    def note_level(
        self, subject: str, shortfall: Shortfall, advice: str, doubted: Sequence[End] = ()
    ) -> None:
        metric = metric_in(shortfall.rail.rows)
        own, best = map(metric.speed, (shortfall.speed, shortfall.speed / shortfall.share))

        def sentence(write: Callable[[float], str]) -> str:
            rates = f"{write(own)} against {write(best)}"
            return f"{self.title}: {subject} slower than the best: {rates}. {advice}"

        note = Note(**messages(sentence, metric, on_network=True))
        self.found.notes.append(replace(note, doubted=tuple(end.name for end in doubted)))

    def about_one(self, component: Component, shortfall: Shortfall, details: str) -> Finding:
        return replace(self._slow(f"{component} is", shortfall, details), **blaming(component))

    def about_many(
        self, subject: str, ends: Sequence[End], shortfall: Shortfall, details: str
    ) -> Finding:
        """Return a finding on so many ends that leaving their hosts out is not the answer."""
        names = tuple(end.name if end.is_nic or end.is_gpu else end.host for end in ends)
        hosts = tuple(in_order(end.host for end in ends))
        return replace(self._slow(subject, shortfall, details), hosts=hosts, components=names)

    def _slow(self, subject: str, shortfall: Shortfall, details: str) -> Finding:
        metric = metric_in(shortfall.rail.rows)
        measured, expected = map(metric.speed, (shortfall.speed, shortfall.speed / shortfall.share))
        way = " over NVLink" if shortfall.rail.is_over_nvlink else ""

        def sentence(write: Callable[[float], str]) -> str:
            rates = f"{write(measured)} against {write(expected)} expected"
            change = f"{measured / expected - 1:+.0%}"
            return f"{self.title}: {subject} slow{way}: {rates} ({change}){details}."

        return Finding(
            kind="cluster",
            symptom="slow",
            test=self.title,
            measured=measured,
            expected=expected,
            unit=metric.unit,
            **messages(sentence, metric, on_network=True),
        )


def rail_name(*rails: Rail) -> str:
    """Name rails by what most hosts call their NICs there, or else by their numbers."""
    if all(rail.ends[0].is_nic for rail in rails):
        return "the network of " + ", ".join(mode(end.local_name for end in r.ends) for r in rails)
    return "rail " + ", ".join(str(rail.number) for rail in rails)
