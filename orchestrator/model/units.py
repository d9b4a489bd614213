"""Sizes, durations, rates and counts are read from text and written as text here."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone
from fractions import Fraction

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*(\S*)", re.ASCII)
_LIMIT = 2**62
_MAX_CHARS = 60

SIZE_UNITS: dict[str, int] = {"": 1, "b": 1, "byte": 1, "bytes": 1}
for _power, _letter in enumerate("kmgt", start=1):
    SIZE_UNITS |= {_letter: 1024**_power, f"{_letter}ib": 1024**_power}
    SIZE_UNITS |= {f"{_letter}i": 1024**_power, f"{_letter}b": 1000**_power}

TIME_UNITS: dict[str, Fraction | int] = {
    spelling: seconds
    for seconds, spellings in (
        (Fraction(1, 10**9), ("ns",)),
        (Fraction(1, 10**6), ("us", "\u00b5s", "\u03bcs", "usec")),
        (Fraction(1, 1000), ("ms", "msec")),
        (1, ("", "s", "sec", "secs", "second", "seconds")),
        (60, ("m", "min", "mins", "minute", "minutes")),
        (3600, ("h", "hr", "hour", "hours")),
    )
    for spelling in spellings
}
RATE_UNITS = {"": 1, "hz": 1, "khz": 1000}
BYTE_RATE_UNITS: dict[str, Fraction | int] = {"": 1}
for _power, _letter in enumerate(("", *"kmgt")):
    BYTE_RATE_UNITS |= {f"{_letter}b/s": 1000**_power, f"{_letter}ib/s": 1024**_power}
    BYTE_RATE_UNITS |= {f"{_letter}{bits}": Fraction(1000**_power, 8) for bits in ("bit/s", "bps")}

_AMBIGUOUS = {
    re.compile(r"[+-]?\d[\d.]*(?:[,' ]\d[\d.]*)+ ?[^\d\s]*|\d+(?:\.\d{3}){2,}\D*"): (
        "Write one number without separators, as in 1000 or 1.5, or a list, as in [1, 5]"
    ),
    re.compile(r"[+-]?0+(?:[89]|[1-9]\d+)"): (
        "A leading 0 means octal to some programs. Leave it out"
    ),
}
_BITS = re.compile(r"[\d ][kmgt]?i?bits?$", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


def parse_size(text: str, minimum: int = 1) -> int:
    """Read bytes. K, M, G and KiB, MiB, GiB are powers of two, and KB, MB, GB powers of ten."""
    if _BITS.search(text):
        raise ValueError(f'"{text}" is in bits. Write bytes, as in 8MB for 64Mbit')
    _refuse_thousands(text)
    size = _quantity(text, SIZE_UNITS, "a size, such as 4096, 64MiB or 1GB")
    if size.denominator != 1:
        raise ValueError(f'"{text}" is not a whole number of bytes')
    if size < minimum:
        raise ValueError(f'"{text}" is too small: the least is {counted(minimum, "byte")}')
    return int(size)


def parse_seconds(text: str) -> float:
    seconds = _quantity(text, TIME_UNITS, "a time, such as 500ms, 30s or 2min")
    if not 0 <= seconds <= 30 * 86400:
        raise ValueError(f'"{text}" is not between 0 and 30 days')
    return float(seconds)


def parse_byte_rate(text: str) -> float:
    """Read bytes a second, which may be written in bits. Only 0 goes without a unit."""
    if match := re.search(r"([kKmMgGtT])(b/[sS]|B[pP][sS])$", text):
        prefix = match[1].upper()
        raise ValueError(f'"{text}" may be bits or bytes. Write {prefix}bit/s or {prefix}B/s')
    rate = _quantity(text, BYTE_RATE_UNITS, "a rate, such as 360GB/s or 400Gbit/s")
    if rate and text[-1] not in "sS":
        raise ValueError(f'"{text}" has no unit. Write {text}GB/s or {text}Gbit/s')
    if rate and rate < 1000:
        raise ValueError(f'"{text}" is neither 0 nor at least 1kB/s')
    return float(rate)


def parse_hertz(text: str) -> float:
    return float(_quantity(text, RATE_UNITS, "a rate, such as 50Hz"))


def parse_number(text: str) -> float:
    return float(_quantity(text, {"": 1}, "a number"))


def parse_count(text: str) -> int:
    _refuse_thousands(text)
    count = _quantity(text, {"": 1}, "a whole number")
    if count.denominator != 1:
        raise ValueError(f'"{text}" is not a whole number')
    return int(count)


def format_size(size_bytes: int) -> str:
    """Write a size to four digits, in the largest binary unit that fits."""
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >= 1 << power:
            return f"{size_bytes / (1 << power):.4g} {unit}"
    return f"{size_bytes} B"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale * 0.9995:  # The next unit would round this up to 1e+03.
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns" if seconds else "0 s"


def format_number(value: float | None) -> str:
    """Write three digits or more, never with an exponent. A missing value is a dash."""
    if value is None:
        return "-"
    rounded = float(f"{abs(value):.3g}")
    decimals = next((d for d in range(10) if rounded >= 10 ** (2 - d)), 2)
    return f"{value:.{decimals}f}"


def rate_unit(billions: float, unit: str = "B/s") -> tuple[str, float]:
    """Return the unit that suits a rate, and its factor. The field writes 3000 GB/s, not 3 TB/s."""
    if billions >= 1 or billions <= 0:
        return f"G{unit}", 1.0
    return (f"M{unit}", 1e3) if billions >= 1e-3 else (f"k{unit}", 1e6)


def format_rate(gb_per_s: float, with_bits: bool = False) -> str:
    """Write a rate as in `23.9 MB/s`, or for a network as in `23.9 MB/s (191 Mbit/s)`."""
    unit, factor = rate_unit(gb_per_s)
    text = f"{format_number(gb_per_s * factor)} {unit}"
    return f"{text} ({format_bit_rate(gb_per_s)})" if with_bits else text


def format_bit_rate(gb_per_s: float) -> str:
    unit, factor = rate_unit(8 * gb_per_s, "bit/s")
    return f"{format_number(8 * gb_per_s * factor)} {unit}"


def with_prefix(unit: str, largest: float) -> tuple[float, str]:
    """Return a divisor that suits the largest of a counter's values, and the unit that remains."""
    if unit in ("B", "B/s", "Hz", "T/s", "1/s"):
        for divisor, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
            if largest >= divisor:
                return divisor, prefix + unit.removeprefix("1")
    return 1.0, "" if unit == "1" else unit


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _refuse_thousands(text: str) -> None:
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f'"{text}" is ambiguous. Write {text[:-4]} or {text.replace(".", "")}')


def _quantity(text: str, units: Mapping[str, Fraction | int], expected: str) -> Fraction | int:
    if len(text) > _MAX_CHARS:
        raise ValueError(f'"{text}" is not {expected}')
    for form, remedy in _AMBIGUOUS.items():
        if form.fullmatch(text):
            raise ValueError(f'"{text}" is ambiguous. {remedy}')
    match = _QUANTITY.fullmatch(" ".join(text.lower().replace("_", "").split()))
    if not match or match[2] not in units:
        raise ValueError(f'"{text}" is not {expected}')
    value = (int(match[1]) if match[1].isdecimal() else Fraction(match[1])) * units[match[2]]
    if not -_LIMIT < value < _LIMIT:
        raise ValueError(f'"{text}" is too large')
    return value


def period(start_ns: int, end_ns: int) -> str:
    """Write a span of wall-clock time in UTC, to the nearest second."""
    start, end = (
        datetime.fromtimestamp(round(ns / 1e9), timezone.utc) for ns in (start_ns, end_ns)
    )
    day = "" if start.date() == end.date() else f"{end:%Y-%m-%d} "
    return f"{start:%Y-%m-%d %H:%M:%S} to {day}{end:%H:%M:%S} UTC"
