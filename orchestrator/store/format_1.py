"""Runs of format 1 do not describe themselves, so they get their description here on opening.

This is the only reader that knows patterns by name or parses the text of a row. Its tables record
what the release that wrote format 1 did, and must not follow later changes to the patterns.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.store.schema import RDMA_SETTINGS, WORK_COLUMNS
from linkgauge.workers.protocol.tuning import LETTERS

_TRAITS = {
    "all_to_all": Traits(layout="matrix", gpus_alike=True),
    "remote_write": Traits(layout="subsets"),
    "parallel_copy": Traits(layout="subsets"),
    "p2p": Traits(layout="pairs", gpus_alike=True),
    "pointer_chase": Traits(layout="pairs"),
    "star": Traits(layout="stars"),
    "healthcheck": Traits(layout="health", gpus_alike=True, needs_limits=True),
    "scaling": Traits(layout="scaling", varies_ops=True),
    "schmoo": Traits(layout="schmoo", varies_ops=True),
    "sweep": Traits(layout="sets", varies_ops=True, random_rivals=True),
    "gemm_interference": Traits(layout="study"),
    "survey": Traits(layout="host_matrix", independent_links=True, gpus_alike=True, in_rounds=True),
    "latency": Traits(layout="latency_matrix", independent_links=True, in_rounds=True),
    "ring": Traits(independent_links=True, coupled_paths=("nccl",)),
    "collective": Traits(layout="collective"),
}

_KEYS_FOR_LENGTH = "warmups iterations duration settle timeout time_limit repeats launches retests"
_KEYS_IN_THE_ROWS = """
    size blocks min_blocks max_blocks threads transport interface executor executed_by mode
    gpu_memory host_memory collective gemm transfers letter_u logical_nodes
"""
_KEYS_FOR_WHICH_OPS = """
    expect when scope memory devices direct source min_peers max_peers subsets direction pairs
    towards local remote sources executors destinations min_transfers max_transfers order seed
    max_steps random_sizes min_hops max_hops rails peers duplex shift shuffles target senders
"""
_NOT_SETTINGS = frozenset(f"{_KEYS_FOR_LENGTH} {_KEYS_IN_THE_ROWS} {_KEYS_FOR_WHICH_OPS}".split())
_DEFAULT_SETTINGS = {
    "verify": "end",
    "streams": 1,
    "partition": "interleaved",
    "shared_memory": 0,
    "single_stream": False,
    "block_order": "sequential",
    "offset": 0,
    "sub_iterations": 1,
    "first": "traffic",
    "stride": 128,
    "loads": 2048,
    "reverse": "idle",
    "together": False,
}
"""Every other setting defaults to null."""


def describe_test(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `traits` and `settings` that a test of the manifest lacks."""
    params = entry["params"]
    blocks = [params.get("blocks"), *(item.get("blocks") for item in params.get("transfers", ()))]
    settings = _settings(params)
    if searches_blocks := "best" in blocks:
        settings["search"] = [blocks, params.get("min_blocks"), params.get("max_blocks")]
    traits = replace(_TRAITS.get(entry["pattern"], Traits()), searches_blocks=searches_blocks)
    return {"traits": asdict(traits), "settings": settings}


def _settings(params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _settings(value) if isinstance(value, dict) else value
        for key, value in params.items()
        if key not in _NOT_SETTINGS and value != _DEFAULT_SETTINGS.get(key)
    }


def _added_columns() -> dict[str, pl.Expr]:
    description, condition = pl.col("description"), pl.col("condition")
    is_gemm = pl.col("op") == "gemm"
    names = (name for name in WORK_COLUMNS if name not in (*RDMA_SETTINGS, "paced_gb_per_s"))
    settings = (pl.lit(f"{name}=") + pl.col(name).cast(pl.String) for name in names)
    was_left_out = pl.col("reason").str.contains(" was left out: ", literal=True)
    columns = {
        "role": pl.when(condition.is_null())
        .then(pl.lit("main"))
        .when(condition == "retest")
        .then(pl.lit("retest"))
        .when(is_gemm)
        .then(pl.lit("workload"))
        .otherwise(pl.lit("traffic")),
        "work": pl.when(is_gemm)
        .then(description.str.replace(r" on \S+$", ""))
        .otherwise(pl.concat_str("op", *settings, separator=" ", ignore_nulls=True)),
        "skip_code": pl.when(pl.col("status") == "skipped").then(
            pl.when(was_left_out).then(pl.lit("left_out")).otherwise(pl.lit("unavailable"))
        ),
    }
    # A transfer with several ends is described as in R0G0R0G1->R0G0->R0C0R0H1.
    sides = pl.when(description.str.contains(r"\dR")).then(description).str.split("->")
    end, kinds = pl.element(), {letter: kind for (_, kind), letter in LETTERS.items()}
    for name, side in (("src", sides.list.first()), ("dst", sides.list.last())):
        ends = side.str.extract_all(r"R\d+[A-Z]\d+")
        device = end.str.replace("[HBDK]", "C").str.replace("[FUM]", "G")
        memory = end.str.extract(r"\d([A-Z])").replace(kinds)
        columns[f"{name}_devices"] = ends.list.eval(device)
        columns[f"{name}_memories"] = ends.list.eval(memory)
    return columns


ADDED_COLUMNS = _added_columns()
"""These are the columns of `results/` that format 2 added, computed from those of format 1."""
