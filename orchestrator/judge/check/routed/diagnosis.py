"""The flows of a test are judged along their routes first, and what is left accuses their ends."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.between.capacities import Capacities, capacities_of
from linkgauge.orchestrator.judge.check.between.diagnosis import (
    CHANCE_OF_RETESTS,
    LEAST_CHANCE_IN_A_RETEST,
    Diagnosis,
    FabricEvidence,
)
from linkgauge.orchestrator.judge.check.between.rail import Rail, Speeds, rails_of
from linkgauge.orchestrator.judge.check.routed.blame import Culprit, FabricBlame
from linkgauge.orchestrator.judge.check.routed.links import Links, has_routes
from linkgauge.orchestrator.judge.check.routed.loads import Loads
from linkgauge.orchestrator.judge.check.routed.lone_flows import LoneFlows
from linkgauge.orchestrator.judge.routes import Mask
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.results.query import DeviceIndex

_MOST_CHANCE_IN_A_PROBE = 0.4
_SHARE_OF_COLLISIONS = 0.05


class FabricDiagnosis:
    """This says which cables and switches have slowed the flows of one test over one path."""

    def __init__(self, loads: Loads) -> None:
        self.loads, self.links = loads, loads.links

    @cached_property
    def lone_flows(self) -> LoneFlows | None:
        """Where unseen routes collide, loads vary by chance, and only lone flows can be judged."""
        loads = self.loads
        is_unexplained = loads.is_slow & ~loads.with_any(loads.accuses)
        is_across = loads.with_any(loads.is_between_switches)
        collide = is_unexplained[is_across].sum() > _SHARE_OF_COLLISIONS * is_across.sum()
        return LoneFlows(loads) if collide and not loads.is_routed else None

    @cached_property
    def culprits(self) -> list[Culprit]:
        found = FabricBlame(self.loads).culprits
        if self.loads.is_routed:
            return found
        of_sets = [each for each in found if not any(map(self.is_end, each.parts))]
        of_ends = [each for each in found if each.switches or all(map(self.is_end, each.parts))]
        return of_ends + ([] if self.lone_flows else of_sets)

    def is_end(self, part: int) -> bool:
        return part >= self.links.first_end

    @cached_property
    def probes_needed(self) -> int:
        """It takes so many slow probes to convict, given how often healthy links look slow."""
        loads = self.loads
        is_healthy = loads.is_alone & ~loads.with_any(loads.is_accused[loads.link])
        chance = loads.is_slow[is_healthy].sum() / max(1, is_healthy.sum())
        chance = min(max(chance, LEAST_CHANCE_IN_A_RETEST), _MOST_CHANCE_IN_A_PROBE)
        return math.ceil(math.log(CHANCE_OF_RETESTS) / math.log(chance))

    def is_proved(self, culprit: Culprit) -> bool:
        rows = self.loads.rows.select("step", "is_retest")[culprit.rows]
        return rows.filter("is_retest")["step"].n_unique() >= self.probes_needed

    def of_rail(self, found: Capacities) -> Diagnosis:
        """An end that no single flow can fill may have been cleared by several."""
        fastest = self._at_nics(found.rail, self.loads.fastest_flow).max(axis=0)
        evidence = replace(self._evidence_on(found), fastest_flow=fastest)
        diagnosis = Diagnosis(found, evidence)
        is_full = self._at_nics(found.rail, self.loads.best) >= found.level * (1 - found.tolerance)
        is_full &= np.isin(np.arange(len(found.rail.ends)), diagnosis.out_of_reach)
        if not is_full.any():
            return diagnosis
        speed = np.where(is_full, found.level, found.speed)
        return Diagnosis(replace(found, speed=speed), evidence)

    def _at_nics(self, rail: Rail, of_links: Speeds) -> Speeds:
        """Turn values by link into values by direction and end. An end without a NIC gets 0."""
        part_of_nic, found = self.links.part_of_nic, np.zeros((2, len(rail.ends)))
        parts = {n: part_of_nic[nic.host, nic.local_name] for n, nic in enumerate(rail.nics) if nic}
        found[:, [*parts]] = of_links.reshape(-1, 2)[[*parts.values()]].T
        return found

    def _evidence_on(self, found: Capacities) -> FabricEvidence:
        """Say which measurements of a rail the fabric explains."""
        loads, rail = self.loads, found.rail
        index = rail.rows["index"].to_numpy()

        def of_rail(is_chosen: Mask) -> Mask:
            return np.isin(index, loads.rows["index"].to_numpy()[is_chosen])

        if not loads.is_routed:
            is_limited, unloaded = self._is_behind_a_fault, 1.0
            if self.lone_flows:
                is_limited = is_limited | self.lone_flows.is_limited_by_design
                unloaded = float(self.lone_flows.usual.min())
            return FabricEvidence(of_rail(is_limited), unloaded=unloaded)
        is_shared = of_rail(loads.is_limited_by_cables & ~loads.is_slow)
        is_limited = of_rail(loads.is_limited_by_cables | self._is_behind_a_fault)
        keys = ((nic.host, nic.local_name) if nic else ("", "") for nic in rail.nics)
        leaves = np.array([self.links.graph.leaves.get(key, -1) for key in keys])
        # Any cable may have slowed a flow between two leaves whose route is lost.
        src, dst = leaves[rail.sides]
        is_lost = ~of_rail(np.ones(len(loads.rows), bool)) & (np.minimum(src, dst) >= 0)
        is_limited |= is_lost & (found.share < 1 - loads.end_tolerance)
        return FabricEvidence(is_limited, is_shared, leaves)

    @cached_property
    def _is_behind_a_fault(self) -> Mask:
        """These flows were not fast, and crossed a faulty switch or set of uplinks."""
        loads = self.loads
        culprits = [
            c
            for c in self.culprits
            if c.switches
            or (not loads.is_routed and not self.is_end(c.parts[0]) and self.is_proved(c))
        ]
        culprits += self.lone_flows.culprits if self.lone_flows else ()
        parts = [part for each in culprits for part in each.parts]
        is_short = loads.speed < loads.expected * (1 - loads.end_tolerance)
        return loads.with_any(np.isin(loads.link >> 1, parts)) & is_short


@dataclass(frozen=True)
class TestDiagnosis:
    """One test has a diagnosis for each rail, and for each fabric that those rails cross."""

    __test__ = False  # This keeps pytest from collecting the class.

    rails: list[Diagnosis]
    fabrics: list[FabricDiagnosis]

    @cached_property
    def contested_nics(self) -> set[NicKey]:
        """These NICs have too few good partners, because of the cables on the way."""
        nics = (each.rail.nics[end] for each in self.rails for end in each.out_of_reach)
        return {(nic.host, nic.local_name) for nic in nics if nic}


def diagnose(rows: pl.DataFrame, devices: DeviceIndex, links: Links | None) -> TestDiagnosis:
    """The rows are the comparable evidence between hosts of one test."""
    if not links:
        return TestDiagnosis([Diagnosis(capacities_of(r)) for r in rails_of(rows, devices)], [])
    rows = rows.with_row_index()
    found = [
        capacities_of(rail) for rail in rails_of(rows.filter(~pl.col("is_for_cables")), devices)
    ]
    fabrics: dict[Capacities, FabricDiagnosis] = {}
    for (path, _), own in grouped(filter(_is_usable, found), _sort_of_routes).items():
        if len((loads := Loads(rows.filter(path=path), own, links)).rows):
            fabrics |= dict.fromkeys(own, FabricDiagnosis(loads))
    rails = [fabrics[each].of_rail(each) if each in fabrics else Diagnosis(each) for each in found]
    return TestDiagnosis(rails, list(dict.fromkeys(fabrics.values())))


def _is_usable(found: Capacities) -> bool:
    return not (found.is_too_noisy or found.rail.is_two_way or found.rail.is_over_nvlink)


def _sort_of_routes(found: Capacities) -> tuple[object, bool]:
    """Rails are judged together if they take one path, unless only some have known routes.

    A rail that stays inside its leaves has no route to lose.
    """
    rows = found.rail.rows
    return rows["path"][0], has_routes(rows) or not rows["route"].has_nulls()
