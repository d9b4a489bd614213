"""`linkgauge report`: a run as one HTML file that opens offline."""

import os
from contextlib import suppress
from pathlib import Path

from linkgauge.orchestrator.errors import InputError
from linkgauge.orchestrator.report.canvas import report_style
from linkgauge.orchestrator.report.contents import page_of
from linkgauge.orchestrator.report.page import render
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.store.schema import MANIFEST


def write_report(run: Run, path: Path) -> None:
    """`path` gets a whole report, or stays as it was."""
    if path.resolve() == (run.directory / MANIFEST).resolve() or path.suffix == ".parquet":
        raise InputError(f"{path} is a name for a run's own data. Give -o an .html file.")
    temporary = path.parent / f".linkgauge-{os.urandom(4).hex()}.writing"
    try:
        with temporary.open("xb") as file, report_style():
            file.write(render(page_of(run)).encode())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()
