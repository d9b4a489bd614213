"""Calls NCCL and RCCL directly. CuPy loads the library, but cannot limit a communicator's CTAs."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache, partial

from linkgauge.workers.host import memlock
from linkgauge.workers.host.environment import set_nccl_defaults
from linkgauge.workers.host.gpu.discovery import loaded
from linkgauge.workers.host.gpu.nccl_log import nccl_log, without_banner
from linkgauge.workers.protocol.collectives import ElementType, Reduction
from linkgauge.workers.protocol.messages import WorkError

DATA_TYPES: dict[ElementType, int] = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "fp16": 6,
    "fp32": 7,
    "fp64": 8,
    "bf16": 9,
    "fp8_e4m3": 10,
    "fp8_e5m2": 11,
}
REDUCTIONS: dict[Reduction, int] = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
BYTES = DATA_TYPES["uint8"]

_UNSET = -(2**31)
_MAGIC = 0xCAFEBEEF
_FIRST_WITH_CTA_LIMIT = 21700
_PINS_MEMORY = re.compile(
    r"ibv_(reg_|create_cq|create_qp)|fi_mr_reg|register memory|Cannot allocate memory"
)
"""A message like this can mean that a NIC's driver was not allowed to lock memory."""


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class _NcclConfig(ctypes.Structure):
    """This is ncclConfig_t of NCCL 2.17. Later versions tell so from its size and version."""

    _fields_ = (
        *(("size", c_size_t), ("magic", c_uint), ("version", c_uint)),
        *((name, c_int) for name in ("blocking", "cluster_size", "min_ctas", "max_ctas")),
        ("net_name", c_char_p),
    )


@cache
def _library() -> ctypes.CDLL:
    # Only this form of import makes CuPy look for the library in wheels, as it did in discovery.
    from cupy_backends.cuda.libs import nccl

    set_nccl_defaults(nccl.get_version())
    library = loaded("nccl", "rccl")
    library.ncclGetErrorString.restype = library.ncclGetLastError.restype = c_char_p
    return library


def has(name: str) -> bool:
    """Tell whether the library has a function, given without its prefix."""
    return hasattr(_library(), f"nccl{name}")


def _call(name: str, *arguments: object) -> None:
    _check(getattr(_library(), f"nccl{name}")(*arguments), name)


def _check(status: int, name: str) -> None:
    if status:
        # The general text goes on to ask for NCCL_DEBUG, whose messages are given here instead.
        general = _library().ncclGetErrorString(status).decode().partition(" (run with")[0]
        last = (_library().ncclGetLastError(None) or b"").decode(errors="replace")
        with nccl_log().paths() as paths:
            network = paths.network
        details = explain(last, nccl_log().warnings(), network)
        raise WorkError(". ".join([f"nccl{name}: {general}", *details]))


def explain(last_message: str, warnings: list[str], network: str | None) -> Iterator[str]:
    """Yield sentences on an error. NCCL's last message is often only a result of its first."""
    texts = last_message, next(iter(warnings), "")
    last, first = (" ".join(text.split()).rstrip(".") for text in texts)
    if last:
        yield f"NCCL's last message: {last}"
    if first not in last:
        yield f"Its first warning: {first}"
    if network:
        yield f"Its network is {network}"
    limit_bytes = memlock.limit_bytes()
    if limit_bytes is not None and any(map(_PINS_MEMORY.search, [last, *warnings])):
        yield (
            f"The memlock limit is {limit_bytes // 1024:,} KiB, and RDMA needs it unlimited: see "
            "ulimit -l, slurmd's LimitMEMLOCK and Slurm's PropagateResourceLimitsExcept"
        )


def unique_id() -> bytes:
    made = _UniqueId()
    _call("GetUniqueId", byref(made))
    return bytes(made)


def allocate(size_bytes: int) -> int:
    """Allocate memory on the current GPU, of the kind that every transport can register."""
    if not (has("MemAlloc") and has("CommRegister")):
        raise WorkError("register needs ncclMemAlloc and ncclCommRegister, which the library lacks")
    address = c_void_p()
    _call("MemAlloc", byref(address), c_size_t(size_bytes))
    return address.value or 0


def free(address: int) -> None:
    _call("MemFree", c_void_p(address))


@contextmanager
def group() -> Iterator[None]:
    _call("GroupStart")
    yield
    _call("GroupEnd")


class Communicator:
    """A communicator is one member's handle, which is of use once it has joined."""

    def __init__(self, size: int, position: int, max_ctas: int | None) -> None:
        self.size, self.position, self._max_ctas = size, position, max_ctas
        self._handle = c_void_p()

    def join(self, unique_id: bytes) -> None:
        """Join with the current GPU. Within a group, that has happened once the group ends."""
        team_id, max_ctas = _UniqueId.from_buffer_copy(unique_id), self._max_ctas
        arguments = (byref(self._handle), self.size, team_id, self.position)
        with without_banner():
            if max_ctas is None:
                _call("CommInitRank", *arguments)
            else:
                head = (ctypes.sizeof(_NcclConfig), _MAGIC, _FIRST_WITH_CTA_LIMIT)
                config = _NcclConfig(*head, _UNSET, _UNSET, 1, max_ctas)
                _call("CommInitRankConfig", *arguments, byref(config))

    def bind(
        self, name: str, addresses: tuple[int, ...], count: int, *numbers: int, stream: int
    ) -> Callable[[], None]:
        """Return an NCCL call. `numbers` are its data type, then any operation, root or peer."""
        buffers = map(c_void_p, addresses)
        arguments = (*buffers, c_size_t(count), *numbers, self._handle, c_void_p(stream))
        return partial(_call, name, *arguments)

    @contextmanager
    def registered(self, address: int, size_bytes: int) -> Iterator[None]:
        handle = c_void_p()
        _call("CommRegister", self._handle, c_void_p(address), c_size_t(size_bytes), byref(handle))
        yield
        if handle:  # there is none under NCCL_LOCAL_REGISTER=0
            _call("CommDeregister", self._handle, handle)

    def check(self) -> None:
        status = c_int()
        _call("CommGetAsyncError", self._handle, byref(status))
        _check(status.value, "CommGetAsyncError")

    def abort(self) -> None:
        """End the communicator. This blocks for as long as any graph holds one of its calls."""
        _call("CommAbort", self._handle)
