"""An example of a workload: both passes of one transformer layer, in PyTorch."""

from collections.abc import Callable

import torch


def make_step(
    device: str, batch: int = 2, tokens: int = 2048, width: int = 4096, inner_width: int = 14336
) -> Callable[[], None]:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    heads = max(1, width // 128)
    layer = torch.nn.TransformerEncoderLayer(
        width, heads, inner_width, dropout=0.0, batch_first=True, device=device, dtype=dtype
    )
    inputs = torch.randn(batch, tokens, width, device=device, dtype=dtype)
    gradient = torch.randn_like(inputs)

    def step() -> None:
        layer.zero_grad()
        layer(inputs).backward(gradient)

    return step
