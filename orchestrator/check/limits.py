"""Applies a test's `expect:` limits."""

from collections.abc import Mapping, Sequence
from typing import Any

from linkgauge.orchestrator.check.baselines import Comparison, with_retests
from linkgauge.orchestrator.check.blame import blame
from linkgauge.orchestrator.check.findings import Finding, Verdict, host_list, in_order
from linkgauge.orchestrator.check.links import (
    BANDWIDTH,
    COMPUTE,
    LATENCY,
    UNDISTURBED,
    End,
    Quantity,
    Row,
    link_of,
)
from linkgauge.orchestrator.check.slow import faulty_hosts
from linkgauge.orchestrator.units import counted

_LIMITS = {
    "min_gb_per_s": BANDWIDTH,
    "min_bus_gb_per_s": Quantity("bus_gb_per_s", "GB/s"),
    "min_tflop_per_s": COMPUTE,
    "max_latency": LATENCY,
    "max_slowdown": Quantity("mean_slowdown", "", less_is_better=True),
}


def check_limits(
    title: str,
    params: Mapping[str, Any],
    rows: Sequence[Row],
    hardware: Mapping[End, Row],
    verdict: Verdict,
) -> None:
    traffic = params.get("traffic") or {}
    moved = [row for row in rows if row["op"] != "gemm"]
    for expect, judged in ((params.get("expect"), rows), (traffic.get("expect"), moved)):
        for key, quantity in _LIMITS.items():
            if expect and (limit := expect.get(key)):
                # A rate under interference is judged through its slowdown.
                conditions = ("concurrent",) if key == "max_slowdown" else UNDISTURBED
                own = [row for row in judged if row["condition"] in conditions]
                _check(title, key, limit, quantity, own, hardware, verdict)


def _check(
    title: str,
    key: str,
    limit: float,
    quantity: Quantity,
    rows: Sequence[Row],
    hardware: Mapping[End, Row],
    verdict: Verdict,
) -> None:
    rows = [row for row in rows if row[quantity.column]]
    if not rows:
        message = f"{title}: nothing was measured that {key} applies to."
        verdict.findings.append(
            Finding("limit", message, title, expected=limit, unit=quantity.unit)
        )
        return
    links = with_retests([link_of(row, quantity, hardware) for row in rows])
    verdict.compared += len(links)
    for link in links:
        link.rate, link.expected = max(link.rate, link.retest or 0), quantity.rate(limit)
    missed = [link for link in links if link.deficit > 0]
    if not missed:
        return
    bad: list[str] = []
    if rows[0]["op"] != "collective":  # which is as slow as its slowest link, on every rank
        culprits = blame(Comparison(links, noise=0, least_tolerance=0, finds_boundaries=True))
        bad = in_order(host for culprit in culprits for host in faulty_hosts(culprit))
    # Draining is the answer only if few hosts miss the limit, and the rest then meet it.
    everyone = {end.host for link in links for end in (link.src, link.dst)}
    rest = (link for link in links if link.src.host not in bad and link.dst.host not in bad)
    if len(everyone) > 1 and (2 * len(bad) > len(everyone) or all(k.deficit > 0 for k in rest)):
        bad = []
    worst = max(missed, key=lambda link: link.deficit)
    measured = quantity.rate(worst.rate)
    where = " to ".join(dict.fromkeys(f"{end.host} {end.device}" for end in (worst.src, worst.dst)))
    message = (
        f"{title}: {len(missed):,} of {counted(len(links), 'op')} missed {key}; the worst, "
        f"{where}, has {quantity.text(measured)} against {quantity.text(limit)} expected."
    )
    if bad:
        message += f" The cause is {host_list(bad)}."
    hosts = tuple(in_order(end.host for link in missed for end in (link.src, link.dst)))
    verdict.findings.append(
        Finding(
            "limit", message, title, hosts, tuple(bad), (), None, measured, limit, quantity.unit
        )
    )
