"""`history`, its report and its function take runs as users have them."""

import json
import shutil

import pytest

import linkgauge
from linkgauge.orchestrator.judge.history import summary
from linkgauge.orchestrator.judge.history.verdict import history
from linkgauge.orchestrator.present.charts import HistoryChart
from linkgauge.orchestrator.present.report.history import page_of
from tests.support import nights
from tests.support.commands import ROOT, invoke
from tests.support.simulator import SlowNic

SLOW = SlowNic(2, 0, 0.7)


@pytest.fixture
def runs(surveyed, copied):
    """On the third of three nights, node2 has a new NCCL and a slow NIC."""
    directories = [copied(surveyed(*own), n) for n, own in enumerate([[], [], [SLOW]])]
    hosts = json.loads((directories[2] / "manifest.json").read_text())["hosts"]
    hosts["node2"]["versions"]["nccl"] = "<b>3.0</b>"
    nights.edit_manifest(directories[2], hosts=hosts)
    return directories


def as_json(*arguments, code):
    return json.loads(invoke("history", *arguments, "--json").expect(code).stdout)


def test_any_order_a_folder_and_the_function_give_the_same_finding(runs):
    found = as_json(runs[0].parent, code=1)
    (finding,) = found["findings"]
    assert (found["ok"], found["exclude"]) == (False, "node2")
    assert (finding["components"], finding["since"]) == (["node2:fab0"], str(runs[2]))
    assert finding["changes"] == ["nccl on node2 from 2.28.9 to <b>3.0</b>"]
    assert as_json(runs[2], runs[0], runs[1], runs[2], code=1) == found
    verdict = linkgauge.history([linkgauge.load(runs[2]), str(runs[1])], runs[0])
    assert [each.message for each in verdict.findings] == [finding["message"]]
    assert invoke("history", *runs[:2]).expect(0).stdout.startswith("History: no fault in 2 runs")
    headline = invoke("compare", *runs[1:]).expect(1).stdout.splitlines()[0]
    assert " regressions on node2:fab0" in headline


def test_a_copy_counts_once_and_one_run_is_no_pass(surveyed, copied, tmp_path):
    run = copied(surveyed(), 0)
    shutil.copytree(run, tmp_path / "copy")
    lines = invoke("history", run, tmp_path / "copy").expect(0).stdout
    assert lines.startswith("History: nothing could be compared in 1 run")
    assert "are the same run" in " ".join(lines.split())


def test_damaged_and_unfinished_runs_are_noted_and_hide_no_fault(runs, surveyed, copied):
    unfinished, cut, lost = (copied(surveyed(SLOW), night) for night in (3, 4, 5))
    nights.edit_manifest(unfinished, status="stopped")
    (cut / "manifest.json").write_text("{")
    for part in (lost / "results").iterdir():
        part.unlink()
    found = as_json(runs[0].parent, code=1)
    assert [each["components"] for each in found["findings"] if each["components"]] == [
        ["node2:fab0"]
    ]
    for run, words in ((unfinished, "unfinished"), (cut, "is left out"), (lost, "is missing")):
        assert any(note.startswith(str(run)) and words in note for note in found["notes"])


def test_runs_of_both_formats_are_compared(tmp_path):
    for name in ("format-1", "format-2"):
        shutil.copytree(ROOT / "tests" / "data" / name, tmp_path / name)
    assert as_json(tmp_path, code=0)["compared"] == 6
    # The first is from an H100 on which 16 blocks copied 798.3 GB/s, and the second from an H200.
    old, new = (summary.summary_of(run) for run in sorted(tmp_path.iterdir()))
    halved = nights.moved(new, 1000, new.speeds.with_columns(new.speeds["speed"] / 2))
    (finding,) = nights.verdict_on([old, halved]).findings
    assert (finding.components, round(finding.expected, 1)) == (("vm:G0",), 798.3)
    assert any(each.startswith("UUID of G0") for each in finding.changes)


def test_runs_with_nothing_in_common_do_not_pass(surveyed, copied, tmp_path):
    shutil.copytree(ROOT / "tests" / "data" / "format-2", tmp_path / "other")
    found = as_json(copied(surveyed(), 0), tmp_path / "other", code=1)
    assert ([each["kind"] for each in found["findings"]], found["compared"]) == (["failed"], 0)


def test_a_summary_is_used_only_while_it_and_its_run_are_whole(surveyed, copied, monkeypatch):
    run, judged, check = copied(surveyed(), 0), [], summary.check
    monkeypatch.setattr(summary, "check", lambda results: judged.append(1) or check(results))
    speeds = summary.summary_of(run).speeds
    assert (summary.summary_of(run).speeds.equals(speeds), len(judged)) == (True, 1)
    data = bytearray((run / ".summary").read_bytes())
    data[len(data) // 2] ^= 1
    for count, damaged in enumerate((data, data[:100]), start=2):
        (run / ".summary").write_bytes(damaged)
        assert (len(summary.summary_of(run).speeds), len(judged)) == (len(speeds), count)
    max((run / "results").iterdir()).unlink()
    assert "is missing" in summary.summary_of(run).facts["flaws"][0]


def test_a_run_leaves_its_summary(tmp_path, monkeypatch):
    (tmp_path / "plan.yaml").write_text("tests: [{pattern: transfers, transfers: C0->C0->C0}]")
    arguments = "--gpus", "none", "--ranks", "1", "--set", "size=1MiB", "-o", "run"
    done = invoke("run", "plan.yaml", *arguments, folder=tmp_path).expect(0)
    monkeypatch.delattr(summary, "check")
    assert summary.summary_of(done.directory).facts["id"] == done.manifest["run_id"]


def test_a_run_that_cannot_keep_a_summary_is_read_without_one(surveyed, copied):
    run = copied(surveyed(), 0)
    (run / ".summary").mkdir()  # Unlike a mode, this stops root too.
    before = sorted(run.iterdir())
    assert len(summary.summary_of(run).speeds) == 8 * 2 * 3
    assert sorted(run.iterdir()) == before


def test_bad_input_is_named(tmp_path, surveyed, copied):
    (tmp_path / "empty").mkdir()
    nights.edit_manifest(run := copied(surveyed(), 0), started="last night")
    causes = {"absent": "does not exist", "empty": "holds none", run: '"started" is'}
    for path, cause in causes.items():
        error = invoke("history", path, folder=tmp_path).expect(2).stderr
        assert str(path) in error
        assert cause in error
    for given in ((), (3,), ([None],)):
        with pytest.raises(linkgauge.InputError, match="history was given"):
            linkgauge.history(*given)


def test_the_report_has_a_line_for_what_is_named_and_bands_for_the_rest(runs):
    chart = page_of(history(runs)).sections["Speeds"][0]
    assert isinstance(chart, HistoryChart)
    (line,) = chart.lines
    assert (line.name, line.ys) == ("node2:fab0", pytest.approx([100, 100, 70], abs=2))
    assert chart.onsets == [nights.start_of(2).timestamp()]
    assert chart.fleet[0].band[0].min() > 95
    invoke("report", runs[0].parent).expect(0)
    page = (runs[0].parent / "history.html").read_text()
    assert page.count("<svg") == 2
    assert "&lt;b&gt;3.0" in page
    assert "<b>3.0" not in page
