"""These read the values of variables and arguments, or raise `ValueError` with the cause."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from linkgauge.orchestrator.model import units
from linkgauge.orchestrator.plan.cfg.language import parse_bytes
from linkgauge.workers.kernels import MAX_ENDS
from linkgauge.workers.protocol.tasks import MAX_ITERATIONS
from linkgauge.workers.protocol.tuning import MAX_FILL_BYTES

T = TypeVar("T")
Check = Callable[[str], Any]

_MAX_INT = 2**31 - 1
_MAX_SECONDS = 30 * 86400
_NAMED_TESTS = {"dma": "1-8", "gfx": "9-16", "fast": "1,2,7-10,15,16"}


def integer(low: int = -_MAX_INT, high: int = _MAX_INT, step: int = 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[+-]?\d{1,18}", text, re.ASCII):
            raise ValueError(f'"{text}" is not a whole number')
        if not low <= (value := int(text)) <= high:
            raise ValueError(f"{text} is not between {low:,} and {high:,}")
        if value % step:
            raise ValueError(f"{text} is not a multiple of {step}")
        return value

    return parse


INDEX, COUNT = integer(0, 2**30), integer(1, 2**30)


def list_of(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [parse(item.strip()) for item in text.split(",")]


def iterations(text: str) -> None:
    if not integer(-_MAX_SECONDS, MAX_ITERATIONS)(text):
        raise ValueError("0 would never end. Give a count, or seconds as a negative number")


def hex_bytes(text: str) -> None:
    if not re.fullmatch(rf"(?:[0-9a-fA-F]{{2}}){{1,{MAX_FILL_BYTES}}}", text):
        raise ValueError(f'"{text}" is not 1 to {MAX_FILL_BYTES} pairs of hex digits')


def letters(known: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if set(text.upper()) - set(known) or len(set(text.upper())) < len(text):
            raise ValueError(f'"{text}" is not a choice of different letters from {known}')
        return text.upper()

    return parse


def limit(text: str) -> None:
    if units.parse_number(text) < 0:
        raise ValueError(f"{text} is negative")


def size(text: str) -> int:
    if not (size_bytes := parse_bytes(text)):
        raise ValueError("0 is no size")
    return size_bytes


def end_counts(text: str) -> tuple[int, int]:
    """Read A2A_MODE as the numbers of sources and of destinations."""
    if ":" not in text:
        return [(1, 1), (1, 0), (0, 1)][integer(0, 2)(text)]
    sources, destinations = map(integer(0, MAX_ENDS), text.split(":", 1))
    if not sources and not destinations:
        raise ValueError(f"{text} has neither a source nor a destination")
    return sources, destinations


def smoke_tests(text: str) -> set[int]:
    spans = list_of(lambda item: list(map(integer(1, 16), item.split("-", 1))))
    found = spans(_NAMED_TESTS.get(text.lower(), text))
    return {number for ends in found for number in range(min(ends), max(ends) + 1)}
