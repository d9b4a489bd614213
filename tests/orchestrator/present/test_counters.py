import pytest

from tests.support.stored import op, samples, shown, store

UPLOAD = "R0C0->R0D0->R0G0"


def upload(length_ms=1000, step=0, **columns):
    """Return an op that moves 1 MB in each millisecond, from the second `step` on."""
    columns = {"size_bytes": length_ms * 10**6} | columns
    return op(UPLOAD, starts_ms=(1000 * step,), length_ms=length_ms, step=step, **columns)


def received(times_payload, length_ms=1000):
    by_ms = {ms: times_payload * ms * 1e6 for ms in (1, length_ms - 1)}
    return samples("pcie_rx_bytes", by_ms)


def tables(lines):
    return [line for line in lines if line.startswith("step ")]


def test_counters_that_agree_with_the_payload_are_shown_only_on_request(tmp_path):
    counters = received(1.08) + samples("gpu_power", {10: 300, 900: 400})
    run = store(tmp_path, [upload()], counters + samples("sm_clock", {10: 1.9e9, 50: 1.41e9}))
    assert tables(shown(run)) == []
    assert tables(shown(run, counters=True)) == [
        f"step 0: {UPLOAD} 953.7 MiB PCIe rx 1.08x payload 350 W 1410 MHz"
    ]


@pytest.mark.parametrize("times_payload", [0, 0.5, 2])
def test_counters_that_disagree_are_shown_unasked(tmp_path, times_payload):
    lines = shown(store(tmp_path, [upload()], received(times_payload)))
    assert "In 1 step, the links' counters disagree with the payload:" in lines
    assert tables(lines) == [f"step 0: {UPLOAD} 953.7 MiB PCIe rx {times_payload:.2f}x payload"]


@pytest.mark.parametrize(
    ("ops", "counters"),
    [([upload(50)], received(2, 50)), ([upload(size_bytes=64)], received(1))],
    ids=["a short window", "a size that protocol outweighs"],
)
def test_what_is_too_small_to_measure_raises_no_doubt(tmp_path, ops, counters):
    assert tables(shown(store(tmp_path, ops, counters))) == []


def test_a_step_with_errors_is_shown_unasked_however_short_and_late(tmp_path):
    counters = samples("gpu_power", {1000 * n + 5: 200 for n in range(20)})
    counters += samples("pcie_replays", {17000: 0, 17010: 7}, step_id="s17")
    lines = shown(store(tmp_path, [upload(20, n) for n in range(20)], counters))
    assert "In 1 step, the links' counters counted errors:" in lines
    assert tables(lines) == [f"step 17: {UPLOAD} 19.07 MiB 7 pcie_replays"]


def test_many_doubts_are_cut_short_but_keep_their_errors(tmp_path):
    counters = samples("pcie_rx_bytes", {250 * n + 1: 0 for n in range(80)})
    counters += samples("pcie_replays", {17000: 0, 17010: 1}, step_id="s17")
    run = store(tmp_path, [upload(step=n) for n in range(20)], counters)

    def steps(lines):
        return [int(line.split(":")[0][5:]) for line in tables(lines)]

    assert steps(shown(run)) == [17, 0, 1, 2, 3, 4]
    assert "and 14 more steps; linkgauge show --counters has them all" in shown(run)
    assert steps(shown(run, counters=True)) == list(range(20))


def test_power_over_less_than_a_second_is_not_printed(tmp_path):
    counters = samples("gpu_power", {10: 764}) + samples("sm_clock", {10: 1.41e9})
    lines = shown(store(tmp_path, [upload(300)], counters), counters=True)
    assert tables(lines) == [f"step 0: {UPLOAD} 286.1 MiB 1410 MHz"]


def test_a_step_between_two_samples_gets_no_table(tmp_path):
    run = store(tmp_path, [upload()], samples("gpu_power", {-10: 70, 1010: 70}))
    assert "No counter has a figure for these steps." in shown(run, counters=True)


def test_very_many_counters_are_read_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr("linkgauge.orchestrator.present.summary._MAX_SAMPLES", 1)
    run = store(tmp_path, [upload()], received(2))
    assert "The counters are many, so only linkgauge show --counters reads them." in shown(run)
    assert (len(tables(shown(run))), len(tables(shown(run, counters=True)))) == (0, 1)


def test_profiling_the_l2_counts_as_a_request(tmp_path):
    counters = samples("l2_gpc_read_sectors", {0: 0, 1000: 1e9}, source="cupti")
    run = store(tmp_path, [upload()], counters)
    assert tables(shown(run)) == []
    run.manifest["plan"]["counters"] = {"groups": ["l2"]}
    assert tables(shown(run)) == ["step 0 R0G0 32.0 / -"]


def test_an_export_added_to_a_benchmark_is_shown_apart_from_its_steps(tmp_path):
    imported = samples("gpu_power", {10: 900}, step_id=None, source="vtune")
    lines = shown(
        store(tmp_path, [upload()], samples("gpu_power", {10: 200}) + imported), counters=True
    )
    assert {f"step 0: {UPLOAD} 953.7 MiB 200 W", "a R0G0 gpu_power 1 900 W"} <= set(lines)


def test_a_run_of_counters_alone_is_summarised_by_kind(tmp_path):
    alone = {"device": "0000:17:00.0", "step_id": None}
    counters = [
        *samples("gpu_power", {0: 100, 10: 300}, **alone),
        *samples("pcie_rx_bytes", {0: 5e9, 1000: 6e9, 3000: 14e9, 4000: None, 5000: 15e9}, **alone),
        *samples("task_dram_read_bytes", {None: 4000}, link="copy", **alone),
        *samples("task_dram_read_bytes", {None: 2000}, link="copy", **alone),
        *samples("vendor__thing.sum", {None: 7}, **alone),
    ]
    lines = shown(store(tmp_path, counters=counters, kind="import"))
    assert {
        "a 0000:17:00.0 gpu_power 2 100 W 200 W 300 W -",
        "a 0000:17:00.0 pcie_rx_bytes 4 1.00 GB/s 3.00 GB/s 4.00 GB/s at least 9.00 GB",
        "a 0000:17:00.0 task_dram_read_bytes copy 2 2.00 kB 3.00 kB 4.00 kB 6.00 kB",
        "a 0000:17:00.0 vendor__thing.sum 1 7 widgets -",
    } <= set(lines)
    assert "Nothing was measured" not in " ".join(lines)
