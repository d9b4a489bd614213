"""A NIC's best rate is held to its rating, which catches what is as slow as all of its like.

A rating counts only on a physical NIC, and on a path that can reach it.
"""

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import IS_UNDISTURBED, has_flag
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses
from linkgauge.orchestrator.judge.check.hardware.pcie_chains import CHAIN_GT_PER_S, PCIE_EFFICIENCY
from linkgauge.orchestrator.judge.crossings import Crossings
from linkgauge.orchestrator.judge.findings import Finding, Judgement, blaming
from linkgauge.orchestrator.judge.networks import HAS_NICS, IS_ON_SOCKETS
from linkgauge.orchestrator.model.hosts import in_order, nic_list
from linkgauge.orchestrator.results.iterations import UNITS
from linkgauge.orchestrator.results.query import (
    IS_BETWEEN_HOSTS,
    IS_OK,
    IS_RETEST,
    DeviceIndex,
    Results,
)
from linkgauge.orchestrator.results.racks import leaves_of
from linkgauge.orchestrator.store.schema import Row
from linkgauge.workers.protocol.inventory import HOST

_SHARE_TO_CLEAR = 0.8
_LEAST_SHARES = {"rdma": 0.6, "mpi": 0.6, "tcp": 0.6, "nccl": 0.4}
"""A healthy NIC reaches this much. With few channels, NCCL may not fill a fast one."""
_MAX_TCP_GB_PER_S = 10 / 8
"""A host's CPUs are trusted to move this much over TCP, each way."""
_MAX_MEMORY_GB_PER_S = 150.0
"""The memory of one NUMA node is trusted to feed its NICs with this much."""
_MIN_SIZE_BYTES = 1 << 20
_MIN_SECONDS = 300e-6
"""A copy that takes less at the NIC's rating shows the time to start it."""
_PCIE_GB_PER_S = CHAIN_GT_PER_S / 8 * PCIE_EFFICIENCY
_LIMITED_BY_THE_HOST = ("shared_gpu", "oversubscribed", "host_bound")
_SIDES = {"src": ("send", "dst"), "dst": ("receive", "src")}
_IS_LOW, _IS_FULL = pl.col("is_low"), pl.col("is_full")


def check_ratings(results: Results, nics: NicClasses, found: Judgement) -> None:
    rated = _rated(nics)
    if rated.is_empty():
        return
    devices = results.device_index
    # An op that crossed a faulty cable or switch says nothing about its NICs.
    is_fair = nics.is_independent & ~Crossings(results, found.findings).has_crossed
    ends = results.query(lambda rows: _ends(rows.filter(is_fair), devices, rated))
    if ends.is_empty():
        return
    best = (
        ends.group_by("number", "direction")
        .agg(
            _IS_LOW.all(),
            _IS_FULL.any(),
            pl.max("gb_per_s"),
            pl.any("is_retest"),
            partners=pl.n_unique("partner"),
        )
        .join(rated, "number")
        .sort("number", "direction")
    )
    cleared = best.filter(_IS_FULL.all().over("number"))
    found.tested.update(devices.ends[number].name for number in cleared["number"])
    found.compared += 0 if found.compared or cleared.is_empty() else len(ends) // 2
    # Shared uplinks can slow all of a NIC's ops, unless it ran in a retest or met every partner.
    has_met_all = pl.col("partners") >= pl.col("number").n_unique().over("like") - 1
    is_tried = (pl.col("is_retest") | has_met_all) & _has_a_wide_way(ends, results)
    is_sure = _IS_LOW.all().over("like", "rating") | is_tried
    low = best.filter(_IS_LOW, is_sure, ~_is_explained(found))
    if len(low):
        _report(low, best, ends, nics, found)
    short = best.filter(
        ~_IS_FULL.any().over("like", "rating"), ~_IS_LOW.all().over("like", "rating")
    )
    if len(short) and low.is_empty():
        found.note(f"{_at_best(short)}. That is too close to the rating to be called a fault.")


def _has_a_wide_way(ends: pl.DataFrame, results: Results) -> pl.Expr:
    """Return the condition that narrow uplinks cannot have slowed all ops of a NIC."""
    leaves = leaves_of(results)
    ops = ends.with_columns(leaf=leaves.gather(ends["number"]), far=leaves.gather(ends["partner"]))
    is_across = (pl.col("leaf") != pl.col("far")).fill_null(False)
    has_wide_uplinks = (is_across & ~_IS_LOW).any().over("leaf")
    return pl.col("number").is_in(
        ops.filter(~is_across | has_wide_uplinks)["number"].unique().to_list()
    )


