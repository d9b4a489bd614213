"""The hardware's counters give their own account of each step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from linkgauge.orchestrator.model.conditions import CONTROLS, TUNING
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.counters import payload
from linkgauge.orchestrator.results.counters.errors import NewErrors, errors_of
from linkgauge.orchestrator.results.counters.l2 import l2_traffic
from linkgauge.orchestrator.results.counters.payload import Direction, Port, SampledGpu
from linkgauge.orchestrator.results.counters.samples import IS_TIMED, SERIES
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.schema import Row
from linkgauge.workers.counters import SOURCES
from linkgauge.workers.protocol.inventory import HOST

_WITH_MORE_BYTES = ("concurrent", *CONTROLS, *TUNING)
"""Under these conditions, the rows of a step do not tell all that it moved."""
_BYTES = {
    "PCIe": {"tx": "pcie_tx_bytes", "rx": "pcie_rx_bytes"},
    "NVLink": {"tx": "nvlink_tx_bytes", "rx": "nvlink_rx_bytes"},
    "XGMI": {"tx": "xgmi_write_bytes", "rx": "xgmi_read_bytes"},
    "fabric": {"tx": "fabric_tx_bytes", "rx": "fabric_rx_bytes"},
    "InfiniBand": {"tx": "ib_tx_bytes", "rx": "ib_rx_bytes"},
    "net": {"tx": "net_tx_bytes", "rx": "net_rx_bytes"},
}
_PEER_LINKS = ("NVLink", "XGMI", "fabric")
_POLLED = ("gpu_power", "sm_clock", *(name for pair in _BYTES.values() for name in pair.values()))

Window = tuple[int, int]


@dataclass(frozen=True)
class LinkUse:
    """A link carried these bytes between the first and last sample of a step's timed window."""

    name: str
    """This is an interface, an RDMA port, or all of PCIe, NVLink, XGMI, fabric or InfiniBand."""
    direction: Direction
    host: str
    device: str | None
    link_bytes: float
    seconds: float
    payload_bytes: float | None
    """This is None if the link also carried bytes that were not recorded."""

    @property
    def ratio(self) -> float | None:
        return self.link_bytes / self.payload_bytes if self.payload_bytes else None


@dataclass(frozen=True)
class GpuUse:
    host: str
    device: str
    mean_power_w: float | None
    lowest_sm_clock_hz: float | None
    l2: Mapping[str, float]


@dataclass(frozen=True)
class StepCounters:
    rows: Sequence[Row]
    links: tuple[LinkUse, ...]
    gpus: tuple[GpuUse, ...]
    """These are the GPUs of its measured ops for which there is any figure."""
    errors: tuple[NewErrors, ...]


def by_step(rows: Iterable[Row]) -> Iterator[list[Row]]:
    return (list(group) for _, group in groupby(rows, itemgetter("step_id")))


@dataclass(frozen=True)
class _Series:
    link: str | None
    times_ns: NDArray[np.int64]
    values: NDArray[np.float64]

    def inside(self, window: Window) -> slice:
        return slice(*self.times_ns.searchsorted((window[0], window[1] + 1)))


