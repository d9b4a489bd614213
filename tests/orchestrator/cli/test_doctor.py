import io
import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from rich.console import Console

from linkgauge.orchestrator.cli import doctor
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.present.terminal import print_blocks
from linkgauge.workers.protocol.inventory import Nic
from linkgauge.workers.protocol.messages import Failure, Sampling
from tests.support.commands import invoke
from tests.support.wired import cluster_of, port, with_verbs
from tests.support.wirings import changed, down, gb200


def test_doctor_says_why_a_group_has_nothing():
    found = Sampling({"nvml": ("gpu_power",)}, {"cupti": "it needs a privilege", "host": "it died"})
    *_, groups, sources = doctor.doctor_blocks(assign([gb200()], None), found)
    lines = dict(groups.lines)
    assert lines["power"] == "gpu_power"
    assert lines["nvlink"] == "no: nvml found none on this hardware"
    assert (lines["l2"], dict(sources.lines)["host"]) == ("no: it needs a privilege", "it died")


def test_doctor_describes_this_machine():
    output = invoke("doctor").expect(0).stdout
    assert output.startswith(os.uname().nodename)
    assert f"{len(os.sched_getaffinity(0))} core" in output
    assert "net_tx_bytes" in output
    assert all(name in output for name, own in psutil.net_if_stats().items() if own.speed)
    assert "needs cupti" not in output  # It has been asked, and has given metrics or a cause.


def test_doctor_imports_no_table_library():
    script = (
        "import sys, linkgauge.orchestrator.cli.doctor\n"
        "sys.exit(' '.join({'polars', 'pyarrow', 'pydantic', 'numpy'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_doctor_lists_links_domains_and_nics_and_warns_of_the_memlock_limit():
    infiniband = {"rdma_device": "mlx5_0", "link_layer": "InfiniBand", "model": "ConnectX-7"}
    near = (gb200().gpus[1].pci_address,)
    nics = (
        Nic("ib0", ("10.1.0.7/24",), gbit_per_s=400, nearest_gpus=near, **infiniband),
        Nic("eno1", gbit_per_s=1, max_gbit_per_s=10, driver="ixgbe"),
        Nic("eno2", is_up=False),
        *(Nic(f"veth{n}", not_for_data="it has no address") for n in range(6)),
    )
    node = changed(down(gb200(), 1), 0, nvlink_domain="rack.7")
    node = replace(node, nics=nics, rdma_devices=("mlx5_0",), memlock_bytes=65536)
    node = changed(replace(node, versions={"libibverbs": "1.14"}), 0, gpudirect="dmabuf")
    out = Console(file=io.StringIO(), width=200)
    print_blocks(doctor.doctor_blocks(assign([node], None), Failure("failed", "it crashed")), out)
    lines = [" ".join(line.split()) for line in out.file.getvalue().splitlines()]
    expected = [
        "NVLink: 17 of 18 links up, 17 to a switch, each at 53.1 GB/s",
        "C2C: 5 of 5 links up, 5 to the CPU, each at 44.7 GB/s",
        "NVLink domain: rack.7",
        "NVLink domain: this host only",
        "ib0 up 400 Gbit/s 10.1.0.7/24 mlx5_0 (InfiniBand) G1 ConnectX-7",
        "eno1 up 1 of 10 Gbit/s - - - ixgbe",
        "eno2 down - - - - -",
        "Not for data: veth0, veth1, veth2, veth3 and 2 more (it has no address)",
        "The rdma path can use mlx5_0:1.",
        "GPUDirect RDMA on G0: by dmabuf",
        "memlock limit: 64 KiB",
        "all no: it crashed",
    ]
    assert [line for line in expected if line not in lines] == []
    assert any(line.startswith("warning: RDMA pins") for line in lines)
    assert any(line.startswith("GPUDirect RDMA on G1 G2 G3: no;") for line in lines)


@pytest.mark.parametrize(
    ("nic", "lacking", "cause"),
    [
        (port(0), ["node1"], "libibverbs.so.1 was not found"),
        (port(0, link_layer="EFA"), [], "it needs an InfiniBand or RoCE port"),
        (port(0, is_up=False), [], "no port is up"),
    ],
)
def test_doctor_says_why_the_rdma_path_cannot_be_used(nic, lacking, cause):
    cluster = cluster_of(lambda _: [nic], count=1, host_of=with_verbs(lacking=lacking))
    out = Console(file=io.StringIO(), width=200)
    print_blocks(doctor.doctor_blocks(cluster, Failure("failed", "it crashed")), out)
    assert f"The rdma path cannot be used: {cause}" in out.file.getvalue()
