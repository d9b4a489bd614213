"""A cover is planned once for a cluster, and then gives its steps as often as it is asked."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.patterns.cover.layout import Layout
from linkgauge.orchestrator.patterns.cover.loads import load_steps
from linkgauge.orchestrator.patterns.cover.routers import Router
from linkgauge.orchestrator.patterns.cover.singles import Singles
from linkgauge.orchestrator.patterns.cover.static import StaticRouter
from linkgauge.orchestrator.patterns.cover.steered import SteeredRouter
from linkgauge.orchestrator.patterns.cover.timetable import Directions
from linkgauge.orchestrator.patterns.fabric import Endpoint, EndpointFlow, Fabric

_FAR_PARTNERS_FOR_LATENCY = 2


class CoverStep(NamedTuple):
    condition: Condition | None
    flows: Sequence[EndpointFlow]


@dataclass(frozen=True)
class Cover:
    steps: Sequence[CoverStep]
    leaves: frozenset[int]
    """Flows start from these switches."""
    unplaced: Sequence[Endpoint]
    """The graph has no switch for these."""

    @cached_property
    def links(self) -> set[int]:
        """A flow is sure to have each of these links to itself."""
        singles = (step.flows for step in self.steps if step.condition != "load")
        return {link for flows in singles for *_, route in flows for link in route or ()}


_PLANNED: WeakKeyDictionary[Cluster, dict[Hashable, Cover]] = WeakKeyDictionary()


def cover_of(fabric: Fabric, seed: int, directions: Directions) -> Cover:
    """Pairs that run in one direction are ping-pongs, and those are not aimed at cables."""
    rails = tuple(
        (rail.path, *(end and (end.device, end.nic, end.is_broken) for end in ends))
        for rail, ends in zip(fabric.wiring, fabric.endpoints, strict=True)
    )
    key = fabric.cluster.switch_graph, rails, *fabric.is_traced, fabric.order, seed, directions
    known = _PLANNED.setdefault(fabric.cluster, {})
    if key not in known:
        parts = (grouped(own, partial(_has_tables, fabric)).values() for own in fabric.sets)
        layouts = [Layout(fabric, rails, seed) for own in parts for rails in own]
        known[key] = Cover(
            [step for layout in layouts for step in _steps(layout, directions)],
            frozenset(leaf for layout in layouts for leaf in layout.banks),
            [end for layout in layouts for end in layout.unplaced],
        )
    return known[key]


def _steps(layout: Layout, directions: Directions) -> Iterator[CoverStep]:
    is_for_cables = directions != "one"
    router = _router(layout) if is_for_cables else None
    singles = Singles(layout, router, directions)
    singles.pair_neighbours()
    singles.pair_broken()
    if is_for_cables:
        singles.cross_links()
        singles.leave_groups()
    singles.find_partners(0 if is_for_cables else _FAR_PARTNERS_FOR_LATENCY)
    for condition, flows in singles.steps():
        is_apart = layout.fabric.order == "apart"
        parts = grouped(flows, lambda flow: flow[0].rail).values() if is_apart else [flows]
        yield from (CoverStep(condition, part) for part in parts)
    if is_for_cables:
        yield from (CoverStep("load", flows) for flows in load_steps(layout, router))


def _has_tables(fabric: Fabric, rail: int) -> bool:
    """A cluster may have InfiniBand beside a network that is traced."""
    tables, ends = fabric.cluster.switch_graph.forwarding, filter(None, fabric.endpoints[rail])
    return tables is not None and any((end.host, end.nic) in tables.lids for end in ends)


def _router(layout: Layout) -> Router | None:
    fabric, tables = layout.fabric, layout.graph.forwarding
    if tables and any(_has_tables(fabric, rail) for rail in layout.rails):
        return StaticRouter(layout, tables)
    is_traced = layout.banks and all(fabric.is_traced[rail] for rail in layout.rails)
    return SteeredRouter(layout) if is_traced else None
