"""A slow part inside a host is one finding, however many tests and directions showed it."""

from collections.abc import Sequence
from dataclasses import replace

from linkgauge.orchestrator.judge.findings import Finding, followed_by
from linkgauge.orchestrator.model.grouping import grouped

_KINDS_THAT_EXPLAIN = ("limit", "pcie", "links_down")
_TESTS_NAMED = 3


def one_for_each_part(findings: Sequence[Finding], slow: Sequence[Finding]) -> list[Finding]:
    """Fold together those of the findings that are in `slow`, which compare ops inside hosts.

    One is left out if the same part missed a limit or is narrow, or if it is about a link of a
    GPU that is slow as a whole. A GEMM and a link are different parts of their GPU.
    """
    explained = {
        name
        for finding in findings
        if finding.kind in _KINDS_THAT_EXPLAIN and finding.bad_hosts and not _is_of_gemm(finding)
        for name in finding.components
    }
    wholes = {f.components[0] for f in slow if f.kind != "link" and not _is_of_gemm(f)}

    def is_explained(finding: Finding) -> bool:
        (name,) = finding.components
        is_in_a_whole = finding.kind == "link" and not wholes.isdisjoint(name.split("--"))
        return not _is_of_gemm(finding) and (name in explained or is_in_a_whole)

    parts = grouped(
        (f for f in slow if not is_explained(f)), lambda f: (f.components, _is_of_gemm(f))
    )
    replaced = set(slow)
    return [*map(_joined, parts.values()), *(f for f in findings if f not in replaced)]


def _is_of_gemm(finding: Finding) -> bool:
    return finding.unit == "TFLOP/s"


def _joined(findings: Sequence[Finding]) -> Finding:
    """Quote the first, and say where else the part was slow."""
    first = findings[0]
    tests = list(dict.fromkeys(str(f.test) for f in findings if f.test != first.test))
    is_both_ways = any(
        f.both_ways or f.devices[::-1] == first.devices for f in findings if f.devices[1:]
    )
    has_one_direction = all(f.direction == first.direction for f in findings)
    sentences = []
    if is_both_ways > first.both_ways or (first.direction and not has_one_direction):
        sentences.append("It is slow the other way too.")
    if tests:
        more = f" and {len(tests) - _TESTS_NAMED} more tests" if tests[_TESTS_NAMED:] else ""
        sentences.append(f"It is also slow in {', '.join(tests[:_TESTS_NAMED])}{more}.")
    direction = first.direction if has_one_direction else None
    return followed_by(replace(first, both_ways=is_both_ways, direction=direction), *sentences)
