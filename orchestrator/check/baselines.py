"""What each link should do, judged from its like. docs/check.md gives the reasoning."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, median
from typing import TypeVar

from linkgauge.orchestrator.check.links import LATENCY, End, Link

K = TypeVar("K", bound=Hashable)

_PATTERNS_WITHOUT_SHARED_LINKS = ("survey", "latency", "ring")
"""Under the others' loads a link's rate says more about its rivals than about itself."""

_PATTERNS_THAT_TREAT_GPUS_ALIKE = ("all_to_all", "survey", "p2p", "healthcheck")
_PATTERNS_THAT_VARY_THEIR_OPS = ("scaling", "schmoo", "sweep")
"""Their ops are judged together, or one slow GPU would be a finding for each count or size."""

_DISQUALIFYING_FLAGS = {"shared_gpu", "oversubscribed", "fits_in_cache"}
LEAST_HOSTS = 3
_LEAST_GPUS = 4
_HOPELESS_TOLERANCE = 0.6


@dataclass(frozen=True)
class Comparison:
    """Links whose `expected` is set."""

    links: Sequence[Link]
    noise: float
    """The standard deviation of the logarithm of one measurement."""
    least_tolerance: float
    finds_boundaries: bool = False
    has_classes: bool = False
    """Healthy links may differ, so a lone link is held only to the slowest class."""

    @property
    def tolerance(self) -> float:
        """The deficit beyond which a link is suspect. Many suspects can convict a GPU or host."""
        return max(self.least_tolerance, _as_deficit(3 * self.noise))

    @property
    def is_hopeless(self) -> bool:
        return self.tolerance > _HOPELESS_TOLERANCE

    def convicts_alone(self, deficit: float, was_retested: bool) -> bool:
        """A lone link has no others to bear it out, so it must be slower still."""
        least = self.least_tolerance + (0.03 if was_retested else 0.15)
        return deficit > max(least, _as_deficit(5 * self.noise))


def comparisons(pattern: str, links: Iterable[Link]) -> Iterator[Comparison]:
    """One test's links, in sets that can be judged together."""
    links = list(links)
    if pattern == "sweep":
        # Which of several chance rivals wins a link differs from one healthy node to the next.
        by_step = grouped(links, lambda link: (link.step, link.src.host))
        links = [own[0] for own in by_step.values() if len(own) == 1]
    loads = _loads(links)
    usable = with_retests([link for link in links if _DISQUALIFYING_FLAGS.isdisjoint(link.flags)])
    is_pooled = pattern in _PATTERNS_THAT_VARY_THEIR_OPS
    sets = grouped(usable, lambda link: (link.crosses, link.path if is_pooled else link.likeness))
    for (crosses, _), alike in sets.items():
        if crosses:
            # NCCL sends and receives in one kernel, so a delay travels all the way round a ring.
            is_coupled = pattern == "ring" and alike[0].path == "nccl"
            is_judged = pattern in _PATTERNS_WITHOUT_SHARED_LINKS and not is_coupled
            if is_judged and (between := _between_hosts(alike)):
                yield between
        elif with_twins := _against_other_hosts(alike, loads):
            yield with_twins
        elif pattern in _PATTERNS_THAT_TREAT_GPUS_ALIKE:
            for own in grouped(alike, lambda link: link.src.host).values():
                if within := _within_a_host(own):
                    yield within


def grouped(links: Iterable[Link], key: Callable[[Link], K]) -> dict[K, list[Link]]:
    groups: dict[K, list[Link]] = {}
    for link in links:
        groups.setdefault(key(link), []).append(link)
    return groups


def rates_by_end(links: Iterable[Link]) -> dict[End, list[float]]:
    rates: dict[End, list[float]] = {}
    for link in links:
        for end in (link.src, link.dst):
            rates.setdefault(end, []).append(link.rate)
    return rates


def with_retests(links: Sequence[Link]) -> list[Link]:
    """A retest joins the link that it repeats. One against a new partner is a link of its own."""
    kept = [link for link in links if not link.is_retest]
    if len(kept) < len(links):
        first = {(link.src, link.dst): link for link in kept}
        for again in (link for link in links if link.is_retest):
            backwards = first.get((again.dst, again.src)) if again.quantity == LATENCY else None
            if original := first.get((again.src, again.dst), backwards):
                original.retest = max(again.rate, original.retest or 0)
            else:
                kept.append(again)
    return kept


