"""`linkgauge trace`: a run as a Perfetto trace."""

from pathlib import Path

from linkgauge.orchestrator.errors import InputError
from linkgauge.orchestrator.store.derived import derived_file
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.trace.counters import write_counters
from linkgauge.orchestrator.trace.slices import write_slices
from linkgauge.orchestrator.trace.timeline import Timeline


def write_trace(run: Run, path: Path) -> None:
    with derived_file(run, path, "a .pftrace file") as file:
        timeline = Timeline(file)
        write_slices(run, timeline)
        write_counters(run, timeline)
        if timeline.is_empty:
            raise InputError(
                f"{run.directory} has nothing with a time to put in a trace. "
                "linkgauge show prints what it has."
            )
        timeline.flush()
