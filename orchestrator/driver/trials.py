"""A trial is a short transfer between two NICs, which shows what is at fault."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.nic_rails import address_of
from linkgauge.orchestrator.model.switch_graph import Route
from linkgauge.orchestrator.patterns.base import Step
from linkgauge.orchestrator.patterns.groups import Connections
from linkgauge.orchestrator.patterns.keys import keys_of
from linkgauge.orchestrator.plan.model import Plan, Test
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol.ops import Network, Transfer, Verbs
from linkgauge.workers.protocol.tasks import Schedule
from linkgauge.workers.protocol.tuning import Tuning

SHORT_BYTES = 1 << 16
"""This fills several packets of any size, so a link that loses only large ones fails too."""


class Trial(NamedTuple):
    src: NicKey
    dst: NicKey
    size_bytes: int
    rail: int | None
    paced_bytes_per_s: int | None = None
    route: Route | None = None
    verbs: Verbs | None = None
    """With these settings it takes the `rdma` path, and otherwise `tcp`."""


def tests_with_trials(plan: Plan, cluster: Cluster) -> list[Test]:
    """Return the tests whose suspects are tried out after the plan's last step."""
    tests = (
        test for test in plan.tests if test.traits.independent_links and len(cluster.hosts) > 1
    )
    return [test for test in tests if test.retests or not test.traits.in_rounds]


def verbs_of_trials(plan: Plan, cluster: Cluster, results: Results) -> dict[NicKey, Verbs]:
    """Name the NICs whose trials take `rdma`, each with the settings of the last test that did.

    On Ethernet they take `tcp` if they can, since only that can be steered and paced.
    """
    tests = results.count("test_index", where=pl.col("path") == "rdma")["test_index"]
    if tests.is_empty():
        return {}
    values = plan.tests[tests[-1]].params.with_nested()[-1].key_values()
    verbs = Connections(**{key: values.get(key) for key in keys_of(Connections)}).verbs
    nics = cluster.networks.nics.items()
    return {
        key: verbs for key, nic in nics if nic.link_layer == "InfiniBand" or not address_of(nic)
    }


def short_step(trials: Sequence[Trial], cluster: Cluster, timeout_s: float | None = None) -> Step:
    """Run each trial once, only to see whether it arrives."""
    return step_of(trials, cluster, Schedule(warmups=0, iterations=1), timeout_s, "trial")


def step_of(
    trials: Sequence[Trial],
    cluster: Cluster,
    schedule: Schedule,
    timeout_s: float | None,
    condition: Condition,
) -> Step:
    """Run the trials at once, between the host memories of each host's first rank."""
    ops = []
    for trial in trials:
        src, dst = (cluster.hosts[host][0].home for host, _ in (trial.src, trial.dst))
        nics = trial.src[1], trial.dst[1]
        via = cluster.switch_graph.via(trial.route) or ()
        network = Network("tcp", nics=nics, via=via)
        if trial.verbs:
            network = Network("rdma", nics=nics, verbs=replace(trial.verbs, ports=None, verb=None))
        tuning = Tuning(rate=None if trial.verbs else trial.paced_bytes_per_s)
        op = Transfer((src,), "cpu", src, (dst,), trial.size_bytes, network=network, tuning=tuning)
        ops.append(op)
    rails = tuple(trial.rail for trial in trials if trial.rail is not None)
    return Step(ops, schedule, timeout_s, condition, rails if len(rails) == len(ops) else ())
