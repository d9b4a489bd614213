"""A survey measures its suspects again in passes, and the steps of each pass are chosen here."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.between.retests import wanted_retests
from linkgauge.orchestrator.judge.check.between.slow_classes import rails_below_their_like
from linkgauge.orchestrator.judge.check.comparable import comparable_rows
from linkgauge.orchestrator.judge.check.evidence import COLUMNS, DEFICIT, LinkEvidence
from linkgauge.orchestrator.judge.check.inside.baselines import PeerGroup
from linkgauge.orchestrator.judge.check.inside.groups import groups_inside_hosts
from linkgauge.orchestrator.judge.check.inside.suspects import LINK, find_suspects, lone_links
from linkgauge.orchestrator.judge.check.routed.diagnosis import diagnose
from linkgauge.orchestrator.judge.check.routed.links import links_of
from linkgauge.orchestrator.judge.check.routed.probes import ProbeChooser
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.switch_graph import Probe, Reach, SwitchGraph
from linkgauge.orchestrator.model.traits import Traits
from linkgauge.orchestrator.results.query import IS_RETEST, DeviceIndex, Results
from linkgauge.orchestrator.store.columns import Columns, to_frame

_ROWS_AT_ONCE = 32_000
_HOSTS_FOR_A_BUDGET = 256
_HOSTS_FOR_A_PAIR = 16
"""The first pass runs a pair at once for so many hosts, and each later one halves that load."""
_STEPS_OF_FEW_PAIRS = 16
"""So few pairs run one at a time, since their suspects may well share an uplink."""
_MAX_PASSES = 16
_SHARE_OF_STEPS_IN_A_PASS = 1 / 3

Pair = tuple[End, End]


class RetestChooser:
    """It takes one test's rows as they come, and keeps only their evidence.

    It chooses at most `budget` steps for each rail and for each 256 hosts.
    """

    def __init__(
        self, traits: Traits, devices: DeviceIndex, graph: SwitchGraph, budget: int
    ) -> None:
        self._traits, self._devices = [traits], devices
        self._source, self._links = LinkEvidence(devices, [traits], graph), links_of(graph, devices)
        self._tries: Counter[int] = Counter()
        self._budget = budget * math.ceil(len(devices.hosts) / _HOSTS_FOR_A_BUDGET)
        self._evidence: list[pl.DataFrame] = []
        self._waiting: list[Columns] = []
        self._stored_retests: dict[tuple[object, ...], pl.DataFrame] = {}
        self._step_count = 0

    def add_stored(self, results: Results, test_index: int) -> None:
        """Take the rows that the test had before its run was resumed."""
        where = pl.col("test_index") == test_index
        stored = results.parts(lambda rows: self._gather(rows.filter(where, ~IS_RETEST)))
        self._evidence += map(self._source.finished, stored)
        retests = results.select("step_id", *COLUMNS, where=where & IS_RETEST)
        self._stored_retests = retests.partition_by("step_id", as_dict=True)

    def add_stored_retest(self, step_id: str) -> None:
        """Stored retests are taken in their turn, so that the same steps are chosen as before."""
        self.add_step(Columns.of_rows(self._stored_retests[step_id,].to_dicts()))

    def add_step(self, rows: Columns) -> None:
        self._waiting.append(rows)
        if len(self._waiting) * max(len(rows), 32) >= _ROWS_AT_ONCE:
            self._gather_waiting()

    def steps(
        self, hosts: Callable[[], Collection[str]], reach: Reach
    ) -> Iterator[list[Pair] | Probe]:
        """Yield the pairs or flows of each step. Add a step's rows before asking for the next one.

        `hosts` returns those that still take part.
        """
        for number in range(_MAX_PASSES):
            self._gather_waiting()
            self._evidence = [pl.concat(self._evidence)]
            if not (steps := self._next_pass(number, hosts(), reach)):
                return
            for pairs in steps:
                self._step_count += 1
                yield pairs

    def _next_pass(
        self, number: int, hosts: Collection[str], reach: Reach
    ) -> Sequence[list[Pair] | Probe]:
        inside, between = comparable_rows(self._evidence, self._traits)
        if len(inside):
            if self._step_count:
                return []
            groups = groups_inside_hosts(inside, self._traits, self._devices)
            pairs = dict.fromkeys(pair for group in groups for pair in self._inside_a_host(group))
            return [[pair] for pair in pairs][: self._budget]
        unloaded: list[Pair] = []
        together: list[Pair] = []
        found = diagnose(between, self._devices, self._links)
        slower = rails_below_their_like(found.rails)
        for diagnosis in found.rails:
            rail, wanted = diagnosis.rail, wanted_retests(diagnosis, number, diagnosis in slower)
            for pairs_of_ends, own in ((unloaded, wanted.unloaded), (together, wanted.together)):
                ordered = map(sorted, own) if rail.is_two_way else own
                ends = ((rail.ends[src], rail.ends[dst]) for src, dst in ordered)
                pairs_of_ends += (p for p in ends if all(end.host in hosts for end in p))
        steps_left = max(0, self._budget * len(found.rails) - self._step_count)
        share = math.ceil(steps_left * _SHARE_OF_STEPS_IN_A_PASS)
        at_once = max(1, len(hosts) // (_HOSTS_FOR_A_PAIR << number))
        steps: list[list[Pair] | Probe] = []
        for fabric in found.fabrics:
            chooser = ProbeChooser(fabric, reach, self._tries, number)
            rail_number = fabric.loads.rows["link_class"][0]
            probes = chooser.probes(found.contested_nics, share)
            steps += (probe._replace(rail=rail_number) for probe in probes)
        return [*steps, *_packed(together, share), *_packed(unloaded, share, at_once)][:steps_left]

    def _gather_waiting(self) -> None:
        rows = to_frame("results", self._waiting, COLUMNS).lazy()
        self._evidence.append(self._source.finished(self._gather(rows).collect(engine="in-memory")))
        self._waiting = []

    def _gather(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return self._source.query(rows.with_columns(test_index=0))

    def _inside_a_host(self, group: PeerGroup) -> Iterator[Pair]:
        """Inside a host all pairs have met, so each suspect repeats its worst link each way."""
        suspects, left = find_suspects(group, self._devices)
        if len(left):
            could_be_convicted = DEFICIT.max().over(LINK) > group.lone_tolerance(was_retested=True)
            suspects += lone_links(left.filter(could_be_convicted), self._devices)
        ends = self._devices.ends
        for suspect in suspects:
            rows = suspect.rows.sort(DEFICIT, descending=True, maintain_order=True)
            worst: dict[bool, Pair] = {}
            for src, dst in ((ends[a], ends[b]) for a, b in rows.select("src", "dst").iter_rows()):
                has_both = suspect.component.has(src) and suspect.component.has(dst)
                worst.setdefault(src < dst if has_both else suspect.component.has(src), (src, dst))
            yield from worst.values()


def _packed(pairs: Iterable[Pair], max_steps: int, at_once: int | None = None) -> list[list[Pair]]:
    """Share pairs of hosts out among steps, and leave those that find no room for a later pass.

    No host is in two pairs of a step. A step has `at_once` pairs if there are steps enough for
    that, and by default as many as fit.
    """
    by_hosts = {(src.host, dst.host): (src, dst) for src, dst in pairs}
    spread = max(_STEPS_OF_FEW_PAIRS, math.ceil(len(by_hosts) / at_once)) if at_once else 1
    steps: list[list[Pair]] = [[] for _ in range(max_steps)]
    busy: list[set[str]] = [set() for _ in steps]
    for count, (hosts, pair) in enumerate(by_hosts.items()):
        places = ((count % spread + offset) % max_steps for offset in range(max_steps))
        if (place := next((n for n in places if busy[n].isdisjoint(hosts)), None)) is not None:
            steps[place].append(pair)
            busy[place].update(hosts)
    return [step for step in steps if step]
