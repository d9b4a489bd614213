"""The links of each GPU are held to `expect.by_model`, or else to what they should carry."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import DEFICIT, IS_UNDISTURBED, has_flag
from linkgauge.orchestrator.judge.check.inside.baselines import PeerGroup
from linkgauge.orchestrator.judge.check.inside.classes import wirings_of
from linkgauge.orchestrator.judge.check.inside.suspects import (
    find_suspects,
    gpus_at_ends,
    lone_links,
)
from linkgauge.orchestrator.judge.check.limits.sides import (
    ROWS_OF_SIDE,
    add_unapplied,
    limit_of,
    params_of,
)
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about, is_most_hosts, messages
from linkgauge.orchestrator.model.cluster import is_model
from linkgauge.orchestrator.model.component import Component, GpuComponent
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.link_limits import (
    BOTH_WAYS,
    MIN_SIZE_BYTES,
    ONE_WAY,
    PEER,
    Capacity,
    Flow,
    Wiring,
    host_capacity,
    peer_capacities,
)
from linkgauge.orchestrator.model.units import counted, format_size
from linkgauge.orchestrator.results.metrics import BANDWIDTH, speed_by
from linkgauge.orchestrator.results.query import (
    IS_BETWEEN_HOSTS,
    DeviceIndex,
    RecordedTest,
    Results,
    of_tests,
)
from linkgauge.workers.protocol.ops import TRANSPORTS

_DOUBTS = {
    "the two directions did not run together": "is_apart",
    "one GPU stood for several": "is_shared",
}
"""Where one of these columns is true, no limit applies."""
_BELOW_CAPACITY = {
    "the GPU was listed twice": has_flag("shared_gpu"),
    "the buffers fit in a cache": has_flag("fits_in_cache"),
    f"the size is under {format_size(MIN_SIZE_BYTES)}": pl.col("size_bytes") < MIN_SIZE_BYTES,
    "no kernel of linkgauge's moved the bytes": (pl.col("executor") != "kernel")
    | pl.col("path").is_in(TRANSPORTS),
    "the memory is managed or unpinned": pl.any_horizontal(
        pl.col("src_memory", "dst_memory").is_in(["managed", "unpinned"])
    ),
    "the host memory is on a NUMA node far from the GPU": (
        pl.col("src_is_gpu") != pl.col("dst_is_gpu")
    )
    & (pl.col("src_numa_node") != pl.col("dst_numa_node")),
}
"""In each of these cases a healthy link's rate says nothing about its capacity."""
_MAX_FINDINGS = 20

_Entries = Sequence[Mapping[str, Any]]


def check_model_limits(results: Results, by_test: Mapping[int, Judgement]) -> None:
    for side in ROWS_OF_SIDE:
        tests = {t: own for t in results.tests_with_rows if (own := _entries(t, side)) is not None}
        measured = [test for test in tests if not _has_unmeasured_direction(test, side)]
        links = (
            _links(results, measured, side).partition_by("test", as_dict=True) if measured else {}
        )
        for test, entries in tests.items():
            found = by_test[test.index]
            if (rows := links.get((test.index,))) is not None and rows["speed"].count():
                rows = _with_limits(rows, test, entries, results.device_index)
                _check(test.title, rows, results.device_index, found)
            elif entries:
                add_unapplied(test.title, "by_model", results, found)


def _has_unmeasured_direction(test: RecordedTest, side: str) -> bool:
    """A rate is then neither that of one way nor that of both."""
    sides = ROWS_OF_SIDE if side == "test" else [side]
    return any(params_of(test, own).get("reverse") == "background" for own in sides)


def _entries(test: RecordedTest, side: str) -> _Entries | None:
    """Return the limits by model, or None if there are none and none are to be derived.

    A study's own entries take the place of those of its sides.
    """
    own = limit_of(test, "test", "by_model")
    if side != "test":
        return None if own else limit_of(test, side, "by_model") or None
    needs_limits = test.traits.needs_limits and not limit_of(test, side, "min_gb_per_s")
    return own or ([] if needs_limits else None)


