"""Defines what the driver asks of an agent, and what it gets back.

An agent has at most one request open, and answers each exactly once: with the reply that the
request's docstring names, or with a `Failure`. Only `Probe` and `Cancel` may come while one is
open. Times are the answering host's CLOCK_MONOTONIC.
"""

from dataclasses import field
from typing import Any, Literal

from linkgauge.workers.protocol.connections import EndOffer as EndOffer  # offers hold these
from linkgauge.workers.protocol.ops import Schedule, Task
from linkgauge.workers.protocol.wire import encode, record

Offers = dict[int, dict[int, Any]]
"""Ranks tell each other these to run an op. The keys are its rendezvous id, then the sender."""
Side = Literal["src", "dst"]
CommunicatorUse = Literal["build", "reuse", "once"]
"""A task builds NCCL's communicators and keeps them, reuses those, or builds them for itself."""
OUTAGE_S = 10.0
"""TCP doubles its pause after each try, so a connection is sure to outlive nearly half of this."""


@record
class AgentRequest:
    body: bytes
    """The body is encoded separately, so that an agent can pass it on without decoding it."""
    timeout_s: float
    in_agent: bool = False
    """The agent's own thread is to answer, since MPI works only in the launcher's process."""


class WorkError(Exception):
    """A worker raises this to answer with a `Failure` whose cause is the message, word for word."""


@record
class Failure:
    status: Literal["failed", "timeout"]
    cause: str


@record
class Done:
    pass


# The agent handles these requests itself.


@record
class Probe:
    """Ask whether the agent is alive, which it says at once. The reply is `Alive`."""


@record
class Alive:
    pass


@record
class Cancel:
    """Give up the open request, if there is one, which then gets a `Failure` with this cause."""

    cause: str


@record
class Restart:
    """Replace a worker that has failed, and give the new one the last `Setup` and its reply."""


PROBE = encode(AgentRequest(encode(Probe()), 0.0))
ALIVE = encode(Alive())


@record
class Ping:
    """Ask for the host's time and name. The reply is `Pong`."""


@record
class Pong:
    time_ns: int
    host: str
    machine: str = ""
    """Two machines differ in this even if they have one host name."""
    slurm_name: str | None = None


# The sampler answers these requests.


@record
class SampledGpu:
    device: str
    pci_address: str
    model: str | None = None
    uuid: str | None = None


@record
class StartSampling:
    """Start reading these groups of counters. The reply is `Sampling`."""

    rate_hz: float
    groups: tuple[str, ...]
    gpus: tuple[SampledGpu, ...] | None
    """None asks for every GPU of any vendor, each under its PCI address."""


@record
class Sampling:
    metrics: dict[str, tuple[str, ...]]
    """Each source that has started maps to the metrics that it reads."""
    problems: dict[str, str]
    """Each source that gives nothing maps to the reason."""
    gpus: tuple[SampledGpu, ...] = ()
    passes: int = 1
    """Work has to run so many times for every metric to be read."""


@record
class Collect:
    """Hand over the samples that were taken since the last time. The reply is `Samples`."""

    next_pass: int = 0


@record
class SeriesKey:
    metric: str
    device: str | None = None
    link: str | None = None


@record
class SampleBlock:
    source: str
    series: tuple[SeriesKey, ...]
    times_ns: bytes
    """Each tick has an int64."""
    values: bytes
    """Each tick has a row of float64, with a column for each series. NaN is no value."""


@record
class Samples:
    blocks: tuple[SampleBlock, ...]
    problems: dict[str, str] = field(default_factory=dict)
    """Each source that has just ended maps to the reason."""


# The worker answers these requests. Two set it up, and the phases of a step follow in order.


@record
class Discover:
    """Look at the host's hardware. The reply is an `Inventory`."""

    use_gpus: bool
    leaves_busy_gpus: bool = False
    """List every GPU of the host, but open none that somebody else may be using."""


@record
class Setup:
    """Tell a new worker its rank and its GPUs. The reply is `Done`."""

    rank: int
    gpu_ordinals: tuple[int, ...]
    shares_gpu: bool
    """Another rank uses one of its GPUs too."""
    secret: bytes
    """Only this run knows the secret, and a TCP peer must prove that it has it."""
    mpi_ranks: dict[int, int] = field(default_factory=dict)
    """A rank maps to its MPI rank if they differ, as when a run goes on without some nodes."""
    visibility: dict[str, str | None] = field(default_factory=dict)
    """This is that of the rank's `Inventory`."""


@record
class Listen:
    """Answer traces on these NICs until `Release`. The reply is `Listening`."""

    nics: tuple[str, ...]


@record
class Listening:
    ports: dict[str, int]
    """Each NIC on which the worker could listen has its port."""


@record
class TraceTarget:
    nic: str
    """The flows leave by this NIC, each from a new source port."""
    address: str
    port: int
    flows: int


@record
class TraceRoutes:
    """Trace the routes of new TCP flows, which carry no data. The reply is `Traced`."""

    targets: tuple[TraceTarget, ...]
    addresses: tuple[str, ...] = ()
    """Look up the names of these. The driver asks one host for each, which spares the servers."""


