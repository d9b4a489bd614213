"""Finds the smallest things that explain a set of slow links."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from linkgauge.orchestrator.check.baselines import Comparison, grouped, rates_by_end
from linkgauge.orchestrator.check.findings import in_order
from linkgauge.orchestrator.check.links import LATENCY, End, Link
from linkgauge.orchestrator.components import components

Direction = Literal["send", "receive"] | None

_SHARE_TO_CONVICT = 0.75
_LEAST_PAIRS_ACROSS_A_BOUNDARY = 4


@dataclass(frozen=True)
class Hub:
    """A host, or one of its GPUs: both ways, or in one direction."""

    host: str
    gpu: str | None
    direction: Direction


@dataclass(frozen=True)
class Boundary:
    inside: tuple[str, ...]
    outside: tuple[str, ...]


@dataclass(frozen=True)
class Culprit:
    what: Hub | Boundary | None
    """None for a lone link, in one direction or both."""
    links: Sequence[Link]
    """The slow ones that it explains."""
    out_of: int


def blame(comparison: Comparison) -> list[Culprit]:
    """Hubs come first, then boundaries, and lone links take what is left."""
    if comparison.is_hopeless:
        return []
    search = _Search(comparison)
    culprits = list(search.hubs(strict=True))
    if comparison.finds_boundaries:
        culprits += search.boundaries()
    if not comparison.has_classes:
        culprits += search.hubs(strict=False)
    return culprits + list(search.lone_links())


class _Search:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._left = dict.fromkeys(comparison.links)
        """Links that no culprit has a part in."""

    def hubs(self, strict: bool) -> Iterator[Culprit]:
        """Under `strict`, one healthy link clears a hub: a slow host cannot have a fast link."""
        candidates: dict[Hub, list[Link]] = {
            hub: [] for link in self._suspects(list(self._left)) for hub in _hubs_of(link)
        }
        for link in self._left if candidates else ():
            for hub in _hubs_of(link):
                if hub in candidates:
                    candidates[hub].append(link)
        while candidates := {
            hub: links
            for hub, all_links in candidates.items()
            if len(self._suspects(links := [link for link in all_links if link in self._left])) > 1
        }:
            cases = (self._case(hub, links, strict) for hub, links in candidates.items())
            if (best := max(filter(None, cases), key=_merit, default=None)) is None:
                return
            assert isinstance(best.what, Hub)
            yield best
            for link in candidates[best.what]:
                del self._left[link]

    def boundaries(self) -> Iterator[Culprit]:
        """Groups of hosts that are fast among themselves, and slow to the rest."""
        if not self._suspects(list(self._left)):
            return
        pairs = grouped(self._left, lambda link: frozenset((link.src.host, link.dst.host)))
        fast = (
            pair for pair, links in pairs.items() if 2 * len(self._suspects(links)) < len(links)
        )
        groups = sorted(map(in_order, components(map(sorted, fast))), key=lambda g: (-len(g), g))
        everyone = {host for group in groups for host in group}
        for group in groups[1:]:
            inside = set(group)
            across = [p for p in pairs if len(p & inside) == 1 and p <= everyone]
            if len(across) >= _LEAST_PAIRS_ACROSS_A_BOUNDARY:
                links = [link for pair in across for link in pairs[pair]]
                boundary = Boundary(tuple(group), tuple(in_order(everyone - inside)))
                yield Culprit(boundary, self._suspects(links), len(links))
                for link in links:
                    self._left.pop(link, None)

    def lone_links(self) -> Iterator[Culprit]:
        if self._comparison.has_classes and self._left:
            slowest_class = median(map(min, rates_by_end(self._left).values()))
            for link in self._left:
                link.expected = min(link.expected, slowest_class)
        slow = sorted(self._suspects(list(self._left)), key=lambda link: -link.deficit)
        for links in grouped(slow, lambda link: frozenset((link.src, link.dst))).values():
            yield Culprit(None, links, len(links))

    def _suspects(self, links: Sequence[Link]) -> list[Link]:
        tolerance = self._comparison.tolerance
        return [link for link in links if link.deficit > tolerance]

    def _case(self, hub: Hub, links: Sequence[Link], strict: bool) -> Culprit | None:
        slow = self._suspects(links)
        if len(slow) < _SHARE_TO_CONVICT * len(links) or len(_partners(hub, slow)) < 2:
            return None
        deficits = [link.deficit for link in links]
        if strict and min(deficits) < median(deficits) / 3:
            return None
        return Culprit(hub, slow, len(links))


def _hubs_of(link: Link) -> Iterator[Hub]:
    # A round trip has no direction, and a link inside a host has none for that host.
    has_direction = link.quantity != LATENCY and link.src != link.dst
    ends: tuple[tuple[End, Direction], ...] = ((link.src, "send"), (link.dst, "receive"))
    hubs: dict[Hub, None] = {}
    for end, direction in ends:
        for gpu in (end.device, None) if end.is_gpu else (None,):
            hubs[Hub(end.host, gpu, None)] = None
            if has_direction and (gpu or link.crosses):
                hubs[Hub(end.host, gpu, direction)] = None
    return iter(hubs)


def _partners(hub: Hub, links: Sequence[Link]) -> set[End | str]:
    """With only one partner, the partner or the link could be the cause as well."""
    partners: set[End | str] = set()
    for link in links:
        for end in (link.src, link.dst):
            if end.host != hub.host:
                partners.add(end.host)
            elif not link.crosses and end.device != hub.gpu:
                partners.add(end)
    return partners


def _merit(culprit: Culprit) -> tuple[int, int, bool, bool, float]:
    """The most slow links, with the fewest links in all. Then a GPU, and no claim of direction."""
    hub = culprit.what
    assert isinstance(hub, Hub)
    deficit = sum(link.deficit for link in culprit.links)
    return len(culprit.links), -culprit.out_of, bool(hub.gpu), not hub.direction, deficit
