"""The report lists a run's NICs here: like ones together, and the odd ones by name."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from linkgauge.orchestrator.judge.findings import Coverage, some_of
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Block, Text, and_more, filled_table
from linkgauge.orchestrator.present.report.identities import Identity, nic_identity
from linkgauge.orchestrator.present.report.page import Folded, Item
from linkgauge.orchestrator.results.query import DeviceIndex

_STATES = ("faulty", "untested", "cleared", "not for data")
_ALIKE = ("model", "driver", "firmware", "link", "MTU", "PCIe")
_MAX_GROUPS = 40
_MAX_ODD_LISTED = 64
_MAX_NICS_LISTED = 256
_MAX_NAMES = 8
_MAX_LETTERS_OF_HOSTS = 80
_RARE_SHARE = 0.1
"""A group with less than this share of the NICs of its model is odd, though it was cleared."""


class _Nic(NamedTuple):
    host: str
    name: str
    state: str
    why_not_for_data: str
    identity: Identity


def nic_items(devices: DeviceIndex, coverage: Coverage) -> Iterator[Item]:
    states = {name: state for state in _STATES[:3] for name in getattr(coverage, state)}
    nics = []
    for row in devices.nics.iter_rows(named=True):
        state = states.get(devices.ends[row["number"]].name, _STATES[-1])
        why = (row["not_for_data"] or "") if state == _STATES[-1] else ""
        nics.append(_Nic(row["host"], row["name"], state, why, nic_identity(row)))
    by_kind = grouped(nics, lambda n: (n.state, n.why_not_for_data, *map(n.identity.get, _ALIKE)))
    groups = sorted(by_kind.values(), key=lambda own: (_STATES.index(own[0].state), -len(own)))
    yield from _table(list(map(_group_line, groups)), _MAX_GROUPS, "group")
    of_model = grouped(nics, lambda nic: nic.identity["model"])

    def is_odd(own: Sequence[_Nic]) -> bool:
        is_rare = len(own) < _RARE_SHARE * len(of_model[own[0].identity["model"]])
        # Where no NIC was tested, none is odd for that.
        is_left_out = own[0].state == "untested" and coverage.tested > 0
        return own[0].state == "faulty" or is_left_out or (is_rare and own[0].state != _STATES[-1])

    if odd := [nic for own in filter(is_odd, groups) for nic in own]:
        yield Text("NICs that are faulty, untested or unlike the others", "heading")
        yield from _table(list(map(_nic_line, odd)), _MAX_ODD_LISTED, "NIC")
    if len(odd) < len(nics) <= _MAX_NICS_LISTED:
        yield Folded("Each NIC", list(_table(list(map(_nic_line, nics)), len(nics), "NIC")))


def _table(lines: Sequence[dict[str, str]], most: int, noun: str) -> Iterator[Block]:
    yield from filled_table(lines[:most], left={name for line in lines[:1] for name in line})
    yield from and_more(len(lines) - most, f"more {noun}", "; the run's nics/ has them all")


def _group_line(nics: Sequence[_Nic]) -> dict[str, str]:
    first, names = nics[0], in_order(nic.name for nic in nics)
    hosts = {nic.host for nic in nics}
    listed = host_list(hosts)
    return {
        "verdict": ": ".join(filter(None, (first.state, first.why_not_for_data))),
        "NICs": f"{len(nics):,}",
        "names": some_of(names, _MAX_NAMES),
        "hosts": listed if len(listed) <= _MAX_LETTERS_OF_HOSTS else counted(len(hosts), "host"),
    } | {label: first.identity[label] for label in _ALIKE}


def _nic_line(nic: _Nic) -> dict[str, str]:
    return {"NIC": f"{nic.host}:{nic.name}", "verdict": nic.state} | nic.identity
