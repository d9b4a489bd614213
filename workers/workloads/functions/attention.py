"""Runs attention: on a GPU by PyTorch's fused kernel, and on CPUs with NumPy."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Attention
from linkgauge.workers.workloads.functions.built import Built
from linkgauge.workers.workloads.tolerance import TOLERANCE

_TORCH_TYPES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_CHECKED_ROWS = 8

Floats = NDArray[np.float64]


def build(op: Attention, device: str) -> Built:
    shape = (op.batch, op.heads, op.sequence, op.head_size)
    inputs, attend, on_host = (_with_numpy if device == "cpu" else _with_torch)(op, shape, device)
    outputs: list[Any] = []

    def step() -> None:
        outputs[:] = [attend(*inputs)]

    def verify() -> str | None:
        """Compare some rows of one random head with their definition, in double precision."""
        generator = np.random.default_rng()
        head = (int(generator.integers(op.batch)), int(generator.integers(op.heads)))
        queries, keys, values, found = (on_host(each[head]) for each in (*inputs, *outputs))
        for row in generator.integers(op.sequence, size=_CHECKED_ROWS).tolist():
            seen = row + 1 if op.causal else op.sequence
            weights = np.exp(np.einsum("kd,d->k", keys[:seen], queries[row]) / op.head_size**0.5)
            exact = np.einsum("k,kd->d", weights, values[:seen]) / weights.sum()
            error = np.linalg.norm(found[row] - exact) / np.linalg.norm(exact)
            if not error <= TOLERANCE[op.dtype]:
                return f"row {row} of head {head} of the attention on {op.device} is wrong"
        return None

    return Built(step, verify)


_Library = tuple[list[Any], Callable[..., Any], Callable[[Any], Floats]]
"""A library gives the three inputs, the function of them, and a way to read a matrix."""


def _with_numpy(op: Attention, shape: tuple[int, ...], device: str) -> _Library:
    dtype: Any = np.float64 if op.dtype == "fp64" else np.float32
    generator = np.random.default_rng(0)
    mask = np.triu(np.full((op.sequence, op.sequence), -np.inf if op.causal else 0, dtype), 1)

    def attend(queries: Any, keys: Any, values: Any) -> Any:
        scores = queries @ keys.swapaxes(-1, -2) * dtype(op.head_size**-0.5) + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights @ values / weights.sum(-1, keepdims=True)

    inputs = [generator.standard_normal(shape, dtype) for _ in range(3)]
    return inputs, attend, lambda matrix: matrix.astype(np.float64)


def _with_torch(op: Attention, shape: tuple[int, ...], device: str) -> _Library:
    try:
        torch = import_module("torch")
    except ImportError:
        raise WorkError("attention on a GPU needs PyTorch: run pip install torch") from None
    dtype = getattr(torch, _TORCH_TYPES[op.dtype])

    def attend(*inputs: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=op.causal)

    inputs = [torch.randn(shape, dtype=dtype, device=device) for _ in range(3)]
    return inputs, attend, lambda matrix: matrix.double().cpu().numpy()
