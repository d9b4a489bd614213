"""Evidence is split here into groups of rows that may be compared with each other."""

from collections.abc import Iterable, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import LinkEvidence, has_trait
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.results.query import Results

MIN_HOSTS = 3
"""Of only two hosts, either could be the slow one."""

_NEAR_THE_MEDIAN = 0.97
_IS_INSIDE = pl.col("src_host") == pl.col("dst_host")


def read_comparable_rows(
    results: Results, kept: Sequence[pl.Expr] = ()
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `comparable_rows` of a whole run, which also get the columns in `kept`."""
    traits = [test.traits for test in results.tests]
    evidence = LinkEvidence(results.device_index, traits, results.switch_graph)
    parts = results.parts(lambda rows: evidence.query(rows, kept))
    return comparable_rows(map(evidence.finished, parts), traits)


def comparable_rows(
    evidence: Iterable[pl.DataFrame], traits: Sequence[Traits]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows inside hosts and those between hosts, each with the number of its `group`.

    The evidence may come in parts, each of whole steps.
    """
    numbers: dict[int, int] = {}
    rows = pl.concat(_comparable(part, traits, numbers) for part in evidence)
    if rows["is_host_bound"].any():  # These rows may clear their NICs, and accuse none.
        is_short = pl.col("speed") < _NEAR_THE_MEDIAN * pl.col("speed").median().over("group")
        rows = rows.filter(~(pl.col("is_host_bound") & is_short))
    return rows.filter(_IS_INSIDE), rows.filter(~_IS_INSIDE).drop("load")


def _comparable(
    rows: pl.DataFrame, traits: Sequence[Traits], numbers: dict[int, int]
) -> pl.DataFrame:
    """Keep the rows that can be compared, and number their `group` by what is `alike`.

    `load` becomes equal for hosts that ran the same ops inside themselves in a step.
    """
    if any(own.random_rivals for own in traits):
        # Which of several chance rivals wins a link differs from one healthy host to the next.
        ran_alone = pl.len().over("step", "src_host") == 1
        rows = rows.filter(ran_alone | ~has_trait(traits, lambda own: own.random_rivals))
    if rows["load"].count():
        host = ("step", "src_host", _IS_INSIDE)
        in_order = pl.struct("load", pl.int_range(pl.len()).over(host).alias("place")).hash()
        rows = rows.with_columns(load=in_order).with_columns(
            pl.col("load").bitwise_xor().over(host)
        )
    rows = rows.filter("is_comparable")
    alike = rows["alike"].unique(maintain_order=True)
    own = [numbers.setdefault(key, len(numbers)) for key in alike]
    groups = pl.DataFrame([alike, pl.Series("group", own, pl.UInt32)])
    return rows.join(groups, on="alike", maintain_order="left").drop("alike")
