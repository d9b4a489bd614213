"""Ops that got no answer are traced to a NIC or a host that is down, or to a whole network."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.failures.dead_ends import EPISODE
from linkgauge.orchestrator.judge.check.failures.down import (
    SYMPTOMS_OF_OUTAGES,
    Explained,
    check_fabric_down,
    silent_nics,
)
from linkgauge.orchestrator.judge.check.failures.ops import IS_UNANSWERED, failure_findings
from linkgauge.orchestrator.judge.check.failures.witnesses import (
    Accusation,
    about_shared,
    in_words,
    numbered,
    shared_faults,
)
from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    blaming,
    components_named,
)
from linkgauge.orchestrator.model.component import Component, End, HostComponent
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, IS_OK, Results

_IS_TRIAL = pl.col("condition").eq_missing("trial")


def check_unanswered(results: Results, found: Judgement) -> None:
    """Call this after the checks of counters. A NIC that has lost its link explains its ops too."""
    explained = check_fabric_down(results, found)
    if results.statuses["failed"] or results.statuses["timeout"]:
        _UnansweredOps(results, found).check(explained)


class _UnansweredOps:
    """Each episode is judged alone, so that what a NIC carried before it died does not clear it."""

    def __init__(self, results: Results, found: Judgement) -> None:
        self._results, self._devices, self._found = results, results.device_index, found
        self._rows = self._episodes()
        self._failed = self._rows.filter("is_bad")
        numbers = pl.concat([self._failed["src"], self._failed["dst"]]).unique()
        self._numbers = {self._devices.ends[number]: number for number in numbers}
        """These are the ends of the ops that got no answer."""
        self._explained: set[End] = set()
        self._explained_rows: set[int] = set()

    def check(self, by_fabric: Explained) -> None:
        if self._failed.is_empty():
            return
        self._explained_rows |= by_fabric.rows
        self._explain([end for end in self._numbers if end in by_fabric.nics])
        faults = (each for each in self._found.findings if each.symptom in SYMPTOMS_OF_OUTAGES)
        named = components_named(faults)
        culprits, shared = self._accuse()
        for component in sorted(culprits, key=lambda each: not isinstance(each, HostComponent)):
            self._blame(component)
        self._explain([end for end in self._numbers if end.name in named])
        shared = shared.filter(~pl.col("row").is_in(list(self._explained_rows)))
        for ends, _ in shared_faults(shared, self._devices):
            text = (
                f"nothing got through between {in_words(ends)}. No partner worked either, so the "
                "fault may be in what they share"
            )
            self._add(text, self._explain(ends), about_shared(ends))
        is_left = IS_UNANSWERED & ~pl.col("row").is_in(list(self._explained_rows))
        self._found.findings += (each for _, each in failure_findings(self._results, is_left))

    def _accuse(self) -> tuple[list[Component], pl.DataFrame]:
        """Return the components that are down, and the rows of silent NICs that had no witness."""
        silent = silent_nics(self._results)
        hosts = {host for host, _ in silent}
        # A device stands for an interface that is not among the NICs.
        down = {
            end: number
            for end, number in self._numbers.items()
            if ((end.host, end.local_name) in silent if end.is_nic else end.host in hosts)
            and end not in self._explained
        }
        is_down = pl.any_horizontal(pl.col("src", "dst").is_in(list(down.values())))
        telling = self._rows.filter((is_down & pl.col("is_trial")).any().over("episode"))
        culprits: list[Component] = []
        shared = [self._failed.clear()]
        for episode in telling.partition_by("episode"):
            accusation = Accusation(episode, self._devices, has_direction=False)
            found = accusation.culprits(1.0, lambda suspect: self._may_be_down(suspect, down))
            culprits += (suspects[0] for suspects, _ in found)
            shared.append(accusation.left.filter(is_down, "is_bad", ~pl.col("has_witness")))
        return culprits, pl.concat(shared)

    def _may_be_down(self, suspect: Component, down: Iterable[End]) -> bool:
        """A host does not answer for a NIC whose switch is down."""
        return any(map(suspect.has, down)) and not any(map(suspect.has, self._explained))

    def _episodes(self) -> pl.DataFrame:
        episodes = self._results.count(EPISODE, where=_IS_TRIAL)["episode"].to_list()
        where = IS_UNANSWERED | (EPISODE.is_in(episodes) & IS_OK & IS_BETWEEN_HOSTS)
        columns = (EPISODE, IS_UNANSWERED.alias("is_bad"), _IS_TRIAL.alias("is_trial"), "row")
        rows = self._results.query(lambda own: numbered(own.filter(where), self._devices, *columns))
        is_good = ~pl.col("is_bad")
        working = pl.col("src").filter(is_good).append(pl.col("dst").filter(is_good)).implode()
        has_witness = pl.col("src").is_in(working) | pl.col("dst").is_in(working)
        return rows.with_columns(has_witness=has_witness.over("episode"))

    def _blame(self, component: Component) -> None:
        ends = [end for end in self._numbers if component.has(end)]
        if not self._explained.issuperset(ends):
            rows = self._explain(ends)
            others = counted(len({*rows["src_host"], *rows["dst_host"]}) - 1, "other host")
            text = f"{component} is down. Nothing got through between it and {others}"
            self._add(text, rows, blaming(component))

    def _explain(self, ends: list[End]) -> pl.DataFrame:
        """Record that the failures of these ends are explained, and return their rows."""
        self._explained.update(ends)
        numbers = [self._numbers[end] for end in ends]
        rows = self._failed.filter(pl.any_horizontal(pl.col("src", "dst").is_in(numbers)))
        self._explained_rows.update(rows["row"])
        return rows

    def _add(self, text: str, rows: pl.DataFrame, fields: dict[str, Any]) -> None:
        (first,) = self._results.take(rows["row"].head(1), ["test_index", "reason"])
        test = self._results.tests[first["test_index"]]
        message = f"{test.title}: {text}. The first error was on {first['reason']}."
        self._found.findings.append(
            Finding(symptom="down", message=message, test=test.title, **fields)
        )
