"""A worker on a thread of the agent, for tasks that move data over MPI."""

import socket
import threading

from linkgauge.workers.channel import Channel
from linkgauge.workers.serving import serve
from linkgauge.workers.wire import decode

_JOIN_S = 2.0


class InnerWorker:
    """Looks like a `Child`, but cannot be killed: it is told to give up."""

    stuck = False
    """Some worker of this process is still inside an MPI call, so MPI cannot be finalised."""

    def __init__(self, setup: bytes) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        self._abandoned = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(Channel(theirs), setup), daemon=True
        )
        self._thread.start()

    def end(self, grace_s: float = 0.0) -> str:
        self._abandoned.set()
        self.channel.close()
        self._thread.join(_JOIN_S)
        InnerWorker.stuck |= self._thread.is_alive()
        return "ended"

    def _run(self, channel: Channel, setup: bytes) -> None:
        try:
            from linkgauge.workers.worker import Worker

            worker = Worker(self._abandoned)
            worker.set_up(decode(setup))
            serve(channel, worker.handle)
            worker.release()
        except Exception:
            InnerWorker.stuck = True  # its threads may still be running
        finally:
            channel.close()