def _links(results: Results, tests: list[RecordedTest], side: str) -> pl.DataFrame:
    """Return each transfer between GPUs, and all that crossed a GPU's host link in each step.

    `unfit` says why no derived limit applies, if the row itself shows that.
    """
    devices, is_from_gpu = results.device_index, pl.col("src_is_gpu")

    def transfers(rows: pl.LazyFrame) -> pl.LazyFrame:
        is_inside = ~IS_BETWEEN_HOSTS & (pl.col("src_device") != pl.col("dst_device"))
        rows = rows.filter(of_tests(tests), ROWS_OF_SIDE[side])
        rows = rows.filter(pl.col("op") == "transfer", is_inside, IS_UNDISTURBED)
        for end in ("src", "dst"):
            own = {f"{end}_{name}": name for name in ("is_gpu", "numa_node")}
            rows = devices.joined(rows, end, **own, **{end: "number", f"{end}_at": "host_number"})
        return rows.select(
            *("step_index", "op", "src", "dst", "src_is_gpu", "dst_is_gpu"),
            test="test_index",
            src_host="src_at",
            dst_host="dst_at",
            gpu=pl.when(is_from_gpu).then("src").otherwise("dst"),
            speed=speed_by(BANDWIDTH),
            is_staged=~pl.col("path").is_in(["peer", "ipc"]),
            is_shared=has_flag("shared_gpu"),
            is_apart=has_flag("not_overlapped"),
            unfit=pl.coalesce(pl.when(c).then(pl.lit(why)) for why, c in _BELOW_CAPACITY.items()),
        )

    rows = results.query(transfers)
    peers = rows.filter(is_from_gpu, "dst_is_gpu").with_columns(key=pl.lit(PEER), is_apart=False)
    speed, is_both_ways = pl.col("speed"), is_from_gpu.n_unique() > 1
    host_links = (
        rows.filter(is_from_gpu != pl.col("dst_is_gpu"))
        .group_by("step_index", "gpu", maintain_order=True)
        .agg(
            pl.exclude("speed", "is_apart", "is_shared").first(),
            speed=pl.when(~speed.has_nulls()).then(speed.sum()),
            key=pl.when(is_both_ways).then(pl.lit(BOTH_WAYS)).otherwise(pl.lit(ONE_WAY)),
            is_apart=is_both_ways & pl.col("is_apart").any(),
        )
        .with_columns(is_shared=False)
    )
    models = devices.frame.select("model", gpu="number")
    links = pl.concat([peers, host_links.select(peers.columns)])
    return links.join(models, on="gpu", maintain_order="left").with_columns(retest=None)


def _with_limits(
    links: pl.DataFrame, test: RecordedTest, entries: _Entries, devices: DeviceIndex
) -> pl.DataFrame:
    """Add each link's `expected` rate and the `basis` of a derived one, or why it is `unjudged`."""
    key, model, expected = pl.col("key"), pl.col("model"), pl.col("expected")
    kinds = links.select(key, model).unique().iter_rows()
    by_model = [(*kind, _given_limit(entries, *kind)) for kind in kinds]
    schema = {"key": pl.String, "model": pl.String, "given": pl.Float64}
    given = pl.DataFrame(by_model, schema, orient="row")
    links = links.join(given, on=["key", "model"], maintain_order="left")
    wirings = wirings_of(devices) if test.traits.needs_limits else {}
    capacities = _capacities(links, wirings)
    links = links.with_columns(
        derived=pl.Series([own and own.limit for own in capacities], dtype=pl.Float64),
        basis=pl.Series([own and str(own) for own in capacities], dtype=pl.String),
    ).drop_nulls("speed")
    unfit = pl.coalesce(
        pl.when(pl.col("derived").is_null()).then(pl.lit("the system hides the link's speed")),
        pl.lit("the plan sets blocks" if isinstance(test.params.get("blocks"), int) else None),
        "unfit",
    )
    doubt = pl.coalesce(pl.when(column).then(pl.lit(why)) for why, column in _DOUBTS.items())
    missing = pl.format('by_model has no {} for "{}"', key, model)
    can_derive = pl.col("gpu").is_in(list(wirings))
    has_given = pl.col("given").is_not_null()
    return links.with_columns(
        expected=pl.coalesce("given", pl.when(unfit.is_null()).then("derived")),
        basis=pl.when(~has_given).then("basis"),
    ).with_columns(
        unjudged=pl.when(doubt.is_not_null() & (has_given | can_derive))
        .then(pl.format("{} cannot be applied, because {}", key, doubt))
        .when(expected.is_null() & can_derive)
        .then(pl.format("{}, and none can be derived, because {}", missing, unfit))
        .when(expected.is_null())
        .then(missing)
    )


