"""A component is held to its own past. Most nights here are one simulated night with new noise."""

import numpy as np
import polars as pl
import pytest

from linkgauge.orchestrator.judge.history.summary import summary_of
from tests.support import nights
from tests.support.nights import moved, scaled, told, verdict_on
from tests.support.simulator import SlowHost

HOST, NIC, WAY = pl.col("host"), pl.col("name"), pl.col("way")


def losing(where, shares):
    """The speeds that meet the condition keep these shares, night by night."""
    return lambda night: pl.when(where).then(shares[night]).otherwise(1.0)


def verdict_of(run, where, shares, **options):
    return verdict_on(scaled(run, len(shares), losing(where, shares), **options))


def test_a_node_that_loses_2_percent_a_night_is_degrading_by_its_fourth(surveyed):
    runs = [surveyed(SlowHost(5, 0.98**night), seed=night + 1) for night in range(4)]
    found = verdict_on(nights.moved(summary_of(run), night) for night, run in enumerate(runs))
    assert told(found) == [("host", "degrading", "node5", "night1")]
    assert found.bad_hosts == ["node5"]
    assert found.findings[0].measured / found.findings[0].expected == pytest.approx(0.94, abs=0.015)


def test_a_healthy_fleet_has_no_fault_and_every_nic_is_cleared(healthy):
    found = verdict_of(healthy, True, [1] * 40)
    assert (found.findings, found.notes, found.compared) == ([], [], 16)
    assert len(found.coverage["nic"].cleared) == 16


def test_a_step_is_dated_and_measured(healthy):
    found = verdict_of(healthy, (HOST == "node2") & (NIC == "fab1"), [1] * 9 + [0.9] * 5)
    assert told(found) == [("nic", "slow", "node2:fab1", "night9")]
    (finding,) = found.findings
    assert finding.measured / finding.expected == pytest.approx(0.9, abs=0.01)
    assert finding.start_ns == nights.start_of(9).timestamp() * 10**9
    assert (found.exclude, found.coverage["nic"].faulty) == ("node2", ("node2:fab1",))


def test_a_drift_too_slow_for_any_two_nights_is_found(healthy):
    shares = [0.999 ** max(0, night - 20) for night in range(80)]
    (finding,) = verdict_of(healthy, HOST == "node3", shares).findings
    assert (finding.symptom, finding.components) == ("degrading", ("node3",))
    assert 12 <= int(finding.since.removeprefix("night")) <= 28


def test_one_direction_is_named(healthy):
    def share(night):
        own = pl.when(WAY == "send").then(0.8).when(WAY.is_null()).then(0.8**0.5).otherwise(1.0)
        return pl.when(HOST == "node1", pl.lit(night > 3)).then(own).otherwise(1.0)

    (finding,) = verdict_on(scaled(healthy, 7, share)).findings
    assert (finding.kind, finding.direction, finding.bad_hosts) == ("direction", "send", ("node1",))


def test_a_repaired_fault_is_only_a_note(healthy):
    found = verdict_of(healthy, HOST == "node2", [1, 1, 1, 1, 0.8, 0.8, 0.8, 1])
    assert found.ok
    assert [note.message for note in found.notes] == [
        "faulty for a while, and normal since: node2:fab0, node2:fab1."
    ]


def test_a_second_fall_is_dated_by_itself(healthy):
    found = verdict_of(healthy, HOST == "node2", [1, 1, 1, 0.8, 0.8, 1, 1, 1, 1, 0.9, 0.9])
    assert told(found) == [("host", "slow", "node2", "night9")]


@pytest.mark.parametrize(("clean_nights", "is_named"), [(2, True), (20, False)])
def test_dips_that_keep_coming_back_are_named_until_they_stop(healthy, clean_nights, is_named):
    found = verdict_of(healthy, HOST == "node6", [1, 1, 0.8] * 4 + [1] * clean_nights)
    assert told(found) == [("host", "slow", "node6", "night2")] * is_named
    assert all("keeps slowing down, 4 times" in each.message for each in found.findings)


