"""A GPU that has run out of spare rows of memory, or waits to use one, becomes a finding here."""

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding, Judgement, blaming
from linkgauge.orchestrator.model.component import GpuComponent
from linkgauge.orchestrator.results.query import Results

_STATES = {
    "row_remap_failed": "could not replace a faulty row of its memory, and needs repair",
    "row_remap_pending": "has a faulty row of memory that only a reset of the GPU will replace",
}


def check_remapped_rows(results: Results, found: Judgement) -> None:
    """These states need no baseline, since they last until somebody acts."""
    if not {"ecc", "all"} & set(results.counter_groups):
        return
    is_set = pl.col("metric").is_in(list(_STATES)) & (pl.col("value") == 1)
    keys, devices = ("host", "device", "metric"), results.device_index
    states = results.query(lambda samples: samples.filter(is_set).select(keys).unique(), "counters")
    gravest = states.join(devices.frame, keys[:2]).group_by("number").agg(pl.min("metric"))
    for number, metric in gravest.sort("number").iter_rows():
        gpu = GpuComponent(devices.ends[number])
        message = f"{gpu} {_STATES[metric]}."
        found.findings.append(Finding(symptom="errors", message=message, **blaming(gpu)))
