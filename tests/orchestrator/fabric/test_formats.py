import re

import pytest

from linkgauge.orchestrator.fabric.files import read_topology
from linkgauge.orchestrator.fabric.graph import graph_of
from linkgauge.orchestrator.fabric.matching import matched, named_hosts
from linkgauge.orchestrator.fabric.merging import contradictions
from linkgauge.orchestrator.model.errors import InputError
from tests.support.topologies import FAULTY, HEALTHY, discovery, fat_tree, guid, topology_of

DISCOVERED = (HEALTHY / "ibnetdiscover.txt").read_text()
TABLES = (HEALTHY / "dump_fts.txt").read_text()
YAML = """---
- topology: racks
  block: {blocks: [{block: b1, nodes: "n[01-03]"}]}
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - {switch: top, children: "s[1-2]"}
      - switch: s1
        nodes: n[01-02]
      - {switch: s2, nodes: [n03]}
"""


def cables_of(*texts):
    return sorted(map(str, topology_of(*texts).wiring.cables))


@pytest.mark.parametrize(
    "text",
    [
        "# racks\nswitchname=s1 NODES=n01,\\\n  n02 # two\nSwitchName = s2 Nodes=n03 LinkSpeed=9\n"
        'SwitchName=top \\\n Switches="s[1-2]"',
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[01-02]\nSwitchName=s2 Level=0 Nodes=n03\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[01-03] Switches=s[1-2]\n",
        YAML,
    ],
)
def test_slurms_three_ways_to_write_a_tree_agree(text):
    assert cables_of(text) == ["n01--s1", "n02--s1", "n03--s2", "s1--top", "s2--top"]
    assert topology_of(text).wiring.tiers == {"s1": 1, "s2": 1, "top": 2}


def test_blocks_have_hosts_and_are_no_switches():
    topology = topology_of(
        "BlockName=b1 BlockIndex=0 Nodes=n[9-10] BlockSize=2\nBlockName=b2 Nodes=(null)\n"
        "AggregatedBlock=b[1-2] BlockIndex=2 Nodes=n[9-10]\nBlockSizes=2,4"
    )
    assert (list(named_hosts(topology)), topology.wiring.tiers) == (["n9", "n10"], {})


