"""What the drivers say of a NIC is held to what they say of its like in other hosts."""

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses, working_ports
from linkgauge.orchestrator.judge.check.hardware.pcie_chains import (
    CHAIN_LIMITS_PORT,
    check_chains,
)
from linkgauge.orchestrator.judge.findings import Finding, Judgement, components_named
from linkgauge.orchestrator.model.hosts import nic_list

_DIFFERENCES = {
    "model": ("the model", ("like",)),
    "mtu": ("the MTU", ("like",)),
    "driver": ("the driver", ("like", "model")),
    "firmware": ("the firmware", ("like", "model")),
    "numa_node": ("the NUMA node", ("like", "model")),
}
"""Each column has its name in a sentence, and should agree among NICs with the same keys."""
_NOTES_OF_A_SORT = 3
_SHARE_THAT_SETS_THE_SPEED = 0.25
_SPEED, _IS_UP, _MATTERS = pl.col("gbit_per_s"), pl.col("is_up"), pl.col("matters")


def check_descriptions(nics: NicClasses, devices: pl.DataFrame, found: Judgement) -> None:
    """A fault is a finding if the run used that NIC or its like, and otherwise a note."""
    is_for_data = (pl.col("not_for_data").is_null() | _MATTERS).any().over("host", "nic")
    matters = pl.col("is_used").any().over("like") & pl.col("is_networked")
    frame = nics.frame.filter(pl.col("number").is_not_null()).with_columns(matters=matters)
    frame = frame.filter(is_for_data, pl.col("part_of").is_null() | pl.col("is_physical"))
    # Where no traffic left the host, `check_expected_nics` has said all that there is to say.
    frame = frame.filter(pl.col("is_networked") | ~pl.col("is_expected"))
    if frame.is_empty():
        return
    own = Judgement()
    _check_states(frame, nics, own)
    ports = working_ports(frame)
    _check_speeds(ports, nics, own)
    _check_chains(ports, nics, devices, own)
    _note_differences(frame.filter(pl.col("part_of").is_null()), own)
    found.notes += own.notes
    named = components_named(each for each in found.findings if each.symptom == "down")
    for finding in own.findings:
        if named.isdisjoint(finding.components):
            named.update(finding.components)
            found.findings.append(finding)


def _check_states(frame: pl.DataFrame, nics: NicClasses, found: Judgement) -> None:
    """A port without an address that is down in most hosts is taken to be spare."""
    down = frame.with_columns(up=_IS_UP.sum().over("like"), count=pl.len().over("like"))
    down = down.filter(~_IS_UP)
    is_configured = pl.col("addresses").list.len() > 0
    is_wanted = is_configured | (2 * pl.col("up") >= pl.col("count"))
    is_fault = _MATTERS & is_wanted & (pl.col("up") > 0)
    found.findings += (
        Finding(
            symptom="down",
            message=f"{nics.subject(nic)} is down. Its like is up in {nic['up']:,} of "
            f"{nic['count']:,} hosts.",
            **nics.blaming(nic),
        )
        for nic in down.filter(is_fault).sort("part_of").to_dicts()
    )
    if len(others := down.filter(~is_fault, is_configured | (pl.col("up") > 0))):
        found.note(f"{_listed(others)}: down, but not needed by this run.")


def _check_speeds(ports: pl.DataFrame, nics: NicClasses, found: Judgement) -> None:
    """Hold a NIC to its own model, or to its network if no other NIC there is of that model."""
    position = (pl.len() * _SHARE_THAT_SETS_THE_SPEED).ceil().cast(pl.UInt32) - 1
    usual, possible = _SPEED.sort(descending=True).get(position), pl.col("max_gbit_per_s")
    ports = ports.filter(_SPEED > 0)
    if ports.is_empty():
        return
    model = ("like", "model", "max_gbit_per_s")
    ports = ports.with_columns(
        expected=pl.when(pl.len().over(model) == 1, possible >= usual.over("like"))
        .then(usual.over("like"))
        .otherwise(usual.over(model))
    )
    is_slow = pl.col("expected") > _SPEED
    found.findings += (
        Finding(
            symptom="below_rating",
            message=f"{nics.subject(nic)} has negotiated {nic['gbit_per_s']:g} Gbit/s, against "
            f"{nic['expected']:g} Gbit/s for its like in other hosts.",
            measured=nic["gbit_per_s"] / 8,
            expected=nic["expected"] / 8,
            unit="GB/s",
            **nics.blaming(nic),
        )
        for nic in ports.filter(is_slow, _MATTERS).to_dicts()
    )
    negotiated = "negotiated {gbit_per_s:g} Gbit/s"
    unused = negotiated + ", against {expected:g} in other hosts, but not needed by this run"
    _note_groups(ports.filter(is_slow, ~_MATTERS), ("gbit_per_s", "expected"), unused, found)
    by_design = ports.filter(~is_slow, possible > _SPEED, _MATTERS)
    sentence = negotiated + " of a possible {max_gbit_per_s:g}, which is taken to be by design"
    _note_groups(by_design, ("gbit_per_s", "max_gbit_per_s"), sentence, found)


def _check_chains(
    ports: pl.DataFrame, nics: NicClasses, devices: pl.DataFrame, found: Judgement
) -> None:
    """A chain that still carries all that the port can is no fault. Older CPUs have older slots."""
    cpus = devices.filter(pl.col("uuid").is_null()).group_by("host").agg(cpu=pl.first("model"))
    ports = ports.join(cpus, "host", "left", maintain_order="left").with_columns(
        like=pl.struct("like", "model", "cpu").hash(),
        matters=_MATTERS & CHAIN_LIMITS_PORT,
    )
    check_chains(ports, "NIC", lambda nic: nics.component(nic["host"], nic["nic"]), found)


def _note_differences(frame: pl.DataFrame, found: Judgement) -> None:
    for column, (noun, keys) in _DIFFERENCES.items():
        known = frame.select("host", "name", *keys, value=column).drop_nulls("value")
        known = known.with_columns(usual=pl.col("value").mode().sort().last().over(keys))
        sentence = noun + " is {value}, where most of their like have {usual}"
        odd = known.filter(pl.col("value") != pl.col("usual"))
        _note_groups(odd, ("value", "usual"), sentence, found)


def _note_groups(nics: pl.DataFrame, keys: tuple[str, str], words: str, found: Judgement) -> None:
    """Write a note for each of the largest groups, with its columns filled into the words."""
    groups = sorted(nics.partition_by(keys), key=len, reverse=True)
    for number, group in enumerate(groups[:_NOTES_OF_A_SORT], 1):
        more = sum(map(len, groups[number:])) if number == _NOTES_OF_A_SORT else 0
        ending = f" The dataset nics/ has {more:,} more of this sort." if more else ""
        found.note(f"{_listed(group)}: {words.format(**group.row(0, named=True))}.{ending}")


def _listed(nics: pl.DataFrame) -> str:
    return f"NIC {nic_list(nics.select('host', 'name').iter_rows())}"
