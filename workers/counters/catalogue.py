"""Every metric: its group, unit, kind and meaning."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    group: str
    unit: str
    kind: Literal["gauge", "cumulative"]
    meaning: str


GROUPS = ("busy", "temp", "power", "mem_usage", "clocks", "pcie", "xgmi", "nvlink", "net")

METRICS = {
    "gpu_busy": Metric("busy", "%", "gauge", "Share of recent time in which a kernel ran"),
    "gpu_memory_busy": Metric("busy", "%", "gauge", "Share of recent time with memory traffic"),
    "cpu_busy": Metric("busy", "%", "gauge", "Load of all the host's cores since the last sample"),
    "gpu_temperature": Metric("temp", "degC", "gauge", "Temperature of the die"),
    "gpu_power": Metric("power", "W", "gauge", "Power that the board draws"),
    "gpu_memory_used": Metric("mem_usage", "B", "gauge", "GPU memory in use"),
    "host_memory_used": Metric("mem_usage", "B", "gauge", "Host memory that is not available"),
    "sm_clock": Metric("clocks", "Hz", "gauge", "Clock of the SMs"),
    "memory_clock": Metric("clocks", "Hz", "gauge", "Clock of the GPU's memory"),
    "throttled": Metric("clocks", "1", "gauge", "1 while power or heat holds the clock down"),
    "pcie_width": Metric("pcie", "1", "gauge", "PCIe lanes in use"),
    "pcie_generation": Metric("pcie", "1", "gauge", "PCIe generation in use"),
    "pcie_replays": Metric("pcie", "1", "cumulative", "PCIe packets that were sent again"),
    "nvlink_tx_bytes": Metric("nvlink", "B", "cumulative", "Payload sent over all NVLinks"),
    "nvlink_rx_bytes": Metric("nvlink", "B", "cumulative", "Payload received over all NVLinks"),
    "net_tx_bytes": Metric("net", "B", "cumulative", "Bytes sent on the interface in `link`"),
    "net_rx_bytes": Metric("net", "B", "cumulative", "Bytes received on the interface in `link`"),
}