def test_a_cabling_plan_is_read_as_people_write_it():
    text = """/* Hall 2 */ strict graph "dc 1" {
        graph [hostidtype="hostname", version="1:0"]; rankdir=LR
        "a7" [function="leaf" os="CumulusCommunity/cumulus-vx"]
        subgraph cluster_1 { "a7":"1" -- "gpu-1":"p0"; a7:2 -- gpu-2:p0 [label=<<b>x</b>>] }
        "spine1:swp1" -- "a7:49"  // quoted as one
        "a7":"49" -- "spine1":"swp1"
        a7 -- spine1 [tailport=50, headport=swp2]
        "spine1":"eth0" -- "oob-mgmt-switch":"swp3"
        # "a7":"3" -- "gpu-3":"p0"
    }"""
    assert cables_of(text) == [
        *("a7:49--spine1:swp1", "a7:50--spine1:swp2", "gpu-1:p0--a7:1", "gpu-2:p0--a7:2")
    ]
    assert named_hosts(topology_of(text)) == {"gpu-1": ["p0"], "gpu-2": ["p0"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_discovery_has_each_cable_once_however_it_was_saved(tmp_path, encoding):
    (file := tmp_path / "saved").write_text(
        f"$ ibnetdiscover\n{DISCOVERED}", encoding, None, "\r\n"
    )
    wiring = read_topology([str(file)]).wiring
    assert len(wiring.cables) == 16 * 2 + 4 * 4
    assert {(c.width, c.speed, c.gbit_per_s) for c in wiring.cables} == {(4, "SDR", 10)}
    assert sorted(wiring.tiers.values()) == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(("folder", "count"), [(HEALTHY, 1), (FAULTY, 3 * 15)])
def test_routes_equal_those_of_ibtracert(folder, count):
    topology = read_topology([str(folder / "dump_fts.txt"), str(folder / "ibnetdiscover.txt")])
    graph = graph_of(topology, named_hosts(topology))
    traces = (folder / "ibtracert.txt").read_text().split("From ca")[1:]
    assert (len(traces), list(contradictions(topology))) == (count, [])
    for trace in traces:
        src, *_, dst = re.findall(r'"(.*)"', trace)
        expected, node = [], src
        for out, into, far in re.findall(r'\[(\d+)\] -> .*\[(\d+)\] .*"(.*)"', trace):
            ends = (node, out), (far, into)
            expected.append({n.replace(" ", ":") if " " in n else f"{n}:{p}" for n, p in ends})
            node = far
        route = graph.route(tuple(src.split()), tuple(dst.split()))
        # The first cable and the last are those of the NICs, which a route leaves out.
        assert [set(graph.cables[link >> 1].split("--")) for link in route] == expected[1:-1]


def test_descriptions_are_free_text_and_a_guid_outranks_them():
    cables = {(f"node{n} mlx5_0", 1): ("leaf", n) for n in range(1, 7)}
    cables |= {("leaf", 9): ("spine1", 1), ("leaf", 10): ("spine2", 1)}
    descriptions = {
        "leaf": "MF0;ib-sw-01:MQM9700/U1",
        **dict.fromkeys(("spine1", "spine2"), "unnamed"),
        "node1 mlx5_0": "localhost HCA-1",
        "node2 mlx5_0": "NODE2.example.org mlx5_0",
        "node3 mlx5_0": "MT4123 ConnectX6   Mellanox Technologies",
        "node4 mlx5_0": "Mellanox Technologies Aggregation Node",
        "node5 mlx5_0": "node1 mlx5_0",
        "node6 mlx5_0": "store1 HCA-2",
    }
    like = {"name": "ib0", "rdma_device": "mlx5_0", "rdma_port": 1, "part_of": None}
    nics = [
        like | {"host": "node1", "hardware_address": f"0x{guid('node1 mlx5_0')}"},
        like | {"host": "node2", "hardware_address": None},
    ]
    topology = topology_of(discovery(cables, descriptions=descriptions))
    topology = matched(topology, {"node1": (), "node2": ()}, nics)
    assert named_hosts(topology) == {"node1": ["ib0"], "node2": ["ib0"], "store1": ["HCA-2"]}
    assert [c.b.name for c in topology.wiring.cables if c.a.name == "ib0"] == ["1", "2"]
    assert len(topology.cables) == 7
    assert {*topology.wiring.tiers} == {"ib-sw-01", f"S-{guid('spine1')}", f"S-{guid('spine2')}"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("host,switch\nn1,s1", 1, "no topology that linkgauge knows"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Node=n2", 2, 'Did you mean "nodes"'),
        ("SwitchName=a Nodes=n1\n\nSwitchName=a Nodes=n2", 3, "in line 1 too"),
        ("SwitchName=a Nodes=n1\nSwitchName=t Switches=a,b", 2, '"b", which is not defined'),
        ("SwitchName=a Nodes=n[1-4", 1, "not a list such as"),
        ("SwitchName=a Nodes=n[1-9999]x[1-9999]", 1, "limit of 2,000,000"),
        (YAML.replace("nodes: n[01", "node: n[01"), 10, '"node" is not a key'),
        (YAML.replace("n[01-02]", ""), 9, "needs nodes or children"),
        (YAML.replace("  tree", "\ttree"), 6, "not YAML"),
        ('graph {\n"a":"1" -- "b":"1"\n"a":"2" -- ;\n}', 3, "; is not expected"),
        ('graph {\n"a":"1" -- "b":"1"', 2, "ends before"),
        ('graph {\n"a":"1" -- "b":"1"\n"c":"1" -- "a":"1"}', 3, "a:1 has another cable in line 2"),
        (DISCOVERED[:1500].rpartition("\n")[0], 11, "cut short"),
        (DISCOVERED.replace('[2]\t"H', "[2]\tH", 1), 12, "a node or a port is expected"),
        (TABLES.replace("0x0002 009", "0x0002 x", 1), 5, "a LID and a port"),
        (TABLES[:-60], TABLES.rpartition("Unicast")[0].count("\n") + 1, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_file_gets_its_line_and_the_cause(text, line, cause):
    with pytest.raises(InputError, match=rf"^file1:{line}:\d+: .*{re.escape(cause)}"):
        topology_of(text)


def test_files_merge_and_the_later_one_holds():
    moved = fat_tree() | {("node1 mlx5_0", 1): ("leaf1a", 8)}
    once, twice = discovery(moved), (discovery(fat_tree()), discovery(moved))
    assert cables_of(*twice) == cables_of(once, once) == cables_of(once)
    assert list(contradictions(topology_of(once, once))) == []
    (said,) = contradictions(topology_of(*twice))
    assert "file2 contradicts file1 on 1 cable, such as node1:mlx5_0--leaf1a:1" in said


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([TABLES], "No cable is known for 6"),
        (
            [DISCOVERED, TABLES.replace("0x0018 001", "0x0018 002", 1)],
            "1 NIC, such as node9:mlx5_1",
        ),
        ([DISCOVERED, "SwitchName=leaf1a Nodes=node[1-9]"], "node9 is not on leaf1a"),
    ],
    ids=range(3),
)
def test_files_of_different_formats_that_do_not_fit_are_named(texts, words):
    (said,) = contradictions(topology_of(*texts))
    assert words in said
