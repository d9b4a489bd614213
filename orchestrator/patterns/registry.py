"""A plan names a built-in pattern, or one that another package adds through an entry point.

A package is imported only when its pattern is needed, so that a broken one breaks nothing else.
"""

import inspect
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.text import as_key
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.patterns import at_once, between_nodes, collectives, through_node
from linkgauge.orchestrator.patterns.base import Pattern
from linkgauge.orchestrator.patterns.fields import word
from linkgauge.orchestrator.patterns.interference.pattern import (
    Contention,
    GemmInterference,
    Interference,
    NoTraffic,
)
from linkgauge.orchestrator.patterns.keys import keys_of, model_of
from linkgauge.orchestrator.patterns.pointer_chase import PointerChase
from linkgauge.orchestrator.patterns.soak import Soak
from linkgauge.orchestrator.patterns.sweep import Sweep
from linkgauge.orchestrator.patterns.transfers import Transfers

PATTERNS: dict[str, type[Pattern]] = {
    "all_to_all": at_once.AllToAll,
    "remote_write": at_once.RemoteWrite,
    "parallel_copy": at_once.ParallelCopy,
    "p2p": through_node.PeerToPeer,
    "star": through_node.Star,
    "host_links": through_node.HostLinks,
    "scaling": through_node.Scaling,
    "schmoo": through_node.Schmoo,
    "sweep": Sweep,
    "healthcheck": through_node.Healthcheck,
    "pointer_chase": PointerChase,
    "interference": Interference,
    "gemm_interference": GemmInterference,
    "transfers": Transfers,
    "survey": between_nodes.Survey,
    "latency": between_nodes.Latency,
    "collective": collectives.Collectives,
    "ring": between_nodes.Ring,
    "bisection": between_nodes.Bisection,
    "incast": between_nodes.Incast,
    "soak": Soak,
    "none": NoTraffic,
}

ALIASES = {"a2a": "all_to_all", "rwrite": "remote_write", "pcopy": "parallel_copy"}


def names() -> list[str]:
    """Return the name of every pattern, without importing any package."""
    return [*PATTERNS, *(name for name in _plugins() if name not in PATTERNS | ALIASES)]


def find(written: str) -> tuple[str, type[Pattern]]:
    """Return a pattern's proper name and its class, or raise `ValueError` with the cause."""
    name = written if written in PATTERNS else word(ALIASES.get(as_key(written), written), names())
    return name, PATTERNS.get(name) or _load(name)


def summary(name: str) -> str:
    """Return the first line of a pattern's docstring."""
    return (find(name)[1].__doc__ or "").strip().partition("\n")[0]


def package_of(name: str) -> str | None:
    """Return the name and version of the package that adds a pattern, or None for a built-in."""
    return None if name in PATTERNS else _package(_plugins()[name][0])


def usable() -> Iterator[tuple[str, type[Pattern]]]:
    """Yield the built-in patterns, and only then import and yield those of other packages."""
    for name in names():
        with suppress(ValueError):
            yield find(name)


def problems() -> Iterator[str]:
    """Yield a sentence for each pattern of another package that cannot be used."""
    for name in names():
        try:
            find(name)
        except ValueError as error:
            yield str(error)
    yield from name_clashes(PATTERNS)


def name_clashes(used: Container[str]) -> Iterator[str]:
    """Yield a sentence for each pattern of another package that a used built-in one hides."""
    for name, points in _plugins().items():
        if name in PATTERNS | ALIASES and ALIASES.get(name, name) in used:
            for point in points:
                yield (
                    f'The pattern "{name}" of the package {_package(point)} is not used, because '
                    "linkgauge has one of that name. The package must choose another."
                )


@cache
def _plugins() -> dict[str, list[EntryPoint]]:
    found = grouped(entry_points(group="linkgauge.patterns"), lambda point: as_key(point.name))
    return dict(sorted(found.items()))


@cache
def _load(name: str) -> type[Pattern]:
    point, *rivals = _plugins()[name]
    if rivals:
        packages = " and ".join(sorted(map(_package, (point, *rivals))))
        raise ValueError(f'The packages {packages} each define "{name}". Keep only one of them.')
    try:
        return _checked(name, point.load())
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise ValueError(
            f'The package {_package(point)} cannot load its pattern "{name}" from {point.value} '
            f"({cause}). Repair or uninstall that package."
        ) from error


def _checked(name: str, pattern: object) -> type[Pattern]:
    if not re.fullmatch(r"[a-z0-9_]+", name):
        raise ValueError("a pattern's name has only letters, digits and underscores")
    if not (isinstance(pattern, type) and issubclass(pattern, Pattern)):
        raise TypeError("it is not a subclass of linkgauge.extending.Pattern")
    if inspect.isabstract(pattern):
        raise TypeError(f"it does not define {' or '.join(sorted(pattern.__abstractmethods__))}")
    reserved = {"name", "pattern", "traffic", *dir(Pattern)} - keys_of(Pattern).keys()
    if (taken := reserved & keys_of(pattern).keys()) and not issubclass(pattern, Contention):
        raise TypeError(f'the key "{min(taken)}" is reserved')
    if not isinstance(inspect.getattr_static(pattern, "traits"), Traits | property):
        raise TypeError("its traits are neither a Traits nor a property")
    model_of(pattern).model_rebuild()
    return pattern


def _package(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module
