"""An entry of `tests` inherits the defaults, and gives a test for each point of its sweep."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar, cast, get_args

from pydantic import ValidationError

from linkgauge.orchestrator.model.errors import Mistake, nearest, suggest
from linkgauge.orchestrator.model.text import as_key
from linkgauge.orchestrator.patterns import registry
from linkgauge.orchestrator.patterns.base import Pattern
from linkgauge.orchestrator.patterns.fields import ListValued, Model, is_subclass
from linkgauge.orchestrator.patterns.interference.nested import Nested
from linkgauge.orchestrator.patterns.keys import keys_of, model_of
from linkgauge.orchestrator.plan import ranges, sweep
from linkgauge.orchestrator.plan.document import ARGUMENTS_KEY, Node
from linkgauge.orchestrator.plan.limits import MAX_MISTAKES, Mistakes

DEFAULT_TRAFFIC = "all_to_all"
_NESTING_KEYS = ("workload", "traffic")
"""These keys of a study may hold a pattern of their own."""
_BARE_COMPUTATIONS = ("gemm", "attention")

M = TypeVar("M", bound=Model)
Keys = Mapping[str, Node]


@dataclass(frozen=True)
class CompleteEntry:
    """This entry has one pattern and every key that it inherits, and is still to be swept."""

    pattern: str
    label: str
    node: Node
    axes: sweep.Axes

    def points(self, mistakes: Mistakes) -> Iterator[tuple[Pattern, str, Node]]:
        """Yield the parameters, the label and the node of each valid point."""
        failures = 0
        for point, label in sweep.points(self.node, self.axes):
            if params := _parameters(point, mistakes):
                yield params, f"{self.label} {label}".strip(), point
            elif (failures := failures + 1) > MAX_MISTAKES:
                return  # The other points would mostly repeat these mistakes.


def complete(
    entry: Node, defaults: Keys, forced: Keys, counter: sweep.SweepCounter, mistakes: Mistakes
) -> Iterator[CompleteEntry]:
    """Yield the entry once for each of its patterns. `forced` beats the entry's own keys."""
    if "pattern" not in entry.keys:
        keys = islice(entry.keys, MAX_MISTAKES)
        if typo := next((key for key in keys if nearest(key, ["pattern"])), None):
            mistakes.note(entry.keys[typo].key_place, unknown_key(typo, ["pattern"]))
        else:
            choices = suggest("", registry.names())
            mistakes.note(entry.place, f'this test has no "pattern". {choices}')
        return
    # The pattern decides what the other keys mean, so axes over patterns are swept first.
    entry, defaults, forced = _with_swept_sides(entry, defaults, forced)
    counter.check(entry, outer_axes := _pattern_axes(entry))
    for outer, label in sweep.points(entry, outer_axes):
        node = _with_inherited(outer, defaults, forced, mistakes)
        node = node and _with_ranges(node, model_of(_pattern_of(node)), mistakes)
        axes = dict(_axes(node, model_of(_pattern_of(node)), (), mistakes)) if node else {}
        counter.add(node or outer, axes)
        if node:
            yield CompleteEntry(node.keys["pattern"].plain(), label, node, axes)


def validate(model: type[M], values: Any, node: Node, mistakes: Mistakes) -> M | None:
    """Return None if there are mistakes in the values, which take their places from the node."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for detail in error.errors()[: MAX_MISTAKES + 1]:
            mistakes.extend([_explained(model, node, detail)])
        return None


def unknown_key(key: str, known: Iterable[str]) -> str:
    return f'unknown key "{key}". {suggest(key, known)}'


def as_entry(node: Node) -> Node:
    """A pattern's name alone is short for `{pattern: name}`."""
    return node if isinstance(node.value, dict) else node.holding({"pattern": node})


def merge(base: Keys, over: Keys) -> dict[str, Node]:
    """Mappings such as `gemm` merge key by key."""
    merged = dict(base)
    for key, node in over.items():
        below = merged.pop(key, node).value
        if isinstance(below, dict) and isinstance(node.value, dict):
            node = node.holding(merge(below, node.value))
        merged[key] = node
    return merged


def _pattern_of(node: Node) -> type[Pattern]:
    return registry.find(node.keys["pattern"].plain())[1]


def _parameters(point: Node, mistakes: Mistakes) -> Pattern | None:
    pattern = _pattern_of(point)
    values = {key: node.plain() for key, node in point.keys.items() if key != "pattern"}
    nested = {k: n for k, n in point.keys.items() if k in keys_of(pattern) and _is_nested(k, n)}
    inners = {key: _parameters(node, mistakes) for key, node in nested.items()}
    for key, inner in inners.items():
        # One with mistakes has a placeholder, so that the other keys are checked too.
        values[key] = Nested(inner or cast(Pattern, None), frozenset(nested[key].keys))
    valid = validate(model_of(pattern), values, point, mistakes)
    return pattern.from_values(vars(valid)) if valid and all(inners.values()) else None


def _is_nested(key: str, node: Node) -> bool:
    return key in _NESTING_KEYS and "pattern" in node.keys


def _with_swept_sides(entry: Node, defaults: Keys, forced: Keys) -> tuple[Node, Keys, Keys]:
    """Move a list of workloads or of traffic that a study inherits into its entry."""
    try:
        own = keys_of(registry.find(str(entry.keys["pattern"].value))[1])
    except ValueError:
        return entry, defaults, forced
    sides = _only(merge(merge(defaults, entry.keys), forced), own.keys() & _NESTING_KEYS)
    swept = {k: n for k, n in sides.items() if isinstance(n.keys.get("pattern", n).value, list)}
    return entry.holding(entry.keys | swept), defaults, _without(forced, swept)


