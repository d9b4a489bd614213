"""Missing GPUs, narrow PCIe chains and links that are down become findings here."""

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.pcie_chains import check_chains
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about
from linkgauge.orchestrator.model.component import GpuComponent, HostComponent
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.link_limits import LINK_NAMES
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import DeviceIndex
from linkgauge.workers.protocol.inventory import HOST, SWITCH

_LINK = pl.element().struct.field
_PARTLY_WIRED = r"\b[AH]800\b"
"""These models use only some of their chip's NVLinks, even on a switch."""


def check_gpu_counts(devices: pl.DataFrame, wanted: int, found: Judgement) -> None:
    """Hold each host to the wanted count, or else to the commonest, the higher in a tie."""
    hosts = devices.group_by("host", maintain_order=True).agg(
        pl.col("uuid").drop_nulls().n_unique()
    )
    expected = wanted or max(hosts["uuid"].mode(), default=0)
    found.findings += (
        Finding(
            kind="missing_gpu",
            symptom="down",
            message=f"{host} has {counted(count, 'GPU')}, against {expected} expected.",
            measured=count,
            expected=expected,
            unit="GPUs",
            **about(HostComponent(host)),
        )
        for host, count in hosts.iter_rows()
        if count < expected
    )


def check_links(devices: DeviceIndex, found: Judgement) -> None:
    """Check what the drivers say of each GPU's PCIe chain, and of its other links."""
    # Where C2C carries the data, a single PCIe lane is left for control.
    uses_pcie = _count_links(_LINK("far_end") == HOST).fill_null(0) == 0
    cpu = pl.col("model").filter(~pl.col("is_gpu")).first().over("host")
    gpus = devices.frame.with_columns(cpu=cpu).filter(uses_pcie)
    gpus = gpus.unique(["host", "uuid"], keep="last", maintain_order=True)
    # Older CPUs have older slots, so a chain with all its lanes is held only to hosts of its CPU.
    speed, has_all_lanes = (
        pl.col("narrowest_gt_per_s"),
        pl.col("narrowest_width") >= pl.col("pcie_width"),
    )
    is_by_design = has_all_lanes & (speed == speed.max().over("model", "cpu"))
    gpus = gpus.with_columns(name="device", like="model", matters=~is_by_design.fill_null(False))
    check_chains(gpus, "GPU", lambda gpu: GpuComponent(devices.ends[gpu["number"]]), found)
    for kind in LINK_NAMES:
        _check_link_counts(devices, kind, found)


def _count_links(condition: pl.Expr) -> pl.Expr:
    return pl.col("links").list.eval(_LINK("count") * condition).list.sum()


def _check_link_counts(devices: DeviceIndex, kind: str, found: Judgement) -> None:
    """Hold each GPU to the links that it has, or to its like where a board may wire only some."""
    name, is_kind = LINK_NAMES[kind], _LINK("kind") == kind
    if kind == "xgmi":  # A partition's links have no rate, and are not its own to count.
        is_kind &= _LINK("gb_per_s").is_not_null()
    up, present = pl.col("up"), pl.col("present")
    gpus = (
        devices.frame.unique(["host", "uuid"], keep="last", maintain_order=True)
        .with_columns(
            up=_count_links(is_kind & _LINK("is_up")),
            present=_count_links(is_kind),
            is_switched=_count_links(is_kind & (_LINK("far_end") == SWITCH)) > 0,
            # An MI250X has bundles of XGMI links, and their sum differs from slot to slot.
            slot=pl.when(_count_links(is_kind & (_LINK("count") > 1)) > 0).then("pci_address")
            if kind == "xgmi"
            else None,
        )
        .filter(present > 0)
    )
    best, is_switched = up.max(), pl.col("is_switched").any()
    # No board wires over two thirds of a GPU's links and not the rest.
    is_mostly_wired = 3 * best > 2 * present
    uses_all = is_mostly_wired | (is_switched & ~pl.col("model").str.contains(_PARTLY_WIRED))
    expected = pl.max_horizontal(best, pl.when(uses_all).then(present))
    # If the others have all their links, then none of those leads to this GPU.
    is_unbridged = (up == 0) & ~is_switched & (best == present) & (kind == "nvlink")
    for alike in gpus.partition_by("model", "slot"):
        own = alike.with_columns(expected=expected, is_fault=(up < expected) & ~is_unbridged)
        found.findings += (
            Finding(
                kind="links_down",
                symptom="below_rating",
                message=f"GPU {gpu['device']} ({gpu['pci_address']}) of {gpu['host']} has "
                f"{gpu['up']} of {gpu['expected']} {name} links up.",
                measured=gpu["up"],
                expected=gpu["expected"],
                unit="links",
                **about(GpuComponent(devices.ends[gpu["number"]])),
            )
            for gpu in own.filter("is_fault").to_dicts()
        )
        has_use = (up > 0) | (pl.len().over("host") > 1)
        for unused in own.filter(~pl.col("is_fault"), up < present, has_use).partition_by("up"):
            first = unused.row(0, named=True)
            found.note(
                f"{host_list(unused['host'])}: {first['up']} of the {first['present']} {name} "
                f"links of a {first['model']} are up. The others are taken to be unconnected."
            )
