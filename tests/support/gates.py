"""These helpers run the plan `gate` on stand-in nodes, at sizes that suit those."""

from linkgauge.orchestrator.model.link_limits import MIN_SIZE_BYTES
from tests.support.commands import with_constants
from tests.support.nodes import SCALE, Nodes

SMALL = ("size=32KiB", "iterations=2", "gemm.m=64", "settle=0s", "tests.gemm.duration=0.1ms")
SHRINKING = with_constants(
    "linkgauge.orchestrator.model.link_limits", MIN_SIZE_BYTES=MIN_SIZE_BYTES // SCALE
)
"""The least size that is held to a rating shrinks as the stand-ins' caches do."""


def node(folder, gpus=8, machine="hgx-h100", name="node1"):
    """Return a node that is the same in every folder, so that one can be another's past."""
    folder.mkdir(exist_ok=True)
    nodes = Nodes(folder, machine)
    (host,) = nodes.hosts
    host["name"] = name
    del host["gpus"][gpus:], host["nics"][gpus:]
    return nodes


def gate(nodes, *settings, env=None):
    """Run the gate, which prints exactly one line, and does nothing that a driver refuses."""
    run = nodes.run("gate", *SMALL, *settings, env=env, launcher=SHRINKING)
    assert run.stdout.count("\n") == 1, run.stdout + run.stderr
    assert nodes.noted("refusals") == []
    return run
