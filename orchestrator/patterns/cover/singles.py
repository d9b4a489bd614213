"""These flows have their NICs and their links to themselves, so each rate is a capacity."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, cycle, islice

from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.model.switch_graph import DOWN, UP
from linkgauge.orchestrator.patterns.cover.layout import Layout
from linkgauge.orchestrator.patterns.cover.routers import Router
from linkgauge.orchestrator.patterns.cover.timetable import Directions, Timetable
from linkgauge.orchestrator.patterns.fabric import Endpoint, EndpointFlow

_PARTNERS = 2
_PARTNERS_WITHOUT_LEAF = 4
_MAX_STEPS_FOR_SECOND_FLOWS = 32
_ENOUGH_FLOWS = 4
"""If so many flows over a link have all crossed another too, then no route parts the two."""
_MIN_PAIRS_OUT = 4
_MAX_FLOWS_IN_A_LANE = 16
_UPLINKS_FOR_A_FLOW = 4
"""Where routes are unknown, flows out of a leaf are this much rarer than its uplinks, so that most
have a cable to themselves."""


class Singles:
    """Each pair is measured in both directions."""

    def __init__(self, layout: Layout, router: Router | None, directions: Directions) -> None:
        self._layout, self._router, self._graph = layout, router, layout.graph
        self._near = Timetable(directions)
        self._routed = [Timetable(directions) for _ in ("on one rail", "across")]
        self._unrouted = [Timetable(directions) for _ in ("on one rail", "across")]
        self._flows = [0] * (2 * len(self._graph.cables))
        """Each link has the number of flows that cross it."""
        self._companions: dict[int, set[int]] = {}
        """Each link has the others that every flow over it has crossed too."""
        self._partners: dict[Endpoint, set[Endpoint]] = {
            end: set() for own in layout.rails.values() for end in own
        }
        """Each endpoint has those of its rail that it meets."""
        self._pairs_out: Counter[tuple[int, int, int]] = Counter()
        """These count the unrouted pairs that leave each group, by level, group and rail."""
        self._directions = directions

    def steps(self) -> Iterator[tuple[Condition | None, list[EndpointFlow]]]:
        for table in (self._near, self._routed[False], self._unrouted[False]):
            yield from ((None, flows) for flows in table.steps)
        for table in (self._routed[True], self._unrouted[True]):
            yield from (("across", flows) for flows in table.steps)

    def pair_neighbours(self) -> None:
        """Join the endpoints of each bank in a ring."""
        for banks in self._layout.banks.values():
            for bank in banks.values():
                count = len(bank) if len(bank) > 2 else len(bank) - 1
                for place in (*range(0, count, 2), *range(1, count, 2)):
                    src, dst = bank[place], bank[(place + 1) % len(bank)]
                    self._near.add([(src, dst, ()), (dst, src, ())])
                    self._meet(src, dst)

    def pair_broken(self) -> None:
        """Give each NIC that is down or missing its skipped rows, which hold up no others."""
        layout, steps = self._layout, self._near.steps
        for number, end in enumerate(layout.broken):
            others = layout.rails.get(end.rail) or [
                each for each in layout.broken if each.rail == end.rail and each is not end
            ]
            if others:
                other = others[number % len(others)]
                flows = [(end, other, None), (other, end, None)]
                for place, flow in enumerate(flows[: 1 if self._directions == "one" else 2]):
                    place *= self._directions == "each"
                    steps += [[] for _ in range(place + 1 - len(steps))]
                    steps[place].append(flow)

    def cross_links(self) -> None:
        """Cross each link, and then do so again in other company, which tells two links apart."""
        graph, flows = self._graph, self._flows
        links = self._layout.random.sample(range(len(flows)), len(flows))
        # A flow over a high link crosses low ones too, and a link down leaves the least choice.
        links.sort(key=lambda link: (-graph.tiers[graph.ends[link >> 1][1]], link & 1 != DOWN))
        self._cross_once(links, is_across=False)
        on_one_rail = [count > 0 for count in flows]
        self._cross_once(links, is_across=True)
        for link in links:
            if flows[link] == 1 or (self._companions.get(link) and flows[link] < _ENOUGH_FLOWS):
                self._cross_again(link, not on_one_rail[link])

    def _cross_once(self, links: Sequence[int], is_across: bool) -> None:
        for link in links:
            if not self._flows[link] and (flow := next(self._through(link, is_across), None)):
                self._add_routed(flow)

    def _through(self, link: int, is_across: bool) -> Iterator[EndpointFlow]:
        """A link that was traced, and that no rail crosses, shows that the rails are routed."""
        if not (router := self._router):
            return
        for flow in router.through(link, self._flows, self._companions.get(link, ()), is_across):
            if router.can_steer or self._layout.are_routed(flow[0].rail, flow[1].rail):
                yield flow

    def _cross_again(self, link: int, is_across: bool) -> None:
        companions = self._companions[link]
        tries = list(islice(self._through(link, is_across), 1))
        if tries and companions.intersection(tries[0][2] or ()):
            tries += islice(self._through(link, is_across), 1)
        for flow in sorted(tries, key=lambda flow: len(companions.intersection(flow[2] or ()))):
            table = self._routed[flow[0].rail != flow[1].rail]
            has_new_nics = self._flows[link] == 1 and flow[1] not in self._partners[flow[0]]
            is_news = has_new_nics or not companions.issubset(flow[2] or ())
            if is_news and table.first_free(flow) < _MAX_STEPS_FOR_SECOND_FLOWS:
                self._add_routed(flow)
                return

    def _add_routed(self, flow: EndpointFlow) -> None:
        assert self._router
        src, dst, _ = flow
        back = self._router.back(flow, self._flows)
        flows = [flow, (dst, src, back)] if back else [flow]
        self._routed[src.rail != dst.rail].add(flows)
        if src.rail != dst.rail:
            self._layout.crossed_rails |= {(src.rail, dst.rail), (dst.rail, src.rail)}
        elif back:
            self._meet(src, dst)
        for *_, route in flows:
            for link in route or ():
                self._flows[link] += 1
                if (own := self._companions.get(link)) is None:
                    self._companions[link] = {other for other in route or () if other != link}
                elif own:
                    own.intersection_update(route or ())

    def leave_groups(self) -> None:
        """Send flows out of each leaf and pod whose uplinks no known route has crossed."""
        layout = self._layout
        for level in reversed(range(len(layout.groups) - 1)):
            for ends in layout.rails.values():
                for siblings in layout.siblings(level, ends):
                    self._pair_siblings(level, siblings)
        for level in reversed(range(len(layout.groups) - 1)):
            for siblings in layout.siblings(level, list(layout.leaf)):
                self._pair_siblings(level, siblings, is_across=True)

    def _pair_siblings(
        self, level: int, siblings: dict[int, list[Endpoint]], is_across: bool = False
    ) -> None:
        """Give each group two pairs for each uplink, with its siblings in turn."""
        groups, turns = list(siblings), {group: cycle(own) for group, own in siblings.items()}
        wanted = {group: self._pairs_wanted(level, group, own) for group, own in siblings.items()}
        if is_across:
            has_left = {
                group: any(self._pairs_out[level, group, end.rail] for end in own)
                for group, own in siblings.items()
            }
            wanted = {group: 0 if has_left[group] else count for group, count in wanted.items()}
        for number in range(max(wanted.values()) if groups[1:] else 0):
            for place, group in enumerate(groups):
                if wanted[group] > 0:
                    other = groups[(place + 1 + number % (len(groups) - 1)) % len(groups)]
                    src = next(turns[group])
                    choices = islice(turns[other], len(siblings[other]))
                    if dst := next((end for end in choices if self._may_meet(src, end)), None):
                        self._add_unrouted(src, dst)
                        wanted[group] -= 1
                        wanted[other] -= 1

    def _pairs_wanted(self, level: int, group: int, ends: Sequence[Endpoint]) -> int:
        uplinks = self._layout.uplinks[level][group]
        if any(self._flows[link] for link in uplinks):
            return 0
        have = self._pairs_out[level, group, ends[0].rail]
        share = min(self._layout.uplinks_for_a_rail(level, group), len(ends))
        return max(_MIN_PAIRS_OUT, 2 * share - have)

    def _may_meet(self, src: Endpoint, dst: Endpoint) -> bool:
        if src.node == dst.node or dst in self._partners[src]:
            return False
        return self._layout.are_routed(src.rail, dst.rail)

    def find_partners(self, min_far: int) -> None:
        """Give each endpoint `min_far` partners on other leaves, or more if it lacks neighbours."""
        layout = self._layout
        for ends in layout.rails.values():
            lacks = {end: self._lack_of_partners(end, min_far) for end in ends}
            needy = [end for end in ends if lacks[end] > 0]
            for place, src in enumerate(needy):
                next_needy = (needy[(place + n) % len(needy)] for n in range(1, len(needy)))
                start = layout.random.randrange(len(ends))
                anyone = (ends[(start + n) % len(ends)] for n in range(len(ends)))
                for dst in chain((e for e in islice(next_needy, 64) if lacks[e] > 0), anyone):
                    if lacks[src] <= 0:
                        break
                    if self._may_meet(src, dst) and self._is_elsewhere(src, dst):
                        if self._router and (route := self._router.between(src, dst, self._flows)):
                            self._add_routed((src, dst, route))
                        if dst not in self._partners[src]:
                            self._add_unrouted(src, dst)
                        lacks[src] -= 1
                        lacks[dst] -= 1

    def _lack_of_partners(self, end: Endpoint, min_far: int) -> int:
        layout = self._layout
        if (leaf := layout.leaf.get(end)) is None:
            return _PARTNERS_WITHOUT_LEAF
        wanted = max(min_far, _PARTNERS * (len(layout.banks[leaf][end.rail]) <= _PARTNERS))
        return wanted and wanted - sum(self._is_elsewhere(end, e) for e in self._partners[end])

    def _is_elsewhere(self, src: Endpoint, dst: Endpoint) -> bool:
        return src not in self._layout.leaf or self._layout.leaf[src] != self._layout.leaf.get(dst)

    def _add_unrouted(self, src: Endpoint, dst: Endpoint) -> None:
        """Each direction takes one of the few lanes of each group that it leaves or enters."""
        layout = self._layout
        claims: tuple[list[Hashable], list[Hashable]] = [], []
        # Ping-pongs do not hold each other up.
        levels = layout.groups[:-1] if self._directions != "one" else []
        for level, groups in enumerate(levels):
            own = [groups.get(layout.leaf.get(end, -1)) for end in (src, dst)]
            for end, group, way in zip((src, dst), own, (UP, DOWN), strict=True):
                if group is not None and own[0] != own[1]:
                    key = level, group, end.rail
                    self._pairs_out[key] += 1
                    uplinks = layout.uplinks_for_a_rail(level, group)
                    # Slurm's tree gives a pod one uplink, so many pairs get more lanes.
                    lanes = max(1, uplinks // _UPLINKS_FOR_A_FLOW)
                    number = self._pairs_out[key] - 1
                    lane = number % lanes, number // (lanes * _MAX_FLOWS_IN_A_LANE)
                    claims[0].append((*key, lane, way))
                    claims[1].append((*key, lane, 1 - way))
        self._unrouted[src.rail != dst.rail].add([(src, dst, None), (dst, src, None)], claims)
        self._meet(src, dst)

    def _meet(self, src: Endpoint, dst: Endpoint) -> None:
        self._partners[src].add(dst)
        self._partners[dst].add(src)
