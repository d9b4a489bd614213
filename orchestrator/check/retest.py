"""Chooses the pairs that a survey runs again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from linkgauge.orchestrator.check.baselines import Comparison, comparisons
from linkgauge.orchestrator.check.blame import Culprit, Hub, blame
from linkgauge.orchestrator.check.links import End, Link, Row, links_of


class Retester:
    """Takes a survey's rows step by step, and then names the pairs to run again."""

    def __init__(self, pattern: str, hardware: Mapping[End, Row]) -> None:
        self._pattern, self._hardware = pattern, hardware
        self._links: list[Link] = []

    def add(self, rows: Iterable[Row]) -> None:
        self._links += links_of(rows, self._hardware)

    def pairs(self) -> list[tuple[str, str]]:
        return pairs_to_retest(self._pattern, self._links)


def pairs_to_retest(pattern: str, links: Sequence[Link]) -> list[tuple[str, str]]:
    """Pairs of devices, the weightiest first. A slow host costs a few, not one for each link."""
    return [
        (src.device, dst.device)
        for comparison in comparisons(pattern, links)
        for src, dst in _pairs(comparison)
    ]


def _pairs(comparison: Comparison) -> Iterator[tuple[End, End]]:
    culprits = [
        culprit
        for culprit in blame(comparison)
        if culprit.what or comparison.convicts_alone(culprit.links[0].deficit, was_retested=True)
    ]
    good = _best_ends(comparison, culprits) if culprits else []
    for culprit in culprits:
        for link in _worst_each_way(culprit):
            yield link.src, link.dst
            # Then each suspect end against a partner that is known to be good.
            busy = {link.src.host, link.dst.host} if link.crosses else set()
            partners = (e for e in good if e.host not in busy and e not in (link.src, link.dst))
            if partner := next(partners, None):
                if _suspects(culprit, link.src):
                    yield link.src, partner
                if _suspects(culprit, link.dst):
                    yield partner, link.dst


def _suspects(culprit: Culprit, end: End) -> bool:
    hub = culprit.what
    if isinstance(hub, Hub):
        return end.host == hub.host and hub.gpu in (None, end.device)
    return hub is None


def _worst_each_way(culprit: Culprit) -> list[Link]:
    worst: dict[bool, Link] = {}
    for link in sorted(culprit.links, key=lambda link: -link.deficit):
        outwards = (
            _suspects(culprit, link.src) if isinstance(culprit.what, Hub) else link.src < link.dst
        )
        worst.setdefault(outwards, link)
    return list(worst.values())


def _best_ends(comparison: Comparison, culprits: Sequence[Culprit]) -> list[End]:
    """Ends that have a healthy link, those with the fewest slow ones first."""
    slow = Counter(
        end for culprit in culprits for link in culprit.links for end in (link.src, link.dst)
    )
    healthy = (link for link in comparison.links if link.deficit <= comparison.tolerance)
    ends = {end for link in healthy for end in (link.src, link.dst)}
    return sorted(ends, key=lambda end: (slow[end], end))
