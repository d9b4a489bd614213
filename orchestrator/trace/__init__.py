"""`linkgauge trace`: a run as a Perfetto trace."""

import os
from contextlib import suppress
from pathlib import Path

from linkgauge.orchestrator.errors import InputError
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.trace.counters import write_counters
from linkgauge.orchestrator.trace.slices import write_slices
from linkgauge.orchestrator.trace.timeline import Timeline


def write_trace(run: Run, path: Path) -> None:
    """`path` gets a whole trace, or stays as it was."""
    temporary = path.parent / f".linkgauge-{os.urandom(4).hex()}.writing"
    try:
        with temporary.open("xb") as file:
            timeline = Timeline(file)
            write_slices(run, timeline)
            write_counters(run, timeline)
            if timeline.is_empty:
                raise InputError(
                    f"{run.directory} has nothing with a time to put in a trace. "
                    "linkgauge show prints what it has."
                )
            timeline.flush()
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()
