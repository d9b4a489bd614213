"""Counters of congestion show where a fabric held traffic back, which is no fault as such.

They tell why a slow NIC was slow, so they are added to its finding. Otherwise they are a note.
"""

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.link_counters import TIMES_ITS_LIKE
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses
from linkgauge.orchestrator.judge.findings import Judgement, followed_by
from linkgauge.orchestrator.model.hosts import nic_list
from linkgauge.orchestrator.store.schema import Row

_MEANINGS = {
    "ib_tx_wait": "its switch gave it no room to send",
    "ib_cnps_handled": "its partners told it to slow down",
    "ib_ecn_marks": "a queue filled on the way to it",
    "net_pauses_received": "its switch paused it",
    "net_pauses_sent": "its host took data too slowly, and it paused its switch",
}
CONGESTION_METRICS = tuple(_MEANINGS)
_LEAST_COUNT = 1000
_GROWTH = pl.col("growth")


def check_congestion(nics: NicClasses, ranges: pl.DataFrame, found: Judgement) -> None:
    """Every loaded fabric has some, so only a NIC with far more than its like is named."""
    used = nics.frame.filter("is_used", pl.col("part_of").is_null()).select("host", "nic", "like")
    counts = nics.of_links(ranges).group_by("host", "nic", "metric").agg(pl.max("growth"))
    counts = counts.join(used, ["host", "nic"]).with_columns(
        usual=_GROWTH.quantile(0.5, "lower").over("like", "metric")
    )
    odd = counts.filter((TIMES_ITS_LIKE * pl.col("usual")).clip(_LEAST_COUNT) <= _GROWTH)
    for own in odd.sort("metric", -_GROWTH, "host", "nic").partition_by("metric"):
        others = [nic for nic in own.to_dicts() if not _add_to_finding(nic, nics, found)]
        if others:
            listed = nic_list((nic["host"], nic["nic"]) for nic in others)
            found.note(f"NIC {listed} met congestion. On the worst, {_evidence(others[0])}.")


def _add_to_finding(nic: Row, nics: NicClasses, found: Judgement) -> bool:
    name = nics.component(nic["host"], nic["nic"]).name
    for place, finding in enumerate(found.findings):
        if finding.symptom in ("slow", "below_rating") and finding.components == (name,):
            found.findings[place] = followed_by(finding, f"Its {_evidence(nic)}.")
            return True
    return False


def _evidence(nic: Row) -> str:
    metric = nic["metric"]
    rise = f"{nic['growth']:,.0f}, against {nic['usual']:,.0f} for its like"
    return f"{metric} rose by {rise}: {_MEANINGS[metric]}"
