"""Writes and submits a Slurm job."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from linkgauge.orchestrator.errors import InputError, Stopped
from linkgauge.orchestrator.plan.model import Plan
from linkgauge.orchestrator.store.reader import open_run
from linkgauge.orchestrator.store.schema import MANIFEST
from linkgauge.orchestrator.store.writer import check_free

SCRIPT = "job.sbatch"
PLAN = "job.yaml"
LOG = "job.log"

# The scripts that work with plain sbatch are the templates: `submit` keeps what follows this line.
_TEMPLATES = {"mpi": "survey.sbatch", "ray": "ray.sbatch"}
_END_OF_SETTINGS = "# End of settings.\n"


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
        f"python={shlex.quote(sys.executable)}",
        f"plan={shlex.quote(str(directory / PLAN))}",
        f"output={shlex.quote(str(directory))}",
        f"options=({shlex.join(options)})",
        _END_OF_SETTINGS,
    ]
    return "\n".join(lines) + template.partition(_END_OF_SETTINGS)[2]


@contextmanager
def submit(
    job: Job, text: str, plan: Plan, directory: Path, wait: bool
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """Yields the job's id and the sbatch process. The job gets a copy of the plan as it is now."""
    check_free(directory)
    made: list[Path] = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in ((SCRIPT, text), (PLAN, plan.text)):
            with (directory / name).open("x", encoding="utf-8") as file:
                made.append(directory / name)
                file.write(content)
        arguments = ["--parsable", f"--output={_as_pattern(directory / LOG)}"]
        arguments += [*(["--wait"] if wait else []), *job.sbatch_args, str(directory / SCRIPT)]
        sbatch = subprocess.Popen(["sbatch", *arguments], stdout=subprocess.PIPE, text=True)
    except OSError as error:
        _remove(made)
        raise InputError(_why_not(error, directory)) from None
    with sbatch:
        assert sbatch.stdout is not None
        job_id = sbatch.stdout.readline().strip().partition(";")[0]
        if not job_id.isdecimal():
            sbatch.wait()
            _remove(made)
            raise InputError("sbatch did not take the job, so nothing was submitted.")
        yield job_id, sbatch


def exit_code(sbatch_code: int, job_id: str, directory: Path) -> int:
    """A job that Slurm ended may leave any code, so the run has the last word."""
    path = directory / MANIFEST
    is_complete = path.exists() and open_run(directory).manifest["status"] == "complete"
    if sbatch_code == InputError.exit_code or (is_complete and sbatch_code in (0, 1)):
        return sbatch_code
    raise Stopped(f"job {job_id} ended with code {sbatch_code} before its run did")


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
