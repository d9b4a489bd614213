"""Every reader queries a run through `Results`, which gives it Polars data frames."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from linkgauge.orchestrator.fabric.graph import graph_of
from linkgauge.orchestrator.fabric.matching import matched
from linkgauge.orchestrator.fabric.merging import merged
from linkgauge.orchestrator.fabric.rows import from_rows
from linkgauge.orchestrator.fabric.topology import Topology
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.conditions import UNPLANNED
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.model.traits import Traits, title_of
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.reader import Query, StoredRun, open_run

IS_OK = pl.col("status") == "ok"
IS_RETEST = pl.col("role") == "retest"
IS_BETWEEN_HOSTS = pl.col("src_host") != pl.col("dst_host")
_RANK_IN_HOST = pl.col("rank").rank("dense").over("host") - 1
NAME_IN_HOST = (
    pl.when(pl.len().over("host", "local_name") > 1)
    .then(pl.format("R{}{}", _RANK_IN_HOST, "local_name"))
    .otherwise("local_name")
)
"""A device's `local_name` gets a rank in front where several ranks of its host have it."""


class DeviceIndex:
    """An index numbers a run's hosts, and its devices and then NICs, for rows to refer to."""

    def __init__(self, devices: pl.DataFrame, nics: pl.DataFrame) -> None:
        is_gpu = pl.col("device").str.contains("G")
        position = pl.int_range(pl.len()).over("host", "is_gpu")
        numa_name = pl.col("device").str.extract(r"(C\d+)$")
        self.frame = (
            devices.with_row_index("number")
            .with_columns(is_gpu=is_gpu)
            .with_columns(
                host_number=pl.min("number").over("host").rank("dense") - 1,
                local_name=pl.when("is_gpu").then(pl.format("G{}", position)).otherwise(numa_name),
            )
        )
        """This is `devices/` with `number`, `host_number`, `is_gpu` and `local_name` added."""
        hosts = self.frame.select("host", "host_number").unique()
        self.nics = nics.join(hosts, on="host", maintain_order="left").with_row_index(
            "number", len(devices)
        )
        """This is `nics/` with `number` and `host_number` added."""

    @cached_property
    def ends(self) -> list[End]:
        """Each device and NIC is at the place of its `number`."""
        nics = (End(host, "", name) for host, name in self.nics.select("host", "name").iter_rows())
        return [*(End(*row) for row in self.frame.select(End._fields).iter_rows()), *nics]

    @cached_property
    def _nics_by_name(self) -> pl.DataFrame:
        """A row names a NIC by its interface or RDMA device. A host's only one needs no name."""
        names = pl.concat_list("name", "rdma_device")
        nics = self.nics.sort(pl.col("part_of").is_not_null(), maintain_order=True)
        every = nics.select("host", "number", name=names).explode("name").drop_nulls()
        only = self.nics.filter(pl.len().over("host") == 1).select(
            "host", "number", name=pl.lit("")
        )
        return pl.concat([every.unique(["host", "name"], keep="first"), only])

    @cached_property
    def hosts(self) -> list[str]:
        return self.frame["host"].unique(maintain_order=True).to_list()

    def joined(self, rows: pl.LazyFrame, end: str, **columns: str) -> pl.LazyFrame:
        """Add columns of the device in `{end}_device`. Each keyword is a column's new name."""
        own = self.frame.lazy().select(pl.col("device").alias(f"{end}_device"), **columns)
        return rows.join(own, on=f"{end}_device", how="left", maintain_order="left")

    def numbered(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Add the numbers of the devices as `src` and `dst`, and those of the NICs."""
        return self.with_nics(
            self.joined(self.joined(rows, "src", src="number"), "dst", dst="number")
        )

    def with_nics(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Add the numbers `src_nic` and `dst_nic`, where just one known NIC carried that end."""
        for end in ("src", "dst"):
            names, number = pl.col(f"{end}_nics").list, f"{end}_nic"
            known = self._nics_by_name.lazy().rename({"host": f"{end}_host", "number": number})
            is_unnamed = names.len().is_null() & IS_BETWEEN_HOSTS
            name = pl.when(is_unnamed).then(pl.lit("")).when(names.len() == 1).then(names.first())
            rows = (
                rows.with_columns(name=name)
                .join(known, on=[f"{end}_host", "name"], how="left", maintain_order="left")
                .drop("name")
            )
        return rows


@dataclass(frozen=True, eq=False)
class RecordedTest:
    """The manifest records this about a test, whose rows have its `index` as `test_index`."""

    index: int
    name: str
    sweep: str
    params: Mapping[str, Any]
    traits: Traits
    settings: Mapping[str, Any]
    """These are the keys that change its work in ways that its rows do not show."""

    @property
    def title(self) -> str:
        return title_of(self.name, self.sweep)


class Results:
    """A run may have more rows than memory holds, so every query works on one file at a time.

    Ask for few columns, or reduce each file, and then finish the work on the joined frame. In
    `results/`, the extra column `row` numbers the rows of the whole run, and `take` accepts it.
    """

    def __init__(self, run: StoredRun, added: Topology | None = None) -> None:
        self.run, self._added = run, added or Topology()
        self.manifest = run.manifest

    @cached_property
    def tests(self) -> list[RecordedTest]:
        """These are all tests of the plan, including any that have no rows."""
        return [
            RecordedTest(
                index,
                entry["name"],
                entry["sweep"],
                entry["params"],
                Traits.from_json(entry["traits"]),
                entry["settings"],
            )
            for index, entry in enumerate(self.run.test_entries)
        ]

    @cached_property
    def tests_with_rows(self) -> list[RecordedTest]:
        indices = self.counts["test_index"].unique().sort()
        if any(index >= len(self.tests) for index in indices):
            path = self.run.directory / MANIFEST
            raise InputError(f"{path} lacks a test that has rows. Restore it from a copy.")
        return [self.tests[index] for index in indices]

    @cached_property
    def devices(self) -> pl.DataFrame:
        return self.select(pl.all(), dataset="devices")

    @cached_property
    def device_index(self) -> DeviceIndex:
        return DeviceIndex(self.devices, self.select(pl.all(), dataset="nics"))

    @cached_property
    def topology(self) -> Topology:
        """This is what the run stored and what was added since, in the run's own names."""
        stored = from_rows(*(self.select(pl.all(), dataset=n) for n in ("cables", "forwarding")))
        topology = merged([stored, self._added])
        hosts = self.manifest["hosts"].items()
        names = {host: (entry["slurm_name"], entry.get("hostname")) for host, entry in hosts}
        nics = self.device_index.nics.iter_rows(named=True) if topology.cables else ()
        return matched(topology, dict.fromkeys(self.device_index.hosts, ()) | names, nics)

    @cached_property
    def switch_graph(self) -> SwitchGraph:
        def arrivals(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.filter("has_arrived").select("src_nic", "dst_nic").unique()

        names = self.query(arrivals, "traces").rows() if self.topology.cables else ()
        return graph_of(self.topology, self.device_index.hosts, names)

    @cached_property
    def counts(self) -> pl.DataFrame:
        """This frame has the `count` of rows for each `test_index` and `status`."""
        return self.count("test_index", "status")

    @cached_property
    def statuses(self) -> Counter[str]:
        totals = self.counts.group_by("status", maintain_order=True).agg(pl.sum("count"))
        return Counter(dict(totals.iter_rows()))

    def parts(self, query: Query, dataset: str = "results") -> Iterator[pl.DataFrame]:
        """Yield the query's result for each file. There is always at least one."""
        return self.run.scan(dataset, query)

    def query(self, query: Query, dataset: str = "results") -> pl.DataFrame:
        """Return the query's results for all files, one below the other."""
        return pl.concat(self.parts(query, dataset))

    def select(
        self, *columns: str | pl.Expr, where: pl.Expr | bool = True, dataset: str = "results"
    ) -> pl.DataFrame:
        """Return columns, or expressions on single rows, in the stored order."""
        return self.query(lambda rows: rows.filter(where).select(columns), dataset)

    @property
    def counter_groups(self) -> list[str]:
        """The plan asked for these groups of counters."""
        return list((self.manifest["plan"]["counters"] or {}).get("groups", []))

    @property
    def steps_done(self) -> int:
        """So many of the plan's own steps have rows."""
        is_planned = ~pl.col("condition").is_in(UNPLANNED).fill_null(False)
        return self.count("step_id", where=is_planned).height

    def count(self, *columns: str | pl.Expr, where: pl.Expr | bool = True) -> pl.DataFrame:
        """Return each combination of values with its `count` and its first `row`, in that order."""
        counts = self.query(
            lambda rows: rows.filter(where).group_by(columns).agg(pl.min("row"), count=pl.len())
        )
        keys = counts.columns[:-2]
        return counts.group_by(keys).agg(pl.min("row"), pl.sum("count")).sort("row")

    def lists(
        self,
        keys: Sequence[str | pl.Expr],
        columns: pl.Expr | Sequence[pl.Expr],
        where: pl.Expr | bool = True,
        dataset: str = "results",
    ) -> pl.DataFrame:
        """Return each combination of keys with lists of the columns, which take little memory."""

        def gather(rows: pl.LazyFrame) -> pl.LazyFrame:
            return rows.filter(where).group_by(keys, maintain_order=True).agg(columns)

        lists = self.query(gather, dataset)
        names = lists.columns[: len(keys)]
        return lists.group_by(names, maintain_order=True).agg(pl.all().explode())

    def take(
        self, rows: Sequence[int] | pl.Series, columns: Sequence[str | pl.Expr] = ()
    ) -> list[dict[str, Any]]:
        """Return rows of `results/` by their `row`, in that order. They are whole by default."""
        wanted = ("row", *columns) if columns else pl.all()
        found = self.run.scan("results", lambda part: part.select(wanted), only_rows=list(rows))
        by_number = {row["row"]: row for part in found for row in part.iter_rows(named=True)}
        return [by_number[number] for number in rows]


def of_tests(tests: Collection[RecordedTest]) -> pl.Expr:
    """Return the condition that a row belongs to one of the tests."""
    return pl.col("test_index").is_in([test.index for test in tests])


def open_results(directory: Path, topology: Topology | None = None) -> Results:
    return Results(open_run(directory), topology)
