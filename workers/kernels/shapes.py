"""Decides how transfer.cu is compiled and launched for the ops of one launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from linkgauge.workers.protocol.ops import Transfer

BULK_STAGE_BYTES = 16 << 10

_VECTOR_BYTES = 16
_MAX_THREADS = 2**32 - 1
"""One launch on an AMD GPU can have at most so many threads."""
_MAX_BULK_STAGES = 12
_MAX_ENDS_IN_REGISTERS = 16
_MAX_BLOCKS_FOR_BULK = 24
_SHORT_UNROLL = {"copy": 1, "read": 8, "write": 2}
"""On an H200, a copy is 4% faster with one load for each of 256 threads than with two or four."""
_STATIC_SHARED_BYTES = 1 << 10


@dataclass(frozen=True)
class GpuLimits:
    sm_count: int
    wave_size: int
    shared_bytes: int
    architecture: str

    @staticmethod
    def of(properties: Mapping[str, Any], is_hip: bool) -> "GpuLimits":
        """Read the limits from what CuPy's `getDeviceProperties` returns."""
        if is_hip:
            architecture = properties["gcnArchName"].decode().partition(":")[0]
        else:
            architecture = f"sm_{properties['major']}{properties['minor']}"
        shared_bytes = properties["sharedMemPerBlock" if is_hip else "sharedMemPerBlockOptin"]
        sm_count, wave_size = properties["multiProcessorCount"], properties["warpSize"]
        return GpuLimits(sm_count, wave_size, shared_bytes, architecture)

    @property
    def has_bulk_copy(self) -> bool:
        return self.architecture.startswith("sm_") and int(self.architecture[3:]) >= 90

    @property
    def dynamic_shared_bytes(self) -> int:
        return self.shared_bytes - _STATIC_SHARED_BYTES


@dataclass(frozen=True, order=True)
class KernelForm:
    """A form is the instance of the kernel's template that one op runs."""

    sources: int
    destinations: int
    unroll: int
    bulk: bool


@dataclass(frozen=True)
class LaunchShape:
    options: tuple[str, ...]
    threads: int
    shared_bytes: int
    blocks: tuple[int, ...]
    """Each op gets its count of blocks, in order."""
    forms: tuple[int, ...]
    """Each op runs the form with its number, in order."""

    @staticmethod
    def of(ops: Sequence[Transfer], limits: GpuLimits) -> "LaunchShape":
        """The ops come from one test, so they differ only in their ends, sizes and blocks."""
        tuning, kernel = ops[0].tuning, ops[0].tuning.kernel
        if _takes_short_blocks(ops[0]):
            # The hardware hands short blocks out in address order, and balances the SMs.
            (op,) = ops
            threads = kernel.block_size or 256
            unroll = kernel.unroll or min(_SHORT_UNROLL[op.mode], 8 if len(op.sources) < 2 else 2)
            tiles = op.size_bytes // (threads * unroll * _VECTOR_BYTES)
            blocks = [max(1, min(tiles, _MAX_THREADS // threads))]
            forms = [KernelForm(len(op.sources), len(op.destinations), unroll, bulk=False)]
        else:
            # A read over PCIe takes three times as long, so it needs more loads in flight.
            is_far = all(len(op.sources) == 1 and not op.src.is_gpu for op in ops)
            is_far &= tuning.rate is None  # a pace needs registers of its own
            limit = 640 if kernel.single_stream else 768  # any more would spill registers
            threads = kernel.block_size or (limit if is_far and limits.wave_size == 32 else 512)
            blocks = [op.blocks or limits.sm_count for op in ops]
            forms = [_form(op, n, threads, limits) for op, n in zip(ops, blocks, strict=True)]
        distinct = sorted(set(forms))
        order = kernel.wave_order or "wuc"
        defines = {
            "FORMS": "".join(
                f"FORM({n},{form.sources},{form.destinations},{form.unroll},{form.bulk:d})"
                for n, form in enumerate(distinct)
            ),
            "THREADS": threads,
            "WAVE_SIZE": limits.wave_size,
            **{f"ORDER_{axis.upper()}": order.index(axis) for axis in "uwc"},
            "CONTIGUOUS": int(kernel.partition == "contiguous"),
            "SKEW": tuning.offset_bytes % 4,
            "SINGLE_STREAM": int(kernel.single_stream),
            "PACED": int(tuning.rate is not None),
        }
        shared_bytes = kernel.shared_bytes
        if any(form.bulk for form in forms):
            stages = min(_MAX_BULK_STAGES, limits.dynamic_shared_bytes // BULK_STAGE_BYTES)
            shared_bytes = max(shared_bytes, stages * BULK_STAGE_BYTES)
            if kernel.fills_sm:  # Every other block would need 1 KiB, which is then not left.
                shared_bytes = limits.dynamic_shared_bytes
            defines |= {
                "BULK_STAGE_BYTES": BULK_STAGE_BYTES,
                "BULK_STAGES": stages,
                "BULK_AHEAD": stages * 2 // 3,
            }
        options = tuple(f"-D{name}={value}" for name, value in defines.items())
        numbers = tuple(map(distinct.index, forms))
        return LaunchShape(options, threads, shared_bytes, tuple(blocks), numbers)


def _takes_short_blocks(op: Transfer) -> bool:
    kernel = op.tuning.kernel
    is_plain = not kernel.single_stream and kernel.method != "bulk" and not kernel.shared_bytes
    return op.blocks is None and op.tuning.sub_iterations == 1 and is_plain and not op.paced_s


def _form(op: Transfer, blocks: int, threads: int, limits: GpuLimits) -> KernelForm:
    kernel = op.tuning.kernel
    # 128 KiB in flight fills an SM's registers, so each block also gets an SM to itself.
    # A sum holds two sets of values, and a small op needs smaller tiles to use every block.
    unroll = (16 if threads <= 768 else 8) if len(op.sources) < 2 else 4
    unroll //= 2 if len(op.ends) > _MAX_ENDS_IN_REGISTERS else 1
    while unroll > 1 and threads * unroll * _VECTOR_BYTES * blocks > op.size_bytes:
        unroll = max(1, unroll // 4)
    bulk = kernel.method == "bulk" or (limits.has_bulk_copy and _gains_from_bulk(op, blocks))
    return KernelForm(len(op.sources), len(op.destinations), kernel.unroll or unroll, bulk)


def _gains_from_bulk(op: Transfer, blocks: int) -> bool:
    """Bulk copies gain only where a few SMs are the limit, and never over PCIe."""
    kernel = op.tuning.kernel
    return (
        not (kernel.method or kernel.block_size or kernel.unroll or kernel.wave_order)
        and op.sources == op.destinations == (op.device,)
        and not op.memories
        and not op.tuning.offset_bytes
        and blocks <= _MAX_BLOCKS_FOR_BULK
        and op.size_bytes >= blocks * _MAX_BULK_STAGES * BULK_STAGE_BYTES
    )
