import pytest

from tests.support.commands import ROOT, invoke
from tests.support.stored import link, nodes, store

H100 = ROOT / "tests" / "data" / "format-1"


def call(*arguments):
    return invoke(*arguments).expect(0).stdout


def test_show_begins_with_what_check_prints_but_for_the_note_on_too_little_data():
    verdict, too_little, skipped = call("check", H100).splitlines()
    assert too_little.startswith("note: There is too little data")
    assert call("show", H100).splitlines()[:2] == [verdict, skipped]


def test_two_short_repeats_on_an_h100_give_no_interval_and_no_power():
    text = " ".join(call("show", H100).split())
    assert "743 TFLOP/s 633 TFLOP/s about 1.2 100% 1912 -> 1508 R0G0" in text
    assert "0.52" not in text


def test_a_large_run_is_left_to_check(monkeypatch):
    monkeypatch.setattr("linkgauge.orchestrator.present.summary._MAX_QUICK_OPS", 17)
    assert call("show", H100).startswith("For a verdict, run linkgauge check.\n")


def test_matrices_and_counters_can_be_asked_for_together(tmp_path):
    ops = [link("R0C0", "R1C0", 1, n + 1, test_index=n, sweep=f"n={n}") for n in range(2)]
    store(tmp_path, ops, devices=nodes(2))
    assert "t n=1: 2 B" not in call("show", tmp_path)
    assert "t n=1: 2 B" in call("show", tmp_path, "--matrices", "--counters")


@pytest.mark.parametrize(
    "flags", [("--csv", "--json"), ("--csv", "--matrices"), ("--json", "--counters")]
)
def test_rows_and_tables_exclude_each_other(flags):
    assert f"Choose one of {' and '.join(flags)}." in invoke("show", H100, *flags).expect(2).stderr


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert "is not a run directory" in invoke("show", tmp_path).expect(2).stderr


def test_a_run_from_a_later_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 99}')
    assert "Upgrade linkgauge" in invoke("show", tmp_path).expect(2).stderr
