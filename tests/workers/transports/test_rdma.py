"""Real workers run the rdma path on the stand-in for libibverbs. tests/rdma/ has soft-RoCE."""

import os
from dataclasses import replace
from itertools import count, pairwise, product

import pytest

from linkgauge.workers.protocol.tasks import Schedule
from linkgauge.workers.protocol.tuning import Tuning
from tests.support.commands import MIB
from tests.support.ranks import Ranks, rdma_op
from tests.support.verbs import (
    ROCE_V1,
    ROCE_V2,
    TRANSPORT_IWARP,
    TRANSPORT_UNSPECIFIED,
    StandInVerbs,
    library_folder,
)

pytestmark = pytest.mark.xdist_group("stand-in verbs")

TRANSFERS = ("write", "read", "send")
VERBS = (*TRANSFERS, "ping")
_NUMBERS = count()


@pytest.fixture(scope="module")
def verbs(tmp_path_factory):
    return StandInVerbs(tmp_path_factory.mktemp("verbs"))


@pytest.fixture(scope="module")
def environment(verbs):
    return os.environ | verbs.variables | {"LD_LIBRARY_PATH": str(library_folder())}


@pytest.fixture(scope="module")
def ranks(environment):
    with Ranks([environment] * 2) as started:
        yield started


@pytest.fixture
def link(verbs):
    """Add two devices, of which the second may differ, and return their names and themselves."""

    def add(far=None, **both):
        names = [f"nic{next(_NUMBERS)}" for _ in range(2)]
        both = {"gb_per_s": 0.5} | both
        return names, (verbs.add(names[0], **both), verbs.add(names[1], **both | (far or {})))

    yield add
    assert verbs.refusals() == []


def roce_gids(number):
    """A ConnectX lists a link-local and an IPv4 address in both versions. The table has gaps."""
    addresses = {0: f"fe80::{number}", 2: f"2001:db8::{number}", 5: f"192.0.2.{number}"}
    return {i + v: (ROCE_V1 + v, own) for i, own in addresses.items() for v in (0, 1)}


def only_failure(result):
    assert result.timing is None
    (failure,) = result.failures
    return failure


def test_every_verb_moves_odd_sizes_whole_over_any_number_of_queue_pairs(ranks, link):
    ports, devices = link()
    cases = list(product(VERBS, (1, 129, 1_000_003), (1, 3)))
    results = ranks.run(*(rdma_op(verb, size, ports, queue_pairs=n) for verb, size, n in cases))
    for (verb, size, queue_pairs), result in zip(cases, results, strict=True):
        assert result.is_ok, result
        assert len(result.timing.seconds) == 3
        in_use = 1 if verb == "ping" or size == 1 else queue_pairs
        assert result.details["src"]["queue_pairs"] == in_use
    assert [device.dropped for device in devices] == [0, 0]  # None sent before the other listened.


@pytest.mark.parametrize("verb", VERBS)
def test_one_byte_that_does_not_arrive_is_found(ranks, link, verb):
    (result,) = ranks.run(rdma_op(verb, 5000, link(drops_a_byte=True)[0]))
    assert "at byte offset 4999 of 5000" in result.fault


def test_both_ends_may_be_on_one_rank_and_even_on_one_port(ranks, link):
    ports, _ = link()
    ops = [rdma_op(v, 4096, own, ends=(1, 1)) for v in VERBS for own in (ports, ports[:1] * 2)]
    assert all(result.is_ok for result in ranks.run(*ops))


@pytest.mark.parametrize(("verb", "poster"), [("write", 0), ("read", 1), ("send", 0)])
def test_a_copy_posts_the_verb_that_it_names_at_its_offset(ranks, link, verb, poster):
    ports, devices = link()
    copy = rdma_op("send", 4096, ports, settings={"tuning": Tuning(offset_bytes=12)})
    network = replace(copy.network, verbs=replace(copy.network.verbs, verb=verb))
    (result,) = ranks.run(replace(copy, network=network, device=(copy.src, copy.dst)[poster]))
    assert result.is_ok
    assert [device.requests > 0 for device in devices] == [poster == 0, poster == 1]


def test_the_lesser_limits_of_the_two_devices_hold(ranks, link):
    ports, _ = link(far={"max_message": 4096, "max_wr": 64, "max_reads": 2, "max_inline": 0})
    ops = [
        rdma_op(v, size, own) for v in VERBS for size in (8, 50_001) for own in (ports, ports[::-1])
    ]
    assert all(result.is_ok for result in ranks.run(*ops))
    failures = ranks.run(rdma_op("write", MIB, ports))[0].failures
    assert {failure.code for failure in failures} == {"unsupported"}
    assert "take 16 requests of 4,096 bytes at a time" in failures[0].cause


