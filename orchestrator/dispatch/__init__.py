"""A dispatcher starts the ranks, as local processes or under MPI or Ray, and carries messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from linkgauge.orchestrator.dispatch.launcher import find_launcher
from linkgauge.orchestrator.model.errors import InputError, Stopped, explained, option
from linkgauge.workers.protocol.inventory import MpiSupport


class Dispatcher(Protocol):
    """A dispatcher starts agents and carries messages. It makes no decision, and it uses no
    collective, because a blocked collective cannot be cancelled and names nobody."""

    name: str
    mpi: MpiSupport | None
    versions: dict[str, str]
    """The manifest records these library versions, which are known once `start` has returned."""
    hosts: dict[int, str]
    """These are the ranks' hosts as far as the launcher tells them, to name a silent agent."""

    def start(self, ranks: int | None) -> int:
        """Start agents until there are `ranks`, or the default number, and return the count."""

    def send(self, rank: int, frame: bytes) -> None: ...

    def poll(self, timeout_s: float) -> list[tuple[int, bytes | None]]:
        """Return each reply that came in time with its rank. None means that the agent died."""

    def drop(self, rank: int) -> None:
        """End a lost agent if that is possible, and wait for it no more."""

    def close(self, exit_code: int = 0) -> None:
        """End every agent, whatever it is doing. This may be called without `start`.

        If ending them takes the whole job down, it exits with `exit_code`.
        """


@contextmanager
def dispatching(choice: str) -> Iterator[Dispatcher | None]:
    """Yield the dispatcher that `--dispatch` names, and end its ranks afterwards.

    An MPI rank other than 0 serves as an agent for the whole run, and then gets None.
    """
    dispatcher, code = _open(choice), Stopped.exit_code
    try:
        yield dispatcher
        code = 0
    except Exception as error:
        code = explained(error).exit_code
        raise
    finally:
        if dispatcher:
            dispatcher.close(code)


def _open(choice: str) -> Dispatcher | None:
    launcher = find_launcher(os.environ)
    if choice == "mpi" or (choice == "auto" and launcher):
        try:
            from linkgauge.orchestrator.dispatch import before_mpi

            before_mpi.unbind_lone_rank()
            before_mpi.load_cray_gtl()
            from linkgauge.orchestrator.dispatch.mpi import join_world
        except (ImportError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"running under MPI needs mpi4py and an MPI library ({cause}). "
                'In linkgauge\'s source folder, run pip install ".[mpi]".'
            ) from None
        return join_world(launcher)
    if launcher and launcher.is_parallel:
        raise InputError(
            f"{launcher.command} started several copies of this program, and each would run the "
            f"whole plan alone. Give {option('--dispatch mpi')}, or start one copy."
        )
    if choice == "ray":
        from linkgauge.orchestrator.dispatch.ray import RayDispatcher

        return RayDispatcher()
    from linkgauge.orchestrator.dispatch.local import LocalDispatcher

    return LocalDispatcher()
