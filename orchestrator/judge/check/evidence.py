"""Evidence is a narrow frame of the rows that can be judged, with numbers in place of names.

Its columns are:

- `test`, `step`, and the numbers `src`, `dst`, `src_host` and `dst_host` from a `DeviceIndex`.
  Where host memory went through one known NIC, `src` or `dst` is the number of that NIC, and only
  `src_device` or `dst_device` has that of the memory.
- `src_nic` and `dst_nic`, which are the numbers of those NICs for GPUs too, or else null.
- `op`, and the `speed` by its metric, with the `error` that the spread of its iterations implies.
- `alike`, which is equal for ops that may be compared with each other. Between hosts, NVLink,
  sockets, and RDMA with and without GPUDirect are each compared only with their like.
- `link_class`, between which healthy links may differ. Between hosts it is the rail, and inside a
  host it says whether the link crosses NUMA nodes.
- `load`, which is equal for the same op in the same place of different hosts.
- `executed_by`, which is 0 for the source, 1 for the destination and 2 for another CPU. It is null
  if the op has more ends than two, or a third GPU executes it.
- `is_retest`, `is_doubtful`, `is_comparable`, `is_host_bound` and `is_over_nvlink`.

Where a run knows its switches, the evidence on links also has:

- `route`, a number for the `path`, and the `gb` that moved between `start_ns` and `end_ns`.
- `is_for_cables`, for the rows that are evidence only on cables, and `is_load` for some of those.
"""

from collections.abc import Callable, Sequence

import polars as pl

from linkgauge.orchestrator.judge.networks import IS_ON_SOCKETS, is_over_nvlink, with_domains
from linkgauge.orchestrator.judge.noise import SPREAD, error_of_median
from linkgauge.orchestrator.model.conditions import FOR_CABLES
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.metrics import OP_TYPE, SPEED, Metric, metric_of
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_RETEST, DeviceIndex
from linkgauge.orchestrator.results.routes import with_routes

COLUMNS = (
    *("step_index", "role", "condition", "flags"),
    *("op", "work", "path", "rail", "blocks", "threads"),
    *("src_host", "src_device", "src_devices", "dst_host", "dst_device", "dst_devices"),
    *("executor", "executor_device", "iterations", "seconds", "min_seconds", "p90_seconds"),
    *("gb_per_s", "tflop_per_s", "network", "gpudirect", "src_nics", "dst_nics"),
    *("hops", "size_bytes", "sub_iterations", "start_ns", "end_ns", "team", "paced_gb_per_s"),
)
"""Evidence is made from these columns of `results/`, and from `test_index`."""
IS_ALONE = pl.col("condition").is_null() | pl.col("condition").is_in(["alone", "retest"])
_IS_SET_BY_HARDWARE = pl.col("paced_gb_per_s").is_null() & ~pl.col("op").is_in(
    ["attention", "workload"]
)
IS_UNDISTURBED = IS_ALONE & _IS_SET_BY_HARDWARE
"""Only then does a speed say something about the hardware, and not about a pace or Python code."""
IS_LINK = IS_UNDISTURBED & (pl.col("op") != "collective")
"""A collective says nothing about one link, because every link takes part in its figures."""
TWO_WAY_OPS = ("pingpong", "collective")
"""One measurement of these shows both directions of both ends."""
DEFICIT = 1 - pl.col("speed") / pl.col("expected")

MISLEADING_FLAGS = ("shared_gpu", "oversubscribed", "fits_in_cache")
_DOUBTFUL_FLAGS = ("unstable", "not_overlapped")


def has_flag(*flags: str) -> pl.Expr:
    return pl.any_horizontal(pl.col("flags").list.contains(flag) for flag in flags)


IS_HOST_BOUND = has_flag("host_bound").fill_null(False) & (pl.col("op") == "transfer")
"""Such a rate is only the least that its NICs carry. A latency still shows a slow link."""


def has_trait(
    traits: Sequence[Traits], trait: Callable[[Traits], bool], test: str = "test"
) -> pl.Expr:
    """Return the condition that a row's test, whose index is in the column `test`, has a trait."""
    return pl.col(test).is_in([index for index, own in enumerate(traits) if trait(own)])


