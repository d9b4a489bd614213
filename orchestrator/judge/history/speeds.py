"""A run's evidence is reduced to one speed for each thing that another run can measure again.

The frame has these columns:

- `work`, which is equal in all runs for the same op under the same load, and `rail`.
- `sort`, which is `end` for a NIC or GPU between hosts, `link` for an op between two ends, and
  `team` for hosts whose ops depend on each other, as in a collective.
- `host`, `device` and `name`, and the same with `far_` in front, which make two `End`s. An end has
  its NIC as the far one, and a team has all its hosts in `host`, with commas between them.
- `way`, which is `send` or `receive` for one direction of an end.
- `is_only_nic` of its host, and `is_alone`, which says that no other NIC of the host took part.
- `test`, `op`, and the `speed` with its `error`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from linkgauge.orchestrator.judge.check.between.diagnosis import Diagnosis
from linkgauge.orchestrator.judge.check.between.rail import count_nics
from linkgauge.orchestrator.judge.check.comparable import read_comparable_rows
from linkgauge.orchestrator.judge.check.evidence import (
    IS_UNDISTURBED,
    MISLEADING_FLAGS,
    has_flag,
    has_trait,
    is_independent_link,
    with_retests,
)
from linkgauge.orchestrator.judge.check.routed.diagnosis import diagnose
from linkgauge.orchestrator.judge.check.routed.links import links_of
from linkgauge.orchestrator.judge.compare.ops import settings_of
from linkgauge.orchestrator.judge.noise import SPREAD, error_of_median
from linkgauge.orchestrator.judge.routes import Mask
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.text import plain
from linkgauge.orchestrator.results.metrics import SPEED
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_RETEST, DeviceIndex, Results

NEAR, FAR = ("host", "device", "name"), ("far_host", "far_device", "far_name")
IDENTITY = ("work", "sort", "host", "name", "far_host", "far_name", "way")
"""Speeds of different runs are of the same thing if they agree in these columns."""
SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("work", "sort", *NEAR, *FAR, "way", "test", "op"), pl.String()),
        **dict.fromkeys(("is_only_nic", "is_alone"), pl.Boolean()),
        "rail": pl.Int16(),
        **dict.fromkeys(("speed", "error"), pl.Float32()),
    }
)

_CHANCE_TO_BELIEVE = 0.01
_RETESTS_TO_BELIEVE = 2


def speeds_of(results: Results) -> pl.DataFrame:
    """Where several tests measure the same, the best counts, since nothing raises a speed."""
    frames = [pl.DataFrame(schema=SCHEMA)]
    if "ok" in results.statuses:
        frames += [*_of_links_and_ends(results), _of_teams(results)]
    speeds = pl.concat(frames, how="diagonal_relaxed").cast(SCHEMA)
    speeds = speeds.filter(pl.col("speed").is_finite(), pl.col("speed") > 0)
    # Repeats of one op often differ by more than the iterations of each.
    repeats = pl.when(sort="link").then(pl.col("speed").log().std().over(*IDENTITY, "test"))
    speeds = speeds.with_columns(error=pl.max_horizontal("error", repeats))
    best = speeds.filter(pl.col("speed").rank("ordinal", descending=True).over(IDENTITY) == 1)
    names = {str(test.index): plain(test.title) for test in results.tests}
    return best.with_columns(pl.col("test").replace(names), pl.col("error").fill_null(0))


def _work(results: Results) -> pl.Expr:
    """Describe a row's op in words, since the hashes of Polars differ between its releases."""
    tests = results.tests
    settings = {test.index: settings_of(test) for test in tests}
    searches = has_trait([t.traits for t in tests], lambda own: own.searches_blocks, "test_index")
    parts = (
        *map(pl.col, ("work", "path", "executor", "threads")),
        pl.when(~searches).then("blocks"),
        pl.col("test_index").replace_strict(settings, return_dtype=pl.String),
    )
    return pl.concat_str((part.cast(pl.String).fill_null("") for part in parts), separator="|")


def _of_links_and_ends(results: Results) -> Iterator[pl.DataFrame]:
    devices, work = results.device_index, _work(results)
    inside, between = read_comparable_rows(results, [work.hash().alias("work")])
    known = results.query(lambda rows: rows.select(text=work).unique()).unique()
    works = dict(known.select(pl.col("text").hash().alias("work"), "text").iter_rows())
    links = links_of(results.switch_graph, devices)
    for own in between.partition_by("test"):
        if rails := diagnose(own, devices, links).rails:
            yield from _of_ends(rails, works, devices)
        else:  # Two hosts cannot be told apart, but the link between them has a past.
            yield _of_links(own, works, devices)
    if len(inside):
        yield _of_links(inside, works, devices)


