"""A GEMM, which stays on its device."""

from collections.abc import Mapping
from typing import Any

from linkgauge.workers.lanes.base import Lane
from linkgauge.workers.ops import Gemm, RoutedOp
from linkgauge.workers.transports.base import Context


class LocalGemm:
    def __init__(self, routed: RoutedOp, context: Context) -> None:
        assert isinstance(routed.op, Gemm)
        self._work = context.backends[routed.op.device].gemm(routed.op, routed.seed, context.owned)

    def offer(self) -> None:
        return None

    def connect(self, offers: Mapping[int, Any]) -> Lane:
        return self._work.lane

    def verify(self) -> str | None:
        return self._work.verify() if self._work.verify else None
