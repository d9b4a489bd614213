"""A run directory has one writer at a time, and its files appear whole or not at all."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from linkgauge.orchestrator.model.errors import FatalStop, InputError, option
from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.orchestrator.store.names import MANIFEST


def unusable(directory: Path, error: OSError) -> InputError:
    if isinstance(error, FileExistsError) and not directory.is_dir():
        return InputError(f"{directory} is a file. Give {option('-o')} a directory.")
    return InputError(f"cannot use {directory} for the run: {error.strerror}.")


@contextmanager
def whole_file(path: Path, temporary: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is written whole, and otherwise disappears.

    Until then it has a new name beside `path`, unless the caller owns a `temporary` to overwrite.
    """
    mode: Literal["wb", "xb"] = "wb" if temporary else "xb"
    temporary = temporary or path.parent / f".linkgauge-{os.urandom(4).hex()}.writing"
    try:
        with temporary.open(mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


@contextmanager
def derived_file(directory: Path, path: Path, kind: str, flag: str = "-o") -> Iterator[BinaryIO]:
    """Yield a file that is made from a run. `kind` names it, as in "an .html file"."""
    if path.resolve() == (directory / MANIFEST).resolve() or path.suffix == ".parquet":
        raise InputError(f"{path} is a name for a run's own data. Give {flag} {kind}.")
    try:
        with whole_file(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None


class LockedDirectory:
    """This creates a directory if need be, and locks it until `close` or the process's end."""

    def __init__(self, path: Path) -> None:
        self.path, self._manifest_text = path, ""
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise unusable(path, error) from None
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(
                f"{path} is still being written by another linkgauge. "
                f"Wait for it to end, or give {option('-o')} another directory."
            ) from None
        except OSError:
            pass  # This file system has no locks.

    def close(self) -> None:
        os.close(self._descriptor)

    def write_part(self, dataset: str, name: str, table: pa.Table) -> str:
        """Write a part of a dataset, and return the name of its file."""
        self.write_table(path := self.path / dataset / f"part-{name}.parquet", table)
        return path.name

    def write_table(self, path: Path, table: pa.Table) -> None:
        # Times and measurements seldom repeat, and trying a dictionary on them is slow.
        repeating = [
            f"{column.name}.list.element" if pa.types.is_list(column.type) else column.name
            for column in table.schema
            if column.type != pa.float64() and not column.name.endswith("_ns")
        ]
        options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": repeating}
        self._publish(path, partial(pq.write_table, table, **options))

    def write_bytes(self, name: str, data: bytes) -> None:
        self._publish(self.path / name, lambda file: file.write(data))

    def write_manifest(self, manifest: Manifest) -> None:
        """Write the manifest, unless it is as it was last written."""
        # An indent makes writing ten times slower, so only a run that has ended gets one.
        indent = None if manifest["status"] == "running" else 1
        if (text := json.dumps(manifest, indent=indent)) != self._manifest_text:
            self.write_bytes(MANIFEST, text.encode())
            self._manifest_text = text

    def _publish(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        # The temporary file is outside the datasets, since readers disagree on what is hidden.
        try:
            with whole_file(path, self.path / ".writing") as file:
                write(file)
        except OSError as error:
            raise FatalStop(f"cannot write {path}: {error.strerror or error}") from None
        with suppress(OSError):  # Some file systems cannot sync a directory.
            descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
