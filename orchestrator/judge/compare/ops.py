"""The rows of a run get keys for what they measured and where, which are equal in both runs.

The frame has these columns, beside `row`, `test`, `src_host` and `dst_host`:

- `key` is equal for the same measurement.
- `intent` is equal where the plan asked for the same. It leaves out the path and the share of SMs,
  so a skipped row has it too.
- `work` is equal for the same op, whatever ran beside it, and `link` for the same devices.
- `kind` is equal for ops that differ only in where they are.
- `src_place` and `dst_place` number the ends. `src_nic` and `dst_nic` name the NICs, on a `rail`.
- `round` is equal for steps with the same pairs of hosts, and null unless the op is in such a pair.
- `is_alone` holds if its round has no other pair.
- `in_domain` holds between two hosts of one NVLink domain.
- `condition`, `status`, `op`, `value`, `slowdown`, `spread` and `iterations` describe the result.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import polars as pl

from linkgauge.orchestrator.judge.networks import with_domains
from linkgauge.orchestrator.judge.noise import SPREAD
from linkgauge.orchestrator.model.conditions import CONTROLS, FOR_CABLES, TUNING, Condition
from linkgauge.orchestrator.results.metrics import OP_TYPE, VALUE
from linkgauge.orchestrator.results.query import IS_RETEST, DeviceIndex, RecordedTest, Results
from linkgauge.orchestrator.store.schema import Row

_SKIPPED_FOR_A_FAULT = ["nic_missing", "nic_down", "no_verbs", "cut_off", "left_out"]
STATUS = pl.Enum(["ok", "skipped", *_SKIPPED_FOR_A_FAULT, "timeout", "failed", "corrupt"])
"""The worst comes last. An op that was skipped for a fault has its `skip_code` as its status."""
HAS_RUN = ~pl.col("status").is_in(["skipped", *_SKIPPED_FOR_A_FAULT])
NICS = ("src_nic", "dst_nic")


@dataclass(frozen=True)
class Places:
    """These are the devices of one of the two runs. Rank numbers play no part in a place."""

    frame: pl.DataFrame
    """This is `DeviceIndex.frame` with a `place` and a `host_number` that both runs share."""
    place_names: pl.Enum
    nic_names: pl.Enum
    """These types have the places and the names of NICs of both runs."""

    @cached_property
    def hosts(self) -> dict[int, str]:
        return dict(self.frame.select("host_number", "host").iter_rows())

    @cached_property
    def by_device(self) -> dict[str, Row]:
        return {row["device"]: row for row in self.frame.iter_rows(named=True)}


def pair_places(old: Results, new: Results, across_hosts: bool) -> tuple[Places, Places]:
    """Pair hosts by name, or by order. Pair GPUs by PCI address, or by order if none matches."""
    frames = [results.device_index.frame for results in (old, new)]
    if not across_hosts:
        names = [frames[n]["host"].replace(_hostnames(run)) for n, run in enumerate((old, new))]
        hosts = _enum(*names)
        numbers = [own.cast(hosts).to_physical().cast(pl.UInt32) for own in names]
        frames = [frame.with_columns(host_number=numbers[n]) for n, frame in enumerate(frames)]
    before, after = (frame.select("host_number", "pci_address") for frame in frames)
    shared = before.join(after, on=before.columns)["host_number"].unique().to_list()
    first, second = (_places(frame, [] if across_hosts else shared) for frame in frames)
    nics = (results.device_index.nics["name"] for results in (old, new))
    types = _enum(first["place"], second["place"]), _enum(*nics)
    return Places(first, *types), Places(second, *types)


def _enum(*names: pl.Series) -> pl.Enum:
    return pl.Enum(pl.concat(names).unique(maintain_order=True))


def _hostnames(results: Results) -> dict[str, str]:
    """Return the hosts' own names if they differ, so that a run outside Slurm matches one in it."""
    names = {host: own.get("hostname", host) for host, own in results.manifest["hosts"].items()}
    return names if len(set(names.values())) == len(names) else {}


def _places(devices: pl.DataFrame, hosts_by_address: Sequence[int]) -> pl.DataFrame:
    """Ranks that share a NUMA node, and a GPU that stands for two, are told apart by order."""
    address = pl.when(pl.col("host_number").is_in(hosts_by_address)).then("pci_address")
    order = pl.int_range(pl.len()).over("host_number", "slot")
    is_shared = pl.len().over("host_number", "local_name") > 1
    return devices.with_columns(slot=pl.coalesce(address, "local_name")).with_columns(
        place=pl.format("{}/{}/{}", "host_number", "slot", order),
        local_name=pl.when(is_shared).then("device").otherwise("local_name"),
    )


def settings_of(test: RecordedTest) -> str:
    """Return a text that is equal in any two runs for tests that run their ops in the same way."""
    return json.dumps([test.traits.in_rounds, test.settings], sort_keys=True)


