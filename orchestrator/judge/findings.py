"""A check concludes with findings and notes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from linkgauge.orchestrator.model.component import Component, Direction, GpuComponent
from linkgauge.orchestrator.model.hosts import host_list, in_order
from linkgauge.orchestrator.model.units import format_seconds
from linkgauge.orchestrator.results.metrics import Metric
from linkgauge.orchestrator.results.query import DeviceIndex

Symptom = Literal[
    "slow", "degrading", "down", "loss", "errors", "stalls", "below_rating", "miswired"
]
NoteCode = Literal["too_little_data", "skipped_ops", "baseline", "in_doubt"]

_GPUS_NAMED = 8


@dataclass(frozen=True)
class CableEnd:
    """A cable ends at a port of a host or of a switch. What is not known is None."""

    host: str | None
    switch: str | None
    port: str | None
    guid: str | None
    address: str | None
    """The switch answers a trace from this address, if the packet came in by this port."""


@dataclass(frozen=True)
class CableEnds:
    """A finding's component is a cable, or a NIC with its cable. The lower end comes first."""

    component: str
    ends: tuple[CableEnd, CableEnd]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something is slow or broken. docs/check.md has the kinds and the symptoms.

    Findings are equal if their kinds, messages, tests, hosts and figures are.
    """

    kind: str
    message: str
    """Rates here are always in GB/s, as in `measured` and `expected`."""
    test: str | None = None
    hosts: tuple[str, ...] = ()
    bad_hosts: tuple[str, ...] = field(default=(), compare=False)
    devices: tuple[str, ...] = field(default=(), compare=False)
    direction: Direction | None = field(default=None, compare=False)
    measured: float | None = None
    expected: float | None = None
    unit: str | None = None
    symptom: Symptom | None = field(default=None, compare=False)
    components: tuple[str, ...] = field(default=(), compare=False)
    both_ways: bool = field(default=False, compare=False)
    """The link between its two `devices` is at fault in both directions."""
    readable_message: str = field(default="", compare=False, repr=False)
    """This is the message for people, with each rate in the unit that suits it."""
    start_ns: int | None = field(default=None, compare=False)
    end_ns: int | None = field(default=None, compare=False)
    """A fault that came and went was seen between these instants, in nanoseconds since 1970."""
    cables: tuple[CableEnds, ...] = field(default=(), compare=False)
    """Those of its components are here whose cables the topology knows."""
    since: str | None = field(default=None, compare=False)
    """Where several runs are judged, this is the directory of the first one that shows it."""
    changes: tuple[str, ...] = field(default=(), compare=False)
    """These versions and parts changed when it began."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readable_message", self.readable_message or self.message)


@dataclass(frozen=True)
class Note:
    """Something could not be told, or looked wrong but is no fault."""

    message: str
    readable_message: str = ""
    code: NoteCode | None = None
    """A view that words the note in its own way knows it by this."""
    doubted: tuple[str, ...] = ()
    """These components may be slow."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readable_message", self.readable_message or self.message)


@dataclass(frozen=True)
class Coverage:
    """Every component of one sort is in one of these lists, by its name."""

    cleared: tuple[str, ...] = ()
    faulty: tuple[str, ...] = ()
    untested: tuple[str, ...] = ()

    @property
    def tested(self) -> int:
        return len(self.cleared) + len(self.faulty)

    @property
    def total(self) -> int:
        return self.tested + len(self.untested)


@dataclass(frozen=True)
class Sharing:
    """The links between hosts cannot all run at full speed at once, which is no fault as such."""

    test: str
    ratio: float
    """The busiest links are oversubscribed this many times."""
    slow_share: float
    """This share of the measurements was slowed."""


@dataclass(frozen=True)
class Uplinks:
    """A switch's cables to the tier above were loaded fully, and carried so much together."""

    switch: str
    cables: int
    gb_per_s: float
    nics_gb_per_s: float
    """The run's NICs below the switch can send so much through it."""
    is_limit: bool
    """The uplinks held the NICs back. Otherwise they may well carry more."""

    @property
    def oversubscription(self) -> float:
        return self.nics_gb_per_s / self.gb_per_s if self.is_limit else 1.0


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    compared: int = 0
    """This many measurements had a limit, or enough of their like, to be judged."""
    tested: set[str] = field(default_factory=set)
    """These components were held to some reference, and are cleared unless a finding has them."""
    sharing: list[Sharing] = field(default_factory=list)
    uplinks: list[Uplinks] = field(default_factory=list)
    coverage: dict[str, "Coverage"] = field(default_factory=dict)
    """Each sort of component, such as `nic`, has an entry once the whole run is judged."""
    exclude: str = ""
    """These are the bad hosts, as Slurm's --exclude takes them."""

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def bad_hosts(self) -> list[str]:
        return in_order(host for finding in self.findings for host in finding.bad_hosts)

    def note(self, message: str, code: NoteCode | None = None) -> None:
        self.notes.append(Note(message, code=code))

    def extend(self, other: "Judgement") -> None:
        self.findings += other.findings
        self.notes += other.notes
        self.compared += other.compared
        self.sharing += other.sharing
        self.uplinks += other.uplinks
        self.tested |= other.tested


