"""Build the parts of manifest.json that every kind of run has."""

import os
import platform
import re
import uuid
from datetime import datetime, timezone
from typing import Any, Literal

from linkgauge.orchestrator.store.redaction import redact
from linkgauge.orchestrator.store.schema import FORMAT_VERSION
from linkgauge.version import __version__
from linkgauge.workers.host.environment import GPU_DEFAULTS

Manifest = dict[str, Any]

# A manifest records only variables that change what is measured, and none that looks secret.
_RECORDED = re.compile(
    r"(CUDA|CUPY|CUBLAS|NCCL|UCX|FI|OMP|OPENBLAS|MKL|MPIR_CVAR|MPICH|I_MPI"
    r"|HIP|HSA|ROCR|ROC|RCCL|ROCBLAS|HIPBLASLT|GPU_MAX|GPU_FORCE|AMD_SERIALIZE)_"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|PWD|KEY|AUTH|CRED|COOKIE", re.IGNORECASE)
_SLURM = {
    "job_id": "SLURM_JOB_ID",
    "job_name": "SLURM_JOB_NAME",
    "cluster": "SLURM_CLUSTER_NAME",
    "partition": "SLURM_JOB_PARTITION",
    "nodes": "SLURM_JOB_NODELIST",
}

# Readers rely on these keys. A list of one shape holds any number of it, `...` is any key,
# a key that ends in a question mark may be absent, and `(shape, None)` may also be null.
_TEST = {
    **dict.fromkeys(("name", "pattern", "sweep"), str),
    "params": dict,
    "traits?": {"coupled_paths?": [str]},
    "settings?": dict,
}
_SHAPE = {
    **dict.fromkeys(("run_id", "status", "started", "dispatcher", "ended?"), str),
    "steps": int,
    "warnings": [str],
    "versions": {"linkgauge": str},
    "environment": dict,
    "slurm": dict | None,
    "plan": {
        **dict.fromkeys(("name", "text"), str),
        "overrides": [str],
        "counters": ({"groups?": [str]}, None),
        "run?": {"nics_up": str | None, "min_nic_gbit_per_s": float | int | None},
        "tests": [_TEST],
    },
    "hosts": {
        ...: {"slurm_name": str | None, "hostname?": str, "versions": dict, "census?": dict | None}
    },
    "left_out?": [{"host": str, "reason": str, "is_at_fault": bool | None}],
    "lost_counters?": [str],
    "resumed?": [{"time": str}],
    "imports?": [{"file": str, "format": str, "part": str, "rows": int, "warnings": [str]}],
    "files?": {...: {...: int}},
}


def first_flaw(value: Any, shape: Any = _SHAPE, path: str = "") -> str | None:
    """Name the first key of a manifest that is missing, or that holds the wrong kind of value."""
    if isinstance(shape, tuple):
        return None if value is None else first_flaw(value, shape[0], path)
    if not isinstance(value, type(shape) if isinstance(shape, dict | list) else shape):
        return f'"{path}" holds the wrong kind of value'
    if isinstance(shape, list):
        value, shape = {str(index): item for index, item in enumerate(value)}, {...: shape[0]}
    if not isinstance(shape, dict):
        return None
    for spelled, inner in (dict.fromkeys(value, shape[...]) if ... in shape else shape).items():
        key = spelled if spelled in value else spelled.removesuffix("?")
        place = f"{path}.{key}".lstrip(".")
        if key in value and (flaw := first_flaw(value[key], inner, place)):
            return flaw
        if key not in value and key == spelled:
            return f'it lacks "{place}"'
    return None


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def new_manifest(kind: str) -> Manifest:
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "run_id": uuid.uuid4().hex[:16],
        "status": "running",
        "started": now(),
        "warnings": [],
    }


def describe_environment() -> Manifest:
    slurm = {key: os.environ[name] for key, name in _SLURM.items() if name in os.environ}
    recorded = {
        name: redact([value], os.environ)[0]  # A harmless name may hold a URL with a password.
        for name, value in sorted(os.environ.items())
        if _RECORDED.match(name) and not _SECRET.search(name)
        # Under MPI a worker shares this process, and has set these.
        if GPU_DEFAULTS.get(name) != value and name != "CUPY_CACHE_DIR"
    }
    if "job_name" in slurm:
        (slurm["job_name"],) = redact([slurm["job_name"]], os.environ)
    return {"environment": recorded, "slurm": slurm or None}


def describe_without_plan(kind: Literal["sample", "import"], name: str) -> Manifest:
    """Start a manifest with no tests. An import was measured elsewhere, and gets no environment."""
    return {
        **new_manifest(kind),
        "steps": 0,
        "dispatcher": "local",
        "plan": {"name": name, "text": "", "overrides": [], "counters": None, "tests": []},
        "roster": [],
        "hosts": {},
        "versions": {"linkgauge": __version__, "python": platform.python_version()},
        **(describe_environment() if kind == "sample" else {"environment": {}, "slurm": None}),
    }
