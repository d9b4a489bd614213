"""An example of a workload: one new token for each of a few sequences, in PyTorch.

Each layer reads all of its weights and its cache for little arithmetic, so memory is the limit.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu


def make_step(
    device: str, batch: int = 16, context: int = 2048, width: int = 4096, layers: int = 8
) -> Callable[[], None]:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    random = partial(torch.randn, device=device, dtype=dtype)
    heads = max(1, width // 128)
    shapes = ((width, width), (width, width), (4 * width, width), (width, 4 * width))
    weights = [[random(shape) / shape[1] ** 0.5 for shape in shapes] for _ in range(layers)]
    caches = [random(2, batch, heads, context, width // heads) for _ in range(layers)]
    token = random(batch, width)

    def step() -> None:
        state = token
        for (to_query, to_output, up, down), (keys, values) in zip(weights, caches, strict=True):
            query = linear(rms_norm(state, [width]), to_query).view(batch, heads, 1, -1)
            attended = scaled_dot_product_attention(query, keys, values).reshape(batch, width)
            state = state + linear(attended, to_output)
            state = state + linear(silu(linear(rms_norm(state, [width]), up)), down)

    return step
