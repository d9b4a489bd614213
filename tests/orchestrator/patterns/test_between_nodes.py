"""Patterns between nodes pair the nodes off, on rails."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.model.roster import assign, described, warnings
from linkgauge.workers.process import execution
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.tasks import Task
from tests.support.clusters import inventory, linked_gpus, names, steps_of


def cluster_of(hosts, gpus=0, ranks_per_host=1, mpi=None, nccl=True):
    found = [inventory(f"node{n}", linked_gpus(gpus)) for n in range(hosts)]
    found = found if nccl else [replace(item, versions={}) for item in found]
    return assign([item for item in found for _ in range(ranks_per_host)], None, mpi)


def pairs(step):
    return [(routed.op.src.rank, routed.op.dst.rank) for routed in step.ops]


@pytest.mark.parametrize("hosts", [2, 3, 4, 7, 8, 17])
def test_a_survey_covers_each_direction_once_and_never_shares_a_node(hosts):
    steps = steps_of("survey", described(hosts, 0))
    assert sorted(pair for step in steps for pair in pairs(step)) == list(
        permutations(range(hosts), 2)
    )
    assert len(steps) == 2 * (hosts if hosts % 2 else hosts - 1)
    for step in steps:
        assert max(Counter(rank for pair in pairs(step) for rank in pair).values()) == 1


def test_duplex_takes_one_step_a_round():
    assert [len(s.ops) for s in steps_of("{pattern: survey, duplex: yes}", described(8, 0))] == [
        8
    ] * 7


def test_a_sample_is_seeded_and_gives_every_node_its_peers():
    def sample(seed):
        steps = steps_of(f"{{pattern: survey, peers: 8, seed: {seed}}}", described(64, 0))
        return [pair for step in steps for pair in pairs(step)]

    assert sample(1) == sample(1) != sample(2)
    assert Counter(src for src, _ in set(sample(1))) == dict.fromkeys(range(64), 8)


@pytest.mark.parametrize("ranks_per_host", [1, 4])
def test_rails_join_like_gpus_with_a_rank_for_each_node_or_each_gpu(ranks_per_host):
    cluster = cluster_of(4, gpus=4, ranks_per_host=ranks_per_host)
    steps = steps_of("survey", cluster)
    assert [len(step.ops) for step in steps] == [2 * 4] * 6
    for routed in (routed for step in steps for routed in step.ops):
        assert cluster.gpu(routed.op.src).pci_address == cluster.gpu(routed.op.dst).pci_address
        assert (routed.path, routed.team.size) == ("nccl", 2)
    assert [len(s.ops) for s in steps_of("{pattern: survey, rails: apart}", cluster)] == [2] * 24


@pytest.mark.parametrize("ranks_per_host", [1, 2])
def test_scope(ranks_per_host):
    cluster = cluster_of(3, gpus=2, ranks_per_host=ranks_per_host)
    within = "peer" if ranks_per_host == 1 else "ipc"
    assert Counter(r.path for r in steps_of("a2a", cluster)[0].ops) == {within: 6}
    (step,) = steps_of("{pattern: a2a, scope: cluster}", cluster)
    assert Counter(routed.path for routed in step.ops) == {within: 6, "nccl": 24}
    assert {(r.team.id, r.team.size) for r in step.ops if r.team} == {(1, 6)}
    assert len(steps_of("{pattern: remote_write, scope: cluster}", cluster)) == 2**5 - 1


HOST_ONLY, WITH_GPUS = MpiSupport(True, False), MpiSupport(True, True)


def test_ring_bisection_and_incast():
    six = described(6, 0)
    assert pairs(*steps_of("{pattern: ring, shift: 2}", six)) == [
        (n, (n + 2) % 6) for n in range(6)
    ]
    first, *shuffled = steps_of("{pattern: bisection, shuffles: 2}", six)
    assert pairs(first) == [(0, 3), (1, 4), (2, 5), (3, 0), (4, 1), (5, 2)]
    assert [sorted(src for src, _ in pairs(step)) for step in shuffled] == [list(range(6))] * 2
    assert pairs(*steps_of("{pattern: incast, target: 4, senders: 3}", six)) == [
        (5, 4),
        (0, 4),
        (1, 4),
    ]
    for test in ("{pattern: ring, shift: 6}", "{pattern: incast, target: 6}"):
        with pytest.raises(PlanError, match="6"):
            steps_of(test, six)


def test_on_one_node_its_devices_take_the_place_of_nodes():
    assert names(*steps_of("ring", described(1, 3))) == [
        "R0G0->R0G0->R0G1",
        "R0G1->R0G1->R0G2",
        "R0G2->R0G2->R0G0",
    ]


def test_latency_is_between_hosts_memory_unless_asked():
    cluster = cluster_of(2, gpus=1, mpi=HOST_ONLY)
    (step,) = steps_of("latency", cluster)
    assert (names(step), step.ops[0].op.size_bytes) == (["R0C0<->R1C0"], 8)
    assert names(*steps_of("{pattern: latency, transport: nccl}", cluster)) == ["R0G0<->R1G0"]


def test_a_failure_reaches_only_the_ranks_that_depend_on_it():
    cluster = described(6, 0)
    survey = steps_of("survey", cluster)[0]
    assert survey.entangled([0], cluster) == set(pairs(survey)[0])
    for test in ("ring", "collective"):
        assert steps_of(test, cluster)[0].entangled([0], cluster) == set(range(6))


def test_a_node_without_gpus_leaves_the_others_within_their_nodes():
    cluster = assign([inventory(f"n{n}", linked_gpus(0 if n == 1 else 4)) for n in range(3)], None)
    assert Counter(r.path for r in steps_of("a2a", cluster)[0].ops) == {"peer": 24, "local": 1}


def test_peer_copies_get_the_same_blocks_however_many_nodes_there_are():
    def blocks(hosts):
        (step,) = steps_of("{pattern: a2a, scope: cluster, size: 1MiB}", cluster_of(hosts, gpus=4))
        return {routed.op.blocks for routed in step.ops if routed.path == "peer"}

    assert blocks(2) == blocks(5) == {132 // (3 + 1)}


def test_ranks_join_their_teams_in_one_order_though_a_gpu_is_missing(monkeypatch):
    """Joining blocks, so two ranks that went in different orders would wait for each other."""
    gpus = linked_gpus(3)
    cluster = assign([inventory(f"n{n}", gpus[n == 1 :]) for n in range(4)], None)
    joined = []

    def part(routed, context):
        return SimpleNamespace(
            connect=lambda offers: joined.append(routed.team.id),
            wait_until_connected=lambda: None,
            details=dict,
        )

    monkeypatch.setattr(execution, "part_for", part)
    step = steps_of("ring", cluster)[0]
    for share in step.tasks():
        task = Task(tuple(step.ops[index] for index in share), step.schedule)
        joined.clear()
        execution.Execution(task, None).warm_up({})
        assert joined == sorted(joined) != []


def test_a_described_cluster_has_nothing_to_warn_of():
    assert warnings(described(4, 8)) == []
