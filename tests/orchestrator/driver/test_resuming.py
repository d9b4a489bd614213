"""`--resume` runs exactly what is missing."""

import json
import random
import shutil
import time
from collections import Counter
from dataclasses import replace

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.model.errors import FatalStop, InputError, Stopped
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.files import LockedDirectory
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.schema import SCHEMAS
from linkgauge.workers.protocol.messages import Collect, Samples, Sampling, Setup, StartSampling
from tests.support.clusters import gpu, inventory, linked_gpus
from tests.support.commands import FLUSHING_OFTEN, ROOT, invoke
from tests.support.simulated import Silent, SimulatedDispatcher, drive

PLAN = "counters: {groups: []}\ntests: [{pattern: survey, size: 1MiB}, {pattern: ring, size: 1MiB}]"
HOSTS = [inventory(f"node{number}") for number in range(1, 7)]


class StopsAfter(Silent):
    def __init__(self, steps):
        self.steps = steps

    def step_finished(self, step, rows):
        self.steps -= 1
        if not self.steps:
            raise Stopped("told to")


def go(directory, hosts=HOSTS, plan=PLAN, steps=-1, rate=lambda op, alone: 10.0, **options):
    dispatcher = SimulatedDispatcher(hosts, rate)
    return drive(directory, plan, dispatcher, StopsAfter(steps), resume=True, **options)


def stopped(directory, steps=3, **options):
    with pytest.raises(Stopped):
        go(directory, steps=steps, **options)
    return directory


def ops(run):
    return run.table("results").select(["step_index", "step_id", "op_index", "status"]).to_pylist()


@pytest.mark.parametrize("steps", [1, 7, 10, 11])
def test_a_resumed_run_is_the_run_that_was_never_stopped(tmp_path, steps):
    def rate(op, alone):
        return 5.0 if 2 in (op.src.rank, op.dst.rank) else 10.0

    whole = go(tmp_path / "whole", rate=rate)
    resumed = go(stopped(tmp_path / "run", steps, rate=rate), HOSTS[::-1], rate=rate)
    assert ops(resumed) == ops(whole)
    assert "retest" in resumed.table("results")["condition"].to_pylist()
    assert check(Results(resumed)).bad_hosts == ["node3"]
    assert resumed.table("devices").num_rows == 6
    assert ops(go(tmp_path / "run")) == ops(whole)  # and a finished run has nothing missing


def test_on_fewer_nodes_the_ops_of_the_absent_are_skipped_and_the_dead_are_bad(tmp_path):
    others = [*HOSTS[1:4], HOSTS[5], inventory("stranger")]
    run = go(stopped(tmp_path), others, dead=("node1", "node9"))
    rows = run.table("results").to_pylist()
    assert Counter(
        (row["src_host"], row["dst_host"]) for row in rows if row["test"] == "survey"
    ) == {(a.host, b.host): 1 for a in HOSTS for b in HOSTS if a != b}
    for row in rows[9:]:
        is_absent = {row["src_host"], row["dst_host"]} & {"node1", "node5"}
        assert row["status"] == ("skipped" if is_absent else "ok")
    assert {row["reason"] for row in rows} == {
        None,
        "node1 was left out: it was found dead",
        "node5 was left out: on resuming, node5 is absent",
    }
    assert check(Results(run)).bad_hosts == ["node1", "node9"]


def test_a_rank_whose_gpu_was_swapped_does_not_stand_for_the_old_one(tmp_path):
    hosts = [replace(host, gpus=(gpu(number),)) for number, host in enumerate(HOSTS)]
    run = go(stopped(tmp_path, hosts=hosts), [replace(hosts[0], gpus=(gpu(99),)), *hosts[1:]])
    assert "fewer ranks or devices than before" in run.manifest["left_out"][0]["reason"]


