"""`linkgauge compare`, on runs of the real driver with simulated agents."""

import json
import random
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.judge.compare import significance
from linkgauge.orchestrator.judge.compare.comparison import compare
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.present.comparison import comparison_blocks
from linkgauge.orchestrator.results.query import open_results
from linkgauge.workers.protocol import messages
from linkgauge.workers.protocol.ops import Gemm
from tests.support.clusters import gpu, inventory, linked_gpus
from tests.support.simulated import Silent, SimulatedDispatcher

SURVEY = "{pattern: survey, size: 16MiB}"
A2A = "{pattern: all_to_all}"
STUDY = "{pattern: gemm_interference, launches: 0, traffic: {pattern: transfers, transfers: %s}}"


class WithBackgrounds(SimulatedDispatcher):
    """Background ops were timed at the start, like any other."""

    def _answer(self, rank, request):
        if isinstance(request, messages.Stop):
            return messages.Timings({}, 0)
        return super()._answer(rank, request)


def hosts(*numbers):
    return [inventory(f"node{number}") for number in numbers]


def node(gpus=None):
    return [inventory(gpus=gpus or linked_gpus(3))]


def steady(op, alone):
    return 100.0


@pytest.fixture
def run(tmp_path):
    names = count()

    def run(tests, inventories, rate=steady, dead=(), **options):
        directory = tmp_path / str(next(names))
        plan = parse_plan(f"counters: {{groups: []}}\ntests: [{tests}]", "plan.yaml")
        dispatcher = WithBackgrounds(inventories, rate, **options)
        loop.run(plan, dispatcher, loop.Options(directory, dead=dead), Silent(), Interrupt())
        return open_results(directory)

    return run


def edited(run, change):
    """A copy, in which `change` gives each row's new values."""
    run = open_results(shutil.copytree(run.run.directory, run.run.directory.with_suffix(".edited")))
    for part in (run.run.directory / "results").glob("part-*"):
        table = pq.read_table(part)
        rows = [row | (change(row) or {}) for row in table.to_pylist()]
        pq.write_table(pa.Table.from_pylist(rows, table.schema), part)
    return run


def brief(groups):
    return [
        (g.what, g.hosts, g.count, g.median_change and round(g.median_change, 3)) for g in groups
    ]


def text(comparison):
    return "".join(f"{block.text}\n" for block in comparison_blocks(comparison))


def slow_rank(rank, rate=70.0):
    return lambda op, alone: rate if rank in (op.src.rank, op.dst.rank) else 100.0


def test_a_slow_host_is_one_entry_and_the_other_way_round_an_improvement(run):
    old, new = run(SURVEY, hosts(*range(8))), run(SURVEY, hosts(*range(8)), slow_rank(5))
    assert "retest" in new.select("role")["role"]
    found = compare(old, new)
    assert (found.ok, found.matched, found.only_new) == (False, 8 * 7, [])
    assert brief(found.regressions) == [("bandwidth", "node5", 14, -0.3)]
    assert "- survey on node5: bandwidth -30.0% in 14 of 14 measurements" in text(found)
    assert text(found).count(" to 70.0 GB/s (560 Gbit/s), -30.0%") == 3
    back = compare(new, old)
    assert back.ok
    assert brief(back.improvements) == [("bandwidth", "node5", 14, round(3 / 7, 3))]


def test_a_cluster_that_is_slower_throughout_blames_no_host(run):
    old, new = run(SURVEY, hosts(1, 2, 3, 4)), run(SURVEY, hosts(1, 2, 3, 4), lambda *_: 90.0)
    assert brief(compare(old, new).regressions) == [("bandwidth", "", 12, -0.1)]
    assert compare(old, new, tolerance=0.11).ok


@pytest.mark.parametrize("count", [4, 8])
def test_a_ring_that_is_slower_throughout_blames_no_host(run, count):
    old, new = (run("ring", hosts(*range(count)), rate) for rate in (steady, lambda *_: 80.0))
    assert brief(compare(old, new).regressions) == [("bandwidth", "", count, -0.2)]


def test_a_host_that_sends_more_slowly_is_named_as_a_component(run):
    def rate(op, alone):
        return 70.0 if op.src.rank == 2 else 100.0

    found = compare(run(SURVEY, hosts(*range(6))), run(SURVEY, hosts(*range(6)), rate))
    assert [(g.components, g.count, g.out_of) for g in found.regressions] == [(("node2",), 5, 10)]


