"""Patterns: pure generators from parameters and a cluster to steps."""

from linkgauge.orchestrator.patterns.all_to_all import AllToAll
from linkgauge.orchestrator.patterns.base import Params
from linkgauge.orchestrator.patterns.collective import Collectives
from linkgauge.orchestrator.patterns.fan_out import ParallelCopy, RemoteWrite
from linkgauge.orchestrator.patterns.gemm_interference import GemmInterference, NoTraffic
from linkgauge.orchestrator.patterns.host_links import Healthcheck, HostLinks
from linkgauge.orchestrator.patterns.latency import Latency
from linkgauge.orchestrator.patterns.loads import Bisection, Incast, Ring
from linkgauge.orchestrator.patterns.p2p import PeerToPeer, Star
from linkgauge.orchestrator.patterns.pointer_chase import PointerChase
from linkgauge.orchestrator.patterns.scaling import Scaling, Schmoo
from linkgauge.orchestrator.patterns.survey import Survey
from linkgauge.orchestrator.patterns.sweep import Sweep
from linkgauge.orchestrator.patterns.transfers import Transfers

PATTERNS: dict[str, type[Params]] = {
    "all_to_all": AllToAll,
    "remote_write": RemoteWrite,
    "parallel_copy": ParallelCopy,
    "p2p": PeerToPeer,
    "star": Star,
    "host_links": HostLinks,
    "scaling": Scaling,
    "schmoo": Schmoo,
    "sweep": Sweep,
    "healthcheck": Healthcheck,
    "pointer_chase": PointerChase,
    "gemm_interference": GemmInterference,
    "transfers": Transfers,
    "survey": Survey,
    "latency": Latency,
    "collective": Collectives,
    "ring": Ring,
    "bisection": Bisection,
    "incast": Incast,
    "none": NoTraffic,
}

ALIASES = {"a2a": "all_to_all", "rwrite": "remote_write", "pcopy": "parallel_copy"}
