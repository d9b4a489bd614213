"""Evidence is split here into groups of rows that may be compared with each other."""

from collections.abc import Iterable, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import LinkEvidence, has_trait
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.results.query import Results

MIN_HOSTS = 3
"""Of only two hosts, either could be the slow one."""

_NEAR_THE_MEDIAN = 0.97
_MIN_REPEATS = 3
_DIP, _LEAST_CHANCE = 0.8, 0.01
"""Where links often dip below this share of their best, one may do so every time by chance."""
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
    rows = _one_for_each_link(rows, traits)
    if rows["is_host_bound"].any():  # These rows may clear their NICs, and accuse none.
        is_short = pl.col("speed") < _NEAR_THE_MEDIAN * pl.col("speed").median().over("group")
        rows = rows.filter(~(pl.col("is_host_bound") & is_short))
    return rows.filter(_IS_INSIDE), rows.filter(~_IS_INSIDE).drop("load")


def _one_for_each_link(rows: pl.DataFrame, traits: Sequence[Traits]) -> pl.DataFrame:
    """Give an op that a test repeats one row, with its middle speed, and say that it `is_repeated`.

    A link meets the same rivals each time, so its repeats must not count as further witnesses.
    """
    if not any(own.is_periodic for own in traits):
        return rows.with_columns(is_repeated=False)
    link = ("group", "src", "dst", "is_retest")
    is_periodic = has_trait(traits, lambda own: own.is_periodic) & ~pl.col("is_retest")
    speed, count = pl.col("speed"), pl.len()
    # Between hosts flows may collide in any step, so it is the upper quartile.
    place = pl.when(_IS_INSIDE.first()).then((count - 1) // 2).otherwise(count - 1 - count // 4)
    factor = pl.when(is_periodic).then(speed.sort().get(place).over(link) / speed).otherwise(1)
    rows = rows.with_columns(
        pl.col("^(speed|gb)$") * factor,
        is_repeated=is_periodic & (count.over(link) >= _MIN_REPEATS),
        has_dipped=speed < _DIP * speed.max().over(link),
        dips_to_seem_slow=(place + 1).over(link),
    )
    by_chance = pl.col("has_dipped").mean().over("group") ** pl.col("dips_to_seem_slow")
    may_be_unlucky = is_periodic & ~_IS_INSIDE & (by_chance * count.over("group") > _LEAST_CHANCE)
    is_doubtful = (pl.col("is_doubtful") & ~pl.col("is_repeated")) | may_be_unlucky
    rows = rows.with_columns(is_doubtful=is_doubtful).drop("has_dipped", "dips_to_seem_slow")
    return rows.filter(~is_periodic | pl.struct(link).is_first_distinct())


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
