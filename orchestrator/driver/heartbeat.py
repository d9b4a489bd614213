"""A batch job knows by a file in the run directory that its driver is getting on."""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from linkgauge.orchestrator.driver.liveness import Liveness
from linkgauge.orchestrator.model.errors import InternalError, explained
from linkgauge.orchestrator.store.names import HEARTBEAT

_HEARTBEAT_S = 1.0
_BUSY_SHARE = 0.1
_IN_PLACE = os.O_WRONLY | os.O_CREAT
_RECORD_BYTES = 4096
"""Every beat overwrites this many bytes, so a reader never finds the file cut short."""
_MAX_RANKS_NAMED = 400


@dataclass(frozen=True)
class Beat:
    written_ns: int
    """This is on another host's clock, so only a change of it means anything."""
    is_stuck: bool = False
    """The driver's process runs, but gets nowhere. No beat follows until it does."""
    has_doubts: bool = False
    """Some agents have missed probes."""
    lost: Sequence[int] = ()
    """The driver has given up on these of the dispatcher's ranks."""
    has_met_bug: bool = False
    """The driver has ended on a fault of linkgauge. An abort of MPI may hide its exit code."""


def last_beat(directory: Path) -> Beat | None:
    try:
        with (directory / HEARTBEAT).open("rb") as file:  # NFS may answer a stat from its cache.
            return Beat(os.fstat(file.fileno()).st_mtime_ns, **json.loads(file.read() or "{}"))
    except (OSError, ValueError, TypeError):
        return None


class _Progress:
    """This watches the thread that creates it, which is the driver's."""

    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._stat = Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._used_s = (0.0, 0.0)

    def was_made(self) -> bool:
        """Return whether the driver has computed, written or polled since the last call."""
        before, self._used_s = self._used_s, (time.clock_gettime(self._clock), time.process_time())
        if (due := self._liveness.call_due) is not None:  # A stuck MPI call uses a core too.
            return time.monotonic() < due
        # Polars computes on threads of its own, while the driver's sleeps.
        is_busy = self._used_s[1] - before[1] > _BUSY_SHARE * _HEARTBEAT_S
        return self._used_s[0] > before[0] or is_busy or self._waits_for_disk()

    def _waits_for_disk(self) -> bool:
        try:
            return self._stat.read_bytes().rpartition(b") ")[2].startswith(b"D")
        except OSError:
            return False


@contextmanager
def heartbeat(directory: Path, liveness: Liveness) -> Iterator[None]:
    """Write a `Beat` every second in which the driver gets on, once its agents have started."""
    path, ended, progress = directory / HEARTBEAT, threading.Event(), _Progress(liveness)

    def write(**facts: bool) -> None:
        lost, has_doubts = liveness.dropped[:_MAX_RANKS_NAMED], bool(liveness.doubted())
        text = json.dumps({"has_doubts": has_doubts, "lost": lost, **facts})
        with suppress(OSError), os.fdopen(os.open(path, _IN_PLACE, 0o666), "w") as file:
            file.write(text.ljust(_RECORD_BYTES))

    def beat() -> None:
        was_stuck = False
        while not ended.wait(_HEARTBEAT_S):
            is_stuck = not progress.was_made()
            if liveness.has_agents and not (is_stuck and was_stuck):
                write(is_stuck=is_stuck)
                was_stuck = is_stuck

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    failure = None
    try:
        yield
    except BaseException as error:
        failure = error if isinstance(error, KeyboardInterrupt) else explained(error)
        raise
    finally:
        ended.set()
        thread.join()
        # The supervisor needs to learn of these even before there is a manifest.
        if (has_met_bug := isinstance(failure, InternalError)) or (failure and liveness.dropped):
            write(has_met_bug=has_met_bug)
        else:
            with suppress(OSError):
                path.unlink()
