"""No op touches a GPU that is left alone, or the PCIe switch of one that is busy."""

from dataclasses import replace

import pytest

from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.plan.loader import load_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.steps import plan_steps
from linkgauge.workers.protocol.inventory import SWITCH, GpuLinks, PcieLink
from tests.support.clusters import two_sockets


@pytest.mark.parametrize(
    ("why", "has_nvlink", "with_host", "with_peers"),
    [
        ("hidden", False, {1, 2, 3}, {1, 2, 3}),
        ("busy", True, {2, 3}, {1, 2, 3}),
        ("busy", False, {2, 3}, {2, 3}),
    ],
)
def test_two_gpus_on_each_switch(why, has_nvlink, with_host, with_peers):
    host = two_sockets(gpus=4)
    gpus = [
        replace(
            gpu,
            pcie_chain=tuple(PcieLink(name, 32, 16, 16) for name in (f"gpu{n}", f"switch{n // 2}")),
            links=(GpuLinks("nvlink", 18, True, SWITCH, 26.5),) * has_nvlink,
            why_untested=None if n else why,
        )
        for n, gpu in enumerate(host.gpus)
    ]
    cluster = assign([replace(host, gpus=tuple(gpus))], None)
    used = {"host": set(), "peer": set(), "local": set()}
    for step in plan_steps(outline(load_plan("gate"), cluster).plan.tests, cluster):
        for routed in step.ops:
            used[routed.path] |= {device.index for device in routed.op.devices if device.is_gpu}
    assert used == {"host": with_host, "peer": with_peers, "local": {1, 2, 3}}
