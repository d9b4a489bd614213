"""A test's links become a heat map, on which the places that the verdict names are marked."""

from collections.abc import Iterator, Mapping
from math import ceil

import numpy as np
import polars as pl

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.present import charts
from linkgauge.orchestrator.present.charts import Categories
from linkgauge.orchestrator.present.faults import SIDES, Fault, is_among
from linkgauge.orchestrator.present.tables import HOST_LAYOUTS, Tables
from linkgauge.orchestrator.present.tables.cells import at_fault, axis_of, name_of
from linkgauge.orchestrator.present.tables.rails import MEANING, is_faulty
from linkgauge.orchestrator.results.metrics import COMPUTATIONS, VALUE
from linkgauge.orchestrator.results.query import NAME_IN_HOST, RecordedTest, of_tests
from linkgauge.orchestrator.results.racks import Rack, racks_of, with_racks
from linkgauge.orchestrator.results.spreads import IS_MEASURED, Spread, longest_tails
from linkgauge.orchestrator.store.schema import FAULTS

_MAX_DEVICES = 32
_MAX_LINKS_INSIDE = 132
_MAX_CELLS_A_SIDE = 256
_MIN_HOSTS_FOR_MEDIANS = 17
_MAX_SPARSE_HOSTS, _SPARSE_SHARE = 32, 0.25
"""Among more hosts, a map that fills less than this share of its cells is one of switches."""
_MAX_TAILS = 12
_MAX_RAIL_MAPS = 4
_MAX_OUTLINED = 256
_MARKS = {"median": "seconds", "90th percentile": "p90_seconds", "99th percentile": "p99_seconds"}

Side = tuple[Categories, pl.Series]
"""A side of a heat map has its names, and each op's position among them."""


def link_charts(tables: Tables, spread: Spread, heading: str) -> Iterator[charts.Chart]:
    """Yield the charts of the ops that a spread sums up, if they have links to compare."""
    results = tables.results
    test, op = results.tests[spread.test_index], spread.slowest["op"]
    # A sweep of one op may have thousands of points, none of which is worth a query.
    if tables.statuses[test.index].total() > 1 and op not in ("collective", *COMPUTATIONS):
        yield from _LinkMaps(tables, spread, heading).every()
    if op == "pingpong":
        yield _tails(tables, test, spread)


