"""Loss is found by the segments that TCP resends, and by the retries of RDMA.

A healthy link drops packets too when its queue fills. So a flow at full speed can clear what it
crossed or make it a suspect, and only paced flows can convict it.
"""

from collections import Counter, defaultdict
from functools import cached_property

import polars as pl

from linkgauge.orchestrator.judge.blame import SHARE_TO_CONVICT
from linkgauge.orchestrator.judge.check.failures.witnesses import numbered
from linkgauge.orchestrator.judge.fabric_parts import FabricParts
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_OK, Results, of_tests
from linkgauge.orchestrator.results.routes import with_routes

_MIN_SHARE, _MIN_RESENT = 0.001, 3
_MIN_SEGMENTS_TO_CLEAR = 2000
"""A shorter flow may well lose nothing on a link that loses 0.5%."""
RDMA_MTU = 4096
_PARTNERS_KEPT = 12
_FLOWS_TO_CONVICT = 3
_MAX_FLOWS_ON_A_LINK = 5
_FLOWS_OF_A_LEAF = 16
"""Where routes are unknown, so many flows leave or enter a leaf, since each may miss the fault."""
_ENDS = {"src": "dst", "dst": "src"}

SENT, RESENT = pl.col("sent_segments"), pl.col("resent_segments")
_PACKETS = (
    (pl.col("size_bytes") / pl.col("mtu").fill_null(RDMA_MTU)).ceil() * UNITS * pl.col("iterations")
)
_COUNTS = (
    SENT.fill_null(pl.when(pl.col("retries").is_not_null()).then(_PACKETS.cast(pl.Int64))),
    RESENT.fill_null(pl.col("retries")),
)
"""Over RDMA a packet counts as a segment, and each retry as one that was lost."""
IS_LOSSY = (RESENT >= _MIN_RESENT) & (RESENT >= _MIN_SHARE * SENT)
_IS_CLEAN = (SENT >= _MIN_SEGMENTS_TO_CLEAR) & (RESENT < _MIN_SHARE * SENT)
_IS_SUSPECT = IS_LOSSY & (pl.col("clean") <= (1 - SHARE_TO_CONVICT) * pl.col("flows"))
_IS_PACED = pl.col("condition").eq_missing("paced")
_LEAVES_ITS_LEAF = pl.col("first") != pl.col("last")
_TOTALS = pl.sum("sent_segments", "resent_segments", "clean", "flows"), pl.min("gb_per_s", "rail")

Pair = tuple[int, int]


def resending_tests(results: Results) -> set[int]:
    """Return the tests that have resent something. If none has, there is nothing more to read."""
    return set(
        results.count("test_index", where=_is_counted(results) & (_COUNTS[1] > 0))["test_index"]
    )


def _is_counted(results: Results) -> pl.Expr:
    independent = [test for test in results.tests if test.traits.independent_links]
    where = of_tests(independent) & IS_OK & IS_BETWEEN_HOSTS
    return where & pl.col("gb_per_s").is_not_null() & _COUNTS[0].is_not_null()


