"""An op over `rdma` gets its two ports, or is skipped for the end that cannot take part."""

from dataclasses import replace

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.paths import route
from linkgauge.orchestrator.planner.skips import NoPath
from linkgauge.workers.protocol.inventory import PcieLink
from linkgauge.workers.protocol.ops import Device, Network, Transfer, Verbs
from linkgauge.workers.protocol.wire import decode
from tests.support.clusters import steps_of, two_sockets
from tests.support.wired import cluster_of, nic, port, roce, with_verbs


def behind(switch):
    return (PcieLink(f"0000:{switch}0:00.0", 32.0, 16, 16),)


def four_gpus(name):
    host = two_sockets(name, gpus=4)
    gpus = (replace(gpu, pcie_chain=behind(n)) for n, gpu in enumerate(host.gpus))
    return replace(host, gpus=tuple(gpus))


def beside_gpus(_):
    """The ports are numbered against the order of the GPUs that they are beside."""
    return [port(3 - n, pcie_chain=behind(n), numa_node=n // 2) for n in range(4)]


def cluster(nics_of=lambda n: [port(0), port(1)], lacking=(), **options):
    host_of = with_verbs(options.pop("host_of", lambda name: two_sockets(name, gpus=0)), lacking)
    return cluster_of(nics_of, host_of=host_of, **options)


def write(src, dst, **asked):
    return Transfer((), "cpu", src, (dst,), 1024, network=Network("rdma", **asked))


def ports(step):
    return sorted({routed.op.network.verbs.ports for routed in step.ops})


@pytest.mark.parametrize(
    ("src", "dst", "expected"),
    [
        (Device(0, "G", 0), Device(1, "G", 2), ("mlx5_3:1", "mlx5_1:1")),
        (Device(0, "C", 1), Device(1, "G", 1), ("mlx5_0:1", "mlx5_2:1")),
        (Device(0, "G", 3), Device(0, "C", 0), ("mlx5_0:1", "mlx5_2:1")),
    ],
)
def test_each_end_takes_its_nearest_port(src, dst, expected):
    op, path = route(write(src, dst), cluster(beside_gpus, host_of=four_gpus), may_stage=True)
    assert (path, op.network.verbs.ports) == ("rdma", expected)
    assert op.network.nics == tuple(name[:-2] for name in expected)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "asked", [{"nics": ("fab1", "fab0")}, {"verbs": Verbs(ports=("mlx5_1:1", "mlx5_0:1"))}]
)
def test_named_nics_and_ports_are_kept(asked, count):
    hosts = cluster(lambda n: [roce(n, 0), roce(n, 1)], count=count)
    op, _ = route(
        write(Device(0, "C", 0), Device(count - 1, "C", 0), **asked), hosts, may_stage=True
    )
    assert (op.network.nics, op.network.verbs.ports) == (("fab1", "fab0"), ("mlx5_1:1", "mlx5_0:1"))


def test_devices_are_numbered_by_name_and_each_has_its_first_port_that_is_up():
    second = replace(port(2, rdma_port=2), name="mlx5_2:2")
    own = [port(10), port(2, is_up=False), second, port(1, link_layer="EFA"), nic("eth0")]
    (rank,) = cluster(lambda n: own, count=1).ranks
    assert [each.name for each in rank.rdma_devices] == ["mlx5_2:2", "mlx5_10"]


@pytest.mark.parametrize(
    ("odd", "lacking", "code", "reason"),
    [
        (port(0, is_up=False, gbit_per_s=None), (), "nic_down", "NIC mlx5_0 of node3 is down"),
        (None, (), "nic_missing", "node3 has no NIC on the network of the others' mlx5_0"),
        (port(0), ["node3"], "no_verbs", "node3 cannot use RDMA: libibverbs"),
    ],
)
@pytest.mark.parametrize("keys", ["", ", nics: mlx5_0"])
def test_a_broken_end_is_named_and_no_op_goes_round_it(odd, lacking, code, reason, keys):
    hosts = cluster(lambda n: [odd if n == 3 else port(0), port(1)], lacking)
    (step,) = steps_of(f"{{pattern: ring, transport: rdma{keys}}}", hosts)
    assert (len(step.ops), ports(step)) == (2, [("mlx5_0:1", "mlx5_0:1")])
    assert [(skip.code, skip.broken_nics) for skip in step.skipped] == [
        (code, (None, "mlx5_0")),
        (code, ("mlx5_0", None)),
    ]
    assert all(skip.reason.startswith(reason) for skip in step.skipped)


@pytest.mark.parametrize(
    ("nics_of", "reason"),
    [
        (lambda n: [port(0, link_layer="EFA")], "needs an InfiniBand or RoCE port"),
        (lambda n: [roce(n, 0) if n == 1 else port(0)], "speak Ethernet and InfiniBand"),
        (lambda n: [port(0, hardware_address="0xa1")], "are one port"),
    ],
)
def test_ports_that_cannot_be_joined_are_skipped(nics_of, reason):
    with pytest.raises(NoPath, match=reason):
        route(
            write(Device(0, "C", 0), Device(1, "C", 0)), cluster(nics_of, count=2), may_stage=True
        )


def test_a_collective_says_that_rdma_has_none():
    (step,) = steps_of("{pattern: collective, transport: rdma}", cluster())
    assert {skip.reason for skip in step.skipped} == {"rdma has no collectives: use nccl or mpi"}


@pytest.mark.parametrize("pattern", ["survey", "latency", "ring", "bisection", "incast"])
@pytest.mark.parametrize("keys", ["nics: all", "nics: auto", "nics: 'mlx5_*'", "interface: all"])
def test_ports_with_and_without_addresses_are_rails(pattern, keys):
    hosts = cluster(lambda n: [nic("eth0", f"10.0.0.{n}/24"), roce(n, 0), port(1)])
    for step in steps_of(f"{{pattern: {pattern}, transport: rdma, {keys}}}", hosts):
        assert (ports(step), step.skipped) == ([("mlx5_0:1",) * 2, ("mlx5_1:1",) * 2], ())


@pytest.mark.parametrize(
    ("keys", "mode"),
    [
        ("", "write"),
        ("executed_by: destination", "read"),
        ("mode: read", "read"),
        ("mode: copy", "copy"),
    ],
)
def test_the_keys_reach_every_op_and_like_ops_are_one_kind(keys, mode):
    settings = "queue_pairs: 4, gid_index: 0, mtu: 2KiB, service_level: 3, traffic_class: 106"
    hosts = cluster(lambda n: [roce(n, 0, rdma_device=f"mlx5_{n % 2}")], count=8)
    (step,) = steps_of(f"{{pattern: ring, transport: rdma, {settings}, {keys}}}", hosts)
    for routed in step.ops:
        op = routed.op
        own = tuple(f"mlx5_{(end.rank + 1) % 2}:1" for end in (op.src, op.dst))
        assert (op.mode, op.network.verbs) == (mode, Verbs(4, 0, 2048, 3, 106, own))
        assert op.device == (op.dst if mode == "read" else op.src)
    assert [len(alike.ops) for alike in step.kinds] == [4, 4]
    assert all([*map(decode, alike.encoded())] == [*alike.ops] for alike in step.kinds)


@pytest.mark.parametrize(
    ("keys", "sources"),
    [
        ("", ["R0G0 R0G1 R0G2 R0G3"]),
        ("nics: all, memory: gpu", ["R0G3 R0G2 R0G1 R0G0"]),
        ("nics: all", ["R0C1 R0C1 R0C0 R0C0"]),
        ("nics: auto", ["R0G0 R0G1 R0G2 R0G3", "R0C1 R0C1 R0C0 R0C0"]),
    ],
)
def test_each_nic_has_the_memory_that_is_nearest(keys, sources):
    hosts = cluster(beside_gpus, host_of=four_gpus)
    steps = steps_of(f"{{pattern: ring, transport: rdma, {keys}}}", hosts)
    assert [" ".join(str(r.op.src) for r in step.ops[:4]) for step in steps] == sources
    for op in (routed.op for step in steps for routed in step.ops if routed.op.src.is_gpu):
        assert op.network.nics == (f"mlx5_{3 - op.src.index}",) * 2


@pytest.mark.parametrize(
    ("devices", "rails"), [(4, ["0123"]), (8, ["0123", "4567"]), (5, ["0123"])]
)
def test_ports_that_all_hosts_see_are_dealt_out(devices, rails):
    facts = {"link_layer": "Ethernet", "not_for_data": "its interface is elsewhere"}
    seen = [port(n, hardware_address=f"0xa{n}", **facts) for n in range(devices)]
    (step,) = steps_of("{pattern: ring, transport: rdma, nics: auto}", cluster(lambda n: seen))
    senders = "".join(routed.op.network.nics[0][-1] for routed in step.ops)
    assert [senders[n :: len(rails)] for n in range(len(rails))] == rails


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("transport: rdma, nics: eth0", '"eth0" has no InfiniBand or RoCE port on any host'),
        ("nics: mlx5_0", "the tcp path needs one. Set transport: rdma."),
        ("nics: all, memory: gpu", "tcp moves only host memory"),
        ("mtu: 1500", "1500 is not an MTU of RDMA. Choose from 256, 512, 1024, 2048, 4096"),
        ("service_level: 16", "16 is not between 0 and 15"),
        ("queue_pairs: 0", "0 is not between 1 and 256"),
    ],
)
def test_what_rdma_cannot_do_is_refused(keys, message):
    hosts = cluster(lambda n: [nic("eth0", f"10.0.0.{n}/24"), port(0)])
    with pytest.raises(PlanError) as refusal:
        steps_of(f"{{pattern: ring, {keys}}}", hosts)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "unused"),
    [
        ("transport: tcp, queue_pairs: 1", ["queue_pairs"]),
        ("gid_index: 0, mtu: 1024", ["gid_index", "mtu"]),
        ("transport: rdma, streams: 4", ["streams"]),
        ("transport: rdma, queue_pairs: 4", []),
    ],
)
def test_a_key_that_the_path_does_not_take_gets_a_warning(keys, unused):
    plan = parse_plan(f"tests: [{{pattern: ring, {keys}}}]", "plan.yaml")
    warnings = outline(plan, cluster(lambda n: [roce(n, 0)])).warnings
    assert [text.split()[0] for text in warnings if "no effect on ring" in text] == unused
