"""GPUs that have fallen out of their NVLink domain become findings here."""

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding, Judgement, gpu_list, gpu_names
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.results.query import DeviceIndex


def check_domains(devices: DeviceIndex, found: Judgement) -> None:
    """Name the GPUs that share no NVLink domain with another host, while their like do."""
    domain = pl.col("nvlink_domain")
    is_joined = domain.is_not_null() & (pl.n_unique("host").over(domain) > 1)
    # A domain's name is its fabric's UUID, a dot, and its clique in that fabric.
    gpus = devices.frame.filter("is_gpu").with_columns(
        is_joined=is_joined, fabric=domain.str.extract(r"(.*)\.")
    )
    apart = gpus.with_columns(is_split_off=pl.col("is_joined").any().over("fabric")).filter(
        domain.is_not_null(), ~pl.col("is_joined"), pl.col("is_joined").any().over("model")
    )
    lost = gpus.filter(domain.is_null(), domain.is_not_null().any().over("model"))
    remedy = "See the fabric's state in nvidia-smi -q, and the log of its manager."
    # An administrator may have split a fabric into cliques, so only no domain at all condemns.
    for own, cause, is_certain in (
        (lost, "in no NVLink domain, though other GPUs of that model are", True),
        (apart.filter("is_split_off"), "cut off from the other hosts of the NVLink fabric", False),
    ):
        if len(own):
            names, hosts = gpu_names(own, devices), tuple(in_order(own["host"]))
            is_few = 2 * len(hosts) <= gpus["host"].n_unique()
            finding = Finding(
                kind="nvlink_domain",
                symptom="down",
                message=f"{gpu_list(names)}: {cause}. {remedy}",
                hosts=hosts,
                bad_hosts=hosts if is_certain and is_few else (),
                devices=tuple(own["device"]),
                components=tuple(names),
            )
            found.findings.append(finding)
    if len(alone := apart.filter(~pl.col("is_split_off"))):
        found.note(
            f"{host_list(alone['host'])}: no other host of the run is in the same NVLink domain, "
            "so NVLink to other hosts was not measured."
        )