def _of_ends(
    rails: Sequence[Diagnosis], works: dict[int, str], devices: DeviceIndex
) -> Iterator[pl.DataFrame]:
    """An end has the speed of its capacity, in each direction and as the mean of both."""
    present, tested = count_nics((each.rail for each in rails), devices)
    beside = len({each.rail.number for each in rails})
    for diagnosis in (each for each in rails if not each.capacities.is_too_noisy):
        rail, found = diagnosis.rail, diagnosis.capacities
        work, test, op = rail.rows.select("work", "test", "op").row(0)
        ends = pl.DataFrame(
            [
                (*end, *(nic or End("", "", "")), present[end.host] <= 1, tested[end.host] == 1)
                for end, nic in zip(rail.ends, rail.nics, strict=True)
            ],
            [*NEAR, *FAR, "is_only_nic", "is_alone"],
            orient="row",
        ).with_columns(
            work=pl.lit(f"{works[work]}|{beside}|{rail.is_over_nvlink}"),
            sort=pl.lit("end"),
            rail=rail.number,
            test=test,
            op=pl.lit(op),
        )
        speed = np.where(_is_believed(diagnosis), found.speed, np.nan)
        error = found.noise / np.sqrt(found.support.clip(1))
        both = np.hypot(*error) / (2**0.5 if rail.is_two_way else 2)
        yield ends.with_columns(speed=np.sqrt(speed.prod(axis=0)), error=both)
        for side, way in enumerate(() if rail.is_two_way else ("send", "receive")):
            yield ends.with_columns(way=pl.lit(way), speed=speed[side], error=error[side])


def _is_believed(diagnosis: Diagnosis) -> Mask:
    """A low speed is an end's own only if good partners and a free route bear it out."""
    is_believed, named = diagnosis.capacities.is_cleared.copy(), set(diagnosis.named)
    for each in (each for each in diagnosis.suspects if not each.is_group):
        is_likely = each.retests >= _RETESTS_TO_BELIEVE or each.chance <= _CHANCE_TO_BELIEVE
        if each in named or (is_likely and diagnosis.is_borne_out(each)):
            is_believed[each.directions, each.ends[0]] = True
    return is_believed


def _of_links(rows: pl.DataFrame, works: dict[int, str], devices: DeviceIndex) -> pl.DataFrame:
    """An op is the same only with as many others beside it, and a retest runs alone."""
    rows = with_retests(rows).filter(~pl.col("is_retest"))
    if "is_for_cables" in rows:
        rows = rows.filter(~pl.col("is_for_cables"))
    beside = [pl.len().over("step", end) for end in ("src_host", "src", "dst")]
    is_gpu = pl.lit(pl.Series([end.is_gpu for end in devices.ends]))
    work = pl.concat_str(
        pl.col("work").replace_strict(works, return_dtype=pl.String),
        *(is_gpu.gather(pl.col(end)) for end in ("src", "dst")),
        pl.col("src") == pl.col("dst"),
        pl.col("executed_by").fill_null(-1),
        *beside,
        separator="|",
    )
    ends = pl.DataFrame(devices.ends, NEAR, orient="row")
    figures = rows.select(
        "test",
        "error",
        work=work,
        sort=pl.lit("link"),
        op=pl.col("op").cast(pl.String),
        speed=pl.max_horizontal("speed", pl.when(beside[0] == 1).then("retest")),
    )
    far = ends[rows["dst"]].rename(dict(zip(NEAR, FAR, strict=True)))
    return figures.hstack(ends[rows["src"]]).hstack(far)


def _of_teams(results: Results) -> pl.DataFrame:
    """Ops that depend on each other count together, by their median."""
    traits = [test.traits for test in results.tests]
    runs_on_pairs = has_trait(traits, lambda own: own.in_rounds, "test_index")
    is_coupled = IS_BETWEEN_HOSTS & ~is_independent_link(traits)
    is_team = pl.when(pl.col("op") == "collective").then(~runs_on_pairs).otherwise(is_coupled)
    hosts = pl.col("src_host").append(pl.col("dst_host")).drop_nulls().unique().sort()

    def teams(rows: pl.LazyFrame) -> pl.LazyFrame:
        return (
            rows.filter(is_team, IS_UNDISTURBED, ~IS_RETEST, ~has_flag(*MISLEADING_FLAGS))
            .with_columns(SPEED, work=_work(results), test="test_index")
            .drop_nulls("speed")
            .group_by("test", "step_index", "team", "work", "op", maintain_order=True)
            .agg(
                pl.median("speed"),
                error=error_of_median(SPREAD, pl.col("iterations")).median(),
                host=hosts.str.join(","),
            )
        )

    found = results.query(teams).group_by("test", "work", "op", "host", maintain_order=True)
    return found.agg(pl.median("speed", "error")).with_columns(sort=pl.lit("team"))
