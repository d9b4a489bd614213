"""Use the ranks that mpiexec or srun started. Each is an agent, and rank 0 is the driver too.

A blocking MPI call spins on a core and cannot be interrupted, so everything here polls. Even
`Isend` may never return if its peer has died, and then holds up the process's other MPI calls. So
the driver leaves its calls to a thread, and probes do not go through MPI.

Importing this module starts MPI.
"""

import atexit
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

import mpi4py
from mpi4py.run import set_abort_status

from linkgauge.orchestrator.dispatch.launcher import Launcher
from linkgauge.orchestrator.dispatch.mpi_start import start_deadline
from linkgauge.orchestrator.dispatch.probes import ProbePort
from linkgauge.orchestrator.model.errors import (
    InputError,
    InternalError,
    LinkgaugeError,
    Stopped,
    explained,
    option,
)
from linkgauge.orchestrator.model.interrupts import STOP_SIGNALS
from linkgauge.workers.host.identity import machine_id, slurm_name
from linkgauge.workers.process.agent import Agent, ThreadWorker
from linkgauge.workers.protocol.inventory import MpiSupport
from linkgauge.workers.protocol.messages import ALIVE, PROBE

with start_deadline():
    from mpi4py import MPI

    from linkgauge.workers.transports import mpi_library

_TAG = 1
_GOODBYE = b""
_STUCK = b"!"
_BUG = b"#"
"""An agent that has met a fault of linkgauge sends this and the message to the driver."""
_GOODBYE_TIMEOUT_S = 20.0
_ABORT_TIMEOUT_S = 20
_WORKER_WAIT_S = 0.02

_Frames = list[tuple[int, bytes]]


def join_world(launcher: Launcher | None) -> "MpiDispatcher | None":
    """Return rank 0's dispatcher. Other ranks serve as agents until the end, and return None."""
    world = MPI.COMM_WORLD
    if launcher and (launcher.rank >= world.size or launcher.size not in (None, world.size)):
        raise InputError(_mismatch(launcher, world.size))
    try:
        with start_deadline():
            places = world.gather((machine_id(), slurm_name() or MPI.Get_processor_name()))
            port = ProbePort(world.rank)
            port.join(world.bcast(port.invite([each for each, _ in places]) if places else None))
            mpi_library.data_communicator()
        _unlink_shared_memory()  # The line above is a collective, so every rank has attached.
        if places:
            return MpiDispatcher(_Mailbox(world), port, [host for _, host in places])
        _serve(_Mailbox(world))
        port.close()
    except BaseException as caught:  # The other ranks would wait for this one for ever.
        error = _explained(caught)
        print(error.as_printed, file=sys.stderr, flush=True)
        world.Abort(error.exit_code)
    return None


def _explained(error: BaseException) -> LinkgaugeError:
    """Explain an error. MPI raises on healthy ranks when another dies, so no rank is named."""
    if isinstance(error, MPI.Exception):
        return Stopped(f"MPI has failed, as it may when a node does: {str(error).splitlines()[-1]}")
    return explained(error)


def _unlink_shared_memory() -> None:
    """Unlink MPICH's segments, which it removes only in MPI_Finalize and so not when killed."""
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
        for name in set(re.findall(r" (/dev/shm/mpich_shm_\w+)$", maps, re.MULTILINE)):
            Path(name).unlink(missing_ok=True)


def _library() -> str:
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def _mismatch(launcher: Launcher, world_size: int) -> str:
    remedy = "Use the mpiexec that belongs to that library."
    if launcher.command == "srun":
        remedy = (
            "Tell srun how to reach it: srun --mpi=pmix for Open MPI, srun --mpi=pmi2 for MPICH "
            "and its relatives. srun --mpi=list shows what this cluster has."
        )
    return (
        f"{launcher.command} started {launcher.size or 'several'} tasks, but MPI ({_library()}) "
        f"sees a world of {world_size}. {remedy}"
    )


class _Mailbox:
    """A mailbox sends and receives frames without waiting for the other rank."""

    def __init__(self, world: MPI.Intracomm) -> None:
        self.world = world
        self.sending: list[tuple[MPI.Request, bytes]] = []
        self._last_activity = time.monotonic()

    @property
    def pause_s(self) -> float:
        """The pause between polls grows with the silence, to leave a measurement its cores."""
        return min(2e-3, max(3e-5, (time.monotonic() - self._last_activity) / 10))

    def send(self, rank: int, frame: bytes) -> None:
        self.sending.append((self.world.Isend(frame, rank, _TAG), frame))
        self._last_activity = time.monotonic()

    def receive(self) -> tuple[int, bytes] | None:
        self.sending = [entry for entry in self.sending if not entry[0].Test()]
        status = MPI.Status()
        # A probe that finds nothing makes progress afterwards, so a second one may succeed.
        probe = partial(self.world.Improbe, MPI.ANY_SOURCE, _TAG, status)
        if not (message := probe() or probe()):
            return None
        frame = bytearray(status.Get_count(MPI.BYTE))
        message.Recv(frame)
        self._last_activity = time.monotonic()
        return status.source, bytes(frame)


