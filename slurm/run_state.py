"""Read from a run's directory how far the run is, and whether its driver is alive."""

import fcntl
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from linkgauge.orchestrator.driver.heartbeat import last_beat
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.slurm.settings import SupervisorSettings

TICK_S = 0.25


@dataclass(frozen=True)
class RunState:
    """This is what the supervisor needs of a manifest, with Slurm's names for the nodes."""

    status: str | None = None
    """The status is None if there is no run, and "damaged" if a complete one needs mending."""
    stopped_because: str | None = None
    may_resume: bool = True
    nodes: frozenset[str] = frozenset()
    at_fault: frozenset[str] = frozenset()
    written_ns: int = 0
    is_one_line: bool = False
    """The plan has `run.output: line`, so a complete run exits 3 if it is not fully checked."""

    def has_work_for(self, node: str) -> bool:
        return (not self.nodes or node in self.nodes) and node not in self.at_fault


def read_state(directory: Path) -> RunState:
    """Read the manifest. An unreadable one counts as none, and the driver will say why."""
    try:
        with (directory / MANIFEST).open("rb") as file:
            manifest, written_ns = json.load(file), os.fstat(file.fileno()).st_mtime_ns
        # A run of format 1, or one that began outside Slurm, has other names for its hosts.
        names = {host: entry["slurm_name"] or host for host, entry in manifest["hosts"].items()}
        if len(set(names.values())) < len(names):  # Some launchers hand one node's name to all.
            names = {host: host for host in names}
        at_fault = frozenset(
            names[entry["host"]]
            for entry in manifest.get("left_out", ())
            if entry["is_at_fault"] and entry["host"] in names
        )
        status = manifest["status"]
        return RunState(
            "damaged" if status == "complete" and _is_damaged(directory) else status,
            manifest.get("stopped_because"),
            manifest.get("may_resume") is not False,
            frozenset(names.values()),
            # If most have failed, the fault was in what they share, and may have been mended.
            at_fault if 2 * len(at_fault) <= len(names) else frozenset(),
            written_ns,
            (manifest.get("plan") or {}).get("run", {}).get("output") == "line",
        )
    except (OSError, ValueError, KeyError, TypeError):
        return RunState()


def _is_damaged(directory: Path) -> bool:
    from linkgauge.orchestrator.store.reader import open_run  # This is slow to import.

    try:
        return bool(open_run(directory).damage)
    except InputError:
        return True


def is_locked(directory: Path) -> bool:
    """Return whether a driver, running or frozen, holds the directory."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def wait_for_lock(directory: Path, settings: SupervisorSettings, stop: Event) -> bool:
    """Wait for an earlier driver to unlock the directory, and return whether it did.

    Slurm cannot end a driver that is cut off, but that driver stops once it misses its agents.
    """
    heartbeat, silent_s = None, 0.0
    for _ in range(int(settings.start_timeout_s / TICK_S) + 1):
        if not is_locked(directory):
            return True
        latest = last_beat(directory)
        heartbeat, silent_s = latest, silent_s + TICK_S if latest == heartbeat else 0.0
        if silent_s > 3 * settings.silence_s or stop.is_set():
            break
        time.sleep(TICK_S)
    return False
