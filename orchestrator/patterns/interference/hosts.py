"""The two sides of a study may run on different hosts, each as if those were the whole cluster."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Annotated

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.hosts import host_list, short_name
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step
from linkgauge.orchestrator.patterns.fields import from_text
from linkgauge.workers.protocol.ops import Device, Op

_SHARE = re.compile(r"([1-9]\d?) ?%")
_MAX_HOSTS = 100_000


def _hosts(text: str) -> str:
    try:
        if _SHARE.fullmatch(text) or ("%" not in text and 0 < len(_names(text)) <= _MAX_HOSTS):
            return text
    except NodeSetException:
        pass
    raise ValueError(f'"{text}" is neither a list of hosts, such as node[1-4], nor 1% to 99%')


Hosts = Annotated[str, from_text(_hosts)]


def _names(text: str) -> NodeSet:
    return NodeSet(text, resolver=RESOLVER_NOGROUP)


def chosen_hosts(key: str, text: str, among: Sequence[str]) -> list[str]:
    """Return the named hosts, or a share that is spread evenly and has two hosts at least."""
    if share := _SHARE.fullmatch(text):
        count = min(len(among), max(2, round(len(among) * int(share[1]) / 100)))
        return [among[number * len(among) // count] for number in range(count)]
    known, names = {short_name(host) for host in among}, set(map(short_name, _names(text)))
    if unknown := names - known:
        cause = f"{host_list(unknown)} is not among the hosts for it, {host_list(among)}."
        raise ClusterMismatch.of_key(key, cause)
    return [host for host in among if short_name(host) in names]


def part_of(cluster: Cluster, hosts: Sequence[str]) -> Cluster:
    """Return the cluster of only these hosts, in which their ranks are counted from 0."""
    if len(hosts) == len(cluster.hosts):
        return cluster
    ranks = (rank for host in hosts for rank in cluster.hosts[host])
    return Cluster([replace(rank, index=n) for n, rank in enumerate(ranks)], cluster.mpi)


def steps_on(pattern: Pattern, cluster: Cluster, hosts: Sequence[str]) -> Iterator[Step]:
    """Yield a pattern's steps on these hosts, with the ranks that they have in the cluster."""
    if (part := part_of(cluster, hosts)) is cluster:
        yield from pattern.steps(cluster)
        return
    ranks = [rank.index for host in hosts for rank in cluster.hosts[host]]
    for step in pattern.steps(part):
        yield replace(step, ops=[_renumbered(op, ranks) for op in step.ops])


def _renumbered(op: Op, ranks: Sequence[int]) -> Op:
    def moved(value: object) -> object:
        if isinstance(value, Device):
            return replace(value, rank=ranks[value.rank])
        return tuple(map(moved, value)) if isinstance(value, tuple) else value

    return type(op)(*(moved(getattr(op, field.name)) for field in fields(op)))  # type: ignore[arg-type]
