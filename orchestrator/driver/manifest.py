"""Describe a plan and its cluster, for manifest.json, `devices/` and `nics/`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import polars as pl

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.plan.model import Plan, RunKeys
from linkgauge.orchestrator.planner.outline import Outline
from linkgauge.orchestrator.store.manifest import Manifest, describe_environment, new_manifest, now
from linkgauge.orchestrator.store.reader import StoredRun, empty_rows
from linkgauge.orchestrator.store.schema import FORMAT_VERSION, SCHEMAS
from linkgauge.version import __version__
from linkgauge.workers.protocol.inventory import Gpu, Nic, PcieLink, narrowest_link
from linkgauge.workers.protocol.ops import Device

_GPU_FIELDS = {field.name for field in fields(Gpu)} & set(SCHEMAS["devices"].names)
_NIC_FIELDS = {field.name for field in fields(Nic)} & set(SCHEMAS["nics"].names)


def device_rows(cluster: Cluster) -> pl.DataFrame:
    rows = []
    for rank in cluster.ranks:
        where = {"rank": rank.index, "host": rank.host}
        for device, gpu in zip(rank.gpu_devices, rank.gpus, strict=True):
            rows.append(where | {"device": str(device)} | _describe_gpu(gpu))
        for node in rank.inventory.numa_nodes:
            memory = {
                "device": str(Device(rank.index, "C", node.index)),
                "model": rank.inventory.cpu_model,
                "numa_node": node.index,
                "memory_bytes": node.memory_bytes,
                "cache_bytes": node.cache_bytes or None,
                "cpus": list(node.cpus or rank.inventory.cpus),
                "rdma_devices": list(rank.inventory.rdma_devices),
            }
            rows.append(where | memory)
    return pl.from_dicts(rows, empty_rows("devices").schema)


def _describe_gpu(gpu: Gpu) -> dict[str, Any]:
    row = {name: getattr(gpu, name) for name in _GPU_FIELDS}
    row["links"] = [asdict(links) for links in gpu.links]
    return row | _describe_chain(gpu.pcie_chain)


def nic_rows(cluster: Cluster) -> pl.DataFrame:
    rows = []
    for host, ranks in cluster.hosts.items():
        owned = (zip(rank.gpus, rank.gpu_devices, strict=True) for rank in ranks)
        gpus = {gpu.pci_address: str(device) for own in owned for gpu, device in own}
        for nic in ranks[0].inventory.nics:
            row = {name: getattr(nic, name) for name in _NIC_FIELDS} | {"host": host}
            rail = cluster.networks.rail_of.get((host, nic.name))
            row["network"] = rail.network if rail else None
            row["not_for_data"] = cluster.networks.not_for_data.get((host, nic.name))
            row["addresses"] = list(nic.addresses)
            row["nearest_gpus"] = [gpus[each] for each in nic.nearest_gpus if each in gpus]
            rows.append(row | _describe_chain(nic.pcie_chain))
    return pl.from_dicts(rows, empty_rows("nics").schema)


def _describe_chain(chain: Sequence[PcieLink]) -> dict[str, Any]:
    if not (narrowest := narrowest_link(chain)):
        return {"pcie_path": []}
    return {
        "pcie_path": [link.address for link in chain],
        "pcie_gt_per_s": chain[0].speed_gt_per_s,
        "pcie_width": chain[0].max_width,
        "narrowest_address": narrowest.address,
        "narrowest_gt_per_s": narrowest.speed_gt_per_s,
        "narrowest_width": narrowest.width,
        # Both ends of a link show its width, and each its own maximum.
        "slot_width": min(link.max_width for link in chain if link.width == narrowest.width),
    }


def describe_plan(plan: Plan) -> Manifest:
    return {
        "name": plan.name,
        "text": plan.text,
        "overrides": plan.overrides,
        "counters": plan.counters.model_dump(),
        "run": plan.run.model_dump(),
        "tests": [
            {
                "name": test.name,
                "pattern": test.pattern,
                "sweep": test.sweep,
                "params": json.loads(test.params_json),
                "traits": asdict(test.traits),
                "settings": test.settings,
            }
            for test in plan.tests
        ],
    }


def describe_resumed(earlier: StoredRun) -> Manifest:
    """Return the manifest with which a stopped run goes on, in today's format."""
    manifest = earlier.manifest
    ending = ["ended", "stopped_because", "may_resume"]
    ending += ["has_lost_rows"] * (manifest["status"] == "complete")
    kept = {key: value for key, value in manifest.items() if key not in ending}
    entry = {"time": now(), "after": manifest.get("stopped_because"), **describe_environment()}
    return kept | {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "plan": {"run": RunKeys().model_dump(), **manifest["plan"], "tests": earlier.test_entries},
        "resumed": [*manifest.get("resumed", ()), entry],
    }


def describe_run(outline: Outline, dispatcher: str, versions: Mapping[str, str]) -> Manifest:
    hosts = [ranks[0].inventory for ranks in outline.cluster.hosts.values()]
    return {
        **new_manifest("run"),
        "steps": outline.steps,
        "dispatcher": dispatcher,
        "plan": describe_plan(outline.plan),
        "left_out": [],
        "roster": [
            {"rank": rank.index, "host": rank.host, "gpus": [gpu.uuid for gpu in rank.gpus]}
            for rank in outline.cluster.ranks
        ],
        "hosts": {
            h.host: {
                "hostname": h.hostname or h.host,
                "slurm_name": h.slurm_name,
                "versions": h.versions,
                "boot_id": h.boot_id,
                "gpu_problem": h.gpu_problem,
                "census": {gpu.uuid: gpu.why_untested for gpu in h.gpus} if h.visibility else None,
            }
            for h in hosts
        },
        "versions": {**hosts[0].versions, "linkgauge": __version__, **versions},
        **describe_environment(),
    }
