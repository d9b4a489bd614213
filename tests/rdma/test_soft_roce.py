"""Real workers run the rdma path on the kernel's soft-RoCE, through the real libibverbs."""

import sys
from itertools import product

import pytest

from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.tasks import Schedule
from tests.support.guest import LIFETIME_S
from tests.support.ranks import rdma_op

pytestmark = [pytest.mark.guest, pytest.mark.real_time, pytest.mark.timeout(LIFETIME_S)]

TRANSFERS = ("write", "read", "send")
VERBS = (*TRANSFERS, "ping")
SIZE_BYTES = 64 << 10
LINK_GB_PER_S = 4e6 / 8 / 1e9 * 4096 / 4154
"""A link of 4 Mbit/s carries 58 bytes of headers with each 4,096."""


def over(verb, size_bytes=4096, devices=(0, 1), **settings):
    ports, nics = (tuple(f"{kind}{number}" for number in devices) for kind in ("rxe", "eth"))
    return rdma_op(verb, size_bytes, ports, nics=nics, **settings)


def codes(result):
    return {failure.code for failure in result.failures}


def test_every_verb_delivers_every_byte_over_roce_v2(guest, ranks):
    ops = [over(v, size, queue_pairs=3) for v, size in product(VERBS, (8, 100_003))]
    ops += [over("send", ends=(1, 1)), over("write", devices=(2, 2), ends=(0, 0))]
    results = ranks.run(*ops)
    assert [result for result in results if not result.is_ok] == []
    expected = {"gid": "10.78.0.2", "gid_index": 1, "gid_type": "RoCE v2", "mtu": 4096}
    assert results[0].details["dst"].items() >= expected.items()


def test_the_mtu_that_is_asked_for_is_the_size_of_the_packets(guest, ranks):
    counters = "cat /sys/class/net/eth0/statistics/tx_{bytes,packets}"
    before = guest.shell(counters).split()
    (result,) = ranks.run(over("write", SIZE_BYTES, mtu=1024, traffic_class=96), iterations=1)
    after = guest.shell(counters).split()
    sent_bytes, packets = (int(now) - int(then) for then, now in zip(before, after, strict=True))
    assert result.is_ok
    assert sent_bytes / packets == pytest.approx(1024 + 58, rel=0.05)


def perftest_gb_per_s(guest, verb, messages):
    """Its clock starts with the link's 64 kB of credit, which is one message."""
    command = f"ib_{verb}_bw -F -x 1 -u 20 -s {SIZE_BYTES} -n {messages} -t 2 -Q 1 --report_gbits"
    listens = "until ss -Hltn | grep -q :18515; do ((SECONDS < 120)) || exit; sleep 0.2; done"
    client = f"{command} -d rxe0 --output=bandwidth 127.0.0.1"
    printed = guest.shell(f"timeout 300 {command} -d rxe1 >/dev/null & {listens}; {client} && wait")
    return float(printed.split()[-1]) / 8


@pytest.mark.parametrize("verb", TRANSFERS)
def test_on_a_shaped_link_the_rate_is_within_3_per_cent_of_perftests(guest, ranks, verb, capsys):
    """A try that misses the link's rate is repeated, because the guest may have been paused.

    A pause lowers perftest's mean. It can also raise our median, since the link saves up credit.
    """
    guest.slow(1, "4mbit")
    ours = theirs = 0.0
    for _ in range(5):
        if ours != pytest.approx(LINK_GB_PER_S, rel=0.01):
            (result,) = ranks.run(over(verb, SIZE_BYTES), warmups=2, iterations=15)
            ours = result.gb_per_s
        if theirs < 0.985 * LINK_GB_PER_S:
            theirs = max(theirs, perftest_gb_per_s(guest, verb, 50))
    with capsys.disabled():
        print(f"\n{verb}: {ours * 1e3:.4f} MB/s, and perftest {theirs * 1e3:.4f}")
    assert ours == pytest.approx(theirs, rel=0.03)
    assert ours == pytest.approx(LINK_GB_PER_S, rel=0.03)


