"""GPU kernel sources, and the shapes that they are compiled for. Needs no GPU library."""

import re
from dataclasses import dataclass
from importlib.resources import files

from linkgauge.workers.ops import Dtype, Transfer

MAX_ENDS = 16

GEMM_ELEMENTS: dict[Dtype, str] = {
    "fp64": "Fp64",
    "fp32": "Fp32",
    "tf32": "Fp32",
    "fp16": "Fp16",
    "bf16": "Bf16",
}

_VECTOR_BYTES = 16
_MAX_GRID = 1 << 30


def source(name: str) -> str:
    """A kernel file with its includes in place, so that the compiler needs no search path."""
    text = files(__name__).joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)


@dataclass(frozen=True)
class Shape:
    """How transfer.cu is compiled and launched for one op."""

    sources: int
    destinations: int
    threads: int
    unroll: int
    blocks: int

    @staticmethod
    def of(op: Transfer, sm_count: int) -> "Shape":
        ends = (len(op.sources), len(op.destinations))
        if op.blocks is None and op.mode == "copy":
            # Many short blocks: the hardware hands them out in address order and balances the SMs.
            tiles = op.size_bytes // (256 * 2 * _VECTOR_BYTES)
            return Shape(*ends, threads=256, unroll=2, blocks=max(1, min(tiles, _MAX_GRID)))
        # 128 KiB in flight fills an SM's registers, so each block also gets an SM to itself.
        # A sum holds two sets of values, and a small op needs smaller tiles to use every block.
        blocks = op.blocks or sm_count
        unroll = 16 if len(op.sources) < 2 else 4
        while unroll > 1 and 512 * unroll * _VECTOR_BYTES * blocks > op.size_bytes:
            unroll //= 4
        return Shape(*ends, threads=512, unroll=unroll, blocks=blocks)

    @property
    def options(self) -> tuple[str, ...]:
        return (
            f"-DSOURCES={self.sources}",
            f"-DDESTINATIONS={self.destinations}",
            f"-DTHREADS={self.threads}",
            f"-DUNROLL={self.unroll}",
        )
