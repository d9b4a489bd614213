"""Counters of outages, errors, drops and retries are blamed on NICs and GPUs."""

import pytest

from linkgauge.orchestrator.judge.check.standing import standing_of
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results
from tests.support.nic_runs import NicRun, noted, told
from tests.support.stored import DEVICES, ns, op, samples, store


@pytest.fixture
def run(tmp_path):
    """Each NIC of four hosts sends 3 GB and receives 3 GB."""
    return NicRun(tmp_path).survey().count_traffic("ib", "mlx5_1:1")


def on_host(bad, amount, others=0):
    """Return a rise in each of the six steps that a host takes part in."""
    return lambda host, *pair: (amount if host == bad else others) * (host in pair)


@pytest.mark.parametrize(
    ("metric", "name", "rise"),
    [("net_carrier_changes", "fab1", 2), ("ib_link_downs", "mlx5_1:1", 1)],
)
def test_outages_are_stalls_with_their_count_and_times(run, metric, name, rise):
    run.count(metric, name, on_host(0, rise)).count("ib_errors", "mlx5_1:1", on_host(0, 500))
    verdict = run.check()
    assert (told(verdict), verdict.bad_hosts) == ([("stalls", "node0:fab1")], ["node0"])
    # The run starts at 14:13:20, and node0's last step is the tenth.
    assert "lost its link 6 times" in verdict.findings[0].message
    assert "between 14:13:20 and 14:13:29 UTC" in verdict.findings[0].message


def test_links_that_fail_together_exclude_no_host(run):
    run.count("net_carrier_changes", "fab1", lambda host, *pair: 2 * (host < 3 and pair == (1, 2)))
    (finding,) = run.check().findings
    assert (finding.kind, finding.bad_hosts, len(finding.components)) == ("cluster", (), 3)


def test_an_outage_of_a_nic_that_the_run_did_not_use_is_a_note(tmp_path):
    run = NicRun(tmp_path).survey(rails=[0]).count("net_carrier_changes", "fab1", on_host(0, 2))
    verdict = run.check()
    assert verdict.ok
    assert noted(verdict, "by 12 on node0 link fab1")


@pytest.mark.parametrize(
    ("metrics", "amount", "others", "symptom"),
    [
        (["ib_errors"], 50, 1, "errors"),
        (["ib_errors"], 2, 0, None),
        (["ib_errors"], 90, 50, None),
        (["ib_errors", "ib_drops"], 1000, 10, "loss"),
        (["ib_errors", "ib_drops"], 100, 0, None),  # one packet in 2,500
        (["ib_errors", "ib_drops"], 3000, 1000, None),
    ],
)
def test_a_count_must_be_large_for_the_traffic_and_the_class(run, metrics, amount, others, symptom):
    for metric in metrics:
        run.count(metric, "mlx5_1:1", on_host(2, amount, others))
    verdict = run.check()
    assert told(verdict) == ([(symptom, "node2:fab1")] if symptom else [])
    assert bool(noted(verdict, f"by {6 * amount:,} on node2")) == (not symptom)


def test_the_target_of_an_incast_may_drop_packets(tmp_path):
    run = NicRun(tmp_path).survey(pattern="incast").count_traffic("net", "fab1")
    assert run.count("net_drops", "fab1", on_host(2, 5000)).check().ok


def test_a_run_of_format_1_is_judged_by_the_interfaces_that_carried_it(tmp_path):
    run = NicRun(tmp_path).survey(rails=[0], src_nics=None, dst_nics=None)
    run.count_traffic("net", "eth1").count("net_errors", "eth1", on_host(1, 50))
    run.count("net_tx_bytes", "eth0", lambda *_: 1e4).count("net_errors", "eth0", on_host(3, 50))
    verdict = run.check(has_nics=False)
    assert (told(verdict), verdict.findings[0].kind) == ([("errors", "node1:eth1")], "host")


@pytest.mark.parametrize(
    ("metric", "rise", "symptom"), [("ib_retries", 400, "loss"), ("ib_retry_failures", 1, "errors")]
)
def test_the_retries_of_senders_are_blamed_on_their_bad_receiver(run, metric, rise, symptom):
    run.count(metric, "mlx5_1:1", lambda host, src, dst: rise * (host == src and dst == 3))
    verdict = run.check()
    assert (told(verdict), verdict.findings[0].direction) == ([(symptom, "node3:fab1")], "receive")


@pytest.mark.parametrize("rack", [[], [0, 1]])
def test_retries_everywhere_or_on_a_racks_uplink_exclude_no_host(tmp_path, rack):
    def rise(host, src, dst):
        return 400 * (host == src and (not rack or (src in rack) != (dst in rack)))

    verdict = NicRun(tmp_path, hosts=8).survey().count("ib_retries", "mlx5_1:1", rise).check()
    assert verdict.ok
    assert noted(verdict, "ib_retries rose")


