"""Every metric: its group, unit, kind and meaning."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["gauge", "cumulative", "rate"]


@dataclass(frozen=True)
class Metric:
    group: str | None
    """None for one that comes whatever is asked for."""
    unit: str
    kind: Kind
    meaning: str


GROUPS = ("busy", "temp", "power", "mem_usage", "clocks", "pcie", "xgmi", "nvlink", "net", "l2")
DEFAULT_GROUPS = GROUPS[:-1]
"""`l2` needs a privilege, and repeats steps."""

_TABLE: dict[str | None, dict[str, tuple[str, Kind, str]]] = {
    "busy": {
        "gpu_busy": ("%", "gauge", "Share of recent time in which a kernel ran"),
        "gpu_memory_busy": ("%", "gauge", "Share of recent time with memory traffic"),
        "gpu_copy_busy": ("%", "gauge", "Share of recent time in which the copy engines ran"),
        "cpu_busy": ("%", "gauge", "Load of all the host's cores since the last sample"),
    },
    "temp": {
        "gpu_temperature": ("degC", "gauge", "Temperature of the die"),
        "gpu_memory_temperature": ("degC", "gauge", "Temperature of the GPU's memory"),
    },
    "power": {"gpu_power": ("W", "gauge", "Power that the board draws")},
    "mem_usage": {
        "gpu_memory_used": ("B", "gauge", "GPU memory in use"),
        "gpu_memory_read_bytes": (
            "B",
            "cumulative",
            "Read from the GPU's memory, by its driver's count",
        ),
        "gpu_memory_write_bytes": ("B", "cumulative", "Written to it, likewise"),
        "host_memory_used": ("B", "gauge", "Host memory that is not available"),
    },
    "clocks": {
        "sm_clock": ("Hz", "gauge", "Clock of the SMs or CUs"),
        "memory_clock": ("Hz", "gauge", "Clock of the GPU's memory"),
        "throttled": ("1", "gauge", "1 while power or heat holds the clock down"),
        "throttle_reasons": ("1", "gauge", "The vendor's bit mask of what limits the clock"),
    },
    "pcie": {
        "pcie_width": ("1", "gauge", "PCIe lanes in use"),
        "pcie_speed": ("T/s", "gauge", "Transfers a second on each PCIe lane"),
        "pcie_replays": ("1", "cumulative", "PCIe packets that were sent again"),
        "pcie_tx_bytes": ("B", "cumulative", "Sent by the GPU over PCIe, with protocol"),
        "pcie_rx_bytes": ("B", "cumulative", "Received by the GPU over PCIe, with protocol"),
        "pcie_bandwidth_inst": (
            "raw",
            "rate",
            "AMD's present PCIe bandwidth, unscaled: its sources say GB/s, MB/s and Mb/s",
        ),
        "pcie_bandwidth_acc": (
            "raw",
            "cumulative",
            "AMD's accumulated PCIe bandwidth, unscaled: its sources say GB/s and MB",
        ),
    },
    "xgmi": {
        "xgmi_width": (
            "raw",
            "gauge",
            "XGMI width, unscaled: AMD's sources say lanes, GB/s and links",
        ),
        "xgmi_speed": (
            "raw",
            "gauge",
            "XGMI speed, unscaled: AMD's sources say Gb/s a lane, GB/s and GT/s",
        ),
        "xgmi_read_bytes": ("B", "cumulative", "Read over the XGMI link in `link`"),
        "xgmi_write_bytes": ("B", "cumulative", "Written over the XGMI link in `link`"),
        "fabric_tx_bytes": (
            "B",
            "cumulative",
            "Sent on Intel's fabric port in `link`, with protocol",
        ),
        "fabric_rx_bytes": ("B", "cumulative", "Received on it, with protocol"),
    },
    "nvlink": {
        "nvlink_tx_bytes": ("B", "cumulative", "Payload sent over the NVLink in `link`"),
        "nvlink_rx_bytes": ("B", "cumulative", "Payload received over it"),
        "nvlink_replay_errors": ("1", "cumulative", "Its replays"),
        "nvlink_recovery_errors": ("1", "cumulative", "Its recoveries"),
        "nvlink_crc_errors": ("1", "cumulative", "Its CRC errors"),
    },
    "net": {
        "net_tx_bytes": ("B", "cumulative", "Sent on the interface in `link`"),
        "net_rx_bytes": ("B", "cumulative", "Received on it"),
        "net_errors": ("1", "cumulative", "Its errors, both ways"),
        "ib_tx_bytes": ("B", "cumulative", "Sent on the InfiniBand or RoCE port in `link`"),
        "ib_rx_bytes": ("B", "cumulative", "Received on it"),
        "ib_tx_wait": ("1", "cumulative", "Ticks in which it had data and could not send"),
        "ib_errors": (
            "1",
            "cumulative",
            "Its symbol and receive errors, discards, recoveries and downs",
        ),
    },
    "l2": {
        "l2_sectors": ("1", "cumulative", "32-byte sectors that L2 was asked for"),
        "l2_hit_rate": ("%", "gauge", "Share of those that hit"),
        "l2_gpc_read_sectors": ("1", "cumulative", "Those read by the SMs"),
        "l2_gpc_write_sectors": ("1", "cumulative", "Those written by the SMs"),
        "l2_fbp_read_sectors": ("1", "cumulative", "Those read by the other L2 partition"),
        "l2_fbp_write_sectors": ("1", "cumulative", "Those written by the other L2 partition"),
        "l2_hub_read_sectors": (
            "1",
            "cumulative",
            "Those read by copy engines, the host and peers",
        ),
        "l2_hub_write_sectors": (
            "1",
            "cumulative",
            "Those written by copy engines, the host and peers",
        ),
        "dram_read_bytes": ("B", "cumulative", "Read from the GPU's DRAM"),
        "dram_write_bytes": ("B", "cumulative", "Written to it"),
        "pm_pcie_rx_bytes": ("B", "cumulative", "Received over PCIe, by the profiler's count"),
        "pm_pcie_tx_bytes": ("B", "cumulative", "Sent over PCIe, likewise"),
        "pm_nvlink_rx_bytes": ("B", "cumulative", "Received over all NVLinks, likewise"),
        "pm_nvlink_tx_bytes": ("B", "cumulative", "Sent over all NVLinks, likewise"),
    },
    None: {"sample_gap": ("s", "gauge", "Time up to this sample in which its source gave none")},
}

METRICS = {
    name: Metric(group, *entry)
    for group, entries in _TABLE.items()
    for name, entry in entries.items()
}
