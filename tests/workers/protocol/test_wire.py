"""Records survive their encoding, and those of a roster file keep theirs."""

import msgpack
import pytest

from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.inventory import Gpu, Inventory, NumaNode, PcieLink
from linkgauge.workers.protocol.ops import Device, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule, Task
from linkgauge.workers.protocol.tuning import KernelTuning, Tuning
from linkgauge.workers.protocol.wire import decode, encode, holds, record


def test_a_task_arrives_as_it_was_sent_and_shows_its_class_undecoded():
    gpu, tuning = Device(1, "G", 2), Tuning(fill=b"\xff", kernel=KernelTuning(cu_mask=(1, 2)))
    op = Transfer((gpu,), "kernel", gpu, (), 2**40, tuning=tuning)
    request = m.Prepare(Task((RoutedOp(0, op, "local", 7),), Schedule(1, 2)))
    frame = encode(request)
    assert decode(frame) == request
    assert (holds(frame, m.Prepare), holds(frame, m.Prepared)) == (True, False)


def test_two_records_cannot_share_a_name():
    with pytest.raises(TypeError, match="two sendable classes are named Device"):
        record(type("Device", (), {}))


def test_an_inventory_from_a_released_roster_file_keeps_its_meaning():
    """A run is resumed from these bytes, so their class names and field order are a format."""
    link = {"!": ["PcieLink", "0000:17:00.0", 32.0, 8, 16]}
    sizes = [80, 70, 50, 132, 1]
    gpu = {"!": ["Gpu", 3, "GPU-a", "0000:17:00.0", "MI300", *sizes, ["GPU-b"], [link], "gfx942"]}
    gpu["!"] += [64, 65536, [["GPU-b", 1]]]
    node = {"!": ["NumaNode", 1, [4, 5], 900, 800, 30]}
    rest = ["busy", {"hip": "7"}, {"eth0": "10.0.0.1"}, "n1"]
    frame = msgpack.packb({"!": ["Inventory", "n1.site", "EPYC", [4], [node], 600, [gpu], *rest]})
    assert decode(frame) == Inventory(
        host="n1.site",
        cpu_model="EPYC",
        cpus=(4,),
        numa_nodes=(
            NumaNode(index=1, cpus=(4, 5), memory_bytes=900, free_bytes=800, cache_bytes=30),
        ),
        free_bytes=600,
        gpus=(
            Gpu(
                ordinal=3,
                uuid="GPU-a",
                pci_address="0000:17:00.0",
                model="MI300",
                memory_bytes=80,
                free_bytes=70,
                cache_bytes=50,
                sm_count=132,
                numa_node=1,
                peers=("GPU-b",),
                pcie_chain=(PcieLink("0000:17:00.0", speed_gt_per_s=32.0, width=8, max_width=16),),
                architecture="gfx942",
                wave_size=64,
                shared_bytes=65536,
                xgmi_hops=(("GPU-b", 1),),
            ),
        ),
        gpu_problem="busy",
        versions={"hip": "7"},
        interfaces={"eth0": "10.0.0.1"},
        slurm_name="n1",
    )
