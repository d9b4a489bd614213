"""A component inside a host that is slower than its like becomes a finding here."""

from collections.abc import Callable

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import DEFICIT, metric_in
from linkgauge.orchestrator.judge.check.inside.baselines import PeerGroup
from linkgauge.orchestrator.judge.check.inside.suspects import (
    LINK,
    SlowComponent,
    find_suspects,
    gpus_at_ends,
    lone_links,
)
from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    Note,
    blaming,
    gpu_list,
    messages,
)
from linkgauge.orchestrator.model.component import LinkComponent
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import DeviceIndex

_GAP_WORTH_A_NOTE = 1 / 6
_NOISE_WORTH_A_NOTE = 1.5
"""A note warns of noise once it has widened the tolerance by this factor."""

_RETEST_DEFICIT = 1 - pl.col("retest") / pl.col("expected")


def check_slowness(title: str, group: PeerGroup, devices: DeviceIndex, found: Judgement) -> None:
    scatter = f"like measurements scatter by {group.noise:.0%}"
    if group.is_too_noisy:
        found.note(f"{title}: too noisy to tell: {scatter}.", "in_doubt")
        return
    found.compared += len(group.rows)
    found.tested |= _tested_gpus(group, devices)
    if group.tolerance > _NOISE_WORTH_A_NOTE * group.min_tolerance:
        found.note(
            f"{title}: {scatter}, which hides any slowdown under {group.tolerance:.0%}. "
            "More iterations or a larger size help."
        )
    suspects, left = find_suspects(group, devices)
    recovered, earlier = [], len(found.findings)
    for suspect in suspects:
        if _has_recovered(suspect, group):
            recovered.append(suspect)
        else:
            found.findings.append(_finding(title, suspect, group))
    if len(left):
        recovered += _judge_lone_links(title, left, group, devices, found)
    if recovered:
        names = "; ".join(str(suspect.component) for suspect in recovered[:3])
        others = f" and {len(recovered) - 3} more" if recovered[3:] else ""
        found.note(f"{title}: slow once, but normal when retested: {names}{others}.")
    elif len(found.findings) == earlier:
        _note_unequal_links(title, group, devices, found)


def _tested_gpus(group: PeerGroup, devices: DeviceIndex) -> set[str]:
    """A GPU is not tested by a class of which all links are its own."""
    rows = group.rows.select("class", "src", "dst", count=pl.len().over("class")).with_row_index()
    ends = rows.unpivot(["src", "dst"], index=["index", "class", "count"], value_name="end")
    has_others = pl.n_unique("index").over("class", "end") < pl.col("count")
    return gpus_at_ends(ends.filter(has_others).select(src="end", dst="end"), devices)


def _note_unequal_links(
    title: str, group: PeerGroup, devices: DeviceIndex, found: Judgement
) -> None:
    """Point out the links that are well below their like, though not enough to be called faulty."""
    below_top = 1 - pl.col("speed") / pl.col("top")
    least = max(_GAP_WORTH_A_NOTE, group.lone_tolerance(was_retested=True))
    rows = group.rows.filter(below_top > least, ~pl.col("is_doubtful"))
    if rows.is_empty():
        return
    rows, metric = rows.sort(below_top, descending=True, maintain_order=True), metric_in(rows)
    slowest = next(lone_links(rows.head(1), devices)).component
    speed, top = map(metric.speed, rows.select("speed", "top").row(0))

    def sentence(write: Callable[[float], str]) -> str:
        return (
            f"{title}: {len(rows):,} of {counted(len(group.rows), 'measurement')} fell short of "
            f"their like, down to {write(speed)} against {write(top)} for {slowest}. That may be "
            "by design, so it is no finding."
        )

    found.notes.append(Note(**messages(sentence, metric)))


def _judge_lone_links(
    title: str, left: pl.DataFrame, group: PeerGroup, devices: DeviceIndex, found: Judgement
) -> list[SlowComponent]:
    """Add a finding for each link that is slow beyond doubt, and return those that recovered."""
    was_retested = pl.col("retest").is_not_null()
    is_convicted = (
        pl.when(was_retested)
        .then(pl.min_horizontal(DEFICIT, _RETEST_DEFICIT) > group.lone_tolerance(True))
        .when("is_repeated")
        .then(DEFICIT.gt(group.lone_tolerance(True)))
        .otherwise(~pl.col("is_doubtful") & DEFICIT.gt(group.lone_tolerance(False)))
    )
    convicted = lone_links(left.filter(is_convicted), devices)
    found.findings += (_finding(title, link, group) for link in convicted)
    is_open = ~was_retested & ~is_convicted & DEFICIT.gt(group.lone_tolerance(False))
    _note_doubts(title, left.filter(is_open), devices, found)
    others = left.filter((was_retested.any() & ~is_convicted.any()).over(LINK))
    return [link for link in lone_links(others, devices) if _has_recovered(link, group)]


def _note_doubts(title: str, rows: pl.DataFrame, devices: DeviceIndex, found: Judgement) -> None:
    """A GPU that is slow in a measurement too unsteady to convict it is not cleared either."""
    if gpus := in_order(gpus_at_ends(rows, devices)):
        message = (
            f"{title}: {gpu_list(gpus)} fell up to {rows.select(DEFICIT.max()).item():.0%} short "
            "of their like, in measurements that were unstable or did not overlap."
        )
        found.notes.append(Note(message, code="in_doubt", doubted=tuple(gpus)))


def _has_recovered(suspect: SlowComponent, group: PeerGroup) -> bool:
    deficit = suspect.rows.select(_RETEST_DEFICIT.median()).item()
    return deficit is not None and deficit <= group.tolerance


def _finding(title: str, suspect: SlowComponent, group: PeerGroup) -> Finding:
    component, rows, metric = suspect.component, suspect.rows, metric_in(group.rows)
    middle = rows.sort(DEFICIT, maintain_order=True).row(len(rows) // 2, named=True)
    measured, expected = metric.speed(middle["speed"]), metric.speed(middle["expected"])
    details = f"({measured / expected - 1:+.0%})"
    if not isinstance(component, LinkComponent):
        details += f", in {len(rows):,} of {counted(suspect.out_of, 'measurement')}"
    if rows["retest"].count():
        details += "; still slow when retested alone"

    def sentence(write: Callable[[float], str]) -> str:
        rates = f"{write(measured)} against {write(expected)} expected"
        return f"{title}: {component} is slow: {rates} {details}."

    return Finding(
        symptom="slow",
        test=title,
        measured=measured,
        expected=expected,
        unit=metric.unit,
        **blaming(component),
        **messages(sentence, metric),
    )