def _serve(mailbox: _Mailbox) -> None:
    # The launcher passes a signal to every rank. The driver's rank decides, and says goodbye.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    agent = Agent()
    try:
        while True:
            if (received := mailbox.receive()) is not None:
                if received[1] == _GOODBYE:
                    break
                agent.submit(received[1])
            if not agent.busy:
                time.sleep(mailbox.pause_s)
            elif (reply := agent.poll(_WORKER_WAIT_S)) is not None:
                mailbox.send(0, reply)
    except Exception as caught:
        if not isinstance(error := _explained(caught), InternalError):
            raise
        mailbox.send(0, _BUG + str(error).encode(errors="replace"))
    finally:
        agent.close()
    mailbox.send(0, _STUCK if ThreadWorker.abandoned else _GOODBYE)
    deadline = time.monotonic() + _GOODBYE_TIMEOUT_S
    while mailbox.sending and time.monotonic() < deadline:
        mailbox.receive()
        time.sleep(mailbox.pause_s)
    if ThreadWorker.abandoned:
        # Exiting would free memory that MPI_Finalize then writes to. Rank 0 ends the job.
        time.sleep(2 * _GOODBYE_TIMEOUT_S)
        mailbox.world.Abort(Stopped.exit_code)


class MpiDispatcher:
    name = "mpi"

    def __init__(self, mailbox: _Mailbox, port: ProbePort, hosts: list[str]) -> None:
        self.mpi: MpiSupport | None = mpi_library.support()
        self.hosts = dict(enumerate(hosts))
        self.versions = {"mpi": _library(), "mpi4py": mpi4py.__version__}
        self._mailbox, self._port = mailbox, port
        self._agent = Agent()
        self._started = False
        self._dropped: set[int] = set()
        self._unsent: _Frames = []
        self._orders: SimpleQueue[tuple[_Frames, float] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[_Frames | BaseException] = SimpleQueue()
        self._has_order = False
        self._has_thread = MPI.Query_thread() >= MPI.THREAD_SERIALIZED
        if self._has_thread:
            threading.Thread(target=self._take_orders, daemon=True).start()

    def start(self, ranks: int | None) -> int:
        size = len(self.hosts)
        if not self._started and ranks not in (None, size):
            raise InputError(
                f"{option('--ranks')} is {ranks}, but MPI has {size}. Under MPI the launcher sets "
                f"the number, as in mpiexec -n {ranks}."
            )
        self._started = True
        return size

    def send(self, rank: int, frame: bytes) -> None:
        if frame == PROBE:
            self._port.probe(rank)
        else:
            self._unsent.append((rank, frame))

    def poll(self, timeout_s: float) -> list[tuple[int, bytes | None]]:
        if not self._has_order:
            order, self._unsent, self._has_order = (self._unsent, timeout_s), [], True
            if self._has_thread:
                self._orders.put(order)
            else:
                self._carry_out(*order)
        replies: _Frames | BaseException = []
        with suppress(Empty):
            replies, self._has_order = self._outcomes.get(timeout=2 * timeout_s), False
        if isinstance(replies, BaseException):
            self._dropped.update(self.hosts)
            raise _explained(replies) from replies
        return [*replies, *((rank, ALIVE) for rank in self._port.take_answers())]

    def drop(self, rank: int) -> None:
        """Note that the job must end with an abort, because MPI cannot end one rank."""
        self._dropped.add(rank)

    def close(self, exit_code: int = 0) -> None:
        waiting, stuck = set(self.hosts), set()
        self._unsent = [(rank, _GOODBYE) for rank in reversed(self.hosts)]
        deadline = time.monotonic() + _GOODBYE_TIMEOUT_S
        with suppress(LinkgaugeError):
            while waiting and not self._dropped and time.monotonic() < deadline:
                for rank, frame in self.poll(0.1):
                    if frame in (_GOODBYE, _STUCK):
                        waiting.discard(rank)
                    if frame == _STUCK:
                        stuck.add(rank)
        self._port.close()
        if not self._has_order:
            self._agent.close()
            self._orders.put(None)
        if waiting or stuck:  # MPI_Finalize would wait for ever.
            what = "does not answer" if waiting else "was cut off within an MPI transfer"
            print(f"A rank {what}, so MPI is aborted.", file=sys.stderr)
            set_abort_status(exit_code or 1)
            atexit.register(signal.alarm, _ABORT_TIMEOUT_S)

    def _take_orders(self) -> None:
        while order := self._orders.get():
            self._carry_out(*order)

    def _carry_out(self, frames: _Frames, timeout_s: float) -> None:
        try:
            self._outcomes.put(self._exchange(frames, time.monotonic() + timeout_s))
        except Exception as error:
            self._outcomes.put(error)

    def _exchange(self, frames: _Frames, deadline: float) -> _Frames:
        """Send these frames, and return the first replies. Rank 0's agent is in this process."""
        replies = []
        for rank, frame in frames:
            if rank:
                self._mailbox.send(rank, frame)
            elif frame == _GOODBYE:
                self._agent.close()
                replies.append((0, _STUCK if ThreadWorker.abandoned else _GOODBYE))
            else:
                self._agent.submit(frame)
        while True:
            for rank, frame in iter(self._mailbox.receive, None):
                if frame.startswith(_BUG):
                    raise InternalError(f"{self.hosts[rank]}: {frame[1:].decode()}")
                replies.append((rank, frame))
            pause_s = 0.0 if replies else self._mailbox.pause_s
            if not self._agent.busy:
                time.sleep(pause_s)
            else:
                # Its own reply is needed anyway, and polling would disturb a worker inside it.
                can_wait = not replies and not self._mailbox.sending
                if (reply := self._agent.poll(_WORKER_WAIT_S if can_wait else pause_s)) is not None:
                    replies.append((0, reply))
            if replies or time.monotonic() >= deadline:
                return replies
