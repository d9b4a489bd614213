"""A side of a study may be a pattern of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import GetPydanticSchema, PlainSerializer, WrapValidator

from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step
from linkgauge.orchestrator.patterns.interference.hosts import steps_on
from linkgauge.workers.protocol.ops import Transfer


@dataclass(frozen=True)
class Nested:
    """A pattern inside a study inherits each key of timing that it does not set."""

    pattern: Pattern
    own_keys: frozenset[str]

    def resolved(self, timing: dict[str, Any], cluster: Cluster, auto_size_bytes: int) -> "Nested":
        own = self.own_keys
        if own & {"iterations", "duration"}:
            own |= {"iterations", "duration"}
        inherited = {key: value for key, value in timing.items() if key not in own}
        pattern = self.pattern.with_values(**inherited).resolved(cluster, auto_size_bytes)
        return replace(self, pattern=pattern)

    def steps(self, key: str, cluster: Cluster, hosts: Sequence[str]) -> Iterator[Step]:
        """Yield the pattern's steps, each with its schedule. `key` is its place in the plan."""
        try:
            for step in steps_on(self.pattern, cluster, hosts):
                if any(isinstance(op, Transfer) and op.tuning.kernel.search for op in step.ops):
                    cause = "best would differ between conditions. Sweep a list, or set tune."
                    raise ClusterMismatch.of_key("blocks", cause)
                if any(op.background for op in step.ops):
                    raise ClusterMismatch(("pattern",), f"{key}: it has a background of its own.")
                schedule, timeout_s = self.pattern.schedule, self.pattern.timeout
                yield replace(
                    step, schedule=step.schedule or schedule, timeout_s=step.timeout_s or timeout_s
                )
        except ClusterMismatch as mismatch:
            raise ClusterMismatch((key, *mismatch.path), str(mismatch)) from None


# The loader has already validated a nested pattern, with that pattern's own model.
_AS_IT_IS = GetPydanticSchema(lambda _, schema_of: schema_of(Any))
UNLESS_NESTED = WrapValidator(lambda value, check: value if type(value) is Nested else check(value))
AS_ITS_KEYS = PlainSerializer(
    lambda value: value.pattern.as_model() if type(value) is Nested else value
)
NestedPattern = Annotated[Nested, _AS_IT_IS, AS_ITS_KEYS]
