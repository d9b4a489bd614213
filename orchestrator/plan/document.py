"""YAML as a tree of strings that remembers where everything was written.

Nothing is converted here. YAML's own rules would read the PCI address 0000:17:00.0 as 1020.0 and
010 as 8, so each key's type decides what its text means.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from linkgauge.orchestrator.errors import Mistake, Place, PlanError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODES = 500_000
"""After aliases are expanded."""

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    place: Place
    key_place: Place
    """Where its key stands, or else the node itself."""

    def holding(self, value: "str | list[Node] | dict[str, Node] | None") -> "Node":
        return Node(value, self.place, self.key_place)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def find(self, path: Sequence[str | int]) -> "Node":
        """The deepest node along the path."""
        node = self
        for step in path:
            match node.value, step:
                case dict(children), str(key) if key in children:
                    node = children[key]
                case list(items), int(position) if position < len(items):
                    node = items[position]
        return node


def decode(raw: bytes, file: str) -> str:
    if len(raw) > MAX_FILE_BYTES:
        raise _error(Place(file, 1, 1), f"the file is over the limit of {MAX_FILE_BYTES:,} bytes.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        place = _place_after(error.object[: error.start].decode("utf-8", "replace"), file)
        raise _error(place, "this is not UTF-8 text. Save the file as UTF-8.") from None


def parse(text: str, file: str, mistakes: list[Mistake]) -> Node:
    """Raises if the text is not YAML. Lesser mistakes are added to the list."""
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise PlanError([_syntax_mistake(error, file)]) from None
    except yaml.reader.ReaderError as error:
        place = _place_after(text[: error.position], file)
        raise _error(place, f"character {error.character:#04x} has no place in a plan.") from None
    except RecursionError:
        raise _error(Place(file, 1, 1), f"nesting is over the limit of {MAX_DEPTH}.") from None
    if root is None:
        return Node(None, Place(file, 1, 1), Place(file, 1, 1))
    return _Converter(file, mistakes).convert(root, None, 0)


class _Converter:
    def __init__(self, file: str, mistakes: list[Mistake]) -> None:
        self._file = file
        self._mistakes = mistakes
        self._count = 0

    def convert(self, node: yaml.Node, key_place: Place | None, depth: int) -> Node:
        place = _place(node.start_mark, self._file)
        self._count += 1
        if depth > MAX_DEPTH:
            raise _error(place, f"nesting is over the limit of {MAX_DEPTH}.")
        if self._count > MAX_NODES:
            raise _error(place, f"aliases expand to over the limit of {MAX_NODES:,} values.")
        value: str | list[Node] | dict[str, Node] | None
        if isinstance(node, yaml.MappingNode):
            value = self._mapping(node, depth)
        elif isinstance(node, yaml.SequenceNode):
            value = [self.convert(item, None, depth + 1) for item in node.value]
        else:
            unquoted = isinstance(node, yaml.ScalarNode) and not node.style
            value = None if unquoted and node.value in _NULLS else node.value
        return Node(value, place, key_place or place)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key_node, value_node in node.value:
            place = _place(key_node.start_mark, self._file)
            key, value = key_node.value, self.convert(value_node, place, depth + 1)
            if not isinstance(key, str):
                self._mistakes.append(Mistake(place, "a key must be a word."))
            elif key == "<<":
                for part in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(part.value, dict):
                        merged = part.value | merged
                    else:
                        self._mistakes.append(Mistake(place, '"<<" merges only mappings.'))
            elif key in own:
                message = f'"{key}" is already set on line {own[key].key_place.line}. Keep one.'
                self._mistakes.append(Mistake(place, message))
            else:
                own[key] = value
        return merged | own


def _syntax_mistake(error: yaml.MarkedYAMLError, file: str) -> Mistake:
    mark = error.problem_mark or error.context_mark
    place = _place(mark, file) if mark else Place(file, 1, 1)
    if error.problem and "'\\t'" in error.problem:
        return Mistake(place, "YAML does not allow a tab here. Use spaces.")
    context = ""
    if error.context and error.context_mark:
        context = f" ({error.context} on line {error.context_mark.line + 1})"
    return Mistake(place, f"this is not valid YAML: {error.problem}{context}.")


def _place(mark: Any, file: str) -> Place:
    return Place(file, mark.line + 1, mark.column + 1)


def _place_after(text: str, file: str) -> Place:
    return Place(file, text.count("\n") + 1, len(text) - text.rfind("\n"))


def _error(place: Place, message: str) -> PlanError:
    return PlanError([Mistake(place, message)])
