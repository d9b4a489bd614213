"""How each kind of op runs over each path."""

from collections.abc import Callable

from linkgauge.workers.ops import Gemm, Path, RoutedOp, Transfer
from linkgauge.workers.transports.base import Context, Part
from linkgauge.workers.transports.gemm import LocalGemm
from linkgauge.workers.transports.mapped import MappedTransfer

PARTS: dict[tuple[type, Path], Callable[[RoutedOp, Context], Part]] = {
    (Gemm, "local"): LocalGemm,
    (Transfer, "local"): MappedTransfer,
    (Transfer, "peer"): MappedTransfer,
    (Transfer, "host"): MappedTransfer,
    (Transfer, "ipc"): MappedTransfer,
    (Transfer, "shm"): MappedTransfer,
}
