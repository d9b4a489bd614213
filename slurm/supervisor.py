"""See a run through inside a Slurm job: probe the nodes, launch, and resume without dead nodes.

python -m linkgauge.slurm.supervisor mpi|ray PLAN OUTPUT [OPTIONS...]
"""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from linkgauge.orchestrator.driver.heartbeat import last_beat
from linkgauge.orchestrator.model.errors import (
    InputError,
    InternalError,
    Stopped,
    explained,
)
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.interrupts import INTERRUPTED, STOP_SIGNALS
from linkgauge.slurm.allocation import Allocation, out_of_service
from linkgauge.slurm.job_log import say
from linkgauge.slurm.launches import Launch, LaunchResult
from linkgauge.slurm.node_watch import NodeWatch
from linkgauge.slurm.run_state import RunState, is_locked, read_state, wait_for_lock
from linkgauge.slurm.settings import SupervisorSettings, read_settings

_OUTCOMES = {
    0: "and passed its check",
    1: "and did not pass its check",
    Stopped.exit_code: "but is not fully checked",
}


class Supervisor:
    def __init__(
        self, dispatch: str, directory: Path, arguments: Sequence[str], settings: SupervisorSettings
    ) -> None:
        self._stop = Event()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._stop.set())
        self._dispatch = dispatch
        self._directory = directory
        self._arguments = [*arguments, f"--output={directory}", "--resume"]
        self._settings = settings
        self._allocation = Allocation()
        self._nodes = NodeWatch(self._allocation, settings.probe_timeout_s, self._stop)

    def run(self) -> int:
        """Return the exit code of a run that is complete, was refused, or met a fault of ours."""
        try:
            return self._launch_until_done()
        except Stopped:
            if self._stop.is_set():
                try:
                    self._requeue()
                except Stopped as error:
                    say(f"The requeue did not go as planned: {error}.")
                raise Stopped("the job got a signal. Finished steps are kept") from None
            raise
        finally:
            self._nodes.call_off()

    def _launch_until_done(self) -> int:
        limit = self._settings.relaunches
        if self._allocation.restarts:
            say(f"Job {self._allocation.job_id} starts again, and resumes its run.")
        elif is_locked(self._directory):
            raise InputError(f"{self._directory} is still being written by another linkgauge.")
        with suppress(OSError):  # The heartbeat needs it. The driver says why if it cannot be made.
            self._directory.mkdir(parents=True, exist_ok=True)
        self._probe()
        for relaunches in range(limit + 1):
            hosts = self._usable_hosts()
            if relaunches:
                say(f"Relaunch {relaunches} of at most {limit}, on {host_list(hosts)}.")
            before, earlier_beat = read_state(self._directory), last_beat(self._directory)
            ending, driver_node = self._launch(hosts)
            after = read_state(self._directory)
            beat = last_beat(self._directory)
            beat = beat if beat != earlier_beat else None
            if ending.code == InternalError.exit_code or (beat and beat.has_met_bug):
                raise InternalError("linkgauge has met a fault of its own, as the log says above.")
            verdicts = (0, 1, Stopped.exit_code) if after.is_one_line else (0, 1)
            if after.status == "complete" and (after != before or ending.code in verdicts):
                self._nodes.call_off()
                code = ending.code
                if code is None or code not in verdicts:
                    code = self._check(after)
                say(f"The run is complete, {_OUTCOMES[code]}.")
                return code
            ranks = [0] if ending.is_frozen else beat.lost if beat else ()
            per_node = self._allocation.ranks_per_node
            lost = {hosts[rank // per_node] for rank in ranks if self._dispatch == "mpi"}
            if 2 * len(lost) < len(hosts):  # Otherwise it may be the driver that is cut off.
                self._leave_out(lost)
            newly_dead = self._probe()
            if ending.code == InputError.exit_code and not newly_dead:
                raise InputError("The run was refused, as the log says above.")
            say(f"The run is not complete: {ending.cause}.")
            if driver_node not in self._nodes.dead:
                self._leave_out(lost)
            # To a driver that is cut off, it is all the others that have failed.
            if after != before and driver_node not in self._nodes.dead:
                self._stop_unless_resumable(after)
        raise Stopped(f"the run is not complete after {limit} relaunches (LINKGAUGE_RELAUNCHES)")

    def _launch(self, hosts: Sequence[str]) -> tuple[LaunchResult, str]:
        """Launch the run, and return how that ended and which node had the driver."""
        dead = [f"--dead={host_list(self._nodes.dead)}"] if self._nodes.dead else []
        arguments = [*self._arguments, *dead]
        launch = Launch(
            self._allocation,
            self._settings,
            hosts,
            self._directory,
            arguments,
            self._stop,
            self._nodes,
        )
        if self._dispatch == "mpi":
            return launch.under_mpi(), hosts[0]
        return launch.under_ray(), self._allocation.batch_host

    def _leave_out(self, lost: set[str]) -> None:
        """Leave out the nodes on which a rank fell silent, even if they answer Slurm."""
        if lost := lost - self._nodes.dead:
            say(f"A rank fell silent on {host_list(lost)}, which is left out.")
            self._mark_dead(lost)

    def _stop_unless_resumable(self, state: RunState) -> None:
        if state.stopped_because == INTERRUPTED and state.status == "stopped":
            self._stop.set()  # scancel --signal reaches only the ranks.
        if self._stop.is_set() or not state.may_resume:
            raise Stopped(f"a relaunch would not help: {state.stopped_because}")

    def _probe(self) -> set[str]:
        """Probe the nodes, and return those that have died since the last probe."""
        if silent := self._nodes.probe():
            say(f"No answer from {host_list(silent)}.")
        self._mark_dead(silent)
        return silent

    def _mark_dead(self, nodes: set[str]) -> None:
        self._nodes.forget(nodes)
        if 2 * len(self._nodes.dead) > len(self._allocation.nodes):
            raise Stopped(f"most of the job's nodes have failed: {host_list(self._nodes.dead)}")

    def _usable_hosts(self) -> list[str]:
        if not wait_for_lock(self._directory, self._settings, self._stop):
            raise Stopped(
                f"an earlier driver that cannot be ended still holds {self._directory}. "
                "Resume once its node has been restarted"
            )
        state = read_state(self._directory)
        if hosts := list(filter(state.has_work_for, self._nodes.alive)):
            return hosts
        raise Stopped(
            f"this job has none of the nodes that the run can go on with. "
            f"Resume it with --nodelist={host_list(state.nodes - state.at_fault)}"
        )

    def _check(self, state: RunState) -> int:
        """Work out the exit code of a run that is complete, though its launch ended badly."""
        command = [sys.executable, "-m", "linkgauge", "check", "--", str(self._directory)]
        if subprocess.run(command).returncode:
            return 1
        # A run of one line passes only if nothing was left unchecked, which `check` does not ask.
        return Stopped.exit_code if state.is_one_line else 0

    def _requeue(self) -> None:
        job, limit = self._allocation, self._settings.requeues
        for number in STOP_SIGNALS:  # A requeue sends SIGTERM, which scontrol has to survive too.
            signal.signal(number, signal.SIG_IGN)
        if not limit or job.is_cancelled():
            return
        if job.restarts >= limit:
            say(f"The job has used its {limit} requeues (LINKGAUGE_REQUEUES).")
            return
        state = read_state(self._directory)
        nodes = {node for node in self._nodes.alive if state.has_work_for(node)}
        nodes -= out_of_service(nodes)
        say(f"Requeue {job.restarts + 1} of at most {limit}.")
        job.requeue()
        if state.nodes and nodes:
            job.ask_for(nodes)


def main(arguments: Sequence[str]) -> int:
    try:
        match arguments:
            case ["mpi" | "ray" as dispatch, plan, output, *options]:
                settings = read_settings(os.environ)
                return Supervisor(dispatch, Path(output), [plan, *options], settings).run()
        raise InputError(__doc__)
    except Exception as caught:
        if os.environ.get("LINKGAUGE_TRACEBACK"):
            traceback.print_exc()
        error = explained(caught)
        say(error.as_printed)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
