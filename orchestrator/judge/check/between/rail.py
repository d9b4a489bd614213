"""A rail is the like measurements of one network, on which each host has an end."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from linkgauge.orchestrator.judge.check.comparable import MIN_HOSTS
from linkgauge.orchestrator.judge.check.evidence import is_two_way, metric_in
from linkgauge.orchestrator.judge.routes import Mask
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.results.metrics import LATENCY
from linkgauge.orchestrator.results.query import DeviceIndex

SEND, RECEIVE = 0, 1
"""An array with a value for each end in each direction has these two rows."""

Numbers = NDArray[np.int32]
Speeds = NDArray[np.float64]
_Value = TypeVar("_Value", bound=np.generic)

_BOTH_WAYS = (("src", "dst"), ("dst", "src"))
_END_COLUMNS = ("", "_host", "_nic", "_device")


class Design(NamedTuple):
    """Ends of the same design ought to perform alike. None stands for what is not known."""

    nic_model: str | None
    gbit_per_s: float | None
    host_model: str | None

    def __str__(self) -> str:
        rating = f"{self.gbit_per_s:g} Gbit/s" if self.gbit_per_s else None
        return ", ".join(filter(None, (self.nic_model, rating, self.host_model)))


@dataclass(frozen=True, eq=False)
class Rail:
    """Its ends are numbered from 0, in the order of their hosts."""

    rows: pl.DataFrame
    ends: list[End]
    nics: list[End | None]
    """Each end's bytes went through this NIC, if that is known. The end may be the NIC itself."""
    designs: list[Design]
    domains: Numbers
    """Ends have the same number if they are in one NVLink domain."""
    sides: Numbers
    """Each measurement has its source's number under `SEND`, and the other's under `RECEIVE`."""

    @property
    def number(self) -> int:
        return int(self.rows["link_class"][0])

    @cached_property
    def speed(self) -> Speeds:
        return self.rows["speed"].to_numpy()

    @cached_property
    def is_retest(self) -> Mask:
        return self.rows["is_retest"].to_numpy()

    @cached_property
    def links(self) -> Numbers:
        """Measurements have the same number if they go from one end to the same other."""
        links: Numbers = self.sides[SEND] * len(self.ends) + self.sides[RECEIVE]
        return links

    @cached_property
    def steps(self) -> Numbers:
        return self.rows["step"].to_numpy()

    @cached_property
    def ran_alone(self) -> Mask:
        """These measurements had the rail to themselves."""
        return np.bincount(self.steps)[self.steps] <= self.rows_per_measurement

    @cached_property
    def is_latency(self) -> bool:
        return metric_in(self.rows) == LATENCY

    @cached_property
    def is_two_way(self) -> bool:
        return is_two_way(self.rows)

    @property
    def rows_per_measurement(self) -> int:
        """A round trip or a collective has a row for each direction."""
        return 2 if self.is_two_way else 1

    @cached_property
    def classes(self) -> list[list[int]]:
        """A host of a model of its own is held to the commonest hosts that have the same NIC."""
        counts = Counter(self.designs)
        commonest = {design[:2]: design for design, _ in reversed(counts.most_common())}
        members: dict[Design, list[int]] = {}
        for end, design in enumerate(self.designs):
            own = design if counts[design] > 1 else commonest[design[:2]]
            members.setdefault(own, []).append(end)
        return list(members.values())

    @cached_property
    def is_over_nvlink(self) -> bool:
        return bool(self.rows["is_over_nvlink"][0])

    def within_reach(self, end: int) -> Mask:
        """Say which ends this one would meet on this rail, since NVLink and NICs are apart."""
        is_same: Mask = self.domains == self.domains[end]
        if self.is_over_nvlink:
            return is_same
        return ~is_same | self._has_rows_inside_domains

    @cached_property
    def _has_rows_inside_domains(self) -> bool:
        return bool(np.equal(*self.domains[self.sides]).any())

    def at_ends(self, values: NDArray[_Value]) -> NDArray[_Value]:
        """Turn values by direction and end into values by direction and measurement."""
        return np.take_along_axis(values, self.sides, axis=1)

    def touching(self, is_chosen: Mask) -> Mask:
        """Say which measurements have one of the chosen ends."""
        found: Mask = is_chosen[self.sides[SEND]] | is_chosen[self.sides[RECEIVE]]
        return found

    def from_to(self, src: int, dst: int) -> Mask:
        """Say which measurements go from the first end to the second."""
        found: Mask = (self.sides[SEND] == src) & (self.sides[RECEIVE] == dst)
        return found

    def totals(self, chosen: Mask, weights: Speeds | None = None) -> Speeds:
        """Count the chosen measurements by direction and end, or add up their weights.

        `chosen` may have a row for each direction.
        """
        both = zip(self.sides, np.broadcast_to(chosen, self.sides.shape), strict=True)
        return np.array(
            [
                np.bincount(side[own], None if weights is None else weights[own], len(self.ends))
                for side, own in both
            ],
            float,
        )

    def partners(self, end: int) -> set[int]:
        return set(self._have_met[end].nonzero()[0].tolist())

    @cached_property
    def _have_met(self) -> Mask:
        have_met = np.zeros((len(self.ends), len(self.ends)), bool)
        src, dst = self.sides
        have_met[src, dst] = have_met[dst, src] = True
        return have_met


