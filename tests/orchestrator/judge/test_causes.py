"""Several symptoms of one fault make one finding."""

from linkgauge.orchestrator.judge.check.causes import one_for_each_cause
from linkgauge.orchestrator.judge.findings import Coverage, Finding

NICS = Coverage(cleared=("a:fab1", "b:fab0"), faulty=("a:fab0", "c:eth0"))


def finding(kind, symptom, name, test="survey"):
    hosts = tuple(end.split(":")[0] for end in name.split("--"))
    message = f"{name} {symptom}."
    return Finding(
        kind=kind, symptom=symptom, message=message, test=test, hosts=hosts, components=(name,)
    )


def messages(*findings):
    return [each.message for each in one_for_each_cause(findings, NICS)]


def test_the_gravest_symptom_of_a_nic_leads_and_the_others_are_kept_in_its_message():
    assert messages(
        finding("nic", "slow", "a:fab0"),
        finding("link", "slow", "a:fab0--b:fab0"),
        finding("nic", "stalls", "a:fab0"),
        finding("nic", "slow", "a:fab1"),
    ) == ["a:fab0 stalls. Also, a:fab0 slow. Also, a:fab0--b:fab0 slow.", "a:fab1 slow."]


def test_a_host_stands_for_its_nic_only_if_it_has_no_other():
    assert len(messages(finding("host", "slow", "c"), finding("host", "loss", "c:eth0"))) == 1
    assert len(messages(finding("host", "slow", "a"), finding("nic", "loss", "a:fab0"))) == 2


def test_each_test_keeps_its_finding_of_slowness():
    assert len(messages(finding("host", "slow", "c"), finding("host", "slow", "c", "ring"))) == 2


def test_hosts_whose_names_look_like_links_keep_their_own_findings():
    assert len(messages(finding("host", "down", "gpu--1"), finding("host", "down", "gpu--2"))) == 2
