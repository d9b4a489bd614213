"""Ops that gave no number, and hosts that a run went on without, become findings here."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.failures.unfit_ends import HAS_UNFIT_END
from linkgauge.orchestrator.judge.check.failures.witnesses import Accusation, numbered
from linkgauge.orchestrator.judge.findings import Finding, Judgement, is_most_hosts
from linkgauge.orchestrator.model.component import Component, HostComponent
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import (
    IS_BETWEEN_HOSTS,
    IS_OK,
    IS_RETEST,
    RecordedTest,
    Results,
    of_tests,
)
from linkgauge.orchestrator.store.schema import FAULTS, Row

IS_UNANSWERED = pl.col("failure_code").eq_missing("unreachable") & IS_BETWEEN_HOSTS
_IS_CORRUPT = pl.col("status") == "corrupt"


def check_failures(results: Results, by_test: Mapping[int, Judgement]) -> None:
    """Ops that got no answer are left to `check_unanswered`, and others to `check_unfit_ends`."""
    if any(results.statuses[status] for status in FAULTS):
        where = ~IS_UNANSWERED & ~HAS_UNFIT_END & ~_waited_for_a_culprit(results)
        for index, finding in failure_findings(results, where):
            by_test[index].findings.append(finding)


def _waited_for_a_culprit(results: Results) -> pl.Expr:
    """A rank that was left out for its fault explains why the others of its collectives failed."""
    entries = (entry for entry in results.manifest.get("left_out", ()) if entry["is_at_fault"])
    if not (ranks := [rank for entry in entries for rank in entry["ranks"]]):
        return pl.lit(False)
    has_culprit = pl.col("src_rank").is_in(ranks).any().over("step_index", "team")
    return has_culprit & pl.col("team").is_not_null() & ~_IS_CORRUPT


def failure_findings(results: Results, where: pl.Expr) -> Iterator[tuple[int, Finding]]:
    """Yield a finding for each way in which these ops of a test failed, with the test's index."""
    where &= pl.col("status").is_in(FAULTS)
    faults = results.count("test_index", "status", "src_host", "dst_host", where=where)
    for status in FAULTS:
        for own in faults.filter(status=status).partition_by("test_index"):
            (first,) = results.take(own["row"].head(1))
            test = results.tests[first["test_index"]]
            # A worker's failure spreads to whoever waited for it, so only the driver can blame it.
            culprits = _corrupting(results, test) if status == "corrupt" else []
            ending = (
                f"{counted(int(own['count'].sum()), 'op')} ended as {status}: {first['reason']}"
            )
            finding = Finding(
                kind="failed",
                symptom="errors" if status == "corrupt" else "down",
                message=f"{test.title}: {ending}.",
                test=test.title,
                hosts=tuple(in_order({*own["src_host"], *own["dst_host"]})),
                bad_hosts=tuple(in_order(host for each in culprits for host in each.bad_hosts)),
                components=tuple(in_order(each.name for each in culprits)),
            )
            yield test.index, finding


def _corrupting(results: Results, test: RecordedTest) -> list[Component]:
    """Wrong data between two hosts could be the fault of either, so it takes several partners."""
    devices, own = results.device_index, of_tests([test]) & (pl.col("op") != "collective")
    inside = results.count("src_host", where=own & _IS_CORRUPT & ~IS_BETWEEN_HOSTS)["src_host"]
    found: list[Component] = [HostComponent(host) for host in inside]
    # A retest sets a good host against a suspect, so its failure says nothing about the good one.
    where = own & IS_BETWEEN_HOSTS & (IS_OK | _IS_CORRUPT & ~IS_RETEST)
    rows = results.query(lambda r: numbered(r.filter(where), devices, _IS_CORRUPT.alias("is_bad")))
    if rows["is_bad"].any():
        works = [(~pl.col("is_bad")).any().over(end) for end in ("src", "dst")]
        rows = rows.with_columns(has_witness=pl.any_horizontal(works))
        found += (own[0] for own, _ in Accusation(rows, devices, has_direction=True).culprits())
    return found


def check_left_out(entries: Sequence[Row], devices: pl.DataFrame, found: Judgement) -> None:
    """A driver that is cut off sees all the others fail, so most of a cluster is never blamed."""
    failed = {entry["host"] for entry in entries if entry["is_at_fault"]}
    total = len(failed.union(devices["host"]))
    is_shared = is_most_hosts(len(failed), total)
    for entry in entries:
        message, is_at_fault = f"{entry['reason'].rstrip('.')}.", entry["is_at_fault"]
        if not is_at_fault and (is_at_fault is not None or failed):
            found.note(message)
            continue
        bad_hosts = (entry["host"],) if is_at_fault and not is_shared else ()
        own = devices.filter(pl.col("rank").is_in(entry["ranks"] if is_at_fault else []))
        found.findings.append(
            Finding(
                kind="left_out",
                symptom="down",
                message=message,
                hosts=(entry["host"],),
                bad_hosts=bad_hosts,
                components=bad_hosts,
                devices=tuple(own["device"]),
            )
        )
    if is_shared:
        found.note(
            f"{len(failed)} of {total} hosts failed, so the fault may be in what they share, and "
            "none is blamed."
        )
