"""The CPU back end: one NUMA node's memory and cores."""

import ctypes
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from linkgauge.workers.backends.base import (
    GEMM_TOLERANCE,
    Buffer,
    Work,
    checksum_fault,
    gemm_fault,
)
from linkgauge.workers.backends.cpu.memory import HostBuffer
from linkgauge.workers.content import Content, checksum
from linkgauge.workers.inventory import NumaNode
from linkgauge.workers.lanes.threads import POOL, ThreadLane
from linkgauge.workers.ops import Gemm, Transfer
from linkgauge.workers.serving import WorkError

_CACHE_LINE_BYTES = 64
_SUM_CHUNK_BYTES = 1 << 20
_CHECKED_LINES = 32

Bytes = NDArray[np.uint8]


class CpuBackend:
    def __init__(self, node: NumaNode, allowed_cpus: Sequence[int], place_memory: bool) -> None:
        self._node = node
        self._place_memory = place_memory
        self.cpus = node.cpus or allowed_cpus

    def allocate(self, size_bytes: int, shared: bool = False) -> HostBuffer:
        buffer = HostBuffer.allocate(size_bytes, shared)
        if self._place_memory and not buffer.bind(self._node.index):
            if not self._node.cpus:
                raise WorkError(
                    f"cannot place memory on NUMA node {self._node.index}: mbind is not permitted, "
                    "and this rank has no core there"
                )
            POOL.submit(self._touch, buffer).result()
        return buffer

    def attach(self, handle: Any, size_bytes: int) -> HostBuffer:
        return HostBuffer.attach(handle, size_bytes)

    def transfer(
        self,
        op: Transfer,
        sources: Sequence[Buffer],
        destinations: Sequence[Buffer],
        content: Content,
        resources: ExitStack,
    ) -> Work:
        spans = _split(op.size_bytes, op.threads)
        sums = [0] * len(spans)
        calls: list[Callable[[], object]] = []
        for thread, span in enumerate(spans):
            inputs = [_bytes(buffer)[span] for buffer in sources]
            outputs = [_bytes(buffer)[span] for buffer in destinations]
            if not outputs:
                calls.append(partial(_read, inputs, sums, thread))
            elif len(inputs) > 1:
                calls.append(partial(_sum, inputs, outputs))
            else:
                calls.append(_writer(inputs, outputs, content.fill_byte))

        def verify_read() -> str | None:
            return checksum_fault(sum(sums) % 2**32, content.checksum(op.size_bytes))

        return Work(ThreadLane(calls, self.cpus), None if destinations else verify_read)

    def gemm(self, op: Gemm, seed: int, resources: ExitStack) -> Work:
        dtype: Any = {"fp64": np.float64, "fp32": np.float32}[op.dtype]
        a, b, c = (
            resources.enter_context(closing(self.allocate(size))).data.view(dtype).reshape(shape)
            for (_, size), shape in zip(
                op.buffers, ((op.m, op.k), (op.k, op.n), (op.m, op.n)), strict=True
            )
        )
        generator = np.random.default_rng(seed)
        for matrix in (a, b):
            generator.random(dtype=dtype, out=matrix)
            matrix *= 2
            matrix -= 1
        c.fill(np.nan)
        resources.enter_context(_blas().limit(limits=op.threads, user_api="blas"))

        def verify() -> str | None:
            wrong = ~np.isfinite(c)
            rows = generator.integers(op.m, size=_CHECKED_LINES)
            columns = generator.integers(op.n, size=_CHECKED_LINES)
            left, right = a[rows].astype(np.float64), b[:, columns].astype(np.float64)
            # einsum does not go through the BLAS library that is being checked.
            exact = np.einsum("ik,kj->ij", left, right)
            scale = np.abs(exact) + np.sqrt(np.einsum("ik,kj->ij", left**2, right**2))
            sample = np.ix_(rows, columns)
            wrong[sample] |= np.abs(c[sample] - exact) > GEMM_TOLERANCE[op.dtype] * scale
            return gemm_fault(op, *divmod(int(wrong.argmax()), op.n)) if wrong.any() else None

        return Work(ThreadLane([partial(np.matmul, a, b, out=c)], self.cpus), verify)

    def _touch(self, buffer: HostBuffer) -> None:
        """A page lands on the node of the core that first writes to it."""
        os.sched_setaffinity(0, self._node.cpus)
        buffer.poison()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _bytes(buffer: Buffer) -> Bytes:
    assert isinstance(buffer, HostBuffer), "the planner gives CPU threads only host memory"
    return buffer.data


def _split(size_bytes: int, threads: int) -> list[slice]:
    """Even shares that meet on cache lines. A thread with nothing to do gets none."""
    lines = -(-size_bytes // _CACHE_LINE_BYTES)
    edges = [lines * thread // threads * _CACHE_LINE_BYTES for thread in range(threads + 1)]
    return [slice(begin, end) for begin, end in pairwise(edges) if begin < end]


def _writer(
    inputs: Sequence[Bytes], outputs: Sequence[Bytes], fill_byte: int
) -> Callable[[], None]:
    """libc picks the best loop for the CPU, and ctypes releases the GIL around it."""
    if inputs:
        calls = [
            partial(ctypes.memmove, output.ctypes.data, inputs[0].ctypes.data, output.size)
            for output in outputs
        ]
    else:
        calls = [
            partial(ctypes.memset, output.ctypes.data, fill_byte, output.size) for output in outputs
        ]

    def write() -> None:
        for call in calls:
            call()

    return write


def _read(inputs: Sequence[Bytes], sums: list[int], thread: int) -> None:
    sums[thread] = sum(map(checksum, inputs))


def _sum(inputs: Sequence[Bytes], outputs: Sequence[Bytes]) -> None:
    """In chunks, so that partial sums stay in cache and memory sees each buffer once."""
    for begin in range(0, inputs[0].size, _SUM_CHUNK_BYTES):
        span = slice(begin, begin + _SUM_CHUNK_BYTES)
        first, second, *rest = (data[span].view(np.float32) for data in inputs)
        total = np.add(first, second, out=outputs[0][span].view(np.float32))
        for addend in rest:
            total += addend
        for output in outputs[1:]:
            output[span] = outputs[0][span]