@pytest.mark.real_time
def test_ops_at_once_each_read_their_own_links_rate_and_never_more(ranks, link):
    rates = (0.004, 0.002, 0.001, 0.003, 0.005, 0.0025)
    ends = [(0, 1), (1, 0)] * 3
    cases = zip(TRANSFERS * 2, rates, ends, strict=True)
    ops = [rdma_op(verb, 100_000, link(gb_per_s=rate)[0], own) for verb, rate, own in cases]
    for rate, result in zip(rates, ranks.run(*ops, iterations=11), strict=True):
        assert result.gb_per_s == pytest.approx(rate, rel=0.05)
        assert 100_000 / min(result.timing.seconds) / 1e9 < 1.05 * rate
        assert not result.is_host_bound


def test_small_messages_go_in_chains_and_a_nic_that_waits_for_python_is_reported(ranks, link):
    ports, devices = link(gb_per_s=0)
    (result,) = ranks.run(rdma_op("write", 64, ports), iterations=20)
    assert result.details["sub_iterations"] == 1024
    assert devices[0].requests > 20 * 1024 > 600 * devices[0].posts
    assert result.is_host_bound


def test_a_ping_pong_is_host_bound_only_on_a_quick_link(ranks, link):
    (quick,) = ranks.run(rdma_op("ping", 8, link(gb_per_s=0)[0], ends=(0, 0)))
    (slow,) = ranks.run(rdma_op("ping", 20_000, link(gb_per_s=0.001)[0]))
    assert (quick.is_host_bound, slow.is_host_bound) == (True, False)
    assert min(slow.timing.seconds) >= 2 * 20_000 / 0.001e9


def test_a_duration_is_filled_without_gaps_while_background_ops_go_on(ranks, link):
    background = {"background": True}
    ops = [rdma_op(verb, 50_000, link()[0], settings=background) for verb in VERBS]
    measured, *others = ranks.run(
        rdma_op("write", 50_000, link(gb_per_s=0.001)[0]), *ops, duration_s=0.3, settle_s=0.1
    )
    starts_ns, seconds = measured.timing.starts_ns, measured.timing.seconds
    assert sum(seconds) >= 0.3
    assert [(b - a) / 1e9 for a, b in pairwise(starts_ns)] == pytest.approx(seconds[:-1], abs=1e-6)
    for other in others:
        assert other.is_ok
        assert (
            other.timing.starts_ns[0]
            < starts_ns[0]
            < other.timing.starts_ns[-1] + 1e9 * (other.timing.seconds[-1])
        )


def test_roce_takes_version_2_over_ipv4_and_the_smaller_mtu(ranks, link):
    ports, _ = link(gids=roce_gids(1), far={"gids": roce_gids(2), "mtu_bytes": 1024})
    (result,) = ranks.run(rdma_op("write", 4096, ports))
    assert result.is_ok
    for side, address in (("src", "192.0.2.1"), ("dst", "192.0.2.2")):
        expected = {"gid": address, "gid_index": 6, "gid_type": "RoCE v2", "mtu": 1024}
        assert result.details[side].items() >= expected.items()


def test_roce_takes_the_nics_own_address_and_a_family_that_both_ends_have(ranks, link):
    aliased = {1: (ROCE_V2, "192.0.2.9"), 3: (ROCE_V2, "127.0.0.1")}
    ports, _ = link(gids=aliased, far={"gids": roce_gids(2)})
    only_ipv6 = {index: gid for index, gid in roce_gids(2).items() if index < 5}
    others, _ = link(gids=roce_gids(1), far={"gids": only_ipv6})
    results = ranks.run(rdma_op("read", 64, ports, nics=("lo", "lo")), rdma_op("read", 64, others))
    assert all(result.is_ok for result in results)
    assert [result.details["src"]["gid"] for result in results] == ["127.0.0.1", "2001:db8::1"]


def test_the_overrides_reach_both_queue_pairs(ranks, link):
    ports, devices = link(gids=roce_gids(1), far={"gids": roce_gids(2)})
    overrides = {"gid_index": 0, "mtu": 512, "service_level": 3, "traffic_class": 106}
    (result,) = ranks.run(rdma_op("send", 4096, ports, **overrides))
    assert result.is_ok
    expected = {"gid": "fe80::2", "gid_type": "RoCE v1", "mtu": 512}
    assert result.details["dst"].items() >= expected.items()
    assert {(device.service_level, device.traffic_class) for device in devices} == {(3, 106)}


