"""The speeds of many runs are lined up here: a row for each thing, and a column for each run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from linkgauge.orchestrator.judge.check.comparable import MIN_HOSTS
from linkgauge.orchestrator.judge.history.speeds import IDENTITY
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.judge.routes import Mask
from linkgauge.orchestrator.results.metrics import Metric, metric_of

Logs = NDArray[np.float32]
"""These are logarithms of speeds, with NaN for what was not measured."""
_Column = tuple[int, NDArray[np.int32], Logs, Logs]
"""A run has its number, and the rows, logarithms and errors of what it measured."""

_SHARE_BELOW_THE_FLEET = 0.7
"""The fleet goes with its faster members, so that it stays put when half of them slow down."""
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Tracks:
    """A thing is an end, a link or a team. These did the same work, and each has a track."""

    things: pl.DataFrame
    """Each track has its line of the speeds of the last run that measured it."""
    runs: Sequence[Summary]
    logs: Logs
    """Each track is a row here and in `errors`, and each of the `runs` is a column."""
    errors: Logs

    @property
    def metric(self) -> Metric:
        return metric_of(self.things["op"][0])

    @property
    def sort(self) -> str:
        return str(self.things["sort"][0])

    @cached_property
    def fleet(self) -> Logs:
        """Each run lies this far from the others for all hosts alike. A run of few has NaN."""
        hosts = self.things["host"].rank("dense").to_numpy()
        counts = np.array([np.unique(hosts[~np.isnan(own)]).size for own in self.logs.T])
        # A run of only the suspects says nothing of the fleet.
        is_told = counts >= max(MIN_HOSTS, np.median(counts) / 2)
        fleet = np.where(is_told, 0, np.nan).astype(np.float32)
        for _ in range(_ROUNDS if is_told.any() else 0):
            usual = quantiles(self.logs - fleet, 0.5)
            fleet = quantiles(self.logs.T - usual, _SHARE_BELOW_THE_FLEET)
            fleet[~is_told] = np.nan
        return fleet

    @property
    def is_accused(self) -> Mask:
        """In the last run, `check` found these tracks slow by comparing them with their class."""
        slow = (
            each for each in self.runs[-1].findings if each.symptom == "slow" and each.bad_hosts
        )
        names = [name for finding in slow for name in finding.components]
        is_named = pl.col("host").is_in(names) | pl.format("{}:{}", "host", "name").is_in(names)
        return self.things.select(is_named & (pl.col("sort") == "end")).to_series().to_numpy()

    @cached_property
    def own(self) -> Logs:
        """These are the logarithms without what the whole fleet did."""
        fleet = pl.Series(self.fleet).fill_nan(None).forward_fill().backward_fill().fill_null(0)
        return np.asarray(self.logs - fleet.to_numpy())


def quantiles(values: Logs, share: float) -> Logs:
    """Return a quantile of each row's known values, far sooner than NumPy's `nanquantile`."""
    places = share * (np.count_nonzero(~np.isnan(values), axis=1) - 1).clip(0)
    ordered, rows = np.sort(values), np.arange(len(values))
    low, high = (ordered[rows, near(places).astype(int)] for near in (np.floor, np.ceil))
    return np.asarray((low + high) / 2)


def tracks_of(runs: Sequence[Summary]) -> Iterator[Tracks]:
    """Runs of too few hosts for a fleet are kept apart by host, since there may be very many."""
    things, figures = pl.DataFrame(), list[_Column]()
    for number in reversed(range(len(runs))):
        speeds = runs[number].speeds
        keys = speeds.with_columns(key=pl.struct(IDENTITY).hash())
        new = keys.join(things, "key", "anti", maintain_order="left") if len(things) else keys
        if len(new):
            is_fleet = pl.col("host").n_unique().over("work") >= MIN_HOSTS
            apart = keys.select("key", apart=pl.when(~is_fleet).then("host"))
            new = new.join(apart, "key", maintain_order="left").with_row_index("track", len(things))
            things = pl.concat([things, new], rechunk=True) if len(things) else new
        if len(keys):
            numbered = keys.select("key", "speed", "error").join(things["key", "track"], "key")
            tracks, speed, error = (numbered[c].to_numpy() for c in ("track", "speed", "error"))
            figures.append((number, tracks, np.log(speed), error))
    if not figures:
        return
    groups = things.partition_by("work", "sort", "rail", "apart")
    group_of, row_of = np.empty((2, len(things)), np.int32)
    for number, group in enumerate(groups):
        group_of[group["track"]], row_of[group["track"]] = number, np.arange(len(group))
    pieces: list[list[_Column]] = [[] for _ in groups]
    while figures:
        run, tracks, logs, errors = figures.pop()
        order = group_of[tracks].argsort()
        for own in np.split(order, np.flatnonzero(np.diff(group_of[tracks[order]])) + 1):
            piece = run, row_of[tracks[own]], logs[own], errors[own]
            pieces[group_of[tracks[own[0]]]].append(piece)
    for group, columns in zip(groups, pieces, strict=True):
        matrices = np.full((2, len(group), len(columns)), np.nan, np.float32)
        for column, (_, rows, *values) in enumerate(columns):
            matrices[:, rows, column] = values
        own_runs = [runs[run] for run, *_ in columns]
        columns.clear()
        yield Tracks(group, own_runs, *matrices)
