"""Switches and cables are worked out from the traces of fabrics whose truth is known."""

import random
from collections import Counter
from itertools import product

import pytest

from linkgauge.orchestrator.fabric.addresses import switch_names
from linkgauge.orchestrator.fabric.graph import graph_of
from linkgauge.orchestrator.fabric.matching import matched
from linkgauge.orchestrator.fabric.topology import Cable, Port, Topology
from linkgauge.orchestrator.fabric.trace_rounds import TracedNic, TraceRounds
from linkgauge.orchestrator.fabric.traced import traced_cables
from linkgauge.orchestrator.fabric.traces import Traces
from linkgauge.orchestrator.judge.check.cabling.verdict import check_cabling


class Site:
    """Each leaf has two hosts, and `cables` cables to each spine. Cable n has a subnet 10.1.n.x.

    A switch answers from the port by which a packet came `in`, or by which the answer goes `out`,
    or from its `loopback` address.
    """

    def __init__(self, leaves=4, spines=2, cables=1, answers="in", dns="{switch}", ends=(0, 1)):
        self.hosts = {f"node{n}": f"leaf{n // 2}" for n in range(2 * leaves)}
        self.cables = [
            (f"leaf{leaf}", f"spine{spine}", leaf * spines * cables + spine * cables + n)
            for leaf, spine, n in product(range(leaves), range(spines), range(cables))
        ]
        self.answers, self.dns, self.ends, self.silent = answers, dns, ends, set()
        self.switches = sorted({switch for cable in self.cables for switch in cable[:2]})
        self.planned = self.plan()
        self.draw, self.names, self.hashes_ports = random.Random(1), {}, True

    def plan(self):
        cables = [(host, "eth1", leaf, f"swp{host[4:]}") for host, leaf in self.hosts.items()]
        cables += [(a, f"swp{100 + n}", b, f"swp{200 + n}") for a, b, n in self.cables]
        return [Cable(Port(*own[:2]), Port(*own[2:]), "planned", "plan.dot") for own in cables]

    def remove(self, leaf, spine):
        self.cables.remove(next(cable for cable in self.cables if cable[:2] == (leaf, spine)))

    def hop(self, switch, address, port):
        if self.answers == "loopback":
            address, port = f"10.0.0.{self.switches.index(switch)}", "lo"
        if self.dns:
            self.names[address] = self.dns.format(switch=switch, port=port)
        return None if switch in self.silent else address

    def across(self, cable, side):
        number = cable[2]
        return self.hop(
            cable[side], f"10.1.{number}.{self.ends[side]}", f"swp{100 * side + 100 + number}"
        )

    def trace(self, src, dst):
        """Return the hops of a new flow, and the switches that it really crossed."""
        first, last = self.hosts[src], self.hosts[dst]
        hops = [self.hop(first, f"10.2.{src[4:]}.0", f"swp{src[4:]}")]
        if first == last:
            return hops, [first]
        draw = self.draw if self.hashes_ports else random.Random(src + dst)
        ups, downs = ([c for c in self.cables if c[0] == leaf] for leaf in (first, last))
        up, down = draw.choice([(a, b) for a, b in product(ups, downs) if a[1] == b[1]])
        answering = draw.choice(downs) if self.answers == "out" else down
        return [*hops, self.across(up, 1), self.across(answering, 0)], [first, up[1], last]

    def discovered(self, with_plan=False):
        hosts = [*self.hosts]
        traces = Traces([(host, "eth1") for host in hosts])
        rounds = TraceRounds(traces, [TracedNic(0, "10.2.0.1", True)] * len(hosts))
        self.rounds = 0
        for wanted in rounds:
            flows = [(src, dst) for src, dst, count in wanted for _ in range(count)]
            traces.add([(a, b, self.trace(hosts[a], hosts[b])[0], True) for a, b in flows])
            rounds.leave_out(())
            self.rounds += 1
        traces.names = self.names
        cables = [*self.planned * with_plan, *traced_cables(traces)]
        return matched(Topology(cables), dict.fromkeys(hosts, ()))

    def graph(self, with_plan=False):
        return graph_of(self.discovered(with_plan), self.hosts)

    def findings(self, with_plan=False):
        verdict = check_cabling(self.discovered(with_plan), self.hosts, {})
        return [(f.kind, f.symptom, sorted(f.components), f.bad_hosts) for f in verdict.findings]


