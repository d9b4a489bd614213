"""`compare` sets two runs side by side, and says what changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log1p

import polars as pl

from linkgauge.orchestrator.judge.compare.by_ends import matched_by_ends
from linkgauge.orchestrator.judge.compare.capacities import ENDS, losses_between
from linkgauge.orchestrator.judge.compare.clearing import with_clearing
from linkgauge.orchestrator.judge.compare.differences import Difference, differences
from linkgauge.orchestrator.judge.compare.fabric import compare_fabrics
from linkgauge.orchestrator.judge.compare.groups import (
    MAX_EXAMPLES,
    ChangeGroup,
    ComparedRun,
    HostShare,
    example_of,
    split_by_hosts,
)
from linkgauge.orchestrator.judge.compare.ops import NICS, Places, pair_places, read_ops
from linkgauge.orchestrator.judge.compare.significance import measure, with_significance
from linkgauge.orchestrator.judge.compare.statuses import compare_statuses
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.metrics import OF_OPS, SLOWDOWN, by_metric
from linkgauge.orchestrator.results.query import Results

_METRICS = (*OF_OPS, SLOWDOWN)
_MIN_ITERATIONS = 3
_KEPT_IN_PAIRS = (
    *("row", "test", "src_host", "dst_host", "kind", "link", "op", "iterations"),
    *(*ENDS, *NICS, "rail", "round"),
)


@dataclass(frozen=True)
class Comparison:
    tolerance: float
    matched: int
    """Both runs have this many figures."""
    regressions: list[ChangeGroup]
    improvements: list[ChangeGroup]
    within_noise: list[ChangeGroup]
    """These are beyond the tolerance, but cannot be told from chance."""
    only_old: list[ChangeGroup]
    only_new: list[ChangeGroup]
    differences: list[Difference]
    notes: list[str]
    is_whole: bool
    """Neither run has lost a file of its results."""

    @property
    def ok(self) -> bool:
        return self.is_whole and self.matched > 0 and not self.regressions


def compare(
    old: Results, new: Results, tolerance: float = 0.05, across_hosts: bool = False
) -> Comparison:
    places = pair_places(old, new, across_hosts)
    fabric = compare_fabrics(old, new, tolerance)
    before, after = (
        ComparedRun(results, own, *read_ops(results, own))
        for results, own in zip((old, new), places, strict=True)
    )
    before, after = fabric.without_flows(before, after)
    losses = losses_between(before, after, tolerance)
    before, after = matched_by_ends((before, after), losses[::-1])
    was, now = compare_statuses(before, after), compare_statuses(after, before)
    pairs = _pairs(before, after)
    # The ops are most of the memory, and from here on the pairs say all that is needed.
    before, after = (replace(run, ops=run.ops.clear()) for run in (before, after))
    notes = [*_unfinished(old, new), *was.path_notes, *fabric.notes]
    # On the same hosts, a link that has left its domain is a regression like any other.
    if across_hosts and (unlike := int(pairs["changes_domain"].sum())):
        pairs = pairs.filter(~pl.col("changes_domain"))
        ops = counted(unlike, "op")
        notes.append(f"{ops} lay inside an NVLink domain in only one of the runs: not compared.")
    pairs = with_clearing(with_significance(pairs, tolerance), *losses, tolerance)
    if pairs.is_empty() and not any(fabric.rows):
        notes.insert(0, _why_nothing_matched(before, after))
    elif not across_hosts and places[0].hosts.keys() != places[1].hosts.keys():
        notes.append(_other_hosts(*places))
    if pairs["is_brief"].any():
        notes.append(
            f"Some ops have fewer than {_MIN_ITERATIONS} iterations, which hides their noise."
        )
    notes += _on_clearing(pairs)
    changed, is_worse = pl.col("has_changed"), pl.col("is_worse")
    unclear = pl.col("is_beyond") & ~changed
    return Comparison(
        tolerance,
        len(pairs),
        fabric.regressions + was.bad_there + _groups(pairs, changed & is_worse, after),
        fabric.improvements + now.bad_there + _groups(pairs, changed & ~is_worse, after),
        _groups(pairs, unclear & is_worse, after) + _groups(pairs, unclear & ~is_worse, after),
        was.only_here,
        now.only_here,
        differences(old, new, *places),
        notes,
        is_whole=not old.run.lost("results") and not new.run.lost("results"),
    )


def _pairs(before: ComparedRun, after: ComparedRun) -> pl.DataFrame:
    """Return the figures that both runs have. An op under interference also has its slowdown."""
    frames = []
    for column, metric in (
        ("value", by_metric(lambda each: pl.lit(_METRICS.index(each), pl.UInt8))),
        ("slowdown", pl.lit(_METRICS.index(SLOWDOWN), pl.UInt8)),
    ):
        both = _matched(*(measure(run.ops, column) for run in (before, after)))
        in_domain = before.ops["in_domain"][both["position_old"]]
        fewest = pl.min_horizontal("iterations", before.ops["iterations"][both["position_old"]])
        frames.append(
            after.ops.select(_KEPT_IN_PAIRS)[both["position"]].with_columns(
                metric=metric,
                old=both["value_old"],
                new=both["value"],
                noise=(both["noise"] ** 2 + both["noise_old"] ** 2).sqrt().cast(pl.Float32),
                in_domain=in_domain,
                changes_domain=after.ops["in_domain"][both["position"]] != in_domain,
                is_same_round=pl.col("round") == before.ops["round"][both["position_old"]],
                is_brief=fewest < _MIN_ITERATIONS,
            )
        )
    ratio = pl.col("new") / pl.col("old")
    lower_is_better = [number for number, each in enumerate(_METRICS) if each.lower_is_better]
    return pl.concat(frames).with_columns(
        ratio=ratio,
        family=(pl.col("test") * len(_METRICS) + pl.col("metric")) * 2 + pl.col("in_domain"),
        is_worse=(ratio > 1) == pl.col("metric").is_in(lower_is_better),
    )


def _matched(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Join two runs' figures by a binary search, which takes far less memory than a hash table."""
    old = old.sort("key").select(pl.all().name.suffix("_old"))
    at = old["key_old"].search_sorted(new["key"])
    both = new.hstack(old.vstack(old.clear(1))[at])
    return both.filter(key=pl.col("key_old")).drop("key", "key_old")


