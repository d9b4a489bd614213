"""Defines the ops of a step, and the devices that they run on."""

import json
from dataclasses import dataclass
from itertools import repeat
from typing import ClassVar, Literal, get_args

from linkgauge.workers.protocol.collectives import (
    CollectiveKind,
    Variant,
    buffer_sizes,
    bus_factor,
)
from linkgauge.workers.protocol.tuning import LETTERS, MemoryKind, Sharing, Tuning
from linkgauge.workers.protocol.wire import record, sendable

Executor = Literal["kernel", "dma", "cpu"]
Transport = Literal["nccl", "mpi", "tcp", "rdma"]
Path = Literal["local", "peer", "host", "ipc", "shm", "staged", Transport]
Mode = Literal["copy", "read", "write"]
Dtype = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"]

TRANSPORTS: tuple[Transport, ...] = get_args(Transport)
ELEMENT_BYTES: dict[Dtype, int] = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1}

_UNTUNED, _UNSHARED, _PLAIN = Tuning(), Sharing(), Variant()


@sendable
@dataclass(frozen=True, order=True, slots=True)
class Device:
    """A device is one of a rank's GPUs (`G`), or its host memory on one NUMA node (`C`)."""

    rank: int
    kind: Literal["G", "C"]
    index: int

    @property
    def is_gpu(self) -> bool:
        return self.kind == "G"

    def __str__(self) -> str:
        return f"R{self.rank}{self.kind}{self.index}"


@record
class Verbs:
    """A test asks this of the reliable connections of an op on the `rdma` path."""

    queue_pairs: int = 1
    gid_index: int | None = None
    """Both ends use this entry of their port's GID table. If it is None, each chooses its own."""
    mtu: int | None = None
    """The path MTU is so many bytes. If it is None, it is the smaller of the ports' active MTUs."""
    service_level: int = 0
    traffic_class: int = 0
    ports: tuple[str, str] | None = None
    """The bytes use these ports, each written as "mlx5_0:1": the source's and the destination's.

    The planner fills them in for every op that it hands out.
    """
    verb: Literal["write", "read", "send"] | None = None
    """A transfer posts this verb. If it is None the mode tells, and a copy is a send."""


_DEFAULT_VERBS = Verbs()


@record
class Network:
    """A test asks this of the path between nodes."""

    transport: Transport | None = None
    """If it is set, it forces the path, even within a node."""
    interface: str | None = None
    streams: int = 1
    nics: tuple[str, str] | None = None
    """The bytes must use these interfaces: the source's and then the destination's."""
    via: tuple[str, ...] | None = None
    """TCP's route is traced unless this is None. If it has addresses, then source ports are tried
    until the switches after the first answer from those. An empty one stands for any."""
    verbs: Verbs = _DEFAULT_VERBS

    @property
    def interfaces(self) -> tuple[str, str] | None:
        """Return the interfaces of the source and the destination, by whichever field asks."""
        return self.nics or ((self.interface, self.interface) if self.interface else None)

    @property
    def implies_tcp(self) -> bool:
        """Only TCP has a choice of interface and streams."""
        if self.transport:
            return self.transport == "tcp"
        return self.interface is not None or self.nics is not None or self.streams > 1


