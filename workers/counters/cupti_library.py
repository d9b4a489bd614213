"""Calls CUPTI's PM sampling through ctypes. Its own Python binding needs a matching driver."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from linkgauge.workers.counters.base import Unavailable
from linkgauge.workers.host.gpu.discovery import install_remedy

_NO_PRIVILEGE = (35, 40)
_BUSY = 26
# A later CUPTI writes the defaults of its new fields beyond the size that the caller declares.
_ROOM = ("room", c_uint8 * 256)
_HOST, _SAMPLER, _DEVICE = {"host": c_void_p}, {"sampler": c_void_p}, {"device": c_size_t}
_IMAGE = {"image": c_void_p, "image_bytes": c_size_t}
_SAMPLE = {**_IMAGE, "index": c_size_t}
_CONFIG = {"config_bytes": c_size_t, "config": c_void_p}
_METRICS = {"metrics": c_void_p, "count": c_size_t}

# These fields follow `structSize` and `pPriv` in each call's parameters, as of CUDA 12.6.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "ProfilerInitialize": {},
    "DeviceGetChipName": {**_DEVICE, "chip": c_char_p},
    "ProfilerHostInitialize": {"type": c_int, "chip": c_char_p, "available": c_void_p, **_HOST},
    "ProfilerHostDeinitialize": _HOST,
    "ProfilerHostConfigAddMetrics": {**_HOST, **_METRICS},
    "ProfilerHostGetConfigImageSize": {**_HOST, "config_bytes": c_size_t},
    "ProfilerHostGetConfigImage": {**_HOST, **_CONFIG},
    "ProfilerHostGetNumOfPasses": {**_CONFIG, "passes": c_size_t},
    "ProfilerHostEvaluateToGpuValues": {**_HOST, **_SAMPLE, **_METRICS, "values": c_void_p},
    "PmSamplingGetCounterAvailability": dict(_DEVICE, available_bytes=c_size_t, available=c_void_p),
    "PmSamplingEnable": {**_DEVICE, **_SAMPLER},
    "PmSamplingDisable": _SAMPLER,
    "PmSamplingSetConfig": dict(
        _SAMPLER | _CONFIG, buffer_bytes=c_size_t, interval=c_uint64, trigger=c_int
    ),
    "PmSamplingGetCounterDataSize": dict(
        _SAMPLER | _METRICS, max_samples=c_uint32, image_bytes=c_size_t
    ),
    "PmSamplingCounterDataImageInitialize": dict(_SAMPLER, image_bytes=c_size_t, image=c_void_p),
    "PmSamplingStart": _SAMPLER,
    "PmSamplingStop": _SAMPLER,
    "PmSamplingDecodeData": {**_SAMPLER, **_IMAGE, "stop_reason": c_int, "overflow": c_uint8},
    "PmSamplingGetCounterDataInfo": dict(
        _IMAGE, total=c_size_t, populated=c_size_t, completed=c_size_t
    ),
    "PmSamplingCounterDataGetSampleInfo": dict(
        _SAMPLER | _SAMPLE, start_ns=c_uint64, end_ns=c_uint64
    ),
}


@cache
def _structure(call: str) -> tuple[Any, int]:
    """Return a call's struct and the size to declare, which ends at the last known field."""
    fields = [("struct_size", c_size_t), ("private", c_void_p), *_PARAMETERS[call].items()]
    structure = type(call, (ctypes.Structure,), {"_fields_": [*fields, _ROOM]})
    last = getattr(structure, fields[-1][0])
    return structure, last.offset + last.size


class Cupti:
    def __init__(self, cuda_major: int) -> None:
        for path in _candidates(cuda_major):
            with suppress(OSError):
                self._library = ctypes.CDLL(path)
                if hasattr(self._library, "cuptiPmSamplingEnable"):
                    _load_companions(Path(path))
                    return
        remedy = install_remedy(f"cuda{min(cuda_major, 13)}")
        raise Unavailable(f"CUPTI of CUDA 12.6 or later was not found: {remedy}")

    def call(self, name: str, **values: object) -> Any:
        """Make a call and return its parameters, some of which it has filled in."""
        structure, size = _structure(name)
        parameters = structure(size)
        for key, value in values.items():
            is_array = isinstance(value, ctypes.Array)
            setattr(parameters, key, ctypes.addressof(value) if is_array else value)  # type: ignore[arg-type]
        if status := getattr(self._library, f"cupti{name}")(ctypes.byref(parameters)):
            raise Unavailable(self._explain(name, status))
        return parameters

    def now_ns(self) -> int:
        """Read the clock by which CUPTI times its samples."""
        instant = c_uint64()
        self._library.cuptiGetTimestamp(ctypes.byref(instant))
        return instant.value

    def _explain(self, name: str, status: int) -> str:
        if status in _NO_PRIVILEGE:
            return (
                "this user may not read GPU performance counters. Run as root or with "
                "CAP_SYS_ADMIN, or have the nvidia module loaded with "
                "NVreg_RestrictProfilingToAdminUsers=0"
            )
        if status == _BUSY:
            return "another profiler has the GPU's counters. If it is DCGM: dcgmi profile --pause"
        text = c_char_p()
        self._library.cuptiGetResultString(status, ctypes.byref(text))
        return f"cupti{name} failed: {(text.value or b'').decode() or status}"


def _load_companions(cupti: Path) -> None:
    """CUPTI asks for these by name, and the loader does not look in a wheel's folder."""
    for name in ("libnvperf_host.so", "libnvperf_target.so") if cupti.is_absolute() else ():
        with suppress(OSError):
            ctypes.CDLL(str(cupti.with_name(name)))


def _candidates(cuda_major: int) -> Iterator[str]:
    """Yield CUPTIs no newer than the driver: from NVIDIA's wheels, the loader or a toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    for major in range(cuda_major, 11, -1):
        name = f"libcupti.so.{major}"
        yield from (
            str(path) for entry in sys.path for path in Path(entry).glob(f"nvidia/*/lib/{name}")
        )
        yield name
        for toolkit in filter(None, toolkits):
            yield from (f"{toolkit}/{folder}/{name}" for folder in ("lib64", "extras/CUPTI/lib64"))