def test_a_message_may_take_longer_than_an_outage(guest, ranks):
    """The answer to a ping takes so long too, in which the source keeps the connection alive."""
    guest.slow(1, "4mbit")
    guest.slow(3, "4mbit")
    ops = (over("read", 2_500_000), over("ping", 1_000_000, devices=(2, 3)))
    read, ping = ranks.run(*ops, warmups=0, iterations=1, outage_s=4.5)
    assert (read.is_ok, ping.is_ok) == (True, True)
    assert read.timing.seconds[0] > 4.5


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_cut_link_is_unreachable_and_the_other_ops_go_on(guest, ranks, when):
    if when == "before":
        guest.cut(1)
        guest.shell("ip neighbour flush all")
    ops = [*map(over, VERBS), over("send", devices=(0, 2))]
    *cut, whole = ranks.run(*ops, outage_s=3, before_go=lambda: guest.cut(1))
    assert whole.is_ok
    assert [(result.timing, codes(result)) for result in cut] == [(None, {"unreachable"})] * 4


def test_a_port_without_a_carrier_is_down(guest, ranks):
    guest.unplug(1)
    (result,) = ranks.run(over("write"))
    assert [(own.code, own.end) for own in result.failures] == [("port_down", "dst")]
    assert "rxe1:1 is not active, but down" in result.failures[0].cause


def test_lost_packets_are_counted_as_retries(guest, ranks):
    guest.shell("tc qdisc replace dev eth0 root netem loss 0.5%")
    (result,) = ranks.run(over("write", 1 << 20, mtu=256), warmups=0, iterations=1)
    assert result.is_ok
    assert result.flows[0].retries > 0


def test_a_low_memlock_limit_is_named(guest):
    limited = guest.ranks(1, memlock_bytes=1 << 20)
    large, small = limited.run(*(over("write", size, ends=(0, 0)) for size in (2 << 20, 4096)))
    assert (codes(large), small.is_ok) == ({"memlock"}, True)
    assert "only 1,048,576 bytes" in large.failures[0].cause


def test_the_inventory_has_the_library(guest, ranks):
    (found,) = ranks.ask({0: m.Discover(use_gpus=False)}).values()
    release = guest.shell("dpkg-query --show --showformat='${Version}' libibverbs1").split(".")[0]
    assert found.versions["libibverbs"].split(".")[2] == release
    assert (found.verbs_problem, found.memlock_bytes) == (None, None)


def test_a_remote_key_opens_only_its_own_buffer_for_its_own_verb_while_its_op_lasts(guest, ranks):
    """The end that posts is handed an offer that differs from the true one."""
    ended = ranks.prepare([over("write")], Schedule(0, 1))
    assert ranks.finish(ended)[0].is_ok
    ops = [over("write"), over("read"), *[over("write")] * 4, over("read")]
    offers = ranks.prepare(ops, Schedule(0, 1))
    lent = [
        offers[n][1]["dst"] if op.mode == "write" else offers[n][0]["src"]
        for n, op in enumerate(ops)
    ]
    lent[2].address, lent[2].remote_key = lent[0].address, lent[0].remote_key
    lent[3].address += 1
    lent[4].address -= 1
    lent[5].address, lent[5].remote_key = ended[0][1]["dst"].address, ended[0][1]["dst"].remote_key
    lent[6].address += 1
    results = ranks.finish(offers)
    assert [result.is_ok for result in results[:2]] == [True, True]
    for result in results[2:]:
        assert codes(result) == {"rdma_error"}
        assert "remote access error" in result.failures[0].cause
    assert guest.shell("rdma resource show mr") == ""


def test_a_buffer_that_is_lent_for_one_verb_refuses_the_other(guest, ranks):
    """Rank 0 writes in one op and reads in the other, and their connections are crossed over."""
    offers = ranks.prepare([over("write"), over("read", 4096, (1, 0), ends=(1, 0))], Schedule(0, 1))
    offers[0][1]["dst"], offers[1][1]["src"] = offers[1][1]["src"], offers[0][1]["dst"]
    # A rank keeps its own offer, so each entry here reaches only the other rank.
    offers[0][0]["src"], offers[1][0]["dst"] = offers[1][0]["dst"], offers[0][0]["src"]
    for result in ranks.finish(offers):
        assert codes(result) == {"rdma_error"}
        assert "a request ended with 'remote " in result.failures[0].cause


def test_a_drivers_own_counters_are_read_under_their_names(guest):
    """Among them, a veth device gives the index of its peer."""
    script = "from linkgauge.workers.host import ethtool\n"
    script += "print(ethtool.statistics('eth1')['peer_ifindex'])"
    printed = guest.shell(f'{sys.executable} -c "{script}"')
    assert printed == guest.shell("cat /sys/class/net/eth1/iflink")