def _rated(nics: NicClasses) -> pl.DataFrame:
    """Give each NIC the `rating` of its slowest port, in GB/s. One flow uses one port of a bond."""
    rating = pl.min_horizontal(pl.col("gbit_per_s") / 8, _PCIE_GB_PER_S).min().over("host", "nic")
    known = nics.frame.filter("is_physical", pl.col("gbit_per_s") > 0).with_columns(rating=rating)
    can_reach = pl.col("rdma_device").is_not_null() | (pl.col("rating") <= _MAX_TCP_GB_PER_S)
    known = known.filter("is_used", can_reach, pl.col("part_of").is_null())
    root = {"root_port": pl.col("pcie_path").list.last(), "chain": _PCIE_GB_PER_S}
    return known.select("number", "host", "nic", "like", "rating", "rdma_device", **root)


def _ends(rows: pl.LazyFrame, devices: DeviceIndex, rated: pl.DataFrame) -> pl.LazyFrame:
    """Return both ends of each op that could fill a NIC.

    `gb_per_s` is all that the NIC carried that way in the step. An op `is_low` if it filled neither
    of its NICs, nor the host link of a GPU, nor what its NICs share on the way to host memory.
    """
    is_fair = IS_UNDISTURBED & ~has_flag(*_LIMITED_BY_THE_HOST).fill_null(False)
    rows = devices.with_nics(rows.filter(IS_OK, IS_BETWEEN_HOSTS, is_fair, op="transfer"))
    has_c2c = pl.col("links").list.eval(pl.element().struct.field("far_end") == HOST).list.any()
    host_link = pl.when(~has_c2c.fill_null(False)).then(_PCIE_GB_PER_S)
    gpus = devices.frame.filter("is_gpu").select(
        "device", gpu=host_link.fill_null(float("inf")), gpu_root=pl.col("pcie_path").list.last()
    )
    rate, path = pl.col("gb_per_s"), pl.col("path")
    for end in _SIDES:
        names = {"number": f"{end}_nic", "rating": f"{end}_rating", "rdma_device": f"{end}_rdma"}
        names |= {"root_port": f"{end}_root", "chain": f"{end}_chain"}
        rows = rows.join(rated.select(*names).rename(names).lazy(), f"{end}_nic")
        own = gpus.select(pl.all().name.prefix(f"{end}_")).lazy()
        rows = rows.join(own, f"{end}_device", "left")
        rows = rows.with_columns(rate.sum().over("step_index", f"{end}_nic").alias(f"{end}_total"))

    def at_both_ends(template: str) -> list[pl.Expr]:
        return [pl.col(template.format(end)) for end in _SIDES]

    is_rdma = pl.all_horizontal(
        pl.col(f"{end}_nics").list.first() == pl.col(f"{end}_rdma") for end in _SIDES
    )
    is_host_memory = pl.all_horizontal(gpu.is_null() for gpu in at_both_ends("{}_gpu"))
    is_light = pl.all_horizontal(
        pl.col(f"{end}_rating").sum().over("step_index", f"{end}_host") <= _MAX_TCP_GB_PER_S
        for end in _SIDES
    )
    is_direct = HAS_NICS & ~IS_ON_SOCKETS & pl.col("gpudirect") & pl.col("blocks").is_null()
    # GPUDirect is slow by design unless a PCIe switch joins the GPU and the NIC.
    is_near = pl.all_horizontal(
        pl.col(f"{end}_gpu").is_null() | (pl.col(f"{end}_gpu_root") == pl.col(f"{end}_root"))
        for end in _SIDES
    )
    can_reach = (
        ((path == "rdma") & is_near)
        | ((path == "nccl") & is_direct)
        | ((path == "mpi") & is_rdma & is_host_memory)
        | ((path == "tcp") & is_light & is_host_memory)
    )
    least_bytes = pl.min_horizontal(at_both_ends("{}_rating")) * 1e9 * _MIN_SECONDS / UNITS
    shares = {end: pl.col(f"{end}_total") / pl.col(f"{end}_rating") for end in _SIDES}
    of_gpus = (rate / gpu for gpu in at_both_ends("{}_gpu"))
    filled = pl.max_horizontal(*shares.values(), *of_gpus, *map(_share_of_host_side, _SIDES))
    rows = rows.with_columns(filled=filled).filter(
        can_reach, pl.col("size_bytes") >= least_bytes.clip(_MIN_SIZE_BYTES)
    )
    return pl.concat(
        rows.select(
            number=f"{end}_nic",
            partner=f"{other}_nic",
            direction=pl.lit(direction, pl.Enum(["send", "receive"])),
            gb_per_s=pl.col(f"{end}_total").cast(pl.Float32),
            is_low=pl.col("filled") < path.replace_strict(_LEAST_SHARES, default=0.0),
            is_full=shares[end] >= _SHARE_TO_CLEAR,
            is_retest=IS_RETEST,
        )
        for end, (direction, other) in _SIDES.items()
    )


