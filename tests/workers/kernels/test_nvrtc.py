"""The kernels get their launch shapes, and compile with NVRTC, which needs no GPU."""

import ctypes
import importlib.metadata
import os
import re
from dataclasses import replace
from itertools import product

import pytest

from linkgauge.workers import kernels
from linkgauge.workers.kernels import GEMM_ELEMENTS
from linkgauge.workers.kernels.shapes import GpuLimits, LaunchShape
from linkgauge.workers.protocol.ops import Device, Transfer
from linkgauge.workers.protocol.tuning import KernelTuning, Tuning
from tests.support.commands import GIB, MIB

G0 = Device(0, "G", 0)
LIMITS = GpuLimits(132, 32, 227 << 10, "sm_90")


@pytest.fixture(scope="module")
def nvrtc():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc")
    except importlib.metadata.PackageNotFoundError:
        assert not os.environ.get("CI"), "CI must have NVRTC"
        pytest.skip("no NVRTC here")
    libraries = {
        file.name.split(".so")[0]: str(file.locate()) for file in files if ".so" in file.name
    }
    ctypes.CDLL(libraries["libnvrtc-builtins"], ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(libraries["libnvrtc"])


def compile_log(nvrtc, file, options=(), architecture="sm_90"):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    text = kernels.source(file, options).encode()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, file.encode(), 0, None, None)
    flags = [f"-arch={architecture}", "--std=c++17", "--ptxas-options=-v"]
    array = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    status = nvrtc.nvrtcCompileProgram(program, len(flags), array)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
    return log.value.decode()


def shape(sources, destinations, size, blocks):
    return LaunchShape.of(
        [Transfer((G0,) * sources, "kernel", G0, (G0,) * destinations, size, blocks)], LIMITS
    )


SHAPES = {
    shape(*ends, size, blocks).options
    for ends, size, blocks in product(
        [(1, 1), (1, 0), (0, 1), (2, 2), (16, 16)], [4, MIB, GIB], [None, 16, 64]
    )
}
SHAPES |= {
    LaunchShape.of(
        [Transfer((Device(0, "C", 0),), "kernel", G0, (G0,), GIB, 1, tuning=tuning)], LIMITS
    ).options
    for tuning in (Tuning(), Tuning(kernel=KernelTuning(single_stream=True)))
}
SHAPES |= {
    LaunchShape.of(
        [Transfer((G0,), "kernel", G0, (G0,), GIB, n, tuning=Tuning(rate=1e9))], LIMITS
    ).options
    for n in (None, 16)
}


@pytest.mark.slow
@pytest.mark.parametrize("options", sorted(SHAPES), ids=lambda options: "".join(options[:2]))
def test_every_transfer_shape_compiles_without_spills(nvrtc, options):
    assert " 0 bytes spill stores" in compile_log(nvrtc, "transfer.cu", options)


OTHER_GENERATIONS = [pytest.param(f"sm_{n}", marks=pytest.mark.slow) for n in (75, 80, 100)]


@pytest.mark.parametrize("architecture", ["sm_90", *OTHER_GENERATIONS])
def test_all_files_compile_for_each_generation(nvrtc, architecture):
    tuning = Tuning(kernel=KernelTuning(single_stream=True))
    ops = [Transfer((G0,) * n, "kernel", G0, (G0,), GIB, 16, tuning=tuning) for n in range(3)]
    files = {
        "buffer.cu": ((), "find_mismatch"),
        "chase.cu": ((), "chase"),
        "gate.cu": ((), "gate"),
        "transfer.cu": (
            LaunchShape.of(ops, replace(LIMITS, architecture=architecture)).options,
            "transfer",
        ),
    }
    for file, (options, entry) in files.items():
        assert f"'{entry}'" in compile_log(nvrtc, file, options, architecture)


@pytest.mark.parametrize("element", sorted(set(GEMM_ELEMENTS.values())))
def test_the_gemm_check_compiles_for_each_type(nvrtc, element):
    assert "'find_wrong'" in compile_log(nvrtc, "gemm.cu", [f"-DELEMENT={element}"])


def test_the_block_count_that_was_asked_for_is_the_one_launched():
    assert [shape(1, 1, size, 16).blocks for size in (4, MIB, GIB)] == [(16,)] * 3


def test_a_small_op_still_gives_every_block_a_tile():
    small = shape(1, 1, MIB, 32)
    unroll = int(re.search(r"FORM\(0,1,1,(\d+)", small.options[0])[1])
    assert 32 * small.threads * unroll * 16 <= MIB