class _LinkMaps:
    """These are the maps of one kind of op in one test."""

    def __init__(self, tables: Tables, spread: Spread, heading: str) -> None:
        self._tables, self._heading, self._index = tables, heading, tables.results.device_index
        self._test, self._op = tables.results.tests[spread.test_index], spread.slowest["op"]
        self._scale_title, self._factor = axis_of(self._op, spread.most)
        self._metric, self._faults = spread.metric, tables.faults.in_test(self._test.title)

    def every(self) -> Iterator[charts.Chart]:
        """With several rails, each that has a fault gets a map that no other rail disturbs."""
        ops, title = self._read_ops(), self._test.title
        if (ends := self._tables.rail_ends.get(self._test.index)) is None:
            yield from self._maps(ops, title, has_one_rail=True)
            return
        ends = ends.filter(op=self._op)
        ends = ends.with_columns(is_faulty=is_faulty(self._tables.faults.at_side(title)))
        if ends["speed"].count():
            yield self._rail_map(ends)
        marked = ops.filter(pl.col("is_slow") | pl.col("has_crossed"))
        with_faults = {*ends.filter("is_faulty")["rail"], *marked["rail"]}
        names = dict(ends.select("rail", "rail_name").iter_rows())
        if not with_faults or (len(with_faults) > _MAX_RAIL_MAPS or with_faults == set(names)):
            yield from self._maps(ops, title, has_one_rail=False)
            return
        for rail in sorted(with_faults & names.keys()):
            yield from self._maps(ops.filter(rail=rail), f"{title}: {names[rail]}", True)

    def _read_ops(self) -> pl.DataFrame:
        """Read a few bytes for each op, since there may be millions."""
        where = of_tests([self._test]) & (pl.col("op") == self._op) & (pl.col("role") == "main")
        if self._test.traits.layout == "health":
            # Each direction is slower while the other runs, and would stand for the link.
            reads, writes = ((pl.col("mode") == mode).any() for mode in ("read", "write"))
            where &= ~(reads & writes).over("step_id")

        def of_file(rows: pl.LazyFrame) -> pl.LazyFrame:
            return self._index.numbered(rows.filter(where)).select(
                *("src", "dst", "src_nic", "dst_nic", "rail"),
                value=pl.when(IS_MEASURED).then(VALUE * self._factor),
                has_failed=pl.col("status").is_in(FAULTS),
                has_crossed=self._tables.faults.crossings.has_crossed,
                setting=pl.struct("size_bytes", "blocks", "threads").hash(),
            )

        ops = self._tables.results.query(of_file).drop_nulls(["src", "dst"])
        links = [f for f in self._faults if f.far_ends and f.finding.kind != "boundary"]
        is_slow = [self._is_on_link(fault) for fault in links[:_MAX_OUTLINED]]
        return ops.with_columns(is_slow=pl.any_horizontal(False, *is_slow))

    def _is_on_link(self, link: Fault) -> pl.Expr:
        """A link that is slow one way is marked in its slower direction."""
        there, back = link.leaves("src"), link.leaves("dst")
        if link.finding.both_ways:
            return there | back
        speed = pl.col("value").pow(-1 if self._metric.lower_is_better else 1).fill_null(0)
        least_there, least_back = (speed.filter(way).min() for way in (there, back))
        is_there = (least_there <= least_back).fill_null(there.any())
        return pl.when(is_there).then(there).otherwise(back)

    def _maps(self, ops: pl.DataFrame, title: str, has_one_rail: bool) -> Iterator[charts.Chart]:
        if ops["value"].is_null().all():
            return
        src, dst, ends = ops["src"], ops["dst"], pl.concat([ops["src"], ops["dst"]]).unique()
        numbers = self._index.frame["host_number"]
        on_network = (numbers[src] != numbers[dst]).any()
        nics = pl.concat([ops["src_nic"], ops["dst_nic"]]).drop_nulls().unique()
        racks = racks_of(self._tables.results, nics) if on_network else []
        devices = with_racks(self._index.frame, racks)
        hosts = devices.with_columns(key=_by_rack("host_number"), name="host")
        has_host_layout = self._test.traits.layout in HOST_LAYOUTS
        by_host = on_network and (has_host_layout or len(ends) > _MAX_DEVICES)
        sends, receives = (self._blamed(ops, side) for side in SIDES)
        if by_host:
            down, rows = _side("from host", src, hosts, sends, ends)
            across, columns = _side("to host", dst, hosts, receives, ends)
        elif not on_network and hosts["key"][ends].n_unique() > 1:
            with_slow_links = dict.fromkeys(ops.filter("is_slow")["src"], "")
            down, rows = _side("host", src, hosts, with_slow_links | sends | receives, ends)
            names = devices.select(NAME_IN_HOST).to_series()
            links = names[src] + "→" + names[dst]
            across = Categories("link inside the host", in_order(links.unique()))
            columns = links.cast(pl.Enum(across.names)).to_physical().cast(pl.UInt32)
        else:
            titles = ("memory", "GPU that loads") if self._op == "chase" else ("from", "to")
            down, rows = _device_side(titles[0], src, devices, sends)
            across, columns = _device_side(titles[1], dst, devices, receives)
        ops = ops.with_columns(down=rows, across=columns)
        cell = pl.col("down").cast(pl.UInt64) * len(across.names) + pl.col("across")
        cells, settings = ops.select(cell.n_unique(), (pl.col("setting") ^ cell).n_unique()).row(0)
        # The slowest of a range of sizes or of block counts says nothing about a link.
        if cells < 2 or settings > cells or (len(across.names) > _MAX_LINKS_INSIDE and not by_host):
            return
        count = len(down.names)
        is_sparse = count > _MAX_SPARSE_HOSTS and cells < _SPARSE_SHARE * count**2
        if by_host and is_sparse and racks:
            yield from self._rack_map(title, ops, devices, racks)
        else:
            yield self._heat_map(title, ops, (down, across), "link")
        if by_host and has_one_rail and count >= _MIN_HOSTS_FOR_MEDIANS:
            yield self._medians(f"{title}: by host", ops, down, across)

    def _rack_map(
        self, title: str, ops: pl.DataFrame, devices: pl.DataFrame, racks: list[Rack]
    ) -> Iterator[charts.HeatMap]:
        """A faulty host would darken the whole line of its switch, so its ops are left out."""
        faults = self._tables.faults
        ops = ops.filter(~is_among(s, faults.at_side(self._test.title, s)) for s in SIDES)
        ops = ops.with_columns(down=devices["rack"][ops["src"]], across=devices["rack"][ops["dst"]])
        blamed = {name for finding in faults.crossings.findings for name in finding.components}
        faulty = [",".join(filter(blamed.__contains__, rack.switches)) for rack in racks]
        suspects = [number for number, own in enumerate(faulty) if own]
        names = [own or rack.name for own, rack in zip(faulty, racks, strict=True)]
        down, across = (Categories(f"{way} switch", names, suspects) for way in ("from", "to"))
        if ops["value"].count():
            note = "The ops of faulty hosts are left out." * bool(faults.at_side(self._test.title))
            yield self._heat_map(title, ops, (down, across), "link", note)

    def _blamed(self, ops: pl.DataFrame, side: str) -> dict[int, str]:
        """Map each device at one side of these ops to what is blamed there: itself, or its NIC."""
        blamed = self._tables.faults.at_side(self._test.title, side)
        for fault in self._faults:
            if fault.finding.kind == "boundary":
                blamed = dict.fromkeys(fault.ends, "") | blamed
        ends = ops.filter(is_among(side, blamed)).select(side, f"{side}_nic").unique()
        return _by_device(ends, blamed)

    def _medians(
        self, title: str, ops: pl.DataFrame, down: Categories, across: Categories
    ) -> charts.DotChart:
        lines = [
            charts.Line(name, *ops.group_by(side).agg(pl.median("value")).sort(side).to_numpy().T)
            for name, side in (("sending", "down"), ("receiving", "across"))
        ]
        names = [max(both, key=len) for both in zip(down.names, across.names, strict=True)]
        hosts = Categories("host", names, sorted({*down.suspects, *across.suspects}), down.switches)
        order = "switches" if down.switches else "ranks"
        caption = f"Each point is the median of a host's links. Hosts are in the order of {order}."
        return charts.DotChart(title, caption, hosts, self._scale_title, lines)

    def _rail_map(self, ends: pl.DataFrame) -> charts.HeatMap:
        """Give each NIC one cell, which its partners do not darken."""
        hosts = with_racks(self._index.frame, self._tables.racks(self._test))
        hosts = hosts.with_columns(key=_by_rack("host_number"), name="host")
        blamed, faulty = self._tables.faults.at_side(self._test.title), ends.filter("is_faulty")
        named = _by_device(faulty.select("device", "nic"), blamed)
        down, rows = _side("host", ends["device"], hosts, named, ends["device"].unique())
        across = Categories("rail", ends["rail_name"].unique(maintain_order=True).to_list())
        cells = ends.with_columns(
            value=pl.col("speed").pow(-1 if self._metric.lower_is_better else 1) * self._factor,
            has_failed=pl.col("has_failed") & pl.col("speed").is_null(),
            is_slow="is_faulty",
            has_crossed=False,
            down=rows,
            across=pl.col("rail").rank("dense") - 1,
        )
        return self._heat_map(f"{self._test.title}: by rail", cells, (down, across), "NIC")

    def _heat_map(
        self,
        title: str,
        ops: pl.DataFrame,
        sides: tuple[Categories, Categories],
        noun: str,
        note: str = "",
    ) -> charts.HeatMap:
        """Give each cell its slowest op. A mean would hide the one bad link among them."""
        per_cell = [ceil(len(side.names) / _MAX_CELLS_A_SIDE) for side in sides]
        down_by, across_by = per_cell
        slowest = pl.max("value") if self._metric.lower_is_better else pl.min("value")
        groups = ops.group_by(pl.col("down") // down_by, pl.col("across") // across_by)
        cells = groups.agg(slowest, pl.any("has_failed", "has_crossed"))
        shape = [ceil(len(side.names) / count) for side, count in zip(sides, per_cell, strict=True)]
        values, statuses = np.full(shape, np.nan), np.full(shape, "", object)
        where = cells["down"].to_numpy(), cells["across"].to_numpy()
        values[where] = cells["value"]
        statuses[where] = np.select(
            [cells["has_failed"], cells["value"].is_null()], ["failed", "skipped"], "ok"
        )
        outlined = ops.filter("is_slow").select("down", "across").unique(maintain_order=True)
        crossed = sorted(cells.filter("has_crossed").select("down", "across").rows())
        has_boundary = any(fault.finding.kind == "boundary" for fault in self._faults)
        marks = "what is at fault" + ", or behind a slow boundary" * has_boundary
        notes = {
            MEANING: noun == "NIC",
            "One direction ran at a time.": self._test.traits.layout == "health",
            f"A cell covers {down_by} by {across_by} {noun}s.": down_by * across_by > 1,
            "Each cell is the slowest of those that it covers.": ops.height > cells.height,
            f"Orange marks show {marks}.": any(side.suspects for side in sides),
            f"A faulty {noun} is outlined.": len(outlined),
            "An orange corner marks a route over a faulty cable or switch.": crossed,
            note: note,
            "Orange cells failed.": "failed" in statuses,
            "Grey cells were skipped.": "skipped" in statuses,
            "White cells were not measured.": "" in statuses,
        }
        return charts.HeatMap(
            title,
            " ".join([f"{self._heading}. Darker is slower.", *filter(notes.get, notes)]),
            *sides,
            self._scale_title,
            self._metric.lower_is_better,
            values,
            statuses,
            (down_by, across_by),
            outlined.head(_MAX_OUTLINED).rows(),
            crossed,
        )


def _by_rack(column: str) -> pl.Expr:
    """Return a key that sorts devices by their rack first."""
    return pl.col("rack").cast(pl.UInt64) * 2**32 + pl.col(column)


def _by_device(ends: pl.DataFrame, blamed: Mapping[int, str]) -> dict[int, str]:
    """Name what is blamed in pairs of a device and a NIC. A device with several has no name."""
    names: dict[int, str] = {}
    for device, nic in ends.iter_rows():
        name = blamed.get(nic) or blamed.get(device, "")
        names[device] = name if names.get(device, name) == name else ""
    return names


def _side(
    title: str, ends: pl.Series, devices: pl.DataFrame, blamed: Mapping[int, str], shown: pl.Series
) -> Side:
    """Give a position to each `key` among the shown devices, and call it by their `name`.

    A host with just one blamed GPU or NIC goes by the name of that.
    """
    named = devices.select("key", "name", "rack_name")[shown].unique("key").sort("key")
    names, positions = named["name"].to_list(), named["key"].search_sorted(devices["key"])
    suspects = grouped(blamed, positions.item)
    for position, own in suspects.items():
        parts = {blamed[device] for device in own}
        if len(parts) == 1 and (part := parts.pop()).startswith(f"{names[position]}:"):
            names[position] = part
    rack = pl.col("rack_name")
    firsts = named.with_row_index().filter(rack != "", rack.ne_missing(rack.shift()))
    switches = firsts.select("index", rack).rows()
    return Categories(title, names, sorted(suspects), switches), positions[ends]


def _device_side(
    title: str, ends: pl.Series, devices: pl.DataFrame, blamed: Mapping[int, str]
) -> Side:
    name, shown = pl.col("device"), ends.unique()
    if devices["host"].n_unique() > 1:
        # A host's memory goes without saying, unless another of its devices is shown.
        is_alone = pl.col("number").is_in(shown.to_list()).sum().over("host") == 1
        is_plain = is_alone & ~pl.col("is_gpu")
        name = pl.when(is_plain).then("host").otherwise(pl.format("{} {}", "host", "device"))
    return _side(
        title, ends, devices.with_columns(key=_by_rack("number"), name=name), blamed, shown
    )


def _tails(tables: Tables, test: RecordedTest, spread: Spread) -> charts.BarChart:
    rows = tables.faults.marked(test.title, longest_tails(tables.results, test, _MAX_TAILS))
    title, factor = axis_of("pingpong", spread.most)
    bars = [
        charts.Bar(
            whisker=(row["min_seconds"] * factor, row["max_seconds"] * factor),
            marks={name: row[column] * factor for name, column in _MARKS.items()},
            label=at_fault(row).strip(" ()"),
        )
        for row in rows
    ]
    caption = "A whisker runs from a link's quickest iteration to its slowest."
    if spread.count > len(rows):
        caption += f" These have the longest tails of {spread.count:,}."
    names = [name_of(row, with_host=True).replace(" -> ", " → ") for row in rows]
    return charts.BarChart(f"{test.title}: tails", caption, names, {title: bars})