@record
class Transfer:
    """A transfer reads its sources, sums them as float32, and writes the sum to every destination.

    With no source it only writes, and with no destination it only reads.
    """

    name: ClassVar[str] = "transfer"

    sources: tuple[Device, ...]
    executor: Executor
    device: Device
    """The SMs, copy engine or cores of this device do the work."""
    destinations: tuple[Device, ...]
    size_bytes: int
    blocks: int | None = None
    """A kernel has so many blocks, or the whole GPU if None. Over NCCL, this limits the CTAs."""
    threads: int = 1
    network: Network = Network()
    background: bool = False
    memories: tuple[MemoryKind, ...] = ()
    """The sources' kinds come first, then the destinations'. It is empty if all are plain."""
    tuning: Tuning = _UNTUNED
    sharing: Sharing = _UNSHARED

    @property
    def ends(self) -> tuple[tuple[Device, MemoryKind], ...]:
        """List the sources and then the destinations, each with its kind of memory."""
        devices = (*self.sources, *self.destinations)
        return tuple(zip(devices, self.memories or repeat("plain"), strict=False))

    @property
    def mode(self) -> Mode:
        if not self.sources:
            return "write"
        return "copy" if self.destinations else "read"

    @property
    def src(self) -> Device:
        """The bytes start in the first source, or for a write in the executor."""
        return self.sources[0] if self.sources else self.device

    @property
    def dst(self) -> Device:
        """The bytes end in the first destination, or for a read in the executor."""
        return self.destinations[0] if self.destinations else self.device

    @property
    def devices(self) -> tuple[Device, ...]:
        return (*self.sources, self.device, *self.destinations)

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        """List the device and the size in bytes of each buffer that the op needs."""
        size_bytes = self.size_bytes + self.tuning.offset_bytes
        return tuple((end, size_bytes) for end in (*self.sources, *self.destinations))

    @property
    def only_holds(self) -> bool:
        return self.tuning.rate == 0

    @property
    def paced_s(self) -> float:
        """Moving the data once takes at least this long."""
        if (rate := self.tuning.rate) is None:
            return 0.0
        return self.size_bytes / rate if rate else self.tuning.hold_s

    def between(
        self, src: Device, device: Device, dst: Device, network: Network | None = None
    ) -> "Transfer":
        """Return the same op with other ends. This is quicker than `dataclasses.replace`."""
        return Transfer(
            self.sources and (src,),
            self.executor,
            device,
            self.destinations and (dst,),
            self.size_bytes,
            self.blocks,
            self.threads,
            network or self.network,
            self.background,
            self.memories,
            self.tuning,
            self.sharing,
        )

    def __str__(self) -> str:
        is_plain = not self.memories and self.executor != "dma"
        if is_plain and len(self.sources) == len(self.destinations) == 1:
            return f"{self.sources[0]}->{self.device}->{self.destinations[0]}"
        letter = "D" if self.executor == "dma" else self.device.kind
        names = [f"R{end.rank}{LETTERS[end.kind, kind]}{end.index}" for end, kind in self.ends]
        sources, destinations = (
            "".join(part) or "N"
            for part in (names[: len(self.sources)], names[len(self.sources) :])
        )
        return f"{sources}->R{self.device.rank}{letter}{self.device.index}->{destinations}"


@record
class Chase:
    """One GPU thread follows a chain through memory. Its time is that of one load."""

    name: ClassVar[str] = "chase"
    executor: ClassVar[Executor] = "kernel"

    src: Device
    """This device's memory holds the chain."""
    device: Device
    size_bytes: int
    stride_bytes: int
    loads: int
    """An iteration makes so many loads. More than one lap of the chain would hit in a cache."""
    memory: MemoryKind = "plain"
    background: bool = False
    sharing: Sharing = _UNSHARED

    @property
    def dst(self) -> Device:
        return self.device

    @property
    def as_read(self) -> Transfer:
        """Return the transfer that needs the same memory and the same path."""
        kinds = (self.memory,)
        return Transfer((self.src,), "kernel", self.device, (), self.size_bytes, memories=kinds)

    @property
    def devices(self) -> tuple[Device, ...]:
        return (self.src, self.device)

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        return ((self.src, self.size_bytes),)

    def __str__(self) -> str:
        letter = LETTERS[self.src.kind, self.memory]
        return f"{self.device} chasing R{self.src.rank}{letter}{self.src.index}"


class _OnOneDevice:
    __slots__ = ()
    device: Device

    @property
    def src(self) -> Device:
        return self.device

    dst = src

    @property
    def devices(self) -> tuple[Device, ...]:
        return (self.device,)


class Compute(_OnOneDevice):
    """A computation moves nothing between devices. It is what a contention study protects."""

    __slots__ = ()
    threads: int

    @property
    def executor(self) -> Executor:
        return "kernel" if self.device.is_gpu else "cpu"

    @property
    def work(self) -> str:
        """Say what is computed, in words that are equal for equal work."""
        raise NotImplementedError

    @property
    def flop(self) -> int | None:
        """Count the floating-point operations of an iteration, if they are known."""
        return None

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        return ()

    def __str__(self) -> str:
        return f"{self.work} on {self.device}"


