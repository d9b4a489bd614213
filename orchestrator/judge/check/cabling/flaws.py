"""A flaw is what is wrong with some cables. It is a finding only if it is near a run's hosts."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from linkgauge.orchestrator.fabric.topology import Cable
from linkgauge.orchestrator.judge.findings import Symptom, some_of
from linkgauge.orchestrator.model.grouping import connected_groups, grouped

_CABLES_NAMED = 8


@dataclass(frozen=True)
class Flaw:
    symptom: Symptom
    message: str
    cables: Sequence[Cable]
    switch: str | None = None
    """This switch is at fault, and its cables only say whom that affects."""
    gbit_per_s: tuple[float, float] | None = None
    """A slow cable has the first rate, and its class the second."""
    may_be_meant: bool = False
    """A healthy design could look like this too, so it is only a note."""


def by_cause(
    cables: Sequence[Cable], places: Callable[[Cable], list[Hashable]]
) -> list[list[Cable]]:
    """Group the cables that share one of their places, directly or through others."""
    groups = connected_groups(map(places, cables))
    number = {place: n for n, group in enumerate(groups) for place in group}
    return list(grouped(cables, lambda cable: number[places(cable)[0]]).values())


def miswired(found: Sequence[Cable], meant: Sequence[Cable]) -> Flaw:
    """Some cables were found in the place of planned ones, or of none."""
    listed = some_of(found, _CABLES_NAMED)
    message = f"the cabling plan lacks {listed}."
    if meant:
        planned = some_of(meant, _CABLES_NAMED)
        message = f"the fabric has {listed}, where {meant[0].file} has {planned}."
    return Flaw("miswired", message, found)
