"""These keys describe a computation: a GEMM, attention, or a user's Python function."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, PrivateAttr, model_validator

from linkgauge.orchestrator.patterns.fields import (
    Model,
    Switch,
    Threads,
    between,
    from_text,
    one_of,
)
from linkgauge.orchestrator.patterns.keys import StoredModel
from linkgauge.workers.protocol.ops import Attention, Device, Dtype, Function, Gemm, Workload

_Dimension = Annotated[int, between(1, 2**31 - 1)]
_Batch = Annotated[int, between(1, 4096)]
_DOTTED_NAME = r"(?!\d)\w+(\.(?!\d)\w+)*"


class GemmShape(StoredModel):
    added_keys = frozenset({"batch"})

    m: _Dimension | None = None
    n: _Dimension | None = None
    k: _Dimension | None = None
    dtype: Annotated[Dtype, one_of(*get_args(Dtype))] | None = None
    threads: Threads = 1
    batch: _Batch | None = None

    def on(self, device: Device) -> Gemm:
        side = self.m or self.n or self.k or (8192 if device.is_gpu else 1024)
        sides = (self.m or side, self.n or side, self.k or side)
        dtype = self.dtype or ("fp16" if device.is_gpu else "fp32")
        return Gemm(device, *sides, dtype, self.threads, batch=self.batch or 1)


class AttentionShape(Model):
    batch: _Batch | None = None
    heads: _Batch | None = None
    sequence: _Dimension | None = None
    head_size: Annotated[int, between(1, 1024)] = 128
    dtype: Annotated[Dtype, one_of("fp64", "fp32", "fp16", "bf16")] | None = None
    causal: Switch = True

    def on(self, device: Device, graph: bool, threads: int) -> Attention:
        batch, heads, sequence = (2, 32, 4096) if device.is_gpu else (1, 4, 512)
        sizes = (self.batch or batch, self.heads or heads, self.sequence or sequence)
        dtype = self.dtype or ("bf16" if device.is_gpu else "fp32")
        return Attention(device, *sizes, self.head_size, dtype, self.causal, graph, threads)


def _function_name(text: str) -> str:
    if not re.fullmatch(rf"(.+\.py|{_DOTTED_NAME}):(?!\d)\w+", text):
        raise ValueError(f'"{text}" is not FILE:FUNCTION or MODULE:FUNCTION, such as model.py:make')
    return text


def _typed(value: Any) -> Any:
    """Give an argument the type that its text shows. Text that had quotes still has them."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if value is not None and value.lower() in ("true", "false"):
        return value.lower() == "true"
    with suppress(TypeError, ValueError):
        return json.loads(value, parse_constant=str)
    return value


def _arguments(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise ValueError("names and values belong here, as in {batch: 8}")
    return _typed(value or {})


Arguments = Annotated[dict[str, Any], BeforeValidator(_arguments)]
_OR_DEFAULTS = BeforeValidator(lambda value: {} if value is None else value)


class Computation(Model):
    """This is the key `workload`, unless it names a pattern."""

    gemm: Annotated[GemmShape | None, _OR_DEFAULTS] = None
    attention: Annotated[AttentionShape | None, _OR_DEFAULTS] = None
    python: Annotated[str, from_text(_function_name)] | None = None
    args: Arguments = {}  # noqa: RUF012
    graph: Switch = False
    threads: Threads = 1
    _folder: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _is_one_computation(self) -> "Computation":
        if sum(map(bool, (self.gemm, self.attention, self.python))) != 1:
            raise ValueError("exactly one of gemm, attention, python and pattern belongs here")
        if self.args and not self.python:
            raise ValueError("args are for a python workload")
        if self.gemm and self.model_fields_set & {"graph", "threads"}:
            raise ValueError("a GEMM takes no graph, and has its threads inside gemm")
        return self

    def found_in(self, folder: Path) -> "Computation":
        """Look for a Python workload in a folder, without importing it."""
        source = (self.python or "").rpartition(":")[0]
        if source.endswith(".py") and not (folder / source).is_file():
            raise ValueError(f"there is no file {folder / source}. Its path starts from the plan")
        found = self.model_copy()
        found._folder = folder
        return found

    def ops(self, devices: Sequence[Device]) -> list[Workload]:
        if self.gemm:
            return list(map(self.gemm.on, devices))
        if self.attention:
            return [self.attention.on(device, self.graph, self.threads) for device in devices]
        what = (self.python or "", str(self._folder), json.dumps(self.args))
        return [Function(device, *what, self.graph, self.threads) for device in devices]
