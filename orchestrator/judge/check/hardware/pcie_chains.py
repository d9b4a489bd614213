"""The PCIe chain of a GPU or NIC is held to the same slot of other hosts, and to its maximum."""

from collections.abc import Callable

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding, Judgement, about
from linkgauge.orchestrator.model.component import Component
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.store.schema import Row

CHAIN_GT_PER_S = pl.col("narrowest_gt_per_s") * pl.col("narrowest_width")
PCIE_EFFICIENCY = 0.8
CHAIN_LIMITS_PORT = (pl.col("gbit_per_s") > PCIE_EFFICIENCY * CHAIN_GT_PER_S).fill_null(True)
"""A NIC's chain carries less than its port, or may do so for all that is known."""
_HOSTS_FOR_A_DESIGN = 3


def check_chains(
    cards: pl.DataFrame, noun: str, component: Callable[[Row], Component], found: Judgement
) -> None:
    """Compare a slot with the same slot of other hosts, or else with the other rare slots.

    Cards with the same `like` are compared. One is a finding only if it `matters`.
    """
    capacity, rated, width = pl.col("capacity"), pl.col("rated"), pl.col("narrowest_width")
    is_common_slot = pl.len().over("like", "pci_address") >= _HOSTS_FOR_A_DESIGN
    fills_small_slot = (width < pl.col("pcie_width")) & (width >= pl.col("slot_width"))
    cards = cards.filter(width > 0).with_columns(
        capacity=CHAIN_GT_PER_S,
        rated=pl.col("pcie_gt_per_s") * pl.col("pcie_width"),
        slot=pl.when(is_common_slot).then("pci_address"),
        # Runs of format 1 do not have the slot's own maximum.
        is_small_slot=fills_small_slot.fill_null(False),
    )
    # A board may give its cards an older generation by design. Lost lanes are a fault, unless many
    # hosts all have the same.
    speed, is_small_slot = pl.col("narrowest_gt_per_s"), pl.col("is_small_slot")
    is_below_like = (capacity < capacity.max()) & (~is_small_slot | (speed < speed.max()))
    has_lost_lanes = (width < pl.col("pcie_width")) & ~is_small_slot
    is_rare = pl.n_unique("host") < _HOSTS_FOR_A_DESIGN
    is_fault = (is_below_like | (has_lost_lanes & is_rare)).over("like", "slot") & pl.col("matters")
    cards = cards.with_columns(is_fault=is_fault)
    found.findings += (
        Finding(
            kind="pcie",
            symptom="below_rating",
            message=f"the PCIe chain of {noun} {card['name']} ({card['pci_address']}) of "
            f"{card['host']} {_narrowing(card, noun)}.",
            measured=card["capacity"],
            expected=card["rated"],
            unit="GT/s",
            **about(component(card)),
        )
        for card in cards.filter("is_fault").to_dicts()
    )
    others = cards.filter(~pl.col("is_fault"), capacity < rated)
    for alike in others.partition_by("model", "capacity", "is_small_slot"):
        first = alike.row(0, named=True)
        cause = ", and the slot has no more lanes" if first["is_small_slot"] else ""
        found.note(
            f"{host_list(alike['host'])}: the PCIe chain of a {first['model'] or noun} "
            f"{_narrowing(first, noun)}{cause}."
        )


def _narrowing(card: Row, noun: str) -> str:
    return (
        f"narrows to {card['narrowest_gt_per_s']:g} GT/s x{card['narrowest_width']} at "
        f"{card['narrowest_address']}, against the {noun}'s {card['pcie_gt_per_s']:g} GT/s "
        f"x{card['pcie_width']}"
    )
