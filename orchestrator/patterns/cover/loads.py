"""In a load step, all NICs of each leaf or pod send through its uplinks at once."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.switch_graph import Route
from linkgauge.orchestrator.patterns.base import Pattern, Step
from linkgauge.orchestrator.patterns.cover.layout import Layout
from linkgauge.orchestrator.patterns.cover.routers import Router
from linkgauge.orchestrator.patterns.cover.timetable import Timetable
from linkgauge.orchestrator.patterns.fabric import Endpoint, EndpointFlow, Fabric
from linkgauge.workers.protocol.ops import Transfer
from linkgauge.workers.protocol.tasks import Schedule

MAX_FLOWS_OF_A_NIC = 4
_DURATION_S, _MIN_DURATION_S = 2.0, 0.15
"""Fast NICs need less time, and would otherwise store thousands of iterations for each flow."""
_MIN_ITERATIONS = 3
_ITERATIONS_AT_FULL_RATE = 128
"""A flow that gets an eighth of its NIC's rate then still has 16 iterations."""
_MIN_BYTES = 1 << 20
_RDMA_BYTES_PER_S = 1e10
_TURNS = 2
_UNEVEN = 1.15
"""Flows are spread evenly enough if the busiest uplink has at most so many times the mean."""
_RECEIVERS_TRIED = 32
_MAX_STEPS_FOR_FAST_CABLES = 16

Siblings = dict[int, list[Endpoint]]


def as_load(step: Step, test: Pattern, fabric: Fabric) -> Step:
    """Run a step by the clock, in iterations so short that all flows end at about one time."""
    duration_s = test.duration or _DURATION_S
    examples: dict[tuple[int, str, str], Transfer] = {}
    ops, enough_s = [], _MIN_DURATION_S
    for op, rail in zip(step.ops, step.rails, strict=True):
        assert isinstance(op, Transfer)
        src, dst = op.src, op.dst
        if (like := examples.get(key := (rail, src.kind, dst.kind))) is None:
            rate = fabric.bytes_per_s(rail) or (_RDMA_BYTES_PER_S if src.is_gpu else 0)
            power = int(rate * duration_s / _ITERATIONS_AT_FULL_RATE).bit_length()
            size_bytes = min(op.size_bytes, max(_MIN_BYTES, 1 << power >> 1))
            like = examples[key] = replace(op, size_bytes=size_bytes)
            enough_s = max(
                enough_s, _ITERATIONS_AT_FULL_RATE * size_bytes / rate if rate else math.inf
            )
        ops.append(like.between(src, op.device, dst, op.network))
    duration_s = test.duration or min(duration_s, enough_s)
    schedule = Schedule(min(test.warmups, 1), _MIN_ITERATIONS, duration_s, test.settle)
    return replace(step, ops=ops, schedule=schedule, timeout_s=test.timeout)


def load_steps(layout: Layout, router: Router | None) -> Iterator[list[EndpointFlow]]:
    """Load each tier twice. Flows stay among siblings, so that no higher tier limits them."""
    most = [0] * (2 * len(layout.graph.cables))  # Each link has had so many flows at once.
    has_gpus = any(own[0].device.is_gpu for own in layout.rails.values())
    for level in range(len(layout.groups) - 1):
        pools = list(_pools(layout, level))
        for turn in range(_TURNS if pools else 0):
            counts = [0] * (2 * len(layout.graph.cables))
            flows: list[EndpointFlow] = []
            for pool in pools:
                each = _flows_for_a_nic(layout, level, pool) if router and not has_gpus else 1
                for number in range(each):
                    senders, receivers = _shifted(layout, pool, turn * each + number)
                    flows += _matched(layout, router, senders, receivers, level, counts)
            if flows:
                most = list(map(max, most, counts))
                yield from _one_way(layout, level, flows) if has_gpus else [flows]
    if router:
        yield from _for_fast_cables(layout, router, most)


def _one_way(layout: Layout, level: int, flows: list[EndpointFlow]) -> list[list[EndpointFlow]]:
    """NCCL gives a GPU's flows one time, so one slow cable would slow a whole chain of flows."""
    table = Timetable("one")
    for own in grouped(flows, lambda flow: layout.groups[level][layout.leaf[flow[0]]]).values():
        table.add_together(own)
    return table.steps