class NicCounts(NamedTuple):
    """Each host has so many NICs, and so many of them took part in the test."""

    present: Counter[str]
    tested: Counter[str]


def count_nics(rails: Iterable[Rail], devices: DeviceIndex) -> NicCounts:
    tested = {nic for rail in rails for nic in rail.nics if nic}
    return NicCounts(Counter(devices.nics["host"]), Counter(nic.host for nic in tested))


def rails_of(between: pl.DataFrame, devices: DeviceIndex) -> Iterator[Rail]:
    """Split comparable rows between hosts into rails, and leave out those with too few hosts."""
    keys = between.select("group", "link_class").unique(maintain_order=True)
    models = dict(devices.frame.unique("host", keep="last").select("host", "model").iter_rows())
    ratings = pl.when("is_physical").then("max_gbit_per_s")
    nics = {n: own for n, *own in devices.nics.select("number", "model", ratings).iter_rows()}
    # Where rows do not say which NIC they took, a host's fastest one tells its design.
    fastest = devices.nics.sort(ratings, nulls_last=False).select("host", "model", ratings)
    nics |= {host: own for host, *own in fastest.iter_rows()}
    for key in keys.iter_rows(named=True):
        rail = _rail(between.filter(**key) if len(keys) > 1 else between, devices, models, nics)
        if len({end.host for end in rail.ends}) >= MIN_HOSTS:
            yield rail


def _rail(
    rows: pl.DataFrame,
    devices: DeviceIndex,
    host_models: Mapping[str, str],
    nics: Mapping[int | str, list[Any]],
) -> Rail:
    if is_two_way(rows):
        others = {f"{a}{tail}": f"{b}{tail}" for a, b in _BOTH_WAYS for tail in _END_COLUMNS}
        rows = pl.concat([rows, rows.rename(others).select(rows.columns)])
    used = pl.concat(
        rows.select(end=side, host=f"{side}_host", nic=f"{side}_nic").unique()
        for side in ("src", "dst")
    )
    only_nic = pl.when(pl.col("nic").drop_nulls().n_unique() == 1).then(pl.max("nic"))
    used = used.group_by("host", "end").agg(nic=only_nic).sort("host", "end")
    places = np.zeros(len(devices.ends), np.int32)
    places[used["end"].to_numpy()] = range(len(used))
    ends = [devices.ends[number] for number in used["end"]]
    designs = [
        Design._make(
            (*nics.get(end.host if nic is None else nic, (None, None)), host_models[end.host])
        )
        for end, nic in zip(ends, used["nic"], strict=True)
    ]
    own_nics = [None if nic is None else devices.ends[nic] for nic in used["nic"]]
    sides = np.array([places[rows[side].to_numpy()] for side in ("src", "dst")])
    # An end that is in no domain gets one of its own.
    named = dict(devices.frame.select("number", "nvlink_domain").drop_nulls().iter_rows())
    domains = np.unique([named.get(n, str(n)) for n in used["end"]], return_inverse=True)[1]
    return Rail(rows, ends, own_nics, designs, domains.astype(np.int32), sides)
