"""A link can carry at least the most that its flows of one step have carried together.

A flow is as fast as it should be if one of its links is full and gives it a fair share. Any other
flow is slow, and accuses those of its links that are below their class and have never carried more.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.between.capacities import Capacities
from linkgauge.orchestrator.judge.check.between.rail import Numbers, Speeds
from linkgauge.orchestrator.judge.check.routed.links import Links
from linkgauge.orchestrator.judge.levels import top_level
from linkgauge.orchestrator.judge.noise import as_deficit
from linkgauge.orchestrator.judge.routes import Mask
from linkgauge.orchestrator.model.grouping import connected_groups, grouped

_TOLERANCE = 0.08
_OVERLAP = 0.85
"""The rates of flows are added up only if each ran for this share of their common time."""
_DEVIATIONS_OF_A_CLASS = 3
_LEAST_MISSING = 0.06


class Loads:
    """A crossing is one link of one flow. Arrays are by crossing, by flow (`rows`) or by link."""

    def __init__(self, rows: pl.DataFrame, rails: Sequence[Capacities], links: Links) -> None:
        self.links = links
        self.tolerance = max(_TOLERANCE, *(each.row_tolerance for each in rails))
        self.end_tolerance = max(float(each.tolerance.max()) for each in rails)
        self.level = np.full(links.count, np.nan)
        """Each link's class has carried this much."""
        self.rail_of: dict[int, int] = {}
        """The ends that can be judged have their rails here, by the numbers of their parts."""
        self._ratings: dict[int, float] = {}
        for each in rails:
            self._add_ends(each)
        self.leaf_of = links.leaves_of(self.rail_of)
        self.ends_on = grouped(self.leaf_of, self.leaf_of.__getitem__)
        rows = rows.filter(pl.col("link_class").is_in([each.rail.number for each in rails]))
        self.rows, self.is_routed = links.with_links(rows, self.leaf_of)
        ends = (self.rows["links"].list.get(place).to_numpy() for place in (0, -1))
        expected = pl.Series(np.minimum(*(self.level[own] for own in ends)))
        self.rows = self.rows.with_columns(expected=expected).filter(~expected.is_nan())
        crossings = _crossings(self.rows)
        self.row: Numbers = crossings["row"].to_numpy()
        self.link: Numbers = crossings["link"].to_numpy()
        self.flows: Numbers = crossings["flows"].to_numpy()
        """So many flows crossed the link in that step."""
        self._link_and_step: Numbers = crossings["link_and_step"].to_numpy()
        """The crossings of one link in one step have the same number."""
        self.load: Speeds = crossings["load"].to_numpy()
        """They carried this much together, or less if they did not run at the same time."""
        self.best = self.most(crossings["proved"].to_numpy())
        self.classes: list[Numbers] = []
        """Each class of cables, or of sets of uplinks, has its links."""
        self._add_levels_of_cables()

    @cached_property
    def speed(self) -> Speeds:
        return self.rows["speed"].to_numpy()

    @cached_property
    def expected(self) -> Speeds:
        """Each flow could reach this speed if only its ends limited it."""
        return self.rows["expected"].to_numpy()

    @cached_property
    def fastest_flow(self) -> Speeds:
        """Each link has carried one flow at this speed."""
        return self.most(self.speed[self.row])

    @cached_property
    def best_of_ends(self) -> Speeds:
        """The slower end of each flow has carried this much."""
        return np.asarray(self.best[self.link[~self.is_between_switches]].reshape(-1, 2).min(1))

    @cached_property
    def is_between_switches(self) -> Mask:
        return self.link < 2 * self.links.first_end

    def most(self, values: Speeds) -> Speeds:
        """Return the largest of each link's values, which are given by crossing."""
        found = np.zeros(self.links.count)
        np.maximum.at(found, self.link, values)
        return found

    def with_any(self, crossings: Mask) -> Mask:
        """Say which flows have one of these crossings."""
        return np.bincount(self.row[crossings], minlength=len(self.rows)) > 0

    @cached_property
    def needed(self) -> Speeds:
        """A link has to carry as much as its class, or as much as one flow can give it."""
        one_flow = self.most(self.expected[self.row])
        one_flow[one_flow == 0] = np.median(self.expected)
        return np.asarray(np.fmin(self.level, one_flow))

    @cached_property
    def is_cleared(self) -> Mask:
        return np.asarray((self.best > 0) & (self.best >= self.needed * (1 - self.tolerance)))

    @cached_property
    def is_below(self) -> Mask:
        """These links have never carried as much as their class, perhaps for want of flows."""
        return np.asarray(self.best < self.level * (1 - self.tolerance))

    @cached_property
    def was_full(self) -> Mask:
        """These links have held a flow back that nothing else on its route did."""
        is_full = self.is_at_best & (self.speed[self.row] >= self.load / self.flows / 2)
        is_only = np.bincount(self.row, is_full, len(self.rows))[self.row] == 1
        return self.most((is_full & is_only & (self.flows > 1)).astype(float)) > 0

    @cached_property
    def is_at_best(self) -> Mask:
        """In these crossings the link carried about as much as it ever has."""
        return self.load >= self.best[self.link] * (1 - self.tolerance)

    @cached_property
    def is_slow(self) -> Mask:
        least = 1 - self.tolerance
        is_full = self.load >= self.level[self.link] * least
        is_fair = self.is_at_best & (self.speed[self.row] >= self.load / self.flows * least)
        return ~self.with_any(is_full & (is_fair | ~self.is_between_switches))

    @cached_property
    def accuses(self) -> Mask:
        """In these crossings a slow flow accuses the link.

        One delayed flow among many does not, since the link has then carried all that it was given.
        """
        missing = np.where(self.is_slow, self.expected - self.speed, 0)[self.row]
        is_short = (
            np.bincount(self._link_and_step, missing)[self._link_and_step]
            > self.load * _LEAST_MISSING
        )
        is_suspect = self.is_at_best & self.is_below[self.link] & is_short
        return np.asarray(self.is_slow[self.row] & is_suspect)

    @cached_property
    def is_accused(self) -> Mask:
        return np.bincount(self.link[self.accuses], minlength=self.links.count) > 0

    @cached_property
    def is_alone(self) -> Mask:
        """These flows shared no link."""
        return ~self.with_any(self.flows > 1)

    @cached_property
    def is_limited_by_cables(self) -> Mask:
        """These flows fell short of their ends, and a link between switches could be the cause.

        A flow that was slower than a narrow link says nothing of ends that have filled such a link.
        """
        wanted, best = self.expected * (1 - self.end_tolerance), self.best[self.link]
        is_narrow = best < wanted[self.row]
        is_matched = self.best_of_ends[self.row] >= best * (1 - self.tolerance)
        could_limit = (self.is_at_best & (is_narrow | (self.flows > 1))) | (is_narrow & is_matched)
        return self.with_any(self.is_between_switches & could_limit) & (self.speed < wanted)

    def _add_ends(self, found: Capacities) -> None:
        rail, links = found.rail, self.links
        for way, side in enumerate(("src", "dst")):
            numbers = rail.rows.select(pl.coalesce(f"{side}_nic", side)).to_series().to_numpy()
            parts, firsts = np.unique(numbers.astype(int) + links.first_end, return_index=True)
            for part, end in zip(parts.tolist(), rail.sides[way][firsts].tolist(), strict=True):
                self.level[2 * part : 2 * part + 2] = found.level[end]
                self.rail_of[part] = rail.number
                self._ratings[part] = rail.designs[end].gbit_per_s or 0

    def _add_levels_of_cables(self) -> None:
        """Cables are of one class in one tier of one network, with like rates and like NICs."""
        graph, links = self.links.graph, self.links
        networks = connected_groups(graph.ends)
        network_of = {switch: number for number, own in enumerate(networks) for switch in own}
        ratings = self._ratings.__getitem__
        fastest_nics = {leaf: max(map(ratings, own)) for leaf, own in self.ends_on.items()}

        def design(part: int) -> Hashable:
            first, *others = links.cables_of(part)
            lower = graph.ends[first][0]
            rates = graph.gbit_per_s[first], fastest_nics.get(lower)
            return network_of[lower], graph.tiers[lower], rates, len(others)

        parts = (
            range(links.first_set) if self.is_routed else range(links.first_set, links.first_end)
        )
        for members in grouped(parts, design).values():
            own = (2 * np.array(members)[:, None] + (0, 1)).ravel()
            if (shown := self.best[own][self.best[own] > 0]).size:
                self.classes.append(own)
                level = top_level(shown, self.tolerance)
                # A class that scatters widely is held to the low end of its level.
                least = 1 - max(self.tolerance, as_deficit(_DEVIATIONS_OF_A_CLASS * level.scatter))
                self.level[own] = level.speed * least / (1 - self.tolerance)