def _share_of_host_side(end: str) -> pl.Expr:
    """Return how far a step filled the root port or the NUMA node behind an end's NIC."""
    rate = pl.when(pl.col(f"{end}_gpu").is_null()).then("gb_per_s")
    through_root = rate.sum().over("step_index", f"{end}_host", f"{end}_root")
    of_memory = rate.sum().over(
        "step_index", f"{end}_host", pl.col(f"{end}_device").str.extract(r"C(\d+)")
    )
    return pl.max_horizontal(
        through_root / pl.col(f"{end}_chain"), of_memory / _MAX_MEMORY_GB_PER_S
    )


def _is_explained(found: Judgement) -> pl.Expr:
    """Return the condition that a finding has the NIC, its host, or a slow route of that host."""
    names = [name for finding in found.findings for name in finding.components]
    wide = (each for each in found.findings if each.symptom == "slow" and each.kind != "nic")
    hosts = [host for finding in wide if finding.kind != "limit" for host in finding.hosts]
    return pl.format("{}:{}", "host", "nic").is_in(names) | pl.col("host").is_in(names + hosts)


def _report(
    low: pl.DataFrame, best: pl.DataFrame, ends: pl.DataFrame, nics: NicClasses, found: Judgement
) -> None:
    """Blame a NIC that was slow with two sound partners. Name the others together."""
    keys = ("number", "direction")
    explained = best.filter(_is_explained(found))["number"].to_list()
    ops = ends.join(low, keys, "semi").filter(~pl.col("partner").is_in(explained))
    sound = best.filter(_IS_FULL.all().over("number"))["number"].to_list()
    witnesses = pl.col("partner").filter(pl.col("partner").is_in(sound)).n_unique()
    convicted = low.join(ops.group_by(keys).agg(n=witnesses).filter(pl.col("n") > 1), keys, "semi")
    for own in convicted.partition_by("number"):
        first = own.row(0, named=True)
        direction = first["direction"] if len(own) == 1 else None
        component = nics.component(first["host"], first["nic"], direction)
        message = f"{component} {_shortfall(first)}."
        found.findings.append(Finding(message=message, **_figures(first), **blaming(component)))
    ops = ops.filter(~pl.col("partner").is_in(convicted["number"].to_list()))
    if len(rest := low.join(ops, keys, "semi").join(convicted, "number", "anti")):
        pairs = rest.select("host", "nic").unique(maintain_order=True).rows()
        is_all = len(rest) == len(best)
        cause = "what they share" if len(pairs) > 2 else "either end, or in what joins them"
        found.findings.append(
            Finding(
                kind="cluster" if is_all or len(pairs) > 2 else "link",
                message=f"{_at_best(rest)}. The fault may be in {cause}, so no host is blamed.",
                hosts=tuple(in_order(rest["host"])),
                components=tuple(nics.component(*pair).name for pair in pairs),
                **_figures(_fastest(rest)),
            )
        )


def _fastest(nics: pl.DataFrame) -> Row:
    return nics.sort(pl.col("gb_per_s") / pl.col("rating")).row(-1, named=True)


def _at_best(nics: pl.DataFrame) -> str:
    pairs = nics.select("host", "nic").unique(maintain_order=True).rows()
    return f"NIC {nic_list(pairs)} {_shortfall(_fastest(nics))}"


def _shortfall(nic: Row) -> str:
    rate, rating = nic["gb_per_s"], nic["rating"]
    return f"carried {rate:.4g} GB/s at best, {rate / rating:.0%} of a rating of {rating:.4g} GB/s"


def _figures(nic: Row) -> Row:
    figures = {"measured": nic["gb_per_s"], "expected": nic["rating"], "unit": "GB/s"}
    return figures | {"symptom": "below_rating"}
