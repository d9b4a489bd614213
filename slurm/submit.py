"""Write a batch script, submit it to Slurm, and follow its job."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from linkgauge.orchestrator.judge.check.standing import standing_of
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.model.errors import InputError, InternalError, Stopped
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.results.query import open_results
from linkgauge.slurm.allocation import out_of_service
from linkgauge.slurm.run_state import is_locked, read_state
from linkgauge.slurm.settings import read_settings

SCRIPT = "job.sbatch"
PLAN_STEM = "job"
LOG = "job.log"
JOB_ID = "job.id"

REQUEUES = 10
"""--requeue allows this many, unless LINKGAUGE_REQUEUES says otherwise."""

# The scripts that work with plain sbatch are the templates: `submit` keeps what follows this line.
_TEMPLATES = {"mpi": "survey.sbatch", "ray": "ray.sbatch"}
_END_OF_SETTINGS = "# End of settings.\n"
_ALSO_GOT = "# sbatch also got: "

_MAX_POLL_S = 30.0
_FINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


@dataclass(frozen=True)
class BatchJob:
    nodes: int
    ranks_per_node: int
    gpus_per_node: int | None
    gpus: tuple[int, ...] | None
    dispatch: str
    sbatch_args: tuple[str, ...]
    requeue: bool = False
    topology: Mapping[str, str] = field(default_factory=dict)
    """The job gets a copy of each topology file, with this name and text."""


@dataclass(frozen=True)
class SubmittedJob:
    job_id: str
    directory: Path
    log_bytes: int
    """Earlier jobs have left this much in the log."""


@dataclass(frozen=True)
class _JobEnd:
    state: str
    exit_code: int | None = None

    def __str__(self) -> str:
        return self.state if self.exit_code is None else f"{self.state}, exit code {self.exit_code}"


def script(job: BatchJob, plan: Plan, directory: Path) -> str:
    """Return the batch script. Users' text enters it only quoted, and below the #SBATCH lines."""
    # The copy of the plan has another file name, which would otherwise become the plan's name.
    settings = (*plan.overrides, f"name={json.dumps(plan.name, ensure_ascii=False)}")
    if plan.folder:
        settings += (f"folder={json.dumps(str(plan.folder), ensure_ascii=False)}",)
    options = [f"--set={setting}" for setting in settings]
    options += (f"--topology={directory / name}" for name in job.topology)
    if job.gpus is not None:
        options.append(f"--gpus={','.join(map(str, job.gpus)) or 'none'}")
    directives = [
        f"--job-name=linkgauge-{re.sub(r'[^A-Za-z0-9_.-]+', '-', plan.name)[:40]}",
        f"--nodes={job.nodes}",
        f"--ntasks-per-node={job.ranks_per_node}",
        "--exclusive",
        "--no-kill",
        "--signal=B:USR2@30",
        "--open-mode=append",
        *([f"--gpus-per-node={job.gpus_per_node}"] if job.gpus_per_node else []),
    ]
    template = files("linkgauge.slurm").joinpath(_TEMPLATES[job.dispatch]).read_text("utf-8")
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        f"{_ALSO_GOT}{json.dumps(job.sbatch_args)}",
        f"python={shlex.quote(sys.executable)}",
        f"plan={shlex.quote(str(directory / (PLAN_STEM + plan.suffix)))}",
        f"output={shlex.quote(str(directory))}",
        f"options=({shlex.join(options)})",
        f"export LINKGAUGE_REQUEUES=${{LINKGAUGE_REQUEUES:-{REQUEUES if job.requeue else 0}}}",
        _END_OF_SETTINGS,
    ]
    return "\n".join(lines) + template.partition(_END_OF_SETTINGS)[2]


def submit(job: BatchJob, text: str, plan: Plan, directory: Path) -> SubmittedJob:
    """Submit the script `text`. The job gets a copy of the plan as it is now."""
    made: list[Path] = []
    try:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            contents = {SCRIPT: text, PLAN_STEM + plan.suffix: plan.text, **job.topology}
            for name, content in contents.items():
                with (directory / name).open("x", encoding="utf-8") as file:
                    made.append(directory / name)
                    file.write(content)
        except OSError as error:
            raise InputError(_explain(error, directory)) from None
        return _sbatch(directory, job.sbatch_args, os.environ)
    except InputError:
        for path in made:
            path.unlink()
        raise