class CounterSummary:
    """This holds a run's counters of bytes, power and clocks, and works out a step on request."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._names = payload.sampled_names(results.devices)
        self._without_pcie = {
            self._names.get(device)
            for device, links in results.devices.select("device", "links").drop_nulls().iter_rows()
            if any(each["far_end"] == HOST for each in links)
        }
        """These GPUs reach host memory over C2C, which has no counter of bytes."""
        self.errors = grouped(errors_of(results), lambda errors: errors.step_id)

    @cached_property
    def _l2(self) -> dict[tuple[str, str, str], dict[str, float]]:
        return l2_traffic(self._results)

    @cached_property
    def _polled(self) -> dict[tuple[str, str | None, str], list[_Series]]:
        """This maps a host, a device and a metric to a series for each link."""
        # An imported series may follow any clock.
        where = pl.col("source").is_in(list(SOURCES)) & IS_TIMED & pl.col("metric").is_in(_POLLED)
        lists = self._results.lists(SERIES, pl.col("time_ns", "value"), where, "counters")
        keys = lists.select("host", "device", "metric", "link").iter_rows()
        found = defaultdict(list)
        for (*key, link), times, values in zip(keys, lists["time_ns"], lists["value"], strict=True):
            if values.is_finite().any():
                order = times.to_numpy().argsort(kind="stable")
                series = _Series(link, times.to_numpy()[order], values.to_numpy()[order])
                found[tuple(key)].append(series)
        return found

    @cached_property
    def _rdma_ports(self) -> dict[tuple[str, str | None], str]:
        port = pl.format("{}:{}", "rdma_device", pl.col("rdma_port").fill_null(1))
        nics = self._results.device_index.nics.select("host", "name", port=port)
        return {(host, name): own for host, name, own in nics.iter_rows()}

    @cached_property
    def _iterations(self) -> payload.Iterations:
        return payload.Iterations(self._results)

    def step(self, rows: Sequence[Row]) -> StepCounters:
        """Return what the counters say of a step, given all of its rows of `results/`."""
        step_id = rows[0]["step_id"]
        errors = tuple(self.errors.get(step_id, ()))
        good = [row for row in rows if row["status"] == "ok"]
        if not good or not (self._polled or self._l2):
            return StepCounters(rows, (), (), errors)
        window = min(row["start_ns"] for row in good), max(row["end_ns"] for row in good)
        is_all_recorded = all(
            row["status"] in ("ok", "skipped") and row["condition"] not in _WITH_MORE_BYTES
            for row in rows
        )
        links = (
            self._link(port, load if is_all_recorded else [None], window)
            for port, load in self._loads(good).items()
        )
        used = dict.fromkeys(gpu for row in good for gpu in payload.gpus_of(row, self._names))
        gpus = (self._gpu(gpu, step_id, window) for gpu in used)
        return StepCounters(rows, tuple(filter(None, links)), tuple(filter(None, gpus)), errors)

    def _loads(self, rows: Sequence[Row]) -> dict[Port, list[Row | None]]:
        found: dict[Port, list[Row | None]] = defaultdict(list)
        for port, row in payload.loads(rows, self._names):
            if port.kind == "peer":
                sampled = (name for name in _PEER_LINKS if self._bytes(name, port))
                port = port._replace(kind=next(sampled, "PCIe"))
            if port.kind != "PCIe" or (port.host, port.device) not in self._without_pcie:
                found[port].append(row)
        for port, load in found.items():
            # A library may have chosen the interface that TCP used.
            shared = found.get(port._replace(interface=None, is_rdma=False))
            if shared and port.interface not in (None, payload.LOOPBACK):
                shared.append(None)
                load.append(None)
        return found

    def _bytes(self, name: str, port: Port) -> list[_Series]:
        return self._polled.get((port.host, port.device, _BYTES[name][port.direction]), [])

    def _candidates(self, port: Port) -> list[tuple[str, list[_Series]]]:
        if port.kind != "network":
            return [(port.kind, self._bytes(port.kind, port))]
        if port.is_rdma:
            link = self._rdma_ports.get((port.host, port.interface), "")
            return [(link, [own for own in self._bytes("InfiniBand", port) if own.link == link])]
        interfaces = [(series.link or "", [series]) for series in self._bytes("net", port)]
        if port.interface:
            return [item for item in interfaces if item[0] == port.interface]
        # Interfaces are not summed: a bond, bridge or VLAN counts the same bytes again.
        outward = (item for item in interfaces if item[0] != payload.LOOPBACK)
        return [("InfiniBand", self._bytes("InfiniBand", port)), *outward]

    def _link(self, port: Port, load: Sequence[Row | None], window: Window) -> LinkUse | None:
        risen = []
        for name, series in self._candidates(port):
            if series:
                if (rise := _joint_rise(series, window)) is None:
                    return None
                risen.append((*rise, name))
        if not risen:
            return None
        link_bytes, start_ns, end_ns, name = max(risen)
        moved = [
            self._iterations.moved_bytes(row, start_ns, end_ns) if row else None for row in load
        ]
        payload_bytes = None if None in moved else sum(filter(None, moved))
        seconds = (end_ns - start_ns) / 1e9
        return LinkUse(
            name, port.direction, port.host, port.device, link_bytes, seconds, payload_bytes
        )

    def _gpu(self, gpu: SampledGpu, step_id: str, window: Window) -> GpuUse | None:
        power, clock = (self._gauge(gpu, metric, window) for metric in ("gpu_power", "sm_clock"))
        l2 = self._l2.get((*gpu, step_id), {})
        if not (power.size or clock.size or l2):
            return None
        mean_power_w = float(power.mean()) if power.size else None
        return GpuUse(*gpu, mean_power_w, float(clock.min()) if clock.size else None, l2)

    def _gauge(self, gpu: SampledGpu, metric: str, window: Window) -> NDArray[np.float64]:
        found = self._polled.get((*gpu, metric), ())
        values = np.concatenate([np.empty(0), *(one.values[one.inside(window)] for one in found)])
        return np.compress(np.isfinite(values), values)


def _joint_rise(series: Sequence[_Series], window: Window) -> tuple[float, int, int] | None:
    """Return the sum of the rises, and the instants of the first and last sample.

    All series must share those instants, and a null or a fall says that bytes may be missing.
    """
    total, spans = 0.0, set()
    for one in series:
        values = one.values[inside := one.inside(window)]
        if values.size < 2 or not (values[1:] >= values[:-1]).all():
            return None
        total += float(values[-1] - values[0])
        spans.add((int(one.times_ns[inside.start]), int(one.times_ns[inside.stop - 1])))
    start_ns, end_ns = spans.pop()
    return (total, start_ns, end_ns) if start_ns < end_ns and not spans else None
