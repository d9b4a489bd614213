"""The types of a plan's values. Each converts the text that was written."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from linkgauge.orchestrator import units
from linkgauge.orchestrator.errors import suggest

_MOST_BLOCKS = 2**30


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ListValued:
    """Marks a key whose one value is a list, so that only a list of lists sweeps it."""


def from_text(parse: Callable[[str], object]) -> BeforeValidator:
    def convert(value: object) -> object:
        if isinstance(value, dict | list):
            kind = "mapping" if isinstance(value, dict) else "list"
            raise ValueError(f"one value belongs here, not a {kind}")
        if value is None:
            raise ValueError("the value is missing")
        return parse(str(value).strip())

    return BeforeValidator(convert)


def word(text: str, choices: Iterable[str]) -> str:
    """One of the choices, in any letter case, with - or _."""
    cleaned = text.lower().replace("-", "_")
    if cleaned not in choices:
        raise ValueError(f'"{text}" is not known. {suggest(cleaned, choices)}')
    return cleaned


def one_of(*choices: str) -> BeforeValidator:
    return from_text(lambda text: word(text, choices))


def between(least: int, most: int) -> BeforeValidator:
    def parse(text: str) -> int:
        if not least <= (count := units.parse_count(text)) <= most:
            raise ValueError(f"{text} is not between {least:,} and {most:,}")
        return count

    return from_text(parse)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _size_or_auto(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else units.parse_size(text)


def _size_or_zero(text: str) -> int:
    return units.parse_size(text, least=0)


def _blocks_or_best(text: str) -> int | str:
    if text.lower() == "best":
        return "best"
    with suppress(ValueError):
        if 1 <= (count := units.parse_count(text)) <= _MOST_BLOCKS:
            return count
    raise ValueError(f'"{text}" is neither "best" nor a number between 1 and {_MOST_BLOCKS:,}')


def _positive_seconds(text: str) -> float:
    if not (seconds := units.parse_seconds(text)):
        raise ValueError("it must be more than 0")
    return seconds


def _positive_number(text: str) -> float:
    if (number := units.parse_number(text)) <= 0:
        raise ValueError("it must be more than 0")
    return number


def _switch(text: str) -> bool:
    return word(text, ("true", "false", "yes", "no", "on", "off")) in ("true", "yes", "on")


Switch = Annotated[bool, from_text(_switch)]
Text = Annotated[str, from_text(str)]
PositiveNumber = Annotated[float, from_text(_positive_number)]
Size = Annotated[int, from_text(units.parse_size)]
SizeOrZero = Annotated[int, from_text(_size_or_zero)]
SizeOrAuto = Annotated[int | Literal["auto"], from_text(_size_or_auto)]
Seconds = Annotated[float, from_text(units.parse_seconds)]
PositiveSeconds = Annotated[float, from_text(_positive_seconds)]
Blocks = Annotated[int, between(1, _MOST_BLOCKS)]
BlocksOrBest = Annotated[int | Literal["best"], from_text(_blocks_or_best)]
Threads = Annotated[int, between(1, 1024)]
