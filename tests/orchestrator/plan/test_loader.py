"""A right plan expands into tests, and a wrong one is told its mistakes."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.errors import InputError, PlanError
from linkgauge.orchestrator.plan.loader import load_plan, parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.plans import built_in_plans
from tests.support.clusters import stored_params
from tests.support.commands import MIB


def expanded(text, *settings):
    return parse_plan(text, "p.yaml", settings).tests


def mistakes(text, *settings):
    with pytest.raises(PlanError) as caught:
        parse_plan(text, "p.yaml", settings)
    return [str(mistake) for mistake in caught.value.mistakes]


def test_axes_multiply_and_the_last_changes_fastest():
    tests = expanded("tests: [{pattern: all_to_all, size: [1K, 2K], mode: [read, write, copy]}]")
    assert [(stored_params(t).size, stored_params(t).mode) for t in tests] == [
        (size, mode) for size in (1024, 2048) for mode in ("read", "write", "copy")
    ]
    assert tests[1].sweep == "size=1K mode=write"


def test_defaults_reach_only_patterns_that_take_them_and_can_be_swept():
    tests = expanded("""
    defaults: {size: [1K, 2K], max_peers: 2, iterations: 4}
    tests: [{pattern: all_to_all}, {pattern: remote_write, size: 8K}]
    """)
    assert [(t.name, stored_params(t).size, stored_params(t).iterations) for t in tests] == [
        ("all_to_all", 1024, 4),
        ("all_to_all", 2048, 4),
        ("remote_write", 8192, 4),
    ]
    assert stored_params(tests[2]).max_peers == 2


def test_traffic_inherits_from_its_test_and_the_defaults():
    tests = expanded("""
    defaults: {size: 1M, threads: 2, gemm: {dtype: bf16}}
    tests:
      - pattern: gemm_interference
        size: 2M
        gemm: {m: [64, 128]}
        traffic: {pattern: remote_write, blocks: [4, 16]}
    """)
    assert [(stored_params(t).gemm.m, stored_params(t).traffic.blocks) for t in tests] == [
        (64, 4),
        (64, 16),
        (128, 4),
        (128, 16),
    ]
    params = stored_params(tests[0])
    assert (params.traffic.size, params.traffic.threads, params.gemm.dtype) == (2 * MIB, 2, "bf16")


def test_patterns_and_whole_mappings_can_be_swept():
    tests = expanded("""
    tests:
      - pattern: [remote_write, parallel_copy]
      - pattern: gemm_interference
        gemm: [{m: 8, n: 8}, {m: 16, n: 4}]
        traffic: [all_to_all, {pattern: transfers, transfers: C0->C0->C0}]
    """)
    assert [t.pattern for t in tests[:2]] == ["remote_write", "parallel_copy"]
    assert [
        (type(t.params.traffic.pattern).__name__, stored_params(t).gemm.n) for t in tests[2:]
    ] == [
        ("AllToAll", 8),
        ("AllToAll", 4),
        ("Transfers", 8),
        ("Transfers", 4),
    ]


def test_a_list_of_transfers_is_one_value_and_a_list_of_lists_a_sweep():
    def counts(value):
        tests = expanded(f"tests: [{{pattern: transfers, transfers: {value}}}]")
        return [len(stored_params(test).transfers) for test in tests]

    assert counts("[C0->C0->C0, N->C0->C0]") == [2]
    assert counts("[[C0->C0->C0, N->C0->C0], [C0->C0->N]]") == [2, 1]


def test_unnamed_tests_of_one_pattern_get_different_names():
    assert [t.name for t in expanded("tests: [a2a, All-To-All]")] == ["all_to_all", "all_to_all-2"]


def test_an_unnamed_test_does_not_take_a_name_that_the_plan_has_given():
    tests = expanded(
        "tests: [{name: ring, pattern: ring}, ring, ring, {name: ring-3, pattern: a2a}]"
    )
    assert [test.name for test in tests] == ["ring", "ring-2", "ring-4", "ring-3"]


def test_null_takes_back_a_default():
    (test,) = expanded("defaults: {blocks: 4}\ntests: [{pattern: a2a, blocks: null}]")
    assert stored_params(test).blocks is None


def test_a_tests_own_key_beats_a_merged_one():
    (test,) = expanded("""
    x-small: &small {size: 1K, warmups: 7}
    tests: [{<<: *small, pattern: all_to_all, warmups: 1}]
    """)
    assert (stored_params(test).size, stored_params(test).warmups) == (1024, 1)


def test_set_overrides_every_test_or_one():
    text = "tests: [{pattern: a2a, size: 1K}, {name: b, pattern: gemm_interference}]"
    first, second = expanded(text, "size=4K", "tests.b.warmups=9", "gemm.m=32", "tests.0.mode=read")
    assert (stored_params(first).size, stored_params(first).warmups, stored_params(first).mode) == (
        4096,
        3,
        "read",
    )
    assert (
        stored_params(second).traffic.size,
        stored_params(second).warmups,
        stored_params(second).gemm.m,
    ) == (
        4096,
        9,
        32,
    )
    assert [stored_params(t).size for t in expanded("tests: [a2a]", "size=[1,2]")] == [1, 2]
    assert stored_params(expanded(text, "defaults.size=4K")[0]).size == 1024
    assert parse_plan(text, "p", ["counters.rate=5Hz"]).counters.rate == 5


def test_every_mistake_is_listed_once_with_its_place():
    text = """\
