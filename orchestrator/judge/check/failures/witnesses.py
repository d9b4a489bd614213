"""An op that failed, or lost or spoilt data, counts against one end only if the other end works.

Otherwise a fault that all ends share, such as a dead switch, would condemn every host.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.blame import SHARE_TO_CONVICT, Blame, Culprit
from linkgauge.orchestrator.judge.fabric_parts import CABLE, FabricPart, FabricParts
from linkgauge.orchestrator.judge.findings import blaming
from linkgauge.orchestrator.judge.routes import Suspect, routes_through_devices, with_fabric
from linkgauge.orchestrator.model.component import End, LinkComponent, NicComponent
from linkgauge.orchestrator.model.grouping import connected_groups, grouped
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.results.query import DeviceIndex


def numbered(rows: pl.LazyFrame, devices: DeviceIndex, *columns: str | pl.Expr) -> pl.LazyFrame:
    """Keep these columns of rows between hosts, and the numbers that their routes are made from.

    `src` and `dst` are the NICs where those are known, and otherwise the devices.
    """
    rows = devices.with_nics(rows)
    for end in ("src", "dst"):
        rows = devices.joined(rows, end, **{f"{end}_number": "number", f"{end}_at": "host_number"})
    return rows.select(
        *columns,
        "src_nic",
        "dst_nic",
        src=pl.coalesce("src_nic", "src_number"),
        dst=pl.coalesce("dst_nic", "dst_number"),
        src_host="src_at",
        dst_host="dst_at",
    )


class Accusation:
    """The rows are `numbered`. In `is_bad` they went wrong, and in `has_witness` one end works.

    With a `fabric`, they list the `parts` of it that they may have crossed.
    """

    def __init__(
        self,
        rows: pl.DataFrame,
        devices: DeviceIndex,
        has_direction: bool,
        fabric: FabricParts | None = None,
    ) -> None:
        self._rows = rows
        self._routes = routes_through_devices(rows, devices, has_direction)
        if fabric:
            self._routes = with_fabric(self._routes, rows["parts"], fabric)
        is_bad = rows["is_bad"].to_numpy()
        self._blame = Blame(self._routes, is_bad, is_bad.astype(np.float64))

    def culprits(
        self, share: float = SHARE_TO_CONVICT, may_blame: Callable[[Suspect], bool] = lambda _: True
    ) -> Iterator[tuple[list[Suspect], pl.DataFrame]]:
        """Yield the suspects for each fault, with the bad rows that it explains.

        There is only one, unless the rows cannot tell a cable or a switch from something else.
        """
        rows, routes = self._rows, self._routes
        among = routes.total((rows["is_bad"] & rows["has_witness"]).to_numpy()) >= 2
        for number in np.flatnonzero(routes.total(rows["is_bad"].to_numpy()) >= 2).tolist():
            suspect = routes.components[number]
            has_evidence = among[number] or isinstance(suspect, FabricPart)
            among[number] = has_evidence and may_blame(suspect)
        for culprit in self._blame.components(share, among=among):
            yield narrowest(culprit), rows[culprit.explained]

    @property
    def left(self) -> pl.DataFrame:
        """These rows crossed none of the culprits that were yielded."""
        return self._rows.filter(self._blame.is_left)


def narrowest(culprit: Culprit) -> list[Suspect]:
    """Return a culprit and its rivals, each once, and no switch beside a cable of its own."""
    suspects = [cast(Suspect, culprit.component), *culprit.rivals]
    parts = [each for each in suspects if isinstance(each, FabricPart)]
    if not parts:
        return suspects[:1]
    with_cables = {switch for part in parts if part.extent == CABLE for switch in part.switches}
    found: dict[str, Suspect] = {}
    for each in suspects:
        if isinstance(each, FabricPart):
            if each.extent == CABLE or each.switches[0] not in with_cables:
                found.setdefault(each.name, each)
        elif isinstance(each, NicComponent):
            found.setdefault(each.name, replace(each, is_alone=False))
    return list(found.values())


def shared_faults(
    rows: pl.DataFrame, devices: DeviceIndex
) -> Iterator[tuple[list[End], pl.DataFrame]]:
    """Yield each group of ends that these bad rows join, with its rows."""
    for group in connected_groups(rows.select("src", "dst").unique(maintain_order=True).rows()):
        yield [devices.ends[n] for n in sorted(group)], rows.filter(pl.col("src").is_in(group))


def about_shared(ends: list[End]) -> dict[str, Any]:
    """Return the fields of a finding on ends of which none can be blamed."""
    if len(ends) == 2:
        return blaming(LinkComponent(ends[0], ends[1], both_ways=True))
    return {"kind": "cluster", "hosts": tuple(in_order(end.host for end in ends))}


def in_words(ends: list[End]) -> str:
    """Write ends briefly, as in `fab1 of node[1-4]`."""
    by_name = grouped(ends, lambda end: f"{end.local_name} of " if end.is_nic else "")
    return " and ".join(name + host_list(end.host for end in own) for name, own in by_name.items())