@record
class Gemm(Compute):
    """A GEMM computes C = A B, where A is m by k and B is k by n, for each of a batch."""

    name: ClassVar[str] = "gemm"

    device: Device
    m: int
    n: int
    k: int
    dtype: Dtype
    threads: int = 1
    background: bool = False
    sharing: Sharing = _UNSHARED
    batch: int = 1

    @property
    def work(self) -> str:
        count = f"{self.batch} x " if self.batch > 1 else ""
        return f"{count}{self.dtype} GEMM {self.m}x{self.n}x{self.k}"

    @property
    def flop(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def product_dtype(self) -> Dtype:
        return "bf16" if self.dtype == "fp8" else self.dtype

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        each, of_product = ELEMENT_BYTES[self.dtype], ELEMENT_BYTES[self.product_dtype]
        sizes = (self.m * self.k * each, self.k * self.n * each, self.m * self.n * of_product)
        return tuple((self.device, self.batch * size_bytes) for size_bytes in sizes)


@record
class Attention(Compute):
    """This is the forward pass of scaled dot-product attention."""

    name: ClassVar[str] = "attention"

    device: Device
    batch: int
    heads: int
    sequence: int
    head_size: int
    dtype: Dtype
    causal: bool
    graph: bool = False
    threads: int = 1
    background: bool = False
    sharing: Sharing = _UNSHARED

    @property
    def work(self) -> str:
        shape = f"{self.batch}x{self.heads}x{self.sequence}x{self.head_size}"
        return f"{self.dtype} {'causal ' * self.causal}attention {shape}"

    @property
    def flop(self) -> int:
        """A causal mask halves the count, as is the custom."""
        pairs = self.batch * self.heads * self.sequence**2
        return (2 if self.causal else 4) * pairs * self.head_size

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        """There are three inputs and the output. NumPy also makes three matrices of scores."""
        row_bytes = self.batch * self.heads * self.sequence * ELEMENT_BYTES[self.dtype]
        widths = [self.head_size] * 4 + [self.sequence] * 3 * (not self.device.is_gpu)
        return tuple((self.device, row_bytes * width) for width in widths)


@record
class Function(Compute):
    """A user's Python function builds the work, and returns a function that does a step of it."""

    name: ClassVar[str] = "workload"

    device: Device
    name_in_plan: str
    """This is `FILE:FUNCTION` or `MODULE:FUNCTION`."""
    folder: str
    """The file or module is looked for from here."""
    arguments: str
    """This is a JSON object of its keyword arguments."""
    graph: bool = False
    threads: int = 1
    background: bool = False
    sharing: Sharing = _UNSHARED

    @property
    def work(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in json.loads(self.arguments).items())
        return f"{self.name_in_plan}({', '.join(arguments)})"


@record
class PingPong:
    """A message goes from `src` to `dst` and back. The op's time is half the round trip."""

    name: ClassVar[str] = "pingpong"

    src: Device
    dst: Device
    size_bytes: int
    network: Network = Network()
    executor: Executor = "cpu"
    background: bool = False
    sharing: Sharing = _UNSHARED

    @property
    def device(self) -> Device:
        return self.src

    @property
    def devices(self) -> tuple[Device, ...]:
        return (self.src, self.dst)

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        return tuple((end, self.size_bytes) for end in (self.src, self.dst, self.src))

    def __str__(self) -> str:
        return f"{self.src}<->{self.dst}"


@record
class Collective(_OnOneDevice):
    """Each device's share of a collective is an op, so that each has a time of its own."""

    name: ClassVar[str] = "collective"

    kind: CollectiveKind
    device: Device
    size_bytes: int
    """The largest buffer of any participant has this size, as in nccl-tests."""
    root: Device
    """The first participant identifies the collective, and is its root if it has one."""
    participants: int
    network: Network = Network()
    executor: Executor = "cpu"
    background: bool = False
    sharing: Sharing = _UNSHARED
    blocks: int | None = None
    """NCCL may use at most so many CTAs."""
    variant: Variant = _PLAIN

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        """List the send and the receive buffer, of those that it has. In place they are one."""
        sizes = [max(self.sizes)] if self.variant.in_place else self.sizes
        return tuple((self.device, size_bytes) for size_bytes in sizes if size_bytes)

    @property
    def sizes(self) -> tuple[int, int]:
        """Return the bytes of the send and the receive buffer, or 0 for one that it lacks."""
        return buffer_sizes(self.kind, self.size_bytes, self.participants, self.device == self.root)

    @property
    def bus_factor(self) -> float:
        return bus_factor(self.kind, self.participants)

    def __str__(self) -> str:
        return f"{self.kind} on {self.device}"


Workload = Gemm | Attention | Function
Op = Transfer | Chase | PingPong | Collective | Workload
