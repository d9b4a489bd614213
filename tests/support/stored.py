"""Runs are written row by row here, with times in milliseconds from an instant in 2026."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console

from linkgauge.orchestrator.present.summary import summary_blocks
from linkgauge.orchestrator.present.terminal import print_blocks
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.format_1 import ADDED_COLUMNS
from linkgauge.orchestrator.store.manifest import describe_without_plan
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.schema import SCHEMAS
from linkgauge.workers.counters.catalogue import METRICS

ORIGIN_NS = 1_790_000_000_000_000_001
DEVICES = [
    {"rank": 0, "host": "a", "device": "R0G0", "uuid": "GPU-0"},
    {"rank": 0, "host": "a", "device": "R0G1", "uuid": "GPU-1"},
    {"rank": 0, "host": "a", "device": "R0G2", "uuid": "GPU-0"},
    {"rank": 0, "host": "a", "device": "R0C0"},
    {"rank": 1, "host": "b", "device": "R1C0"},
]


def ns(ms):
    return ORIGIN_NS + round(ms * 1e6)


def op(description, path="host", starts_ms=(0, 25, 50, 75), length_ms=25, step=0, **columns):
    """Return a row of `results/` and its iterations. By default it moves 1 MB a millisecond."""
    src, executor, dst = description.split("->")
    executor = executor.replace("D", "G")
    src, dst = (executor if end == "N" else end[:4] for end in (src, dst))
    hosts = {device["device"]: device["host"] for device in DEVICES}
    row = dict.fromkeys(SCHEMAS["results"].names) | {
        "step_id": f"s{step}",
        "step_index": step,
        "test": "t",
        "test_index": 0,
        "sweep": "",
        "pattern": "transfers",
        "op": "transfer",
        "op_index": 0,
        "description": description,
        "src_device": src,
        "dst_device": dst,
        "executor_device": executor,
        "path": path,
        "src_host": hosts.get(src, "a"),
        "dst_host": hosts.get(dst, "a"),
        "executor": "kernel",
        "size_bytes": 25_000_000,
        "iterations": len(starts_ms),
        "sub_iterations": 1,
        "start_ns": ns(starts_ms[0]),
        "end_ns": ns(starts_ms[-1] + length_ms),
        "params": "{}",
        "status": "ok",
        "flags": [],
        "gb_per_s": 1.0,
        "step_gb_per_s": 1.0,
        "mode": "copy",
        **columns,
    }
    parts = 2 if row["op"] == "pingpong" else row["sub_iterations"]
    row["seconds"] = length_ms / 1e3 / parts
    shared = {key: row[key] for key in ("step_id", "op_index", "seconds")}
    return row, [shared | {"iteration": n, "start_ns": ns(ms)} for n, ms in enumerate(starts_ms)]


def link(src, dst, gb_per_s, size_bytes=1 << 20, **columns):
    """Return an op between two devices such as R2C0, of which rank N is on the host nodeN.

    Its rate is null if `gb_per_s` is a status instead.
    """
    row, _ = op(f"{src}->{src}->{dst}", "tcp", executor="cpu", size_bytes=size_bytes)
    for end, device in (("src", src), ("dst", dst)):
        rank = int(re.match(r"R(\d+)", device)[1])
        row |= {f"{end}_rank": rank, f"{end}_host": f"node{rank}"}
    if isinstance(gb_per_s, str):
        row |= {"status": gb_per_s, "gb_per_s": None, "step_gb_per_s": None, "seconds": None}
    else:
        row |= {"gb_per_s": gb_per_s, "seconds": size_bytes / gb_per_s / 1e9}
    return row | columns, []


def study(slowdown, interval=(None, None), window_ms=1000, index=0, **columns):
    """Return the ops of a study in which a GEMM and a copy take 1 ms alone, and then longer.

    The columns go to the launch of both together, and those that name the test go to all.
    """
    naming = {key: columns.pop(key) for key in ("test", "sweep") if key in columns}
    shared = {"pattern": "gemm_interference", "study_id": f"y{index}", "test_index": index}
    shared |= {"repeat": 0, "starts_ms": (0, window_ms - 1), **naming}
    slowed = dict(zip(("slowdown_low", "slowdown_high"), interval, strict=True))
    slowed |= {"condition": "concurrent", "mean_slowdown": slowdown, "power_w": 690, "overlap": 1}
    ops = []
    for factor, own in ((1, {"condition": "alone", "power_w": 400}), (slowdown, slowed)):
        own = own | shared | {"length_ms": factor, "mean_seconds": factor / 1e3}
        copy = op("R0G0->R0G0->R0G0", "local", step=len(ops), gb_per_s=25 / factor, **own)
        gemm = op("R0G0->R0G0->R0G0", step=len(ops) + 1, tflop_per_s=600 / factor, **own)
        gemm[0].update(op="gemm", description="fp16 GEMM on R0G0", gb_per_s=None, path=None)
        ops += [gemm, copy]
    launch = {"condition": "together", "span_seconds": 0.0016, "p90_seconds": 0.025} | columns
    return [*ops, op("R0G0->R0G0->R0G0", "local", step=4, **shared, **launch)]


def samples(metric, by_ms, device="R0G0", **columns):
    unit = METRICS[metric].unit if metric in METRICS else "widgets"
    shared = {"step_id": "s0", "host": "a", "device": device, "metric": metric, "unit": unit}
    return [
        {**shared, "time_ns": None if ms is None else ns(ms), "value": value, "source": "nvml"}
        | columns
        for ms, value in by_ms.items()
    ]


def store(directory, ops=(), counters=(), part_rows=1000, devices=None, nics=None, **manifest):
    """The run is of format 1, unless it has `nics`."""
    tables = {
        "results": [row for row, _ in ops],
        "iterations": [item for _, iterations in ops for item in iterations],
        "devices": DEVICES if devices is None else devices,
        "counters": sorted(counters, key=lambda row: row["time_ns"] or 0),
    }
    tables |= {} if nics is None else {"nics": nics}
    files = {}
    for name, rows in tables.items():
        (directory / name).mkdir(parents=True)
        parts = [[], *(rows[n : n + part_rows] for n in range(0, len(rows), part_rows))]
        for number, part in enumerate(parts):
            table = pa.Table.from_pylist(part, SCHEMAS[name])
            if name == "results" and nics is None:
                table = table.drop_columns(list(ADDED_COLUMNS))
            pq.write_table(table, directory / name / f"part-{number:06}.parquet")
            files.setdefault(name, {})[f"part-{number:06}.parquet"] = len(part)
    whole = describe_without_plan("import", "plan") | {"kind": "run", "format_version": 1}
    whole |= {"status": "complete", "files": files}
    whole |= {} if nics is None else {"format_version": 2}
    whole["plan"]["tests"] = _tests_of(tables["results"])
    (directory / "manifest.json").write_text(json.dumps(whole | manifest))
    return open_run(directory)


def wipe_pages(path):
    """Zero a part's data and keep its footer, so that only a query of its rows fails."""
    data = path.read_bytes()
    footer = pq.read_metadata(path).serialized_size + 8
    path.write_bytes(data[:4].ljust(len(data) - footer, b"\0") + data[-footer:])


def nodes(count):
    """Return the devices of the hosts that `link` names."""
    return [{"rank": n, "host": f"node{n}", "device": f"R{n}C0"} for n in range(count)]


def _tests_of(rows):
    by_index = {row["test_index"]: row for row in rows}
    return [
        {"name": row["test"], "sweep": row["sweep"], "pattern": row["pattern"]}
        | {"params": {"expect": None, **json.loads(row["params"])}}
        | ({"traits": row["traits"], "settings": {}} if "traits" in row else {})
        for row in (by_index.get(index, rows[0]) for index in range(max(by_index, default=-1) + 1))
    ]


def printed(blocks):
    """Return the lines that blocks make in a log, with single spaces."""
    out = Console(file=io.StringIO(), width=200)
    print_blocks(blocks, out)
    return [" ".join(line.split()) for line in out.file.getvalue().splitlines()]


def shown(run, verdict=None, **detail):
    """Return the lines of a run's summary, with single spaces."""
    return printed(summary_blocks(Results(run), verdict, **detail))