class LossEvidence:
    """This sums up what was resent over each NIC and link. NICs go by their numbers."""

    def __init__(self, results: Results) -> None:
        self.fabric = FabricParts(results.switch_graph, results.device_index)
        self.joined: set[tuple[str, str]] = set()
        """Flows have run between NICs of these names."""
        self._lossy_pairs: dict[int, list[Pair]] = defaultdict(list)
        """Each leaf has some flows that lost packets on unknown routes."""
        self._unplaced: list[Pair] = []
        """These did so between NICs whose leaves are unknown too."""
        nics, self.links = self._tallies(results)
        """This has the sums of each `link`."""
        self.suspected = nics.filter(_IS_SUSPECT)
        """Each `nic` that was suspect at full speed has a row for each `end` at which it was."""
        by_nic = nics.group_by("nic").agg(
            pl.min("gb_per_s"), pl.min("rail"), pl.col("partners").explode().unique().sort()
        )
        self.slowest_gb_per_s: dict[int, float] = dict(by_nic["nic", "gb_per_s"].rows())
        self.slowest_on_links: dict[int, float] = dict(self.links["link", "gb_per_s"].rows())
        self.rails: dict[int, int | None] = dict(by_nic["nic", "rail"].rows())
        self._partners: dict[int, list[int]] = dict(by_nic["nic", "partners"].rows())
        self._clean_partners = dict(self.suspected["nic", "clean_partner"].drop_nulls().rows())
        """A flow between each of these suspects and that partner lost nothing at full speed."""
        self.read_paced(results)

    def read_paced(self, results: Results) -> None:
        """Read the paced flows, of which a clean one clears its route in its direction."""
        columns = ("test_index", "path", "hops", *_COUNTS, IS_OK.alias("is_ok"))
        devices = self.fabric.devices
        paced = results.query(lambda rows: numbered(rows.filter(_IS_PACED), devices, *columns))
        self.paced = self._routed(paced).with_columns(is_bad=IS_LOSSY & pl.col("is_ok"))
        clean = self.paced.filter("is_ok", ~IS_LOSSY)
        self.cleared_ends = {(nic, end) for end in _ENDS for nic in clean[end]}
        suspected = self.suspected.select("nic", "end").rows()
        self.suspects = sorted(
            {nic for nic, end in suspected if (nic, end) not in self.cleared_ends}
        )
        """These NICs are still suspects."""
        ample = self.links.filter(~_IS_SUSPECT, SENT >= _MIN_SEGMENTS_TO_CLEAR)
        self.cleared_links = {*ample["link"], *_links_of(clean)}
        accused = {*self.links.filter(_IS_SUSPECT)["link"], *_links_of(self.paced.filter("is_bad"))}
        self.suspect_links = (accused | self._links_above_lossy_leaves) - self.cleared_links

    def wanted_partners(self) -> dict[int, list[int]]:
        """List the partners that each suspect NIC could be tried with, the most telling first."""
        tried: dict[int, Counter[int]] = defaultdict(Counter)
        for src, dst in self.paced.select("src", "dst").iter_rows():
            tried[src][dst] += 1
            tried[dst][src] += 1
        suspects, wanted = set(self.suspects), {}
        for nic in self.suspects:
            # A flow to a NIC of the same leaf crosses no cable between switches.
            own, near = tried[nic], self.fabric.neighbours(nic, self.rails)
            partners = list(dict.fromkeys([*near, *self._partners[nic]]))
            has_witnesses = len(own.keys() - suspects) >= 2 or own.keys() >= set(partners)
            is_apart = not near or not own.keys().isdisjoint(near)
            if own.total() < 2 * _FLOWS_TO_CONVICT or not (has_witnesses and is_apart):
                wanted[nic] = sorted(partners, key=lambda n: (own[n], n not in near, n in suspects))
            elif not near and nic in self._clean_partners and not own[self._clean_partners[nic]]:
                # It may be on the same unknown leaf, and the loss on that leaf's uplinks.
                wanted[nic] = [self._clean_partners[nic]]
        return wanted

    def wanted_links(self) -> list[int]:
        """List the suspect links that too few flows have crossed without another suspect."""
        tries, alone, nics = Counter(_links_of(self.paced)), Counter[int](), set(self.suspects)
        for src, dst, route in self.paced.filter("is_bad").select("src", "dst", "route").rows():
            own = self.suspect_links.intersection(route or ())
            alone.update(own if len(own) == 1 and nics.isdisjoint((src, dst)) else ())
        wanted = (
            link
            for link in sorted(self.suspect_links)
            if alone[link] < _FLOWS_TO_CONVICT and tries[link] < _MAX_FLOWS_ON_A_LINK
        )
        return sorted(wanted, key=tries.__getitem__)

    def wanted_pairs(self) -> list[list[Pair]]:
        """List for each leaf with unknown routes the flows that could be repeated, best first."""
        leaves, between = self.fabric.leaves, self.paced.filter(_LEAVES_ITS_LEAF)
        inside = self.paced.filter(~_LEAVES_ITS_LEAF, "is_bad")
        lossy_nics = {*inside["src"], *inside["dst"]}.intersection(self.suspects)
        tried = Counter(between.select("src", "dst").rows())
        flows = Counter(leaves[nic] for pair in tried.elements() for nic in pair)
        wanted = (
            sorted(filter(lossy_nics.isdisjoint, pairs), key=tried.__getitem__)
            for leaf, pairs in sorted(self._lossy_pairs.items(), key=lambda own: flows[own[0]])
            if flows[leaf] < _FLOWS_OF_A_LEAF
        )
        # Without leaves, the flows that no suspect NIC accounts for are repeated in one round.
        unplaced = list(filter(set(self.suspected["nic"]).isdisjoint, self._unplaced))
        once = [[pair] for pair in unplaced if unplaced[1:] and self.paced.is_empty()]
        return [pairs for pairs in wanted if pairs[1:]] + once

    def doubts(self) -> dict[int, float]:
        """Weigh the links that a paced flow should avoid, because they would blur its result."""
        failed = Counter(_links_of(self.paced.filter(pl.col("is_bad") | ~pl.col("is_ok"))))
        doubtful = (n for n in range(self.fabric.link_count) if n not in self.cleared_links)
        return {link: failed[link] + (link not in self.slowest_on_links) for link in doubtful}

    @cached_property
    def _links_above_lossy_leaves(self) -> set[int]:
        """A library's flows are not traced, but paced ones can be steered over each cable."""
        leaves = (leaf for leaf, own in self._lossy_pairs.items() if own[1:])
        return set(self.fabric.links_above(leaves)) if self.fabric.graph.has_routes else set()

    def _routed(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.fabric.with_leaves(with_routes(rows, self.fabric.graph, self.fabric.devices))

    def _tallies(self, results: Results) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Sum up the flows of each NIC, as their source and their destination, and of each link."""
        columns = (*_COUNTS, "gb_per_s", "rail")
        where, devices = _is_counted(results), self.fabric.devices

        def of_file(rows: pl.LazyFrame) -> pl.LazyFrame:
            rows = devices.with_nics(rows.filter(where)).drop_nulls(["src_nic", "dst_nic"])
            rows = rows.select(*columns, "src_nic", "dst_nic", "hops")
            return rows.with_columns(clean=_IS_CLEAN, flows=1)

        def by_nic(rows: pl.DataFrame, partners: pl.Expr) -> pl.DataFrame:
            kept = partners.unique(maintain_order=True).head(_PARTNERS_KEPT)
            return rows.group_by("nic", "end").agg(*_TOTALS, kept, pl.min("clean_partner"))

        nics, links = [], []
        for part in results.parts(of_file):
            rows = self._routed(part)
            self.joined |= self.fabric.names_joined(rows)
            self._add_lossy_pairs(rows.filter(IS_LOSSY, pl.col("route").is_null()))
            crossed = rows.explode("route").drop_nulls("route")
            links.append(crossed.group_by(link="route").agg(*_TOTALS))
            for end, other in _ENDS.items():
                own = rows.with_columns(nic=f"{end}_nic", end=pl.lit(end), partners=f"{other}_nic")
                own = own.with_columns(clean_partner=pl.when("clean").then("partners"))
                nics.append(by_nic(own, pl.col("partners")))
            nics = [by_nic(pl.concat(nics), pl.col("partners").explode())]
            links = [pl.concat(links).group_by("link").agg(*_TOTALS)]
        return nics[0], links[0]

    def _add_lossy_pairs(self, rows: pl.DataFrame) -> None:
        worst = rows.sort(RESENT / SENT, descending=True, maintain_order=True)
        for src, dst, *leaves in worst.select("src_nic", "dst_nic", "first", "last").iter_rows():
            groups = [self._unplaced] if None in leaves else [self._lossy_pairs[n] for n in leaves]
            for own in groups:
                if len(own) < _FLOWS_OF_A_LEAF:
                    own.append((src, dst))


def _links_of(rows: pl.DataFrame) -> list[int]:
    return rows["route"].explode().drop_nulls().to_list()
