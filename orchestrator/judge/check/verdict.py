"""`check` runs every check on a run, and gathers what they find."""

from collections.abc import Iterable, Mapping

from linkgauge.orchestrator.judge.check.cable_ends import with_cable_ends
from linkgauge.orchestrator.judge.check.cabling.verdict import check_cabling
from linkgauge.orchestrator.judge.check.causes import (
    one_for_each_cable,
    one_for_each_cause,
    with_slow_links_behind,
)
from linkgauge.orchestrator.judge.check.comparable import (
    MIN_HOSTS,
    read_comparable_rows,
)
from linkgauge.orchestrator.judge.check.coverage import coverage_of, note_untested_fabric
from linkgauge.orchestrator.judge.check.evidence import IS_HOST_BOUND
from linkgauge.orchestrator.judge.check.failures.loss import check_loss
from linkgauge.orchestrator.judge.check.failures.ops import check_failures, check_left_out
from linkgauge.orchestrator.judge.check.failures.unanswered import check_unanswered
from linkgauge.orchestrator.judge.check.failures.unreached import (
    check_nics_passed_by,
    check_unreached,
    note_nics_left_out,
)
from linkgauge.orchestrator.judge.check.gains import note_gains
from linkgauge.orchestrator.judge.check.hardware.verdict import check_hardware
from linkgauge.orchestrator.judge.check.in_time.findings import check_in_time
from linkgauge.orchestrator.judge.check.inside.causes import one_for_each_part
from linkgauge.orchestrator.judge.check.inside.groups import MIN_GPUS, groups_inside_hosts
from linkgauge.orchestrator.judge.check.inside.slowness import check_slowness
from linkgauge.orchestrator.judge.check.limits.by_model import check_model_limits
from linkgauge.orchestrator.judge.check.limits.of_plan import check_limits
from linkgauge.orchestrator.judge.check.routed.verdict import check_between_hosts
from linkgauge.orchestrator.judge.findings import Finding, Judgement, Note, some_of
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.reader import REMEDY


def check(results: Results) -> Judgement:
    """From `check_hardware` on, each check leaves out what the findings before it explain."""
    by_test = {test.index: Judgement() for test in results.tests}
    found = _check_speeds(results, by_test)
    count_inside = len(found.findings)
    cabling = _check_cabling(results)
    check_limits(results, by_test, cabling)
    check_model_limits(results, by_test)
    check_failures(results, by_test)
    for own in by_test.values():
        found.extend(own)
    check_unreached(results, found)
    loss = check_loss(results, found)
    check_in_time(results, found)
    slow_inside = found.findings[:count_inside]  # They may just have gained their times.
    check_left_out(results.manifest.get("left_out", ()), results.devices, found)
    check_nics_passed_by(results, found)
    check_hardware(results, found)
    check_unanswered(results, found)
    if loss:
        loss.report_the_rest()
    found.extend(cabling)
    _say_what_is_unknown(results, found)
    found.findings = one_for_each_part(found.findings, slow_inside)
    found.coverage = coverage_of(results.device_index, cabling.coverage, found)
    found.findings = one_for_each_cause(found.findings, found.coverage["nic"])
    found.findings = one_for_each_cable(found.findings, results.switch_graph)
    # A finding that names one cable has taken in any that named it among others.
    found.coverage["cable"] = coverage_of(results.device_index, cabling.coverage, found)["cable"]
    found.findings = with_slow_links_behind(found.findings, results.switch_graph)
    found.findings = with_cable_ends(found.findings, results.topology)
    note_gains(results, found)
    note_nics_left_out(results, found)
    note_untested_fabric(results, found)
    found.notes = list(dict.fromkeys(found.notes))
    found.exclude = slurm_host_list(results, found.bad_hosts)
    return found