@pytest.mark.parametrize(
    "site",
    [
        Site(dns=None),
        Site(leaves=2, dns=None),
        Site(leaves=2, dns=None, ends=(1, 2)),
        Site(dns=None, ends=(7, 20)),
        Site(spines=3, cables=2, dns=None),
        Site(spines=16, answers="loopback", dns=None),
        Site(answers="out"),
        Site(dns="gateway.example.org"),
        Site(dns="fabric.example.org"),
    ],
    ids=[
        "/31",
        "2 leaves",
        "/30",
        "no mates",
        "parallel",
        "loopback",
        "out",
        "generic",
        "one name",
    ],
)
def test_the_traced_graph_is_the_real_one_whatever_the_switches_answer_from(site):
    graph, real = site.graph(), {}
    assert (len(graph.switches), len(graph.cables)) == (len(site.switches), len(site.cables))
    assert len(set(graph.cables)) == len(graph.cables)
    for src, dst in [*product(site.hosts, repeat=2)] * 3:
        hops, crossed = site.trace(src, dst)
        route = graph.route((src, "eth1"), (dst, "eth1"), hops)
        switches = [graph.leaves[src, "eth1"], *map(graph.head, route)]
        for switch, name in zip(switches, crossed, strict=True):
            assert real.setdefault(switch, name) == name
        via = graph.via(route) or ()
        assert all(wanted in (hop, "") for wanted, hop in zip(via, hops[1:], strict=True))
    assert site.findings() == site.findings(with_plan=True) == []


def test_a_trace_that_ran_into_a_loop_is_no_route():
    """The last leaf sent the probes back up while the NIC was down, so the hops repeat a cable."""
    graph = (site := Site()).graph()
    hops, (_, spine, leaf) = site.trace("node0", "node2")
    cable = next(own for own in site.cables if own[:2] == (leaf, spine))
    looped = [*hops, site.across(cable, 1), site.across(cable, 0)]
    assert len(graph.route(("node0", "eth1"), ("node2", "eth1"), hops)) == 2
    assert graph.route(("node0", "eth1"), ("node2", "eth1"), looped) is None


@pytest.mark.parametrize(
    ("keys", "with_plan", "name"),
    [
        ({}, False, "leaf0--spine0"),
        ({}, True, "leaf0:swp100--spine0:swp200"),
        ({"dns": "{port}.{switch}.dc1.example.org"}, False, "leaf0:swp100--spine0:swp200"),
        ({"dns": "{switch}-{port}", "cables": 2}, True, "leaf0:swp100--spine0:swp200"),
        ({"cables": 2}, True, "leaf0:10.1.0.0--spine0:10.1.0.1"),
        ({"cables": 2, "answers": "loopback"}, True, "leaf0--spine0"),
        ({"dns": None}, True, "leaf0--10.1.0.1"),
        ({"dns": None, "spines": 1}, True, "leaf0:swp100--spine0:swp200"),
    ],
)
def test_a_cable_has_the_names_and_ports_that_are_certain(keys, with_plan, name):
    cables = Site(**keys).graph(with_plan).cables
    assert name in cables
    assert len(cables) == 4 * keys.get("spines", 2) * (
        1 if "answers" in keys else keys.get("cables", 1)
    )


