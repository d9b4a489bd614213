"""The rows' own columns say whether any iterations are worth reading, and those are then judged."""

import polars as pl

from linkgauge.orchestrator.judge.check.in_time.ops import IS_TIMED
from linkgauge.orchestrator.judge.check.in_time.stalls import HAS_STALL, check_stalls
from linkgauge.orchestrator.judge.check.in_time.tails import check_tails
from linkgauge.orchestrator.judge.check.in_time.windows import MAY_HAVE_STRETCH, check_windows
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.results.iterations import STALL_S
from linkgauge.orchestrator.results.query import Results


def check_in_time(results: Results, found: Judgement) -> None:
    check_tails(results, found)
    length_ns = (pl.col("end_ns") - pl.col("start_ns")).alias("length_ns")
    spans = results.select(pl.min("start_ns"), length_ns.max())
    origin_ns, longest_ns = spans.select(pl.min("start_ns"), pl.max("length_ns")).row(0)
    is_periodic = any(test.traits.is_periodic for test in results.tests)
    if (longest_ns or 0) < STALL_S * 1e9 and not is_periodic:
        return  # This is the usual case, and the quickest to tell.
    uneven = results.query(
        lambda rows: (
            rows.filter(HAS_STALL | MAY_HAVE_STRETCH, IS_TIMED)
            .group_by("step_index")
            .agg(has_stall=HAS_STALL.any(), may_have_stretch=MAY_HAVE_STRETCH.any())
        )
    )
    if uneven["has_stall"].any():
        check_stalls(results, origin_ns, found)
    steps = uneven.filter("may_have_stretch")["step_index"].to_list()
    check_windows(results, steps, origin_ns, found)
