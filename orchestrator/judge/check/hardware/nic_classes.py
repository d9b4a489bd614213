"""A run's NICs fall into classes across hosts, and only some of them matter to the run."""

from fnmatch import fnmatchcase
from functools import cached_property

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import is_independent_link
from linkgauge.orchestrator.judge.findings import blaming
from linkgauge.orchestrator.model.component import Direction, End, NicComponent
from linkgauge.orchestrator.results.counters.errors import ranges_of
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, Results
from linkgauge.orchestrator.store.schema import Row

_TRAFFIC_METRICS = ("net_tx_bytes", "net_rx_bytes", "ib_tx_bytes", "ib_rx_bytes")
PAYLOAD_BYTES = pl.col("size_bytes").cast(pl.Float64) * pl.col("iterations") * UNITS

_MIN_TRAFFIC_BYTES = 10e6
_MIN_SHARE_OF_PAYLOAD = 0.01


class NicClasses:
    """`frame` is `DeviceIndex.nics` with these columns added.

    - `nic` is the name of the component: a bond's name for its members, and otherwise its own.
    - `like` is equal for NICs on the same network, or in the same place, of different hosts.
    - `traffic_bytes` went through it, both ways together. Where no sample of that was read, it is
      the payload of the rows that name it.
    - `is_expected` says that the plan's `run.nics_up` covers it.
    - `is_used` says that it is expected, that rows name it, or that it carried traffic of rows that
      name none.
    - `is_networked` says that its host had ops with other hosts.

    A run that does not describe its NICs gets a row without a `number` for each with counters.
    """

    def __init__(self, results: Results, needs_traffic: bool) -> None:
        """Most samples are of bytes, so those are read only if they are needed."""
        self._results, nics = results, results.device_index.nics
        uses = results.query(_uses if len(nics) or needs_traffic else lambda r: _uses(r.head(0)))
        uses = uses.group_by("host", "link").agg(pl.sum("payload"))
        needs_traffic |= len(uses.filter(pl.col("link").is_null(), pl.col("payload") > 0)) > 0
        traffic = ranges_of(results, _TRAFFIC_METRICS if needs_traffic else ())
        traffic = traffic.filter(pl.col("link") != "lo")
        if nics.is_empty():
            nics = pl.concat([nics, _from_counters(traffic)], how="diagonal_relaxed")
        nics = nics.with_columns(nic=pl.coalesce("part_of", "name"))
        nics = nics.with_columns(is_expected=_is_expected(nics, nic_terms(results)))
        port = pl.format("{}:{}", "rdma_device", pl.col("rdma_port").fill_null(1))
        names = nics.select("host", "nic", link=pl.concat_list("name", "rdma_device", port))
        self._links = names.explode("link").drop_nulls().unique(["host", "link"], keep="first")
        by_link = self.of_links(traffic).group_by("host", "nic", "link").agg(pl.sum("growth"))
        carried = by_link.group_by("host", "nic").agg(traffic_bytes=pl.max("growth"))
        nics = nics.join(carried, ["host", "nic"], "left", maintain_order="left")
        self.frame = _with_classes(self._with_use(nics, uses))

    def of_links(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows whose `link` is an interface or RDMA port of `host`, and add its `nic`."""
        return rows.join(self._links, ["host", "link"], maintain_order="left")

    def component(self, host: str, nic: str, direction: Direction | None = None) -> NicComponent:
        return NicComponent(End(host, "", nic), direction, is_alone=self._used.get(host, 0) <= 1)

    def subject(self, nic: Row) -> str:
        """Name a row of `frame` at the start of a sentence."""
        whole = f"NIC {nic['nic']} of {nic['host']}"
        return f"port {nic['name']} of {whole}" if nic["part_of"] else whole

    def blaming(self, nic: Row) -> Row:
        """Return the fields of a finding that blames a row of `frame`."""
        return blaming(self.component(nic["host"], nic["nic"]))

    @cached_property
    def is_independent(self) -> pl.Expr:
        """This is the condition that a row of `results/` has its NICs to itself, by design."""
        return is_independent_link([test.traits for test in self._results.tests])

    @cached_property
    def _used(self) -> dict[str, int]:
        used = self.frame.filter("is_used").group_by("host").agg(pl.n_unique("nic"))
        return dict(used.iter_rows())

    def _with_use(self, nics: pl.DataFrame, uses: pl.DataFrame) -> pl.DataFrame:
        named = self.of_links(uses).group_by("host", "nic").agg(pl.sum("payload"), is_named=True)
        unnamed = pl.col("payload").filter(pl.col("link").is_null()).sum()
        hosts = uses.group_by("host").agg(unnamed.alias("unnamed"))
        least = (_MIN_SHARE_OF_PAYLOAD * pl.col("unnamed")).clip(_MIN_TRAFFIC_BYTES)
        has_carried = (pl.col("unnamed") > 0) & (pl.col("traffic_bytes") >= least)
        return (
            nics.join(named, ["host", "nic"], "left", maintain_order="left")
            .join(hosts, "host", "left", maintain_order="left")
            .with_columns(
                is_used=pl.coalesce("is_named", has_carried, False) | pl.col("is_expected"),
                is_networked=pl.col("unnamed").is_not_null(),
                traffic_bytes=pl.coalesce("traffic_bytes", "payload", 0),
            )
            .drop("is_named", "unnamed", "payload")
        )


def working_ports(nics: pl.DataFrame) -> pl.DataFrame:
    """Keep the physical ports that are up. A bond has the speed and PCIe chain of its members."""
    is_port = pl.col("part_of").is_not_null() | (pl.len().over("host", "nic") == 1)
    return nics.filter(is_port, "is_up", "is_physical")


def nic_terms(results: Results) -> list[str]:
    """Return the names and globs of the plan's `run.nics_up`, or `auto` alone."""
    text = results.manifest["plan"].get("run", {}).get("nics_up")
    return text.split(",") if text else []


def _is_expected(nics: pl.DataFrame, terms: list[str]) -> pl.Expr:
    """With `auto`, that is each NIC for data. The members of a bond go with it."""
    if not terms:
        return pl.lit(False)
    if terms == ["auto"]:
        # A lone host's port that is down has no network, and so seems not to be for data.
        is_down_port = ~pl.col("is_up") & pl.col("pci_address").is_not_null()
        is_chosen = pl.col("not_for_data").is_null() | (is_down_port & pl.col("part_of").is_null())
    else:
        names = {*nics["name"], *nics["rdma_device"].drop_nulls()}
        chosen = [name for name in names if any(fnmatchcase(name, term) for term in terms)]
        is_chosen = pl.any_horizontal(pl.col("name", "rdma_device").is_in(chosen))
    return is_chosen.fill_null(False).any().over("host", "nic")


def _from_counters(traffic: pl.DataFrame) -> pl.DataFrame:
    """An RDMA port's `link` is its device and its number, as in `mlx5_0:1`."""
    name = pl.col("link").str.strip_suffix(":1")
    device = pl.when(name != pl.col("link")).then(name)
    return traffic.select("host", name=name, rdma_device=device).unique().sort("host", "name")


def _uses(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add up the payload of each host by the NIC that its rows name, which may be null."""
    spans_hosts = pl.col("src_host").n_unique().over("step_index") > 1
    rows = rows.filter(IS_BETWEEN_HOSTS | ((pl.col("op") == "collective") & spans_hosts))
    rows = rows.filter(pl.col("skip_code").ne_missing("unavailable"))
    ends = (
        rows.select(host=f"{end}_host", link=f"{end}_nics", payload=PAYLOAD_BYTES).explode("link")
        for end in ("src", "dst")
    )
    return pl.concat(ends).group_by("host", "link").agg(pl.sum("payload"))


def _with_classes(nics: pl.DataFrame) -> pl.DataFrame:
    """A NIC that is down may be on no known network, and takes that of its place in other hosts.

    Where a host has several NICs on one network, only their places tell them apart.
    """
    place = pl.concat_str("name", "pci_address", separator=" ", ignore_nulls=True)
    usual = pl.col("network").drop_nulls().mode().sort().first().over("place")
    return (
        nics.with_columns(place=place)
        .with_columns(like=pl.when(pl.col("part_of").is_null()).then(pl.coalesce("network", usual)))
        .with_columns(in_host=pl.len().over("host", "like"))
        .with_columns(like=pl.when(pl.max("in_host").over("like") == 1).then("like"))
        .with_columns(like=pl.coalesce("like", "place"))
        .drop("place", "in_host")
    )
