"""Patterns compose their parameters from groups of keys, and a plan writes all of those keys flat.

A group is a frozen dataclass. A field whose type is another group stands for that group's keys.
The order of the keys is stored with every row and goes into step ids, so it must not change.
"""

import warnings
from collections.abc import Callable, Container, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, get_type_hints

from pydantic import SerializerFunctionWrapHandler, create_model, model_serializer
from typing_extensions import Self, dataclass_transform

from linkgauge.orchestrator.patterns.fields import Model, in_any_spelling, is_subclass

F = TypeVar("F", bound=Callable[..., object])
_once_per_class = cast(Callable[[F], F], cache)  # mypy does not know that a class is hashable.


ADDED_KEYS = {
    *("nics", "mode", "queue_pairs", "gid_index", "mtu", "service_level", "traffic_class"),
    *("rdma_devices", "rdma_port"),
    *("dtype", "reduce", "in_place", "graph", "register", "group_size", "group_stride", "isolate"),
    *("rate", "carve_out", "explain", "tune", "workload_hosts", "traffic_hosts"),
}


class StoredModel(Model):
    """Keys that the first release lacked are stored only when set, so that its runs resume."""

    added_keys: ClassVar[Container[str]] = ADDED_KEYS

    @model_serializer(mode="wrap")
    def _as_stored(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values, added = serialize(self).items(), self.added_keys
        return {key: value for key, value in values if value is not None or key not in added}


class Key(NamedTuple):
    kind: Any
    default: Any
    """A required key has the default `...`."""
    is_setting: bool = True


@dataclass_transform(frozen_default=True, kw_only_default=True)
class KeyGroup:
    """Each subclass becomes a frozen dataclass, whose fields are keys in a plan."""

    defaults: ClassVar[Mapping[str, object]] = {}
    """These replace the defaults of keys that other groups bring in."""
    not_settings: ClassVar[str] = ""
    """These keys, with spaces between them, only choose which ops run or for how long, or their
    effect shows in the rows. `compare` matches two ops only if all other keys agree, so a key that
    is missing here can at worst leave ops unmatched."""
    _kinds: ClassVar[dict[str, Any]]
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        docstring = cls.__doc__
        dataclass(frozen=True, kw_only=True)(cls)
        cls.__doc__ = docstring  # `dataclass` makes one up where there is none.
        hints = get_type_hints(cls, include_extras=True)
        cls._kinds = {field.name: hints[field.name] for field in fields(cls)}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Build the group, and the groups inside it, from a value for every key."""
        parts = {
            name: kind.from_values(values) if is_subclass(kind, KeyGroup) else values[name]
            for name, kind in cls._kinds.items()
        }
        return cls(**parts)

    def key_values(self) -> dict[str, Any]:
        """Return the value of every key, with those of the inner groups."""
        values: dict[str, Any] = {}
        for name in self._kinds:
            value = getattr(self, name)
            values |= value.key_values() if isinstance(value, KeyGroup) else {name: value}
        return values

    def with_values(self, **changes: object) -> Self:
        return self.from_values(self.key_values() | changes)

    def as_model(self) -> Model:
        return model_of(type(self)).model_construct(**self.key_values())


@_once_per_class
def keys_of(group: type[KeyGroup]) -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for field in fields(group):
        kind = group._kinds[field.name]
        default = field.default_factory() if callable(field.default_factory) else field.default
        own = {field.name: Key(kind, ... if default is MISSING else default)}
        added = keys_of(kind) if is_subclass(kind, KeyGroup) else own
        if twice := keys.keys() & added:
            raise TypeError(f'{group.__name__} has the key "{min(twice)}" twice')
        keys |= added
    for name, default in group.defaults.items():
        keys[name] = keys[name]._replace(default=default)
    for name in " ".join(getattr(each, "not_settings", "") for each in group.__mro__).split():
        keys[name] = keys[name]._replace(is_setting=False)
    return keys


@_once_per_class
def model_of(group: type[KeyGroup]) -> type[Model]:
    """Return the flat model that validates the group's keys. Making it takes milliseconds."""
    keys: dict[str, Any] = {
        name: (in_any_spelling(key.kind), key.default) for name, key in keys_of(group).items()
    }
    with warnings.catch_warnings():  # The key `register` hides a method that no model needs.
        warnings.filterwarnings("ignore", 'Field name "register"')
        return create_model(group.__name__, __base__=StoredModel, **keys)
