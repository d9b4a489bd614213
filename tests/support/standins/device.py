"""Models a host's GPUs as one process sees them: their memory, streams and events.

Work runs only once somebody waits for it, so a missing wait leaves wrong data. It moves real
bytes, and takes as long as the described rates say, however busy this machine is. Ops that share a
link do not slow each other. The CPU crashes on a GPU's address, as it would.
"""

import ctypes
import mmap
import os
import random
import threading
import time
from bisect import bisect_right, insort
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from itertools import count

import numpy as np

from tests.support.standins.host import CLUSTER, HOST, IS_AMD, PRELOAD, ROOT, Refused, note


class Error(IntEnum):
    """These are from cudaError in driver_types.h. CUresult and hipError_t have the same."""

    InvalidValue = 1
    MemoryAllocation = 2
    NoDevice = 100
    InvalidDevice = 101
    NoKernelImageForDevice = 209
    PeerAccessUnsupported = 217
    InvalidResourceHandle = 400
    IllegalState = 401
    SymbolNotFound = 500
    NotReady = 600
    IllegalAddress = 700
    PeerAccessAlreadyEnabled = 704
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    NotSupported = 801
    SystemNotReady = 802
    SystemDriverMismatch = 803
    StreamCaptureUnsupported = 900


QUEUE_ENTRIES = 1024
"""A launch into a stream that holds so many entries blocks."""
BLOCK_RATE = 50
TRAFFIC = ("host_tx", "host_rx", "peer_tx", "peer_rx")

LOCK = threading.RLock()
_handles = count(0x5500_0000_1000, 0x100)
_next_address = 0x2000_0000_0000
_jitter = random.Random(HOST["name"])


def require(condition, status, why):
    if not condition:
        raise Refused(status, why)


@cache
def traffic():
    """Return the bytes that each GPU has moved, which all of the host's processes share."""
    return np.asarray(np.memmap(f"{ROOT}/traffic", np.int64)).reshape(-1, len(TRAFFIC))


class Gpu:
    def __init__(self, index):
        self.index, self.facts = index, HOST["gpus"][index]
        self.free_bytes = self.facts["memory_bytes"]
        self.enabled = {self}
        self.null_stream = Stream(self)

    def __repr__(self):
        return f"GPU {self.index}"

    def can_access(self, other):
        return self is not other and "peer_rate" in self.facts


class Current(threading.local):
    """A new thread starts on device 0, and on its null stream."""

    ordinal = 0

    def __init__(self):
        self.streams = {}

    @property
    def gpu(self):
        return VISIBLE[self.ordinal]


def gpu_at(ordinal):
    require(0 <= ordinal < len(VISIBLE), Error.InvalidDevice, f"there is no device {ordinal}")
    return VISIBLE[ordinal]


@dataclass(eq=False)
class Memory:
    address: int
    data: np.ndarray
    gpu: Gpu | None
    """This is None for pinned host memory."""
    kind: str
    """This is `device`, `managed`, `imported`, `registered`, `allocated` or `nccl`."""
    mapped_for: set = field(default_factory=set)
    descriptor: int | None = None


_memories = {}
_starts = []
_spare = defaultdict(list)
_STALE_BYTE = 0xA5


def add_memory(data, gpu, kind, descriptor=None):
    global _next_address
    with LOCK:
        address = data.ctypes.data
        if gpu and not HOST.get("has_gpu_aware_mpi"):
            address, _next_address = _next_address, _next_address + (data.size | 0x1FFFFF) + 1
        _memories[address] = Memory(address, data, gpu, kind, descriptor=descriptor)
        insort(_starts, address)
        return _memories[address]


def remove_memory(address, kinds, status=Error.InvalidValue):
    synchronize(*list(_busy))
    with LOCK:
        memory = _memories.get(address)
        require(memory and memory.kind in kinds, status, f"{address:#x} is not {kinds} memory")
        _starts.remove(address)
        del _memories[address]
    if memory.descriptor is not None:
        _spare[memory.data.size].append((memory.data, memory.descriptor))
        memory.gpu.free_bytes += memory.data.size


def find_memory(address):
    with LOCK:
        at = bisect_right(_starts, address)
        memory = _memories[_starts[at - 1]] if at else None
    return memory if memory and address < memory.address + memory.data.size else None


