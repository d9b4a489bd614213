"""An error counter that gives no value has not shown that there are no errors."""

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.link_counters import GPU_ERRORS, OUTAGES
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses
from linkgauge.orchestrator.judge.findings import Judgement, Note, some_of
from linkgauge.orchestrator.model.hosts import in_order
from linkgauge.orchestrator.results.counters.samples import IS_TIMED, KNOWN_VALUE
from linkgauge.orchestrator.results.query import Results

_METRICS = (*GPU_ERRORS, *OUTAGES, "net_errors", "ib_errors")
_SERIES = ("host", "device", "metric", "link")
_LONGEST_GAP_NS = 2_000_000_000
"""A read that was slow, or that met a reset, also gives a null. The next one has what it missed."""


def note_unread_counters(results: Results, nics: NicClasses, found: Judgement) -> None:
    """Leave in doubt each NIC in use and each GPU whose counter was null to the end of the run."""
    unread = _unread_series(results)
    if unread.is_empty():
        return
    used = nics.frame.filter("is_used").select("host", "nic")
    of_nics = nics.of_links(unread).join(used, ["host", "nic"], "semi")
    gpus = results.device_index.frame.select("host", "device", "local_name")
    # A GPU that never gave a value is of a model that lacks the counter.
    of_gpus = unread.drop_nulls("known_ns").join(gpus, ["host", "device"])
    owners = pl.concat(
        own.select("metric", name=pl.format("{}:{}", "host", part))
        for own, part in ((of_nics, "nic"), (of_gpus, "local_name"))
    )
    if owners.is_empty():
        return
    metrics, names = in_order(owners["metric"]), in_order(owners["name"])
    message = f"{some_of(metrics)} could not be read on {some_of(names)}, so errors may go unseen."
    if "ib_errors" in metrics:
        message += " An InfiniBand counter stops when it is full; reset it with perfquery -R."
    found.notes.append(Note(message, code="in_doubt", doubted=tuple(names)))


def _unread_series(results: Results) -> pl.DataFrame:
    """Return the series that end in nulls, each with the time of its last value in `known_ns`."""
    time_ns, known_ns = pl.col("time_ns"), pl.col("known_ns")

    def ends(samples: pl.LazyFrame) -> pl.LazyFrame:
        own = samples.filter(pl.col("metric").is_in(_METRICS), IS_TIMED).group_by(_SERIES)
        return own.agg(
            time_ns.max(), known_ns=pl.when(KNOWN_VALUE.is_not_null()).then(time_ns).max()
        )

    series = results.query(ends, "counters").group_by(_SERIES).max()
    return series.filter(known_ns.is_null() | (time_ns - known_ns >= _LONGEST_GAP_NS))
