"""Patterns: pure generators from parameters and a cluster to steps."""

from linkgauge.orchestrator.patterns.all_to_all import AllToAll
from linkgauge.orchestrator.patterns.base import Params
from linkgauge.orchestrator.patterns.collective import Collectives
from linkgauge.orchestrator.patterns.fan_out import ParallelCopy, RemoteWrite
from linkgauge.orchestrator.patterns.gemm_interference import GemmInterference
from linkgauge.orchestrator.patterns.latency import Latency
from linkgauge.orchestrator.patterns.loads import Bisection, Incast, Ring
from linkgauge.orchestrator.patterns.survey import Survey
from linkgauge.orchestrator.patterns.transfers import Transfers

PATTERNS: dict[str, type[Params]] = {
    "all_to_all": AllToAll,
    "remote_write": RemoteWrite,
    "parallel_copy": ParallelCopy,
    "gemm_interference": GemmInterference,
    "transfers": Transfers,
    "survey": Survey,
    "latency": Latency,
    "collective": Collectives,
    "ring": Ring,
    "bisection": Bisection,
    "incast": Incast,
}

ALIASES = {"a2a": "all_to_all", "rwrite": "remote_write", "pcopy": "parallel_copy"}