def read_ops(results: Results, places: Places) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the planned ops, and apart from them the retests, which each run chooses itself.

    Flows that only test cables and switches are in neither, nor are the follow-ups of a study.
    """
    tests = pl.DataFrame(
        [
            (t.index, settings_of(t), t.traits.in_rounds, t.traits.searches_blocks)
            for t in results.tests
        ],
        {
            "test_index": pl.Int32,
            "settings": pl.String,
            "in_rounds": pl.Boolean,
            "searches": pl.Boolean,
        },
        orient="row",
    )

    def ops(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(
            ~pl.col("condition").is_in([*FOR_CABLES, *CONTROLS, *TUNING]).fill_null(False)
        )
        rows = rows.join(tests.lazy(), on="test_index", maintain_order="left")
        rows = _with_nic_names(with_domains(rows, devices), devices, places)
        return _with_concurrent_ops(_identities(rows, places))

    # The rows of a step, and of a study, are always in one file.
    devices, planned, retests = results.device_index, [], []
    for part in results.parts(ops):
        planned.append(part.filter(~pl.col("is_retest")))
        retests.append(part.filter("is_retest"))
    return pl.concat(planned), pl.concat(retests)


def _with_nic_names(rows: pl.LazyFrame, devices: DeviceIndex, places: Places) -> pl.LazyFrame:
    numbers, names = devices.nics["number"], devices.nics["name"]
    nics = pl.col("src_nic", "dst_nic").replace_strict(
        numbers, names, default=None, return_dtype=pl.String
    )
    return devices.with_nics(rows).with_columns(nics.cast(places.nic_names))


def key_of(*parts: str | pl.Expr) -> pl.Expr:
    named = ((pl.col(p) if isinstance(p, str) else p).alias(str(n)) for n, p in enumerate(parts))
    return pl.struct(named).hash()


def _identities(rows: pl.LazyFrame, places: Places) -> pl.LazyFrame:
    names, hosts = places.frame["device"], places.frame["host_number"]

    def place(device: pl.Expr) -> pl.Expr:
        """A skipped op may name a device that is not there, which then keeps its name."""
        return device.replace(names, places.frame["place"])

    def host(end: str) -> pl.Expr:
        return pl.col(f"{end}_device").replace_strict(
            names, hosts, default=0, return_dtype=pl.UInt32
        )

    several_ends = [
        each.list.join(" ")
        for end in ("src", "dst")
        for each in (
            pl.col(f"{end}_devices").list.eval(place(pl.element())),
            pl.col(f"{end}_memories"),
        )
    ]
    condition = pl.when(~IS_RETEST).then("condition")
    has_fault = pl.col("skip_code").is_in(_SKIPPED_FOR_A_FAULT)
    return rows.select(
        *("row", "step_id", "study_id", "in_rounds", "participants", "slowdown", "iterations"),
        *("in_domain", "src_nic", "dst_nic"),
        VALUE,
        *(
            place(pl.col(f"{end}_device"))
            .cast(places.place_names, strict=False)
            .alias(f"{end}_place")
            for end in ("src", "dst")
        ),
        is_retest=IS_RETEST,
        rail=pl.col("rail").cast(pl.Int16),
        test="test_index",
        src_host=host("src"),
        dst_host=host("dst"),
        link=key_of(*(place(pl.col(f"{end}_device")) for end in ("src", "executor", "dst"))),
        job=key_of("work", "executor", *several_ends),
        means=key_of("path", "interface", "threads", pl.when(~pl.col("searches")).then("blocks")),
        context=key_of("settings", condition),
        condition=condition.cast(pl.Enum(get_args(Condition))),
        has_background=pl.col("study_id").is_not_null() & (condition == "concurrent"),
        is_first_alone=(condition == "alone") & (pl.col("repeat").fill_null(0) == 0),
        status=pl.when(has_fault).then("skip_code").otherwise("status").cast(STATUS),
        op=pl.col("op").cast(OP_TYPE),
        spread=SPREAD.cast(pl.Float32),
    ).with_columns(
        planned=key_of("link", "job"),
        # A skipped op has no interface to tell it from those on its hosts' other NICs.
        work=key_of("link", "job", "means", *(pl.when(~HAS_RUN).then(n) for n in NICS)),
    )


def _with_concurrent_ops(ops: pl.LazyFrame) -> pl.LazyFrame:
    """Add the keys that depend on which ops ran beside each one."""
    low, high = pl.min_horizontal("src_host", "dst_host"), pl.max_horizontal("src_host", "dst_host")
    spans_hosts = pl.col("participants").fill_null(0) > pl.len().over("step_id", low)
    ops = ops.with_columns(crosses=(low != high) | spans_hosts)

    def sharing_a_load(scope: str) -> pl.Expr:
        """The ops of one host share a load, and so do all ops if any crosses the network."""
        is_local = pl.col("in_rounds") | ~pl.col("crosses").any().over(scope)
        return key_of(scope, pl.when(is_local).then(low), pl.when(is_local).then(high))

    def sum_of_concurrent(member: str, counts: pl.Expr) -> pl.Expr:
        # A sum is the same in any order, and the division keeps it from overflowing.
        term = pl.when(counts).then(pl.col(member) // 2**20)
        # A background op has no row, but has one where it runs alone in its study.
        of_study = pl.when("is_first_alone").then(term).sum().over("study_load")
        return pl.when("has_background").then(of_study).otherwise(term.sum().over("step_load"))

    ops = ops.with_columns(
        step_load=sharing_a_load("step_id"), study_load=sharing_a_load("study_id")
    )
    pair = key_of("src_host", "dst_host")
    pairs = pl.when(key_of("step_id", pair).is_first_distinct()).then(pair // 2**20)
    is_in_round = pl.col("in_rounds") & (low != high)
    return ops.with_columns(pairs=pairs).select(
        *("row", "test", "src_host", "dst_host", "work", "link", "condition", "status", "op"),
        *("value", "slowdown", "spread", "iterations", "in_domain"),
        *("src_place", "dst_place", *NICS, "rail", "is_retest"),
        is_alone=pl.count("pairs").over("step_id") == 1,
        round=pl.when(is_in_round)
        .then(pl.col("pairs").sum().over("step_id") % 2**32)
        .cast(pl.UInt32),
        key=key_of("work", "context", sum_of_concurrent("work", HAS_RUN)),
        intent=key_of("planned", "context", sum_of_concurrent("planned", pl.lit(True))),
        kind=key_of("job", "means", "context"),
    )
