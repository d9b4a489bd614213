"""A validated plan is a list of tests, with the counters to sample while they run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from linkgauge.orchestrator.model.traits import Traits, title_of
from linkgauge.orchestrator.model.units import RATE_UNITS, TIME_UNITS, parse_hertz, parse_seconds
from linkgauge.orchestrator.patterns.base import Pattern
from linkgauge.orchestrator.patterns.fields import (
    ListValued,
    Model,
    PositiveNumber,
    as_list,
    described,
    from_text,
    one_of,
)
from linkgauge.orchestrator.patterns.round_robin import InRounds
from linkgauge.orchestrator.plan.document import Node
from linkgauge.workers.counters.catalogue import DEFAULT_GROUPS, GROUPS


def _rate(text: str) -> float:
    if not 0.01 <= (rate := parse_hertz(text)) <= 1000:
        raise ValueError(f"{text} is not between 0.01Hz and 1000Hz")
    return rate


def _deadline(text: str) -> float:
    if (seconds := parse_seconds(text)) < 1:
        raise ValueError(f"{text} is not between a second and 30 days")
    return seconds


def _nic_names(text: str) -> str:
    terms = [term.strip() for term in text.split(",")]
    if not all(term.isprintable() and len(term.split()) == 1 for term in terms) or (
        terms[1:] and "auto" in terms
    ):
        raise ValueError('write auto, or names and globs with commas, as in "mlx5_*,eth0"')
    return ",".join(terms)


_MAX_HOSTS_AT_DEFAULT_RATE = 64
"""More hosts would send samples faster than one driver stores them."""


class Counters(Model):
    """These keys say which counters are sampled, and how often."""

    rate: Annotated[
        float, from_text(_rate, units=RATE_UNITS), described("How often counters are sampled")
    ] = 50.0
    groups: Annotated[
        tuple[Annotated[str, one_of(*GROUPS, "all")], ...], BeforeValidator(as_list), ListValued
    ] = DEFAULT_GROUPS

    @property
    def chosen_groups(self) -> tuple[str, ...]:
        return GROUPS if "all" in self.groups else self.groups

    def with_l2(self) -> "Counters":
        """Add the L2's counters, unless the plan has chosen its groups."""
        if "groups" in self.model_fields_set:
            return self
        return self.model_copy(update={"groups": (*self.groups, "l2")})

    def resolved(self, hosts: int) -> "Counters":
        if "rate" in self.model_fields_set or hosts <= _MAX_HOSTS_AT_DEFAULT_RATE:
            return self
        return self.model_copy(update={"rate": self.rate * _MAX_HOSTS_AT_DEFAULT_RATE / hosts})


class RunKeys(Model):
    """These keys say how the run as a whole behaves."""

    deadline: Annotated[float, from_text(_deadline, units=TIME_UNITS)] | None = None
    busy_gpus: Annotated[str, one_of("use", "leave")] = "use"
    output: Annotated[str, one_of("summary", "line")] = "summary"
    nics_up: Annotated[str, from_text(_nic_names)] | None = None
    min_nic_gbit_per_s: PositiveNumber | None = None

    @property
    def leaves_busy_gpus(self) -> bool:
        return self.busy_gpus == "leave"


@dataclass(frozen=True)
class Test:
    """A test is a pattern with its parameters. An entry with sweep axes gives one at each point."""

    __test__ = False  # This keeps pytest from collecting the class.

    index: int
    name: str
    pattern: str
    params: Pattern
    sweep: str
    """This is the point on the entry's axes, such as `size=1MiB executor=dma`."""
    node: Node

    @cached_property
    def params_json(self) -> str:
        return self.params.as_model().model_dump_json()

    @cached_property
    def traits(self) -> Traits:
        return replace(self.params.traits, searches_blocks="best" in self.params.blocks_asked())

    @property
    def settings(self) -> dict[str, Any]:
        """`compare` matches the ops of two tests only if these are equal."""
        return self.params.settings()

    @property
    def retests(self) -> int:
        """This limits the steps in which what looks slow runs again, after the test's last."""
        return int(self.params.key_values()["retests"]) if isinstance(self.params, InRounds) else 0

    @property
    def title(self) -> str:
        return title_of(self.name, self.sweep)


@dataclass(frozen=True)
class Plan:
    name: str
    text: str
    overrides: tuple[str, ...]
    counters: Counters
    tests: tuple[Test, ...]
    warnings: tuple[str, ...] = ()
    suffix: str = ".yaml"
    """A file that holds `text` needs this suffix."""
    local_ranks: int | None = None
    """This many ranks suit the plan on one machine, if their number matters."""
    folder: Path | None = None
    """The plan's Python workloads are looked for from here. It is None if there are none."""
    run: RunKeys = field(default_factory=RunKeys)