@pytest.mark.parametrize(
    ("metric", "counts", "blamed"),
    [
        ("pcie_replays", (3, 4000), ["a:G1"]),
        ("pcie_replays", (0, 40), []),
        ("nvlink_crc_errors", (900, 4000), []),
        ("nvlink_failed_recovery_errors", (1, 0), ["a:G0"]),
        ("nvlink_remote_errors", (0, 4000), []),
    ],
)
def test_a_gpu_with_far_more_link_errors_than_its_like_is_named(tmp_path, metric, counts, blamed):
    rises = [samples(metric, {0: 7, 90: 7 + n}, f"R0G{gpu}") for gpu, n in enumerate(counts)]
    host = {"devices": DEVICES[:2], "hosts": {"a": {"slurm_name": None, "versions": {}}}}
    run = store(tmp_path, [op("R0G0->R0G0->R0G1", "peer")], [*rises[0], *rises[1]], **host)
    assert told(check(Results(run))) == [("errors", name) for name in blamed]


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("metric", ["ib_tx_wait", "ib_cnps_handled", "ib_ecn_marks"])
def test_congestion_is_a_note_or_evidence_on_a_slow_nic_and_never_a_fault(
    tmp_path, metric, is_slow
):
    run = NicRun(tmp_path).survey(lambda *link: 6 if is_slow and link[::2] == (3, 1) else 24)
    verdict = run.count(metric, "mlx5_1:1", on_host(3, 5000, others=100)).check()
    assert told(verdict) == [("slow", "node3:fab1")] * is_slow
    (message,) = [each.message for each in verdict.findings] or noted(verdict, "fab1 of node3")
    assert f"{metric} rose by 30,000, against 600 for its like" in message


def test_congestion_that_all_nics_meet_is_not_mentioned(run):
    verdict = run.count("ib_tx_wait", "mlx5_1:1", on_host(3, 9000, others=5000)).check()
    assert (verdict.findings, noted(verdict, "ib_tx_wait")) == ([], [])


@pytest.mark.parametrize(("mode", "poster"), [("write", 0), ("read", 1)])
def test_sampled_retries_are_those_of_the_nic_that_posts(tmp_path, mode, poster):
    run = NicRun(tmp_path).survey(mode=mode)
    run.count("ib_retries", "mlx5_1:1", lambda h, *pair: 400 * (h == pair[poster] and pair[1] == 3))
    verdict = run.check()
    assert (told(verdict), verdict.findings[0].direction) == ([("loss", "node3:fab1")], "receive")


def nulled(run, host, from_ms, metric="ib_errors"):
    for sample in run.counters:
        if (sample["host"], sample["metric"]) == (host, metric) and sample["time_ns"] >= ns(
            from_ms
        ):
            sample["value"] = None
    return run


@pytest.mark.parametrize(("from_ms", "untested"), [(0, 1), (5000, 1), (11_500, 0)])
def test_a_nic_whose_errors_stay_null_is_not_cleared(run, from_ms, untested):
    """The last sample is at 11,850 ms."""
    verdict = nulled(run.count("ib_errors", "mlx5_1:1", on_host(2, 0)), "node2", from_ms).check()
    assert (verdict.ok, verdict.coverage["nic"].untested) == (True, ("node2:fab1",) * untested)
    assert len(noted(verdict, "ib_errors could not be read on node2:fab1")) == untested


def test_a_gpu_is_in_doubt_if_its_counter_stops_and_not_if_it_never_had_one(tmp_path):
    counters = samples("pcie_replays", {0: 7, 3000: None}, "R0G0")
    counters += samples("pcie_replays", {0: None, 3000: None}, "R0G1")
    host = {"devices": DEVICES[:2], "hosts": {"a": {"slurm_name": None, "versions": {}}}}
    verdict = check(Results(store(tmp_path, [op("R0G0->R0G0->R0G1", "peer")], counters, **host)))
    assert [note.doubted for note in verdict.notes if note.code == "in_doubt"] == [("a:G0",)]


def test_errors_are_held_to_the_payload_where_the_bytes_were_not_read(tmp_path):
    run = NicRun(tmp_path).survey().count("ib_errors", "mlx5_1:1", on_host(2, 50))
    (finding,) = run.check().findings
    assert (finding.components, finding.measured) == (("node2:fab1",), 300 / 6)


@pytest.mark.parametrize(
    ("errors", "code"), [((7, 7), 0), ((7, 9), 0), ((7, 5007), 1), ((None, None), 3)]
)
def test_the_gate_judges_the_errors_of_a_port_that_is_idle(tmp_path, errors, code):
    port = {"device": None, "link": "mlx5_0:1"}
    counters = samples("ib_errors", dict(zip((0, 5000), errors, strict=True)), **port)
    counters += samples("ib_tx_bytes", {0: 64, 5000: 64}, **port)
    copy = op("R0C0->R0C0->R0C0", params='{"expect": {"min_gb_per_s": 0.5}}')
    nics = [{"host": "a", "name": "ib0", "is_up": True, "rdma_device": "mlx5_0"}]
    host = {"devices": DEVICES[3:4], "hosts": {"a": {"slurm_name": None, "versions": {}}}}
    results = Results(store(tmp_path, [copy], counters, nics=nics, **host))
    results.manifest["plan"]["run"] = {"nics_up": "auto"}
    assert standing_of(results, check(results)).exit_code == code
