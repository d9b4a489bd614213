"""An import is added to a run once, and whole."""

import csv
import errno
import fcntl
import io
import json
import re
import shutil
from contextlib import closing

import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.importers import read_export
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.store.files import LockedDirectory
from linkgauge.orchestrator.store.manifest import describe_without_plan
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.writer import RunWriter
from tests.support.exports import (
    DATA,
    H200,
    RUN,
    add,
    counters,
    details,
    imports,
    save,
)

pytestmark = pytest.mark.usefixtures("own_folder")


def test_other_values_under_the_same_labels_are_added_with_a_warning():
    assert "warning" not in add(save(details("1"), "first.csv"))
    assert "warning" not in add(save(details("2")), "--device", "gpu1")
    assert "warning: first.csv gave values for the same" in add(save(details("2", "3")))


@pytest.mark.parametrize("name", ["ncu-h200-range.csv", "ncu-raw.csv", "vtune.tsv"])
@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ";"), ("utf-16", "\t"), ("cp1252", ":")]
)
def test_a_file_saved_again_by_a_spreadsheet_adds_nothing(name, encoding, delimiter):
    def localised(cell):
        is_number = re.fullmatch(r"[\d,]+(\.\d+)?", cell)
        return cell.replace(",", "\u00a0").replace(".", ",") if is_number else cell

    with (DATA / name).open() as file:
        rows = list(csv.reader(file, delimiter="\t" if name.endswith("tsv") else ","))
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(
        [*map(localised, row), "", ""] for row in [*rows, [], []]
    )
    add(DATA / name)
    before = counters()
    assert f"already has this data, from {name}" in add(save(out.getvalue().encode(encoding)))
    assert counters().equals(before)
    assert len(imports()) == 1


def test_rounded_numbers_are_the_same_data_and_slightly_different_ones_are_not():
    add(save(details("1076425472")))
    assert "Nothing added" in add(save(details("1.07643E+09")))
    assert "Added 1 value" in add(save(details("1076425473")))
    assert "rounded" in add(save(details("2.07643E+09")))
    assert sorted(counters().value) == [1076425472, 1076425473, 2076430000]


@pytest.mark.parametrize("writes", range(7))
def test_an_import_that_crashed_is_finished_by_the_next(monkeypatch, writes):
    publish, allowed = LockedDirectory._publish, iter(range(writes))
    with monkeypatch.context() as patch:
        patch.setattr(LockedDirectory, "_publish", lambda *args: (next(allowed), publish(*args)))
        assert "StopIteration" in add(H200, code=4)
    add(H200)
    assert len(counters()) == 8
    assert [(entry["file"], entry["rows"]) for entry in imports()] == [(H200.name, 8)]
    assert pd.read_parquet(RUN / "results").empty


def test_a_run_is_refused_while_it_is_written_and_keeps_its_files_after():
    with (
        closing(LockedDirectory(RUN)) as locked,
        closing(RunWriter(locked, describe_without_plan("sample", "x"))) as writer,
    ):
        writer.add("counters", pl.DataFrame(read_export(DATA / "pcie.csv")[0]))
        assert "still being written" in add(H200, code=2)
    before = {path: path.read_bytes() for path in RUN.glob("*/*")}
    add(H200, "--host", "node7", "--device", "R0G1")
    assert {path: path.read_bytes() for path in before} == before
    added = counters().query("source == 'ncu'")
    assert (len(counters()), set(added.host), set(added.device)) == (21 + 8, {"node7"}, {"R0G1"})


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_from_before_some_datasets_takes_an_import(name):
    before = open_run(shutil.copytree(DATA / name, RUN)).table("counters").num_rows
    add(H200)
    run = open_run(RUN)
    assert (run.table("counters").num_rows, run.damage) == (before + 8, [])
    shutil.rmtree(RUN / "results")
    assert "results/ is missing" in add(H200, code=2)


def test_a_directory_has_one_writer_at_a_time():
    with closing(LockedDirectory(RUN)), pytest.raises(InputError, match="still being written"):
        LockedDirectory(RUN)


def test_a_file_system_without_locks_will_do(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    add(H200)
    assert len(counters()) == 8


def test_show_and_check_open_an_imported_run():
    add(H200)
    assert "task_dram_read_bytes" in CliRunner().invoke(main, ["show", str(RUN)]).output
    assert json.loads(CliRunner().invoke(main, ["check", str(RUN), "--json"]).output)["ok"]
