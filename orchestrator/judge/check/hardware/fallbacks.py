"""Traffic that took a slower way than its hardware offers becomes a finding here.

Such links are not compared with the others, so each cause is named once, and with its remedy.
"""

import re
from collections.abc import Collection, Mapping

import polars as pl

from linkgauge.orchestrator.judge.findings import Judgement, fallback, gpu_list, gpu_names
from linkgauge.orchestrator.judge.networks import HAS_NICS, IS_ON_SOCKETS, with_domains
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_OK, DeviceIndex, Results

_FABRICS = {
    "Slingshot": "cxi",
    "EFA": "efa|rdmap",
    "InfiniBand or RoCE": "",
}
"""A fabric is known by how the names of its devices start. NCCL has a driver only for the last."""
_PLUGIN_REMEDY = (
    "Put the OFI plugin (aws-ofi-nccl) and a libfabric with that provider on LD_LIBRARY_PATH"
)
_VERBS_REMEDY = (
    "Check that libibverbs and /dev/infiniband are there for the job, and that NCCL_IB_HCA and "
    "nccl.conf allow the devices"
)
_ASKS_FOR_SOCKETS = {"NCCL_NET": "socket", "FI_PROVIDER": "(tcp|sockets).*"}
_ASKS_FOR_NICS = {
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_P2P_DISABLE": "[1-9].*",
    "NCCL_CUMEM_ENABLE": "0",
    "NCCL_MNNVL_CLIQUE_ID": ".+",
}
_DEVICES_NAMED = 8

_IS_TCP, _IS_VERBS = (IS_BETWEEN_HOSTS & IS_OK & (pl.col("path") == p) for p in ("tcp", "rdma"))
_WAYS_OF_NCCL = {
    "sockets": IS_ON_SOCKETS,
    "rdma": HAS_NICS & ~IS_ON_SOCKETS,
    "direct": pl.col("gpudirect"),
    "staged": ~pl.col("gpudirect") & ~IS_ON_SOCKETS,
    "nvlink": IS_BETWEEN_HOSTS & ~HAS_NICS,
    "around_nvlink": pl.col("in_domain") & HAS_NICS,
}
_WAYS = {
    "tcp": _IS_TCP,
    "verbs": _IS_VERBS,
    **{name: way & (pl.col("path") != "rdma") for name, way in _WAYS_OF_NCCL.items()},
}


def check_fallbacks(results: Results, found: Judgement) -> None:
    devices = results.device_index
    ways = _ways_of_devices(results)
    if ways.is_empty():
        return
    runs = (results.manifest, *results.manifest.get("resumed", ()))
    variables = {name: value for run in runs for name, value in run.get("environment", {}).items()}
    _check_sockets(ways, devices, variables, found)
    _check_gpudirect(ways, devices, found)
    _check_use_of_nvlink(ways, devices, variables, found)


