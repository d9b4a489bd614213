"""Writes and submits a Slurm job."""

import json
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from linkgauge.orchestrator.check.verdict import check
from linkgauge.orchestrator.errors import InputError, Stopped
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.schema import MANIFEST

SCRIPT = "job.sbatch"
PLAN_STEM = "job"
LOG = "job.log"

# The scripts that work with plain sbatch are the templates: `submit` keeps what follows this line.
_TEMPLATES = {"mpi": "survey.sbatch", "ray": "ray.sbatch"}
_END_OF_SETTINGS = "# End of settings.\n"

_MOST_POLL_S = 30.0
_FINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


@dataclass(frozen=True)
class Job:
    nodes: int
    ranks_per_node: int
    gpus_per_node: int | None
    gpus: tuple[int, ...] | None
    dispatch: str
    sbatch_args: tuple[str, ...]


def script(job: Job, plan: Plan, directory: Path) -> str:
    """Users' text enters only quoted, and only below the lines that sbatch reads."""
    # The copy of the plan has another file name, which would otherwise become the plan's name.
    settings = (*plan.overrides, f"name={json.dumps(plan.name, ensure_ascii=False)}")
    options = [f"--set={setting}" for setting in settings]
    if job.gpus is not None:
        options.append(f"--gpus={','.join(map(str, job.gpus)) or 'none'}")
    directives = [
        f"--job-name=linkgauge-{re.sub(r'[^A-Za-z0-9_.-]+', '-', plan.name)[:40]}",
        f"--nodes={job.nodes}",
        f"--ntasks-per-node={job.ranks_per_node}",
        "--exclusive",
        *([f"--gpus-per-node={job.gpus_per_node}"] if job.gpus_per_node else []),
    ]
    template = files("linkgauge.slurm").joinpath(_TEMPLATES[job.dispatch]).read_text("utf-8")
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        f"# sbatch also got: {json.dumps(job.sbatch_args)}",
        f"python={shlex.quote(sys.executable)}",
        f"plan={shlex.quote(str(directory / (PLAN_STEM + plan.suffix)))}",
        f"output={shlex.quote(str(directory))}",
        f"options=({shlex.join(options)})",
        _END_OF_SETTINGS,
    ]
    return "\n".join(lines) + template.partition(_END_OF_SETTINGS)[2]


def submit(job: Job, text: str, plan: Plan, directory: Path) -> str:
    """Returns the job's id. The job gets a copy of the plan as it is now."""
    made: list[Path] = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in ((SCRIPT, text), (PLAN_STEM + plan.suffix, plan.text)):
            with (directory / name).open("x", encoding="utf-8") as file:
                made.append(directory / name)
                file.write(content)
        arguments = ["--parsable", f"--output={_as_pattern(directory / LOG)}", *job.sbatch_args]
        sbatch = subprocess.run(
            ["sbatch", *arguments, directory / SCRIPT], stdout=subprocess.PIPE, text=True
        )
    except OSError as error:
        _remove(made)
        raise InputError(_why_not(error, directory)) from None
    if not (job_id := re.search(r"^(\d+)(;.*)?$", sbatch.stdout, re.MULTILINE)):
        _remove(made)
        raise InputError("sbatch did not take the job, so nothing was submitted.")
    return job_id[1]


def wait(job_id: str, directory: Path, show: Callable[[str], None]) -> int:
    """Show the job's log as it grows, and return its run's exit code."""
    started, shown = time.monotonic(), 0
    while True:
        try:
            # Gently, since every user of a cluster asks the same controller.
            time.sleep(min(_MOST_POLL_S, 1 + (time.monotonic() - started) / 20))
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
    if ending.startswith("COMPLETED"):
        return 0
    # A job that Slurm ended may leave any code, so the run has the last word.
    if (directory / MANIFEST).exists():
        if (run := open_run(directory)).manifest["status"] == "complete":
            return 0 if check(run).ok else 1
    elif ending.endswith(f"exit code {InputError.exit_code}"):
        return InputError.exit_code
    raise Stopped(f"job {job_id} ended before its run did: {ending}")


def _ending(job_id: str) -> str | None:
    """How the job ended. None while it has not, or while the controller does not answer."""
    done = subprocess.run(["scontrol", "show", "job", job_id], capture_output=True, text=True)
    if "Invalid job id" in done.stderr:
        return "Slurm no longer knows it"
    found = re.search(r"^ *JobState=(\w+).*?ExitCode=(\d+)", done.stdout, re.MULTILINE | re.DOTALL)
    return f"{found[1]}, exit code {found[2]}" if found and found[1] in _FINAL_STATES else None


def _as_pattern(path: Path) -> str:
    """Slurm expands % in the name of a log, unless the name has a backslash."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def _why_not(error: OSError, directory: Path) -> str:
    if error.filename == "sbatch":
        return f"cannot start sbatch: {error.strerror}. Submit from a login node, or use --dry-run."
    if isinstance(error, FileExistsError):
        return f"{directory} already holds a job. Give -o another directory."
    return f"cannot use {directory} for the job: {error.strerror}."


def _remove(paths: list[Path]) -> None:
    for path in paths:
        path.unlink()