def about(component: Component) -> dict[str, Any]:
    """Return the fields of a finding that say what it blames."""
    return {
        "hosts": component.hosts,
        "bad_hosts": component.bad_hosts,
        "devices": component.devices,
        "components": (component.name,),
        "both_ways": getattr(component, "both_ways", False),
    }


def blaming(component: Component) -> dict[str, Any]:
    """Return the fields of `about`, with the kind and the direction that the component gives."""
    return {"kind": component.kind, "direction": component.direction, **about(component)}


def components_named(findings: Iterable[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.components}


def followed_by(finding: Finding, *sentences: str) -> Finding:
    """Add sentences to the end of both of a finding's messages."""
    return replace(
        finding,
        message=" ".join([finding.message, *sentences]),
        readable_message=" ".join([finding.readable_message, *sentences]),
    )


def some_of(names: Sequence[object], most: int = 3) -> str:
    """List the first few names, and count the others."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(map(str, names[:most])) + more


def gpu_names(gpus: pl.DataFrame, devices: DeviceIndex) -> list[str]:
    """Name rows of a `DeviceIndex` as components. A host stands for all of its GPUs."""
    others = devices.frame.filter("is_gpu").join(gpus, on="number", how="anti")
    in_part = set(others["host"])
    ends = (devices.ends[number] for number in gpus["number"])
    return list(dict.fromkeys(GpuComponent(e).name if e.host in in_part else e.host for e in ends))


def gpu_list(names: list[str]) -> str:
    """Write such names in a few words."""
    hosts, gpus = [n for n in names if ":" not in n], [n for n in names if ":" in n]
    more = f" and {len(gpus) - _GPUS_NAMED:,} more GPUs" if gpus[_GPUS_NAMED:] else ""
    return ", ".join(filter(None, [host_list(hosts), *gpus[:_GPUS_NAMED]])) + more


def messages(
    sentence: Callable[[Callable[[float], str]], str], metric: Metric, on_network: bool = False
) -> dict[str, Any]:
    """Return `message` and `readable_message`. The sentence gets a function that writes a value."""

    def in_stored_unit(value: float) -> str:
        return format_seconds(value) if metric.unit == "s" else f"{value:.4g} {metric.unit}".strip()

    return {
        "message": sentence(in_stored_unit),
        "readable_message": sentence(lambda value: metric.format(value, on_network)),
    }


def is_most_hosts(affected: int, host_count: int) -> bool:
    """Tell whether so many of several hosts have a fault that it may lie in what they share.

    A host that is checked alone shares nothing, and can still be blamed.
    """
    return host_count > 1 and 2 * affected > host_count


def fallback(
    message: str,
    hosts: Collection[str] | pl.Series,
    blamed: Collection[str] | pl.Series,
    host_count: int,
    components: Collection[str] = (),
) -> Finding:
    """What most hosts share is a fault of the set-up, and leaving hosts out would not mend it."""
    named, bad = tuple(in_order(hosts)), tuple(in_order(blamed))
    return Finding(
        kind="fallback",
        symptom="slow",
        message=message,
        hosts=named,
        bad_hosts=bad if 2 * len(bad) <= host_count else (),
        components=tuple(components) or named,
    )
