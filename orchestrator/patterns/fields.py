"""These are the types of a plan's values. Each one converts the text that was written."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeGuard, TypeVar, Union, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from linkgauge.orchestrator.model import units
from linkgauge.orchestrator.model.errors import suggest
from linkgauge.orchestrator.model.text import as_ascii, as_key, is_one_line
from linkgauge.orchestrator.model.units import SIZE_UNITS, TIME_UNITS

T = TypeVar("T")

_MAX_BLOCKS = 2**30
_ON, _OFF = ("true", "yes", "on"), ("false", "no", "off")

# The lambda is there because pydantic 2.7 refuses `str` itself.
AS_TEXT = pydantic.PlainSerializer(lambda value: str(value), return_type=str)


class Model(BaseModel):
    """A model validates one mapping of a plan, and refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ListValued:
    """This marks a key whose one value is a list, so that only a list of lists sweeps it."""


@dataclass(frozen=True)
class FromText:
    """`parse` converts one value, and the other fields tell an editor what may be written."""

    parse: Callable[[str], object]
    words: tuple[str, ...] = ()
    bounds: tuple[int, int] | None = None
    units: tuple[str, ...] = ()

    def __call__(self, value: object) -> object:
        if isinstance(value, dict | list):
            kind = "mapping" if isinstance(value, dict) else "list"
            raise ValueError(f"one value belongs here, not a {kind}")
        if value is None:
            raise ValueError("the value is missing")
        return self.parse(as_ascii(str(value)).strip())


def from_text(
    parse: Callable[[str], object], words: Iterable[str] = (), units: Iterable[str] = ()
) -> BeforeValidator:
    """Read a value with `parse`, which raises `ValueError` with the cause if it cannot."""
    return BeforeValidator(FromText(parse, tuple(words), units=tuple(units)))


def described(text: str) -> object:
    """Give a key the text that an editor shows for it."""
    return pydantic.Field(description=text)


def word(text: str, choices: Iterable[str]) -> str:
    """Return the choice that the text spells, in any letter case and with -, _ or a space."""
    if (cleaned := as_key(text)) not in choices:
        raise ValueError(f'"{text}" is not known. {suggest(cleaned, choices)}')
    return cleaned


def one_of(*choices: str) -> BeforeValidator:
    return from_text(lambda text: word(text, choices), choices)


def in_any_spelling(kind: Any) -> Any:
    """Let a `Literal` and a `bool` be written in any spelling, as every word of a plan may be."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal and all(isinstance(choice, str) for choice in arguments):
        return Annotated[kind, one_of(*arguments)]
    if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
        return in_any_spelling(arguments[0]) | None
    return Switch if kind is bool else kind


def between(minimum: int, maximum: int) -> BeforeValidator:
    """Accept a whole number from `minimum` to `maximum`."""

    def parse(text: str) -> int:
        if not minimum <= (count := units.parse_count(text)) <= maximum:
            raise ValueError(f"{text} is not between {minimum:,} and {maximum:,}")
        return count

    return BeforeValidator(FromText(parse, bounds=(minimum, maximum)))


def _not_below_min(maximum: int | None, info: ValidationInfo) -> int | None:
    min_key = str(info.field_name).replace("max", "min")
    if maximum is not None and maximum < info.data.get(min_key, 0):
        raise ValueError(f"{maximum} is less than {min_key}")
    return maximum


NOT_BELOW_MIN = AfterValidator(_not_below_min)
"""This checks a `max_` key against its `min_` key, which must be declared before it."""


def is_subclass(kind: Any, parent: type[T]) -> TypeGuard[type[T]]:
    """Test any annotation. In Python 3.10, `tuple[int, ...]` would pass for a class."""
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, parent)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _size_or_auto(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else units.parse_size(text)


def _blocks_or_best(text: str) -> int | str:
    if text.lower() == "best":
        return "best"
    if not text[:1].isalpha() and 1 <= (count := units.parse_count(text)) <= _MAX_BLOCKS:
        return count
    raise ValueError(f'"{text}" is neither "best" nor a number between 1 and {_MAX_BLOCKS:,}')


def _switch_or_all(text: str) -> bool | str:
    return "all" if (choice := word(text, (*_ON, *_OFF, "all"))) == "all" else choice in _ON


def _positive(number: float) -> float:
    if number <= 0:
        raise ValueError("it must be more than 0")
    return number


def _text(text: str) -> str:
    if text and not is_one_line(text):
        raise ValueError("one line of text belongs here")
    return text


Switch = Annotated[bool, from_text(lambda text: word(text, _ON + _OFF) in _ON, _ON + _OFF)]
SwitchOrAll = Annotated[bool | Literal["all"], from_text(_switch_or_all, (*_ON, *_OFF, "all"))]
ByteRate = Annotated[float, from_text(units.parse_byte_rate, units=units.BYTE_RATE_UNITS)]
Text = Annotated[str, from_text(_text)]
PositiveNumber = Annotated[float, from_text(units.parse_number), AfterValidator(_positive)]
Size = Annotated[int, from_text(units.parse_size, units=SIZE_UNITS)]
SizeOrZero = Annotated[int, from_text(partial(units.parse_size, minimum=0), units=SIZE_UNITS)]
SizeOrAuto = Annotated[int | Literal["auto"], from_text(_size_or_auto, units=SIZE_UNITS)]
Seconds = Annotated[float, from_text(units.parse_seconds, units=TIME_UNITS)]
PositiveSeconds = Annotated[Seconds, AfterValidator(_positive)]
Blocks = Annotated[int, between(1, _MAX_BLOCKS)]
BlocksOrBest = Annotated[int | Literal["best"], from_text(_blocks_or_best)]
Threads = Annotated[int, between(1, 1024)]
QueuePairs = Annotated[int, between(1, 256)]
Count = Annotated[int, between(1, 10**6)]
CountOrZero = Annotated[int, between(0, 10**6)]
Seed = Annotated[int, between(0, 2**32 - 1)]
Pairs = Literal["all", "local", "remote"]
