"""Real links flap and slow down in the middle of a ring, and `check` says which and when."""

import json
import time

import pytest

from tests.support.commands import invoke
from tests.support.slurm_cluster import SlurmCluster

pytestmark = [pytest.mark.slurm, pytest.mark.mpi, pytest.mark.real_time]

RING = "tests: [{pattern: ring, nics: 'fab*', size: 1MiB, warmups: 1, duration: 16s}]"


def test_a_flapping_nic_and_one_that_slows_late_are_each_named_with_when(start_plan):
    with SlurmCluster(4) as cluster:
        fabric = cluster.add_fabric()
        command = start_plan(RING, launcher=[*cluster.on("head"), "srun", "--mpi=pmi2", "-N4"])
        counter = "/sys/class/net/fab1/statistics/rx_bytes"
        command.wait_for(lambda: int(cluster.ask("cat", counter, host="node3")) > 3 << 20)
        with fabric.flapping("node3:fab1", up_s=1.5, down_s=1):
            time.sleep(7)
            before_ns = time.time_ns()
            fabric.slow("node1:fab0", 50)
            after_ns = time.time_ns()
            run = command.finish().expect(1)
    found = json.loads(invoke("check", run.directory, "--json").stdout)["findings"]
    by_name = {name: finding for finding in found for name in finding["components"]}
    assert sorted(by_name) == ["node1:fab0", "node3:fab1"]
    assert "NIC fab1 of node3 stalled" in by_name["node3:fab1"]["message"]
    slow = by_name["node1:fab0"]
    assert before_ns - 1.5e9 < slow["start_ns"] < after_ns + 1.5e9
    # The NIC sends and receives, so each flow's acknowledgements queue behind the other's data.
    assert slow["measured"] / slow["expected"] == pytest.approx(0.5, abs=0.1)
    rows = run.rows(rail=1, src_host="node3", condition=None)
    assert ["stalled" in row["flags"] for row in rows] == [True]