class LinkEvidence:
    """The evidence on links is gathered by `query`, and `finished` once it has been collected."""

    def __init__(self, devices: DeviceIndex, traits: Sequence[Traits], graph: SwitchGraph) -> None:
        self._devices, self._traits, self._graph = devices, traits, graph

    def query(self, rows: pl.LazyFrame, kept: Sequence[pl.Expr] = ()) -> pl.LazyFrame:
        """The evidence also gets the columns in `kept`."""
        is_for_cables = pl.col("condition").is_in(FOR_CABLES).fill_null(False)
        links = rows.filter(IS_LINK | is_for_cables if self._graph.cables else IS_LINK)
        if any(map(_runs_on_pairs, self._traits)):
            pairs = rows.filter(
                IS_UNDISTURBED, has_trait(self._traits, _runs_on_pairs, "test_index")
            )
            links = pl.concat([links, _as_links(pairs.filter(op="collective"))])
        if not self._graph.cables:
            return gather(links, self._devices, self._traits, more=kept)
        more = (
            *kept,
            pl.col("hops", "start_ns", "end_ns"),
            pl.col("path").hash(),
            (pl.col("size_bytes") / 1e9 * pl.col("iterations") * UNITS).alias("gb"),
            pl.col("condition").eq_missing("load").alias("is_load"),
            is_for_cables.alias("is_for_cables"),
        )
        return gather(links, self._devices, self._traits, more=more)

    def finished(self, rows: pl.DataFrame) -> pl.DataFrame:
        return with_routes(rows, self._graph, self._devices) if self._graph.cables else rows


def _runs_on_pairs(traits: Traits) -> bool:
    return traits.layout == "collective" and traits.in_rounds


def _as_links(shares: pl.LazyFrame) -> pl.LazyFrame:
    """Make one row of the two shares of each collective, with the figures of the slower one."""
    team, seconds = ("step_index", "team"), pl.col("seconds")
    return (
        shares.filter(seconds.count().over(team) == 2)
        .with_columns(
            pl.col("src_host", "src_device", "src_nics", "executor_device").first().over(team),
            pl.col("dst_host", "dst_device", "dst_nics").last().over(team),
        )
        .filter(seconds.rank("ordinal", descending=True).over(team) == 1)
    )


def gather(
    rows: pl.LazyFrame,
    devices: DeviceIndex,
    traits: Sequence[Traits],
    speed: pl.Expr = SPEED,
    more: Sequence[pl.Expr] = (),
) -> pl.LazyFrame:
    """Turn the rows of `results/` that have a speed into evidence. `traits` is by test."""
    rows = rows.with_columns(speed=speed).filter(pl.col("speed").is_not_null())
    for end in ("src", "dst"):
        wanted = ("number", "host_number", "is_gpu", "model", "numa_node")
        rows = devices.joined(rows, end, **{f"{end}_{name}": name for name in wanted})
    rows = with_domains(devices.joined(rows, "executor", executor_numa_node="numa_node"), devices)
    rows = devices.with_nics(rows)
    is_inside = ~IS_BETWEEN_HOSTS
    # A CPU's model says little about the network of its host.
    models = [
        pl.when(is_inside | pl.col(f"{end}_is_gpu")).then(f"{end}_model").hash()
        for end in ("src", "dst")
    ]
    unordered_models = pl.min_horizontal(models).alias("a"), pl.max_horizontal(models).alias("b")
    likeness = pl.struct("work", "path", "executor", "blocks", "threads", *unordered_models).hash()
    varies_ops = has_trait(traits, lambda own: own.varies_ops, "test_index")
    alike = pl.when(varies_ops).then(pl.col("path").hash()).otherwise(likeness)
    ways = {"nvlink": is_over_nvlink(), "sockets": IS_ON_SOCKETS, "staged": ~pl.col("gpudirect")}
    way = [(own.fill_null(False) & ~is_inside).alias(name) for name, own in ways.items()]
    crosses_numa = pl.col("src_numa_node").ne_missing(pl.col("dst_numa_node"))
    return rows.select(
        *more,
        "speed",
        "src_nic",
        "dst_nic",
        src_device="src_number",
        dst_device="dst_number",
        test="test_index",
        step="step_index",
        src=_end_number("src"),
        dst=_end_number("dst"),
        src_host="src_host_number",
        dst_host="dst_host_number",
        op=pl.col("op").cast(OP_TYPE),
        error=error_of_median(SPREAD, pl.col("iterations")).cast(pl.Float32),
        alike=pl.struct("test_index", alike.alias("a"), is_inside.alias("b"), *way).hash(),
        link_class=pl.when(is_inside)
        .then(crosses_numa)
        .otherwise(pl.col("rail").fill_null(0))
        .cast(pl.Int16),
        load=pl.when(is_inside).then(pl.struct(likeness.alias("a"), *_place()).hash()),
        executed_by=_executed_by(),
        is_retest=IS_RETEST,
        is_doubtful=IS_RETEST | has_flag(*_DOUBTFUL_FLAGS),
        is_comparable=~has_flag(*MISLEADING_FLAGS) & (is_inside | is_independent_link(traits)),
        is_host_bound=IS_HOST_BOUND,
        is_over_nvlink=is_over_nvlink(),
    )