def allocate(size_bytes, kind="device"):
    gpu = current.gpu
    require(size_bytes <= gpu.free_bytes, Error.MemoryAllocation, f"{gpu} is full")
    require(not gpu.facts.get("processes"), Error.IllegalState, f"{gpu} belongs to a job")
    gpu.free_bytes -= size_bytes
    if HOST.get("notes_allocations"):
        note("allocations", f"{HOST['name']} {size_bytes}")
    if _spare[size_bytes]:
        data, descriptor = _spare[size_bytes].pop()
        data.fill(_STALE_BYTE)
        return add_memory(data, gpu, kind, descriptor).address
    descriptor = PRELOAD.memfd_create(b"gpu", 1)
    os.ftruncate(descriptor, size_bytes)
    data = np.frombuffer(mmap.mmap(descriptor, size_bytes), np.uint8)
    return add_memory(data, gpu, kind, descriptor).address


def host_bytes(address, size_bytes):
    return np.frombuffer((ctypes.c_char * size_bytes).from_address(address), np.uint8)


def pin(address, size_bytes):
    with LOCK:
        overlaps = bisect_right(_starts, address) != bisect_right(_starts, address + size_bytes - 1)
        is_free = not overlaps and not find_memory(address)
        require(is_free, Error.HostMemoryAlreadyRegistered, f"{address:#x} is pinned already")
        add_memory(host_bytes(address, size_bytes), None, "registered")


def allocate_host(size_bytes):
    return add_memory(np.frombuffer(mmap.mmap(-1, size_bytes), np.uint8), None, "allocated").address


def span(address, size_bytes, user=None):
    """Return the bytes at an address and their GPU. A kernel on `user` must be able to use them."""
    memory = find_memory(address)
    if not memory:
        require(not user, Error.IllegalAddress, f"{address:#x} is neither pinned nor on a GPU")
        return host_bytes(address, size_bytes), None
    data = memory.data[address - memory.address :][:size_bytes]
    status = Error.IllegalAddress if user else Error.InvalidValue
    require(data.size == size_bytes, status, f"{size_bytes} bytes at {address:#x} overrun a buffer")
    if user and memory.gpu and memory.kind != "managed":
        is_mapped = user in memory.mapped_for if memory.mapped_for else memory.gpu in user.enabled
        require(is_mapped, status, f"{user} has no access to memory of {memory.gpu}")
    return data, memory.gpu


def export_dmabuf(address, size_bytes):
    """Return a descriptor of the whole allocation, and the offset of the range in it."""
    memory = find_memory(address)
    require(memory and memory.kind == "device", Error.InvalidValue, "that is not a GPU's memory")
    require(memory.gpu is current.gpu, Error.InvalidValue, f"{memory.gpu} is not the current one")
    span(address, size_bytes)
    return os.open(f"/proc/self/fd/{memory.descriptor}", os.O_RDWR), address - memory.address


def peer_memory(address, size_bytes):
    """Return where a NIC finds a GPU's memory through the module for peer memory, if anywhere."""
    has_access = HOST.get("has_peermem") and find_memory(address)
    return span(address, size_bytes)[0].ctypes.data if has_access else 0


def carry(sender, receiver, size_bytes):
    """Count bytes from one GPU, or the host if None, to another, and return their rate."""
    if sender is receiver:
        return sender.facts["local_rate"] if sender else float("inf")
    link = "peer" if sender and receiver and sender.can_access(receiver) else "host"
    ends = [(gpu, way) for gpu, way in ((sender, "tx"), (receiver, "rx")) if gpu]
    for gpu, way in ends:
        traffic()[gpu.index, TRAFFIC.index(f"{link}_{way}")] += size_bytes
    return min(gpu.facts[f"{link}_rate"] for gpu, _ in ends)


def store(into, data, owner):
    into[:] = data
    if owner and owner.facts.get("flips_a_bit"):
        into[-1] ^= 1


