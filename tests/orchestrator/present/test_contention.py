import pytest

from tests.support.stored import samples, shown, store, study


def test_each_op_is_set_beside_itself_alone(tmp_path):
    lines = shown(store(tmp_path, study(1.25, (1.2, 1.3))))
    assert {
        "t slowdown side by side: GEMM 1.25x, traffic 1.25x",
        "op alone concurrent slowdown (95%) overlap W",
        "fp16 GEMM on R0G0 600 TFLOP/s 480 TFLOP/s 1.25 (1.20-1.30) 100% 400 -> 690",
        "R0G0->R0G0->R0G0 25.0 GB/s 20.0 GB/s 1.25 (1.20-1.30) 100% 400 -> 690",
    } <= set(lines)


def test_a_wide_interval_and_power_over_a_short_window_are_not_printed(tmp_path):
    lines = shown(store(tmp_path, study(1.67, (0.10, 27.81), window_ms=300)))
    assert "fp16 GEMM on R0G0 600 TFLOP/s 359 TFLOP/s about 1.7 100%" in lines
    assert "about: the repeats differ too much for an interval. Run more of them." in lines
    assert [line for line in lines if "27.8" in line or "690" in line or "95%" in line] == []


@pytest.mark.parametrize(
    ("speedup", "ideal", "p90_seconds", "reached"),
    [
        (1.25, 1.5, 0.025, " 50%"),
        (0.9, 1.5, 0.025, " none"),
        (1.51, 1.5, 0.025, " 100%"),
        (0.99, 1.04, 0.025, ""),
        (1.25, 1.5, 0.05, ""),
    ],
    ids=["half", "a loss", "beyond the ideal", "next to nothing to gain", "scattered launches"],
)
def test_the_share_of_the_ideal_is_printed_unless_noise_dominates_it(
    tmp_path, speedup, ideal, p90_seconds, reached
):
    figures = {"speedup": speedup, "ideal_speedup": ideal, "p90_seconds": p90_seconds}
    run = store(tmp_path, study(1.25, ideal_fraction=(speedup - 1) / (ideal - 1), **figures))
    assert f"t 1.25 1.25 1.6 ms {speedup:.2f} {ideal:.2f}{reached}" in shown(run)


def test_a_sweep_of_studies_has_one_table_that_names_the_best(tmp_path):
    ops = [
        op
        for n in range(6)
        for op in study(
            1.5 - n / 20,
            index=n,
            sweep=f"blocks={n}",
            span_seconds=(2 - n / 10) / 1e3,
            speedup=1.2,
            ideal_speedup=2,
        )
    ]
    run = store(tmp_path, ops)
    assert {
        "t slowdown side by side: GEMM 1.25 to 1.50x, traffic 1.25 to 1.50x",
        "t blocks=0 1.50 1.50 2 ms 1.20 2.00",
        "t blocks=5 * 1.25 1.25 1.5 ms 1.20 2.00",
        "Finishes both jobs soonest: t blocks=5, in 1.5 ms.",
    } <= set(shown(run))
    counts = [sum("TFLOP/s" in line for line in shown(run, matrices=m)) for m in (False, True)]
    assert counts == [0, 6]


def test_settings_are_compared_only_with_those_of_the_same_work(tmp_path):
    figures = {"speedup": 1.2, "ideal_speedup": 2}
    ops = [op for n in range(3) for op in study(1.5 - n / 10, index=n, test=f"t{n}", **figures)]
    for row, _ in ops:
        row["size_bytes"] += row["test_index"] == 2
    lines = shown(store(tmp_path, ops))
    assert [line.split(" *")[0] for line in lines if " * " in line] == ["t1"]
    assert "Finishes both jobs soonest: t0, in 1.6 ms. Within 2% of it: t1." in lines


def test_the_l2s_account_has_a_column_for_each_condition(tmp_path):
    counters = [
        row
        for step_id, sectors in (("s1", 1e9), ("s3", 2e9))
        for row in samples(
            "l2_gpc_read_sectors",
            {sectors / 1e5: sectors, sectors / 1e5 + 1000: 2 * sectors},
            source="cupti",
            step_id=step_id,
        )
    ]
    run = store(tmp_path, study(1.25), counters)
    run.manifest["plan"]["counters"] = {"groups": ["l2"]}
    expected = {"R0G0 of a, GB/s r/w GEMM alone both, timing GEMM", "L2 from GPC 32.0 / - 64.0 / -"}
    assert expected <= set(shown(run))
