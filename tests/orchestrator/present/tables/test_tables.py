from itertools import permutations

import polars as pl
import pytest

from linkgauge.orchestrator.present.tables import Tables, rails
from linkgauge.orchestrator.results.query import Results
from tests.support.stored import link, nodes, printed, store


def tables_of(directory, ops, hosts):
    results = Results(store(directory, ops, part_rows=100, devices=nodes(hosts)))
    return [line for line in printed(Tables(results).of_test(results.tests[0])) if "─" not in line]


def all_pairs(hosts, rate, **columns):
    pairs = permutations(range(hosts), 2)
    return [link(f"R{a}C0", f"R{b}C0", rate(a, b), 10**6, **columns) for a, b in pairs]


def test_a_survey_is_a_matrix_of_hosts_with_the_slowest_rail_and_the_bit_rates(tmp_path):
    ops = all_pairs(2, lambda a, b: 0.024, pattern="survey")
    ops += [link("R0C1", "R1C1", 0.012, pattern="survey")]
    ops += [
        link("R0C0", "R1C0", 0.02, 10**6, pattern="survey", condition="retest", interface="ib0")
    ]
    assert tables_of(tmp_path, ops, 2) == [
        *("MB/s, from \\ to node0 node1", "node0 . 12.0", "node1 24.0 ."),
        "Each cell is the slowest rail of its pair.",
        "That is 96.0 Mbit/s to 192 Mbit/s.",
        *("", "Retested alone:", "op path size time result bit rate"),
        "node0:ib0 -> node1:ib0 tcp 976.6 KiB 50 ms 20.0 MB/s 160 Mbit/s",
    ]


def test_a_matrix_of_devices_names_their_hosts_between_nodes(tmp_path):
    lines = tables_of(tmp_path, all_pairs(2, lambda a, b: 2 + a, pattern="all_to_all"), 2)
    assert lines == [
        *("GB/s, from \\ to node0 node1 sum", "node0 . 2.00 2.00", "node1 3.00 . 3.00"),
        "sum 5.00 GB/s (40.0 Gbit/s), aggregate 1.00 GB/s (8.00 Gbit/s)",
    ]


def test_a_pattern_that_nobody_knows_gets_a_list(tmp_path):
    lines = tables_of(tmp_path, [link("R0G0", "R0G1", 5, 10**6, pattern="mine", path="peer")], 1)
    assert lines == [
        "op host path size time result",
        "R0G0->R0G0->R0G1 node0 peer 976.6 KiB 200 us 5.00 GB/s",
    ]


@pytest.mark.parametrize("pattern", ["survey", "latency"])
def test_a_large_test_is_shown_as_it_would_be_row_by_row(tmp_path, monkeypatch, pattern):
    def rate(src, dst):
        return "corrupt" if dst == 9 else (1 if src == 3 else 10) + src / 100 + dst / 1e4

    ops = all_pairs(18, rate, pattern=pattern) + all_pairs(
        2, rate, pattern=pattern, condition="retest"
    )
    for row, _ in ops if pattern == "latency" else ():
        row.update(
            op="pingpong", gb_per_s=None, p99_seconds=row["seconds"] and 1e-7 / row["seconds"]
        )
    by_row = tables_of(tmp_path / "rows", ops, 18)
    assert by_row[0].startswith(f"{18 * 17 - 17} ops: slowest ")
    assert by_row[2].startswith("node3 -> node0 ")
    monkeypatch.setattr("linkgauge.orchestrator.present.tables._MAX_ROWS_AS_DICTS", 10)
    monkeypatch.delattr("linkgauge.orchestrator.results.tallies.RowsByTest.of")
    assert tables_of(tmp_path / "columns", ops, 18) == by_row


def test_pairs_that_ran_both_ways_are_added_unless_one_way_failed(tmp_path):
    steps = [[(0, 1, 3), (1, 0, 4)], [(0, 2, 5), (2, 0, "corrupt")]]
    ops = [
        link(f"R0G{src}", f"R0G{dst}", rate, pattern="p2p", step_id=f"s{number}")
        for number, step in enumerate(steps)
        for src, dst, rate in step
    ]
    assert tables_of(tmp_path, ops, 1) == [
        *("GB/s, from \\ to R0G0 R0G1 R0G2", "R0G0 . 3.00 5.00", "R0G1 4.00 . ."),
        *("R0G2 corrupt . .", "", "GB/s, both ways added R0G1 R0G2", "R0G0 7.00 corrupt"),
    ]


def test_an_inward_star_has_a_line_for_each_hub(tmp_path):
    inward = {"pattern": "star", "params": '{"towards": "hub"}'}
    ops = [link(f"R0G{src}", "R0G0", src, **inward) for src in (3, 2)]
    assert tables_of(tmp_path, ops, 1) == ["GB/s, to \\ from R0G2 R0G3 sum", "R0G0 2.00 3.00 5.00"]


def test_each_curve_has_a_column_in_which_its_best_point_is_marked(tmp_path):
    curve = {"pattern": "scaling", "executor": "kernel"}
    points = [("R0G1", 1, 4), ("R0G1", 2, 3), ("R0G2", 2, 5), ("R0G2", 4, 6)]
    ops = [link("R0G0", dst, rate, blocks=n, **curve) for dst, n, rate in points]
    assert tables_of(tmp_path, ops, 1)[:4] == [
        *("GB/s, blocks of R0G0 to R0G1 to R0G2", "1 *4.00 -", "2 3.00 5.00", "4 - *6.00")
    ]


@pytest.mark.parametrize(("op", "has_sum"), [("transfer", 1), ("collective", 0), ("pingpong", 0)])
def test_only_the_rates_of_transfers_are_added_up(tmp_path, op, has_sum):
    lines = tables_of(tmp_path, all_pairs(2, lambda a, b: 2, pattern="mine", op=op), 2)
    total = "sum 4.00 GB/s (32.0 Gbit/s), aggregate 1.00 GB/s (8.00 Gbit/s)"
    assert lines[3:] == [total] * has_sum


def test_the_rates_of_a_host_link_keep_their_columns_when_a_step_is_lost(tmp_path):
    steps = [[("write", 2)], [("read", 3), ("write", 4)]]
    ends = {"read": ("R0C0", "R0G0"), "write": ("R0G0", "R0C0")}
    shared = {"pattern": "healthcheck", "executor_device": "R0G0"}
    ops = [
        link(*ends[mode], rate, mode=mode, step_id=f"s{number}", **shared)
        for number, step in enumerate(steps)
        for mode, rate in step
    ]
    assert tables_of(tmp_path, ops, 1) == [
        *("GPU host memory read write both ways", "R0G0 node0 R0C0 . 2.00 GB/s 7.00 GB/s")
    ]


def test_the_median_of_a_rail_of_many_hosts_lies_between_the_middle_two():
    hosts = [f"node{n}" for n in range(18)]
    ends = pl.DataFrame({"host": range(18), "name": hosts, "speed": [10.0, 20.0] * 9}).with_columns(
        op=pl.lit("transfer"), rail=0, rail_name=pl.lit("ib0"), device="host", nic="host"
    )
    assert "ib0 18 of 18 15.0 GB/s node0 10.0 GB/s" in printed(rails.by_rail(ends, hosts, [], ()))