def _for_fast_cables(layout: Layout, router: Router, most: list[int]) -> list[list[EndpointFlow]]:
    """Fill each cable that is faster than a NIC, and that the even loads gave too few NICs."""
    table, rates = Timetable("one"), layout.graph.gbit_per_s
    nic_rate = max((layout.fabric.bytes_per_s(rail) or 0 for rail in layout.rails), default=0)
    crowded = [0] * len(most)
    for link in range(len(most)) if nic_rate else ():
        needed = math.ceil((rates[link >> 1] or 0) * 1e9 / 8 / nic_rate - 0.1)
        if needed <= max(1, most[link]):
            continue
        flows: list[EndpointFlow] = []
        used: set[Endpoint] = set()
        for _ in range(needed):
            for src, dst, route in router.through(link, crowded, (), False):
                if len(flows) < needed and used.isdisjoint((src, dst)):
                    flows.append((src, dst, route))
                    used |= {src, dst}
                    for own in route or ():
                        crowded[own] -= 1  # The next flow prefers these links, and fills them too.
        counts = Counter(own for *_, route in flows for own in route or ())
        is_more = len(flows) > max(1, most[link])
        if is_added := is_more and table.first_free(*flows) < _MAX_STEPS_FOR_FAST_CABLES:
            table.add_together(flows)
        for own, count in counts.items():
            most[own] = max(most[own], count * is_added)
            crowded[own] = most[own]
    return table.steps


def _pools(layout: Layout, level: int) -> Iterator[Siblings]:
    """Yield the sets of groups that load each other: those of a rail, or else of several."""
    alone: list[Endpoint] = []
    for ends in layout.rails.values():
        for siblings in layout.siblings(level, ends):
            if len(siblings) > 1:
                yield siblings
            else:
                alone += (end for own in siblings.values() for end in own)
    for siblings in layout.siblings(level, alone):
        rails = {end.rail for own in siblings.values() for end in own}
        if len(siblings) > 1 and layout.are_joined(rails):
            yield siblings


def _flows_for_a_nic(layout: Layout, level: int, pool: Siblings) -> int:
    """Return how many flows each NIC needs, so that a group's uplinks all get about as many."""
    sizes = {
        (len(ends), max(1, layout.uplinks_for_a_rail(level, group))) for group, ends in pool.items()
    }

    def unevenness(each: int) -> float:
        """Where NICs are too few to fill the uplinks, more flows would not fill them either."""
        shares = (each * nics / uplinks for nics, uplinks in sizes if nics > uplinks)
        return max(_UNEVEN, *(math.ceil(share) / share for share in shares), 1)

    return min(range(1, MAX_FLOWS_OF_A_NIC + 1), key=unevenness)


def _shifted(layout: Layout, pool: Siblings, turn: int) -> tuple[list[Endpoint], list[Endpoint]]:
    """Line up the NICs group by group, and shift the line by more than any group's length.

    A group that has more NICs than all others together leaves some out, since it would otherwise
    be the receivers that limit it.
    """
    sizes = [len(own) for own in pool.values()]
    room = sum(sizes) - max(sizes)
    groups = [grouped(_turned(own, turn)[:room], layout.leaf.__getitem__) for own in pool.values()]
    banks = [own[leaf] for own in groups for leaf in sorted(own)]
    senders, longest = [end for bank in banks for end in bank], min(room, max(sizes))
    shift = longest * (1 + turn % (len(senders) // longest - 1))
    # Each leaf's receivers are moved on too, so that two leaves have other pairs in each turn.
    return senders, _turned([end for bank in banks for end in _turned(bank, turn + 1)], shift)


def _turned(ends: list[Endpoint], places: int) -> list[Endpoint]:
    return ends[places % len(ends) :] + ends[: places % len(ends)]


def _matched(
    layout: Layout,
    router: Router | None,
    senders: Sequence[Endpoint],
    receivers: Sequence[Endpoint],
    level: int,
    counts: list[int],
) -> Iterator[EndpointFlow]:
    """Give each sender the next receiver, or another of its group whose static route is emptier."""
    group = {end: layout.groups[level][layout.leaf[end]] for end in senders}
    waiting = deque(receivers)
    tried = _RECEIVERS_TRIED if router and not router.can_steer else 1
    usual: dict[int, int] = {}  # The last flow from each leaf has found this load on its route.
    for src in senders:
        first = next((dst for dst in waiting if group[dst] != group[src]), None)
        others = (dst for dst in waiting if dst.node != src.node and group[dst] != group[src])
        best: tuple[int, Endpoint, Route | None] | None = None
        for dst in islice(others, tried):
            if best and first and group[dst] != group[first]:
                break
            route = router.between(src, dst, counts) if router else None
            load = sum(map(counts.__getitem__, route or ()))
            if not best or load < best[0]:
                best = load, dst, route
            if load <= usual.get(layout.leaf[src], 0):
                break
        if best:
            usual[layout.leaf[src]], dst, route = best
            waiting.remove(dst)
            for link in route or ():
                counts[link] += 1
            yield src, dst, route
