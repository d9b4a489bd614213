"""Sizes and times are read from text."""

import re

import pytest

from linkgauge.orchestrator.model.units import format_number, parse_seconds, parse_size
from tests.support.commands import GIB, MIB


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("64M", 64 * MIB),
        ("64 mib", 64 * MIB),
        ("64MB", 64_000_000),
        ("1kb", 1000),
        ("1K", 1024),
        ("0.5GiB", GIB // 2),
        ("1e6", 1_000_000),
        ("4_294_967_300", 2**32 + 4),
    ],
)
def test_a_size_is_read_in_its_unit(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-4", "1.5", "12 parsecs", "1,024", "1e99", "nan", "٣"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match=re.escape(f'"{text}"')):
        parse_size(text)


def test_a_number_has_three_digits_even_where_it_rounds_up_to_a_power_of_ten():
    values = (9.9999, 10.0, 99.96, 0.09999, 9.994, 1234.5, 0)
    expected = ["10.0", "10.0", "100", "0.100", "9.99", "1234", "0.00"]
    assert list(map(format_number, values)) == expected


def test_a_time_is_read_in_its_unit():
    assert [parse_seconds(text) for text in ("250ms", "3", "2 min", "1h")] == [0.25, 3, 120, 3600]