@pytest.mark.parametrize("hosts", [8, 5])
@pytest.mark.parametrize(
    ("shares", "symptom"), [([0.85] * 3, "slow"), ([0.98, 0.96, 0.94, 0.92], "degrading")]
)
def test_a_change_of_most_hosts_is_one_finding_that_excludes_none(healthy, hosts, shares, symptom):
    names = [f"node{number}" for number in range(hosts)]
    found = verdict_of(healthy, HOST.is_in(names), [1] * 5 + shares)
    ((*what, since),) = told(found)
    assert what == ["cluster", symptom, *names]
    assert since in (("night5", "night6") if symptom == "degrading" else ("night5",))
    assert (found.bad_hosts, found.exclude) == ([], "")


def test_a_whole_rail_is_named_by_its_nics(healthy):
    (finding,) = verdict_of(healthy, NIC == "fab1", [1, 1, 0.8]).findings
    assert finding.components == tuple(f"node{number}:fab1" for number in range(8))
    assert (finding.kind, finding.bad_hosts) == ("cluster", ())


def test_a_bad_host_is_not_hidden_by_a_change_of_the_fleet(healthy):
    def share(night):
        return losing(HOST == "node4", [1] * 7 + [0.9] * 3)(night) * (0.8 if night >= 4 else 1)

    found = verdict_on(scaled(healthy, 10, share))
    assert [(each.kind, each.since) for each in found.findings] == [
        ("cluster", "night4"),
        ("host", "night7"),
    ]
    assert found.bad_hosts == ["node4"]


def test_a_host_that_misses_an_upgrade_has_not_fallen(healthy):
    assert verdict_of(healthy, HOST != "node1", [1] * 5 + [1.2] * 5).ok


def test_a_fleet_that_wanders_from_night_to_night_has_not_fallen(healthy):
    shares = np.random.default_rng(3).lognormal(0, 0.04, 30).tolist()
    found = verdict_of(healthy, True, [*shares, 0.93])
    assert (found.findings, found.compared) == ([], 16)


def test_noise_that_hides_a_slowdown_is_told_of(healthy):
    found = verdict_of(healthy, True, [1] * 10, noise=0.06)
    assert found.ok
    assert any(note.message.startswith("noise hides a slowdown") for note in found.notes)


def test_a_nic_is_untested_if_noise_would_hide_most_of_its_speed(healthy):
    first, second = scaled(healthy, 2, lambda _: 1)
    error = pl.when(HOST == "node3").then(0.5).otherwise("error")
    found = verdict_on([first, moved(second, 1, second.speeds.with_columns(error=error))])
    assert found.ok
    assert {name.split(":")[0] for name in found.coverage["nic"].untested} == {"node3"}


def test_hosts_come_and_go(healthy):
    runs = list(scaled(healthy, 8, losing(HOST == "node3", [1] * 5 + [0.9] * 3)))
    absent = {"node0": range(3, 8), "node3": (4, 7), "node7": range(7)}
    for night, run in enumerate(runs):
        gone = [host for host, own in absent.items() if night in own]
        frames = {"speeds": run.speeds, "hosts": run.hosts}
        runs[night] = nights.moved(
            run, night, **{name: own.filter(~HOST.is_in(gone)) for name, own in frames.items()}
        )
    found = verdict_on(runs)
    assert told(found) == [("host", "slow", "node3", "night5")]
    assert "No run has tested that since 2026-03-07" in found.findings[0].message
    assert found.coverage["nic"].untested == ("node7:fab0", "node7:fab1")
    much_later = nights.moved(runs[-1], 60)
    found = verdict_on([*runs, much_later])
    assert found.ok
    assert any("node3 stepped down" in note.message for note in found.notes)


def test_what_changed_is_that_of_the_component_and_the_night(healthy):
    runs = list(
        scaled(healthy, 8, losing((HOST == "node2") & (NIC == "fab0"), [1] * 4 + [0.8] * 4))
    )
    for night, run in enumerate(runs):
        firmware = [
            ("node2", "fab0", "firmware", "28.1" if night < 4 else "28.2"),
            ("node2", "fab1", "firmware", "28.1" if night < 4 else "28.3"),
            ("node3", "fab0", "firmware", "28.1" if night < 4 else "28.4"),
            ("node2", "", "kernel", "6.1" if night < 2 else "6.8"),
        ]
        more = pl.DataFrame(firmware, run.setup.schema, orient="row")
        runs[night] = nights.moved(run, night, setup=pl.concat([run.setup, more]))
    (finding,) = verdict_on(runs).findings
    assert finding.changes == ("firmware of fab0 on node2 from 28.1 to 28.2",)
    assert finding.changes[0] in finding.message
