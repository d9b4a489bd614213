"""The hardware's own account of a transfer agrees with its payload, on a real GPU."""

import pytest

from tests.support import GIB

pytestmark = pytest.mark.gpu


def rise(run, test, metric):
    (row,) = run.rows(test=test)
    samples = run.rows("counters", step_id=row["step_id"], metric=metric)
    values = [sample["value"] for sample in sorted(samples, key=lambda sample: sample["time_ns"])]
    assert None not in values
    return values[-1] - values[0]


def test_pcie_bytes_come_to_a_little_more_than_the_payload(run_plan):
    plan = """
    counters: {rate: 10Hz}
    tests:
      - {name: before, pattern: transfers, transfers: G0->G0->G0, duration: 0.2s}
      - {pattern: transfers, transfers: C0->D0->G0, size: 1GiB, warmups: 0, iterations: 40}
      - {name: after, pattern: transfers, transfers: G0->G0->G0, duration: 0.2s}
    """
    run = run_plan(plan, gpus="0").expect(0)
    values = [row["value"] for row in run.rows("counters", metric="pcie_rx_bytes")]
    print(run.stdout, (values[-1] - values[0]) / (40 * GIB))
    assert None not in values
    assert 1.0 <= (values[-1] - values[0]) / (40 * GIB) <= 1.15


def test_l2_sectors_show_who_moved_the_data(run_plan):
    plan = """
    counters: {groups: l2}
    defaults: {size: 1GiB}
    tests:
      - {name: kernel, pattern: transfers, transfers: G0->G0->G0, iterations: 400}
      - {name: dma, pattern: transfers, transfers: C0->D0->G0, iterations: 20}
    """
    run = run_plan(plan, gpus="0").expect(0)
    if "may not read GPU performance counters" in run.stderr:
        pytest.skip("no privilege for GPU performance counters")
    print(run.stdout, run.stderr)

    def payloads(test, source):
        sectors = [rise(run, test, f"l2_{source}_{way}_sectors") for way in ("read", "write")]
        found = [32 * count / (GIB * run.rows(test=test)[0]["iterations"]) for count in sectors]
        print(test, source, found)
        return found

    assert payloads("kernel", "gpc") == pytest.approx([1, 1], rel=0.02)
    assert rise(run, "kernel", "dram_read_bytes") == pytest.approx(400 * GIB, rel=0.03)
    assert payloads("dma", "hub")[1] == pytest.approx(1, rel=0.05)
    assert sum(payloads("dma", "fbp")) < 0.05
    assert rise(run, "dma", "pm_pcie_rx_bytes") == pytest.approx(1.07 * 20 * GIB, rel=0.08)
