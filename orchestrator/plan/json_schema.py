"""Editors complete and check a plan's keys with this JSON Schema, which is made from the models."""

import re
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from linkgauge.orchestrator.patterns import registry
from linkgauge.orchestrator.patterns.fields import FromText, Model, is_subclass
from linkgauge.orchestrator.patterns.keys import model_of
from linkgauge.orchestrator.plan import ranges
from linkgauge.orchestrator.plan.descriptions import DESCRIPTIONS
from linkgauge.orchestrator.plan.entry import DEFAULT_TRAFFIC
from linkgauge.orchestrator.plan.model import Counters, RunKeys

Schema = dict[str, Any]

_NUMBER = r"[+]?(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d+)?"
_END = f" *{_NUMBER} *[a-zA-Z\u00b5\u03bc]* *"
_RANGE: Schema = {
    "type": "string",
    "pattern": f"^{_END}({ranges.DOTS}){_END}({ranges.SIGN}{_END})?$",
    "description": "A range doubles, unless a factor such as x4 or a step such as +8 follows it",
}
_NULL: Schema = {"type": "null"}
_NAME: Schema = {"type": ["string", "number"], "description": DESCRIPTIONS["name"]}


def plan_schema() -> Schema:
    """Return the schema in draft 7, which yaml-language-server knows best."""
    patterns = dict(registry.usable())
    traffic = {name: pattern for name, pattern in patterns.items() if pattern.can_be_traffic}
    definitions = _Definitions()
    of_traffic = _any_keys(definitions.keys(model_of(pattern)) for pattern in traffic.values())
    of_tests = []
    for name, pattern in patterns.items():
        keys = definitions.keys(model_of(pattern))
        of_tests.append(keys)
        inherited = of_traffic if "traffic" in keys else {}
        definitions.all[name] = _mapping({"pattern": {}, "name": {}} | inherited | keys)
    definitions.all["a_test"] = _entry(patterns, {"name": _NAME}, {"required": ["pattern"]})
    definitions.all["the_traffic"] = _entry(traffic, {"name": False}, {}, DEFAULT_TRAFFIC)
    parts = {
        "name": _NAME,
        "defaults": _mapping(_any_keys(of_tests)) | {"type": ["object", "null"]},
        "counters": _mapping(definitions.keys(Counters, is_swept=False))
        | {"type": ["object", "null"]},
        "run": _mapping(definitions.keys(RunKeys, is_swept=False)) | {"type": ["object", "null"]},
        "tests": _list(_reference("a_test")),
        "folder": {"type": "string"},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "linkgauge plan",
        **_mapping({key: part | {"description": DESCRIPTIONS[key]} for key, part in parts.items()}),
        "patternProperties": {"^x-": {"description": "Free, as a home for anchors"}},
        "required": ["tests"],
        "definitions": definitions.all,
    }


class _Definitions:
    """Most patterns share most keys, so each is written once."""

    def __init__(self) -> None:
        self.all: dict[str, Schema] = {}

    def keys(self, model: type[Model], is_swept: bool = True) -> dict[str, Schema]:
        fields = model.model_fields.items()
        return {key: self._shared(key, self._key(key, field, is_swept)) for key, field in fields}

    def _shared(self, key: str, schema: Schema) -> Schema:
        number = 1
        while self.all.setdefault(f"{key}.{number}", schema) != schema:
            number += 1
        return _reference(f"{key}.{number}")

    def _key(self, key: str, field: FieldInfo, is_swept: bool) -> Schema:
        if key == "traffic":
            forms = [_reference("the_traffic")]
        elif key == "workload":
            forms = [*self._forms(field.annotation, (), is_swept), {"type": "string"}]
            forms.append({"allOf": [{"required": ["pattern"]}, _reference("the_traffic")]})
        else:
            forms = self._forms(field.annotation, field.metadata, is_swept)
            if is_swept and ranges.quantity_of(field.annotation, field.metadata):
                forms.append(self._shared("range", _RANGE))
        schema: Schema = {"anyOf": [*forms, _list({"anyOf": forms})] if is_swept else forms}
        if description := field.description or DESCRIPTIONS.get(key):
            schema["description"] = description
        if field.default and isinstance(field.default, tuple):
            schema["default"] = list(field.default)
        elif isinstance(field.default, str | int | float):
            schema["default"] = field.default
        return schema

    def _forms(self, kind: Any, metadata: Sequence[Any], is_swept: bool) -> list[Schema]:
        """Return the ways to write one value."""
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._forms(arguments[0], arguments[1:], is_swept)
        for item in metadata:
            if isinstance(reader := getattr(item, "func", None), FromText):
                return _scalar(kind, reader)
        if origin in (Union, UnionType):
            return [form for part in arguments for form in self._forms(part, (), is_swept)]
        if origin is tuple:
            forms = self._forms(arguments[0], (), False)
            return [*forms, {"type": "array", "items": {"anyOf": forms}}]
        if is_subclass(kind, Model):
            keys = self.keys(kind, is_swept)
            required = [key for key, field in kind.model_fields.items() if field.is_required()]
            if len(required) == 1:  # Its value alone is short for the mapping.
                return [keys[required[0]], _mapping(keys) | {"required": required}]
            return [_mapping(keys)]
        return [_NULL] if kind is NoneType else [{}]


