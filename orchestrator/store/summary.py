"""What was worked out from a run is kept beside it, and used only while the run is unchanged."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from linkgauge.orchestrator.store.files import whole_file
from linkgauge.orchestrator.store.names import MANIFEST, SUMMARY
from linkgauge.orchestrator.store.schema import SCHEMAS
from linkgauge.version import __version__

_STAMP = "stamp"
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def stamp_of(directory: Path, layout: int) -> bytes:
    """Return a digest that changes with the release, the layout and any file of the run."""
    digest = hashlib.sha256(f"{__version__} {layout}".encode())
    with suppress(OSError):  # Whoever opens the run says what is wrong with it.
        digest.update((directory / MANIFEST).read_bytes())
    for dataset in SCHEMAS:
        with suppress(OSError):
            for name in sorted(os.listdir(directory / dataset)):  # noqa: PTH208, is quicker
                found = (directory / dataset / name).stat()
                digest.update(repr((dataset, name, found.st_size, found.st_mtime_ns)).encode())
    return digest.hexdigest().encode()


def read_summary(directory: Path, stamp: bytes) -> dict[str, bytes]:
    """Return the summary's members, or none if it is missing or stale, or fails its checksums."""
    with suppress(*_DAMAGE), zipfile.ZipFile(directory / SUMMARY) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
        if members.pop(_STAMP, None) == stamp:
            return members
    return {}


def write_summary(directory: Path, stamp: bytes, members: Mapping[str, bytes]) -> None:
    """A run that cannot be written to goes without a summary, and is only slower to read."""
    with (
        suppress(OSError),
        whole_file(directory / SUMMARY) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for name, data in {_STAMP: stamp, **members}.items():
            archive.writestr(name, data)