def test_a_gpu_that_has_another_ordinal_is_still_the_same_device(tmp_path):
    class Recording(SimulatedDispatcher):
        def _answer(self, agent, request):
            if isinstance(request, Setup):
                ordinals.append(request.gpu_ordinals)
            return super()._answer(agent, request)

    first, second = linked_gpus(2)
    plan, ordinals = "counters: {groups: []}\ntests: [a2a, a2a]", []
    stopped(tmp_path, 1, hosts=[inventory(gpus=(first, second))], plan=plan)
    swapped = inventory(gpus=(replace(second, ordinal=0), replace(first, ordinal=1)))
    drive(tmp_path, plan, Recording([swapped], lambda op, alone: 10.0), resume=True)
    assert ordinals == [(1, 0)]


@pytest.mark.parametrize(
    ("plan", "hosts", "message"),
    [
        (
            PLAN.replace("1MiB}]", "2MiB}]"),
            HOSTS,
            "test ring: size was 1048576, and is now 2097152",
        ),
        (
            PLAN.replace("]", ", incast]").replace("[, incast]", "[]"),
            HOSTS,
            "test incast was added",
        ),
        (PLAN.replace("[]", "[net]"), HOSTS, r'counters.groups was \[\], and is now \["net"\]'),
        (PLAN + "\nrun: {nics_up: ib0}", HOSTS, 'run.nics_up was null, and is now "ib0"'),
        (PLAN, [inventory("stranger")], r"none of its hosts is here.*node\[1-6\]"),
    ],
)
def test_what_has_changed_is_named_and_nothing_is_touched(tmp_path, plan, hosts, message):
    before = {path: path.read_bytes() for path in stopped(tmp_path).rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=message):
        go(tmp_path, hosts, plan)
    assert {path: path.read_bytes() for path in before} == before
    resumed = go(tmp_path, plan=PLAN.replace("1MiB", "1024K") + " # a remark\nrun: {deadline: 1h}")
    assert "ok" in Results(resumed).statuses.keys() <= {"ok", "skipped"}


def test_a_study_that_was_cut_short_is_run_again_whole(tmp_path):
    plan = (
        "counters: {groups: []}\ntests: [{pattern: gemm_interference, traffic: none, repeats: 2}]"
    )
    assert open_run(stopped(tmp_path, plan=plan)).table("results").num_rows == 0
    run = go(tmp_path, plan=plan)
    assert run.table("results")["mean_slowdown"].drop_null().to_pylist() == pytest.approx(
        [1.0] * 12
    )


def test_counters_that_were_lost_before_the_stop_stay_on_record(tmp_path):
    class Sampled(SimulatedDispatcher):
        def _answer(self, agent, request):
            if isinstance(request, StartSampling):
                return Sampling({}, {})
            if isinstance(request, Collect):
                return Samples((), {})
            return super()._answer(agent, request)

    plan = PLAN.replace("[]", "[net]")
    stopped(tmp_path, 1, hosts=HOSTS[:2], plan=plan)
    run = drive(tmp_path, plan, Sampled(HOSTS[:2], lambda op, alone: 10.0), resume=True)
    lost = [f"node{number}: no more counters: nothing to sample" for number in (1, 2)]
    assert run.manifest["lost_counters"] == lost


def test_iterations_that_landed_without_their_results_are_not_kept_twice(tmp_path):
    max(stopped(tmp_path).glob("results/*")).unlink()
    run = go(tmp_path)
    assert run.table("iterations").num_rows == 3 * run.table("results").num_rows == 3 * 36