def test_ranks_that_share_a_numa_node_are_named_by_their_own_devices(run):
    test, ranks = "{pattern: transfers, transfers: R0C0->R0C0->R1C0}", hosts(1, 1)
    (group,) = compare(run(test, ranks), run(test, ranks, lambda *_: 50.0)).regressions
    assert group.examples[0].op.startswith("R0C0->R0C0->R1C0, node1,")


def test_ranks_names_order_and_iterations_do_not_matter(run):
    old = run(f"{SURVEY}, {{pattern: survey, size: 1MiB}}", hosts(1, 2, 3, 4), slow_rank(0))
    tests = "{name: x, pattern: survey, size: 1MiB, iterations: 3}, {pattern: survey, size: 16M}"
    found = compare(old, run(tests, hosts(3, 4, 1, 2), slow_rank(2)))
    assert (found.ok, found.matched, found.improvements, found.only_old) == (True, 24, [], [])


def test_a_survey_with_a_host_more_matches_the_pairs_of_both(run):
    found = compare(run(SURVEY, hosts(1, 2, 3, 4)), run(SURVEY, hosts(1, 2, 3, 4, 5)))
    assert (found.ok, found.matched) == (True, 12)
    assert brief(found.only_new) == [("ok", "node5", 8, None)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (A2A, "{pattern: all_to_all, size: 1MiB}"),
        (A2A, "{pattern: all_to_all, executor: dma}"),
        (A2A, "{pattern: all_to_all, blocks: 3}"),
        (A2A, "{pattern: all_to_all, unroll: 2}"),
        ("{pattern: all_to_all, blocks: 4}", "{pattern: p2p, blocks: 4}"),
        (
            "{pattern: transfers, transfers: G0->G0->G1G2}",
            "{pattern: transfers, transfers: G0->G0->G1G0}",
        ),
        ("{pattern: host_links}", "{pattern: host_links, reverse: background}"),
    ],
)
def test_other_work_or_company_is_not_matched_and_does_not_pass(run, old, new):
    found = compare(run(old, node()), run(new, node()))
    assert (found.ok, found.matched, found.regressions) == (False, 0, [])
    assert found.only_old
    assert found.only_new
    assert "different work" in text(found)


def test_a_longer_ring_is_another_load(run):
    ring = "{pattern: ring}"
    assert compare(run(ring, hosts(1, 2, 3)), run(ring, hosts(1, 2, 3, 4))).matched == 0


def test_one_op_matches_whichever_pattern_asked_for_it(run):
    alone = run("{pattern: transfers, transfers: G1->G1->G2}", node())
    assert compare(run("{pattern: p2p}", node()), alone).matched == 1


def test_gpus_match_by_address_and_else_by_position(run):
    def second_is_slow(op, alone):
        return 50.0 if op.src.index == 1 else 100.0

    local = "{pattern: p2p, pairs: local, memory: gpu}"
    old = run(local, node(), second_is_slow)
    without_first = compare(
        old, run(local, node(linked_gpus(3)[1:]), lambda op, _: (50, 100)[op.src.index])
    )
    assert (without_first.ok, without_first.matched, without_first.improvements) == (True, 2, [])
    assert "GPU 0: stand-in at 0000:00:00.0 to none" in text(without_first)
    moved = compare(old, run(local, node([gpu(7), gpu(8), gpu(9)]), second_is_slow))
    assert (moved.ok, moved.matched, moved.improvements) == (True, 3, [])
    assert "GPU 2 uuid: GPU-2 to GPU-9" in text(moved)


def test_a_copy_engine_is_named_after_its_gpu(run):
    dma = "{pattern: transfers, transfers: G2->D2->G1}"
    found = compare(run(dma, node()), run(dma, node(), lambda op, _: 50.0))
    assert found.regressions[0].examples[0].op.startswith("G2->D2->G1,")


