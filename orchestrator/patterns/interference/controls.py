"""`explain` runs the controls that split a slowdown by its causes. docs/contention.md has why."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.patterns.base import Measure, Row
from linkgauge.orchestrator.patterns.interference.sides import Sides, marked
from linkgauge.workers.protocol.ops import TRANSPORTS, Device, Op, Transfer
from linkgauge.workers.protocol.tuning import KernelTuning, Tuning

STEPS_OF_A_REPEAT = 3
PARTITION_GRANULE = 8
"""Every GPU that can set SMs apart can do so in multiples of this."""

_LIKE_NCCL = KernelTuning(block_size=512, unroll=16, method="loads")
"""A block of this shape takes about as much of an SM as one of NCCL's."""
_MIN_SLOWDOWN_FOR_PILOT = 1.05


@dataclass(frozen=True)
class _Measured:
    """This is what the study has shown of one op of the traffic."""

    row: Row
    alone_s: float
    beside_s: float

    @property
    def sms(self) -> int:
        if self.row["executor"] != "kernel":
            return 0
        return int(self.row["blocks"] or self.row["channels"] or 0)

    @property
    def is_on_a_network(self) -> bool:
        return self.row["path"] in TRANSPORTS


def explain(sides: Sides, repeats: int, rows: Sequence[Row], measure: Measure) -> None:
    """Run the workload beside traffic that only holds its SMs, and beside traffic set apart."""
    if not (ops := _measured(rows)):
        return
    held = _held(sides, ops, _hold_times_s(sides, ops, measure))
    steps = [held.beside("workload", "held")]
    # Nothing can stand in for the cores that a network takes, so on CPUs its causes stay mixed.
    if sides.workload.ops[0].device.is_gpu or not any(op.is_on_a_network for op in ops.values()):
        apart = _partition(sides, ops)
        steps += [
            replace(held, traffic_sms=apart).beside("workload", "held_apart"),
            replace(_at_same_rates(sides, ops), traffic_sms=apart).beside(
                "workload", "moving_apart"
            ),
        ]
    for repeat in range(repeats):
        for step in steps[:: -1 if repeat % 2 else 1]:
            measure(marked(step, repeat=repeat))


def _measured(rows: Sequence[Row]) -> dict[int, _Measured]:
    good = (row for row in rows if (row["role"], row["status"]) == ("traffic", "ok"))
    found = {}
    for index, own in grouped(good, lambda row: row["op_index"]).items():
        times_s = [
            [row["mean_seconds"] for row in own if row["condition"] == condition]
            for condition in ("alone", "concurrent")
        ]
        if all(times_s):
            found[index] = _Measured(own[0], *map(fmean, times_s))
    return found


def _hold_times_s(sides: Sides, ops: Mapping[int, _Measured], measure: Measure) -> dict[int, float]:
    """Work out how long each op keeps its SMs beside the workload, apart from waiting for them.

    Between two launches the workload takes the SMs back, so the length of a launch matters.
    """
    times_s = {index: op.alone_s for index, op in ops.items()}
    if all(op.beside_s < _MIN_SLOWDOWN_FOR_PILOT * op.alone_s for op in ops.values()):
        return times_s
    holders = [n for n, op in ops.items() if _holder(sides.traffic.ops[n], op, op.alone_s)]
    pilot = _held(sides, ops, times_s).beside("traffic", "pilot")
    for index, row in zip(sorted(holders), measure(pilot) if holders else (), strict=True):
        if row["status"] == "ok":
            waited_s = max(0.0, row["mean_seconds"] - ops[index].alone_s)
            times_s[index] = max(ops[index].alone_s, ops[index].beside_s - waited_s)
    return times_s


def _held(sides: Sides, ops: Mapping[int, _Measured], times_s: Mapping[int, float]) -> Sides:
    return sides.with_traffic(lambda n, op: _holder(op, ops[n], times_s[n]) if n in ops else None)


def _holder(op: Op, measured: _Measured, hold_s: float) -> Transfer | None:
    """Return an op that takes the same SMs or cores, and moves nothing."""
    if isinstance(op, Transfer) and not measured.is_on_a_network:
        return replace(op, tuning=replace(op.tuning, rate=0.0, hold_s=hold_s))
    if not measured.sms:
        return None
    gpu, tuning = (op.device,), Tuning(kernel=_LIKE_NCCL, rate=0.0, hold_s=hold_s)
    return Transfer(gpu, "kernel", op.device, gpu, 1 << 20, measured.sms, tuning=tuning)


def _at_same_rates(sides: Sides, ops: Mapping[int, _Measured]) -> Sides:
    """On SMs of its own a transfer would be faster, so it is paced to the rate that it had."""

    def paced(index: int, op: Op) -> Op | None:
        if not isinstance(op, Transfer) or index not in ops or ops[index].is_on_a_network:
            return op if index in ops else None
        if op.only_holds or op.executor != "kernel":
            return op
        return replace(op, tuning=replace(op.tuning, rate=op.size_bytes / ops[index].beside_s))

    return sides.with_traffic(paced)


def _partition(sides: Sides, ops: Mapping[int, _Measured]) -> int | None:
    """Return enough SMs for the traffic of any GPU, or None unless GPUs run all of it."""
    if sides.traffic_sms or any(op.row["executor"] == "cpu" for op in ops.values()):
        return sides.traffic_sms
    sms: Counter[Device] = Counter()
    for index, op in ops.items():
        sms[sides.traffic.ops[index].device] += op.sms
    return -(-max(1, *sms.values()) // PARTITION_GRANULE) * PARTITION_GRANULE
