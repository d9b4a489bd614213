"""A plan's `run.nics_up` holds NICs that carry no traffic to the plan, and to their siblings."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.nic_classes import (
    NicClasses,
    nic_terms,
    working_ports,
)
from linkgauge.orchestrator.judge.check.hardware.pcie_chains import (
    CHAIN_LIMITS_PORT,
    check_chains,
)
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about
from linkgauge.orchestrator.model.component import HostComponent
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.schema import Row

_SPEED, _IS_UP, _SIBLINGS = pl.col("gbit_per_s"), pl.col("is_up"), "siblings"
_MOST = 2 / 3
"""Of adapters with two ports, half of the ports may be spare or on a slower network."""


def check_expected_nics(results: Results, nics: NicClasses, found: Judgement) -> None:
    """Siblings are of one host and model, and lie as near to its GPUs, unlike a NIC for storage."""
    if not (terms := nic_terms(results)):
        return
    alike = pl.struct("host", "model", "link_layer", pl.col("nearest_gpus").list.len())
    frame = nics.frame.filter("is_expected", pl.col("part_of").is_null() | pl.col("is_physical"))
    frame = frame.with_columns(siblings=alike.hash())
    is_named = terms != ["auto"]
    if is_named:
        found.findings += _missing(results.device_index.hosts, frame, terms)
    found.findings += _down(frame, nics, is_named)
    least = results.manifest["plan"]["run"].get("min_nic_gbit_per_s")
    found.findings += _slow(frame.filter(_IS_UP), nics, least)
    ports = working_ports(frame).with_columns(like=_SIBLINGS, matters=CHAIN_LIMITS_PORT)
    check_chains(ports, "NIC", lambda nic: nics.component(nic["host"], nic["nic"]), found)


def _missing(hosts: list[str], frame: pl.DataFrame, terms: list[str]) -> Iterator[Finding]:
    for host in hosts:
        own = frame.filter(host=host)
        names = [*own["name"], *own["rdma_device"].drop_nulls()]
        for term in (term for term in terms if not any(fnmatchcase(name, term) for name in names)):
            message = f"{host} has no NIC {term}, which run.nics_up asks for."
            yield Finding(
                kind="host", symptom="down", message=message, **about(HostComponent(host))
            )


def _down(frame: pl.DataFrame, nics: NicClasses, is_named: bool) -> Iterator[Finding]:
    """A port that the plan does not name may be spare, unless it is set up or its siblings work."""
    counted = frame.with_columns(up=_IS_UP.sum().over(_SIBLINGS), count=pl.len().over(_SIBLINGS))
    for nic in counted.filter(~_IS_UP).to_dicts():
        if is_named:
            though = "run.nics_up asks for it"
        elif nic["addresses"] or nic["part_of"]:
            though = "it is configured"
        elif nic["rdma_device"] and nic["up"] > _MOST * nic["count"]:
            though = f"{nic['up']} of its {nic['count'] - 1} siblings are up"
        else:
            continue
        message = f"{nics.subject(nic)} is down, though {though}."
        yield Finding(symptom="down", message=message, **nics.blaming(nic))


def _slow(up: pl.DataFrame, nics: NicClasses, least: float | None) -> Iterator[Finding]:
    def finding(nic: Row, expected: float, whose: str) -> Finding:
        speed = nic["gbit_per_s"]
        has = f"has negotiated {speed:g} Gbit/s" if speed else "tells no speed"
        return Finding(
            symptom="below_rating",
            message=f"{nics.subject(nic)} {has}, against {expected:g} Gbit/s {whose}.",
            measured=speed and speed / 8,
            expected=expected / 8,
            unit="GB/s",
            **nics.blaming(nic),
        )

    if least:
        slow = up.filter(pl.col("part_of").is_null(), _SPEED.fill_null(0) < least)
        yield from (finding(nic, least, "in the plan") for nic in slow.to_dicts())
        return
    is_bond = pl.col("part_of").is_null() & (pl.len().over("host", "nic") > 1)
    for siblings in up.filter("is_physical", ~is_bond, _SPEED > 0).partition_by(_SIBLINGS):
        speeds = siblings["gbit_per_s"]
        usual = max(speeds.mode())
        if (speeds >= usual).sum() > _MOST * len(speeds):
            slow = siblings.filter(usual > _SPEED)
            yield from (finding(nic, usual, "for its siblings") for nic in slow.to_dicts())
