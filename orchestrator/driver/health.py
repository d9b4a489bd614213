"""Keep track of which nodes and NICs still take part in a run, and record why the others do not.

A node here is a host, or a rank where the run has only one host.
"""

import socket
from collections.abc import Callable, Mapping, Sequence

from linkgauge.orchestrator.model.bound_paths import BoundPath
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.errors import FatalStop
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list, nic_list
from linkgauge.orchestrator.model.networks import NicKey
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.workers.protocol.messages import Failure

Node = str | int

_RISING_BLAME = [False, None, True]
_OVER: dict[BoundPath, str] = {"tcp": "", "rdma": " over RDMA"}


class Health:
    """This takes nodes and NICs out of `cluster`, and records them in the manifest."""

    def __init__(self, cluster: Cluster, manifest: Manifest, warn: Callable[[str], None]) -> None:
        self.cluster, self.warn = cluster, warn
        self._records = manifest["left_out"]
        self._nic_records = manifest.setdefault("down_nics", [])
        self.nodes_are_hosts = len(cluster.hosts) > 1
        self.ranks_by_node = grouped(range(len(cluster.ranks)), self.node_of)
        self._failed: set[Node] = set()

    def node_of(self, rank: int) -> Node:
        return self.cluster.ranks[rank].host if self.nodes_are_hosts else rank

    def takes_part(self, node: Node) -> bool:
        return not any(rank in self.cluster.left_out for rank in self.ranks_by_node[node])

    def leave_out(
        self, host: str, ranks: Sequence[int], cause: str, is_at_fault: bool | None
    ) -> None:
        """Leave out some ranks of a host, or with no ranks record a host that never took part.

        `is_at_fault` is None where nothing can tell whose fault it was.
        """
        cluster = self.cluster
        is_whole = not ranks or len(ranks) == len(cluster.hosts[host])
        name = host if is_whole else f"rank {', '.join(map(str, ranks))} on {host}"
        reason = f"{name} was left out: {cause}"
        cluster.left_out |= dict.fromkeys(ranks, reason)
        known = (r for r in self._records if (r["host"], r["ranks"]) == (host, list(ranks)))
        blame = _RISING_BLAME.index
        if any(blame(record["is_at_fault"]) >= blame(is_at_fault) for record in known):
            return
        slurm_name = cluster.ranks[ranks[0]].inventory.slurm_name if ranks else None
        record = {"host": host, "slurm_name": slurm_name, "ranks": list(ranks), "reason": reason}
        self._records.append(record | {"is_at_fault": is_at_fault})
        self.warn(f"{reason}.")

    def mark_failed(self, rank: int, cause: str, is_at_fault: bool | None = True) -> None:
        """Leave out the whole node of a rank that has failed."""
        if rank not in self.cluster.left_out:
            self._failed.add(node := self.node_of(rank))
            host = self.cluster.ranks[rank].host
            self.leave_out(host, self.ranks_by_node[node], cause, is_at_fault)

    def mark_down(self, nics: Sequence[NicKey], path: BoundPath) -> None:
        """Skip the later ops of these NICs. Their hosts go on."""
        self._record_path(nics, path)
        for name, own in grouped(nics, lambda nic: nic[1]).items():
            hosts = host_list(host for host, _ in own)
            reason = f"NIC {name} of {hosts} reached no partner{_OVER[path]}"
            self.cluster.down_nics |= dict.fromkeys(own, reason)
            records = [{"host": host, "nic": name} for host, _ in own]
            self._nic_records += [record for record in records if record not in self._nic_records]
            self.warn(f"{reason}, so its later ops are skipped.")

    def mark_cut_off(self, switch: str, nics: Sequence[NicKey], path: BoundPath) -> None:
        """Skip the later ops between these NICs of a leaf and all others."""
        reason = f"{nic_list(nics)} on {switch} reached no other switch{_OVER[path]}"
        self._record_path(nics, path)
        self.cluster.cut_off |= dict.fromkeys(nics, reason)
        self.warn(f"{reason}, so the later ops that would leave it are skipped.")

    def _record_path(self, nics: Sequence[NicKey], path: BoundPath) -> None:
        """A network may pass TCP and no RDMA, while a NIC that TCP cannot cross is dead."""
        cluster = self.cluster
        if path == "tcp":
            cluster.only_over_rdma.difference_update(nics)
        else:
            cluster.only_over_rdma.update({*nics}.difference(cluster.down_nics, cluster.cut_off))

    def mark_lost(self, lost: Mapping[int, Failure], own: str | None) -> None:
        """Leave out lost agents' nodes. Of only two hosts, the driver's may be the one cut off."""
        hosts, own = self.cluster.hosts, own or socket.gethostname()
        for rank, failure in lost.items():
            host = self.cluster.ranks[rank].host
            if hosts.keys() - {own} == {host} and all(each.index in lost for each in hosts[host]):
                self.mark_failed(rank, f"{failure.cause}, or {own} was cut off from it", None)
            else:
                self.mark_failed(rank, failure.cause)

    def check_enough_left(self) -> None:
        """Stop the run if most of its nodes have failed, or if no rank is left."""
        failed, nodes = len(self._failed), len(self.ranks_by_node)
        if 2 * failed > nodes or len(self.cluster.left_out) == len(self.cluster.ranks):
            what = counted(nodes, "host" if self.nodes_are_hosts else "rank")
            raise FatalStop(f"{failed} of {what} failed, so the fault may be in what they share")
