"""Findings about ops that gave no number."""

from collections.abc import Iterable, Iterator, Sequence

from linkgauge.orchestrator.check.findings import Finding, Verdict, host_list, in_order
from linkgauge.orchestrator.check.links import Row
from linkgauge.orchestrator.units import counted

_SHARE_TO_CONVICT = 0.75


def check_statuses(title: str, rows: Sequence[Row], verdict: Verdict) -> None:
    tried = [row for row in rows if row["status"] != "skipped"]
    for status in ("corrupt", "failed", "timeout"):
        if bad := [row for row in tried if row["status"] == status]:
            message = f"{title}: {counted(len(bad), 'op')} ended as {status}: {bad[0]['reason']}."
            hosts, at_fault = in_order(_hosts(bad)), in_order(_at_fault(status, tried))
            verdict.findings.append(
                Finding("failed", message, title, tuple(hosts), tuple(at_fault))
            )
    if tried and (left_out := _hosts(rows) - _hosts(tried)):
        verdict.notes.append(f"{title}: every op of {host_list(left_out)} was skipped.")


def _hosts(rows: Iterable[Row]) -> set[str]:
    return {row[end] for row in rows for end in ("src_host", "dst_host")}


def _at_fault(status: str, rows: Sequence[Row]) -> Iterator[str]:
    """A bad op between two hosts could be the fault of either, so it takes more than one."""
    rows = [row for row in rows if row["op"] != "collective"]
    between = [row for row in rows if row["src_host"] != row["dst_host"]]
    if status == "corrupt":
        inside = (row for row in rows if row["src_host"] == row["dst_host"])
        yield from (row["src_host"] for row in inside if row["status"] == status)
    for own, other in (("src_host", "dst_host"), ("dst_host", "src_host")):
        by_host: dict[str, list[Row]] = {}
        for row in between:
            by_host.setdefault(row[own], []).append(row)
        # Only partners that work with somebody else bear witness.
        working = {row[other] for row in between if row["status"] == "ok"}
        for host, ops in by_host.items():
            partners = [row[other] for row in ops if row["status"] == status]
            if len(partners) >= _SHARE_TO_CONVICT * len(ops) and len(working & set(partners)) > 1:
                yield host
