"""Every reader names a file that is lost, cut or copied, and resuming mends the run."""

import json
import shutil
from collections import Counter

import pandas as pd
import pytest

import linkgauge
from linkgauge.orchestrator.model.errors import InputError, Stopped
from linkgauge.orchestrator.store.reader import open_run
from tests.support.clusters import inventory
from tests.support.commands import ROOT, invoke
from tests.support.simulated import Silent, SimulatedDispatcher, drive

PLAN = "counters: {groups: []}\ntests: [{pattern: survey, size: 1MiB}, {pattern: ring, size: 1MiB}]"
PART = "results/part-000003.parquet"
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "emptied": lambda path: path.write_bytes(b""),
    "replaced": lambda path: shutil.copy(path.with_name("part-000000.parquet"), path),
}


def go(directory, listener=None):
    hosts = [inventory(f"node{number}") for number in range(1, 5)]
    dispatcher = SimulatedDispatcher(hosts, lambda op, alone: 10.0)
    return drive(directory, PLAN, dispatcher, listener or Silent(), resume=True)


def ops_in(directory):
    """Count each op as pandas does, which knows nothing of the manifest."""
    rows = pd.read_parquet(directory / "results")
    timed = pd.read_parquet(directory / "iterations")
    return [Counter(zip(each.step_id, each.op_index, strict=True)) for each in (rows, timed)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("linkgauge.orchestrator.store.writer._FLUSH_RANGE_S", (0, 0))
        return go(tmp_path_factory.mktemp("whole")).directory


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_reader_names_a_lost_file_and_none_passes_the_run(run, whole, damage):
    DAMAGE[damage](run / PART)
    for arguments, code in (
        (("check", run), 1),
        (("show", run), 1),
        (("show", run, "--csv"), 1),
        (("compare", whole, run), 1),
        (("compare", run, whole, "--json"), 1),
        (("report", run), 0),
        (("trace", run), 0),
    ):
        done = invoke(*arguments)
        assert (done.code, PART in done.stdout + done.stderr) == (code, True), arguments
    assert PART in (run / "report.html").read_text()
    with pytest.warns(UserWarning, match=PART):
        loaded = linkgauge.load(run)
    assert [finding.kind for finding in loaded.verdict.findings] == ["damaged"]
    assert loaded.results.num_rows == 4 * 3 + 4 - 2


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name", [PART, "iterations/part-000003.parquet", "devices/part-000001.parquet"]
)
def test_resuming_measures_what_is_missing_and_doubles_nothing(run, whole, name, damage):
    DAMAGE[damage](run / name)
    mended = go(run)
    assert (mended.damage, mended.table("devices").num_rows) == ([], 4)
    assert ops_in(run) == ops_in(whole)
    assert name in mended.manifest["warnings"][0]
    assert invoke("check", run).code == 0


def test_resuming_finds_a_flipped_bit(run, whole):
    data = bytearray((run / PART).read_bytes())
    data[40] ^= 1
    (run / PART).write_bytes(data)
    manifest = json.loads((run / "manifest.json").read_text())
    (run / "manifest.json").write_text(json.dumps(manifest | {"status": "stopped"}))
    go(run)
    assert ops_in(run) == ops_in(whole)
    assert (run / "set-aside" / PART).read_bytes() == data


def test_a_gap_outlives_a_resumption_that_is_stopped(run, whole):
    class Stops(Silent):
        def step_finished(self, step, rows):
            raise Stopped("told to")

    for number in (3, 5):
        (run / f"results/part-00000{number}.parquet").unlink()
    with pytest.raises(Stopped):
        go(run, Stops())
    go(run)
    assert ops_in(run) == ops_in(whole)


@pytest.mark.parametrize("name", ["part-000003 (copy).parquet", "part-000099.parquet", "a.parquet"])
def test_a_copy_is_named_and_its_rows_count_once(run, whole, name):
    shutil.copy(run / PART, run / "results" / name)
    done = invoke("check", run, "--json")
    assert (done.code, name in done.stdout + done.stderr) == (0, True)
    assert open_run(run).table("results").num_rows == 4 * 3 + 4
    go(run)
    assert ops_in(run) == ops_in(whole)
    assert (run / "set-aside" / "results" / name).exists()


@pytest.mark.parametrize("dataset", ["results", "iterations", "counters", "devices"])
def test_a_lost_folder_is_named_and_mended(run, whole, dataset):
    shutil.rmtree(run / dataset)
    done = invoke("check", run)
    assert (done.code in (1, 2), f"{dataset}/part-" in done.stdout + done.stderr) == (True, True)
    go(run)
    assert ops_in(run) == ops_in(whole)


def test_a_run_of_format_1_notices_lost_results(tmp_path):
    run = shutil.copytree(ROOT / "tests/data/format-1", tmp_path / "run")
    (run / "results/part-000002.parquet").unlink()
    assert [str(part) for part in open_run(run).damage] == [
        "results/part-000002.parquet is missing"
    ]


@pytest.mark.parametrize("damage", ["deleted", "cut", "emptied"])
def test_a_run_without_its_roster_is_read_but_not_resumed(run, damage):
    DAMAGE[damage](run / ".roster")
    assert invoke("check", run).code == 0
    (run / PART).unlink()
    with pytest.raises(InputError, match=r"\.roster is unreadable"):
        go(run)


def keys_of(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1])
    for key, inner in items:
        yield (*path, key)
        if isinstance(inner, dict | list) and key not in ("params", "files"):
            yield from keys_of(inner, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", [True, False])
def test_no_missing_or_wrong_key_of_the_manifest_is_an_internal_error(tmp_path, is_deleted):
    run = go(tmp_path).directory  # It has fewer files than `whole`, and so is read sooner.
    text, faults = (run / "manifest.json").read_text(), []
    for *path, last in keys_of(json.loads(text)):
        manifest = inner = json.loads(text)
        for key in path:
            inner = inner[key]
        inner[last] = 1.5
        if is_deleted:
            del inner[last]
        (run / "manifest.json").write_text(json.dumps(manifest))
        for arguments in (("show", run), ("compare", run, run)):
            if (done := invoke(*arguments)).code not in (0, 1, 2):
                faults.append(f"{path} {last}: {done.stderr}")
    assert not faults, "".join(faults)


def test_a_missing_key_is_named(run):
    manifest = json.loads((run / "manifest.json").read_text())
    del manifest["plan"]["tests"][1]["params"]
    (run / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(
        InputError, match=r'manifest\.json is damaged: it lacks "plan.tests.1.params"'
    ):
        open_run(run)


def test_groups_of_counters_that_are_no_list_are_named(run):
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["plan"]["counters"]["groups"] = 1.5
    (run / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r'"plan\.counters\.groups" holds the wrong kind'):
        open_run(run)