@record
class Trace:
    hops: tuple[str | None, ...]
    """Each switch answered from this address, or stayed silent."""
    has_arrived: bool = True
    """The other host answered too. If it did not, the hops end with the last that answered."""


@record
class Traced:
    traces: tuple[tuple[Trace, ...], ...]
    """Each target has a trace for each flow, or fewer if no switch is on the way."""
    names: dict[str, str] = field(default_factory=dict)
    """An address has this name by reverse DNS."""


@record
class MakeIds:
    """Make the ids of the communicators in which these GPUs come first. The reply is `Ids`."""

    gpus: tuple[int, ...]


@record
class Ids:
    by_gpu: dict[int, bytes]


@record
class Membership:
    unique_id: bytes
    size: int
    position: int


@record
class Join:
    """Replace the kept communicators with these, for later tasks to reuse. The reply is `Done`."""

    by_gpu: dict[int, Membership]


@record
class Leave:
    """Free the communicators and GPU buffers that were kept. The reply is `Done`."""


@record
class ForgetWorkloads:
    """Free the Python workloads that were kept. The reply is `Done`."""


@record
class Prepare:
    """Allocate the buffers, fill sources and poison destinations. The reply is `Prepared`."""

    task: Task
    outage_s: float = OUTAGE_S
    """An op over TCP or RDMA fails once nothing has got through for this long."""
    communicators: CommunicatorUse = "build"


@record
class Prepared:
    offers: dict[int, Any]


@record
class Connect:
    """Connect to the other ranks, and send them nothing yet. The reply is `Done`.

    Only RDMA needs this, since a queue pair drops whatever arrives before it is connected.
    """

    offers: Offers


@record
class WarmUp:
    """Connect unless that is done, compile, and run the warm-ups. The reply is `Ready`."""

    offers: Offers


@record
class Ready:
    lead_s: float
    """The rank needs its `Go` this long before the start, to queue work behind the gate."""
    iteration_s: float
    """An iteration takes about this long. It turns seconds into a count for ops in lockstep."""
    details: dict[int, dict[str, Any]] = field(default_factory=dict)
    """An op's index maps to what the rank learnt of its path while connecting."""


@record
class Go:
    """Start all ops. The reply is the measured ops' `Timings`, while background ops go on."""

    start_ns: int
    lockstep_counts: tuple[int, int]
    """Ops whose ranks must agree on a count run so many untimed and timed iterations."""


@record
class Hold:
    """Pause the background ops in lockstep. The reply is `Held`, with the turns begun so far."""


@record
class Held:
    turns: int


@record
class Stop:
    """End the background ops. The reply is their `Timings`."""

    turns: int = 0
    """Ops in lockstep end after so many turns. A turn is an iteration, or a batch over NCCL."""


@record
class Timing:
    """A timing lists each iteration of a measured op, or each busy stretch of a background op."""

    starts_ns: tuple[int, ...]
    seconds: tuple[float, ...]


@record
class Timings:
    by_op: dict[int, Timing]
    received_ns: int
    """The request reached the worker at this instant."""


@record
class Reschedule:
    """Get ready for another `Go`, on this schedule. The reply is `Verified`."""

    schedule: Schedule
    verify: bool
    """Check the results of the last `Go` first."""


@record
class Verify:
    """Check every result, and let go of other ranks' memory. The reply is `Verified`."""

    release: bool
    """Free the rank's own memory too, and so save a `Release`."""


@record
class FlowReport:
    """One end reports this of an op's bytes on the network, and leaves the rest None."""

    src_nics: tuple[str, ...] | None = None
    """These NICs carried the bytes. It is empty if the counters do not show which did."""
    dst_nics: tuple[str, ...] | None = None
    sent_segments: int | None = None
    """The source sent so many TCP segments with data, in the warm-ups too."""
    resent_segments: int | None = None
    """So many of those were sent again, other than the ones that had arrived after all."""
    hops: tuple[str | None, ...] | None = None
    """The source traced this route for its bytes."""
    dead_ends: tuple[Trace, ...] = ()
    """These flows did not arrive, and so the source tried another port."""
    is_host_bound: bool | None = None
    """The NIC or GPU often waited for Python, so the times may be the host's."""
    retries: int | None = None
    """The RDMA port that posted has sent again so often during the task, for any of its ops."""


@record
class OpFailure:
    """An op's bytes did not get through. The worker and its other ops have gone on."""

    status: Literal["failed", "timeout"]
    code: Literal[
        "unreachable",
        "wrong_nic",
        "port_down",
        "unsupported",
        "memlock",
        "no_gpudirect",
        "rdma_error",
    ]
    cause: str
    end: Side | None = None
    """The cause lies in the port, the memory or the software of this end."""


@record
class Verified:
    """Each field is keyed by the index of an op."""

    faults: dict[int, str]
    flows: dict[int, FlowReport] = field(default_factory=dict)
    failures: dict[int, OpFailure] = field(default_factory=dict)
    """These ops may have had no timing, or one of too few iterations."""


@record
class Release:
    """End a task in whatever phase it is, and free its memory. The reply is `Done`."""
