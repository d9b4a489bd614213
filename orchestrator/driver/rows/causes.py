"""Split the slowdown of a workload by its causes, from the rows of `explain`'s controls."""

import math
from collections.abc import Sequence

from linkgauge.orchestrator.driver.rows.description import DraftRow
from linkgauge.orchestrator.model.grouping import grouped

_COMPARED = ("alone", "concurrent", "held", "held_apart", "moving_apart")


def add_causes(rows: Sequence[DraftRow]) -> None:
    """Fill in the parts of each slowdown whose controls ran. They add up to `slowdown` - 1."""
    own_side = (r for r in rows if r["role"] == "workload" and r["condition"] in _COMPARED)
    usable = (
        r for r in own_side if r["condition"] == "alone" or "not_overlapped" not in r["flags"]
    )
    for own in grouped(usable, lambda row: (row["op_index"], row["repeat"])).values():
        by_condition = {row["condition"]: row for row in own}
        if "held" in by_condition and by_condition.get("concurrent", {}).get("slowdown"):
            by_condition["concurrent"].update(_parts(by_condition))


def _parts(rows: dict[str, DraftRow]) -> dict[str, float]:
    """Each control gives a factor of the slowdown, and gets that factor's share of the logarithm.

    The controls are compared in cycles of the SM clock, so that the clock is counted only once.
    """
    has_clocks = all(row["sm_clock_hz"] for row in rows.values())

    def in_cycles(after: str, before: str) -> float:
        return math.log(rows[after]["mean_seconds"] / rows[before]["mean_seconds"]) + (
            math.log(rows[after]["sm_clock_hz"] / rows[before]["sm_clock_hz"]) if has_clocks else 0
        )

    slowdown = rows["concurrent"]["slowdown"]
    whole, logs = math.log(slowdown), {"lost_to_sms": in_cycles("held", "alone")}
    if rows.keys() >= {"held_apart", "moving_apart"}:
        logs["lost_to_memory"] = in_cycles("moving_apart", "held_apart")
    if has_clocks:
        logs["lost_to_clock"] = whole - in_cycles("concurrent", "alone")
    logs["unexplained"] = whole - sum(logs.values())
    scale = (slowdown - 1) / whole if whole else 1.0
    return {column: scale * part for column, part in logs.items()}
