"""Names one way of running a workload and its traffic, as `tune` tries it and a row stores it."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

Side = Literal["workload", "traffic"]
Mover = Literal["kernel", "nccl", "dma", "cpu", "network"]

AS_GOOD = 1.01
"""Times that are closer than this count as equal, however well their repeats agree."""
FAR_SLOWER = 1.1
"""A setting that takes this much longer than another is not measured against it again."""


@dataclass(frozen=True)
class Overlap:
    mover: Mover
    width: int | None = None
    """The traffic has so many blocks or CTAs on each GPU, or threads for each transfer."""
    priority: Side | None = None
    carve_out: int | None = None
    traffic_sms: int | None = None
    in_turn: bool = False
    """The workload starts only when the traffic has ended."""

    @property
    def effort(self) -> int:
        """Rank how much a user has to change for this. Of two as fast, the less is the better."""
        return bool(self.priority) + 2 * bool(self.carve_out) + 4 * bool(self.traffic_sms)

    def to_json(self) -> str:
        return json.dumps({key: value for key, value in asdict(self).items() if value})

    @staticmethod
    def from_json(text: str) -> "Overlap":
        return Overlap(**json.loads(text))