def _ways_of_devices(results: Results) -> pl.DataFrame:
    """Return the devices that used a network, with a column for whether any op took each way."""
    devices = results.device_index

    def ways(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = with_domains(
            rows.filter(pl.col("network").is_not_null() | _IS_TCP | _IS_VERBS), devices
        )
        ends = (rows.select(device=f"{end}_device", **_WAYS) for end in ("src", "dst"))
        return pl.concat(ends).group_by("device").agg(pl.all().any())

    used = results.query(ways).group_by("device").agg(pl.all().any())
    return devices.frame.join(used, on="device", maintain_order="left")


def _check_sockets(
    ways: pl.DataFrame, devices: DeviceIndex, variables: Mapping[str, str], found: Judgement
) -> None:
    listed = devices.frame.select("host", "rdma_devices").drop_nulls()
    rdma = {host: names for host, names in listed.iter_rows() if names}
    if over_tcp := (rdma.keys() & ways.filter("tcp")["host"]) - {*ways.filter("verbs")["host"]}:
        found.note(f"{host_list(over_tcp)}: ops over tcp say nothing of the speed of RDMA there.")
    hosts = ways.group_by("host").agg(pl.col("sockets", "rdma").any())
    fell_back = in_order(hosts.filter("sockets", ~pl.col("rdma"))["host"])
    by_fabric = grouped(fell_back, lambda host: _fabric(rdma.get(host, ())))
    has_witness = bool(hosts["rdma"].any())
    for fabric, own in by_fabric.items():
        needs_plugin = bool(fabric and _FABRICS[fabric])
        off = {"NCCL_NET_PLUGIN": "none"} if needs_plugin else {"NCCL_IB_DISABLE": "[1-9].*"}
        start = f"NCCL used TCP sockets on {host_list(own)}"
        if fabric and (setting := _setting(variables, _ASKS_FOR_SOCKETS | off)):
            found.note(f"{start}, as {setting} asks, so {fabric} was not measured.")
            continue
        if fabric:
            remedy = _PLUGIN_REMEDY if needs_plugin else _VERBS_REMEDY
            message = (
                f"{start}, in place of {fabric} ({', '.join(rdma[own[0]][:_DEVICES_NAMED])}). "
                f"{remedy}. NCCL_DEBUG=INFO shows the cause, and NCCL_NET=Socket accepts sockets."
            )
        elif has_witness:
            message = f"{start}, where no RDMA port is active, unlike on other hosts. See ibstat."
        else:
            continue
        found.findings.append(fallback(message, own, own if has_witness else (), len(hosts)))


def _fabric(names: Collection[str]) -> str | None:
    fitting = (fabric for fabric, start in _FABRICS.items() for n in names if re.match(start, n))
    return next(fitting, None)


def _check_gpudirect(ways: pl.DataFrame, devices: DeviceIndex, found: Judgement) -> None:
    """Many boards lack GPUDirect by design, so only a GPU that is unlike its twins is at fault."""
    ways = ways.with_columns(has_witness=pl.col("direct").any().over("model", "local_name"))
    staged = ways.filter("staged", ~pl.col("direct"))
    remedy = (
        "check that the NIC beside the GPU is up, and that the drivers have DMA-BUF or peer memory "
        "(nvidia-peermem)"
    )
    if len(odd := staged.filter("has_witness")):
        names = gpu_names(odd, devices)
        message = (
            f"NCCL copied through host memory on {gpu_list(names)}, while like GPUs of other hosts "
            f"used GPUDirect RDMA: {remedy}."
        )
        count = ways["host"].n_unique()
        found.findings.append(fallback(message, odd["host"], odd["host"], count, names))
    if len(usual := staged.filter(~pl.col("has_witness"))):
        found.note(
            f"NCCL copied through host memory on {gpu_list(gpu_names(usual, devices))}, without "
            f"GPUDirect RDMA. If that is not by design, {remedy}."
        )


def _check_use_of_nvlink(
    ways: pl.DataFrame, devices: DeviceIndex, variables: Mapping[str, str], found: Judgement
) -> None:
    hosts = ways.group_by("host").agg(pl.col("nvlink", "rdma", "sockets", "verbs").any())
    ways = ways.with_columns(has_witness=pl.col("nvlink").any().over("nvlink_domain"))
    around = ways.filter("around_nvlink")
    if len(around) and not _setting(variables, _ASKS_FOR_NICS):
        # A GPU that took NVLink to some partner is named only if no other explains the detours.
        never = around.filter(~pl.col("nvlink"))
        named = never if len(never) else around
        names = gpu_names(named, devices)
        message = (
            f"NCCL used the NICs of {gpu_list(names)} inside an NVLink domain. Check that "
            "nvidia-imex runs there, that the job has an IMEX channel, and that NCCL is 2.21 or "
            "later. NCCL_MNNVL_ENABLE=0 accepts the NICs."
        )
        blamed = never.filter("has_witness")["host"]
        found.findings.append(fallback(message, named["host"], blamed, len(hosts), names))
    if len(idle := hosts.filter("nvlink", ~pl.any_horizontal("rdma", "sockets", "verbs"))):
        found.note(
            f"NCCL joined {host_list(idle['host'])} only over NVLink, so it did not measure the "
            "NICs there. For those, run again with NCCL_MNNVL_ENABLE=0."
        )


def _setting(variables: Mapping[str, str], patterns: Mapping[str, str]) -> str | None:
    """Return the first variable whose value fits its pattern, as `name=value`."""
    for name, pattern in patterns.items():
        if re.fullmatch(pattern, variables.get(name, ""), re.IGNORECASE):
            return f"{name}={variables[name]}"
    return None