def _scalar(kind: Any, reader: FromText) -> list[Schema]:
    if bool in (kind, *get_args(kind)):
        return [{"type": "boolean"}, _spelt(reader.words)]
    if reader.words:
        return _words(reader.words)
    parts = get_args(kind) or (kind,)
    if int not in parts and float not in parts:
        return [{"type": ["string", "number"] if kind is str else "string"}]
    number: Schema = {"type": "integer" if int in parts else "number", "minimum": 0}
    if reader.bounds:
        number |= {"minimum": reader.bounds[0], "maximum": reader.bounds[1]}
    unit = "|".join(map(_in_any_case, reader.units)) if reader.units else "[a-zA-Z]*"
    text = {"type": "string", "pattern": f"^{_NUMBER}{'' if reader.bounds else f' *({unit})'}$"}
    words = [word for part in parts if get_origin(part) is Literal for word in get_args(part)]
    return [number, text, *(_words(words) if words else ())]


def _entry(
    patterns: Iterable[str], keys: Schema, rules: Schema, default: str | None = None
) -> Schema:
    """An entry is a pattern's name, or a mapping with only the keys of the patterns it names."""
    aliases = registry.ALIASES
    names = {name: [name, *(a for a in aliases if aliases[a] == name)] for name in patterns}
    known = [
        *({"const": name, "description": registry.summary(name)} for name in names),
        _spelt(word for words in names.values() for word in words),
    ]
    pattern = {"anyOf": [*known, _list({"anyOf": known})], "description": DESCRIPTIONS["pattern"]}
    branches = []
    for name, words in names.items():
        is_named = {"anyOf": [_spelt(words), {"type": "array", "contains": _spelt(words)}]}
        condition: Schema = {"properties": {"pattern": is_named}}
        if name != default:
            condition["required"] = ["pattern"]
        branches.append({"if": condition, "then": _reference(name)})
    mapping = {"type": "object", "properties": {"pattern": pattern, **keys}, "allOf": branches}
    return {"anyOf": [mapping | rules, *known]}


def _any_keys(owners: Iterable[Mapping[str, Schema]]) -> dict[str, Schema]:
    """Accept each key in any form in which one of its owners takes it."""
    found: dict[str, dict[str, Schema]] = {}
    for keys in owners:
        for key, schema in keys.items():
            found.setdefault(key, {})[schema["$ref"]] = schema
    return {key: {"anyOf": list(schemas.values())} for key, schemas in found.items()}


def _words(words: Sequence[str]) -> list[Schema]:
    """The first form is what an editor offers, and the second what else it lets pass."""
    return [{"enum": list(words)}, _spelt(words)]


def _spelt(words: Iterable[str]) -> Schema:
    return {"type": "string", "pattern": f"^({'|'.join(map(_in_any_case, words))})$"}


def _in_any_case(word: str) -> str:
    """JSON Schema's patterns take no flags."""
    return re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", word).replace("_", "[-_ ]")


def _mapping(keys: Mapping[str, Any]) -> Schema:
    return {"type": "object", "properties": dict(keys), "additionalProperties": False}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item, "minItems": 1}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
