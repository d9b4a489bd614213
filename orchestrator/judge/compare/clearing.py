"""A slow measurement between hosts only accuses its route, and a fast one clears it.

Flows collide on shared links by chance, so two runs of a healthy fabric have different slow ops.
A change stands if an end or a link has lost capacity, if nothing shows that the fabric is erratic,
or if far more ops changed that way than the other.
"""

from statistics import NormalDist

import polars as pl

from linkgauge.orchestrator.judge.compare.capacities import ENDS, Losses, join_ends, speed_of
from linkgauge.orchestrator.judge.compare.significance import FALSE_ALARMS

_DEVIATIONS_OF_A_MARGIN = 6
"""Where too few ends show their scatter, so many times an op's own noise takes its place."""
_FAR_MORE = 2
"""The changes in one direction must add up to so many times those in the other."""


def with_clearing(
    pairs: pl.DataFrame, lost: Losses, gained: Losses, tolerance: float
) -> pl.DataFrame:
    """Correct `has_changed` for ops in rounds, and add `is_cleared` for large changes by chance."""
    pairs, least = pairs.with_columns(is_cleared=False), 1 - tolerance
    is_moved = pl.col("is_beyond") & pl.col("round").is_not_null()
    moved = pairs.lazy().with_row_index("position").filter(is_moved)
    moved = moved.with_columns(old=speed_of("old"), new=speed_of("new"))
    worse = moved.filter("is_worse").rename({"old": "faster", "new": "slower"})
    better = moved.filter(~pl.col("is_worse")).rename({"old": "slower", "new": "faster"})
    changes = pl.concat(
        [_with_evidence(worse, lost, gained, least), _with_evidence(better, gained, lost, least)]
    ).sort("position")
    if changes.is_empty():
        return pairs
    stands = _stands(changes, pairs["family"].n_unique(), pairs["src_host"].n_unique())
    return pairs.with_columns(
        pairs["has_changed"].clone().scatter(changes["position"], stands),
        pairs["is_cleared"].clone().scatter(changes["position"], changes["is_large"] & ~stands),
    )


def _with_evidence(
    moved: pl.LazyFrame, losses: Losses, of_faster: Losses, least: float
) -> pl.DataFrame:
    """Say what both runs show about ops that are `slower` in the run that has these losses."""
    for side in ENDS:
        moved = join_ends(moved, losses.ends, side, "kept", "is_proven")
    moved = (
        moved.join(losses.retested.lazy(), on=["kind", *ENDS], how="left")
        .join(of_faster.retested.lazy(), on=["kind", *ENDS], how="left", suffix="_faster")
        .join(losses.margins.lazy(), on="kind", how="left")
    )
    of_link = pl.max_horizontal("slower", "retest") / pl.max_horizontal("faster", "retest_faster")
    kept = pl.min_horizontal(pl.when("is_conclusive").then(of_link), *(f"{s}_kept" for s in ENDS))
    margin = pl.max_horizontal("margin", _DEVIATIONS_OF_A_MARGIN * pl.col("noise"))
    is_confirmed, size = (kept < least).fill_null(False), pl.col("ratio").log().abs()
    proofs = [is_confirmed & (-kept.log() > margin), *(f"{side}_is_proven" for side in ENDS)]
    return moved.select(
        *("position", "family", "src_host", "dst_host", "round", "is_same_round"),
        *("has_changed", "is_worse"),
        size=size.cast(pl.Float32),
        # Many collisions pass for wide noise, and then no op counts as changed by itself.
        is_large=pl.col("has_changed") | (size > 2 * margin),
        is_confirmed=is_confirmed,
        is_proven=pl.any_horizontal(proofs).fill_null(False),
        is_of_an_end=pl.any_horizontal(pl.col(ENDS).is_null()),
        is_refuted=pl.col("retest").is_not_null() & (of_link >= least),
    ).collect()


def _stands(changes: pl.DataFrame, families: int, hosts: int) -> pl.Series:
    is_open, is_worse = ~pl.col("is_confirmed"), pl.col("is_worse")

    def some(condition: pl.Expr) -> pl.Expr:
        return (is_open & pl.col("is_large") & condition).any().over("family")

    is_erratic = some(pl.col("is_refuted")) | (some(is_worse) & some(~is_worse))
    is_erratic |= pl.col("is_of_an_end")  # It had another partner, on another route.
    holds = pl.col("is_proven") | (pl.col("has_changed") & (~is_open | ~is_erratic))
    # Other rounds put other loads on shared links, so only like rounds can be set side by side.
    like, sides = changes.filter(is_open, "is_large", "is_same_round"), ("src_host", "dst_host")
    leans = _is_among(changes, _leaning(like, ["family"], families))
    of_hosts = pl.concat(like.select("family", "round", "is_worse", "size", host=s) for s in sides)
    leaning_hosts = _leaning(of_hosts, ["family", "host"], families * hosts)
    for side in sides:
        leans |= _is_among(changes, leaning_hosts.rename({"host": side}))
    return changes.select(holds).to_series() | (changes["is_large"] & leans)


def _is_among(changes: pl.DataFrame, groups: pl.DataFrame) -> pl.Series:
    keys = groups.columns
    found = changes.select(keys).join(
        groups.with_columns(found=True), on=keys, how="left", maintain_order="left"
    )
    return found["found"].is_not_null()


def _leaning(changes: pl.DataFrame, keys: list[str], tries: int) -> pl.DataFrame:
    """Return the groups whose changes lean far to one side, and which side that `is_worse`.

    The ops of a round share links and so change together. By chance, a whole round is as likely
    to get better as to get worse.
    """
    size, net = pl.col("size"), pl.col("net")
    signed = pl.when("is_worse").then(size).otherwise(-size)
    rounds = changes.group_by(*keys, "round").agg(size.sum(), net=signed.sum())
    critical = -NormalDist().inv_cdf(FALSE_ALARMS / 2 / tries)
    is_beyond_chance = net.sum().abs() > critical * (net**2).sum().sqrt()
    is_far = net.sum().abs() >= size.sum() * (_FAR_MORE - 1) / (_FAR_MORE + 1)
    groups = rounds.group_by(keys).agg(is_worse=net.sum() > 0, leans=is_beyond_chance & is_far)
    return groups.filter("leans").drop("leans")
