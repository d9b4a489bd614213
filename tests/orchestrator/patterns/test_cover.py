"""A cover is checked from its ops alone, against what the switches and cables allow."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise, permutations
from pathlib import Path

import pytest
from click.testing import CliRunner

from linkgauge.orchestrator.cli import measuring
from linkgauge.orchestrator.fabric.files import read_topology
from linkgauge.orchestrator.fabric.graph import graph_of
from linkgauge.orchestrator.fabric.matching import matched, named_hosts
from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.switch_graph import Flow, Probe, SwitchGraph
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.retests import RetestPlanner
from linkgauge.orchestrator.planner.steps import plan_steps
from tests.support.clusters import gpu, inventory, steps_of
from tests.support.covers import Tree, flows_of
from tests.support.topologies import cabling_plan, fat_tree

COVER = "{pattern: survey, peers: cover, size: 16MiB}"
INFINIBAND = Path(__file__).parents[2] / "data" / "infiniband"
TREES = {
    "two tiers": Tree([[4, 4, 4]], spines=4, rails=2),
    "oversubscribed": Tree([[8, 8, 8]], spines=2),
    "three tiers": Tree([[4, 4]] * 3, spines=4, cores=2, rails=2),
    "parallel cables": Tree([[4, 4, 4]], spines=2, parallel=2),
    "uneven leaves": Tree([[7, 3, 1, 5, 2]], spines=3),
    "one host a leaf": Tree([[1] * 6], spines=3),
    "one rack": Tree([[4]], spines=2, rails=4),
    "one leaf": Tree([[5]], spines=0),
}


def fitted(test, cluster):
    return outline(parse_plan(f"tests: [{test}]", "plan.yaml"), cluster)


def singles_of(steps, cluster):
    """Return the flows outside the loads, and check that each had all on its way to itself."""
    found = []
    for step in steps:
        if step.condition != "load":
            flows = flows_of(step, cluster)
            taken = Counter(own for src, dst, route in flows for own in (src, dst, *(route or ())))
            assert set(taken.values()) <= {1}
            assert all((s[1] != d[1]) == (step.condition == "across") for s, d, _ in flows)
            assert all(src[0] != dst[0] for src, dst, _ in flows)
            found += flows
    return found


def routable_links(graph, nics):
    """Return the links that any two NICs of different hosts take by the forwarding tables."""
    pairs = ((src, dst) for src, dst in permutations(nics, 2) if src[0] != dst[0])
    return {link for src, dst in pairs for link in graph.route(src, dst) or ()}


@pytest.mark.parametrize("routing", ["traced", "static", "unknown"])
@pytest.mark.parametrize("name", TREES)
def test_every_nic_and_link_is_crossed_by_a_flow_that_shares_nothing(name, routing):
    tree = TREES[name]
    cluster = tree.cluster(routing)
    graph, found = cluster.switch_graph, fitted(COVER, cluster)
    steps = list(plan_steps(found.plan.tests, cluster))
    flows = singles_of(steps, cluster)
    assert (found.steps, found.ops) == (len(steps), sum(len(step.ops) for step in steps))
    assert found.memory_bytes == max(max(step.memory_bytes.values()) for step in steps)
    assert (len(steps) <= 32, found.warnings) == (True, ())
    pairs = {(src, dst) for src, dst, _ in flows}
    assert pairs == {(dst, src) for src, dst in pairs}
    for nic, leaf in tree.leaves.items():
        near = Counter(tree.leaves[b] == leaf for a, b in pairs if a == nic and b[1] == nic[1])
        neighbours = len(graph.nics[leaf]) - 1
        assert near[True] == min(2, neighbours)
        assert neighbours >= 2 or near[False] >= 2
    if routing == "unknown":
        leaving = Counter(tree.leaves[a] for a, b in pairs if tree.leaves[a] != tree.leaves[b])
        assert name == "one leaf" or all(leaving[leaf] >= 4 for leaf in tree.leaves.values())
        return
    links = set(range(2 * len(tree.ends)))
    wanted = links if routing == "traced" else routable_links(graph, tree.leaves)
    assert {link for *_, route in flows for link in route} == wanted
    whole = sum({2 * cable, 2 * cable + 1} <= wanted for cable in range(len(tree.ends)))
    assert found.coverage.shares()["cable"] == (len(tree.ends), whole)
    assert any(step.condition == "across" for step in steps) == (name == "one rack")
    distances = tree.distances()
    for src, dst, route in (flow for step in steps for flow in flows_of(step, cluster)):
        hops = pairwise([tree.leaves[src], *map(graph.head, route)])
        assert [near for near, _ in hops] == list(map(graph.tail, route))
        assert not route or graph.head(route[-1]) == tree.leaves[dst]
        assert len(route) == distances[tree.leaves[src], tree.leaves[dst]]


@pytest.mark.parametrize("name", ["two tiers", "three tiers", "parallel cables"])
def test_steered_flows_tell_any_two_links_apart(name):
    cluster = TREES[name].cluster("traced")
    crossing = defaultdict(set)
    for number, (*_, route) in enumerate(singles_of(steps_of(COVER, cluster), cluster)):
        for link in route:
            crossing[link].add(number)
    assert not [(a, b) for a, b in permutations(crossing, 2) if crossing[a] <= crossing[b]]


def loads_of(cluster):
    steps = [step for step in steps_of(COVER, cluster) if step.condition == "load"]
    return steps, [flows_of(step, cluster) for step in steps]


def link_counts(flows):
    return Counter(link for *_, route in flows for link in route)


@pytest.mark.parametrize("routing", ["traced", "static"])
def test_loads_fill_one_tier_after_the_other_evenly_and_by_the_clock(routing):
    tree = TREES["three tiers"]
    steps, loads = loads_of(tree.cluster(routing))
    low = {n for n in range(2 * len(tree.ends)) if tree.tiers[tree.ends[n >> 1][0]] == 1}
    # A pod has 16 NICs, 16 cables from its leaves, and 8 from its spines.
    both = {link: 1 if link in low else 2 for link in range(2 * len(tree.ends))}
    assert list(map(link_counts, loads)) == [dict.fromkeys(low, 1)] * 2 + [both] * 2
    for flows in loads:
        assert sorted(f[0] for f in flows) == sorted(f[1] for f in flows) == sorted(tree.leaves)
    assert not {flow[:2] for flow in loads[2]} & {flow[:2] for flow in loads[3]}
    assert {(s.schedule.duration_s, s.ops[0].op.size_bytes) for s in steps} == {(2.0, 1 << 20)}


def test_three_nics_on_two_uplinks_send_two_flows_each():
    for flows in loads_of(Tree([[3, 3, 3]], spines=2).cluster("traced"))[1]:
        assert set(link_counts(flows).values()) == {3}
        assert set(Counter(src for src, *_ in flows).values()) == {2}


def test_a_cable_of_four_times_a_nics_rate_gets_four_nics():
    tree = Tree([[8] * 4], spines=4, cable_gbit_per_s=400)
    cluster = tree.cluster("static", changes={"all": {"gbit_per_s": 100}})
    most = Counter()
    for flows in loads_of(cluster)[1]:
        assert len({f[0] for f in flows}) == len({f[1] for f in flows}) == len(flows)
        most |= link_counts(flows)
    # A spine's link down serves only the two NICs of that leaf whose traffic the tables send to it.
    assert all(most[link] >= (2 if link & 1 else 4) for link in range(2 * len(tree.ends)))


def test_a_leaf_with_most_of_the_nics_loads_no_receiver_twice():
    for flows in loads_of(Tree([[8, 2]], spines=2).cluster("traced"))[1]:
        assert len({dst for _, dst, _ in flows}) == len(flows) == 4


@pytest.mark.parametrize("routing", ["traced", "static"])
def test_broken_nics_get_skipped_rows_and_leave_no_link_out(routing):
    tree = TREES["two tiers"]
    broken = {("node1", "fab0"): {"is_up": False}, ("node6", "fab1"): None}
    cluster = tree.cluster(routing, changes=broken)
    steps = steps_of(COVER, cluster)
    skipped = Counter(skip.code for step in steps for skip in step.skipped)
    assert skipped == {"nic_down": 2, "nic_missing": 2}
    assert fitted(COVER, cluster).tests[0].skipped.total() == 4
    links = set(range(2 * len(tree.ends)))
    if routing == "static":
        links = routable_links(cluster.switch_graph, tree.leaves.keys() - broken.keys())
    assert set(link_counts(singles_of(steps, cluster))) == links


@pytest.mark.parametrize("state", ["healthy", "faulty"])
def test_a_fabric_that_opensm_routed_is_covered(state):
    files = [str(INFINIBAND / state / name) for name in ("ibnetdiscover.txt", "dump_fts.txt")]
    hosts = named_hosts(topology := read_topology(files))
    cluster = roster.described(len(hosts), 0, None, hosts)
    graph = cluster.switch_graph = graph_of(matched(topology, dict.fromkeys(hosts, ())), hosts)
    flows = singles_of(steps_of(COVER, cluster), cluster)
    named = [nic for nic in graph.leaves if nic in cluster.networks.rail_of]
    on_rails = [nic for nic in named if cluster.networks.rail_of[nic].nics.keys() - {nic[0]}]
    assert set(link_counts(flows)) == routable_links(graph, on_rails) != set()


def test_plan_counts_the_cables_of_a_cabling_plan(tmp_path):
    (file := tmp_path / "plan.dot").write_text(cabling_plan(cables := fat_tree()))
    arguments = ["survey", "--set", "peers=cover", "--topology", str(file), "--json"]
    coverage = json.loads(CliRunner().invoke(measuring.plan, arguments).stdout)["coverage"]
    uplinks = sum(" " not in node for node, _ in cables)
    switches = {upper for upper, _ in cables.values()}
    assert coverage["cable"] == {"total": uplinks, "tested": uplinks}
    assert coverage["switch"] == {"total": len(switches), "tested": len(switches)}


def test_a_seed_decides_the_flows():
    def flows(seed):
        cluster = TREES["three tiers"].cluster("traced")
        steps = steps_of(f"{{pattern: survey, peers: cover, seed: {seed}}}", cluster)
        return [(step.step_id, flows_of(step, cluster)) for step in steps]

    assert flows(1) == flows(1)
    assert [own for _, own in flows(1)] != [own for _, own in flows(2)]


def test_only_a_traced_fabric_takes_a_hosts_one_nic_from_mpi():
    def paths(routing, keys=""):
        cluster = TREES["oversubscribed"].cluster(routing)
        steps = steps_of(f"{{pattern: survey, peers: cover, {keys}}}", cluster)
        return {(r.path, r.op.network.via is not None) for step in steps for r in step.ops}

    assert paths("traced") == {("tcp", True)}
    assert paths("static") == paths("traced", "transport: mpi") == {("mpi", False)}


def test_all_pairs_over_tcp_are_traced_too():
    for routing, via in (("traced", ()), ("static", None)):
        steps = steps_of("survey", TREES["one host a leaf"].cluster(routing, mpi=None))
        assert {routed.op.network.via for step in steps for routed in step.ops} == {via}


def test_nccl_covers_static_routes_where_each_gpu_has_one_nic():
    tree = TREES["oversubscribed"]
    options = {"changes": {"all": {"rdma_device": "mlx5_0"}}}
    cluster = tree.cluster("static", host_of=lambda name: inventory(name, [gpu(0)]), **options)
    steps = steps_of(COVER, cluster)
    assert {routed.path for step in steps for routed in step.ops} == {"nccl"}
    assert set(link_counts(singles_of(steps, cluster))) == set(range(2 * len(tree.ends)))
    for flows in loads_of(cluster)[1]:
        assert len({nic for flow in flows for nic in flow[:2]}) == 2 * len(flows) == 2 * 8


def test_a_cover_over_nccl_is_not_that_of_an_earlier_test_over_mpi():
    tree = TREES["oversubscribed"]
    options = {"changes": {"all": {"rdma_device": "mlx5_0"}}}
    cluster = tree.cluster("static", host_of=lambda name: inventory(name, [gpu(0)]), **options)
    over_mpi, over_nccl = (f"{COVER[:-1]}, transport: {path}}}" for path in ("mpi", "nccl"))
    assert fitted(over_mpi, cluster).coverage.shares()["cable"].tested == 0
    assert fitted(over_nccl, cluster).coverage.shares()["cable"].tested == len(tree.ends)


def test_static_routes_serve_one_rail_while_another_is_traced():
    tree = TREES["two tiers"]
    cluster = tree.cluster("static")
    graph, traced = cluster.switch_graph, tree.graph("traced").addresses
    second = {leaf for (_, name), leaf in tree.leaves.items() if name == "fab1"}
    addresses = {n: hop for n, hop in traced.items() if tree.ends[n >> 1][0] in second}
    lids = {nic: lid for nic, lid in graph.forwarding.lids.items() if nic[1] == "fab0"}
    tables = replace(graph.forwarding, lids=lids)
    cluster.switch_graph = replace(graph, addresses=addresses, forwarding=tables)
    assert set(link_counts(singles_of(steps_of(COVER, cluster), cluster))) == set(traced)


def test_a_cable_between_two_leaves_is_crossed_and_loaded():
    tree = Tree([[3, 3]], spines=1, cores=1)
    tree.ends = [(tree.leaves["node1", "fab0"], tree.leaves["node4", "fab0"])]
    cluster = tree.cluster("traced")
    assert link_counts(singles_of(steps_of(COVER, cluster), cluster)) == {0: 2, 1: 2}
    assert list(map(link_counts, loads_of(cluster)[1])) == [{0: 3, 1: 3}] * 2


def test_rails_without_a_route_between_them_are_not_crossed():
    cluster = TREES["one rack"].cluster("static", changes={"all": {"routes": ()}})
    assert {step.condition for step in steps_of(COVER, cluster)} == {None}


def test_slurms_tree_gives_each_rail_its_leaves():
    tree = Tree([[4, 4, 4]], spines=1)
    cluster = replace(tree, switches=[], ends=[], leaves={}, rails=2).cluster("unknown")
    leaf_of = {host: leaf for (host, _), leaf in tree.leaves.items()}
    leaves = {(host, ""): leaf for host, leaf in leaf_of.items()}
    cluster.switch_graph = replace(tree.graph("unknown"), leaves=leaves)
    leaving = Counter()
    for step in steps_of(COVER, cluster):
        flows = [f for f in flows_of(step, cluster) if leaf_of[f[0][0]] != leaf_of[f[1][0]]]
        own = Counter((leaf_of[host], rail) for (host, rail), *_ in flows)
        assert set(own.values()) <= {4 if step.condition == "load" else 1}
        leaving += own
    assert len(leaving) == 3 * 2
    assert min(leaving.values()) >= 4 + 2 * 4


def test_without_a_graph_a_cover_is_a_sample_and_says_so():
    cluster = TREES["two tiers"].cluster("unknown")
    cluster.switch_graph = SwitchGraph()
    found = fitted(COVER, cluster)
    assert (found.steps, found.ops) == (2 * 8, 8 * 12 * 2)
    assert [text[:33] for text in found.warnings] == ["peers: cover knows no switch, so "]


def test_nics_that_the_graph_lacks_meet_random_peers():
    tree = TREES["two tiers"]
    cluster = tree.cluster("static")
    leaves = {nic: leaf for nic, leaf in tree.leaves.items() if nic[0] != "node3"}
    cluster.switch_graph = replace(cluster.switch_graph, leaves=leaves)
    flows = singles_of(steps_of(COVER, cluster), cluster)
    assert len({dst for src, dst, _ in flows if src == ("node3", "fab1")}) == 4
    assert "for fab0, fab1 of node3," in fitted(COVER, cluster).warnings[0]


def test_latency_meets_two_neighbours_and_two_others_once_each():
    tree = TREES["two tiers"]
    cluster = tree.cluster("traced")
    steps = steps_of("{pattern: latency, peers: cover}", cluster)
    pairs = [{src, dst} for src, dst, _ in singles_of(steps, cluster)]
    assert {step.condition for step in steps} == {None}
    assert len(pairs) == len(set(map(frozenset, pairs)))
    for nic in tree.leaves:
        leaves = Counter(len({tree.leaves[n] for n in pair}) for pair in pairs if nic in pair)
        assert (leaves[1], leaves[2] >= 2) == (2, True)


def test_duplex_and_rails_apart_keep_their_meaning():
    cluster = TREES["two tiers"].cluster("traced")
    for step in steps_of("{pattern: survey, peers: cover, duplex: true, rails: apart}", cluster):
        if step.condition != "load":
            flows = flows_of(step, cluster)
            assert {flow[:2] for flow in flows} == {(dst, src) for src, dst, _ in flows}
            assert set(link_counts(flows).values()) <= {1}
            assert len(set(step.rails)) == 1


def test_pairs_and_flows_can_be_retested_after_a_cover():
    cluster = TREES["two tiers"].cluster("traced")
    (test,) = fitted(COVER, cluster).plan.tests
    flow = Flow(("node1", "fab0"), ("node5", "fab0"), (0, 17))
    ends = End("node1", "R0C0", "C0"), End("node2", "R1C0", "C0")
    retest, probe = RetestPlanner(test, cluster).steps([[ends], Probe([flow], 0.0)], "")
    assert flows_of(retest, cluster) == [(("node1", n), ("node2", n), ()) for n in ("fab0", "fab1")]
    assert flows_of(probe, cluster) == [flow]
