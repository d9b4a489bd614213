"""Reads InfiniBand, RoCE and EFA ports from sysfs. RDMA bypasses the interfaces' counters."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from linkgauge.workers.counters.base import CounterSelection, Probe, Unavailable
from linkgauge.workers.counters.totals import ResettableCounters
from linkgauge.workers.host import ethtool, rdma
from linkgauge.workers.host.topology import ROOT
from linkgauge.workers.protocol.messages import SeriesKey

# Each read of a file is a request to the adapter's firmware.
_DATA_HZ, _RETRIES_HZ, _ERRORS_HZ = 20.0, 10.0, 2.0
_WORD_BYTES = 4
_NARROW_BITS = 16
"""Only counters of errors are this narrow, and no rate of bytes is worked out from them."""
_ERROR_BITS = {
    "symbol_error": 16,
    "port_rcv_errors": 16,
    "port_xmit_discards": 16,
    "link_error_recovery": 8,
    "link_downed": 8,
}
_EFA_ERRORS = ("rx_drops", "rdma_read_wr_err", "rdma_write_wr_err")
_RETRY_FAILURES = ("req_transport_retries_exceeded", "max_retry_exceeded", "retry_exceeded_err")
_METRICS = (
    ("ib_tx_bytes", "counters", {"port_xmit_data": 32}, _WORD_BYTES, _DATA_HZ),
    ("ib_rx_bytes", "counters", {"port_rcv_data": 32}, _WORD_BYTES, _DATA_HZ),
    ("ib_tx_wait", "counters", {"port_xmit_wait": 32}, 1, _ERRORS_HZ),
    ("ib_errors", "counters", _ERROR_BITS, 1, _ERRORS_HZ),
    ("ib_drops", "counters", {"port_xmit_discards": 16}, 1, _ERRORS_HZ),
    ("ib_link_downs", "counters", {"link_downed": 8}, 1, _ERRORS_HZ),
    # Retries say which partner is at fault only if their step is known, so they are read often.
    ("ib_retries", "hw_counters", dict.fromkeys(rdma.RETRY_COUNTERS, 64), 1, _RETRIES_HZ),
    ("ib_retry_failures", "hw_counters", dict.fromkeys(_RETRY_FAILURES, 64), 1, _ERRORS_HZ),
    ("ib_ecn_marks", "hw_counters", {"np_ecn_marked_roce_packets": 64}, 1, _ERRORS_HZ),
    ("ib_cnps_sent", "hw_counters", {"np_cnp_sent": 64}, 1, _ERRORS_HZ),
    ("ib_cnps_handled", "hw_counters", {"rp_cnp_handled": 64}, 1, _ERRORS_HZ),
    # A driver that handles no management datagrams has only its own counters.
    ("ib_tx_bytes", "hw_counters", {"tx_bytes": 64}, 1, _DATA_HZ),
    ("ib_rx_bytes", "hw_counters", {"rx_bytes": 64}, 1, _DATA_HZ),
    ("ib_errors", "hw_counters", dict.fromkeys(_EFA_ERRORS, 64), 1, _ERRORS_HZ),
    ("ib_drops", "hw_counters", {"rx_drops": 64}, 1, _ERRORS_HZ),
)
"""Each line sums files, given with their least width in bits. A metric's first line wins."""
_PAUSES = re.compile(r"([rt])x_((global|prio\d)_pause|(pause|pfc)_frames)")
"""mlx5 and bnxt count the pause frames of a whole link, and those of PFC, under these names."""
_PAUSES_HZ = 1.0


def probes(wanted: CounterSelection) -> Iterator[Probe]:
    if "net" not in wanted.groups:
        return
    if not (ports := rdma.ports(ROOT)):
        raise Unavailable("no RDMA port was found: if there is one, load its driver")
    if not (active := [port for port in ports if port.is_active]):
        raise Unavailable("no RDMA port is active: see `linkgauge doctor`")
    if not (found := [probe for port in active for probe in _port_probes(port)]):
        raise Unavailable(f"the driver of {active[0].device} gives no port counters that are known")
    yield from found


def _port_probes(port: rdma.RdmaPort) -> Iterator[Probe]:
    found = set()
    for metric, folder, widths, scale, hertz in _METRICS:
        if (
            metric not in found
            and (total := _CounterSum(port.folder / folder, widths, scale)).files
        ):
            found.add(metric)
            yield Probe([SeriesKey(metric, link=f"{port.device}:{port.number}")], total.read, hertz)
    interfaces = sorted(port.adapter.glob("device/net/*")) if port.link_layer == "Ethernet" else []
    # An adapter's interfaces cannot be told apart by port, so one with several gives no series.
    if len(interfaces) == 1 and not math.isnan(_pauses(name := interfaces[0].name)[0]):
        series = [SeriesKey(f"net_pauses_{way}", link=name) for way in ("sent", "received")]
        yield Probe(series, ResettableCounters(partial(_pauses, name)).read, _PAUSES_HZ)


def _pauses(interface: str) -> Sequence[float]:
    counts: dict[str, list[int]] = {"t": [], "r": []}
    for name, count in ethtool.statistics(interface).items():
        if found := _PAUSES.fullmatch(name):
            counts[found[1]].append(count)
    return [sum(own) if own else math.nan for own in counts.values()]


class _CounterSum:
    """The sum is null while one of its counters is full, since they stop and do not wrap.

    A bad link can fill a narrow counter between two reads, so the read that finds it so counts.
    """

    def __init__(self, folder: Path, widths: Mapping[str, int], scale: int) -> None:
        self._scale = scale
        self._counts = ResettableCounters(self._read_files)
        self.files: list[tuple[int, int]] = []
        self._last: dict[int, int] = {}
        for name, bits in widths.items():
            with suppress(OSError, ValueError):  # some drivers write "N/A (no PMA)"
                int((folder / name).read_bytes())
                self.files.append((os.open(folder / name, os.O_RDONLY), 2**bits - 1))

    def read(self) -> Sequence[float]:
        return [sum(self._counts.read()) * self._scale]

    def _read_files(self) -> Sequence[float]:
        return [self._read_file(file, full) for file, full in self.files]

    def _read_file(self, file: int, full: int) -> float:
        count = int(os.pread(file, 32, 0))
        has_just_filled = self._last.get(file, full) < count == full < 2**_NARROW_BITS
        self._last[file] = count
        return math.nan if count in (full, 2**64 - 1) and not has_just_filled else count