def resubmit(directory: Path, sbatch_args: Sequence[str], requeue: bool) -> SubmittedJob:
    """Submit the job in `directory` again, on those of its run's nodes that are still of use."""
    try:
        text = (directory / SCRIPT).read_text("utf-8")
        first_args = json.loads(text.partition(_ALSO_GOT)[2].partition("\n")[0])
    except (OSError, ValueError):
        raise InputError(
            f"{directory} holds no job that submit wrote. To resume the run of a plain sbatch, "
            "give its script the same plan and output again."
        ) from None
    if f"\noutput={shlex.quote(str(directory))}\n" not in text:
        raise InputError(
            f"{directory / SCRIPT} was written for another path. Give -o that one, or correct "
            "plan= and output= in the script."
        )
    state = read_state(directory)
    if state.status == "complete":
        raise InputError(f"the run in {directory} is complete, so there is nothing to resume.")
    if is_locked(directory):
        raise InputError(f"{directory} is still being written by another linkgauge.")
    with suppress(OSError):
        if not _ending(last := (directory / JOB_ID).read_text().strip()):
            raise InputError(f"job {last} has not ended. Wait for it, or run scancel {last}.")
    placement = []
    if nodes := state.nodes - state.at_fault:
        nodes = nodes - out_of_service(nodes) or nodes
        placement = [f"--nodes={len(nodes)}", f"--nodelist={host_list(nodes)}"]
    environment = {"LINKGAUGE_REQUEUES": str(REQUEUES)} if requeue else {}
    return _sbatch(directory, [*first_args, *placement, *sbatch_args], environment | os.environ)


def _sbatch(
    directory: Path, arguments: Sequence[str], environment: Mapping[str, str]
) -> SubmittedJob:
    read_settings(environment)  # A mistake should not have to wait in the queue.
    # An exclusive job gets only the default memory. As a variable, --mem=0 yields to any memory
    # option of the user's, where sbatch would refuse two options.
    if not any(name.startswith("SBATCH_MEM_PER_") for name in environment):
        environment = {**environment, "SBATCH_MEM_PER_NODE": "0"}
    log = directory / LOG
    command = ["sbatch", "--parsable", f"--output={_escape_log_name(log)}", *arguments]
    try:
        log_bytes = log.stat().st_size if log.exists() else 0
        sbatch = subprocess.run(
            [*command, directory / SCRIPT], stdout=subprocess.PIPE, text=True, env=environment
        )
    except OSError as error:
        raise InputError(_explain(error, directory)) from None
    if not (job_id := re.search(r"^(\d+)(;.*)?$", sbatch.stdout, re.MULTILINE)):
        raise InputError("sbatch did not take the job, so nothing was submitted.")
    with suppress(OSError):
        (directory / JOB_ID).write_text(f"{job_id[1]}\n")
    return SubmittedJob(job_id[1], directory, log_bytes)


def wait(job: SubmittedJob, show: Callable[[str], None]) -> int:
    """Show the job's log as it grows, through any requeues, and return its run's exit code."""
    job_id, directory = job.job_id, job.directory
    started, shown = time.monotonic(), job.log_bytes
    while True:
        try:
            # The polls get rarer, since every user of a cluster asks the same controller.
            time.sleep(min(_MAX_POLL_S, 0.5 + (time.monotonic() - started) / 20))
            ending = _ending(job_id)
        except KeyboardInterrupt:
            raise Stopped(f"job {job_id} goes on; end it with scancel {job_id}") from None
        with suppress(OSError), (directory / LOG).open("rb") as log:
            log.seek(shown)
            for line in log:
                if ending or line.endswith(b"\n"):
                    shown += len(line)
                    show(line.decode(errors="replace").rstrip("\n"))
        if ending:
            break
    for error in (InputError, InternalError):
        if ending == _JobEnd("FAILED", error.exit_code):
            return error.exit_code
    # A job that Slurm ended may leave any code, so the run has the last word.
    if (state := read_state(directory)).status == "complete":
        if ending.state == "COMPLETED":
            return 0
        verdict = check(results := open_results(directory))
        if state.is_one_line:
            return standing_of(results, verdict).exit_code
        return 0 if verdict.ok else 1
    raise Stopped(
        f"job {job_id} ended before its run did: {ending}. "
        f"Go on with linkgauge submit --resume -o {shlex.quote(str(directory))}"
    )


def _ending(job_id: str) -> _JobEnd | None:
    """Return how the job ended, or None while it has not or the controller does not answer."""
    done = subprocess.run(["scontrol", "show", "job", job_id], capture_output=True, text=True)
    if "Invalid job id" in done.stderr:
        return _JobEnd("Slurm no longer knows it")
    found = re.search(r"^ *JobState=(\w+).*?ExitCode=(\d+)", done.stdout, re.MULTILINE | re.DOTALL)
    return _JobEnd(found[1], int(found[2])) if found and found[1] in _FINAL_STATES else None


def _escape_log_name(path: Path) -> str:
    """Escape the name of a log, in which Slurm expands % unless the name has a backslash."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def _explain(error: OSError, directory: Path) -> str:
    if error.filename == "sbatch":
        return f"cannot start sbatch: {error.strerror}. Submit from a login node, or use --dry-run."
    if isinstance(error, FileExistsError):
        return f"{directory} already holds a job. Give -o another directory, or use --resume."
    return f"cannot use {directory} for the job: {error.strerror}."