def _between_hosts(links: Sequence[Link]) -> Comparison | None:
    rails = [
        rail
        for rail in grouped(links, lambda link: link.kind).values()
        if len({end.host for link in rail for end in (link.src, link.dst)}) >= LEAST_HOSTS
    ]
    if not (links := [link for rail in rails for link in rail]):
        return None
    is_latency = links[0].quantity == LATENCY
    # Each further switch adds latency, so there only a gross difference is a fault.
    comparison = Comparison(links, _noise(links), 0.5 if is_latency else 0.05, not is_latency)
    for rail in rails:
        # Two slow hosts of eight already slow down half of the links, so a median would not do.
        # A healthy host's better links are healthy, and most hosts are healthy.
        upper = median(sorted(rates)[len(rates) * 3 // 4] for rates in rates_by_end(rail).values())
        least = upper * (1 - comparison.tolerance)
        expected = median(link.rate for link in rail if link.rate >= least)
        for link in rail:
            link.expected = expected
    return comparison


def _loads(links: Iterable[Link]) -> dict[tuple[int, str], int]:
    """By step and host, a number that is the same where the same ops ran inside the node."""
    inside = (link for link in links if not link.crosses)
    numbers: dict[tuple[tuple[str, str], ...], int] = {}
    return {
        key: numbers.setdefault(tuple((link.likeness, link.place) for link in own), len(numbers))
        for key, own in grouped(inside, lambda link: (link.step, link.src.host)).items()
    }


def _against_other_hosts(
    links: Sequence[Link], loads: Mapping[tuple[int, str], int]
) -> Comparison | None:
    """Each op inside a node, against the same op in nodes that ran the same beside it."""
    twins: dict[tuple[int, int, int, int], list[Link]] = {}
    for (step, host), own in grouped(links, lambda link: (link.step, link.src.host)).items():
        for position, link in enumerate(own):
            twins.setdefault((step, loads[step, host], len(own), position), []).append(link)
    judged = []
    deviations: list[float] = []
    for group in twins.values():
        if len(group) >= LEAST_HOSTS:
            expected = median(link.rate for link in group)
            for link in group:
                link.expected = expected
            judged += group
            # The nearest is the median itself, and would understate the scatter.
            deviations += sorted(abs(link.deficit) for link in group)[1:]
    if not judged:
        return None
    noise = max(_deviation(deviations), median(link.error for link in judged))
    return Comparison(judged, noise, least_tolerance=0.1)


def _within_a_host(links: Sequence[Link]) -> Comparison | None:
    """Links differ by design, but GPUs have much the same mix of them."""
    links = [link for link in links if link.src.is_gpu and link.dst.is_gpu]
    if len(rates_by_end(links)) < _LEAST_GPUS:
        return None
    for kind in grouped(links, lambda link: link.kind).values():
        expected = median(map(median, rates_by_end(kind).values()))
        for link in kind:
            link.expected = expected
    return Comparison(links, _noise(links), least_tolerance=0.1, has_classes=True)


def _noise(links: Sequence[Link]) -> float:
    """From measurements that should agree whatever the fault: a pair's two directions, a link and
    its retest, and a link's own iterations."""
    rates = {(link.src, link.dst): link.rate for link in links}
    twins = [(rate, rates.get((dst, src))) for (src, dst), rate in rates.items() if src < dst]
    twins += [(link.rate, link.retest) for link in links]
    differences = [abs(math.log(first / second)) for first, second in twins if second]
    if len(differences) >= 3:
        scatter = _deviation(differences) / math.sqrt(2)
    else:
        middle = median(rates.values())
        scatter = _deviation(sorted(abs(math.log(rate / middle)) for rate in rates.values())[1:])
    return max(scatter, median(link.error for link in links))


def _as_deficit(log_ratio: float) -> float:
    return 1 - math.exp(-log_ratio)


def _deviation(distances: Sequence[float]) -> float:
    """The standard deviation of normal errors of these sizes, of which up to half may be faults.

    It errs on the high side when there are few, because too low a figure would drain a good node.
    """
    if not (count := len(distances)):
        return 0.0
    rank = max(1, count * 2 // 5)
    quantile = NormalDist().inv_cdf(0.5 + rank / (count + 1) / 2)
    return sorted(distances)[rank - 1] / quantile * (1 + 4 / count)