def _crossings(rows: pl.DataFrame) -> pl.DataFrame:
    """List each flow's links in order, with what each link carried in that step."""
    gb, start, end, speed = (pl.col(name) for name in ("gb", "start_ns", "end_ns", "speed"))
    span_ns = end.max() - start.min()
    is_overlapped = (end - start).min() >= _OVERLAP * span_ns
    total = pl.when(is_overlapped).then((gb / (end - start)).sum()).otherwise(gb.sum() / span_ns)
    crossings = (
        rows.lazy()
        .select("step", speed, gb, start, end, link="links", row=pl.int_range(pl.len()))
        .explode("link")
    )
    totals = crossings.group_by("step", "link").agg(
        flows=pl.len(), load=speed.sum(), fastest=speed.max(), total=total * 1e9
    )
    proved = pl.when(pl.col("flows") > 1).then(pl.max_horizontal("fastest", "total"))
    totals = totals.select("step", "link", "flows", "load", proved=proved.otherwise("fastest"))
    totals = totals.with_row_index("link_and_step")
    crossings = crossings.select("step", "link", "row")
    crossings = crossings.join(totals, on=("step", "link"), maintain_order="left")
    # The streaming engine adds floats in an order that varies, and so would the verdict's figures.
    return crossings.collect(engine="in-memory")