def test_the_best_blocks_match_whatever_count_won(run):
    def full_from(blocks, rate):
        return lambda op, _: rate * min(1, (op.blocks or blocks) / blocks)

    best = "{pattern: transfers, transfers: G0->G0->G1, blocks: best}"
    old, new = run(best, node(), full_from(8, 100)), run(best, node(), full_from(32, 80))
    assert [each.select("blocks")["blocks"].to_list() for each in (old, new)] == [[8], [32]]
    assert brief(compare(old, new).regressions) == [("bandwidth", "", 1, -0.2)]


def test_a_study_pools_its_repeats_and_compares_slowdowns(run):
    def rate(shared):
        return lambda op, _: shared if isinstance(op, Gemm) and op.sharing.split else 600.0

    study = (STUDY % "G0->G0->G1").replace("traffic:", "traffic_sms: 8, traffic:")
    old = edited(run(study, node(), rate(500.0)), with_slowdown(1.2))
    new = edited(
        run(study.replace("launches", "repeats: 3, launches"), node(), rate(400.0)),
        with_slowdown(1.5),
    )
    found = compare(old, new)
    assert sorted(brief(found.regressions)) == [
        ("gemm_rate", "", 2, -0.2),
        ("slowdown", "", 2, 0.25),
    ]
    assert found.only_old == found.only_new == []


def with_slowdown(value):
    return lambda row: {
        "slowdown": value if (row["op"], row["condition"]) == ("gemm", "concurrent") else None
    }


def test_a_gemm_beside_other_traffic_matches_only_alone(run):
    old, new = (run(STUDY % each, node()) for each in ("G0->G0->G0", "G0->D0->G0"))
    assert compare(old, new).matched == 1
    other_shape = (STUDY % "G0->G0->G0").replace("traffic:", "gemm: {m: 64}, traffic:")
    assert compare(old, run(other_shape, node())).matched == 1  # the traffic alone


def test_drift_between_repeats_widens_the_noise(run):
    def rates(*by_repeat):
        return lambda row: row["op"] == "transfer" and {"gb_per_s": by_repeat[row["repeat"] or 0]}

    def compared(old, new):
        study = (STUDY % "C0->D0->G0").replace("traffic:", "repeats: 3, traffic:")
        return compare(*(edited(run(study, node()), rates(*each)) for each in (old, new)))

    drifting = compared((45.7, 43.0, 42.8), (39.4, 39.5, 39.7))
    assert drifting.ok
    assert sum(group.count for group in drifting.within_noise) == 2
    assert not compared((43.1, 43.0, 42.8), (39.4, 39.5, 39.7)).ok


def test_scattered_iterations_widen_the_noise(run):
    def ok(spread):
        one = "{pattern: transfers, transfers: G0->G0->G1}"
        return compare(
            run(one, node(), spread=spread), run(one, node(), lambda *_: 90, spread=spread)
        ).ok

    assert ok((0.9, 1, 1.1))
    assert not ok((0.999, 1, 1.001))


def test_noise_between_runs_is_no_regression_though_iterations_agree(run):
    draw = random.Random(0)
    old, new = (run(SURVEY, hosts(*range(12)), lambda *_: draw.gauss(100, 4)) for _ in range(2))
    found = compare(old, new)
    assert (found.ok, found.improvements) == (True, [])
    assert sum(group.count for group in found.within_noise) > 20


def test_latency_regresses_upwards(run):
    def latency(seconds):
        figures = dict.fromkeys(("seconds", "min_seconds", "p90_seconds"), seconds)
        return lambda row: figures | {"op": "pingpong", "gb_per_s": None}

    old, new = (edited(run(SURVEY, hosts(1, 2)), latency(each)) for each in (2e-6, 3e-6))
    assert brief(compare(old, new).regressions) == [("latency", "", 2, 0.5)]
    assert "node1 to node2, 16 MiB, mpi: 2 us to 3 us, +50.0%" in text(compare(old, new))


def test_among_many_noisy_links_a_slightly_slow_host_is_found_and_nothing_else():
    src, dst = np.nonzero(~np.eye(300, dtype=bool))
    is_slow = (src == 7) | (dst == 7)
    ratio = np.exp(np.random.default_rng(0).normal(0, 0.03, src.size)) * np.where(is_slow, 0.92, 1)
    pairs = pl.DataFrame({"ratio": ratio, "src_host": src, "dst_host": dst}).with_row_index("link")
    pairs = significance.with_significance(pairs.with_columns(noise=0.007, family=0, kind=0), 0.05)
    changed = pairs["has_changed"].to_numpy()
    unclear = pairs["is_beyond"].to_numpy() & ~changed
    assert changed[is_slow].mean() > 0.8
    assert not changed[~is_slow].any()
    assert unclear.sum() > 5000


