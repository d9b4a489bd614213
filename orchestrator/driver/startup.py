"""Starts the ranks, and learns what they have."""

from collections.abc import Iterable, Sequence

from linkgauge.orchestrator.cluster import Cluster, Rank
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.errors import InputError, Stopped
from linkgauge.orchestrator.roster import assign
from linkgauge.workers.inventory import Inventory
from linkgauge.workers.messages import Discover, Failure, Setup

START_TIMEOUT_S = 300.0
"""Importing CuPy from a shared file system, on many nodes at once, can take minutes."""


def discover(agents: Agents, ranks: int | None, gpus: Sequence[int] | None) -> Cluster:
    """`gpus` of None is all of them, and an empty one is none."""
    request = Discover(use_gpus=gpus is None or bool(gpus))
    inventories = _inventories(agents, range(agents.dispatcher.start(ranks)), request)
    if ranks is None and len(inventories) == 1 and not inventories[0].gpus:
        # One rank without a GPU would have nobody to send to.
        inventories += _inventories(agents, range(1, agents.dispatcher.start(2)), request)
    agents.hosts = {rank: inventory.host for rank, inventory in enumerate(inventories)}
    return assign(inventories, gpus, agents.dispatcher.mpi)


def set_up(agents: Agents, cluster: Cluster, ranks: Iterable[int], secret: bytes) -> None:
    """Give new workers their devices."""
    requests = {rank: _setup(cluster.ranks[rank], cluster, secret) for rank in ranks}
    for rank, reply in agents.ask(requests, START_TIMEOUT_S).items():
        if isinstance(reply, Failure):
            raise Stopped(f"{agents.name(rank)} cannot open its devices: {reply.cause}")


def _setup(rank: Rank, cluster: Cluster, secret: bytes) -> Setup:
    others = {
        gpu.uuid for other in cluster.hosts[rank.host] if other is not rank for gpu in other.gpus
    }
    shares_gpu = any(gpu.uuid in others for gpu in rank.gpus)
    return Setup(rank.index, tuple(gpu.ordinal for gpu in rank.gpus), shares_gpu, secret)


def _inventories(agents: Agents, ranks: range, request: Discover) -> list[Inventory]:
    replies = agents.ask(dict.fromkeys(ranks, request), START_TIMEOUT_S)
    for rank, reply in replies.items():
        if isinstance(reply, Failure):
            raise InputError(f"rank {rank} cannot look at its host: {reply.cause}.")
    return [replies[rank] for rank in ranks]
