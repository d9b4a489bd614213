"""The short cuts that large surveys take must change nothing. benchmarks/scale.py times them."""

from collections import Counter
from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.judge.check import retests
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.model.roster import assign, described
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.planner import summaries
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.planner.rounds import StepSummary
from linkgauge.orchestrator.planner.steps import plan_steps
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.ops import Device, Network, Transfer
from linkgauge.workers.protocol.tuning import Sharing, Tuning
from linkgauge.workers.protocol.wire import decode, encode
from tests.support.clusters import gpu, inventory, stored_params
from tests.support.commands import GIB, MIB
from tests.support.simulated import Silent
from tests.support.simulator import ClusterDispatcher, SimulatedCluster, SlowHost
from tests.support.wired import routed

TESTS = [
    "pattern: survey, size: 1MiB",
    "pattern: survey, size: auto",
    "pattern: survey, size: 100MiB, duplex: true",
    "pattern: survey, size: 100MiB, peers: 2, rails: apart",
    "pattern: survey, size: 100MiB, interface: eth0",
    "pattern: survey, size: 100MiB, transport: mpi",
    "pattern: survey, size: 100MiB, nics: auto",
    "pattern: survey, size: 100MiB, nics: 'fab*', rails: apart",
    "pattern: latency, size: 100MiB",
    "pattern: ring, size: 100MiB, nics: auto",
    "pattern: bisection, size: auto, shuffles: 1",
    "pattern: incast, size: 40MiB, rails: apart",
    "pattern: collective, size: 100MiB",
    "pattern: collective, size: auto, collective: all_gather",
]


@st.composite
def clusters(draw):
    inventories = []
    usual_gpus = draw(st.integers(0, 3))
    for number in range(draw(st.integers(2, 9))):
        oddity = draw(
            st.sampled_from(["gpu", "full", "nccl", "eth0", "ranks", "down", "gone", *[None] * 9])
        )
        free_bytes = draw(st.sampled_from([50, 150, 250])) * MIB if oddity == "full" else 64 * GIB
        gpus = [gpu(n, free_bytes=free_bytes - n) for n in range(usual_gpus - (oddity == "gpu"))]
        host = inventory(f"node{number}", gpus, free_bytes - number)
        nics = [routed(number, 0, is_up=oddity != "down"), routed(number, 1)]
        host = replace(host, nics=tuple(nics[: 1 if oddity == "gone" else 2]))
        host = replace(host, versions={}) if oddity == "nccl" else host
        host = replace(host, interfaces={"ib0": "192.0.2.9"}) if oddity == "eth0" else host
        inventories += [host] * (2 if oddity == "ranks" else 1)
    cluster = assign(inventories, None, draw(st.sampled_from([None, MpiSupport(True, False)])))
    cluster.left_out = dict.fromkeys(draw(st.sets(st.integers(0, 8), max_size=1)), "it is dead")
    return cluster


def totals(test, cluster):
    try:
        (found,) = outline(parse_plan(f"tests: [{{{test}}}]", "plan.yaml"), cluster).tests
    except PlanError as error:
        return str(error)
    sizes = (stored_params(found.test).size, found.memory_bytes, round(found.estimated_s, 6))
    return found.steps, found.ops, found.paths, found.skipped.total(), sizes


@settings(max_examples=70)
@given(st.sampled_from(TESTS), clusters())
def test_an_outline_from_examples_agrees_with_a_walk_through_every_op(test, cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "_MAX_HOSTS_PLANNED", 1)
        short = totals(test, cluster)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "summarize_rounds", walk)
        whole = totals(test, cluster)
    if isinstance(whole, str) and "survey" not in test:  # Another full host may be named.
        assert isinstance(short, str)
    else:
        assert short == whole


def walk(test, round_robin, cluster, headroom):
    for step in plan_steps([test], cluster):
        skipped = Counter(skip.reason for skip in step.skipped)
        yield StepSummary([step], step.estimated_s, len(step.ops) + len(step.skipped), skipped)


def test_all_pairs_of_many_hosts_are_counted_exactly():
    assert totals(TESTS[0], described(601, 8))[:2] == (2 * 601, 601 * 600 * 8)


def test_one_full_host_among_many_is_named():
    hosts = [inventory(f"node{n}", free_bytes=MIB - 1 if n == 211 else GIB + n) for n in range(300)]
    assert "of host memory on node211" in totals(TESTS[0], assign(hosts, None))


def test_a_reason_that_names_one_host_for_many_says_so():
    hosts = [replace(inventory(f"node{n}", [gpu(0)]), versions={}) for n in range(4)]
    (found,) = outline(parse_plan("tests: [survey]", "plan.yaml"), assign(hosts, None)).tests
    assert found.skipped.total() == 12
    assert all(reason.endswith("for hosts like it)") for reason in found.skipped)


def test_defaults_stay_off_the_wire_and_come_back():
    device = Device(0, "C", 0)
    plain = Transfer((device,), "cpu", device, (device,), 8, tuning=Tuning(), network=Network())
    assert not any(name in encode(plain) for name in (b"Tuning", b"Sharing", b"Network"))
    for record in (plain, replace(plain, threads=2), replace(plain, sharing=Sharing(is_late=True))):
        assert decode(encode(record)) == record


def test_a_transfer_between_other_ends_keeps_every_setting():
    a, b, c = (Device(rank, "G", 0) for rank in range(3))
    whole = Transfer((a,), "dma", a, (b,), 8)
    whole = replace(whole, **{field.name: field.name for field in fields(whole)[4:]})
    assert whole.between(b, c, c) == replace(whole, sources=(b,), device=c, destinations=(c,))


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    """Survey 66 hosts, whose rows the choice of retests has to gather in several lots."""
    directory = tmp_path_factory.mktemp("survey")
    plan = parse_plan("tests: [survey]", "plan.yaml")
    agents = ClusterDispatcher(SimulatedCluster(66, faults=[SlowHost(47, 0.8)]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retests, "_ROWS_AT_ONCE", 2000)
        loop.run(plan, agents, loop.Options(directory), Silent(), Interrupt())
    return open_run(directory)


def test_many_hosts_are_sampled_more_slowly_unless_the_plan_gives_a_rate(surveyed):
    assert surveyed.manifest["plan"]["counters"]["rate"] == pytest.approx(50 * 64 / 66)
    assert len(surveyed.table("counters")["host"].unique()) == 66
    asked = parse_plan("counters: {rate: 50}\ntests: [survey]", "plan.yaml").counters
    assert asked.resolved(66).rate == 50


def test_a_slow_host_among_many_is_retested_and_named(surveyed):
    (finding,) = check(Results(surveyed)).findings
    assert finding.bad_hosts == ("node47",)
    assert "in all 134 measurements with good partners; still slow when retested" in finding.message
    conditions = Counter(surveyed.table("results")["condition"].to_pylist())
    assert conditions[None] == 66 * 65
    assert 2 <= conditions["retest"] <= 4
