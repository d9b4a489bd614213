"""The gate runs with the real workers on stand-in nodes. Runs are dear, so each has many faults."""

import json
import re
import shutil

import pytest

from tests.support.commands import Command, invoke, wait_until
from tests.support.gates import SHRINKING, SMALL, gate, node

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("gate")]  # They share the healthy run.


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    nodes = node(tmp_path_factory.mktemp("healthy"))
    nodes.gpu(0, 7).update(ecc=(5, 1), rows=(0, 1, 0, 0))  # Old errors are no fault.
    return gate(nodes, "expect.gpus_per_host=8")


def verdict(run, *options):
    return json.loads(invoke("check", run.directory, "--json", *options).stdout)


def messages(found):
    return {" ".join(each["components"]): each["message"] for each in found["findings"]}


def edited(run, folder, edit):
    """Return a copy of a run, whose manifest a function has changed."""
    manifest = run.manifest
    edit(manifest)
    shutil.copytree(run.directory, folder)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_a_healthy_node_passes(healthy):
    line = "gate: node1 passed: 8 of 8 GPUs cleared, 9 NICs up. Results are in run\n"
    assert healthy.expect(0).stdout == line
    assert {row["status"] for row in healthy.rows()} == {"ok"}
    assert len(healthy.rows(path="peer")) == 8 * 7
    assert {row["src_device"] for row in healthy.rows(op="gemm")} == {f"R0G{n}" for n in range(8)}
    assert {row["value"] for row in healthy.rows("counters", metric="ecc_corrected_errors")} == {
        0,
        5,
    }


def test_ratings_and_siblings_name_each_fault_without_a_baseline(tmp_path):
    nodes = node(tmp_path)
    nodes.gpu(0, 0)["is_lost"] = True
    nodes.gpu(0, 1)["host_rate"] = 6
    for number in range(8):  # These GEMMs are long enough to run together.
        nodes.gpu(0, number)["gemm_slowdown"] = 20_000 if number == 2 else 10_000
    nodes.gpu(0, 3)["rows"] = (0, 1, 1, 0)
    nodes.gpu(0, 4)["rows"] = (0, 9, 1, 1)
    nodes.gpu(0, 5)["errors_per_s"] = {"ECC_DBE": 1000}
    nics = nodes.hosts[0]["nics"]
    nics[1]["is_active"] = False
    nics[2]["gbit_per_s"] = 200
    nics[3]["pcie"] = {"generation": 5, "width": 8, "max_width": 16}
    run = gate(nodes, "expect.gpus_per_host=9", "tests.gemm.duration=0.6s").expect(1)
    assert re.fullmatch(r"gate: node1 failed: .* There are \d+ more findings\. .*\n", run.stdout)
    found = messages(verdict(run))
    expected = {
        "node1": "has 8 GPUs, against 9 expected",
        "node1:G0": "is lost",
        "node1:G1": "the host link from R0C0 to R0G1",
        "node1:G2": "TFLOP/s",
        "node1:G3": "only a reset",
        "node1:G4": "needs repair",
        "node1:G5": "ecc_uncorrected_errors",
        "node1:mlx5_1": "is down, though",
        "node1:mlx5_2": "200 Gbit/s, against 400 Gbit/s for its siblings",
        "node1:mlx5_3": "narrows to 32 GT/s x8",
    }
    assert found.keys() == expected.keys()
    assert [name for name, words in expected.items() if words not in found[name]] == [], found


def test_a_baseline_shows_what_happened_since(healthy, tmp_path):
    nodes = node(tmp_path, gpus=7)  # The last GPU and its NIC have left the bus.
    nodes.gpu(0, 0)["host_rate"] = 43  # That is above its limit, and near enough to its siblings.
    nodes.gpu(0, 1)["ecc"] = (0, 1)
    nodes.gpu(0, 2)["rows"] = (1, 0, 0, 0)
    nodes.gpu(0, 3)["ecc"] = (3, 0)
    nodes.gpu(0, 4).update(ecc=(5000, 0), processes=[4242])
    nodes.hosts[0]["nics"][5]["counters"] = {"link_downed": 1}
    nodes.hosts[0]["storage_nics"][0]["gbit_per_s"] = 100
    run = gate(nodes, f"--baseline={healthy.directory}").expect(1)
    assert verdict(run)["findings"] == []
    found = messages(verdict(run, "--baseline", healthy.directory))
    expected = {
        "node1": "has 7 GPUs, against 8 in the baseline",
        "node1:G0": "(-17%)",
        "node1:G1": "1 ecc_uncorrected_errors since",
        "node1:G2": "1 remapped_rows since",
        "node1:G4": "5,000 ecc_corrected_errors since",
        "node1:mlx5_5": "1 ib_link_downs since",
        "node1:mlx5_7": "is gone",
        "node1:mlx5_8": "100 Gbit/s, and had 200 Gbit/s",
    }
    assert found.keys() == expected.keys()
    assert [name for name, words in expected.items() if words not in found[name]] == [], found

    # A restart brings links down and up, but a GPU keeps the errors of its memory.
    rebooted = edited(healthy, tmp_path / "old", lambda m: m["hosts"]["node1"].update(boot_id="1"))
    assert messages(verdict(run, "--baseline", rebooted)).keys() == found.keys() - {"node1:mlx5_5"}


