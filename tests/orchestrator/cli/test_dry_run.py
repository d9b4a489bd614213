import json

from tests.support.commands import GIB, invoke


def test_plan_prints_a_line_for_each_test_without_loading_polars(cli):
    done = cli("plan", "quick", "--hosts", "2", env={"PYTHONPROFILEIMPORTTIME": "1"}).expect(0)
    assert done.stdout.startswith("quick, for 2 ranks on 2 hosts, no GPU\n")
    assert "\nparallel_copy " in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"polars", "pyarrow"}


def test_plan_counts_a_described_cluster(tmp_path):
    (tmp_path / "p.yaml").write_text("defaults: {size: 1GiB}\ntests: [all_to_all, remote_write]")
    arguments = ["plan", tmp_path / "p.yaml", "--hosts", "3", "--gpus-per-host", "8"]
    counted = json.loads(invoke(*arguments, "--json").expect(0).stdout)
    assert (counted["steps"], counted["ops"]) == (1 + 127, 3 * (56 + 448))
    assert counted["memory_bytes"] == 14 * GIB
    assert counted["estimated_seconds"] > 0
    assert "R2G7->R2G7->R2G6 (peer)" in invoke(*arguments, "--steps").expect(0).stdout


def test_a_cluster_that_cannot_exist_exits_2():
    done = invoke("plan", "quick", "--hosts", "4", "--ranks", "2").expect(2)
    assert "each host needs a rank" in done.stderr


def test_plan_says_why_a_test_has_no_step(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "tests: [all_to_all, {pattern: star, when: gpus, size: [8, 16]}]"
    )
    lines = invoke("plan", tmp_path / "p.yaml", "--hosts", "2").expect(0).stdout.splitlines()
    assert [line for line in lines if "star" in line] == [
        "star is not meant for such a cluster, and would not run."
    ]
