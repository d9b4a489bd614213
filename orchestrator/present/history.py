"""`linkgauge history` shows what has gone wrong over many runs, as text or as JSON."""

from collections.abc import Iterator
from typing import Any

from linkgauge.orchestrator.judge.history.verdict import History
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.present import verdict
from linkgauge.orchestrator.present.blocks import Text


def as_json(found: History) -> dict[str, Any]:
    fields = verdict.as_json(found.verdict)
    del fields["sharing"], fields["uplinks"]
    runs = [
        {"directory": str(run.directory), "run_id": run.facts["id"], "plan": run.facts["plan"]}
        | {"started": run.started.isoformat()}
        for run in found.runs
    ]
    return fields | {"runs": runs}


def history_blocks(found: History) -> Iterator[Text]:
    yield history_line(found)
    yield from verdict.detail_blocks(found.verdict)


def history_line(found: History) -> Text:
    judgement, runs = found.verdict, counted(len(found.runs), "run")
    style = verdict.style_of(judgement)
    if judgement.findings:
        text = counted(len(judgement.findings), "finding")
    else:
        text = "no fault" if judgement.compared else "nothing could be compared"
    text += f" in {runs}, {span_of(found)}"
    if judgement.compared:
        their = "its" if judgement.compared == 1 else "their"
        text += f"; {counted(judgement.compared, 'speed')} held to {their} own past"
        text += ", but some of the hardware is untested" * (style == "plain")
    return Text(f"History: {text}.", style)


def span_of(found: History) -> str:
    first, last = (f"{found.runs[end].started:%Y-%m-%d}" for end in (0, -1))
    return f"on {first}" if first == last else f"from {first} to {last}"