class Stream:
    """An entry is a call that returns the nanoseconds that it took, or None while it must wait."""

    def __init__(self, gpu, sms=None):
        self.gpu, self.sms = gpu, sms or gpu.facts["sms"]
        self.handle = next(_handles)
        self.entries = deque()
        self.clock_ns = 0.0
        self.capture = None
        """While the stream captures, this is its `Graph`."""
        self._follows_work = False
        STREAMS[self.handle] = self

    def queue(self, entry, is_work=True):
        why = "only NCCL's kernels are modelled in a graph"
        require(self.capture is None, Error.StreamCaptureUnsupported, why)
        if len(self.entries) >= QUEUE_ENTRIES:
            wait_until(lambda: len(self.entries) < QUEUE_ENTRIES)
        with LOCK:
            self.entries.append(entry)
            _busy[self] = None
            self._follows_work = is_work

    def record(self, event):
        """The host's pauses within a series of launches take no time, so that rates are steady."""
        not_before_ns = 0 if self._follows_work else time.monotonic_ns()
        event.mark = mark = Mark(self)

        def reach():
            mark.time_ns = self.clock_ns = max(self.clock_ns, not_before_ns)
            return 0

        self.queue(reach, is_work=False)

    def wait_for(self, mark):
        def catch_up():
            if mark.time_ns is None:
                return None
            self.clock_ns = max(self.clock_ns, mark.time_ns)
            return 0

        self.queue(catch_up)

    def advance(self):
        before = len(self.entries)
        while self.entries and (length_ns := self.entries[0]()) is not None:
            self.entries.popleft()
            self.clock_ns += length_ns * CLUSTER["slowdown"] * _jitter.uniform(0.998, 1.002)
        if not self.entries:
            del _busy[self]
        return len(self.entries) != before


class Graph:
    """Each node is a call that returns a fresh entry. A graph keeps its `users` from ending."""

    def __init__(self, gpu, nodes=(), users=()):
        self.gpu, self.nodes, self.users = gpu, list(nodes), set(users)
        self.handle = next(_handles)
        GRAPHS[self.handle] = self


def graph_at(handle):
    require(handle in GRAPHS, Error.InvalidValue, "no such graph")
    return GRAPHS[handle]


@dataclass
class Mark:
    stream: Stream
    time_ns: float | None = None

    @property
    def is_reached(self):
        return self.time_ns is not None and self.time_ns <= time.monotonic_ns()


class Event:
    def __init__(self):
        self.gpu, self.mark, self.handle = current.gpu, None, next(_handles)
        EVENTS[self.handle] = self


def stream_at(handle):
    require(not handle or handle in STREAMS, Error.InvalidResourceHandle, "no such stream")
    return STREAMS[handle] if handle else current.gpu.null_stream


def event_at(handle):
    require(handle in EVENTS, Error.InvalidResourceHandle, "no such event")
    return EVENTS[handle]


def advance():
    """Run what can run. A kernel's fault stays at the head of its stream, and so is sticky."""
    with LOCK:
        while [stream for stream in list(_busy) if stream.advance()]:
            pass


def wait_until(condition):
    pause_s = 2e-5
    while not condition():
        advance()
        if not condition():
            time.sleep(pause_s)
            pause_s = min(2e-3, 1.5 * pause_s)


def synchronize_gpu():
    synchronize(*(stream for stream in list(_busy) if stream.gpu is current.gpu))


def synchronize(*streams):
    wait_until(lambda: all(not s.entries and s.clock_ns <= time.monotonic_ns() for s in streams))


def _visible():
    names = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES") if IS_AMD else ()
    for name in (*names, "CUDA_VISIBLE_DEVICES"):
        if name in os.environ:
            by_name = {str(gpu.index): gpu for gpu in GPUS}
            by_name |= {f"GPU-{gpu.facts['uuid']}": gpu for gpu in GPUS}
            return [by_name[term] for term in os.environ[name].split(",") if term]
    return GPUS


ENVIRONMENT = dict(os.environ)
"""The runtime reads its variables once, as it starts."""
STREAMS, EVENTS, GRAPHS, _busy = {}, {}, {}, {}
GPUS = [Gpu(index) for index in range(len(HOST["gpus"]))]
VISIBLE = _visible()
if HOST.get("notes_visible_gpus"):
    note("visible", " ".join(str(gpu.index) for gpu in VISIBLE))
current = Current()
