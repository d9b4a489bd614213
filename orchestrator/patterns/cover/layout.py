"""A layout places the endpoints of one set of rails under the switches of the graph."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import product

from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.patterns.fabric import Endpoint, Fabric


class Layout:
    def __init__(self, fabric: Fabric, rails: Sequence[int], seed: int) -> None:
        self.fabric, self.graph = fabric, fabric.cluster.switch_graph
        self.random = random.Random(seed)
        # All rails have their hosts in one order, so that a host's NICs are busy at the same time.
        nodes = self.random.sample(range(fabric.node_count), fabric.node_count)
        ends = [end for rail in rails for node in nodes if (end := fabric.endpoints[rail][node])]
        self.broken = [end for end in ends if end.is_broken]
        self.rails = grouped((end for end in ends if not end.is_broken), lambda end: end.rail)
        """Each rail has its endpoints that can send. The other attributes have only these."""
        self.leaf: dict[Endpoint, int] = {}
        self.banks: dict[int, dict[int, list[Endpoint]]] = {}
        """Each leaf has a bank of endpoints for each of its rails."""
        for end in ends:
            if not end.is_broken and (leaf := self._leaf_of(end)) is not None:
                self.leaf[end] = leaf
                self.banks.setdefault(leaf, {}).setdefault(end.rail, []).append(end)
        self.unplaced = [e for own in self.rails.values() for e in own if e not in self.leaf]
        self.crossed_rails: set[tuple[int, int]] = set()
        """Flows have to go between each of these pairs of rails, to cross some cable."""

    def _leaf_of(self, end: Endpoint) -> int | None:
        """Any NIC of a host will do if all are on one leaf, as they are in Slurm's tree."""
        if end.nic:
            return self.graph.leaf_of((end.host, end.nic))
        own = self._leaves_by_host.get(end.host, set())
        return min(own) if len(own) == 1 else None

    @cached_property
    def _leaves_by_host(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for (host, _), leaf in self.graph.leaves.items():
            found.setdefault(host, set()).add(leaf)
        return found

    @cached_property
    def groups(self) -> list[dict[int, int]]:
        """Each level maps switches to their groups. The groups of level 0 are the leaves, and
        those of the next are joined by the next tier, as pods are. A group is its first switch."""
        graph, found = self.graph, []
        for tier in range(1, max([2, *graph.tiers]) + 1):  # Leaves may be cabled to each other.
            alone = [(switch,) for switch, own in enumerate(graph.tiers) if own <= tier]
            cables = [ends for ends in graph.ends if 1 < tier >= graph.tiers[ends[1]]]
            parts = connected_groups([*alone, *cables])
            found.append({s: first for part in parts for first in [min(part)] for s in part})
        return found

    @cached_property
    def uplinks(self) -> list[dict[int, list[int]]]:
        """For each tier, a group has the links by which flows leave it."""
        found: list[dict[int, list[int]]] = [defaultdict(list) for _ in self.groups]
        graph = self.graph
        for link in range(2 * len(graph.cables)):
            switch = graph.tail(link)
            if 0 < (tier := graph.tiers[switch]) <= graph.tiers[graph.head(link)]:
                found[tier - 1][self.groups[tier - 1][switch]].append(link)
        return found

    def uplinks_for_a_rail(self, level: int, group: int) -> int:
        """Return one rail's share of the links by which flows leave a group."""
        return len(self.uplinks[level][group]) // self._rail_counts[level][group]

    @cached_property
    def _rail_counts(self) -> list[Counter[int]]:
        """For each tier, a group has the number of rails that share its uplinks."""
        banks = [(leaf, rail) for leaf, own in self.banks.items() for rail in own]
        return [
            Counter(
                group for group, _ in {(own[leaf], rail) for leaf, rail in banks if leaf in own}
            )
            for own in self.groups
        ]

    def siblings(self, level: int, ends: Sequence[Endpoint]) -> list[dict[int, list[Endpoint]]]:
        """Sort endpoints by their group of the next level, and then by that of this one.

        Level 0 is that of the leaves.
        """
        lower, upper = self.groups[level], self.groups[level + 1]
        found: dict[int, dict[int, list[Endpoint]]] = {}
        for end in ends:
            if (leaf := self.leaf.get(end)) in lower:
                found.setdefault(upper[leaf], {}).setdefault(lower[leaf], []).append(end)
        return list(found.values())

    def are_routed(self, rail: int, other: int) -> bool:
        """Tell whether two rails are sure to reach each other."""
        src, dst = self.rails[rail][0], self.rails[other][-1]
        return self.fabric.are_routed(src, dst) or (rail, other) in self.crossed_rails

    def are_joined(self, rails: Collection[int]) -> bool:
        """Tell whether routes lead from each of these rails to the others, or through them."""
        pairs = (pair for pair in product(rails, rails) if self.are_routed(*pair))
        return len(connected_groups(pairs)) == 1
