"""Stands in for the calls of NVIDIA's driver that are made without CuPy, as cuda.h has them."""

import ctypes
import mmap
import os
import time
import uuid
from ctypes import c_int, c_uint, c_void_p

from tests.support.standins import device
from tests.support.standins.device import Error, gpu_at, require
from tests.support.standins.host import HOST, text, write

CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124
CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1
CU_DEV_RESOURCE_TYPE_SM = 1
CU_GREEN_CTX_DEFAULT_STREAM = 1
CU_STREAM_NON_BLOCKING = 1


class CUdevResource(ctypes.Structure):
    _fields_ = (("type", c_int), ("_internal_padding", ctypes.c_ubyte * 92), ("smCount", c_uint))


_contexts = []


def cuInit(flags: int):
    time.sleep(HOST.get("cuda_start_s", 0))
    return HOST.get("cuda_status", 0) if device.VISIBLE else Error.NoDevice


def cuGetErrorName(status: int, name):
    write(c_void_p, name, ctypes.addressof(text(f"CUDA_ERROR {Error(status).name}")))


def cuDriverGetVersion(version):
    write(c_int, version, 13000)


def cuDeviceGetCount(count):
    write(c_int, count, len(device.VISIBLE))


def cuDeviceGetAttribute(value, attribute: int, ordinal: int):
    if attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        write(c_int, value, gpu_at(ordinal).facts.get("has_dmabuf", True))
        return
    part = attribute - CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    require(part in (0, 1), Error.InvalidValue, "no such attribute")
    write(c_int, value, divmod(int(gpu_at(ordinal).facts["architecture"][3:]), 10)[part])


def cuDeviceGet(handle, ordinal: int):
    gpu_at(ordinal)
    write(c_int, handle, ordinal)


def cuDeviceGetUuid_v2(raw, ordinal: int):
    ctypes.memmove(raw, uuid.UUID(gpu_at(ordinal).facts["uuid"]).bytes, 16)


def cuMemGetHandleForAddressRange(handle, address, size_bytes, kind: int, flags):
    require(device.current.gpu.facts.get("has_dmabuf", True), Error.NotSupported, "no dma-buf")
    require(kind == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD and not flags, Error.InvalidValue, "flags")
    is_aligned = address % mmap.PAGESIZE == size_bytes % mmap.PAGESIZE == 0
    require(is_aligned, Error.InvalidValue, "the range is not whole pages")
    descriptor, offset = device.export_dmabuf(address, size_bytes)
    os.lseek(descriptor, offset, os.SEEK_SET)  # libibverbs.c takes the dma-buf to begin here
    write(c_int, handle, descriptor)


def cuDeviceGetDevResource(ordinal: int, resource, kind: int):
    require(kind == CU_DEV_RESOURCE_TYPE_SM, Error.InvalidValue, "no such resource")
    whole = CUdevResource.from_address(resource)
    whole.type, whole.smCount = kind, gpu_at(ordinal).facts["sms"]


def cuDevSmResourceSplitByCount(result, groups, whole, remaining, flags: int, least: int):
    step = 2 if device.GPUS[0].facts["architecture"] == "sm_89" else 8
    first, whole, rest = map(CUdevResource.from_address, (result, whole, remaining))
    first.smCount = least + -least % step
    require(first.smCount <= whole.smCount, Error.InvalidValue, "there are too few SMs")
    first.type, rest.type, rest.smCount = whole.type, whole.type, whole.smCount - first.smCount
    write(c_uint, groups, 1)


def cuDevResourceGenerateDesc(description, resources, count: int):
    write(c_void_p, description, CUdevResource.from_address(resources).smCount)


def cuGreenCtxCreate(context, description, ordinal: int, flags: int):
    require(flags == CU_GREEN_CTX_DEFAULT_STREAM, Error.InvalidValue, "that flag is required")
    _contexts.append((gpu_at(ordinal), description))
    write(c_void_p, context, len(_contexts))


def cuGreenCtxStreamCreate(stream, context, flags: int, priority: int):
    require(flags == CU_STREAM_NON_BLOCKING, Error.InvalidValue, "that flag is required")
    write(c_void_p, stream, device.Stream(*_contexts[context - 1]).handle)
