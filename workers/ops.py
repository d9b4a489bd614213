"""Devices, the ops that run on them, and a rank's task."""

from dataclasses import dataclass
from typing import Literal

from linkgauge.workers.wire import sendable

Executor = Literal["kernel", "dma", "cpu"]
Path = Literal["local", "peer", "host", "ipc", "shm"]
Mode = Literal["copy", "read", "write"]
Dtype = Literal["fp64", "fp32", "tf32", "fp16", "bf16"]

ELEMENT_BYTES: dict[Dtype, int] = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2}

MAX_ITERATIONS = 100_000
"""Each timed iteration is stored, so a `duration` ends early once it has this many."""


@sendable
@dataclass(frozen=True, order=True, slots=True)
class Device:
    """One of a rank's GPUs (`G`), or its host memory on one NUMA node (`C`)."""

    rank: int
    kind: Literal["G", "C"]
    index: int

    @property
    def is_gpu(self) -> bool:
        return self.kind == "G"

    def __str__(self) -> str:
        return f"R{self.rank}{self.kind}{self.index}"


@sendable
@dataclass(frozen=True, slots=True)
class Transfer:
    """Reads the sources, sums them as float32, and writes the sum to every destination.

    With no source it only writes, and with no destination it only reads.
    """

    sources: tuple[Device, ...]
    executor: Executor
    device: Device
    """Whose SMs, copy engine or cores do the work."""
    destinations: tuple[Device, ...]
    size_bytes: int
    blocks: int | None = None
    """Thread blocks of a kernel; None is the whole GPU."""
    threads: int = 1
    background: bool = False

    @property
    def mode(self) -> Mode:
        if not self.sources:
            return "write"
        return "copy" if self.destinations else "read"

    @property
    def src(self) -> Device:
        """Where the bytes start. Those of a write start in the executor."""
        return self.sources[0] if self.sources else self.device

    @property
    def dst(self) -> Device:
        """Where the bytes end. Those of a read end in the executor."""
        return self.destinations[0] if self.destinations else self.device

    @property
    def devices(self) -> tuple[Device, ...]:
        return (*self.sources, self.device, *self.destinations)

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        """The memory that the op needs, as (device, bytes)."""
        return tuple((end, self.size_bytes) for end in (*self.sources, *self.destinations))

    def __str__(self) -> str:
        letter = "D" if self.executor == "dma" else self.device.kind
        sources, destinations = (
            "".join(map(str, ends)) or "N" for ends in (self.sources, self.destinations)
        )
        return f"{sources}->R{self.device.rank}{letter}{self.device.index}->{destinations}"


@sendable
@dataclass(frozen=True, slots=True)
class Gemm:
    """C = A B, where A is m by k and B is k by n."""

    device: Device
    m: int
    n: int
    k: int
    dtype: Dtype
    threads: int = 1
    background: bool = False

    @property
    def executor(self) -> Executor:
        return "kernel" if self.device.is_gpu else "cpu"

    @property
    def flop(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def devices(self) -> tuple[Device, ...]:
        return (self.device,)

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        counts = (self.m * self.k, self.k * self.n, self.m * self.n)
        return tuple((self.device, count * ELEMENT_BYTES[self.dtype]) for count in counts)

    def __str__(self) -> str:
        return f"{self.dtype} GEMM {self.m}x{self.n}x{self.k} on {self.device}"


Op = Transfer | Gemm


@sendable
@dataclass(frozen=True, slots=True)
class Schedule:
    """How often the measured ops of a step run. Background ops run until those have ended."""

    warmups: int
    iterations: int
    duration_s: float = 0.0
    """Timed iterations go on for at least this long."""
    settle_s: float = 0.0
    """Untimed running straight before the timed iterations, for clocks and power to level off."""


@sendable
@dataclass(frozen=True, slots=True)
class RoutedOp:
    """An op as the planner hands it out."""

    index: int
    op: Op
    path: Path
    seed: int


@sendable
@dataclass(frozen=True, slots=True)
class Task:
    """One rank's share of a step: every op that names one of its devices."""

    ops: tuple[RoutedOp, ...]
    schedule: Schedule
