"""Defines the kinds of memory that an op can use, and the settings of its executor."""

from typing import Literal

from linkgauge.workers.protocol.wire import record

MemoryKind = Literal["plain", "unpinned", "fine", "noncoherent", "uncached", "managed"]
"""`plain` is a GPU's own memory, or host memory that is pinned while a GPU uses it."""

LETTERS: dict[tuple[Literal["G", "C"], MemoryKind], str] = {
    ("C", "plain"): "C",
    ("C", "unpinned"): "H",
    ("C", "fine"): "B",
    ("C", "noncoherent"): "D",
    ("C", "uncached"): "K",
    ("G", "plain"): "G",
    ("G", "fine"): "F",
    ("G", "uncached"): "U",
    ("G", "managed"): "M",
}
"""A transfer's notation has a letter for each kind of device and of memory."""

Method = Literal["loads", "bulk"]
WaveOrder = Literal["uwc", "ucw", "wuc", "wcu", "cuw", "cwu"]
"""The letters order the data in memory, innermost first: `u` is a thread's unrolled loads, `w` is
a block's waves, and `c` is the blocks, one for each CU or SM."""
Partition = Literal["interleaved", "contiguous"]
BlockOrder = Literal["sequential", "interleaved", "random"]

MAX_FILL_BYTES = 64


@record
class Sharing:
    """These settings say how an op shares its GPU with the others of a contention study."""

    has_priority: bool = False
    split: tuple[int, bool] | None = None
    """So many SMs are set apart. The op runs on those if the flag is true, or else on the rest."""
    is_late: bool = False
    """The op starts just after the others."""
    carve_out: int = 0
    """A workload's GEMMs are told to leave so many SMs alone, though nothing keeps them off any."""

    @property
    def spared_sms(self) -> int:
        """Untold, a GEMM is cut for all SMs, and needs a second wave if it does not get them."""
        return self.split[0] if self.split else self.carve_out


@record
class KernelTuning:
    """The worker chooses each setting that is None."""

    block_size: int | None = None
    unroll: int | None = None
    wave_order: WaveOrder | None = None
    method: Method | None = None
    partition: Partition = "interleaved"
    shared_bytes: int = 0
    cu_mask: tuple[int, ...] = ()
    single_stream: bool = False
    """One kernel runs all such transfers of a GPU, and its blocks time themselves."""
    block_order: BlockOrder = "sequential"
    search: tuple[int, int | None] | None = None
    """The driver looks for the best block count between these two."""
    fills_sm: bool = False
    """A block leaves as little of its SM to other kernels as it can without getting slower."""


@record
class Tuning:
    offset_bytes: int = 0
    """The data starts at this offset in each buffer."""
    fill: bytes = b""
    """Every source repeats these bytes, in place of random data."""
    sub_iterations: int = 1
    """One timed iteration moves the data so many times."""
    kernel: KernelTuning = KernelTuning()
    rate: float | None = None
    """The transfer moves no more bytes than this in a second. At 0 it only holds its executor."""
    hold_s: float = 1e-3
    """At a rate of 0, it holds that for so long each time."""
