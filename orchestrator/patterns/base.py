"""Every pattern takes the keys of `Pattern`, and yields steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator
from typing_extensions import Self

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.patterns import fields
from linkgauge.orchestrator.patterns.fields import ListValued, Model, between
from linkgauge.orchestrator.patterns.keys import KeyGroup, keys_of
from linkgauge.workers.protocol.ops import Op
from linkgauge.workers.protocol.tasks import MAX_ITERATIONS, Schedule

Row = Mapping[str, Any]
Measure = Callable[["Step"], Sequence[Row]]
"""This runs a step at once, and returns its rows of `results/`."""


@dataclass(frozen=True)
class FollowUp:
    """Some steps of a study depend on what it has measured, so they cannot be planned."""

    run: Callable[[Sequence[Row], Measure], None]
    """This call gets the rows of the planned steps, and measures what else it needs."""
    estimated_s: float


@dataclass(frozen=True)
class Study:
    """A step of a contention study carries this, because its steps are stored together."""

    repeat: int | None = None
    is_last: bool = False
    """It is the last that is planned, and has the follow-ups."""
    workload: range = range(0)
    """The ops with these indices are the workload, and the others are the traffic."""
    setting: str | None = None
    follow_ups: tuple[FollowUp, ...] = ()


@dataclass(frozen=True)
class Step:
    """The ops of a step start together."""

    ops: Sequence[Op]
    schedule: Schedule | None = None
    """A step without a schedule takes that of its test, and the test's `timeout` too."""
    timeout_s: float | None = None
    condition: Condition | None = None
    rails: tuple[int, ...] = ()
    """A pattern between nodes gives the rail of each op."""
    skip_reasons: Mapping[int, str] = field(default_factory=dict)
    """Where the pattern knows that an op cannot run, this says why, by the op's index."""
    study: Study | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", tuple(self.ops))  # A generator could be read only once.


class ClusterMismatch(Exception):
    """A test asks for what this cluster lacks. `path` leads to the key that asks for it."""

    def __init__(self, path: tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.path = path

    @classmethod
    def of_key(cls, key: str, cause: str) -> "ClusterMismatch":
        return cls((key,), f"{key}: {cause}")


def beyond_gpu_caches(size_bytes: int, cluster: Cluster) -> int:
    """Double a size until one buffer of it is well beyond every GPU's cache."""
    cache_bytes = max((gpu.cache_bytes for rank in cluster.ranks for gpu in rank.gpus), default=0)
    while size_bytes <= 1.5 * cache_bytes:
        size_bytes *= 2
    return size_bytes


class ModelLimits(Model):
    """The links of one model of GPU must carry at least this much."""

    model: fields.Text | None = None
    host_gb_per_s: fields.PositiveNumber | None = None
    host_both_ways_gb_per_s: fields.PositiveNumber | None = None
    peer_gb_per_s: fields.PositiveNumber | None = None


class Expect(Model):
    """`check` applies these limits to each op of a test."""

    min_gb_per_s: fields.PositiveNumber | None = None
    min_bus_gb_per_s: fields.PositiveNumber | None = None
    min_tflop_per_s: fields.PositiveNumber | None = None
    max_latency: fields.PositiveSeconds | None = None
    max_slowdown: fields.PositiveNumber | None = None
    gpus_per_host: Annotated[int, between(0, 1024)] | None = None
    by_model: Annotated[tuple[ModelLimits, ...], BeforeValidator(fields.as_list), ListValued] = ()


class Pattern(KeyGroup, ABC):
    """A pattern is a subclass. Its fields are its keys in a plan, and an instance is one test."""

    not_settings = "warmups iterations duration settle timeout time_limit expect when"
    default_iterations: ClassVar[int] = 10
    can_be_traffic: ClassVar[bool] = True
    """A pattern that only moves data can be either side of a contention study."""
    may_stage: ClassVar[bool] = True
    """Its copies between GPUs without peer access may go through the host."""

    warmups: Annotated[int, between(0, MAX_ITERATIONS)] = 3
    iterations: Annotated[int, between(1, MAX_ITERATIONS)] | None = None
    duration: fields.PositiveSeconds | None = None
    settle: fields.Seconds = 0.0
    timeout: fields.PositiveSeconds | None = None
    time_limit: fields.PositiveSeconds | None = None
    verify: Literal["end", "each"] = "end"
    expect: Expect | None = None
    when: Literal["gpus", "no_gpus"] | None = None

    @abstractmethod
    def steps(self, cluster: Cluster) -> Iterator[Step]:
        """Yield the same steps at every call, since planning and resuming both ask again."""

    @property
    def traits(self) -> Traits:
        """Say how the rows are to be read. A subclass replaces this with a value or a property."""
        return Traits()

    def settings(self) -> dict[str, Any]:
        """Return the values that bear on speed without showing in the rows, as JSON.

        Defaults are left out, so that a run from before a key existed still matches.
        """
        values, keys = self.key_values(), keys_of(type(self))
        changed = {
            name for name, key in keys.items() if key.is_setting and values[name] != key.default
        }
        settings = self.as_model().model_dump(mode="json", include=changed) if changed else {}
        if "best" in (blocks := self.blocks_asked()):
            settings["search"] = [blocks, values.get("min_blocks"), values.get("max_blocks")]
        return settings

    def blocks_asked(self) -> list[object]:
        """Return each value that the test gives to a `blocks` key."""
        return [self.key_values().get("blocks")]

    @property
    def schedule(self) -> Schedule:
        iterations = self.iterations or (1 if self.duration else self.default_iterations)
        each = self.verify == "each"
        return Schedule(self.warmups, iterations, self.duration or 0.0, self.settle, each, each)

    def applies_to(self, cluster: Cluster) -> bool:
        return self.when in (None, "gpus" if cluster.has_gpus else "no_gpus")

    def followed_by(self) -> dict[str, "Pattern"]:
        """Return the tests that this one adds to its plan, each under the ending of its name."""
        return {}

    def with_nested(self) -> tuple["Pattern", ...]:
        """Return this pattern and any that runs inside it."""
        return (self,)

    @property
    def has_auto_size(self) -> bool:
        return self.key_values().get("size") == "auto"

    def resolved(self, cluster: Cluster, auto_size_bytes: int) -> Self:
        """Return the pattern with a value for everything that was left to the machine."""
        return self.with_values(size=auto_size_bytes) if self.has_auto_size else self
