"""Fill the columns of `results/` that say which way an op's bytes went between nodes."""

from collections.abc import Mapping
from typing import Any

from linkgauge.orchestrator.driver.rows.outcome import Outcome
from linkgauge.orchestrator.model.cluster import Cluster
from linkgauge.orchestrator.planner.steps import PlannedStep
from linkgauge.orchestrator.store.columns import Columns
from linkgauge.workers.protocol.networks import WITHOUT_NICS, outermost
from linkgauge.workers.protocol.ops import TRANSPORTS, Collective
from linkgauge.workers.protocol.tasks import RoutedOp

_OF_A_CONNECTION = ("network", "gpudirect", "mtu", "gid_index", "gid_type", "queue_pairs")


def add_flows(rows: Columns, outcome: Outcome) -> None:
    """Add the NICs, route, segments and retries that the ends of each op have reported."""
    names = ("src_nics", "dst_nics", "hops", "sent_segments", "resent_segments")
    src_nics, dst_nics, hops, sent, resent = map(rows.writable, names)
    ops = zip(*map(rows.values, ("op_index", "path", "src_host", "dst_host")), strict=True)
    for place, (index, path, src_host, dst_host) in enumerate(ops):
        for flow in outcome.flows.get(index, ()):
            if flow.retries is not None:
                rows.update(place, retries=flow.retries)
            if src_host != dst_host:
                if flow.src_nics is not None:
                    src_nics[place] = flow.src_nics or None
                if flow.dst_nics is not None:
                    dst_nics[place] = flow.dst_nics or None
            elif path != "tcp":
                continue  # The host's counters have seen some other op.
            if flow.hops is not None:
                hops[place] = flow.hops
            if flow.sent_segments is not None:
                sent[place], resent[place] = flow.sent_segments, flow.resent_segments


def add_networks(
    rows: Columns, places: Mapping[int, int], step: PlannedStep, outcome: Outcome
) -> None:
    """Join what the ranks of each op have reported. A row that failed later keeps it too."""
    collectives: dict[int, list[int]] = {}
    for routed in step.ops:
        if routed.index in places and routed.index in outcome.details:
            if routed.path in TRANSPORTS:
                joined = _of_rdma if routed.path == "rdma" else _of_nccl
                rows.update(places[routed.index], **joined(*_ends(routed, outcome)))
            if routed.path != "rdma":
                reports = outcome.details[routed.index].values()
                rows.update(places[routed.index], graph=any(own.get("graph") for own in reports))
            if isinstance(routed.op, Collective):
                collectives.setdefault(routed.rendezvous_id, []).append(places[routed.index])
    # A GPU that only passes data on inside its node still waits for the network.
    networks = rows.writable("network")
    for own in collectives.values():
        network = outermost(networks[place] for place in own)
        for place in own:
            networks[place] = network


def _ends(routed: RoutedOp, outcome: Outcome) -> list[Mapping[str, Any]]:
    """Return the reports on an op's source and destination. That of a failed rank is empty."""
    reports = outcome.details.get(routed.index, {})
    sides = (("src", routed.op.src), ("dst", routed.op.dst))
    return [reports.get(device.rank, {}).get(side, {}) for side, device in sides]


def _of_rdma(src: Mapping[str, Any], dst: Mapping[str, Any]) -> dict[str, Any]:
    """The two ends agree on the path, and each has its own GID and its own kind of memory."""
    known = {name: value for end in (dst, src) for name, value in end.items() if value is not None}
    ways = sorted({end["registration"] for end in (src, dst) if end.get("gpudirect")})
    return {
        **{name: known[name] for name in _OF_A_CONNECTION if name in known},
        "src_gid": src.get("gid"),
        "dst_gid": dst.get("gid"),
        "gpudirect_by": "+".join(ways) or None,
    }


def _of_nccl(src: Mapping[str, Any], dst: Mapping[str, Any]) -> dict[str, Any]:
    network = outermost(end.get("network") for end in (src, dst))
    has_nics = network not in WITHOUT_NICS  # if not, only the sender has logged the connection
    direct = {end.get("gpudirect") for end in (src, dst)}
    return {
        "network": network,
        "src_nics": src.get("nics") if has_nics else [],
        "dst_nics": dst.get("nics") if has_nics else [],
        "gpudirect": False if False in direct else None if None in direct else True,
        "channels": src.get("channels") or dst.get("channels"),
    }


def broken_limit(routed: RoutedOp, outcome: Outcome, cluster: Cluster) -> str | None:
    """Say why an op may have used more CTAs than its limit. RCCL has to prove that it did not."""
    if routed.path != "nccl" or not routed.team or not (limit := routed.team.max_ctas):
        return None
    most = max(filter(None, (end.get("ctas") for end in _ends(routed, outcome))), default=None)
    is_rccl = cluster.gpu(routed.op.device).is_amd
    library = "RCCL" if is_rccl else "NCCL"
    if most is None and is_rccl:
        return f"RCCL's log does not show that it keeps to {limit} blocks: leave blocks out"
    if most is None or most <= limit:
        return None
    remedy = "unset NCCL_MIN_NCHANNELS, NCCL_MIN_P2P_NCHANNELS, NCCL_MIN_CTAS and NCCL_MAX_CTAS"
    if is_rccl:
        remedy = f"set NCCL_MAX_NCHANNELS={limit}, which holds for the whole run, and {remedy}"
    return f"{library} took {most} channels, and so would not keep to {limit} blocks: {remedy}"
