"""`gemm_interference`: what traffic and a GEMM cost each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, get_args

from pydantic import Field, InstanceOf, SerializeAsAny

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Misfit, Params, Step, Traffic
from linkgauge.orchestrator.plan import fields
from linkgauge.orchestrator.plan.fields import Model, between, one_of
from linkgauge.workers.ops import Dtype, Gemm, Op, Transfer

_DEFAULT_DURATION_S = 0.5
_DEFAULT_BLOCKS_PER_GPU = 16
"""About what a collective library takes. Kernels that fill the GPU would only take turns."""

_Dimension = Annotated[int, between(1, 2**31 - 1)]


class GemmShape(Model):
    m: _Dimension | None = None
    n: _Dimension | None = None
    k: _Dimension | None = None
    dtype: Annotated[Dtype, one_of(*get_args(Dtype))] | None = None
    threads: fields.Threads = 1


class GemmInterference(Params):
    """For each step of the traffic: the GEMM alone, the traffic alone, and each under the other."""

    # A GPU slows down as it reaches its power cap, so a cold baseline would invent a slowdown.
    settle: fields.Seconds = 1.0
    gemm: GemmShape = Field(default_factory=GemmShape)
    traffic: SerializeAsAny[InstanceOf[Traffic]]

    def with_nested(self) -> tuple[Params, ...]:
        return (self, self.traffic)

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> "GemmInterference":
        timing = {key: getattr(self, key) for key in Params.model_fields if key != "expect"}
        if not self.iterations and not self.duration:
            timing["duration"] = _DEFAULT_DURATION_S
        own = self.traffic.model_fields_set
        if own & {"iterations", "duration"}:
            own = own | {"iterations", "duration"}
        traffic = self.traffic.model_copy(update={k: v for k, v in timing.items() if k not in own})
        traffic = traffic.resolved(cluster, auto_size_bytes)
        return self.model_copy(update={**timing, "traffic": traffic})

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        try:
            for step in self.traffic.steps(cluster):
                if any(isinstance(op, Transfer) and op.tuning.kernel.search for op in step.ops):
                    message = "blocks: best would differ between conditions. Sweep a list instead."
                    raise Misfit(("blocks",), message)
                traffic = _leave_room(step.ops)
                gemms = self._gemms(traffic)
                yield self.step(gemms, "alone")
                yield replace(self.traffic.step(traffic, "alone"), refusals=step.refusals)
                later = {len(gemms) + index: why for index, why in step.refusals.items()}
                under_traffic = self.step([*gemms, *_in_background(traffic)], "concurrent")
                yield replace(under_traffic, refusals=later)
                under_gemm = self.traffic.step([*traffic, *_in_background(gemms)], "concurrent")
                yield replace(under_gemm, refusals=step.refusals)
        except Misfit as misfit:
            raise Misfit(("traffic", *misfit.path), str(misfit)) from None

    def _gemms(self, traffic: Sequence[Op]) -> list[Gemm]:
        """One on every GPU that the traffic touches; without GPUs, one for each host device."""
        devices = sorted({device for op in traffic for device in op.devices})
        gpus = [device for device in devices if device.is_gpu]
        shape = self.gemm
        side = shape.m or shape.n or shape.k or (8192 if gpus else 1024)
        sides = (shape.m or side, shape.n or side, shape.k or side)
        dtype = shape.dtype or ("fp16" if gpus else "fp32")
        return [Gemm(device, *sides, dtype, shape.threads) for device in gpus or devices]


def _leave_room(ops: Sequence[Op]) -> list[Op]:
    def is_unbounded(op: Op) -> bool:
        return isinstance(op, Transfer) and op.executor == "kernel" and op.blocks is None

    kernels = Counter(op.device for op in ops if is_unbounded(op))
    return [
        replace(op, blocks=max(1, _DEFAULT_BLOCKS_PER_GPU // kernels[op.device]))
        if isinstance(op, Transfer) and is_unbounded(op)
        else op
        for op in ops
    ]


def _in_background(ops: Sequence[Op]) -> list[Op]:
    return [replace(op, background=True) for op in ops]
