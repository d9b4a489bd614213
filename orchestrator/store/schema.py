"""This is the format of a run directory. docs/results.md describes each column.

Columns may be added. Any other change needs a new version, and a migration from this one.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

Row = Mapping[str, Any]
"""A row of any dataset maps the names of its columns to their values."""

FORMAT_VERSION = 2
DATASETS_OF_EVERY_RUN = ("devices", "counters", "iterations", "results")
"""The other datasets came later, so an older run has no folders for them."""
FAULTS = ("corrupt", "failed", "timeout")
"""These are the values of `status` other than `ok` and `skipped`."""
FLAGS = {
    "fits_in_cache": "the step's buffers on a device fit in its cache, so memory was not measured",
    "throttled": "power or heat held the GPU's clock down",
    "unstable": "the middle half of the iterations spreads over more than 10% of their median",
    "stalled": "an iteration took at least 0.5 s longer than the median, and half as long again",
    "shared_gpu": "one GPU stood for several, so no link between GPUs was measured",
    "oversubscribed": "the step had more CPU threads than cores to run them on",
    "not_overlapped": "the ops did not really run together",
    "host_bound": "the NIC or GPU may have waited for Python, so the host may be what was timed",
}
"""A flag marks a row that was measured correctly, but whose number may mislead."""
RDMA_SETTINGS = ("queue_pairs", "service_level", "traffic_class")
WORK_COLUMNS = (
    *("mode", "collective", "executor", "src_memory", "dst_memory"),
    *("size_bytes", "sub_iterations", "participants"),
    *RDMA_SETTINGS,
    "paced_gb_per_s",
)
"""A row's `work` is its `op`, followed by `name=value` for each of these that is not null.

A computation's says what it computes instead, as in `bf16 GEMM 8192x8192x8192`.
"""
USUAL_COLLECTIVE = {"dtype": "fp32", "reduce": "sum", "in_place": False}
"""A collective's `work` goes on with those of these columns that have another value."""
CAUSES = ("lost_to_sms", "lost_to_memory", "lost_to_clock", "unexplained")
"""`explain` splits `slowdown` - 1 into these columns."""

_TEXT, _INT, _LONG, _REAL = pa.string(), pa.int32(), pa.int64(), pa.float64()
_LINKS = {"kind": _TEXT, "count": _INT, "is_up": pa.bool_(), "far_end": _TEXT, "gb_per_s": _REAL}
_PORT = {
    "node": _TEXT,
    "port": _TEXT,
    "is_host": pa.bool_(),
    "guid": _TEXT,
    "lid": _INT,
    "model": _TEXT,
}

