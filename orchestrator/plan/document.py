"""A plan's YAML is read as a tree of strings that remembers where everything was written.

Nothing is converted here. YAML's own rules would read the PCI address 0000:17:00.0 as 1020.0 and
010 as 8, so each key's type decides what its text means.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from linkgauge.orchestrator.model.errors import Place, PlanError
from linkgauge.orchestrator.model.text import as_key
from linkgauge.orchestrator.plan import limits, syntax
from linkgauge.orchestrator.plan.limits import Mistakes

ARGUMENTS_KEY = "args"
"""Below this key are a user's own names and values. They keep their spelling, and their quotes."""

_NULLS = ("", "~", "null", "Null", "NULL")

# [1,2,4] and [512,1K] are lists. [1,024], [1,5G] and [1,500, 2,500] may not be.
_DOUBTFUL = re.compile(r"\d+,0\d+\D*|\d{1,2},\d+ ?[^\d\s.eE_]+")
_GROUP = re.compile(r"\d{1,3},\d{3}")
_CUT = "is cut in two by its comma. Write a number as 1000 or 1.5."

NodeValue = str | list["Node"] | dict[str, "Node"] | None


@dataclass(frozen=True, slots=True)
class Node:
    value: NodeValue
    place: Place
    key_place: Place
    """This is where the node's key stands. A node without a key has its own place here."""

    @property
    def keys(self) -> dict[str, "Node"]:
        """Return the node's mapping, which is empty if the node holds anything else."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Node"]:
        """Return the nodes of a list, or the values of a mapping."""
        return self.value if isinstance(self.value, list) else list(self.keys.values())

    def holding(self, value: NodeValue) -> "Node":
        return Node(value, self.place, self.key_place)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def weight(self) -> int:
        """Return how many values the node holds."""
        text = self.value if isinstance(self.value, str) else "".join(self.keys)
        return limits.weight(text) + sum(item.weight() for item in self.items)

    def height(self) -> int:
        return max((1 + item.height() for item in self.items), default=0)

    def find(self, path: Sequence[str | int]) -> "Node":
        """Follow the path as far as it leads, and pass over each step that does not exist."""
        node = self
        for step in path:
            match node.value, step:
                case dict(children), str(key) if key in children:
                    node = children[key]
                case list(items), int(position) if position < len(items):
                    node = items[position]
        return node


def parse(text: str, file: str, mistakes: Mistakes, is_argument: bool = False) -> Node:
    """Raise `PlanError` if the text is not YAML, and note any lesser mistakes."""
    events = syntax.events(text, file)
    composer = _Composer(events, file, mistakes, is_argument)
    documents = (composer.node(event, 0) for event in events if isinstance(event, yaml.NodeEvent))
    filled = (node for node in documents if node.value is not None)
    root = next(filled, Node(None, Place(file, 1, 1), Place(file, 1, 1)))
    if second := next(filled, None):
        cause = 'a second document starts here. Remove the "---", or split the file.'
        raise PlanError.at(second.place, cause)
    return root


class _Composer:
    """An alias shares its anchor's node, so a plan is measured without being expanded."""

    def __init__(
        self, events: Iterator[Any], file: str, mistakes: Mistakes, in_arguments: bool
    ) -> None:
        self._in_arguments = in_arguments
        self._events = events
        self._file = file
        self._note = mistakes.note
        self._anchors: dict[str | None, Node | None] = {}
        self._values = 0

    def node(self, event: Any, depth: int) -> Node:
        place = syntax.place_of(event.start_mark, self._file)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        if (event.tag or "").startswith("!"):
            self._note(place, f'a plan has no tags, such as "{event.tag}". Remove it, or quote it.')
        self._count(limits.weight(getattr(event, "value", "")), depth, place)
        self._anchors[event.anchor] = None  # The node is not complete yet.
        value: NodeValue
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            if event.style and self._in_arguments:
                value = json.dumps(value, ensure_ascii=False)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(depth + 1)
        else:
            value = self._mapping(depth + 1)
        node = self._anchors[event.anchor] = Node(value, place, place)
        return node

    def _alias(self, name: str, place: Place, depth: int) -> Node:
        if name not in self._anchors:
            raise PlanError.at(place, f'"*{name}" needs an anchor "&{name}" above it.')
        if not (node := self._anchors[name]):
            raise PlanError.at(place, f'nesting is over the limit: "*{name}" is inside itself.')
        self._count(node.weight(), depth + node.height(), place)
        return node

    def _count(self, values: int, depth: int, place: Place) -> None:
        self._values += values
        if depth > limits.MAX_DEPTH:
            raise PlanError.at(place, f"nesting is over the limit of {limits.MAX_DEPTH}.")
        if self._values > limits.MAX_VALUES:
            cause = f"the plan and its aliases expand to over {limits.MAX_VALUES:,} values."
            raise PlanError.at(place, cause)

    def _children(self, depth: int, has_keys: bool = False) -> list[Node]:
        children: list[Node] = []
        in_arguments = self._in_arguments
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if has_keys:  # A key itself is never an argument.
                key = children[-1].value if len(children) % 2 else None
                self._in_arguments = isinstance(key, str) and (
                    in_arguments or as_key(key) == ARGUMENTS_KEY
                )
            children.append(self.node(event, depth))
        self._in_arguments = in_arguments
        return children

    def _list(self, depth: int) -> list[Node]:
        items = self._children(depth)
        has_spaces = any(_gap(left, right) != 1 for left, right in pairwise(items))
        for left, right in pairwise(items):
            number = _cut_number(left, right)
            if _DOUBTFUL.fullmatch(number) or (has_spaces and _GROUP.fullmatch(number)):
                self._note(left.place, f'"{number}" {_CUT} Put a space after it for two values.')
        return items

    def _mapping(self, depth: int) -> dict[str, Node]:
        children = self._children(depth, has_keys=True)
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for n in range(0, len(children), 2):
            written, place, value = children[n].value, children[n].place, children[n + 1]
            if not isinstance(written, str):
                self._note(place, "a key must be a word.")
            elif n and (number := _cut_number(children[n - 1], children[n])):
                self._note(children[n - 1].place, f'"{number}" {_CUT} Put a list in [].')
            elif (key := written if self._in_arguments else as_key(written)) == "<<":
                for part in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(part.value, dict):
                        merged |= {k: v for k, v in part.value.items() if k not in merged}
                    else:
                        self._note(place, '"<<" merges only mappings.')
            elif key in own:
                line = own[key].key_place.line
                self._note(place, f'"{written}" is already set on line {line}. Keep one.')
            else:
                own[key] = Node(value.value, value.place, place)
        return merged | own


def _gap(left: Node, right: Node) -> int | None:
    """Count the characters between two plain values of one line."""
    if not isinstance(left.value, str) or left.place.line != right.place.line:
        return None
    return right.place.column - left.place.column - len(left.value)


def _cut_number(left: Node, right: Node) -> str:
    """Return the text of two values if only a comma between digits separates them, or else ""."""
    if _gap(left, right) != 1 or not isinstance(right.value, str):
        return ""
    text = f"{left.value},{right.value}"
    return text if re.fullmatch(r"[\d.]+,\d.*", text) else ""