def test_critical_values_are_those_of_the_printed_tables():
    found = [significance.critical_value(chance) for chance in (0.05, 0.01, 0.001)]
    assert found == pytest.approx([2.228, 3.169, 4.587], abs=1e-3)


def test_an_op_that_breaks_is_a_regression_and_one_that_stays_broken_is_not(run):
    good = run(A2A, node())
    bad = run(A2A, node(), corrupts=lambda op: (op.src.index, op.dst.index) == (0, 1))
    assert brief(compare(good, bad).regressions) == [("corrupt", "", 1, None)]
    assert "wrong data" in text(compare(good, bad))
    assert compare(bad, bad).ok
    assert "1 of 6 ops no longer corrupt" in text(compare(bad, good))


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        ("timeout", "it took too long", "timeout"),
        ("failed", "it crashed", "failed"),
        ("skipped", "node4 was left out: it fell silent", "left_out"),
        ("skipped", "there is no path", None),
    ],
)
def test_what_a_lost_op_counts_as(run, status, reason, expected):
    old = run(SURVEY, hosts(1, 2, 3, 4))
    lost = {"status": status, "reason": reason, "gb_per_s": None}
    if status == "skipped":
        lost |= {"path": None, "skip_code": expected or "unavailable"}
    found = compare(old, edited(old, lambda row: "node4" in row.values() and lost))
    assert brief(found.regressions) == [(expected, "node4", 6, None)] * bool(expected)
    assert brief(found.only_old) == [("ok", "node4", 6, None)] * (not expected)
    assert found.only_new == []
    assert reason in text(found)


def test_a_node_that_was_dead_from_the_start_is_a_regression(run):
    old = run(SURVEY, hosts(1, 2, 3, 4))
    found = compare(old, run(SURVEY, hosts(1, 2, 3), dead=("node4",)))
    assert brief(found.regressions) == [("left_out", "node4", 6, None)]
    assert compare(old, run(SURVEY, hosts(1, 2, 3))).ok


def test_another_path_is_named(run):
    old = run(SURVEY, hosts(1, 2))
    assert "2 ops went by mpi and now by tcp" in text(
        compare(old, edited(old, lambda _: {"path": "tcp"}))
    )


def test_versions_and_variables_that_differ_are_listed(run, monkeypatch):
    old = run(SURVEY, hosts(1, 2, 3))
    monkeypatch.setenv("NCCL_ALGO", "Tree")
    upgraded = replace(inventory("node1"), versions={"nccl": "2.29.1"})
    found = compare(old, run(SURVEY, [upgraded, *hosts(2, 3)]))
    assert text(found).endswith("- nccl on node1: 2.28.9 to 2.29.1\n- NCCL_ALGO: none to Tree\n")


def test_the_command_explains_other_hosts_and_can_pair_them(run):
    def command(*words):
        return CliRunner().invoke(
            main, ["compare", str(old.run.directory), str(new.run.directory), *words]
        )

    old, new = run(SURVEY, hosts(1, 2, 3, 4)), run(SURVEY, hosts(5, 6, 7, 8), slow_rank(1))
    plain = command()
    assert plain.exit_code == 1
    assert "only the old run has node[1-4], and only the new run has node[5-8]" in plain.output
    assert "--across-hosts" in plain.output
    paired = command("--across-hosts", "--json")
    (group,) = json.loads(paired.output)["regressions"]
    assert (paired.exit_code, group["hosts"], group["count"]) == (1, "node6", 6)
    assert command("--across-hosts", "--tolerance", "31 %").exit_code == 0
    assert [command("--tolerance", x).exit_code for x in ("0.05", "-1%", "100%", "nan%")] == [2] * 4


def test_a_run_without_results_does_not_pass(run):
    old, new = run(SURVEY, hosts(1, 2)), run("{pattern: survey, when: gpus}", hosts(1, 2))
    assert "The new run measured nothing" in text(compare(old, new))
    assert not compare(new, new).ok
