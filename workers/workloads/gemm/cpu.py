"""Runs a GEMM on CPU threads, with NumPy's BLAS library."""

from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from linkgauge.workers.backends.base import Work
from linkgauge.workers.backends.cpu.backend import CpuBackend
from linkgauge.workers.lanes.threads import ThreadLane
from linkgauge.workers.protocol.ops import Gemm
from linkgauge.workers.workloads.tolerance import TOLERANCE, wrong_element

_CHECKED_LINES = 32
_thread_pools = cache(ThreadpoolController)


def prepare(op: Gemm, backend: CpuBackend, seed: int, resources: ExitStack) -> Work:
    dtype: Any = {"fp64": np.float64, "fp32": np.float32}[op.dtype]
    shapes = ((-1, op.m, op.k), (-1, op.k, op.n), (-1, op.m, op.n))
    a, b, c = (
        resources.enter_context(closing(backend.allocate(size))).data.view(dtype).reshape(shape)
        for (_, size), shape in zip(op.buffers, shapes, strict=True)
    )
    generator = np.random.default_rng(seed)
    for matrix in (a, b):
        generator.random(dtype=dtype, out=matrix)
        matrix *= 2
        matrix -= 1
    c.fill(np.nan)
    resources.enter_context(_thread_pools().limit(limits=op.threads, user_api="blas"))

    def verify() -> str | None:
        wrong, matrix = ~np.isfinite(c), generator.integers(op.batch)
        rows = generator.integers(op.m, size=_CHECKED_LINES)
        columns = generator.integers(op.n, size=_CHECKED_LINES)
        left, right = a[matrix][rows].astype(np.float64), b[matrix][:, columns].astype(np.float64)
        # einsum does not go through the BLAS library that is being checked.
        exact = np.einsum("ik,kj->ij", left, right)
        scale = np.abs(exact) + np.sqrt(np.einsum("ik,kj->ij", left**2, right**2))
        sample = np.ix_(rows, columns)
        wrong[matrix][sample] |= np.abs(c[matrix][sample] - exact) > TOLERANCE[op.dtype] * scale
        return wrong_element(op, *np.argwhere(wrong)[0].tolist()) if wrong.any() else None

    return Work(ThreadLane([partial(np.matmul, a, b, out=c)], backend.cpus), verify)
