"""The hosts and NICs of a topology get the names that they have in a run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from linkgauge.orchestrator.fabric.fitting import fitted
from linkgauge.orchestrator.fabric.topology import Port, Topology
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import in_order, short_name


def named_hosts(topology: Topology) -> dict[str, list[str]]:
    """Return the hosts of the surest account, and Slurm's others, each with its known NICs."""
    nics = {
        host: sorted({cable.a.name for cable in own if cable.a.name})
        for host, own in topology.wiring.nics.items()
        if own[0].a.is_named_host
    }
    known = set(map(short_name, nics))
    others = (cable.a.node for cable in topology.on_basis("tree", "block") if cable.a.is_host)
    hosts = [*nics, *(host for host in others if short_name(host) not in known)]
    return {host: nics.get(host, []) for host in in_order(hosts)}


def matched(
    topology: Topology,
    hosts: Mapping[str, Iterable[str | None]],
    nics: Iterable[Mapping[str, Any]] = (),
) -> Topology:
    """Match NICs by port GUID, and else by name. Each of the `hosts` has its other names.

    The `nics` are rows of `nics/`. Traced cables have those names, and get the plan's ports.
    """
    if all(cable.basis == "traced" for cable in topology.cables):
        return topology
    names = {(name, host) for host, others in hosts.items() for name in (host, *others) if name}
    alike = grouped({(short_name(name), host) for name, host in names}, lambda pair: pair[0])
    host_of = {name: own[0][1] for name, own in alike.items() if len(own) == 1}
    in_files = {end.guid for cable in topology.cables for end in cable.nics}
    by_guid: dict[str | None, tuple[str, str]] = {}
    by_name: dict[tuple[str, str | None], tuple[str, bool]] = {}
    # A bond may have the address of its first member, which is the one that has the cable.
    for nic in sorted(nics, key=lambda nic: bool(nic["part_of"])):
        guid = (nic["hardware_address"] or "").replace(":", "").lower().removeprefix("0x")
        if guid in in_files:
            by_guid[guid] = nic["host"], nic["name"]
        device, number = nic["rdma_device"], nic["rdma_port"] or 1
        for name in filter(None, (nic["name"], f"{device}/{number}" if number > 1 else device)):
            by_name[nic["host"], name] = nic["name"], guid in in_files

    def in_run(end: Port) -> Port:
        if found := by_guid.get(end.guid):
            return end._replace(node=found[0], name=found[1])
        host = end.node if end.node in hosts else host_of.get(short_name(end.node))
        if not host or (end.guid and not end.is_host):
            return end
        name, has_own_guid = by_name.get((host, end.name), (end.name, False))
        if end.guid and has_own_guid:  # The description is another adapter's.
            return end._replace(node=f"H-{end.guid}")
        return Port(host, name, True, end.guid, end.lid, end.model, end.name)

    cables = [
        cable if cable.basis == "traced" else cable._replace(a=in_run(cable.a), b=in_run(cable.b))
        for cable in topology.cables
    ]
    return fitted(replace(topology, cables=cables))
