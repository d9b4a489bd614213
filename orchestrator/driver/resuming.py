"""Fit a stopped run to the ranks that are there now. Its cluster, and so its steps, stay."""

import json
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.manifest import describe_plan
from linkgauge.orchestrator.driver.startup import Discovery, discover_hosts
from linkgauge.orchestrator.model.cluster import Cluster, Rank
from linkgauge.orchestrator.model.errors import InputError, option
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.traits import title_of
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.store.reader import StoredRun
from linkgauge.version import __version__
from linkgauge.workers.protocol.inventory import Inventory

_DIFFERENCES_SHOWN = 8
_JUDGED_RUN_KEYS = ("nics_up", "min_nic_gbit_per_s")
"""The verdict takes these from the manifest. Other keys, such as the deadline, may change."""
_RESUMABLE_VERSIONS = ("0.1.0", __version__)
"""These releases give the same steps the same ids, and write a roster that this one reads."""


def check_resumable(earlier: StoredRun, dispatcher: str) -> None:
    manifest, start = earlier.manifest, f"cannot resume {earlier.directory}:"
    if earlier.has_only_counters:
        raise InputError(f"{start} it holds only counters, and no run of a plan.")
    if (version := manifest["versions"]["linkgauge"]) not in _RESUMABLE_VERSIONS:
        raise InputError(f"{start} linkgauge {version} began it. Use that, or start a new run.")
    if (name := manifest["dispatcher"]) != dispatcher:
        raise InputError(
            f"{start} it began under the {name} dispatcher, and this is {dispatcher}, whose paths "
            "may differ. Start it in the same way."
        )


def check_same_plan(earlier: StoredRun, plan: Plan) -> None:
    """Refuse a plan that differs from the run's once resolved, whatever its comments and units."""
    old, new = earlier.manifest["plan"], json.loads(json.dumps(describe_plan(plan)))
    leaves_gpus = plan.run.leaves_busy_gpus or old.get("run", {}).get("busy_gpus") == "leave"
    if leaves_gpus and (earlier.manifest["status"] != "complete" or earlier.damage):
        raise InputError(
            f"cannot resume {earlier.directory} with run.busy_gpus: leave, since other GPUs may be "
            "in use by now. Start a new run."
        )
    changes = list(_differences("counters", old["counters"], new["counters"]))
    for key in _JUDGED_RUN_KEYS:
        changes += _differences(f"run.{key}", old.get("run", {}).get(key), new["run"][key])
    for before, after in zip_longest(old["tests"], new["tests"]):
        test = before or after
        title = title_of(test["name"], test["sweep"])
        if not before or not after:
            changes.append(f"test {title} was {'removed' if before else 'added'}")
        elif (before["name"], before["pattern"]) != (after["name"], after["pattern"]):
            changes.append(f"test {title} is now {after['name']}, with pattern {after['pattern']}")
        else:
            changes += (
                f"test {title}: {c}" for c in _differences("", before["params"], after["params"])
            )
    if changes:
        if (more := len(changes) - _DIFFERENCES_SHOWN) > 0:
            changes[_DIFFERENCES_SHOWN:] = [f"and {more} more"]
        lines = "".join(f"\n- {line}" for line in changes)
        raise InputError(
            f"cannot resume {earlier.directory}, because the plan has changed:{lines}\n"
            f"Its manifest.json has the plan and the {option('--set')} arguments as they were."
        )


def reassign_ranks(
    agents: Agents, cluster: Cluster, ranks: int | None, earlier: StoredRun
) -> tuple[Discovery, dict[int, int]]:
    """Start the ranks, and give each of the run's a process on its host with all of its devices.

    By default there are as many ranks as before, or as many as the nodes that are left had.
    """
    if ranks is None and len(cluster.hosts) == 1 and not cluster.mpi:
        ranks = len(cluster.ranks)
    found = discover_hosts(agents, ranks, None if cluster.has_gpus else ())

    def known_as(number: int) -> str:
        """A run that began outside Slurm, or with format 1, knows its hosts by their own names."""
        now = found.inventories[number]
        return now.host if now.host in cluster.hosts else now.hostname or now.host

    free = grouped(found.inventories, known_as)
    dispatcher_ranks = {}
    for rank in cluster.ranks:
        for number in free.get(rank.host, ()):
            if _has_devices_of(rank, found.inventories[number]):
                dispatcher_ranks[rank.index] = number
                free[rank.host].remove(number)
                break
    if not dispatcher_ranks:
        raise InputError(
            f"cannot resume {earlier.directory}: none of its hosts is here with the devices that "
            f"it had. It began on {host_list(cluster.hosts)}."
        )
    return found, dispatcher_ranks


def _has_devices_of(rank: Rank, inventory: Inventory) -> bool:
    has_memory = any(node.index == rank.home_node for node in inventory.numa_nodes)
    return has_memory and {gpu.uuid for gpu in rank.gpus} <= {gpu.uuid for gpu in inventory.gpus}


def _differences(path: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _differences(f"{path}.{key}".lstrip("."), before.get(key), after.get(key))
    elif before != after:
        yield f"{path} was {json.dumps(before)}, and is now {json.dumps(after)}"