def test_infiniband_goes_by_lids_unless_a_setting_needs_the_global_header(ranks, link):
    ports, devices = link()
    plain, classed = ranks.run(*(rdma_op("write", 64, ports, traffic_class=n) for n in (0, 32)))
    assert (plain.is_ok, plain.details["src"]["gid"]) == (True, None)
    assert (classed.is_ok, classed.details["src"]["gid_index"]) == (True, 0)
    assert devices[0].requests


@pytest.mark.parametrize(
    ("far", "settings", "code", "cause"),
    [
        ({"is_active": False}, {}, "port_down", "is not active, but down. Check its cable"),
        ({"transport": TRANSPORT_UNSPECIFIED}, {}, "unsupported", "neither InfiniBand nor RoCE"),
        ({"transport": TRANSPORT_IWARP}, {}, "unsupported", "neither InfiniBand nor RoCE"),
        ({"host": "elsewhere"}, {}, "unsupported", "ibv_devices must list it"),
        ({"mtu_bytes": 1024}, {"mtu": 2048}, "unsupported", "takes only 256, 512, 1024."),
        ({"gids": {}}, {}, "unsupported", "has no GID"),
        (
            {"gids": {1: (ROCE_V2, "192.0.2.2")}},
            {"gid_index": 0},
            "unsupported",
            "has only 1 (RoCE v2 192.0.2.2)",
        ),
    ],
)
def test_an_end_that_cannot_work_says_why_and_fails_its_op_alone(
    ranks, link, far, settings, code, cause
):
    bad, good = ranks.run(
        rdma_op("write", 64, link(far)[0], **settings), rdma_op("write", 64, link()[0])
    )
    failure = only_failure(bad)
    assert (failure.code, failure.end, good.is_ok) == (code, "dst", True)
    assert cause in failure.cause


@pytest.mark.parametrize(
    ("near", "cause"), [(None, "speaks RoCE, and"), ({0: (ROCE_V2, "2001:db8::1")}, "one family")]
)
def test_ports_that_cannot_reach_each_other_are_refused_at_once(ranks, link, near, cause):
    ports, devices = link(gids=near, far={"gids": {0: (ROCE_V2, "192.0.2.2")}})
    (result,) = ranks.run(rdma_op("send", 64, ports))
    assert [cause in failure.cause for failure in result.failures] == [True, True]
    assert devices[0].requests == 0


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("gids", [None, roce_gids(1)], ids=["InfiniBand", "RoCE"])
def test_a_cut_link_is_unreachable_and_the_other_ops_go_on(ranks, link, gids, when):
    ports, (_, far) = link(gids=gids, far={"is_cut": when == "before"})
    ops = [*(rdma_op(verb, 4096, ports) for verb in VERBS), rdma_op("send", 4096, link()[0])]
    *cut, whole = ranks.run(*ops, outage_s=0.2, before_go=lambda: setattr(far, "is_cut", True))
    assert whole.is_ok
    for result in cut:
        assert result.timing is None
        assert {(own.status, own.code) for own in result.failures} == {("timeout", "unreachable")}


def test_a_port_that_goes_down_under_an_op_is_named(ranks, link):
    ports, (near, _) = link()
    op = rdma_op("write", 4096, ports)
    (result,) = ranks.run(op, outage_s=0.1, before_go=lambda: setattr(near, "is_active", False))
    assert (only_failure(result).code, only_failure(result).end) == ("port_down", "src")


def test_a_ping_that_arrives_and_gets_no_answer_does_not_wait_for_ever(ranks, link):
    (result,) = ranks.run(rdma_op("ping", 8, link({"loses_sends": True})[0]), outage_s=0.1)
    assert only_failure(result).code == "unreachable"


def test_a_key_of_another_op_is_an_error_and_moves_nothing(ranks, link):
    ports, _ = link()
    offers = ranks.prepare([rdma_op("write", 4096, ports)] * 2, Schedule(1, 1))
    own, other = offers[0][1]["dst"], offers[1][1]["dst"]
    own.address, own.remote_key = other.address, other.remote_key
    misled, sound = ranks.finish(offers)
    assert only_failure(misled).code == "rdma_error"
    assert "remote access error" in only_failure(misled).cause
    assert sound.is_ok


def test_a_low_memlock_limit_is_named_with_its_remedy(environment, link):
    ports, _ = link(obeys_memlock=True)
    launcher = ["prlimit", f"--memlock={MIB // 16}:{MIB}"]
    launcher += ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    with Ranks([environment], launcher) as limited:
        ops = (rdma_op("write", size, ports, ends=(0, 0)) for size in (2 * MIB, MIB // 4))
        large, small = limited.run(*ops)
    assert small.is_ok  # The worker has raised the soft limit to the hard one.
    assert only_failure(large).code == "memlock"
    assert "only 1,048,576 bytes. Set ulimit -l unlimited" in only_failure(large).cause
