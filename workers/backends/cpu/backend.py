"""Allocates the memory of one NUMA node, and runs transfers on its cores."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linkgauge.workers.backends.base import Buffer, Work, checksum_fault
from linkgauge.workers.backends.cpu.memory import HostBuffer, HostPool
from linkgauge.workers.host import numa
from linkgauge.workers.host.gpu import hip
from linkgauge.workers.host.threads import ThreadGroup
from linkgauge.workers.kernels.content import Content, checksum
from linkgauge.workers.lanes.pacing import PacedCall, piece_count, spin_until
from linkgauge.workers.lanes.threads import ThreadLane
from linkgauge.workers.protocol.inventory import NumaNode
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Transfer
from linkgauge.workers.protocol.tuning import MemoryKind

_CACHE_LINE_BYTES = 64
_SUM_CHUNK_BYTES = 1 << 20
_UNREAD = 0x9E3779B1
"""A share has this checksum until it has been read."""
_PIECE_S = 1e-3

_SHORT_BYTES = 16 << 10
"""A call this small keeps the GIL: getting it back takes longer than the copy itself."""

Bytes = NDArray[np.uint8]


def _libc(library: ctypes.CDLL) -> ctypes.CDLL:
    library.memmove.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    library.memset.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    return library


_RELEASING_GIL, _KEEPING_GIL = _libc(ctypes.CDLL(None)), _libc(ctypes.PyDLL(None))


class CpuBackend:
    def __init__(self, node: NumaNode, allowed_cpus: Sequence[int], place_memory: bool) -> None:
        self._node = node
        self._place_memory = place_memory
        self._pool = HostPool()
        self.cpus = node.cpus or allowed_cpus

    def allocate(
        self, size_bytes: int, shared: bool = False, kind: MemoryKind = "plain"
    ) -> HostBuffer:
        if kind in ("plain", "unpinned"):
            return self._pool.take(shared, size_bytes, partial(self._place, shared=shared))
        node = self._node.index if self._place_memory else None
        address = hip.runtime().allocate_host(size_bytes, kind, node)
        buffer = HostBuffer((ctypes.c_char * size_bytes).from_address(address))
        buffer.on_close = lambda _: hip.runtime().free_host(address)
        return self._touch_and_check(buffer) if self._place_memory else buffer

    def attach(self, handle: Any, size_bytes: int) -> HostBuffer:
        return self._pool.take(handle, size_bytes, partial(HostBuffer.attach, handle))

    def _place(self, size_bytes: int, shared: bool) -> HostBuffer:
        buffer = HostBuffer.allocate(size_bytes, shared)
        if not self._place_memory:
            return buffer
        if not numa.bind(buffer.address, size_bytes, self._node.index) and not self._node.cpus:
            buffer.close()
            raise WorkError(
                f"cannot place memory on NUMA node {self._node.index}: mbind is not permitted, "
                "and this rank has no core there"
            )
        return self._touch_and_check(buffer)

    def _touch_and_check(self, buffer: HostBuffer) -> HostBuffer:
        # Without a policy, a page lands on the node of the core that first writes to it.
        first_touch = ThreadGroup()
        first_touch.start(buffer.poison, self.cpus)
        first_touch.wait()
        if share := numa.share_elsewhere(buffer.address, buffer.size_bytes, self._node.index):
            buffer.close()
            raise WorkError(
                f"{100 * share:.3g}% of a buffer's pages are not on NUMA node {self._node.index}. "
                "The node may be short of free memory"
            )
        return buffer

    def transfer(
        self,
        op: Transfer,
        sources: Sequence[Buffer],
        destinations: Sequence[Buffer],
        content: Content,
        resources: ExitStack,
    ) -> Work:
        pieces = piece_count(op, _PIECE_S)
        spans = split(op.size_bytes, op.threads * pieces)
        sums = [_UNREAD] * len(spans)
        calls: list[Callable[[], object]] = []
        for number, span in enumerate(spans):
            if not destinations:
                calls.append(partial(_read, _views(sources, span), sums, number))
            elif len(sources) > 1:
                calls.append(partial(_sum, _views(sources, span), _views(destinations, span)))
            else:
                calls.append(_writer(sources, destinations, span, content.fill_byte))

        def verify_read() -> str | None:
            return checksum_fault(sum(sums) % 2**32, content.checksum(op.size_bytes))

        def poison_sums() -> None:
            sums[:] = [_UNREAD] * len(sums)

        repeats = op.tuning.sub_iterations
        if op.paced_s:
            shares = (calls[first : first + pieces] for first in range(0, len(calls), pieces))
            calls = [PacedCall(op, share, spin_until) for share in shares]
        elif repeats > 1:
            calls = [partial(_repeat, call, repeats) for call in calls]
        lane = ThreadLane(calls, self.cpus, is_short=op.size_bytes * repeats <= _SHORT_BYTES)
        return Work(lane) if destinations else Work(lane, verify_read, poison_sums)


def _views(buffers: Sequence[Buffer], span: slice) -> list[Bytes]:
    views = [buffer.data[span] for buffer in buffers if isinstance(buffer, HostBuffer)]
    assert len(views) == len(buffers), "the planner gives CPU threads only host memory"
    return views


def split(size_bytes: int, threads: int) -> list[slice]:
    """Split bytes into even shares that meet on cache lines, and leave out empty shares."""
    lines = -(-size_bytes // _CACHE_LINE_BYTES)
    edges = [lines * thread // threads * _CACHE_LINE_BYTES for thread in range(threads + 1)]
    return [slice(begin, min(end, size_bytes)) for begin, end in pairwise(edges) if begin < end]


def _writer(
    sources: Sequence[Buffer], destinations: Sequence[Buffer], span: slice, fill_byte: int
) -> Callable[[], object]:
    """Return a call that copies or fills a span through libc, which picks the CPU's best loop."""
    size_bytes = span.stop - span.start
    libc = _KEEPING_GIL if size_bytes <= _SHORT_BYTES else _RELEASING_GIL
    function = libc.memmove if sources else libc.memset
    origin = sources[0].address + span.start if sources else fill_byte
    calls = [
        partial(function, buffer.address + span.start, origin, size_bytes)
        for buffer in destinations
    ]
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def _repeat(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        call()


def _read(inputs: Sequence[Bytes], sums: list[int], number: int) -> None:
    sums[number] = sum(map(checksum, inputs))


def _sum(inputs: Sequence[Bytes], outputs: Sequence[Bytes]) -> None:
    """Add in chunks, so that partial sums stay in cache and memory sees each buffer once."""
    for begin in range(0, inputs[0].size, _SUM_CHUNK_BYTES):
        span = slice(begin, begin + _SUM_CHUNK_BYTES)
        first, second, *rest = (data[span].view(np.float32) for data in inputs)
        total = np.add(first, second, out=outputs[0][span].view(np.float32))
        for addend in rest:
            total += addend
        for output in outputs[1:]:
            output[span] = outputs[0][span]
