"""Sweep axes: a list where one value is expected."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from linkgauge.orchestrator.plan.document import Node

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Axis:
    path: KeyPath
    values: list[Node]


def points(node: Node, axes: list[Axis]) -> Iterator[tuple[Node, str]]:
    """The node with one value of each axis, and a label. The last axis changes fastest."""
    for values in product(*(axis.values for axis in axes)):
        chosen = {axis.path: value for axis, value in zip(axes, values, strict=True)}
        label = " ".join(f"{path[-1]}={_label(value)}" for path, value in chosen.items())
        yield _substitute(node, (), chosen), label


def _substitute(node: Node, path: KeyPath, chosen: Mapping[KeyPath, Node]) -> Node:
    if path in chosen:
        return chosen[path]
    if not isinstance(node.value, dict):
        return node
    return node.holding({k: _substitute(v, (*path, k), chosen) for k, v in node.value.items()})


def _label(node: Node) -> str:
    if isinstance(node.value, dict):
        return "{" + ",".join(f"{key}:{_label(v)}" for key, v in node.value.items()) + "}"
    if isinstance(node.value, list):
        return "[" + ",".join(map(_label, node.value)) + "]"
    return "null" if node.value is None else node.value
