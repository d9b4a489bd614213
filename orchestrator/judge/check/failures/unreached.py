"""What a plan set out to test and could not reach is a finding, and what it left out is a note."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.check.failures.down import silent_nics
from linkgauge.orchestrator.judge.check.failures.unfit_ends import check_unfit_ends
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about, blaming
from linkgauge.orchestrator.model.component import Component, End, HostComponent, NicComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list, in_order, nic_list, nics_with_reasons
from linkgauge.orchestrator.results.query import (
    IS_BETWEEN_HOSTS,
    IS_OK,
    RecordedTest,
    Results,
    of_tests,
)

_ENDS = (("src", "dst"), ("dst", "src"))
_IS_SKIPPED = pl.col("status") == "skipped"
_LACKS_NIC = pl.col("skip_code").is_in(["nic_down", "nic_missing"])
_HAS_NO_PATH = pl.col("skip_code") == "unavailable"
_DESCRIPTION = ["host", "name", "is_up", "addresses", "link_layer"]
_MISSING = "is missing"


class _BrokenNic(NamedTuple):
    host: str
    name: str
    """This is empty for a missing NIC, if another of the host has the name that it should have."""
    state: str
    test: str
    place: tuple[int, int | None]
    """This is the index of that test, and the rail."""


def check_unreached(results: Results, found: Judgement) -> None:
    unfit = check_unfit_ends(results, found)
    if not results.statuses["skipped"]:
        return
    tests = results.counts.filter(_IS_SKIPPED)["test_index"]
    # A NIC that stopped answering during the run is judged by its trials.
    broken, silent = _broken_nics(results), silent_nics(results)
    found.findings += _of_nics(results, [n for n in broken if (n.host, n.name) not in silent])
    for test in map(results.tests.__getitem__, tests):
        _check_idle_hosts(results, test, unfit | {nic.host for nic in broken}, found)


def _broken_nics(results: Results) -> list[_BrokenNic]:
    """A row that was skipped for want of a NIC has a list only at the end that lacks it."""
    states = {
        (host, name): _state(*facts)
        for host, name, *facts in results.device_index.nics[_DESCRIPTION].rows()
    }
    found: dict[tuple[str, str], _BrokenNic] = {}
    for end, _ in _ENDS:
        names = pl.col(f"{end}_nics")
        keys = (f"{end}_host", names.list.first().fill_null(""), "test_index", "rail", "skip_code")
        counts = results.count(*keys, where=_LACKS_NIC & names.is_not_null())
        for host, name, test, rail, code, *_ in counts.rows():
            # A run of format 1 describes no NIC, and a row has one code for both of its ends.
            state = states.get(
                (host, name), _MISSING if states or code == "nic_missing" else "is down"
            )
            title = results.tests[test].title
            found.setdefault((host, name), _BrokenNic(host, name, state, title, (test, rail)))
    return sorted(found.values(), key=lambda nic: (len(nic.host), nic))


def _state(is_up: bool, addresses: list[str], link_layer: str | None) -> str:
    """Say what is wrong with a NIC whose ops were skipped. Only `rdma` needs it to have a port."""
    if is_up and not addresses:
        return "has no address"
    return "has no RDMA port" if is_up and not link_layer else "is down"


def _of_nics(results: Results, broken: list[_BrokenNic]) -> Iterator[Finding]:
    if not broken:
        return
    tried = {
        (host, (test, rail))
        for end, _ in _ENDS
        for host, test, rail, *_ in results.count(f"{end}_host", "test_index", "rail").rows()
    }
    on_rail = Counter(place for _, place in tried)
    rail_counts = Counter((host, test) for host, (test, _) in tried)
    blamed_together: set[_BrokenNic] = set()
    for place, own in grouped(broken, lambda nic: nic.place).items():
        # A NIC that most hosts lack was never there, and a whole rail is down for one cause.
        lacking = [nic for nic in own if nic.state == _MISSING]
        is_whole = len(own) == on_rail[place] > 1
        shared = own if is_whole else lacking if 2 * len(lacking) > on_rail[place] else []
        if shared:
            yield _of_a_rail(shared, is_whole)
            blamed_together.update(shared)
    for nic in broken:
        if nic not in blamed_together:
            yield _of_a_nic(nic, is_alone=rail_counts[nic.host, nic.place[0]] == 1)


def _of_a_rail(nics: list[_BrokenNic], is_whole: bool) -> Finding:
    listed = nic_list((nic.host, nic.name or "a NIC") for nic in nics)
    what = "no NIC of a network is usable" if is_whole else "most hosts lack a NIC that it asks for"
    return Finding(
        kind="cluster",
        symptom="down",
        message=f"{nics[0].test}: {what}, so no host is blamed: {listed}.",
        test=nics[0].test,
        hosts=tuple(in_order(nic.host for nic in nics)),
        components=tuple(End(nic.host, "", nic.name).name for nic in nics if nic.name),
    )


def _of_a_nic(nic: _BrokenNic, is_alone: bool) -> Finding:
    component: Component = HostComponent(nic.host)
    what = f"{nic.host} lacks a NIC that the others have"
    if nic.name:
        component = NicComponent(End(nic.host, "", nic.name), is_alone=is_alone)
        what = f"{component} {nic.state}"
    message = f"{nic.test}: {what}, so its links were not measured."
    return Finding(symptom="down", message=message, test=nic.test, **blaming(component))


def _check_idle_hosts(
    results: Results, test: RecordedTest, with_broken_nics: set[str], found: Judgement
) -> None:
    """Name the hosts of which every op was skipped, while other hosts ran."""
    of_test = of_tests([test])
    ran, skipped = (
        {host for end, _ in _ENDS for host in results.count(f"{end}_host", where=where)[:, 0]}
        for where in (of_test & ~_IS_SKIPPED, of_test & _IS_SKIPPED)
    )
    if not ran or not (idle := skipped - ran - with_broken_nics):
        return
    # A host is at fault if it had no path to a partner that works with others.
    met = results.count("src_host", "dst_host", where=of_test & IS_BETWEEN_HOSTS & ~_IS_SKIPPED)
    witnesses = {*met["src_host"], *met["dst_host"]}
    first_rows: dict[tuple[bool, str], int] = {}
    for end, other in _ENDS:
        where = of_test & IS_BETWEEN_HOSTS & _HAS_NO_PATH & pl.col(f"{end}_host").is_in(idle)
        has_witness = pl.col(f"{other}_host").is_in(witnesses)
        for is_sure, host, row, _ in results.count(has_witness, f"{end}_host", where=where).rows():
            first_rows.setdefault((is_sure, host), row)
    taken = results.take(list(first_rows.values()), ["reason"]) if first_rows else []
    reasons = {key: row["reason"].rstrip(".") for key, row in zip(first_rows, taken, strict=True)}
    blamed = in_order(host for is_sure, host in reasons if is_sure)
    unsure = in_order({host for _, host in reasons}.difference(blamed))

    def add(hosts: list[str], is_sure: bool) -> None:
        cause = f"every op of {host_list(hosts)} was skipped: {reasons[is_sure, hosts[0]]}"
        fields = about(HostComponent(hosts[0])) if is_sure else {"hosts": tuple(hosts)}
        kind, message = "host" if is_sure else "failed", f"{test.title}: {cause}."
        found.findings.append(
            Finding(kind=kind, symptom="down", message=message, test=test.title, **fields)
        )

    for host in blamed:
        add([host], is_sure=True)
    if unsure:
        add(unsure, is_sure=False)
    if others := idle.difference(blamed, unsure):
        found.note(f"{test.title}: every op of {host_list(others)} was skipped.")


def check_nics_passed_by(results: Results, found: Judgement) -> None:
    """Name the data NICs that were left to MPI, if it took a NIC that is not for data instead."""
    tests = [test for test in results.tests if test.params.get("nics") == "auto"]
    nics = results.device_index.nics["host", "name", "not_for_data"].rows()
    if not tests or not (others := {(host, name) for host, name, why in nics if why}):
        return
    where = of_tests(tests) & IS_BETWEEN_HOSTS & IS_OK
    counts = results.count("src_host", "src_nics", "path", where=where).drop_nulls().rows()
    used = {(host, name): path for host, names, path, *_ in counts for name in names}
    hosts = {host for host, name in others if used.get((host, name)) == "mpi"}
    hosts -= {host for host, _ in used.keys() - others}
    if missed := [(host, name) for host, name, why in nics if host in hosts and not why]:
        message = (
            f"MPI sent through {nic_list(sorted(key for key in used if key[0] in hosts))}, "
            f"which is not for data, and not through {nic_list(missed)}. Choose its NICs with "
            "UCX_NET_DEVICES or the like, or test them over TCP with nics: all."
        )
        found.findings.append(
            Finding(kind="fallback", message=message, hosts=tuple(in_order(hosts)))
        )


def note_nics_left_out(results: Results, found: Judgement) -> None:
    """Say which NICs a test of every NIC passed over, unless they were judged all the same."""
    choices = {
        test.params.get("nics") for test in results.tests if not test.params.get("interface")
    }
    if choices.isdisjoint(["auto", "all"]) or len(results.device_index.hosts) == 1:
        return
    nics = results.device_index.nics.filter(pl.col("part_of").is_null()).drop_nulls("not_for_data")
    judged = {*found.coverage["nic"].cleared, *found.coverage["nic"].faulty}
    reasons = {
        (host, name): reason
        for host, name, reason in nics["host", "name", "not_for_data"].rows()
        if End(host, "", name).name not in judged
    }
    if reasons:
        found.note(nics_with_reasons(reasons))