def test_nics_are_held_to_the_plans_names_and_speed(healthy, tmp_path):
    keys = {"nics_up": "mlx5_*,eno2,ib9", "min_nic_gbit_per_s": 400}
    run = edited(healthy, tmp_path / "run", lambda manifest: manifest["plan"]["run"].update(keys))
    assert messages(json.loads(invoke("check", run, "--json").stdout)) == {
        "node1": "node1 has no NIC ib9, which run.nics_up asks for.",
        "node1:eno2": "NIC eno2 of node1 is down, though run.nics_up asks for it.",
        "node1:mlx5_8": "NIC mlx5_8 of node1 has negotiated 200 Gbit/s, against 400 Gbit/s in "
        "the plan.",
    }


def test_the_runtime_never_sees_a_gpu_that_may_be_in_use(tmp_path):
    nodes = node(tmp_path)
    nodes.hosts[0]["notes_visible_gpus"] = True
    nodes.gpu(0, 0)["processes"] = [4242]
    nodes.gpu(0, 1)["used_bytes"] = 600 << 20  # Its process is in another container.
    nodes.gpu(0, 2)["processes"] = None  # NVML refuses to tell.
    nodes.gpu(0, 3)["is_mig"] = True
    nodes.gpu(0, 7)["gemm_slowdown"] = 2  # GEMMs this short do not overlap, and convict nobody.
    given = f"0,1,2,3,7,GPU-{nodes.gpu(0, 5)['uuid'][:8]},-1,6"
    (tmp_path / "past").mkdir()
    (tmp_path / "past" / "manifest.json").write_text("{")
    settings = ("expect.gpus_per_host=8", "--baseline=past")
    run = gate(nodes, *settings, env={"CUDA_VISIBLE_DEVICES": given}).expect(3)
    assert "the baseline cannot be used" in run.stdout
    assert nodes.noted("visible") == ["5 7"]
    assert run.stdout.startswith(
        "gate: node1 is not fully checked: each of G0, G1 of node1 is in use;"
    )
    assert "1 of 8 GPUs cleared, 2 GPUs not given and so untested" in run.stdout
    untested = [name for name in verdict(run)["untested"] if ":G" in name]
    assert untested == [f"node1:G{n}" for n in (0, 1, 2, 3, 4, 6, 7)]
    assert "gemm: node1:G7 fell up to 50% short" in run.stdout
    assert {row["dst_device"] for row in run.rows(path="peer", status="ok")} == {"R0G5", "R0G7"}


def test_a_worker_that_replaces_a_crashed_one_does_not_see_a_busy_gpu_either(tmp_path):
    nodes = node(tmp_path, 2)
    nodes.hosts[0]["notes_visible_gpus"] = True
    visibility = {"CUDA_VISIBLE_DEVICES": f"GPU-{nodes.gpu(0, 1)['uuid']}"}
    nodes.python(
        "from linkgauge.workers.process.worker import Worker, m\n"
        f"Worker().handle(m.Setup(0, (-1, 0), False, b'', visibility={visibility}))"
    )
    assert nodes.noted("visible") == ["1"]


def test_a_busy_amd_gpu_is_hidden_too(tmp_path):
    nodes = node(tmp_path, 3, "mi300x")
    nodes.gpu(0, 0)["processes"] = [4242]
    script = (
        "import os\nfrom linkgauge.workers.host.discovery import discover\n"
        "os.environ |= dict.fromkeys(['CUDA_VISIBLE_DEVICES', 'ROCR_VISIBLE_DEVICES'], '0,2')\n"
        "print([(gpu.ordinal, gpu.why_untested) for gpu in discover(True, True).gpus])\n"
        "from tests.support.standins.device import VISIBLE\nprint(VISIBLE)"
    )
    assert nodes.python(script) == "[(-1, 'busy'), (-1, 'hidden'), (0, None)]\n[GPU 2]\n"


@pytest.mark.parametrize(("status", "why"), [(802, "lost"), (803, "unusable")])
def test_a_driver_that_does_not_start_is_the_nodes_fault_only_if_its_hardware_is_the_cause(
    tmp_path, status, why
):
    nodes = node(tmp_path, 1)
    nodes.hosts[0]["cuda_status"] = status
    script = "from linkgauge.workers.host.discovery import discover\n"
    assert nodes.python(f"{script}print(discover(True, True).gpus[0].why_untested)") == f"{why}\n"


def test_a_driver_that_hangs_is_left_behind_at_the_deadline(tmp_path):
    nodes = node(tmp_path, 1)
    nodes.hosts[0]["cuda_start_s"] = 3600
    settings = (f"--set={each}" for each in (*SMALL, "run.deadline=3s"))
    command = Command(
        tmp_path, "run", "gate", *settings, env=nodes.environment(), launcher=SHRINKING
    )
    try:
        run = command.finish(60).expect(3)
        wait_until(lambda: not command.processes())
    finally:
        command.kill()
    cause = "it could not finish within its deadline of 3 s"
    assert run.stdout == f"gate: node1 is not fully checked: {cause}.\n"
