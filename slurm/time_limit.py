"""Before a job is submitted, its run's time is estimated and held against its time limit."""

import math
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.units import format_seconds
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.planner.cost import DRIVER_S_FOR_AN_OP
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.slurm.submit import BatchJob

_START_S = 300.0
_MARGIN = 3
"""A login node knows nothing of the NICs' rates, and retests come on top of the planned steps."""
_NODES_PLANNED = 2
_SINFO_TIMEOUT_S = 10.0


class _Partition(NamedTuple):
    default_s: float = math.inf
    max_s: float = math.inf
    gpus: int = 0


class TimedJob(NamedTuple):
    """The job has the limit that it is to ask for, and its user is told the note and warning."""

    job: BatchJob
    note: str | None = None
    warning: str | None = None


def with_time_limit(job: BatchJob, plan: Plan, environment: Mapping[str, str]) -> TimedJob:
    """Ask for more than the partition's default if that is short. The user's own limit stands."""
    partition = _partition(
        _option(job.sbatch_args, "partition", environment.get("SBATCH_PARTITION"))
    )
    gpus = job.gpus_per_node or partition.gpus if job.gpus is None else len(job.gpus)
    try:
        estimated_s = _estimate_s(plan, job, gpus)
    except InputError:  # The plan needs something of the nodes that cannot be known here.
        return TimedJob(job)
    note = f"The run should take roughly {format_seconds(estimated_s)}, once it has started."
    needed_s = _START_S + _MARGIN * estimated_s
    if given := _option(job.sbatch_args, "time", environment.get("SBATCH_TIMELIMIT")):
        limit_s = _seconds(given)
    elif (limit_s := partition.default_s) < min(needed_s, partition.max_s):
        limit_s = min(needed_s, partition.max_s)
        option = f"--time={math.ceil(limit_s / 60)}"
        job = replace(job, sbatch_args=(option, *job.sbatch_args))
        note += f" The partition's default limit is too short, so the job asks for {option}."
    if limit_s >= estimated_s or job.requeue:
        return TimedJob(job, note)
    return TimedJob(
        job,
        note,
        f"The time limit of {format_seconds(limit_s)} will stop the run early. Add --requeue, or "
        f"give sbatch --time={math.ceil(needed_s / 60)}.",
    )


def _estimate_s(plan: Plan, job: BatchJob, gpus: int) -> float:
    """Only rounds have more steps on more nodes, so two nodes stand for all in other tests."""
    total_s = 0.0
    for is_in_rounds, nodes in ((True, job.nodes), (False, min(job.nodes, _NODES_PLANNED))):
        if tests := [t for t in plan.tests if isinstance(t.params, InRounds) == is_in_rounds]:
            cluster = roster.described(nodes, gpus, nodes * job.ranks_per_node)
            found = outline(replace(plan, tests=tuple(tests)), cluster)
            total_s += found.estimated_s + found.ops * (job.nodes / nodes - 1) * DRIVER_S_FOR_AN_OP
    return total_s


def _option(arguments: Sequence[str], name: str, default: str | None) -> str | None:
    """Return the last value that sbatch gets for an option, in its long or its short form."""
    found = re.findall(rf"(?:^|\0)(?:--{name}[=\0]|-{name[0]}\0?)([^\0]+)", "\0".join(arguments))
    return found[-1] if found else default


def _partition(names: str | None) -> _Partition:
    """Describe the first of these partitions, or the default one. Without Slurm there is none."""
    command = ["sinfo", "--noheader", "--format=%P %L %l %G"]
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SINFO_TIMEOUT_S)
        for name, default, most, gres in map(str.split, done.stdout.splitlines()):
            if name.rstrip("*") == names.split(",")[0] if names else name.endswith("*"):
                gpus = sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)(?=$|[,(])", gres)))
                return _Partition(min(_seconds(default), _seconds(most)), _seconds(most), gpus)
    return _Partition()


def _seconds(text: str) -> float:
    """Read a time as Slurm writes it. Zero, and a word such as `infinite`, set no limit."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        return math.inf
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return 86400 * int(found[1] or 0) + seconds or math.inf