def test_names_lose_their_ports_and_as_much_of_their_domains_as_they_can():
    names = {
        "et-0-0-1.spine2.example.org.": ("spine2", "et-0-0-1"),
        "vlan100.leaf1.example.org": ("leaf1", None),
        "leaf7-eth1-1.example.org": ("leaf7", "eth1-1"),
        "agg1.pod1.example.org": ("agg1.pod1", None),
        "agg1.pod2.example.org": ("agg1.pod2", None),
        "eth-sw3": ("eth-sw3", None),
    }
    made_up = ["_gateway", "ip-10-0-0-1.ec2.internal"]
    assert switch_names({name: name for name in (*names, *made_up)}) == names


def test_a_stale_record_in_dns_does_not_join_two_switches():
    site = Site()
    real = site.hop

    def stale(switch, address, port):
        hop = real(switch, address, port)
        site.names["10.1.1.1"] = "spine0"
        return hop

    site.hop = stale
    assert Counter(site.graph().ends).most_common(1)[0][1] == 1
    assert site.findings(with_plan=True) == []


def test_a_wide_fabric_is_traced_whole_in_a_few_rounds():
    site = Site(leaves=6, spines=24)
    assert len(site.graph().addresses) == 2 * 6 * 24
    assert site.rounds <= 8


def test_silent_switches_cost_one_round():
    site = Site()
    site.silent = set(site.switches)
    assert (site.graph().switches, site.rounds) == ([], 1)


@pytest.mark.parametrize(
    ("keys", "with_plan", "name"),
    [
        ({}, False, "leaf1--spine1"),
        ({}, True, "leaf1:swp103--spine1:swp203"),
        ({"dns": None}, True, "leaf1--10.1.1.1"),
        ({"cables": 2}, False, "leaf1--spine1"),
        ({"cables": 2}, True, "leaf1--spine1"),
    ],
)
def test_an_uplink_that_no_trace_crosses_is_missing(keys, with_plan, name):
    site = Site(**keys)
    site.remove("leaf1", "spine1")
    assert site.findings(with_plan) == [("cable", "down", [name], ())]
    graph = site.graph(with_plan)
    if with_plan and "dns" not in keys:
        assert 2 * graph.cables.index(name) not in graph.addresses
    else:
        assert name not in graph.cables


def test_a_planned_spine_that_no_trace_crosses_is_down():
    site = Site()
    site.cables = [cable for cable in site.cables if cable[1] != "spine1"]
    assert site.findings(with_plan=True) == [("switch", "down", ["spine1"], ())]


def test_nothing_is_missing_where_traces_could_not_have_shown_it():
    silent, by_addresses, with_storage = Site(), Site(spines=32), Site()
    silent.silent = {"spine1"}
    by_addresses.hashes_ports = False
    with_storage.planned.append(Cable(Port("leaf0", "swp9"), Port("store", "swp1"), "planned", ""))
    for site in (silent, by_addresses, with_storage):
        assert site.findings() == site.findings(with_plan=True) == []


@pytest.mark.parametrize("dns", ["{switch}", None])
def test_a_nic_on_another_leaf_than_planned_is_miswired(dns):
    site = Site(dns=dns)
    site.hosts |= {f"node{n}": f"leaf{n % 4}" for n in range(8, 16)}
    site.planned = site.plan()
    site.hosts |= {"node0": "leaf1", "node2": "leaf0"}
    assert site.findings(with_plan=True) == [
        ("nic", "miswired", ["node0:eth1", "node2:eth1"], ("node0", "node2"))
    ]


def test_an_uplink_to_another_spine_than_planned_is_one_finding():
    site = Site(spines=3)
    site.remove("leaf1", "spine2")
    site.planned = site.plan()
    site.cables = [
        ("leaf1", "spine2", c[2]) if c[:2] == ("leaf1", "spine1") else c for c in site.cables
    ]
    assert site.findings(with_plan=True) == [("cable", "miswired", ["leaf1--spine2"], ())]


def test_leaves_that_only_bridge_are_not_taken_for_miswired():
    site = Site(spines=1)
    site.trace = lambda src, dst: ([site.hop("spine0", "10.2.0.1", "vlan1")], [])
    assert site.findings(with_plan=True) == []
    assert site.graph(with_plan=True).switches == site.switches