SCHEMAS: dict[str, pa.Schema] = {
    # In the order of writing: a step's rows in `results` land last, and mark it done.
    "devices": pa.schema(
        {
            "rank": _INT,
            "host": _TEXT,
            "device": _TEXT,
            "model": _TEXT,
            "uuid": _TEXT,
            "pci_address": _TEXT,
            "numa_node": _INT,
            "memory_bytes": _LONG,
            "cache_bytes": _LONG,
            "sm_count": _INT,
            "pcie_gt_per_s": _REAL,
            "pcie_width": _INT,
            "narrowest_address": _TEXT,
            "narrowest_gt_per_s": _REAL,
            "narrowest_width": _INT,
            "cpus": pa.list_(_INT),
            "rdma_devices": pa.list_(_TEXT),
            "nvlink_domain": _TEXT,
            "links": pa.list_(pa.struct(_LINKS)),
            "pcie_path": pa.list_(_TEXT),
            "slot_width": _INT,
        }
    ),
    "cables": pa.schema(
        {
            **{f"{side}_{name}": kind for side in "ab" for name, kind in _PORT.items()},
            "basis": _TEXT,
            "file": _TEXT,
            "width": _INT,
            "speed": _TEXT,
            "gbit_per_s": _REAL,
            **{f"{side}_{name}": _TEXT for side in "ab" for name in ("address", "aliases")},
            "is_complete": pa.bool_(),
        }
    ),
    "forwarding": pa.schema({"guid": _TEXT, "output_ports": pa.binary()}),
    "traces": pa.schema(
        {
            "src_host": _TEXT,
            "src_nic": _TEXT,
            "dst_host": _TEXT,
            "dst_nic": _TEXT,
            "hops": pa.list_(_TEXT),
            "hop_names": pa.list_(_TEXT),
            "has_arrived": pa.bool_(),
            "step_id": _TEXT,
        }
    ),
    "nics": pa.schema(
        {
            "host": _TEXT,
            "name": _TEXT,
            "rdma_device": _TEXT,
            "addresses": pa.list_(_TEXT),
            "hardware_address": _TEXT,
            "model": _TEXT,
            "driver": _TEXT,
            "firmware": _TEXT,
            "is_up": pa.bool_(),
            "is_physical": pa.bool_(),
            "gbit_per_s": _REAL,
            "max_gbit_per_s": _REAL,
            "mtu": _INT,
            "pci_address": _TEXT,
            "pcie_gt_per_s": _REAL,
            "pcie_width": _INT,
            "narrowest_address": _TEXT,
            "narrowest_gt_per_s": _REAL,
            "narrowest_width": _INT,
            "numa_node": _INT,
            "nearest_gpus": pa.list_(_TEXT),
            "network": _TEXT,
            "not_for_data": _TEXT,
            "part_of": _TEXT,
            "rdma_port": _INT,
            "link_layer": _TEXT,
            "slot_width": _INT,
            "pcie_path": pa.list_(_TEXT),
        }
    ),
    "counters": pa.schema(
        {
            "step_id": _TEXT,
            "host": _TEXT,
            "device": _TEXT,
            "time_ns": _LONG,
            "metric": _TEXT,
            "link": _TEXT,
            "value": _REAL,
            "unit": _TEXT,
            "source": _TEXT,
        }
    ),
    "iterations": pa.schema(
        {
            "step_id": _TEXT,
            "op_index": _INT,
            "iteration": _INT,
            "start_ns": _LONG,
            "seconds": _REAL,
        }
    ),
    "results": pa.schema(
        {
            "run_id": _TEXT,
            "step_id": _TEXT,
            "step_index": _INT,
            "test": _TEXT,
            "test_index": _INT,
            "sweep": _TEXT,
            "pattern": _TEXT,
            "op": _TEXT,
            "op_index": _INT,
            "description": _TEXT,
            "condition": _TEXT,
            "study_id": _TEXT,
            "repeat": _INT,
            "src_rank": _INT,
            "src_host": _TEXT,
            "src_device": _TEXT,
            "dst_rank": _INT,
            "dst_host": _TEXT,
            "dst_device": _TEXT,
            "src_memory": _TEXT,
            "dst_memory": _TEXT,
            "mode": _TEXT,
            "collective": _TEXT,
            "participants": _INT,
            "executor": _TEXT,
            "executor_device": _TEXT,
            "path": _TEXT,
            "interface": _TEXT,
            "rail": _INT,
            "blocks": _INT,
            "threads": _INT,
            "size_bytes": _LONG,
            "iterations": _INT,
            "sub_iterations": _INT,
            "seconds": _REAL,
            "mean_seconds": _REAL,
            "min_seconds": _REAL,
            "p90_seconds": _REAL,
            "p99_seconds": _REAL,
            "max_seconds": _REAL,
            "gb_per_s": _REAL,
            "bus_gb_per_s": _REAL,
            "memory_gb_per_s": _REAL,
            "step_gb_per_s": _REAL,
            "tflop_per_s": _REAL,
            "slowdown": _REAL,
            "mean_slowdown": _REAL,
            "slowdown_low": _REAL,
            "slowdown_high": _REAL,
            "overlap": _REAL,
            "span_seconds": _REAL,
            "speedup": _REAL,
            "ideal_speedup": _REAL,
            "ideal_fraction": _REAL,
            "sm_clock_hz": _REAL,
            "power_w": _REAL,
            "start_ns": _LONG,
            "end_ns": _LONG,
            "status": _TEXT,
            "reason": _TEXT,
            "flags": pa.list_(_TEXT),
            "params": _TEXT,
            "role": _TEXT,
            "work": _TEXT,
            "skip_code": _TEXT,
            "src_devices": pa.list_(_TEXT),
            "src_memories": pa.list_(_TEXT),
            "dst_devices": pa.list_(_TEXT),
            "dst_memories": pa.list_(_TEXT),
            "network": _TEXT,
            "src_nics": pa.list_(_TEXT),
            "dst_nics": pa.list_(_TEXT),
            "gpudirect": pa.bool_(),
            "channels": _INT,
            "sent_segments": _LONG,
            "resent_segments": _LONG,
            "failure_code": _TEXT,
            "hops": pa.list_(_TEXT),
            "queue_pairs": _INT,
            "service_level": _INT,
            "traffic_class": _INT,
            "mtu": _INT,
            "gid_index": _INT,
            "gid_type": _TEXT,
            "src_gid": _TEXT,
            "dst_gid": _TEXT,
            "gpudirect_by": _TEXT,
            "retries": _LONG,
            "faulty_ends": pa.list_(_TEXT),
            "dtype": _TEXT,
            "reduce": _TEXT,
            "in_place": pa.bool_(),
            "graph": pa.bool_(),
            "team": _INT,
            "paced_gb_per_s": _REAL,
            "p99_slowdown": _REAL,
            "joules": _REAL,
            **dict.fromkeys(CAUSES, _REAL),
            "setting": _TEXT,
        }
    ),
}
