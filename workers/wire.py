"""Turns records into bytes and back. Only registered dataclasses cross a process boundary."""

from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import Any, TypeVar

import msgpack

T = TypeVar("T")

_TAG = "!"
_NAME_OFFSET = len(msgpack.packb({_TAG: []}))
"""Where the class's name starts, in a record of up to 14 fields."""

_CLASSES: dict[str, type] = {}
_GETTERS: dict[type, Callable[[Any], Any]] = {}


def sendable(cls: type[T]) -> type[T]:
    """Let a dataclass travel. Its sequences must be tuples, which is how they arrive."""
    if _CLASSES.setdefault(cls.__name__, cls) is not cls:
        raise TypeError(f"two sendable classes are named {cls.__name__}")
    names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
    _GETTERS[cls] = attrgetter("__class__.__name__", *names) if names else lambda _: [cls.__name__]
    return cls


def encode(record: object) -> bytes:
    frame: bytes = msgpack.packb(record, default=_flatten)
    return frame


def decode(frame: bytes) -> Any:
    return msgpack.unpackb(frame, object_hook=_rebuild, use_list=False, strict_map_key=False)


def holds(frame: bytes, cls: type) -> bool:
    """Whether the frame is a record of that class, without the cost of decoding it."""
    return frame.startswith(msgpack.packb(cls.__name__), _NAME_OFFSET)


def _flatten(record: object) -> dict[str, object]:
    return {_TAG: _GETTERS[type(record)](record)}


def _rebuild(mapping: dict[Any, Any]) -> object:
    if _TAG not in mapping:
        return mapping
    name, *values = mapping[_TAG]
    return _CLASSES[name](*values)
