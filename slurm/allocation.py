"""Probe a job's nodes, and ask Slurm's controller about the job or to requeue it."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from threading import Event

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from linkgauge.orchestrator.model.errors import InputError, Stopped
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.slurm.job_log import say

_CONTROLLER_TIMEOUT_S = 60.0
_PROBES_AT_ONCE = 64
_UPDATE_RETRIES = 10
_PROBE_SCRIPT = """
if test -x "$0"; then echo "linkgauge-probe $SLURMD_NODENAME"; else echo "$0 is missing" >&2; fi
"""
_NARROWING = (
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU", "SLURM_TRES_PER_TASK"),
    *("SLURM_GPUS", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU"),
    *("SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "SLURM_MEM_PER_NODE", "SLURM_EXACT"),
)
"""Through these variables srun would repeat the job's requests, and get only a part of a node."""


def srun(nodes: Collection[str], tasks_per_node: int) -> list[str]:
    """Return the start of an srun command whose tasks have all that the job has on their nodes.

    Binding GPUs to ranks would cost peer access. Slurm counts a step on a dead node as running,
    so later steps must overlap it. A step would inherit sbatch's --export=NONE, and have no PATH.
    """
    gpus = min(_unrequested_gpus().values(), default=0)
    return [
        *("env", *(f"--unset={name}" for name in _NARROWING if name in os.environ)),
        *("srun", "--overlap", "--export=ALL", "--cpu-bind=none", "--gpu-bind=none"),
        f"--nodelist={host_list(nodes)}",
        *(f"--nodes={len(nodes)}", f"--ntasks={len(nodes) * tasks_per_node}"),
        f"--ntasks-per-node={tasks_per_node}",
        *([f"--gpus-per-node={gpus}"] if gpus else []),
    ]


@cache
def _unrequested_gpus() -> dict[str, int]:
    """Return how many GPUs the job holds on each node, unless it asked for a number per node.

    An exclusive job holds every GPU of its nodes, but a step inherits only what the job asked for.
    """
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        return {}
    job = _output("scontrol", "--details", "show", "job", job_id)
    if re.search(r"^ *TresPerNode=\S*\bgpu\b", job, re.MULTILINE):
        return {}
    # A line is like "Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:4(IDX:0-3),nic:1(IDX:0)".
    return {
        node: sum(map(int, re.findall(r"(?:^|,)gpu(?::[^,(]+)?(?::|\(CNT:)(\d+)(?=[(),]|$)", held)))
        for nodes, held in re.findall(r"^ *Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", job, re.MULTILINE)
        for node in NodeSet(nodes, resolver=RESOLVER_NOGROUP)
    }


