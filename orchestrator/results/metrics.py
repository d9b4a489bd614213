"""An op is judged, compared and shown by one metric, which is defined here."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from linkgauge.orchestrator.model.units import format_number, format_rate, format_seconds


@dataclass(frozen=True)
class Metric:
    name: str
    column: str
    unit: str
    lower_is_better: bool = False

    def speed(self, value: float) -> float:
        """Turn a value into a speed, of which more is better, or a speed back into a value."""
        return 1 / value if self.lower_is_better else value

    def format(self, value: float, on_network: bool = False) -> str:
        """Write a value for people, in the unit that suits its size."""
        if self.unit == "GB/s":
            return format_rate(value, with_bits=on_network)
        if self.unit == "s":
            return format_seconds(value)
        if self.unit == "TFLOP/s" and 0 < value < 1:
            return f"{format_number(value * 1e3)} GFLOP/s"
        return f"{format_number(value)} {self.unit}".strip()


BANDWIDTH = Metric("bandwidth", "gb_per_s", "GB/s")
LATENCY = Metric("latency", "seconds", "s", lower_is_better=True)
GEMM_RATE = Metric("gemm_rate", "tflop_per_s", "TFLOP/s")
BUS_BANDWIDTH = Metric("bus_bandwidth", "bus_gb_per_s", "GB/s")
SLOWDOWN = Metric("slowdown", "slowdown", "x", lower_is_better=True)
MEAN_SLOWDOWN = Metric("mean_slowdown", "mean_slowdown", "", lower_is_better=True)

OF_OPS = (BANDWIDTH, LATENCY, GEMM_RATE)
_OTHER_THAN_BANDWIDTH = {
    **dict.fromkeys(("pingpong", "chase", "workload"), LATENCY),
    **dict.fromkeys(("gemm", "attention"), GEMM_RATE),
}
COMPUTATIONS = ("gemm", "attention", "workload")
"""Ops of these kinds move nothing between devices."""
OP_TYPE = pl.Enum(["transfer", "collective", *_OTHER_THAN_BANDWIDTH])
"""The column `op` takes less memory as this, and unlike a Categorical it fits every file."""


def metric_of(op: str) -> Metric:
    """Return the metric for a value of the column `op`."""
    return _OTHER_THAN_BANDWIDTH.get(op, BANDWIDTH)


def speed_by(metric: Metric) -> pl.Expr:
    """Return the expression for a row's speed by a metric. It is null without a positive value."""
    value = pl.col(metric.column)
    return pl.when(value > 0).then(1 / value if metric.lower_is_better else value)


def by_metric(value: Callable[[Metric], pl.Expr]) -> pl.Expr:
    """Return the expression that takes, in each row, the value for the metric of its op."""
    chosen = value(BANDWIDTH)
    for op, metric in _OTHER_THAN_BANDWIDTH.items():
        chosen = pl.when(pl.col("op") == op).then(value(metric)).otherwise(chosen)
    return chosen


VALUE = by_metric(lambda metric: pl.col(metric.column)).alias("value")
"""This is a row's value by the metric of its op."""
SPEED = by_metric(speed_by).alias("speed")
"""This is a row's speed by the metric of its op, so that the slowest row has the least."""
