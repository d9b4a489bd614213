"""`linkgauge check` shows a run's findings, coverage and notes, as text or as JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from linkgauge.orchestrator.judge.check.standing import Standing
from linkgauge.orchestrator.judge.findings import Coverage, Judgement
from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present.blocks import Style, Text
from linkgauge.orchestrator.present.uplinks import uplink_records, uplinks_line
from linkgauge.orchestrator.results.query import Results

_NOUNS = {"gpu": "GPUs", "nic": "NICs", "cable": "cables", "switch": "switches"}
_UNTESTED_NAMED = 4


def as_json(found: Judgement) -> dict[str, Any]:
    return {
        "ok": found.ok,
        "bad_hosts": found.bad_hosts,
        "findings": [asdict(finding, dict_factory=without_readable) for finding in found.findings],
        "notes": [note.message for note in found.notes],
        "compared": found.compared,
        "exclude": found.exclude,
        "coverage": coverage_counts(found),
        "untested": untested_names(found),
        "sharing": [asdict(sharing) for sharing in found.sharing],
        "uplinks": uplink_records(found.uplinks),
    }


def coverage_counts(found: Judgement) -> dict[str, dict[str, int]]:
    return {
        sort: {"total": own.total, "tested": own.tested}
        | {"cleared": len(own.cleared), "faulty": len(own.faulty)}
        for sort, own in found.coverage.items()
    }


def untested_names(found: Judgement) -> list[str]:
    return [name for own in found.coverage.values() for name in own.untested]


def without_readable(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Leave out the fields that only repeat others in words for people."""
    return {name: value for name, value in fields if not name.startswith("readable_")}


def verdict_blocks(found: Judgement, is_brief: bool = False) -> Iterator[Text]:
    yield verdict_line(found)
    yield from detail_blocks(found, is_brief)


def detail_blocks(found: Judgement, is_brief: bool = False) -> Iterator[Text]:
    """These follow the first line. If `is_brief`, no note explains why no speed was judged."""
    for finding in found.findings:
        yield Text(f"- {finding.readable_message}", "bad")
    yield from map(Text, filter(None, (coverage_line(found), uplinks_line(found.uplinks))))
    for note in found.notes:
        if not (is_brief and found.ok and note.code == "too_little_data"):
            yield Text(f"note: {note.readable_message}")
    if found.exclude:
        yield Text(f"Leave out the bad hosts with: --exclude={shlex.quote(found.exclude)}", "code")


def verdict_line(found: Judgement) -> Text:
    if not found.ok:
        text = counted(len(found.findings), "finding")
    elif found.compared:
        text = f"no fault among {counted(found.compared, 'measurement')}"
        text += ", but some of the hardware is untested" * _has_gaps(found)
    else:
        text = "no op failed, and no speed was judged"
    return Text(f"Check: {text}.", style_of(found))


def standing_line(results: Results, found: Judgement, standing: Standing) -> Text:
    """Say in one line, which suits the reason of a drained node, how the run's hosts stand."""
    subject = f"{results.manifest['plan']['name']}: {host_list(results.device_index.hosts)}"
    style: Style
    if standing.faults:
        first, *others = standing.faults
        text, style = f"{subject} failed: {first.readable_message}", "bad"
        if others:
            verb = "are" if others[1:] else "is"
            text += f" There {verb} {counted(len(others), 'more finding')}."
    else:
        counts = cleared_counts(found)
        if standing.gpus_not_given:
            counts.append(f"{counted(standing.gpus_not_given, 'GPU')} not given and so untested")
        if standing.nics_up is not None:
            counts.append(f"{counted(standing.nics_up, 'NIC')} up")
        seen = ", ".join(counts) or f"no fault among {counted(found.compared, 'measurement')}"
        if standing.gaps:
            text, style = unchecked_line(subject, "; ".join(standing.gaps)), "warning"
            text += f" So far: {seen}." * bool(counts)
        else:
            text, style = f"{subject} passed{' in part' * bool(standing.gpus_not_given)}: ", "good"
            text += f"{seen}."
            text += "".join(f" {note.message}" for note in found.notes if note.code == "baseline")
    return Text(" ".join(f"{text} Results are in {results.run.directory}".split()), style)


def unchecked_line(subject: str, cause: str) -> str:
    return f"{subject} is not fully checked: {cause}."


def style_of(found: Judgement) -> Style:
    """A run looks good only if it judged speeds, and tested all of each sort that it tested."""
    if not found.ok:
        return "bad"
    return "good" if found.compared and not _has_gaps(found) else "plain"


def _has_gaps(found: Judgement) -> bool:
    return any(own.tested and own.untested for own in found.coverage.values())


def coverage_line(found: Judgement) -> str:
    """Say how each sort of component ended. It is empty if the verdict says that already."""
    sorts = [(_NOUNS[sort], own) for sort, own in found.coverage.items() if own.total]
    if not sorts or (found.ok and not found.compared):
        return ""
    sorts.sort(key=lambda sort: not sort[1].tested)
    parts = [_states_in_words(*sort) for sort in sorts]
    known = {n.split(":")[0] for _, own in sorts for n in own.cleared + own.faulty + own.untested}
    left_out = {host for each in found.findings if each.kind == "left_out" for host in each.hosts}
    if unknown := left_out - known:
        parts.append(f"nothing of {host_list(unknown)} is counted")
    so_far = " so far" * any(finding.kind == "unfinished" for finding in found.findings)
    return f"Coverage{so_far}: {'; '.join(parts)}."


def cleared_counts(found: Judgement) -> list[str]:
    """Return a few words, such as `48 of 48 NICs cleared`, for each sort that was tested."""
    return [_cleared(_NOUNS[sort], own) for sort, own in found.coverage.items() if own.tested]


def _cleared(nouns: str, own: Coverage) -> str:
    return f"{len(own.cleared):,} of {own.total:,} {nouns} cleared"


def _states_in_words(nouns: str, own: Coverage) -> str:
    if not own.tested:
        return f"0 of {own.total:,} {nouns} tested"
    text = _cleared(nouns, own) + f", {len(own.faulty):,} faulty" * bool(own.faulty)
    if own.untested:
        text += f", {len(own.untested):,} untested ({_untested_in_few_words(own)})"
    return text


def _untested_in_few_words(own: Coverage) -> str:
    """Name components, and say `every fab1` or `all of node5` where that is true and shorter."""
    names = own.untested
    tested = {part for name in (*own.cleared, *own.faulty) for part in name.split(":", 1)}

    def phrase(name: str) -> str:
        if "--" in name:
            return name
        host, _, part = name.partition(":")
        if part and part not in tested:
            return f"every {part}"
        return f"all of {host}" if part and host not in tested else name

    if not names[_UNTESTED_NAMED:]:
        return ", ".join(names)
    phrases = list(dict.fromkeys(map(phrase, names)))
    return ", ".join(phrases[:_UNTESTED_NAMED]) + " and more" * bool(phrases[_UNTESTED_NAMED:])