class TestARunOfFormat1:
    """Release 0.1.0 wrote data/format-1-stopped, over simulated agents, and stopped in a survey."""

    STOPPED = ROOT / "tests" / "data" / "format-1-stopped"
    PLAN = json.loads((STOPPED / "manifest.json").read_text())["plan"]["text"]

    def finish(self, directory):
        def rate(op, alone):
            return 5.0 if (op.src.rank == 2) != (op.dst.rank == 2) else 10.0

        hosts = [inventory(f"node{number}", linked_gpus(2)) for number in range(1, 5)]
        return go(directory, hosts, self.PLAN, rate=rate)

    @pytest.fixture
    def old(self, tmp_path):
        return shutil.copytree(self.STOPPED, tmp_path / "old")

    def test_it_ends_as_the_run_that_was_never_stopped(self, old, tmp_path):
        whole, resumed = self.finish(tmp_path / "whole"), self.finish(old)
        columns = ["step_index", "step_id", "op_index", "status", "role", "work", "src_devices"]
        assert resumed.table("results").select(columns) == whole.table("results").select(columns)
        assert check(Results(resumed)).bad_hosts == ["node3"]
        assert resumed.manifest["format_version"] == 2
        assert resumed.manifest["plan"] == whole.manifest["plan"]

    def test_other_tools_read_every_column_of_every_row(self, old):
        before = pq.read_table(old / "results")
        count, folder = self.finish(old).table("results").num_rows, old / "results"
        assert pq.read_table(folder).select(before.column_names)[: before.num_rows] == before
        for frame in (
            pd.read_parquet(folder),
            pl.read_parquet(folder).to_pandas(),
            duckdb.sql(f"select * from '{folder}/*.parquet'").df(),
        ):
            assert list(frame.columns) == SCHEMAS["results"].names
            assert frame["role"].count() == frame["work"].count() == count > before.num_rows

    def test_a_disk_that_fills_in_the_upgrade_changes_nothing(self, old, monkeypatch):
        def files():
            return {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}

        def write_only_empty_tables(directory, path, table):
            if table.num_rows:
                raise FatalStop("the disk is full")
            pq.write_table(table, path)

        before = files()
        with monkeypatch.context() as patch:
            patch.setattr(LockedDirectory, "write_table", write_only_empty_tables)
            with pytest.raises(FatalStop):
                self.finish(old)
        assert files() == before
        assert self.finish(old).manifest["status"] == "complete"

    def test_an_upgrade_that_a_crash_cut_short_is_finished(self, old, tmp_path):
        self.finish(upgraded := shutil.copytree(old, tmp_path / "upgraded"))
        shutil.copy(upgraded / "results" / "part-000002.parquet", old / "results")
        (old / ".upgrading").mkdir()
        assert open_run(old).table("results")["work"].null_count == 0
        self.finish(old)
        assert all(pq.read_schema(part) == SCHEMAS["results"] for part in old.glob("results/*"))
        assert not (old / ".upgrading").exists()


def test_two_runs_cannot_write_to_one_directory(tmp_path):
    class StartsAnother(Silent):
        def step_started(self, step):
            go(tmp_path)

    with pytest.raises(InputError, match="still being written by another"):
        drive(tmp_path, PLAN, SimulatedDispatcher(HOSTS, rate=None), StartsAnother())


@pytest.mark.slow
def test_killed_at_random_moments_it_ends_with_every_op_exactly_once(start_plan, tmp_path):
    """It writes after every step, so many a kill comes between two files of one flush."""
    sizes = list(range(4096, 4096 + 60))
    plan = f"tests: [{{pattern: all_to_all, size: {sizes}, duration: 10ms, sub_iterations: 200}}]"
    generator = random.Random(7)
    for _ in range(3):
        command = start_plan(plan, "--resume", launcher=FLUSHING_OFTEN)
        command.wait_for(lambda command=command: "] all_to_all" in command.stderr)
        time.sleep(generator.uniform(0, 0.3))
        command.process.kill()
        ops = [(row["step_id"], row["op_index"]) for row in command.finish().rows()]
        assert len(ops) == len(set(ops))
    run = invoke("run", "plan.yaml", "-o", "run", "--resume", folder=tmp_path).expect(0)
    assert sorted(row["size_bytes"] for row in run.rows(status="ok")) == sorted(2 * sizes)
    assert len(run.rows("iterations")) == sum(row["iterations"] for row in run.rows())
    assert run.manifest["resumed"]
