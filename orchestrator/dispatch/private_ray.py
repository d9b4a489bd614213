"""A Ray of our own, which contacts nothing outside and leaves nothing behind."""

import os
import secrets
import site
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

OBJECT_STORE_BYTES = 100 << 20
"""Messages are small, and Ray would otherwise set aside a third of the memory."""

_MOST_TEMP_PATH_BYTES = 20
"""Ray puts sockets some 85 bytes below its folder, and a socket's path has 107 at most."""


@cache
def _own_token() -> str:
    """Ray keeps the first token that a process gives it."""
    return secrets.token_hex(32)


def is_too_late() -> bool:
    """Whether Ray has read its settings already, and they were not ours."""
    return "ray" in sys.modules and not _own_token.cache_info().currsize


@contextmanager
def private_environment(cluster_token: str | None = None) -> Iterator[Path]:
    """Enter this before importing Ray, which reads these settings once. Yields Ray's folder.

    With a token it is for one node of a cluster, and without one it stays on loopback.
    """
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _MOST_TEMP_PATH_BYTES:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="lg", dir=parent, ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise move with HOME
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1" if cluster_token else "0",  # on Linux too
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": cluster_token or _own_token(),
            "RAY_TMPDIR": home,
        }
        with _environment(settings):
            yield Path(home)


def shut_down(stop_ray: Callable[[], None], others: Collection[psutil.Process]) -> None:
    """End every descendant of this process but `others`, which were there before Ray.

    Ray orphans some of its processes as it stops, so they are listed first and ended after.
    """
    processes = []
    for child in set(psutil.Process().children()).difference(others):
        with suppress(psutil.Error):
            processes += [child, *child.children(recursive=True)]
    stop_ray()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
