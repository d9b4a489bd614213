"""Runs that releases wrote must open, whole, for ever. Those in data/ are from real GPUs."""

import json
import shutil
import statistics
from functools import partial

import pyarrow.parquet as pq
import pytest

import linkgauge
from linkgauge.orchestrator.store.schema import FORMAT_VERSION
from tests.support.commands import MIB, ROOT, invoke

ROWS = {
    "format-1": {"results": 18, "iterations": 537, "counters": 1304, "devices": 2},
    "format-2": {"results": 18, "iterations": 549, "counters": 1737, "devices": 2, "nics": 3},
}
GEMM_RATES = {"format-1": "743 TFLOP/s  633 TFLOP/s", "format-2": "670 TFLOP/s  649 TFLOP/s"}
IN_THE_REPORT = {
    "format-1": ("NVIDIA H100", "1.17 (0.52-2.66)", "1.15 of 1.28"),
    "format-2": ("NVIDIA H200", "4.95", "1.20 of 1.33"),
}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def old(request):
    return ROOT / "tests" / "data" / f"format-{request.param}"


def test_every_stored_value_is_read(old):
    for dataset, count in ROWS[old.name].items():
        stored = pq.read_table(old / dataset)
        assert stored.num_rows == count
        loaded = getattr(linkgauge.load(old), dataset)
        assert loaded.select(stored.column_names).to_pylist() == stored.to_pylist()


def test_the_values_mean_what_they_meant(old):
    run = linkgauge.load(old)
    copy = run.results.to_pylist()[0]
    key = (copy["step_id"], copy["op_index"])
    times = [
        r["seconds"] for r in run.iterations.to_pylist() if (r["step_id"], r["op_index"]) == key
    ]
    assert copy["gb_per_s"] == pytest.approx(256 * MIB / statistics.median(times) / 1e9)
    assert run.verdict.ok
    assert run.manifest.items() >= json.loads((old / "manifest.json").read_text()).items()


def test_every_command_opens_it_and_changes_nothing(old, tmp_path):
    shutil.copytree(old, tmp_path / "old")
    cli = partial(invoke, folder=tmp_path)
    shown = cli("show", "old").expect(0).stdout
    assert GEMM_RATES[old.name] in shown
    assert "18 ops (16 ok, 2 skipped)" in shown
    assert json.loads(cli("check", "old", "--json").expect(0).stdout)["ok"]
    cli("compare", "old", old).expect(0)
    cli("trace", "old").expect(0)
    cli("report", "old").expect(0)
    page = (tmp_path / "old" / "report.html").read_text()
    assert [text for text in IN_THE_REPORT[old.name] if text not in page] == []
    for file in (path for path in old.rglob("*") if path.is_file()):
        assert (tmp_path / "old" / file.relative_to(old)).read_bytes() == file.read_bytes()