def _given_limit(entries: _Entries, key: str, model: str) -> float | None:
    return next((own[key] for own in entries if own[key] and is_model(own["model"], model)), None)


def _capacities(links: pl.DataFrame, wirings: Mapping[int, Wiring]) -> list[Capacity | None]:
    found: list[Capacity | None] = [None] * len(links)
    steps: dict[tuple[int, int], dict[int, Flow]] = {}
    rows = links.select("key", "gpu", "dst", "is_staged", "step_index", "src_host").iter_rows()
    for position, (key, gpu, dst, is_staged, step, host) in enumerate(rows):
        if gpu in wirings and key != PEER:
            found[position] = host_capacity(wirings[gpu], key)
        elif gpu in wirings and dst in wirings:
            flow = Flow(wirings[gpu], wirings[dst], is_staged)
            steps.setdefault((step, host), {})[position] = flow
    for flows in steps.values():
        for position, capacity in zip(flows, peer_capacities([*flows.values()]), strict=True):
            found[position] = capacity
    return found


def _check(title: str, links: pl.DataFrame, devices: DeviceIndex, found: Judgement) -> None:
    for (why,), own in links.drop_nulls("unjudged").group_by("unjudged", maintain_order=True):
        gpus = counted(own["gpu"].n_unique(), "GPU")
        hosts = host_list(devices.ends[gpu].host for gpu in own["gpu"].unique())
        found.note(f"{title}: not judged on {gpus} of {hosts}: {why}.")
    for own in links.filter(pl.col("unjudged").is_null()).partition_by("key"):
        found.compared += len(own)
        found.tested |= gpus_at_ends(own, devices)
        found.findings += _findings(title, own["key"][0], own, devices)


def _findings(title: str, key: str, links: pl.DataFrame, devices: DeviceIndex) -> list[Finding]:
    missing = links.filter((DEFICIT > 0).any().over("src_host")).partition_by("src_host")
    findings = [
        _finding(title, key, *miss) for own in missing for miss in _misses(key, own, devices)
    ]
    if rest := findings[_MAX_FINDINGS:]:
        hosts = tuple(in_order(host for finding in rest for host in finding.hosts))
        message = f"{title}: {key} was missed {len(rest):,} more times, on {host_list(hosts)}."
        findings[_MAX_FINDINGS:] = [
            Finding(
                kind="limit",
                symptom="slow",
                message=message,
                test=title,
                hosts=hosts,
                bad_hosts=hosts,
                components=tuple(name for finding in rest for name in finding.components),
            )
        ]
    # If most hosts miss a limit, draining them is not the answer.
    if is_most_hosts(len(missing), links["src_host"].n_unique()):
        return [replace(finding, bad_hosts=()) for finding in findings]
    return findings


def _misses(
    key: str, links: pl.DataFrame, devices: DeviceIndex
) -> Iterator[tuple[Component, str, pl.DataFrame]]:
    """Yield each part of one host that missed the limit, with its name and its misses."""
    if key == PEER:
        suspects, left = find_suspects(PeerGroup(links), devices)
        for suspect in (*suspects, *lone_links(left, devices)):
            missed = links.join(suspect.rows, on=["src", "dst", "speed"], how="semi")
            yield suspect.component, str(suspect.component), missed
        return
    for own in links.filter(DEFICIT > 0).partition_by("gpu"):
        gpu = GpuComponent(devices.ends[own["gpu"][0]])
        ways = " and ".join(dict.fromkeys("to" if each else "from" for each in own["src_is_gpu"]))
        yield gpu, f"{gpu}, {ways} host memory," if key == ONE_WAY else str(gpu), own


def _finding(
    title: str, key: str, component: Component, name: str, missed: pl.DataFrame
) -> Finding:
    worst = pl.col("speed", "expected", "basis").get(DEFICIT.arg_max())
    rate, limit, basis = missed.select(worst).row(0)
    expected = f"expected, which is {basis}" if basis else "expected"
    return Finding(
        kind="limit",
        symptom="slow",
        test=title,
        measured=rate,
        expected=limit,
        unit=BANDWIDTH.unit,
        **about(component),
        **messages(
            lambda write: (
                f"{title}: {name} missed {key}: {write(rate)} against {write(limit)} {expected}."
            ),
            BANDWIDTH,
        ),
    )