def _groups(pairs: pl.DataFrame, chosen: pl.Expr, run: ComparedRun) -> list[ChangeGroup]:
    """Return the chosen figures by test, metric and host, the largest changes first."""
    found = [
        _group(share, run)
        for family in pairs.select(pl.col("family").filter(chosen).unique().sort()).to_series()
        for share in split_by_hosts(pairs.filter(family=family), chosen, run.places)
    ]
    return sorted(found, key=lambda group: -abs(log1p(group.median_change or 0)))


def _group(share: HostShare, run: ComparedRun) -> ChangeGroup:
    changes, metric = share.changes, _METRICS[share.changes["metric"][0]]
    order = (-pl.col("ratio").log().abs(), "row")
    largest = changes.bottom_k(MAX_EXAMPLES, by=order).sort(order)
    figures = largest.select("old", "new", change=pl.col("ratio") - 1).to_dicts()
    examples = [
        replace(example_of(row, run.places), **own)
        for row, own in zip(run.results.take(largest["row"]), figures, strict=True)
    ]
    median_change = changes.select(pl.median("ratio") - 1).item()
    return share.group(run, metric.name, examples, median_change, metric.unit)


def _on_clearing(pairs: pl.DataFrame) -> Iterator[str]:
    cleared = pairs.select("is_cleared", "is_worse", "is_same_round").filter("is_cleared")
    if slower := int(cleared["is_worse"].sum()):
        yield (
            f"Between hosts, {counted(slower, 'measurement')} got worse and "
            f"{len(cleared) - slower:,} better on routes that faster ones clear. Flows that share "
            "links by chance do that, so they count as noise."
        )
        if not cleared["is_same_round"].all():
            yield (
                "The runs paired their hosts in other rounds, so more sharing would go unnoticed. "
                "To see it, keep the hosts, their order, peers and seed the same."
            )


def _unfinished(old: Results, new: Results) -> Iterator[str]:
    for name, results in (("old", old), ("new", new)):
        yield from (f"In the {name} run, {part}." for part in results.run.damage)
        if results.manifest["status"] != "complete":
            yield f"The {name} run did not finish, so its later steps are not compared."


def _why_nothing_matched(before: ComparedRun, after: ComparedRun) -> str:
    for name, run in (("old", before), ("new", after)):
        if "ok" not in run.results.statuses:
            return f"The {name} run measured nothing."
    if before.places.hosts.keys() != after.places.hosts.keys():
        return _other_hosts(before.places, after.places)
    old, new = (any(t.params.get("nics") for t in run.results.tests) for run in (before, after))
    remedy = " Only the new run has the key nics, which --set nics=null takes away."
    return (
        "The runs did different work. An op matches only with the same devices, size, executor, "
        "path and settings, and the same ops beside it."
    ) + remedy * (new and not old)


def _other_hosts(before: Places, after: Places) -> str:
    old, new = before.hosts, after.hosts
    lists = [
        f"only the {name} run has {host_list(own[number] for number in own.keys() - other.keys())}"
        for name, own, other in (("old", old, new), ("new", new, old))
        if own.keys() - other.keys()
    ]
    advice = " To pair hosts by their order, add --across-hosts." if len(lists) == 2 else ""
    return f"The hosts differ: {', and '.join(lists)}.{advice}"
