"""Take a whole run from a plan and a dispatcher to a run directory."""

import gc
import signal
import threading
from collections.abc import Container
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from linkgauge.orchestrator.dispatch import Dispatcher
from linkgauge.orchestrator.driver import manifest, resuming
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.health import Health
from linkgauge.orchestrator.driver.heartbeat import heartbeat
from linkgauge.orchestrator.driver.session import RunListener, Session
from linkgauge.orchestrator.driver.startup import Discovery, discover_hosts, worker_setups
from linkgauge.orchestrator.driver.topology import KnownFabric, stored_graph
from linkgauge.orchestrator.driver.tracing import trace_fabric
from linkgauge.orchestrator.fabric.topology import Topology
from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.errors import FatalStop, Stopped, explained
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.store import resuming as stored
from linkgauge.orchestrator.store.files import LockedDirectory
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.writer import RunWriter, check_free

_OBJECTS_BETWEEN_COLLECTIONS = 500_000
"""A step makes dozens of objects for each rank, and frees them without the cycle collector. At
Python's own threshold, that collector takes a quarter of a large run's time."""


@dataclass(frozen=True)
class Options:
    directory: Path
    ranks: int | None = None
    gpus: tuple[int, ...] | None = None
    """The run uses all GPUs if this is None, and none if it is empty."""
    resume: bool = False
    """Go on with the directory's run, if it has one."""
    dead: tuple[str, ...] = ()
    """Whoever started the ranks found these hosts dead."""
    topology: Topology = field(default_factory=Topology)


def run(
    plan: Plan,
    dispatcher: Dispatcher,
    options: Options,
    listener: RunListener,
    interrupt: Interrupt,
) -> None:
    """Run a plan. `InputError` comes before anything is written, and `Stopped` keeps the rows."""
    _remove_polars_signal_hook()
    # Polars starts its threads here. If they were refused later, writing the last rows would hang.
    pl.LazyFrame({"n": [0]}).select(pl.len()).collect()
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        agents = Agents(dispatcher, interrupt, listener.warn)

        def lock() -> LockedDirectory:
            directory = stack.enter_context(closing(LockedDirectory(options.directory)))
            stack.enter_context(heartbeat(directory.path, agents.liveness))
            return directory

        locked = earlier = None
        if options.resume and options.directory.is_dir():
            locked = lock()
            stored.clear_unstarted(locked)
            earlier = open_run(locked.path) if (locked.path / MANIFEST).exists() else None
        ranks = options.ranks or (plan.local_ranks if dispatcher.name == "local" else None)
        fabric, graph = KnownFabric(options.topology), None
        if earlier:
            resuming.check_resumable(earlier, dispatcher.name)
            cluster, graph = stored.read_roster(earlier), stored_graph(earlier)
            cluster.switch_graph = graph or SwitchGraph()
            fitted = outline(plan, cluster, agents.check_interrupt)
            resuming.check_same_plan(earlier, fitted.plan)
            if earlier.manifest["status"] == "complete" and not earlier.damage:
                return
            found, numbers = resuming.reassign_ranks(agents, cluster, ranks, earlier)
        else:
            check_free(options.directory)
            found = discover_hosts(agents, ranks, options.gpus, plan.run.leaves_busy_gpus)
            cluster = roster.assign([*found.inventories.values()], options.gpus, dispatcher.mpi)
            numbers = dict(enumerate(found.inventories))
        agents.renumber(numbers, {rank.index: rank.host for rank in cluster.ranks})
        if graph is None:
            traces = trace_fabric(plan, cluster, agents, numbers, fabric.is_discovered)
            cluster.switch_graph = fabric.graph_with(traces, cluster)
            fitted = outline(plan, cluster, agents.check_interrupt)
        if earlier:
            record = manifest.describe_resumed(earlier)
            record["steps"] = fitted.steps
        else:
            record = manifest.describe_run(fitted, dispatcher.name, dispatcher.versions)
        setups = worker_setups(cluster, found, numbers)
        locked = locked or lock()
        if not earlier:
            check_free(locked.path)  # Only now can nobody else write there.
            stored.write_roster(locked, cluster)
        progress = stored.prepare_to_resume(locked, earlier, record) if earlier else stored.NOTHING
        writer = stack.enter_context(closing(RunWriter(locked, record, progress.next_part)))
        listener.run_started(fitted, dispatcher.name, options.directory, progress.planned_steps)

        def warn(text: str) -> None:
            if text not in record["warnings"]:
                record["warnings"].append(text)
            listener.warn(text)

        health = Health(cluster, record, warn)
        try:
            for text in (*plan.warnings, *progress.warnings, *fitted.warnings):
                warn(text)
            if "devices" not in progress.with_rows:
                writer.add("devices", manifest.device_rows(cluster))
            if "nics" not in progress.with_rows:
                writer.add("nics", manifest.nic_rows(cluster))
            for text in fabric.store(writer, progress.with_rows):
                warn(text)
            _leave_out_absent(health, found, setups, options.dead)
            Session(fitted.plan, agents, setups, health, writer, listener).run(progress)
        except Exception as error:
            health.mark_lost(agents.lost, agents.own_host())
            stop = explained(error)
            record["stopped_because"] = str(stop)
            record["may_resume"] = isinstance(stop, Stopped) and not isinstance(stop, FatalStop)
            raise


def _remove_polars_signal_hook() -> None:
    """Polars hooks Ctrl-C as it is imported, and would raise while a step's rows are stored."""
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)


def _leave_out_absent(
    health: Health, found: Discovery, assigned: Container[int], dead: tuple[str, ...]
) -> None:
    """Record the hosts that are dead or failed discovery, and the ranks that have no process."""
    causes = dict.fromkeys(dead, "it was found dead")
    causes |= {host: f"a rank could not look at it: {why}" for host, why in found.failures.items()}
    present = {inventory.host for inventory in found.inventories.values()}
    for host, ranks in health.cluster.hosts.items():
        absent = [rank.index for rank in ranks if rank.index not in assigned]
        inventory = ranks[0].inventory
        names = (host, host.split(".")[0], inventory.slurm_name, inventory.hostname)
        own_causes = [causes.pop(name) for name in names if name and name in causes]
        if own_causes and (absent or host in found.failures):
            health.leave_out(host, absent, own_causes[0], is_at_fault=True)
        elif absent:
            why = "has fewer ranks or devices than before" if host in present else "is absent"
            health.leave_out(host, absent, f"on resuming, {host} {why}", is_at_fault=False)
    for host, cause in causes.items():
        health.leave_out(host, [], cause, is_at_fault=True)
