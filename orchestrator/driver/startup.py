"""Start the ranks, learn what they have, and give each its place in the run."""

import secrets
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from zlib import crc32

from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.roster import assign
from linkgauge.workers.protocol.inventory import Inventory
from linkgauge.workers.protocol.messages import Discover, Failure, Ping, Pong, Setup


@dataclass(frozen=True)
class Discovery:
    """This is what the ranks found on their hosts, under the dispatcher's numbers for them."""

    inventories: dict[int, Inventory] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """This maps each host on which a rank's discovery failed to the cause."""


def discover_hosts(
    agents: Agents, ranks: int | None, gpus: Sequence[int] | None, leaves_busy_gpus: bool = False
) -> Discovery:
    """Start the ranks and ask what they have. They look for GPUs unless `gpus` is empty."""
    found, request = Discovery(), Discover(gpus is None or bool(gpus), leaves_busy_gpus)
    pongs: dict[int, Pong] = {}

    def ask(started: range) -> None:
        known = agents.dispatcher.hosts
        agents.hosts |= {rank: known.get(rank, socket.gethostname()) for rank in started}
        # The agent says where it is first, so that a worker that hangs on a GPU has a host.
        replies = agents.ask_to_start(dict.fromkeys(started, Ping()))
        pongs.update({rank: pong for rank, pong in replies.items() if isinstance(pong, Pong)})
        agents.hosts |= host_names(pongs)
        agents.machines = {rank: pong.machine for rank, pong in pongs.items()}
        for rank, reply in sorted(agents.ask_to_start(dict.fromkeys(started, request)).items()):
            if isinstance(reply, Failure):
                found.failures.setdefault(agents.hosts[rank], reply.cause)
            else:
                hostname = reply.host if reply.host != agents.hosts[rank] else None
                found.inventories[rank] = replace(reply, host=agents.hosts[rank], hostname=hostname)

    ask(started := agents.start(ranks))
    if not found.inventories:
        host, cause = next(iter(found.failures.items()))
        raise InputError(f"no rank can look at its host. On {host}: {cause}.")
    if ranks is None and len(started) == 1 and not found.inventories[0].gpus:
        ask(agents.start(2))  # One rank without a GPU would have nobody to send to.
    return found


def host_names(pongs: Mapping[int, Pong]) -> dict[int, str]:
    """Give each rank's machine a name of its own, which is Slurm's if that tells them apart.

    Otherwise it is the host name, with a few letters from `machine` where two have the same.
    """
    machines = {(pong.host, pong.machine): pong.slurm_name for pong in pongs.values()}
    if len(set(filter(None, machines.values()))) < len(machines):
        twins = Counter(host for host, _ in machines)
        machines = {
            (host, machine): f"{host}-{crc32(machine.encode()):08x}" if twins[host] > 1 else host
            for host, machine in machines
        }
    return {rank: str(machines[pong.host, pong.machine]) for rank, pong in pongs.items()}


def discover(
    agents: Agents, ranks: int | None, gpus: Sequence[int] | None, leaves_busy_gpus: bool = False
) -> Cluster:
    """Return the cluster that a run would have, without starting a run."""
    found = discover_hosts(agents, ranks, gpus, leaves_busy_gpus)
    return assign(list(found.inventories.values()), gpus, agents.dispatcher.mpi)


def worker_setups(
    cluster: Cluster, found: Discovery, dispatcher_ranks: Mapping[int, int]
) -> dict[int, Setup]:
    """Return the request that tells a new worker its rank and its devices, for each rank.

    `dispatcher_ranks` maps the run's ranks to the dispatcher's. They differ after a loss.
    """
    secret, setups = secrets.token_bytes(32), {}
    mpi_ranks = {rank: n for rank, n in dispatcher_ranks.items() if cluster.mpi and n != rank}
    for index, dispatcher_rank in dispatcher_ranks.items():
        rank, inventory = cluster.ranks[index], found.inventories[dispatcher_rank]
        neighbours = (other for other in cluster.hosts[rank.host] if other is not rank)
        others = {gpu.uuid for other in neighbours for gpu in other.gpus}
        shares_gpu = any(gpu.uuid in others for gpu in rank.gpus)
        # In a resumed run, a GPU may have another ordinal than it had at first.
        by_uuid = {gpu.uuid: gpu.ordinal for gpu in inventory.gpus}
        ordinals = tuple(g.ordinal if g in inventory.gpus else by_uuid[g.uuid] for g in rank.gpus)
        setups[index] = Setup(index, ordinals, shares_gpu, secret, mpi_ranks, inventory.visibility)
    return setups
