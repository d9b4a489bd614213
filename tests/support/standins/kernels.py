"""Does on the CPU what each of the kernels does, through the pointers that its GPU may use.

A kernel is a function of a launch and of its parameters, which come as bytes. It returns its
nanoseconds, or None while it waits.
"""

import ctypes
import re
import struct
import time
from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.support.standins import device
from tests.support.standins.device import Error, carry, require
from tests.support.standins.host import IS_AMD, PRELOAD

TICKS_PER_NS = 0.1 if IS_AMD else 1
_CONTENT_BYTES = 4 * 85
_JOB = struct.Struct("16Q 16Q 2Q 5I f")
_UNTIMED_NS = 0
_SHORT_BLOCK_THREADS = 256
_LOAD_NS = {"local": 280, "peer": 800, "host": 1200}

_opened_ns = {}


@dataclass
class Launch:
    source: str
    stream: device.Stream
    blocks: int
    threads: int

    def span(self, address, size_bytes):
        return device.span(address, size_bytes, self.stream.gpu)

    def array(self, address, count, dtype=np.uint64):
        return self.span(address, count * np.dtype(dtype).itemsize)[0].view(dtype)

    def defined(self, name):
        return _definition(self.source, name)


@cache
def _definition(source, name):
    return re.search(rf"^#define {name} (.*)$", source, re.MULTILINE)[1]


def _numbers(layout, *parameters):
    fit = [len(each) for each in parameters] == list(map(struct.calcsize, layout))
    require(fit, Error.InvalidValue, f"a kernel's parameters are not {layout}")
    return [struct.unpack(kind, each)[0] for kind, each in zip(layout, parameters, strict=True)]