def _pattern_axes(entry: Node) -> sweep.Axes:
    nodes: dict[tuple[str, ...], Node | None] = {("pattern",): entry.keys["pattern"]}
    for key, node in _only(entry.keys, _NESTING_KEYS).items():
        nodes |= {(key,): node, (key, "pattern"): node.keys.get("pattern")}
    return {
        path: node.value
        for path, node in nodes.items()
        if node and isinstance(node.value, list) and node.value
    }


def _with_inherited(entry: Node, defaults: Keys, forced: Keys, mistakes: Mistakes) -> Node | None:
    """Return the entry with its pattern's proper name, and with every key that it inherits."""
    named = entry.keys["pattern"]
    try:
        if not isinstance(named.value, str):
            raise ValueError(f"one name belongs here. {suggest('', registry.names())}")
        name, pattern = registry.find(named.value)
    except ValueError as error:
        mistakes.note(named.place, f"pattern: {error}")
        return None
    own = keys_of(pattern)
    keys = merge(merge(_only(defaults, own), entry.keys), _only(forced, own))
    keys["pattern"] = named.holding(name)
    if "traffic" not in own:
        return entry.holding(keys)
    traffic = as_entry(keys.get("traffic", entry.holding({})))
    keys["traffic"] = traffic.holding({"pattern": traffic.holding(DEFAULT_TRAFFIC)} | traffic.keys)
    if "workload" in own and "workload" in keys:
        keys["workload"] = _as_workload(keys["workload"])
    # A nested pattern inherits from its test as a test does from the defaults.
    inherited = _without(merge(defaults, keys), own)
    for key, written in _only(keys, own).items():
        if not _is_nested(key, written):
            continue
        if not (node := _with_inherited(written, inherited, _without(forced, own), mistakes)):
            return None
        if not (inner := _pattern_of(node)).can_be_traffic:
            named = node.keys["pattern"]
            cause = f"{named.value} cannot be the {key} of another pattern."
            mistakes.note(named.place, f"{key}: {cause}")
            return None
        keys = _without(keys, keys_of(inner).keys() - own) | {key: node}
    return entry.holding(keys)


def _as_workload(node: Node) -> Node:
    """A word alone is short for a mapping: `gemm`, `attention`, `FILE:FUNCTION` or a pattern."""
    if not isinstance(text := node.value, str):
        return node
    if as_key(text) in _BARE_COMPUTATIONS:
        return node.holding({as_key(text): node.holding({})})
    return node.holding({"python" if ":" in text else "pattern": node})


def _only(keys: Keys, wanted: Container[str]) -> dict[str, Node]:
    return {key: node for key, node in keys.items() if key in wanted}


def _without(keys: Keys, unwanted: Container[str]) -> dict[str, Node]:
    return {key: node for key, node in keys.items() if key not in unwanted}


def _with_ranges(node: Node, model: type[Model], mistakes: Mistakes) -> Node:
    """Write each range out as a list. A key whose range is wrong is left out."""
    fields = model.model_fields
    keys: dict[str, Node | None] = dict(node.keys)
    for key, child in _only(node.keys, fields).items():
        kind = fields[key].annotation
        if _is_nested(key, child):
            keys[key] = _with_ranges(child, model_of(_pattern_of(child)), mistakes)
        elif child.keys and (inner := _model_in(kind)):
            keys[key] = _with_ranges(child, inner, mistakes)
        elif ranges.has_range(child) and (what := ranges.quantity_of(kind, fields[key].metadata)):
            keys[key] = ranges.expanded(key, child, what, mistakes)
    return node.holding({key: child for key, child in keys.items() if child})


def _axes(
    node: Node, model: type[Model], path: tuple[str, ...], mistakes: Mistakes
) -> Iterator[tuple[tuple[str, ...], list[Node]]]:
    fields = model.model_fields
    for key, child in _only(node.keys, fields).items():
        if _is_nested(key, child):
            yield from _axes(child, model_of(_pattern_of(child)), (*path, key), mistakes)
        elif key == ARGUMENTS_KEY:
            for name, argument in child.keys.items():
                if argument.value and isinstance(argument.value, list):
                    yield (*path, key, name), argument.value
        elif not isinstance(child.value, list):
            if child.keys and (inner := _model_in(fields[key].annotation)):
                yield from _axes(child, inner, (*path, key), mistakes)
        elif not child.value:
            mistakes.note(child.place, f"{key}: the list is empty.")
            yield (*path, key), []
        elif ListValued not in fields[key].metadata or isinstance(child.value[0].value, list):
            yield (*path, key), child.value


def _model_in(annotation: Any) -> type[Model] | None:
    if is_subclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _explained(model: type[Model], root: Node, detail: Any) -> Mistake:
    """Turn one of pydantic's errors into a mistake at its place in the plan."""
    path = detail["loc"]
    node = root.find(path)
    keys = [step for step in path if isinstance(step, str)]
    key = keys[-1] if keys else ""
    match detail["type"]:
        case "extra_forbidden":
            for step in keys[:-1]:
                model = _model_in(model.model_fields[step].annotation) or model
            return Mistake(node.key_place, unknown_key(key, model.model_fields))
        case "missing":
            return Mistake(node.place, f'"{key}" is missing.', is_missing_key=True)
        case "model_type":
            cause = "keys and values belong here, as in {key: value}"
        case "value_error":
            cause = str(detail["ctx"]["error"])
        case _:
            cause = detail["msg"]
    message = f"{key}: {cause}" if key else cause
    return Mistake(node.place, message if message.endswith((".", "?")) else f"{message}.")
