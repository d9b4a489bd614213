"""A collective that ran again without what is at fault shows what leaving that out gains."""

from collections.abc import Callable
from functools import partial

import polars as pl

from linkgauge.orchestrator.judge.findings import Judgement, Note, messages
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import format_seconds
from linkgauge.orchestrator.results.metrics import BANDWIDTH
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.schema import Row

_IS_RERUN = pl.col("condition").eq_missing("without_faulty")
_COLUMNS = ("test_index", "src_host", "src_device", "seconds", "bus_gb_per_s")


def note_gains(results: Results, found: Judgement) -> None:
    tests = [test for test in results.tests if test.traits.layout == "collective"]
    if not tests or (reruns := results.count("test_index", where=_IS_RERUN)).is_empty():
        return
    where = pl.col("test_index").is_in(reruns["test_index"].to_list())
    where &= _IS_RERUN | pl.col("condition").is_null()
    rows = results.select(*_COLUMNS, _IS_RERUN.alias("is_rerun"), where=where)
    for (index,), own in rows.partition_by("test_index", as_dict=True).items():
        before, after = own.filter(~pl.col("is_rerun")), own.filter("is_rerun")
        if before.is_empty():  # The file that held those rows is lost.
            continue
        gone = before.join(after, on="src_device", how="anti")
        is_whole = set(gone["src_host"]).isdisjoint(after["src_host"])
        names = host_list(gone["src_host"]) if is_whole else ", ".join(gone["src_device"])
        lead = f"{results.tests[index].title}: without {names}"
        sentence = partial(_sentence, lead, _slowest(before), _slowest(after))
        on_network = own["src_host"].n_unique() > 1
        found.notes.append(Note(**messages(sentence, BANDWIDTH, on_network)))


def _slowest(rows: pl.DataFrame) -> Row | None:
    """A collective has a figure only if all of its participants have."""
    if rows["bus_gb_per_s"].has_nulls():
        return None
    return rows.sort("seconds").row(-1, named=True)


def _sentence(
    lead: str, before: Row | None, after: Row | None, write: Callable[[float], str]
) -> str:
    if not after:
        return f"{lead}, the collective does not finish."
    rate, seconds = write(after["bus_gb_per_s"]), format_seconds(after["seconds"])
    if not before:
        return f"{lead}, the collective finishes, in {seconds} and at a bus bandwidth of {rate}."
    return (
        f"{lead}, the collective takes {seconds} in place of {format_seconds(before['seconds'])}. "
        f"Its bus bandwidth is {rate} in place of {write(before['bus_gb_per_s'])}, which is "
        f"{after['bus_gb_per_s'] / before['bus_gb_per_s']:.2f} times as much."
    )
