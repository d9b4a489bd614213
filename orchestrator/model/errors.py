"""A user can act on these errors. The CLI prints their messages and exits with their codes."""

import difflib
import errno
import os
import traceback
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass

_MAX_CHARS_SHOWN = 400
_LIMITS = {
    errno.EMFILE: "open files (ulimit -n)",
    errno.ENFILE: "open files (fs.file-max)",
    errno.ENOMEM: "memory (ulimit -v, or the job's)",
    errno.EAGAIN: "processes and threads (ulimit -u, or too little memory for their stacks)",
    errno.EFBIG: "the size of a file (ulimit -f)",
    errno.ENOSPC: "disk space",
    errno.EDQUOT: "disk space (quota)",
}
_SAID = {errno.EAGAIN: "can't start new thread", errno.ENOMEM: "failed to map segment"}

OPTION_NAMES: ContextVar[Mapping[str, str]] = ContextVar("option_names")
"""The Python API maps each flag to its own argument here, while it runs a plan."""


class LinkgaugeError(Exception):
    exit_code = 1

    @property
    def as_printed(self) -> str:
        return str(self)


class InputError(LinkgaugeError):
    """Something that the user gave is wrong, and nothing ran."""

    exit_code = 2


class Stopped(LinkgaugeError):
    """A run ended early. Its finished steps are kept."""

    exit_code = 3

    @property
    def as_printed(self) -> str:
        return f"Stopped: {self}."


class InternalError(LinkgaugeError):
    """linkgauge has met a fault of its own."""

    exit_code = 4


class FatalStop(Stopped):
    """A run ended for a cause, such as a full disk, that resuming at once would meet again."""


@dataclass(frozen=True, order=True)
class Place:
    """This is a position in a file. Lines and columns are counted from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, order=True)
class Mistake:
    place: Place
    message: str
    is_missing_key: bool = False

    def __str__(self) -> str:
        message = self.message.replace("\n", "\\n")
        if len(message) > 2 * _MAX_CHARS_SHOWN:  # it quotes a whole file, perhaps
            message = f"{message[:_MAX_CHARS_SHOWN]} ... {message[-_MAX_CHARS_SHOWN:]}"
        return f"{self.place}: {message}"


class PlanError(InputError):
    """This error lists every mistake found in a plan, in the order of the file."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join(map(str, self.mistakes)))

    def __reduce__(self) -> tuple[type["PlanError"], tuple[list[Mistake]]]:
        return type(self), (self.mistakes,)

    @classmethod
    def at(cls, place: Place, message: str) -> "PlanError":
        return cls([Mistake(place, message)])


def explained(error: BaseException) -> LinkgaugeError:
    """Turn an error that nothing expected into a limit of the system, or a fault of linkgauge."""
    if isinstance(error, LinkgaugeError):
        return error
    number = error.errno if isinstance(error, OSError) else None
    # Python and Polars report a refused thread or file in words alone.
    said = (n for n in _LIMITS if os.strerror(n) in str(error) or _SAID.get(n, "\0") in str(error))
    if isinstance(error, MemoryError):
        number = errno.ENOMEM
    if limit := _LIMITS.get(number or next(said, 0)):
        return FatalStop(f"the system's limit on {limit} was reached")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return InternalError(
        f"linkgauge has met a fault of its own: {type(error).__name__}: {error} "
        f"({frame.filename}:{frame.lineno}). Set LINKGAUGE_TRACEBACK=1 to see all of it."
    )


def option(flag: str) -> str:
    """Return the name by which the user knows an option, for a message that offers it."""
    return OPTION_NAMES.get({}).get(flag, flag)


def nearest(word: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(word[:_MAX_CHARS_SHOWN].lower(), list(known), n=1)
    return close[0] if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    choices = list(known)
    if (close := nearest(word, choices)) is not None:
        return f'Did you mean "{close}"?'
    return f"Choose from {', '.join(choices)}."
