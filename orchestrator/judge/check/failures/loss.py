"""The paced flows that lost packets are blamed on the fewest NICs, cables and switches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.blame import SHARE_TO_CONVICT
from linkgauge.orchestrator.judge.check.failures.down import SYMPTOMS_OF_OUTAGES
from linkgauge.orchestrator.judge.check.failures.loss_evidence import (
    RESENT,
    SENT,
    LossEvidence,
    resending_tests,
)
from linkgauge.orchestrator.judge.check.failures.witnesses import (
    Accusation,
    about_shared,
    in_words,
    shared_faults,
)
from linkgauge.orchestrator.judge.check.failures.wording import named, widened
from linkgauge.orchestrator.judge.fabric_parts import FabricPart
from linkgauge.orchestrator.judge.findings import (
    Finding,
    Judgement,
    blaming,
    components_named,
    some_of,
)
from linkgauge.orchestrator.judge.routes import Suspect
from linkgauge.orchestrator.model.component import NicComponent
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results

_ENDS_OF = {"send": ["src"], "receive": ["dst"], None: ["src", "dst"]}
_CABLES_NAMED = 4

_Culprit = tuple[Sequence[Suspect], pl.DataFrame]


def check_loss(results: Results, found: Judgement) -> "Loss | None":
    """Name the components that lose packets. Return what is left, if the run counted any loss."""
    if not resending_tests(results):
        return None
    (loss := Loss(results, found)).blame_components()
    return loss


class Loss:
    def __init__(self, results: Results, found: Judgement) -> None:
        self._results, self._devices, self._found = results, results.device_index, found
        self._evidence = evidence = LossEvidence(results)
        self._fabric = evidence.fabric
        self._numbers = {self._devices.ends[nic]: nic for nic in evidence.suspects}
        is_suspect = pl.all_horizontal(pl.col("src", "dst").is_in(evidence.suspects))
        paced = evidence.paced.filter("is_ok", SENT.is_not_null())
        self._rows = paced.with_columns(has_witness=~is_suspect)
        """These paced flows crossed nothing that has been blamed."""

    def blame_components(self) -> None:
        evidence, lossy = self._evidence, self._rows.filter("is_bad")
        culprits = list(self._uncleared())
        self._excuse([own for suspects, _ in culprits for own in suspects])
        culprits += self._uplinks()
        for suspects, places in widened([own for own, _ in culprits], self._fabric):
            self._blame(suspects, pl.concat(culprits[place][1] for place in places))
        self._note_untried(
            {*evidence.suspects} - {*lossy["src"], *lossy["dst"]},
            evidence.suspect_links.difference(lossy["route"].explode()),
        )

    def report_the_rest(self) -> None:
        """Call this once outages have been found, since a link that comes and goes loses packets.

        A flow between two outages clears such a link, so it is not among the blamed components.
        """
        faults = (each for each in self._found.findings if each.symptom in SYMPTOMS_OF_OUTAGES)
        fabric, faulty = self._fabric, components_named(faults)
        nics, parts = fabric.nics_named(faulty), {part.number for part in fabric.named(faulty)}
        left = self._rows.filter("is_bad")
        flows = left.select("src", "dst", "first", "last", "route").iter_rows()
        are_unexplained = [
            nics.isdisjoint((src, dst)) and fabric.of_flow(*way).isdisjoint(parts)
            for src, dst, *way in flows
        ]
        left = left.filter(pl.Series(are_unexplained, dtype=pl.Boolean))
        # Where neither end is cleared, the fault is in one of them or in what they share.
        for ends, rows in shared_faults(left.filter(~pl.col("has_witness")), self._devices):
            self._add(f"the network between {in_words(ends)}", rows, about_shared(ends))
        if len(rows := left.filter("has_witness")):
            ends = [self._devices.ends[nic] for nic in sorted({*rows["src"], *rows["dst"]})]
            subject = f"the network between {in_words(ends)}"
            doubt = " No NIC explains that, so a cable between switches may be at fault."
            if len(rows) > 1:
                self._add(subject, rows, about_shared(ends), doubt=doubt)
            else:
                self._found.note(f"One paced flow lost {_share(rows):.2%} in {subject}.{doubt}")

    def _uncleared(self) -> Iterator[_Culprit]:
        """A clean flow clears the switches of its route too, and the leaves of its NICs."""
        evidence, fabric = self._evidence, self._fabric
        cleared = fabric.of_links(evidence.cleared_links)
        sound = (evidence.rails.keys() - evidence.suspects) & fabric.leaves.keys()
        cleared |= {fabric.whole(fabric.leaves[nic]) for nic in sound}

        def may_blame(suspect: Suspect) -> bool:
            if not isinstance(suspect, NicComponent):
                return isinstance(suspect, FabricPart)
            nic, ends = self._numbers.get(suspect.nic), _ENDS_OF[suspect.direction]
            return nic is not None and evidence.cleared_ends.isdisjoint((nic, e) for e in ends)

        return self._accuse(lambda *flow: fabric.of_flow(*flow) - cleared, may_blame)

    def _excuse(self, blamed: Sequence[Suspect]) -> None:
        """A flow whose trace has gaps may have crossed what the other flows have convicted."""
        parts = [own for own in blamed if isinstance(own, FabricPart)]
        are_left = [
            route is not None or not any(self._fabric.may_carry(own, *leaves) for own in parts)
            for route, *leaves in self._rows.select("route", "first", "last").iter_rows()
        ]
        self._rows = self._rows.filter(pl.Series(are_left, dtype=pl.Boolean))

    def _uplinks(self) -> Iterator[_Culprit]:
        """Where routes are unknown, only some flows over a switch's uplinks meet the fault."""

        def uplinks(first: int | None, last: int | None, route: object) -> set[int]:
            return set(self._fabric.uplinks_between(first, last) if route is None else ())

        return self._accuse(uplinks, lambda suspect: isinstance(suspect, FabricPart), share=0)

    def _accuse(
        self,
        parts_of: Callable[..., set[int]],
        may_blame: Callable[[Suspect], bool],
        share: float = SHARE_TO_CONVICT,
    ) -> Iterator[_Culprit]:
        if self._rows["is_bad"].any():
            flows = self._rows.select("first", "last", "route").iter_rows()
            parts = pl.Series([sorted(parts_of(*flow)) for flow in flows], dtype=pl.List(pl.Int32))
            rows = self._rows.with_columns(parts=parts)
            accusation = Accusation(rows, self._devices, True, self._fabric)
            yield from accusation.culprits(share, may_blame)
            self._rows = accusation.left

    def _blame(self, suspects: Sequence[Suspect], rows: pl.DataFrame) -> None:
        nic = suspects[0]
        if isinstance(nic, NicComponent) and not suspects[1:]:
            hosts = [self._devices.ends[used].host for used in self._evidence.rails]
            nic = replace(nic, is_alone=hosts.count(nic.nic.host) == 1)
            self._add(str(replace(nic, direction=None)), rows, blaming(nic))
        else:
            subject, place, doubt, fields = named(suspects)
            self._add(subject, rows, fields, place, doubt)

    def _add(
        self,
        subject: str,
        rows: pl.DataFrame,
        fields: dict[str, Any],
        place: str = "",
        doubt: str = "",
    ) -> None:
        title, share = self._results.tests[rows["test_index"][0]].title, _share(rows)
        resent, sent = rows["resent_segments"].sum(), rows["sent_segments"].sum()
        way = fields.get("direction")
        packets = f"the packets that it {way}s" if way else f"{'the' if place else 'its'} packets"
        seen = f"at half speed had to resend {resent:,} of {sent:,} segments"
        if (rows["path"] == "rdma").all():
            seen = f"that shared no link needed {resent:,} RDMA retries for {sent:,} packets"
        message = (
            f"{title}: {subject} loses {share:.2%} of {packets}{place}. "
            f"{counted(len(rows), 'flow')} {seen}.{doubt}"
        )
        fields |= {"measured": 100 * share, "expected": 0.0, "unit": "%"}
        self._found.findings.append(Finding(symptom="loss", message=message, test=title, **fields))

    def _note_untried(self, nics: set[int], links: set[int]) -> None:
        evidence, subjects = self._evidence, []
        if nics:
            rows = evidence.suspected.filter(pl.col("nic").is_in(list(nics)))
            subjects.append((in_words([self._devices.ends[n] for n in sorted(nics)]), rows))
        if len(rows := evidence.links.filter(pl.col("link").is_in(list(links)), RESENT > 0)):
            cables = [self._fabric.graph.cables[n] for n in sorted({*(rows["link"] // 2)})]
            subjects.append((some_of(cables, _CABLES_NAMED), rows))
        for subject, rows in subjects:
            self._found.note(
                f"Flows through {subject} resent {_share(rows):.2%} of their segments at full "
                "speed. Too few paced flows ran to tell loss from a full queue."
            )


def _share(rows: pl.DataFrame) -> float:
    return float(rows.select(RESENT.sum() / SENT.sum()).item())
