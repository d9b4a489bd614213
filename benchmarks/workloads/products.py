"""This workload is a few large matrix products in PyTorch."""

import torch


def make_step(device):
    a, b = torch.randn(2, 8192, 8192, device=device, dtype=torch.bfloat16)
    return lambda: [a @ b for _ in range(4)]
