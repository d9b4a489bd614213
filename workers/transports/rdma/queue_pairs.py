"""Takes a reliable queue pair through its states, from new to ready to send."""

import errno
import math
import time
from contextlib import ExitStack
from typing import Any

from linkgauge.workers.host.verbs import layouts
from linkgauge.workers.host.verbs.devices import Port
from linkgauge.workers.host.verbs.layouts import Ibv
from linkgauge.workers.host.verbs.library import VerbError, call
from linkgauge.workers.protocol.connections import EndOffer
from linkgauge.workers.protocol.ops import Verbs
from linkgauge.workers.transports.rdma.addressing import Path

NO_ROUTE = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)
"""On RoCE the kernel looks up the next hop while it connects, and may give these errors."""

_TIMER_UNIT_S = 4.096e-6
_MIN_TRIES, _MAX_TRIES = 4, 7
"""Soft-RoCE takes the count that stands for eight tries to mean for ever."""
_RNR_FOR_EVER = 7
_RNR_WAIT_10_US = 1
_HOP_LIMIT = 255
_MAX_READS = 255
_RETRY_S = 0.2
_MASKS = {
    "qp_state": Ibv.QP_STATE,
    "qp_access_flags": Ibv.QP_ACCESS_FLAGS,
    "pkey_index": Ibv.QP_PKEY_INDEX,
    "port_num": Ibv.QP_PORT,
    "ah_attr": Ibv.QP_AV,
    "path_mtu": Ibv.QP_PATH_MTU,
    "dest_qp_num": Ibv.QP_DEST_QPN,
    "rq_psn": Ibv.QP_RQ_PSN,
    "sq_psn": Ibv.QP_SQ_PSN,
    "max_dest_rd_atomic": Ibv.QP_MAX_DEST_RD_ATOMIC,
    "max_rd_atomic": Ibv.QP_MAX_QP_RD_ATOMIC,
    "min_rnr_timer": Ibv.QP_MIN_RNR_TIMER,
    "timeout": Ibv.QP_TIMEOUT,
    "retry_cnt": Ibv.QP_RETRY_CNT,
    "rnr_retry": Ibv.QP_RNR_RETRY,
}


def _timeout_and_tries(outage_s: float) -> tuple[int, int]:
    """Return the exponent of the time-out and the number of tries that together fit an outage.

    The tries are few and long, because a slow link that is taken for lossy gets slower still.
    """
    exponent = max(1, min(31, math.floor(math.log2(outage_s / _MIN_TRIES / _TIMER_UNIT_S))))
    return exponent, max(1, min(_MAX_TRIES, int(outage_s / (_TIMER_UNIT_S * 2**exponent))))


class QueuePair:
    def __init__(
        self, port: Port, domain: int, settings: dict[str, int], access: int, resources: ExitStack
    ) -> None:
        """`settings` are members of ibv_qp_init_attr, and `access` what the other end may do."""
        self._port = port
        fixed = {"qp_type": Ibv.QPT_RC, "cap.max_send_sge": 1, "cap.max_recv_sge": 1}
        wanted = layouts.new(layouts.QP_INIT_ATTR, settings | fixed)
        self.address: int = call("ibv_create_qp", domain, wanted)
        resources.callback(call, "ibv_destroy_qp", self.address)
        self.number: int = layouts.read(layouts.QP, self.address)["qp_num"]
        where = {"port_num": port.number, "pkey_index": 0}
        self._modify({"qp_state": Ibv.QPS_INIT, "qp_access_flags": access, **where})

    def connect(
        self, own: EndOffer, peer: EndOffer, path: Path, verbs: Verbs, outage_s: float
    ) -> None:
        device, deadline = self._port.device, time.monotonic() + outage_s
        receiving = {
            "qp_state": Ibv.QPS_RTR,
            "path_mtu": path.mtu_bytes.bit_length() - 8,
            "dest_qp_num": peer.queue_pairs[own.queue_pairs.index(self.number)],
            "rq_psn": peer.first_packet,
            "max_dest_rd_atomic": min(_MAX_READS, own.max_reads_served),
            "min_rnr_timer": _RNR_WAIT_10_US,
            "ah_attr.port_num": self._port.number,
            "ah_attr.dlid": peer.port.lid,
            "ah_attr.sl": verbs.service_level,
            "ah_attr.is_global": path.is_global,
            "ah_attr.grh.dgid": path.peer_gid,
            "ah_attr.grh.sgid_index": path.gid_index,
            "ah_attr.grh.hop_limit": _HOP_LIMIT,
            "ah_attr.grh.traffic_class": verbs.traffic_class,
        }
        while True:
            try:
                self._modify(receiving)
                break
            except VerbError as error:
                if error.number not in NO_ROUTE or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_S)
        exponent, tries = _timeout_and_tries(outage_s)
        self._modify(
            {
                "qp_state": Ibv.QPS_RTS,
                "sq_psn": own.first_packet,
                "max_rd_atomic": min(_MAX_READS, device.max_reads_asked, peer.max_reads_served),
                "timeout": exponent,
                "retry_cnt": tries - 1,
                "rnr_retry": _RNR_FOR_EVER,
            }
        )

    def _modify(self, members: dict[str, Any]) -> None:
        mask = sum({_MASKS[name.partition(".")[0]] for name in members})
        call("ibv_modify_qp", self.address, layouts.new(layouts.QP_ATTR, members), mask)
