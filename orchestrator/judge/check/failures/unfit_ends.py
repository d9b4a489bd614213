"""An end that cannot do RDMA says so itself, so it is named and its partner is not."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    blaming,
    fallback,
    gpu_list,
    gpu_names,
    is_most_hosts,
)
from linkgauge.orchestrator.model.component import End, HostComponent, NicComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list, in_order, nic_list
from linkgauge.orchestrator.results.query import Results

_OF_HOSTS = {
    "no_verbs": "cannot use libibverbs",
    "memlock": "cannot lock enough memory for RDMA",
}
_OF_NICS = {
    "port_down": "lost its link",
    "unsupported": "cannot make the RDMA connections of this test",
}
_CODE = pl.coalesce("failure_code", "skip_code").alias("code")
HAS_UNFIT_END = (
    _CODE.is_in([*_OF_HOSTS, *_OF_NICS, "no_gpudirect"]) & pl.col("faulty_ends").is_not_null()
).fill_null(False)
_IS_RDMA = pl.col("queue_pairs").is_not_null()
"""A row that the planner skipped has this column, though it has no path."""
_SIDES = ("src", "dst")


class _Unfit(NamedTuple):
    code: str
    host: str
    nic: str
    device: str
    row: int
    """This is the first of its rows."""


def check_unfit_ends(results: Results, found: Judgement) -> set[str]:
    """Add the findings, and return the hosts that have such an end."""
    if results.statuses.keys() <= {"ok"} or not (unfit := list(_ends(results, HAS_UNFIT_END))):
        return set()
    tried = list(_ends(results, _IS_RDMA, is_faulty=False))
    for code, own in grouped(unfit, lambda end: end.code).items():
        if code == "no_gpudirect":
            _check_gpus(results, own, tried, found)
        else:
            found.findings += _findings(results, code, own, tried)
    return {end.host for end in unfit}


def _ends(results: Results, where: pl.Expr, is_faulty: bool = True) -> Iterator[_Unfit]:
    for side in _SIDES:
        nic = pl.col(f"{side}_nics").list.first().fill_null("")
        own = where & pl.col("faulty_ends").list.contains(side) if is_faulty else where
        counts = results.count(_CODE, f"{side}_host", nic, f"{side}_device", where=own)
        yield from (_Unfit(*row) for row in counts.drop("count").rows())


def _findings(
    results: Results, code: str, unfit: list[_Unfit], tried: list[_Unfit]
) -> Iterator[Finding]:
    """What most ends share is a fault of the set-up, and leaving hosts out would not mend it."""
    is_of_hosts, state = code in _OF_HOSTS, (_OF_HOSTS | _OF_NICS)[code]

    def place(end: _Unfit) -> tuple[str, str]:
        return end.host, "" if is_of_hosts else end.nic

    firsts = {key: min(end.row for end in own) for key, own in grouped(unfit, place).items()}
    places = sorted(firsts, key=lambda key: (len(key[0]), key))
    hosts, all_hosts = in_order(end.host for end in unfit), {end.host for end in tried}
    is_shared = is_most_hosts(len(hosts), len(all_hosts))
    rows = results.take([firsts[key] for key in places], ["test_index", "reason"])
    for (host, nic), row in zip(places, rows, strict=True):
        test, cause = results.tests[row["test_index"]].title, row["reason"].rstrip(".")
        first = f"The first op says: {cause}."
        if is_shared:
            subject = host_list(hosts) if is_of_hosts else f"NIC {nic_list(places)}"
            message = f"{test}: {subject} {state}. That is most hosts, so none is blamed. {first}"
            yield Finding(
                kind="cluster", symptom="down", message=message, test=test, hosts=(*hosts,)
            )
            return
        is_alone = len({end.nic for end in tried if end.host == host} - {""}) == 1
        part = NicComponent(End(host, "", nic), is_alone=is_alone) if nic else HostComponent(host)
        message = f"{test}: {part} {state}, so its links were not measured. {first}"
        yield Finding(symptom="down", message=message, test=test, **blaming(part))


def _check_gpus(
    results: Results, unfit: list[_Unfit], tried: list[_Unfit], found: Judgement
) -> None:
    """Many GPUs lack GPUDirect by design, so only one that is unlike its twins is at fault."""
    devices, lacking = results.device_index, [end.device for end in unfit]
    gpus = devices.frame.filter(pl.col("device").is_in([end.device for end in tried]), "is_gpu")
    gpus = gpus.with_columns(lacks=pl.col("device").is_in(lacking))
    gpus = gpus.with_columns(has_witness=(~pl.col("lacks")).any().over("model", "local_name"))
    by_witness = gpus.filter("lacks").partition_by("has_witness", as_dict=True)
    for (has_witness,), own in by_witness.items():
        names = gpu_names(own, devices)
        first = min(end.row for end in unfit if end.device in own["device"])
        cause = results.take([first], ["reason"])[0]["reason"].rstrip(".")
        start = f"No GPUDirect RDMA was measured on {gpu_list(names)}"
        if has_witness:
            message = f"{start}, while like GPUs of other hosts have it. {cause}."
            count = gpus["host"].n_unique()
            found.findings.append(fallback(message, own["host"], own["host"], count, names))
        else:
            found.note(f"{start}, which may be by design. {cause}.")
