"""Traffic between other hosts delays a victim only where they share a cable."""

import pytest

from tests.support.slurm_cluster import SlurmCluster

pytestmark = [pytest.mark.slurm, pytest.mark.mpi, pytest.mark.real_time]

# Each leaf has two nodes and one uplink. The victims talk from the first leaf to the second.
# One message of the traffic outlasts them all, so that the median too shows the congestion.
PLAN = """
defaults:
  workload_hosts: "node[1,3]"
  workload: {pattern: latency, nics: fab0, iterations: 20, warmups: 5}
  traffic: {pattern: incast, nics: fab0, size: 6MiB, warmups: 0, iterations: 1}
  repeats: 1
tests:
  - {name: shared, pattern: interference, traffic_hosts: "node[2,4]"}
  - {name: elsewhere, pattern: interference, traffic_hosts: "node[5,6]"}
"""


def test_congestion_raises_latency_across_a_shared_uplink_and_not_elsewhere(cli, tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN)
    with SlurmCluster(6) as cluster:
        cluster.add_fabric(racks=3, spines=1, nics=1, mbit_per_s=50, uplink_mbit_per_s=20)
        launcher = [*cluster.on("head"), "srun", "--mpi=pmi2", "--nodes=6"]
        run = cli("run", "plan.yaml", "--gpus=none", "-o", "run", launcher=launcher).expect(0)
    shared, elsewhere = run.rows(role="workload", condition="concurrent")
    assert min(shared["overlap"], elsewhere["overlap"]) > 0.9
    # One packet of 1,500 bytes waits 0.6 ms at the uplink, and TCP keeps several queued there.
    assert (
        shared["seconds"]
        > 1e-3
        > max(row["seconds"] for row in run.rows(op="pingpong", condition="alone"))
    )
    assert elsewhere["seconds"] < shared["seconds"] / 5
    assert "its p99" in run.stdout
