"""Rare events are pinned on the components that have far more of them than chance allows.

An event is a row of `timed_ops` with its `rail`, its counts from `with_overlaps`, and a `size`
from 1 up. Only one that `is_large` accuses its route. The small ones show how much noise there is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.blame import Blame
from linkgauge.orchestrator.judge.check.in_time.chance import (
    Values,
    chance_of,
    chance_of_count,
    whole,
)
from linkgauge.orchestrator.judge.check.in_time.exposure import exposure_of_link, exposure_to
from linkgauge.orchestrator.judge.check.in_time.ops import link_of
from linkgauge.orchestrator.judge.check.inside.classes import LINK
from linkgauge.orchestrator.judge.findings import about
from linkgauge.orchestrator.judge.routes import Mask, Positions, routes_through_devices
from linkgauge.orchestrator.model.component import Component, GpuComponent, HostComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.query import Results

CHANCE_TO_NAME = 5e-4
_CHANCE_TO_EXCLUDE = 2e-5
_MIN_EVENTS = 3
_MAX_SHARE = 0.7
"""A component that took part in more of the ops than this has too little to be compared with."""
_MAX_CULPRITS = 200
_MAX_LINKS = 20
_ROUTE = ("src", "dst", "src_nic", "dst_nic", "src_host", "dst_host")
_AT_HOST = pl.max_horizontal("at_src", "at_dst")


@dataclass(frozen=True)
class Recurring:
    component: Component
    events: pl.DataFrame
    """These are the large events that it explains."""
    out_of: int
    """It took part in this many ops."""
    chance: float

    @property
    def is_certain(self) -> bool:
        return self.chance <= _CHANCE_TO_EXCLUDE

    @property
    def fields(self) -> dict[str, Any]:
        """These fields of a finding say what it blames. Its host is bad only beyond doubt."""
        fields = about(self.component) | {"kind": self.component.kind}
        return fields if self.is_certain else fields | {"bad_hosts": ()}


def find_recurring(events: pl.DataFrame, results: Results) -> list[Recurring]:
    """Return the hosts, NICs, GPUs and links that stand out, between hosts and inside them."""
    found: list[Recurring] = []
    events = events.with_columns(weight=pl.col("is_large") / _AT_HOST)
    for _, own in events.group_by(pl.col("rail") >= 0, maintain_order=True):
        if _may_stand_out(own):
            found += _Search(own, results).all()
    return found


def _may_stand_out(events: pl.DataFrame) -> bool:
    """Tell, without reading the run again, whether any host has enough events for a search."""
    sides = (events.select("weight", host=f"{end}_host") for end in ("src", "dst"))
    return whole(pl.concat(sides).group_by("host").sum().select(pl.max("weight")).item()) >= 2


class _Search:
    def __init__(self, events: pl.DataFrame, results: Results) -> None:
        self._events, self._results, self._devices = events, results, results.device_index
        self._sizes, self._weights = events["size"].to_numpy(), events["weight"].to_numpy()
        self._is_large = events["is_large"].to_numpy()
        exposure = exposure_to(events.filter("is_large"), results)
        # Events and exposure share one numbering of components, in which the events come first.
        rows = pl.concat([events.select(*_ROUTE, "weight"), exposure], how="diagonal_relaxed")
        self._routes = routes = routes_through_devices(rows, self._devices, has_direction=False)
        totals = {
            name: routes.total(np.ones(len(rows), bool), rows[name].fill_null(0).to_numpy())
            for name in ("weight", "ops", "by_count", "by_time")
        }
        self._counts, self._ops = totals["weight"], totals["ops"]
        self._shares = np.maximum(totals["by_count"], totals["by_time"])
        self._is_between = bool(events["rail"][0] >= 0)
        self._all_ops = int(exposure["ops"].sum()) / (2 if self._is_between else 1)
        # Events at once on both sides of a host point at it alone, and others at both their ends.
        self._is_pointed = (events["at_src"] != events["at_dst"]).to_numpy()
        self._ends_meant = float(np.average(2 - self._is_pointed, weights=self._weights))
        self._is_left = np.ones(len(events), bool)

    def all(self) -> list[Recurring]:
        return [*self._components(), *self._links()]

    def _components(self) -> Iterator[Recurring]:
        """Two faulty NICs would each pass for the other's noise. So the suspects are taken in
        turn, and the last that stands out from the rest clears the way for all before it."""
        suspects, is_left, taken = list(self._suspects()), self._is_left.copy(), 0.0
        owns, count, noise = [], 0, (is_left.copy(), taken)
        for place, suspect in enumerate(suspects, start=1):
            own = self._routes.crossing(suspect)
            own = own[own < is_left.size]
            owns.append(own := own[is_left[own]])
            is_left[own] = False
            if self._chance(suspect, own, is_left, taken) <= CHANCE_TO_NAME:
                count, noise = place, (is_left.copy(), taken)
            taken += self._shares[suspect]
        for suspect, own in zip(suspects[:count], owns, strict=False):
            if (chance := self._chance(suspect, own, *noise)) <= CHANCE_TO_NAME:
                self._is_left[own] = False
                component, ops = self._routes.components[suspect], round(self._ops[suspect])
                yield Recurring(component, self._events[own].filter("is_large"), ops, chance)

    def _suspects(self) -> Iterator[int]:
        """Yield the components that explain the most events, until half of the ops are taken."""
        routes, taken = self._routes, 0.0
        is_bad = np.zeros(len(routes.crossed), bool)
        is_bad[: self._is_large.size] = self._is_large
        numbers = {component: number for number, component in enumerate(routes.components)}
        blame = Blame(routes, is_bad, np.zeros(is_bad.size))
        for culprit in islice(blame.components(0, among=self._may_be_blamed()), _MAX_CULPRITS):
            if taken > 0.35:
                return
            yield (number := numbers[culprit.component])  # type: ignore[index]
            taken += self._shares[number]

    def _may_be_blamed(self) -> Mask:
        """A host is blamed if its parts are hit alike, or if no one of them is hit often."""
        counts, components = self._counts, self._routes.components
        may = (counts >= _MIN_EVENTS - 0.25) & (self._shares <= _MAX_SHARE)
        used = np.flatnonzero(self._ops).tolist()
        for numbers in grouped(used, self._routes.host_of_component.__getitem__).values():
            (host,) = (n for n in numbers if isinstance(components[n], HostComponent))
            gpus = [n for n in numbers if isinstance(components[n], GpuComponent)]
            nics = [n for n in numbers if n != host and n not in gpus]
            if nics:  # A GPU that always uses the same NIC cannot be told from it.
                may[gpus] = False
            if may[parts := nics or gpus].any():
                is_hit = counts[parts] >= counts[parts].max() / 3
                may[host] &= len(parts) > 1 and is_hit.mean() >= 0.75
        return may

    def _chance(self, suspect: int, own: Positions, is_noise: Mask, taken: float) -> float:
        host, events = self._routes.host_of_component[suspect], self._events[own]
        at_own = pl.when(pl.col("src_host") == host).then("at_src").otherwise("at_dst")
        weights = events.select((at_own == _AT_HOST) * pl.col("weight")).to_series().to_numpy()
        if whole(weights.sum()) < _MIN_EVENTS:
            return 1.0
        share = self._shares[suspect] / (1 - taken)
        of_all = self._chance_of(own, weights, is_noise, share * self._ends_meant / 2)
        if not (is_pointed := self._is_pointed[own] & (weights > 0)).any():
            return of_all
        # Noise on single links seldom points at one end, so such events are also counted apart.
        elsewhere = self._weights[is_noise & self._is_pointed].sum()
        count = whole(weights[is_pointed].sum())
        if self._are_tail_of_small_ones(own, is_noise, share):
            return of_all
        return min(of_all, chance_of_count(count, elsewhere, share / 2))

    def _links(self) -> Iterator[Recurring]:
        left = self._events.with_row_index("place").filter(self._is_left)
        links = left.group_by(LINK).agg("place", pl.sum("weight"), first=pl.min("place"))
        links = links.filter(pl.col("weight") >= 1.75).sort(-pl.col("weight"), "first")
        for places in links["place"].head(_MAX_LINKS):
            own, is_noise = places.to_numpy(), self._is_left.copy()
            is_noise[own] = False
            events = self._events[own].filter("is_large")
            chance_at = partial(self._chance_of, own, self._weights[own], is_noise)
            # The link's real share takes a pass over the run, and is at least that of one op.
            if chance_at(1 / self._all_ops) > CHANCE_TO_NAME:
                continue
            link = link_of(events, self._devices)
            ops, share = exposure_of_link(link, events, self._results)
            if chance_at(share) <= CHANCE_TO_NAME and (self._is_between or share <= _MAX_SHARE):
                self._is_left[own] = False
                yield Recurring(link, events, ops, chance_at(share))

    def _chance_of(self, own: Positions, weights: Values, is_noise: Mask, share: float) -> float:
        is_large, sizes = self._is_large[own], self._sizes[own]
        if not is_large.any() or self._are_tail_of_small_ones(own, is_noise, share):
            return 1.0
        others = self._sizes[is_noise], self._weights[is_noise]
        return chance_of((sizes[is_large], weights[is_large]), others, share)

    def _are_tail_of_small_ones(self, own: Positions, is_noise: Mask, share: float) -> bool:
        """A congested link has many small events of its own, and a few of them run together."""
        is_large = self._is_large[own]
        elsewhere = np.count_nonzero(is_noise & ~self._is_large)
        surplus = np.count_nonzero(~is_large) - elsewhere * share / max(1 - share, 0.1)
        return bool(self._sizes[own][is_large].clip(max=50).sum() < 5 * surplus)
