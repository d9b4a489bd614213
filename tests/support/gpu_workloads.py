"""These functions stand for those that users write for a GPU, some with their usual mistakes."""

import cupy
import torch
import triton
import triton.language as tl


def with_torch(device, tokens=16384, waits=False, strays=False):
    layer = torch.nn.Linear(4096, 4096, device=device, dtype=torch.bfloat16)
    inputs = torch.randn(tokens, 4096, device=device, dtype=torch.bfloat16)
    other = torch.cuda.Stream()

    def step():
        with torch.cuda.stream(other if strays else None):
            layer.zero_grad()
            layer(inputs).sum().backward()
        if waits:
            torch.cuda.synchronize()

    return step


def with_cupy(device):
    values = cupy.ones(1 << 27, cupy.float32)
    return lambda: cupy.sqrt(values, out=values)


@triton.jit
def _double(values, size: tl.constexpr):
    places = values + tl.program_id(0) * size + tl.arange(0, size)
    tl.store(places, 2 * tl.load(places))


def with_triton(device):
    values = torch.ones(1 << 27, device=device)
    return lambda: _double[(values.numel() // 1024,)](values, 1024)
