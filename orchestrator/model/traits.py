"""A pattern declares how its rows are to be read, and a run's manifest stores that."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

Layout = Literal[
    "list",  # Each op has a line.
    "matrix",  # All ops of a host run at once, and form a matrix of its devices.
    "pairs",  # Pairs of devices run one after another, and form a matrix without sums.
    "subsets",  # One source sends to a different subset of its peers in each step.
    "stars",  # Each step has one hub, which the parameter `towards` makes source or destination.
    "health",  # Each GPU reads and writes host memory, and then all GPUs send to each other.
    "scaling",  # The rate to each destination is a curve over the number of blocks or threads.
    "schmoo",  # The rate of each mode, local and remote, is such a curve.
    "sets",  # Each step is an arbitrary set of transfers.
    "study",  # A workload and traffic run alone and together.
    "host_matrix",  # The ops form a matrix of hosts.
    "latency_matrix",  # The ops form a matrix of hosts, and the tails of their times matter.
    "collective",  # Each row is one participant's share of a collective.
    "periods",  # A few steps come again and again, and each measures a period of one long load.
]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """These are the facts about a test's rows that the rows do not show by themselves.

    The defaults claim nothing, so links between hosts are then held only to the plan's limits.
    """

    layout: Layout = "list"
    independent_links: bool = False
    """A rate between two hosts does not depend on the other ops of its step."""
    coupled_paths: tuple[str, ...] = ()
    """On these paths the links are not independent after all, because a delay travels on."""
    gpus_alike: bool = False
    """Every GPU of a host gets the same load, so the GPUs can be compared with each other."""
    varies_ops: bool = False
    """The steps vary the size or the count of blocks, and are judged together all the same."""
    random_rivals: bool = False
    """Chance decides which ops share a step, so only an op that ran alone can be judged."""
    in_rounds: bool = False
    """Each pair of hosts is one measurement, whichever other pairs share its step."""
    needs_limits: bool = False
    """The test exists to hold GPUs to limits, so those that the plan lacks are derived."""
    searches_blocks: bool = False
    """The number of blocks in a row is the result of a search, and not a setting."""

    @property
    def is_study(self) -> bool:
        return self.layout == "study"

    @property
    def is_periodic(self) -> bool:
        return self.layout == "periods"

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Traits":
        """Read stored traits, and ignore any that a later release has added."""
        known = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        known["coupled_paths"] = tuple(known.get("coupled_paths", ()))
        return cls(**known)


def title_of(name: str, sweep: str) -> str:
    """Return a test's name, followed by its point on the axes of its sweep."""
    return f"{name} {sweep}".strip()
