"""A range is short for a list of values."""

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.plan.loader import parse_plan


def points(text, *settings):
    return [(test.sweep, test.params_json) for test in parse_plan(text, "p.yaml", settings).tests]


def entry(line):
    return f"tests:\n- pattern: a2a\n  {line}"


def mistakes(text, *settings):
    with pytest.raises(PlanError) as caught:
        parse_plan(text, "p.yaml", settings)
    return str(caught.value).splitlines()


@pytest.mark.parametrize(
    "text",
    [
        *("8B..1GiB", "8..1G", "8 b .. 1 gib", "8...1024M", "8B\u20261GiB", "8..1Gx2"),
        *("8 bytes..1G X 2", "8..1G *2", "8..1G \u00d72", "8..1.5G", "0.8e+1..2e+9", "[8..1G]"),
    ],
)
def test_a_range_of_sizes_doubles_however_it_is_spelt(text):
    tests = parse_plan(entry(f"size: {text}"), "p.yaml").tests
    assert [test.params.key_values()["size"] for test in tests] == [2**n for n in range(3, 31)]
    assert [test.sweep for test in tests[::9]] == [
        f"size={label}" for label in ("8B", "4KiB", "2MiB", "1GiB")
    ]


@pytest.mark.parametrize(
    ("key", "short", "long"),
    [
        ("size", "64KiB..256MiB x16", "[64KiB, 1MiB, 16MiB, 256MiB]"),
        ("size", "1M..2M +512K", "[1MiB, 1536KiB, 2MiB]"),
        ("size", "32KB..256KB", "[32KB, 64KB, 128KB, 256KB]"),
        ("size", "1K..1K", "[1KiB]"),
        ("size", "[4, 1K..2K,1G, 3..9 x3, auto]", "[4, 1KiB, 2KiB, 1G, 3B, 9B, auto]"),
        ("offset", "0..128+64", "[0, 64B, 128B]"),
        ("blocks", "1..32", "[1, 2, 4, 8, 16, 32]"),
        ("blocks", "[null, 1..6 +2, best]", "[null, 1, 3, 5, best]"),
        ("duration", "0.1s..1.2s +0.5s", "[100ms, 600ms, 1100ms]"),
        ("settle", "10ms..1s x10", "[10ms, 100ms, 1s]"),
    ],
)
def test_a_range_gives_the_tests_of_its_list(key, short, long):
    assert points(entry(f"{key}: {short}")) == points(entry(f"{key}: {long}"))


@pytest.mark.parametrize(
    "texts",
    [
        ["defaults: {size: %s}\ntests: [a2a, {pattern: ring, size: 8}]"],
        ["tests: [{pattern: gemm_interference, traffic: {pattern: [a2a, ring], size: %s}}]"],
        ["tests: [{pattern: gemm_interference, size: %s, repeats: [1, 2]}]"],
        ["tests: [{pattern: [a2a, ring], size: 8}]", "size=%s"],
        ["tests: [a2a, ring]", "tests.ring.size=%s"],
        ["tests: [gemm_interference]", "traffic.size=%s"],
    ],
)
def test_a_range_goes_wherever_a_list_does(texts):
    short, long = (
        points(*(text.replace("%s", value) for text in texts))
        for value in ("1K..4K", "[1KiB, 2KiB, 4KiB]")
    )
    assert short == long
    assert any("size=2KiB" in label for label, _ in short)


@pytest.mark.parametrize(("pattern", "key"), [("pointer_chase", "stride"), ("survey", "mtu")])
def test_every_key_that_is_a_size_takes_a_range_of_sizes(pattern, key):
    tests = parse_plan(f"tests: [{{pattern: {pattern}, {key}: 512B..2KiB}}]", "p.yaml").tests
    assert [test.params.key_values()[key] for test in tests] == [512, 1024, 2048]


def test_a_key_inside_a_mapping_takes_a_range():
    found = points("tests: [{pattern: gemm_interference, gemm: {m: 64..128}}]")
    assert [label for label, _ in found] == ["m=64", "m=128"]


def test_text_with_two_dots_stays_text():
    plan = parse_plan(
        "tests: [{name: 1..4, pattern: survey, nics: 'eth1..4', expect: {by_model: {model: 1..4}}},"
        " {pattern: transfers, transfers: 'G[0..1]->G0->G0'}]",
        "p.yaml",
    )
    assert [test.title for test in plan.tests] == ["1..4", "transfers"]
    assert '"eth1..4"' in plan.tests[0].params_json
    assert '"model":"1..4"' in plan.tests[0].params_json


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1G..8", '"1G..8" runs backwards. Write 8..1G.'),
        ("0..1G", "never ends, because it multiplies 0. Start above 0, or give a step"),
        ("8..1G x1", "never ends. Its factor must be 2 or more."),
        ("8..1G +0", "never ends. Its step must be more than 0."),
        ("8..1G x1.5", '"1.5" is not a whole number.'),
        ("1..1G +1", "has 1,073,741,824 values, which takes the sweep over the limit of 50,000"),
        ("8..1 parsec", '"1 parsec" is not a size'),
        ("auto..1G", '"auto" is not a size'),
        *((text, "is not a range, such as 8B..1GiB,") for text in ("8..", "..8", "1..2..4")),
        *((text, "is not a range, such as 8B..1GiB,") for text in ("1..8 x", "1..8 x2 +1")),
    ],
)
def test_a_wrong_range_is_one_mistake_at_its_place(text, cause):
    (line,) = mistakes(entry(f"size: {text}"))
    assert line.startswith("p.yaml:3:9: size: ")
    assert cause in line


def test_a_wrong_range_in_a_list_or_an_argument_has_its_own_place_and_hides_no_other_mistake():
    found = mistakes("defaults: {size: [8, 4..2]}\ntests: [{pattern: a2a, mode: raed}]")
    assert [line.split(": ")[0] for line in found] == ["p.yaml:1:22", "p.yaml:2:30"]
    (line,) = mistakes("tests: [a2a, ring]", "size=4..2")
    assert line.startswith("--set size=4..2")


def test_the_values_of_a_range_are_held_to_the_bounds_of_their_key():
    (line,) = mistakes(entry("threads: 512..2048"))
    assert line == "p.yaml:3:12: threads: 2048 is not between 1 and 1,024."


def test_ranges_count_towards_the_limit_on_points():
    (line,) = mistakes("tests: [{pattern: a2a, size: 1..300 +1, blocks: 1..300 +1}]")
    assert "this sweep has 90,000 points" in line
    (line,) = mistakes(entry("size: [1..30000 +1, 1..30000 +1]"))
    assert line.startswith("p.yaml:3:23: ")