name: nightly
defalts: {size: 1M}
counters: {rate: fast, groups: [busy, powr]}
tests:
  - pattern: all_to_al
  - pattern: all_to_all
    size: [1MiB, 12 parsecs]
    mode: [copy, raed]
    iteratons: 5
  - pattern: gemm_interference
    gemm: {m: 0, dtyp: bf16}
    traffic: {pattern: transfers, transfers: ["G0->X0->G1"]}
  - size: 1M
"""
    assert mistakes(text) == [
        'p.yaml:2:1: unknown key "defalts". Did you mean "defaults"?',
        'p.yaml:3:18: rate: "fast" is not a rate, such as 50Hz.',
        'p.yaml:3:39: groups: "powr" is not known. Did you mean "power"?',
        'p.yaml:5:14: pattern: "all_to_al" is not known. Did you mean "all_to_all"?',
        'p.yaml:7:18: size: "12 parsecs" is not a size, such as 4096, 64MiB or 1GB.',
        'p.yaml:8:18: mode: "raed" is not known. Did you mean "read"?',
        'p.yaml:9:5: unknown key "iteratons". Did you mean "iterations"?',
        "p.yaml:11:15: m: 0 is not between 1 and 2,147,483,647.",
        'p.yaml:11:18: unknown key "dtyp". Did you mean "dtype"?',
        'p.yaml:12:47: transfer: "X0" in "G0->X0->G1" is not an executor. Write G0 for a kernel on '
        "GPU 0, D0 for its copy engine, C0 for threads on NUMA node 0, or N for the nearest NICs.",
        mistakes("\n" * 11 + "tests:\n  - size: 1M")[0],
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", 'p.yaml:1:1: a plan is a mapping with "tests"'),
        ("name: x", 'p.yaml:1:1: the plan has no "tests"'),
        ("tests: []", "p.yaml:1:8: tests: a list of tests belongs here"),
        ("tests:\n  - size: 1M", 'p.yaml:2:5: this test has no "pattern"'),
        ("tests: [{patern: a2a}]", 'p.yaml:1:10: unknown key "patern". Did you mean "pattern"?'),
        ("tests:\n\t- a2a", "p.yaml:2:1: YAML does not allow a tab here"),
        ("tests: [a2a", "p.yaml:1:12: this is not valid YAML"),
        ("tests: [a2a]\ntests: [a2a]", 'p.yaml:2:1: "tests" is already set on line 1'),
        ("tests: [{pattern: a2a, size: }]", ": size: the value is missing"),
        ("tests: [{pattern: a2a, size: []}]", "p.yaml:1:30: size: the list is empty"),
        ("tests: [{pattern: a2a, size: {a: 1}}]", "p.yaml:1:30: size: one value belongs here"),
        ("tests: [{pattern: transfers}]", 'p.yaml:1:9: "transfers" is missing'),
        ("tests: [{pattern: transfers, transfers: [[]]}]", "p.yaml:1:42: transfers: the list is"),
        ("tests: [{pattern: transfers, transfers: N->D0->G0}]", "needs one source and one dest"),
        ("tests: [{pattern: transfers, transfers: G0->X0->C0}]", "is not an executor"),
        ("tests: [{pattern: transfers, transfers: G0->G1}]", "is not SOURCE->EXECUTOR->DEST"),
        ("tests: [{pattern: rwrite, min_peers: 3, max_peers: 2}]", "2 is less than min_peers"),
        ("tests: [{pattern: gemm_interference, gemm: big}]", "1:44: gemm: keys and values belong"),
        (
            "tests: [{pattern: gemm_interference, traffic: gemm_interference}]",
            "cannot be the traffic",
        ),
        ("defaults: {max_peers: x}\ntests: [a2a]", 'p.yaml:1:23: max_peers: "x" is not a whole'),
        (
            "defaults: {sise: 1}\ntests: [a2a]",
            'p.yaml:1:12: unknown key "sise". Did you mean "size"',
        ),
        ("tests: [{name: a, pattern: a2a}, {name: a, pattern: a2a}]", 'is already named "a"'),
        ("tests: &a [*a]", "nesting is over the limit"),
        ("tests: " + "[" * 5000, "nesting is over the limit"),
        ("tests: [a2a]\x00", "p.yaml:1:13: character 0x00"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_names_its_place_and_cause(text, expected):
    (found,) = mistakes(text)
    assert expected in found


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("size", "--set size:1:1: write KEY=VALUE"),
        ("size=big", '--set size=big:1:6: size: "big" is not a size'),
        ("sise=1", 'Did you mean "size"?'),
        ("max_peers=1", 'no test of this plan takes "max_peers"'),
        ("tests.al_to_all.size=1", 'Did you mean "all_to_all"?'),
    ],
)
def test_a_wrong_setting_is_named(setting, expected):
    (found,) = mistakes("tests: [all_to_all]", setting)
    assert expected in found


def test_sweeps_and_aliases_that_explode_are_refused():
    hundred = list(range(1, 101))
    huge = f"tests: [{{pattern: a2a, size: {hundred}, blocks: {hundred}, warmups: {hundred}}}]"
    assert "1,000,000 points" in mistakes(huge)[0]
    levels = [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9)]
    assert "aliases expand" in mistakes("\n".join(["x-0: &a0 x", *levels]))[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(tmp_path, encoding):
    path = tmp_path / "p.yaml"
    path.write_bytes("name: ü \r\ntests:\r\n- pattern: a2a\r\n  size: 1K\r\n".encode(encoding))
    plan = load_plan(str(path))
    assert (plan.name, stored_params(plan.tests[0]).size) == ("ü", 1024)


def test_unreadable_files_are_explained(tmp_path):
    (tmp_path / "zip.yaml").write_bytes(b"PK\x03\x04\x14\x00\x00\x00\x08\x00\xfc")
    for source, expected in [
        (tmp_path / "zip.yaml", r"zip.yaml:1:\d+: this is not text"),
        (tmp_path, "Is a directory"),
        ("quik", 'Did you mean "quick"'),
    ]:
        with pytest.raises(InputError, match=expected):
            load_plan(str(source))


@pytest.mark.parametrize("name", built_in_plans())
@pytest.mark.parametrize(("hosts", "gpus"), [(1, 0), (1, 1), (1, 8), (3, 4)])
def test_built_in_plans_fit_any_machine_that_has_what_they_study(name, hosts, gpus):
    if name == "congestion":
        hosts += 3
    if name in ("transformer", "decoding"):
        gpus += 1
    assert outline(load_plan(name), roster.described(hosts, gpus)).ops > 0


KEYS = [
    "pattern",
    "size",
    "traffic",
    "gemm",
    "transfers",
    "m",
    "name",
    "mode",
    "devices",
    "source",
    "transfer",
    "<<",
]
WORDS = [
    "a2a",
    "gemm_interference",
    "transfers",
    "rwrite",
    "1",
    "0",
    "auto",
    "G0",
    "C0->C0->C0",
    "read",
]
VALUES = st.recursive(
    st.none() | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)
ENTRIES = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3)


@settings(max_examples=50)
@given(st.sampled_from(WORDS[:4]), ENTRIES, ENTRIES)
def test_any_tree_gives_tests_or_mistakes(pattern, entry, defaults):
    text = yaml.safe_dump({"defaults": defaults, "tests": [{"pattern": pattern} | entry]})
    try:
        found = outline(parse_plan(text, "p.yaml"), roster.described(1, 2)).tests
    except PlanError as error:
        found = error.mistakes
    assert found