def _end_number(end: str) -> pl.Expr:
    is_memory = IS_BETWEEN_HOSTS & ~pl.col(f"{end}_is_gpu")
    return pl.coalesce(pl.when(is_memory).then(f"{end}_nic"), f"{end}_number")


def _executed_by() -> pl.Expr:
    executor, count = pl.col("executor_device"), pl.col("src_devices", "dst_devices").list.len()
    end = (
        pl.when(executor.is_null() | (executor == pl.col("src_device")))
        .then(pl.lit(0, pl.Int8))
        .when(executor == pl.col("dst_device"))
        .then(1)
        .when(executor.str.contains("C"))
        .then(2)
    )
    return pl.when(pl.max_horizontal(count).fill_null(1) <= 1).then(end)


def _place() -> list[pl.Expr]:
    """Return an op's devices without their ranks, and which of them share a NUMA node."""
    roles = ("src", "executor", "dst")
    several = (pl.col(f"{end}_devices").list.join("") for end in ("src", "dst"))
    devices = pl.concat_str(*(f"{role}_device" for role in roles), *several, ignore_nulls=True)
    nodes = [pl.col(f"{role}_numa_node") for role in roles]
    return [
        devices.str.replace_all(r"R\d+", "").alias("devices"),
        *(nodes[n].eq_missing(nodes[n - 1]) for n in range(len(nodes))),
    ]


def is_independent_link(traits: Sequence[Traits]) -> pl.Expr:
    """Return the condition that a rate between hosts says more about its link than its rivals."""
    is_independent = has_trait(traits, lambda own: own.independent_links, "test_index")
    for path in {path for own in traits for path in own.coupled_paths}:
        tests = [index for index, own in enumerate(traits) if path in own.coupled_paths]
        is_independent &= ~(pl.col("test_index").is_in(tests) & (pl.col("path") == path))
    return is_independent


def metric_in(evidence: pl.DataFrame) -> Metric:
    return metric_of(evidence["op"][0])


def is_two_way(evidence: pl.DataFrame) -> bool:
    return evidence["op"][0] in TWO_WAY_OPS


def with_retests(evidence: pl.DataFrame) -> pl.DataFrame:
    """Move the best speed of each retest into the column `retest` of the row that it repeats.

    A retest against a new partner stays a row of its own.
    """
    src, dst = pl.col("src").cast(pl.UInt64), pl.col("dst").cast(pl.UInt64)
    is_backwards = pl.col("op").cast(pl.String).is_in(TWO_WAY_OPS) & (src > dst)
    pair = pl.when(is_backwards).then(dst * 2**32 + src).otherwise(src * 2**32 + dst).alias("pair")
    retest = pl.repeat(None, len(evidence), dtype=pl.Float64, eager=True)
    if not evidence["is_retest"].any():
        return evidence.with_columns(retest=retest)
    keys = evidence.lazy().with_row_index().select("index", "test", pair, "speed", "is_retest")
    again = keys.filter("is_retest").collect()
    originals = (
        keys.filter(~pl.col("is_retest"), pl.col("pair").is_in(again["pair"].to_list()))
        .group_by("test", "pair")
        .agg(original=pl.max("index"))
        .collect()
    )
    repeats = again.join(originals, on=("test", "pair"))
    best = repeats.group_by("original").agg(pl.max("speed")).sort("original")
    evidence = evidence.with_columns(retest=retest.scatter(best["original"], best["speed"]))
    return evidence.filter(~pl.int_range(pl.len()).is_in(repeats["index"].to_list()))
