"""Makes streams that run on a part of an NVIDIA GPU's SMs, through green contexts."""

import ctypes
from ctypes import byref, c_int, c_uint, c_void_p
from functools import cache

from linkgauge.workers.host.gpu.discovery import cuda_error_name
from linkgauge.workers.protocol.messages import WorkError

_SM_RESOURCE = 1
_WITH_DEFAULT_STREAM = 1
_NON_BLOCKING = 1


class _Resource(ctypes.Structure):
    """This is CUDA's CUdevResource, with room to spare."""

    _fields_ = (("head", c_uint * 24), ("sm_count", c_uint), ("rest", c_uint * 103))


def green_stream(ordinal: int, split: int, is_first_part: bool, priority: int) -> int:
    """Make a stream on `split` SMs, or on all the others. It lasts as long as the process."""
    stream = c_void_p()
    context = _contexts(ordinal, split)[0 if is_first_part else 1]
    _call("cuGreenCtxStreamCreate", byref(stream), context, _NON_BLOCKING, priority)
    return stream.value or 0


@cache
def _contexts(ordinal: int, split: int) -> list[c_void_p]:
    device, groups = c_int(), c_uint(1)
    whole, first, rest = _Resource(), _Resource(), _Resource()
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDeviceGetDevResource", device, byref(whole), _SM_RESOURCE)
    parts = (byref(first), byref(groups), byref(whole), byref(rest))
    _call("cuDevSmResourceSplitByCount", *parts, 0, split)
    if (first.sm_count, rest.sm_count) != (split, whole.sm_count - split):
        raise WorkError(
            f"this GPU cannot set exactly {split} SMs apart: it offers {first.sm_count} and "
            f"{rest.sm_count}. Change traffic_sms"
        )
    contexts = []
    for part in (first, rest):
        description, context = c_void_p(), c_void_p()
        _call("cuDevResourceGenerateDesc", byref(description), byref(part), 1)
        _call("cuGreenCtxCreate", byref(context), description, device, _WITH_DEFAULT_STREAM)
        contexts.append(context)
    return contexts


def _call(name: str, *arguments: object) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, name):
        raise WorkError("traffic_sms needs green contexts, and so a driver for CUDA 12.5 or later")
    if status := getattr(driver, name)(*arguments):
        raise WorkError(f"cannot partition the SMs: {name} gave {cuda_error_name(driver, status)}")