def end_process(process: "subprocess.Popen[str]", grace_s: float) -> None:
    """Send SIGTERM and then SIGKILL. On the first, srun kills its step but waits for dead nodes."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(grace_s)
    process.kill()
    with suppress(subprocess.TimeoutExpired):  # It may hang in the kernel.
        process.wait(grace_s)


def out_of_service(nodes: Collection[str]) -> set[str]:
    """Return the nodes that are down or drained. A job that asks for one waits for its repair."""
    states = "--states=down,drain,fail,no_respond"
    with suppress(Stopped):
        return set(
            _output("sinfo", "-h", "-N", "-o%N", states, f"--nodes={host_list(nodes)}").split()
        )
    return set()


class Allocation:
    def __init__(self) -> None:
        if "SLURM_JOB_NODELIST" not in os.environ:
            raise InputError("This is not a Slurm job. Start the script with sbatch.")
        self.job_id = os.environ["SLURM_JOB_ID"]
        self.nodes = _output(
            "scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]
        ).split()
        """The nodes are in the order in which Slurm gives them ranks."""
        self.batch_host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self.ranks_per_node = int(os.environ.get("SLURM_NTASKS_PER_NODE", "1"))
        self.restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        if len(set((gpus := _unrequested_gpus()).values())) > 1:
            fewest = min(gpus.values())
            say(
                f"Slurm has only {counted(fewest, 'GPU')} on "
                f"{host_list(node for node in gpus if gpus[node] == fewest)}, and gives a step the "
                "same number on every node, so the other nodes' further GPUs are not measured. "
                "Submit one job for each kind of node."
            )

    def probe(self, nodes: Sequence[str], timeout_s: float, stop: Event) -> set[str]:
        """Return the nodes that can start a task and that see this Python.

        Slurm passes a launch on from node to node, so one dead node can hide others. Those that
        do not answer together are therefore asked again, each alone, and their errors are printed.
        """

        def ask(some: Sequence[str]) -> tuple[set[str], str]:
            return _probe(some, timeout_s, stop) if some and not stop.is_set() else (set(), "")

        answers, _ = ask(nodes)
        silent = [node for node in nodes if node not in answers]
        with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
            alone = dict(zip(silent, pool.map(ask, [[node] for node in silent]), strict=True))
        for answer, _ in alone.values():
            answers |= answer
        errors = {node: error for node, (answer, error) in alone.items() if error and not answer}
        if errors and not answers:  # This host is alive, so an error for it is srun's own.
            answer, error = alone.get(self.batch_host) or ask([self.batch_host])
            if error and not answer:
                raise Stopped(f"srun cannot start a task on any node, not even this one: {error}")
        for error, failed in grouped(errors, errors.__getitem__).items():
            say(f"The probe of {host_list(failed)} failed: {error}.")
        return answers

    def is_cancelled(self) -> bool:
        """Return whether the job was cancelled or preempted. The time limit sends SIGTERM too."""
        job = _output("scontrol", "show", "job", self.job_id)
        return not re.search(r"^ *JobState=(RUNNING|\w+ Reason=TimeLimit)", job, re.MULTILINE)

    def requeue(self) -> None:
        with suppress(Stopped):  # This is needed only where jobs may not requeue by default.
            self._update("Requeue=1")
        _output("scontrol", "requeue", self.job_id)

    def ask_for(self, nodes: Collection[str]) -> None:
        """Choose the nodes of the job's next start. Before `requeue`, this would shrink the job."""
        tasks = len(nodes) * self.ranks_per_node
        changes = [f"ReqNodeList={host_list(nodes)}", f"NumNodes={len(nodes)}-{len(nodes)}"]
        changes += [f"NumTasks={tasks}", f"NumCPUs={tasks}"]
        for _ in range(_UPDATE_RETRIES):  # Slurm refuses while accounting enters the requeued job.
            with suppress(Stopped):
                return self._update(*changes)
            time.sleep(1)
        return self._update(*changes)

    def _update(self, *changes: str) -> None:
        _output("scontrol", "update", f"JobId={self.job_id}", *changes)


def _probe(nodes: Sequence[str], timeout_s: float, stop: Event) -> tuple[set[str], str]:
    """Return the nodes that answer, and the errors that srun gave before it was told to end."""
    options = ["--mpi=none", "--no-kill", "--kill-on-bad-exit=0", "--job-name=probe"]
    process = subprocess.Popen(
        [*srun(nodes, 1), *options, "/bin/sh", "-c", _PROBE_SCRIPT, sys.executable],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    turns, errors = 20, ""
    for _ in range(turns):
        try:
            errors = process.communicate(timeout=timeout_s / turns)[1]
        except subprocess.TimeoutExpired as waiting:
            errors = (waiting.stderr or b"").decode(errors="replace")
        if process.returncode is not None or stop.is_set():
            break
    end_process(process, 0.3)
    names = re.findall(r"linkgauge-probe (\S+)", process.communicate()[0])
    causes = dict.fromkeys(
        re.sub(r"^srun: (error: )?|\.$", "", line)
        for line in errors.splitlines()
        if "lacks support for cpu binding" not in line  # This only answers our --cpu-bind=none.
    )
    return set(names), "; ".join(causes)


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_CONTROLLER_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Stopped(f"{command[0]} failed: {error}") from None
    if done.returncode:
        raise Stopped(f"{' '.join(command[:2])} failed: {done.stderr.strip()}")
    return done.stdout