def _content(content, size_bytes):
    require(len(content) == _CONTENT_BYTES, Error.InvalidValue, "that is no struct Content")
    words = np.empty(-(-size_bytes // 4), np.uint32)
    PRELOAD.stand_in_content(content, ctypes.c_void_p(words.ctypes.data), ctypes.c_long(words.size))
    return words.view(np.uint8)[:size_bytes]


def _checksum(data):
    whole = data.size & ~3
    total = int(data[:whole].view(np.uint32).sum(dtype=np.uint32))
    return total + int.from_bytes(data[whole:].tobytes(), "little")


def fill(launch, buffer, size, content):
    address, size_bytes = _numbers("QQ", buffer, size)
    launch.span(address, size_bytes)[0][:] = _content(content, size_bytes)
    return _UNTIMED_NS


def find_mismatch(launch, buffer, size, content, result):
    address, size_bytes, offset = _numbers("QQQ", buffer, size, result)
    if (differs := launch.span(address, size_bytes)[0] != _content(content, size_bytes)).any():
        launch.array(offset, 1)[0] = differs.argmax()
    return _UNTIMED_NS


def expected_checksum(launch, size, content, result):
    size_bytes, total = _numbers("QQ", size, result)
    launch.array(total, 1)[0] = _checksum(_content(content, size_bytes))
    return _UNTIMED_NS


def gate(launch, *parameters):
    address, ticket, timeout_ticks, delay_ticks = _numbers("QQQQ", *parameters)
    signals, now_ns = launch.array(address, 2), time.monotonic_ns()
    if signals[0] < ticket and not signals[1]:
        began_ns = vars(launch).setdefault("began_ns", now_ns)
        signals[1] = now_ns - began_ns > timeout_ticks / TICKS_PER_NS
        return None
    opened_ns = _opened_ns.setdefault((address, int(signals[0])), now_ns)  # for all that it frees
    launch.stream.clock_ns = max(launch.stream.clock_ns, opened_ns) + delay_ticks / TICKS_PER_NS
    return 0


def link_chain(launch, *parameters):
    address, links, stride_bytes = _numbers("QQQ", *parameters)
    chain = launch.array(address, links * stride_bytes // 8)
    chain[:: stride_bytes // 8] = np.arange(1, links + 1) % links * stride_bytes
    return _UNTIMED_NS


def chase(launch, *parameters):
    address, position, loads, chosen = _numbers("QQII", *parameters)
    require(chosen < launch.blocks, Error.InvalidValue, "no block chases")
    owner, memory = launch.span(address, 8)[1], device.find_memory(address)
    chain = memoryview(memory.data[address - memory.address :]).cast("Q")
    at = int(launch.array(position, 1)[0])
    for _ in range(loads):
        at = chain[at // 8]
    launch.array(position, 1)[0] = at
    return loads * _LOAD_NS["local" if owner is launch.stream.gpu else "peer" if owner else "host"]


def _run_job(launch, packed):
    *ends, size_bytes, checksums, head_bytes, fill_word, blocks, repeats, form, ticks = packed
    gpu, form = launch.stream.gpu, form if launch.defined("SINGLE_STREAM") == "1" else 0
    shape = re.search(rf"FORM\({form},(\d+),(\d+),\d+,(\d)\)", launch.defined("FORMS"))
    paced_ns = repeats * ticks / TICKS_PER_NS if launch.defined("PACED") == "1" else 0
    if not size_bytes:
        return paced_ns
    reads, writes = ends[: int(shape[1])], ends[16 : 16 + int(shape[2])]
    is_aligned = head_bytes == size_bytes or not any((a + head_bytes) % 16 for a in reads + writes)
    require(is_aligned, Error.IllegalAddress, "a vector access is misaligned")
    has_bulk = gpu.facts["architecture"] in ("sm_90", "sm_100")
    require(shape[3] == "0" or has_bulk, Error.NotSupported, "this GPU has no bulk copy")
    sources = [launch.span(address, size_bytes) for address in reads]
    destinations = [launch.span(address, size_bytes) for address in writes]
    if not destinations:
        sums = launch.array(checksums, blocks, np.uint32)
        sums[:] = 0
        sums[0] = sum(_checksum(data) for data, _ in sources) * repeats % 2**32
    total = sources[0][0] if sources else fill_word & 0xFF
    for data, _ in sources[1:] if destinations else ():
        total = (total.view(np.float32) + data.view(np.float32)).view(np.uint8)
    for data, owner in destinations:
        device.store(data, total, owner)
    moved = size_bytes * repeats
    rates = [carry(owner, gpu, moved) for _, owner in sources]
    rates += [carry(gpu, owner, moved) for _, owner in destinations]
    # A small copy stands for a large one, which has more short blocks than the GPU has SMs.
    is_short = launch.threads == _SHORT_BLOCK_THREADS
    sms = launch.stream.sms if is_short else min(blocks, launch.stream.sms)
    return max(paced_ns, moved / min(*rates, sms * device.BLOCK_RATE))


def transfer(launch, *parameters):
    fits = launch.threads <= int(launch.defined("THREADS"))
    require(fits, Error.InvalidValue, "the block is beyond the kernel's launch bounds")
    if launch.defined("SINGLE_STREAM") == "0":
        return _run_job(launch, _JOB.unpack(*parameters))
    jobs, places, stamps = _numbers("QQQ", *parameters)
    owners = launch.array(places, 2 * launch.blocks, np.uint32)[::2]
    table = launch.span(jobs, _JOB.size * (int(owners.max()) + 1))[0].tobytes()
    lengths_ns = np.array([_run_job(launch, job) for job in _JOB.iter_unpack(table)])
    ticks = launch.array(stamps, 2 * launch.blocks)
    ticks[::2] = start = int(launch.stream.clock_ns * TICKS_PER_NS)
    ticks[1::2] = start + np.ceil(lengths_ns[owners] * TICKS_PER_NS)
    return lengths_ns.max()


ELEMENTS = {"Fp64": np.float64, "Fp32": np.float32, "Fp16": np.float16, "Bf16": np.uint16}


def get(matrix):
    is_bf16 = matrix.dtype == np.uint16
    return (matrix.astype(np.uint32) << 16).view(np.float32) if is_bf16 else matrix.astype(float)


def put(matrix, values):
    is_bf16 = matrix.dtype == np.uint16
    matrix[:] = values.astype(np.float32).view(np.uint32) >> 16 if is_bf16 else values


def randomise(launch, *parameters):
    address, count, seed = _numbers("QQI", *parameters)
    matrix = launch.array(address, count, ELEMENTS[launch.defined("ELEMENT")])
    put(matrix, np.random.default_rng(seed).uniform(-1, 1, count))
    return _UNTIMED_NS


def find_wrong(launch, *parameters):
    a, b, c, m, n, k, tolerance, wrong = _numbers("QQQQQQdQ", *parameters)
    element = ELEMENTS[launch.defined("ELEMENT")]
    a, b, c = (
        get(launch.array(address, rows * columns, element)).reshape(columns, rows)
        for address, rows, columns in ((a, m, k), (b, k, n), (c, m, n))
    )
    is_right = abs(c - b @ a) <= tolerance * (abs(b @ a) + np.sqrt(b**2 @ a**2))
    if not is_right.all():
        launch.array(wrong, 1)[0] = is_right.argmin()
    return _UNTIMED_NS
