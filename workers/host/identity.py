"""Tells one machine from another, which their host names alone do not."""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def machine_id() -> str:
    """Return a text that processes share only if they have one name, kernel and network stack."""
    parts = [socket.gethostname(), *filter(None, [boot_id()])]
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/net").stat().st_ino))
    return " ".join(parts)


def boot_id() -> str | None:
    """Return a text that changes whenever the machine starts."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


def slurm_name() -> str | None:
    """Return Slurm's name for this node. Some launchers hand one node's name to all."""
    return os.environ.get("SLURMD_NODENAME")