def _check_speeds(results: Results, by_test: dict[int, Judgement]) -> Judgement:
    """Judge the links between hosts test by test, and return the judgement of those inside."""
    devices, traits = results.device_index, [test.traits for test in results.tests]
    inside, between = read_comparable_rows(results)
    check_between_hosts(between, results, by_test)
    _leave_doubts_to_surveys(results, by_test)
    found = Judgement()
    for group in groups_inside_hosts(inside, traits, devices):
        check_slowness(results.tests[group.rows["test"][0]].title, group, devices, found)
    return found


def _leave_doubts_to_surveys(results: Results, by_test: Mapping[int, Judgement]) -> None:
    """A ring has no retests, and its flows collide by chance, so a survey's word goes first."""
    settled: set[str] = set()
    for test in results.tests:
        if test.traits.layout == "host_matrix":
            own = by_test[test.index]
            settled.update(own.tested, *(finding.components for finding in own.findings))
    for test in (test for test in results.tests if not test.traits.in_rounds):
        notes = by_test[test.index].notes
        for place, note in enumerate(notes):
            if note.doubted and settled.issuperset(note.doubted):
                notes[place] = Note(
                    f"{test.title}: flows through {some_of(note.doubted)} were slow, as when they "
                    "collide. The verdict on those is the survey's."
                )


def _check_cabling(results: Results) -> Judgement:
    devices = results.device_index
    nics = devices.nics.filter("is_up").select("host", "name", "gbit_per_s").iter_rows()
    working = {(host, name): gbit_per_s for host, name, gbit_per_s in nics}
    return check_cabling(results.topology, devices.hosts, working)


def _say_what_is_unknown(results: Results, found: Judgement) -> None:
    if results.run.has_only_counters:
        found.note("The run has counters and no ops, so no speed is judged.")
    elif "ok" not in results.statuses:
        found.findings.append(Finding(kind="failed", message="nothing was measured."))
    elif not found.compared and not all(test.traits.is_study for test in results.tests):
        other = " else" * any(finding.symptom == "slow" for finding in found.findings)
        found.note(
            f"There is too little data to tell whether anything{other} is slow. That takes a "
            f"survey of {MIN_HOSTS} hosts or more, one test on as many like hosts, an all_to_all "
            f"or p2p of {MIN_GPUS} GPUs or more, the host links of two like GPUs, or expect: "
            "limits.",
            "too_little_data",
        )
    if hosts := _host_bound_hosts(results):
        found.note(
            f"Python may be what was timed in ops of {hosts}, which accuse no NIC and are held to "
            "no rating. Use a larger size, or give the ranks more cores."
        )
    if skipped := results.statuses["skipped"]:
        found.note(f"{counted(skipped, 'op')} did not run; linkgauge show says why.", "skipped_ops")
    for part in results.run.damage:
        if part.is_stray:
            found.note(f"{part}.")
        else:
            found.findings.append(Finding(kind="damaged", message=f"{part}. {REMEDY}"))
    if results.manifest["status"] != "complete":
        why = results.manifest.get("stopped_because", "it is still running, or was killed")
        message = (
            f"the run is unfinished, so this verdict covers only {results.steps_done:,} of its "
            f"{counted(results.manifest['steps'], 'step')}: {why.rstrip('.')}."
        )
        found.findings.append(Finding(kind="unfinished", message=message))


def _host_bound_hosts(results: Results) -> str:
    pairs = results.count("src_host", "dst_host", where=IS_HOST_BOUND)
    return host_list({*pairs["src_host"], *pairs["dst_host"]})


def slurm_host_list(results: Results, hosts: Iterable[str]) -> str:
    """Write hosts as Slurm's --exclude takes them."""
    names = slurm_names(results)
    return host_list(names[host] for host in hosts)


def slurm_names(results: Results) -> dict[str, str]:
    """Use Slurm's own names only if they differ, since some launchers hand one name to all."""
    names = {host: entry["slurm_name"] for host, entry in results.manifest["hosts"].items()}
    if None in names.values() or len(set(names.values())) < len(names):
        names = {host: host.split(".")[0] for host in names}
    for entry in results.manifest.get("left_out", ()):
        names.setdefault(entry["host"], entry["slurm_name"] or entry["host"].split(".")[0])
    return names
