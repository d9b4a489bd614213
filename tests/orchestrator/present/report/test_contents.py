import json
from pathlib import Path
from typing import get_args

import pytest

from linkgauge.orchestrator.model.traits import Layout
from linkgauge.orchestrator.present.charts import HeatMap
from linkgauge.orchestrator.present.report.circumstances import hardware
from linkgauge.orchestrator.results.query import Results, open_results
from tests.support.reports import charts_of, hosts, sections_of, simulated
from tests.support.stored import DEVICES, store

FORMAT_1 = Path(__file__).parents[3] / "data" / "format-1"


def test_a_run_of_format_1_from_a_gpu_has_its_links_study_and_counters():
    heat_map, slowdowns, speedups, gpus, host = charts_of(open_results(FORMAT_1)).values()
    assert (heat_map.down.names, heat_map.statuses[1, 1]) == (["R0G0", "R0C0"], "skipped")
    assert [round(bar.value, 2) for (bar,) in slowdowns.panels.values()] == [1.17, 4.67]
    assert [bar.label for (bar,) in speedups.panels.values()] == ["1.15 of 1.28"]
    assert ("gpu_power", "W") in gpus.panels
    assert "darker under contention" in host.caption


def test_a_study_has_the_median_of_each_repeat_alone():
    *_, study = sections_of(open_results(FORMAT_1))["contention"]
    cells = {cell for line in study.items[-1].items[0].lines for cell in line}
    assert {"726 TFLOP/s", "733 TFLOP/s", "793 GB/s", "798 GB/s"} <= cells


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("run"), "ring", hosts(3)).run.directory


@pytest.mark.parametrize("layout", [*get_args(Layout), "from a later release"])
def test_a_pattern_of_another_package_is_reported_whatever_its_layout(ring, layout):
    manifest = json.loads((ring / "manifest.json").read_text())
    manifest["plan"]["tests"][0] |= {
        "pattern": "novel",
        "traits": {"layout": layout},
        "settings": {},
    }
    (ring / "manifest.json").write_text(json.dumps(manifest))
    sections = sections_of(open_results(ring))
    assert sections["tests"][0].lines[0][0] == "ring"
    if layout != "study":
        assert "25.0 GB/s" in sections["tests"][0].lines[0]
        assert isinstance(sections["links"][0], HeatMap)
        assert sections["tables"][0].items


def test_a_gpu_or_a_memory_that_ranks_share_is_counted_once(tmp_path):
    """Of the three GPUs of host a, two are one, and both of its ranks have NUMA node 0."""
    devices = [*DEVICES, {"rank": 2, "host": "a", "device": "R2C0"}]
    table, *_ = hardware(Results(store(tmp_path, devices=devices)))
    assert table.lines == [["GPU", "2", "a"], ["host memory", "1", "a,b"]]
