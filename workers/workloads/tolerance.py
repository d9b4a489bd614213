"""Says when an element of a result counts as wrong."""

from linkgauge.workers.protocol.ops import Gemm

TOLERANCE = {"fp64": 1e-10, "fp32": 2e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 4e-2, "fp8": 4e-2}
"""An element may be off by this share of its size plus the 2-norm of its terms."""


def wrong_element(op: Gemm, matrix: int, row: int, column: int) -> str:
    product = f"product {matrix}" if op.batch > 1 else "the product"
    return f"element ({row}, {column}) of {product} on {op.device} is wrong"
