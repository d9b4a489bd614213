"""Turns records into bytes and back. Only registered dataclasses cross a process boundary."""

from dataclasses import fields
from typing import Any, TypeVar

import msgpack

T = TypeVar("T")

_TAG = "!"
_CLASSES: dict[str, type] = {}
_FIELDS: dict[type, tuple[str, ...]] = {}


def sendable(cls: type[T]) -> type[T]:
    """Let a dataclass travel. Its sequences must be tuples, which is how they arrive."""
    if _CLASSES.setdefault(cls.__name__, cls) is not cls:
        raise TypeError(f"two sendable classes are named {cls.__name__}")
    _FIELDS[cls] = tuple(field.name for field in fields(cls))  # type: ignore[arg-type]
    return cls


def encode(record: object) -> bytes:
    frame: bytes = msgpack.packb(record, default=_flatten)
    return frame


def decode(frame: bytes) -> Any:
    return msgpack.unpackb(frame, object_hook=_rebuild, use_list=False, strict_map_key=False)


def _flatten(record: object) -> dict[str, list[object]]:
    cls = type(record)
    return {_TAG: [cls.__name__, *(getattr(record, name) for name in _FIELDS[cls])]}


def _rebuild(mapping: dict[Any, Any]) -> object:
    if _TAG not in mapping:
        return mapping
    name, *values = mapping[_TAG]
    return _CLASSES[name](*values)
