"""Each of these workloads can be hurt in only one way, which `explain` has to find."""

import cupy
import numpy as np

_KERNELS = cupy.RawModule(
    code=r"""
// With 1,024 threads of so many values, a block fills the registers of an SM.
extern "C" __global__ __launch_bounds__(1024, 1) void in_registers(float* out, int rounds) {
    float values[48];
    for (int i = 0; i < 48; ++i) values[i] = threadIdx.x + i;
    for (int round = 0; round < rounds; ++round)
        for (int i = 0; i < 48; ++i) values[i] = values[i] * 0.999f + 1;
    float sum = 0;
    for (int i = 0; i < 48; ++i) sum += values[i];
    if (sum == 0) *out = sum;
}

// Each block reads 64 KiB past the L1 cache, and the grid goes round the data as often as it fits.
extern "C" __global__ void read(const uint4* data, unsigned pieces, float* out) {
    const uint4* own = data + size_t(blockIdx.x % pieces) * 4096 + threadIdx.x;
    unsigned sum = 0;
    for (int i = 0; i < 16; ++i) {
        const uint4 value = __ldcg(own + 256 * i);
        sum += value.x ^ value.y ^ value.z ^ value.w;
    }
    if (sum == 1) *out = sum;
}
"""
)
_PIECE_BYTES = 64 << 10
_READ_BYTES = 8 << 30


def in_registers(device):
    kernel, out = _KERNELS.get_function("in_registers"), cupy.zeros(1, cupy.float32)
    return lambda: kernel((16384,), (1024,), (out, np.int32(100)))


def in_dram(device):
    return _reading(2 << 30)


def in_l2(device):
    """An H100 keeps a copy in each half of its L2, so a workload can count on only half of it."""
    return _reading(int(0.45 * cupy.cuda.Device().attributes["L2CacheSize"]))


def _reading(size_bytes):
    kernel, out = _KERNELS.get_function("read"), cupy.zeros(1, cupy.float32)
    data = cupy.arange(size_bytes // 4, dtype=cupy.uint32)
    pieces = np.uint32(size_bytes // _PIECE_BYTES)
    return lambda: kernel((_READ_BYTES // _PIECE_BYTES,), (256,), (data, pieces, out))
