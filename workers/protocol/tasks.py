"""Defines a rank's task: its ops with their paths and teams, and how often they run."""

from typing import Literal

from linkgauge.workers.protocol.ops import (
    TRANSPORTS,
    Collective,
    Device,
    Op,
    Path,
    PingPong,
    Transfer,
)
from linkgauge.workers.protocol.wire import record

MAX_ITERATIONS = 100_000
"""Each timed iteration is stored, so a `duration` ends early once it has this many."""


@record
class Schedule:
    """A schedule says how often measured ops run. Background ops run until those have ended."""

    warmups: int
    iterations: int
    duration_s: float = 0.0
    """Timed iterations go on for at least this long."""
    settle_s: float = 0.0
    """The ops first run untimed for this long, so that clocks and power level off."""
    verify_each: bool = False
    one_by_one: bool = False
    """All ops start every iteration together, and the next waits until they have all ended."""
    rounds: Literal["together", "in_turn"] | None = None
    """Each rank runs one iteration of all its ops, then the next, and times these rounds."""
    head_start_s: float = 0.0
    """A rank with no background op starts this much later, when the others' queues have filled."""
    may_be_congested: bool = False
    """Traffic may slow the ops a hundredfold, so the pace of their warm-ups says little."""


@record
class Launch:
    """All ranks of a step launch its NCCL calls in this way."""

    calls: int = 1
    """An iteration makes the op's calls so many times, with no event between them."""
    batch: int = 31
    """So many iterations are queued at once."""
    is_gated: bool = True
    """A batch waits behind a gate until all of it is queued."""
    graph: bool = False
    """An iteration is captured in a graph, and replayed."""


_PLAIN_LAUNCH = Launch()


@record
class Team:
    """A team is the devices of one communicator. This record gives an op's place in it."""

    id: int
    """The index of the team's first op identifies it."""
    size: int
    src_position: int
    dst_position: int
    max_ctas: int | None = None
    launch: Launch = _PLAIN_LAUNCH


@record
class Staging:
    """A copy between GPUs without peer access goes this way."""

    memory: Device
    """The data passes through this host memory of the executor's rank."""
    far_ordinal: int
    """The executor's rank knows the other GPU by this number, whichever rank owns it."""


@record
class RoutedOp:
    """The planner hands out each op with its index in the step, its path and its data's seed."""

    index: int
    op: Op
    path: Path
    seed: int
    team: Team | None = None
    staging: Staging | None = None

    @property
    def rendezvous_id(self) -> int:
        """The op's ranks exchange their offers under this key."""
        return self.index if self.team is None else self.team.id

    @property
    def in_lockstep(self) -> bool:
        """Tell whether every end makes a call in each iteration, and so must know their count."""
        return self.path == "nccl" or isinstance(self.op, PingPong | Collective)

    @property
    def searches(self) -> bool:
        """Tell whether the driver is to find the op's best block count."""
        return isinstance(self.op, Transfer) and self.op.tuning.kernel.search is not None

    @property
    def timed_by(self) -> int:
        """Return the rank whose times count. NCCL's sender cannot tell when the bytes arrive."""
        is_nccl_transfer = self.path == "nccl" and isinstance(self.op, Transfer)
        return (self.op.dst if is_nccl_transfer else self.op.device).rank

    @property
    def buffers(self) -> tuple[tuple[Device, int], ...]:
        """A network moves bytes from memory to memory, whatever the mode."""
        if self.path in TRANSPORTS and isinstance(self.op, Transfer):
            return ((self.op.src, self.op.size_bytes), (self.op.dst, self.op.size_bytes))
        if self.staging:
            return (*self.op.buffers, (self.staging.memory, self.op.buffers[0][1]))
        return self.op.buffers


@record
class Task:
    """A task is one rank's share of a step: every op that names one of its devices."""

    ops: tuple[RoutedOp, ...]
    schedule: Schedule
