"""A summary holds all that a history needs of one run, in little memory."""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.link_counters import OUTAGES
from linkgauge.orchestrator.judge.check.verdict import check, slurm_names
from linkgauge.orchestrator.judge.findings import CableEnd, CableEnds, Finding, Judgement
from linkgauge.orchestrator.judge.history.setups import setup_of
from linkgauge.orchestrator.judge.history.speeds import speeds_of
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.results.counters.errors import ERROR_METRICS
from linkgauge.orchestrator.results.query import IS_BETWEEN_HOSTS, Results, open_results
from linkgauge.orchestrator.store.names import MANIFEST
from linkgauge.orchestrator.store.summary import read_summary, stamp_of, write_summary

LAYOUT = 4
"""Raise this when a summary changes in its form or its meaning, and older ones are made anew."""
_MEMBERS = {"facts", "speeds", "setup", "states", "hosts"}
_ABOUT_THE_RUN = ("unfinished", "damaged")


@dataclass(frozen=True, eq=False)
class Summary:
    """Its frames stay compressed, and are decoded each time that they are asked for."""

    directory: Path
    members: Mapping[str, bytes]

    @cached_property
    def facts(self) -> dict[str, Any]:
        """These say what the run is, when it began, and what `check` found or doubted in it."""
        facts: dict[str, Any] = json.loads(self.members["facts"])
        return facts

    @property
    def identity(self) -> tuple[str, float]:
        """This is equal for the copies of a run."""
        return self.facts["id"], self.facts["started_s"]

    @cached_property
    def started(self) -> datetime:
        return datetime.fromtimestamp(self.facts["started_s"], timezone.utc)

    @property
    def started_ns(self) -> int:
        return round(self.started.timestamp()) * 10**9

    @property
    def when(self) -> str:
        return f"{self.started:%Y-%m-%d %H:%M} UTC ({self.directory.absolute().name})"

    @cached_property
    def findings(self) -> list[Finding]:
        """These are the findings of `check` about the hardware."""
        return [_finding(fields) for fields in self.facts["findings"]]

    @property
    def speeds(self) -> pl.DataFrame:
        return self._frame("speeds")

    @property
    def setup(self) -> pl.DataFrame:
        return self._frame("setup")

    @property
    def states(self) -> pl.DataFrame:
        """Each component has its `sort`, its `name` and the `state` in which `check` left it."""
        return self._frame("states")

    @property
    def hosts(self) -> pl.DataFrame:
        """Each `host` has its `slurm_name`, and `took_part` unless it was left out."""
        return self._frame("hosts")

    def _frame(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(io.BytesIO(self.members[name]))


def _finding(fields: dict[str, Any]) -> Finding:
    cables = tuple(
        CableEnds(each["component"], (CableEnd(**each["ends"][0]), CableEnd(**each["ends"][1])))
        for each in fields["cables"]
    )
    own: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
    return replace(Finding(**own), cables=cables)


def summarise(results: Results, verdict: Judgement) -> Summary:
    manifest = results.manifest
    flaws = [str(part) for part in results.run.lost()]
    facts = {
        "id": manifest["run_id"],
        "plan": manifest["plan"]["name"],
        "started_s": _started_s(results),
        "first_op_ns": results.query(lambda r: r.select(pl.min("start_ns")))["start_ns"].min() or 0,
        "tests": [test.title for test in results.tests_with_rows],
        "flaws": flaws + ["it is unfinished"] * (manifest["status"] != "complete"),
        "doubts": [note.message for note in verdict.notes if note.doubted],
        "doubted": [
            name for note in verdict.notes if note.code == "in_doubt" for name in note.doubted
        ],
        "skipped": _skipped_ops(results),
        "error_metrics": _error_metrics(results),
        "has_only_counters": results.run.has_only_counters,
        "findings": [asdict(each) for each in verdict.findings if each.kind not in _ABOUT_THE_RUN],
    }
    states = [
        (sort, name, state)
        for sort, coverage in verdict.coverage.items()
        for state, names in vars(coverage).items()
        for name in names
    ]
    left_out = {entry["host"] for entry in manifest.get("left_out", ())}
    hosts = [(host, name, host not in left_out) for host, name in slurm_names(results).items()]
    of_hosts = pl.Schema({"host": pl.String, "slurm_name": pl.String, "took_part": pl.Boolean})
    frames = {
        "speeds": speeds_of(results),
        "setup": setup_of(results),
        "states": pl.DataFrame(states, dict.fromkeys(("sort", "name", "state"), str), orient="row"),
        "hosts": pl.DataFrame(hosts, of_hosts, orient="row"),
    }
    members = {name: packed(frame) for name, frame in frames.items()}
    return Summary(results.run.directory, members | {"facts": json.dumps(facts).encode()})


def _error_metrics(results: Results) -> list[str]:
    """Return the counters of errors and outages that the run sampled."""
    is_chosen = pl.col("metric").is_in([*ERROR_METRICS, *OUTAGES])
    found = results.query(lambda rows: rows.filter(is_chosen).select("metric").unique(), "counters")
    return sorted(set(found["metric"]))


def _skipped_ops(results: Results) -> dict[str, Counter[str]]:
    """Count the skipped ops of each test and host.

    One between hosts may be skipped for a partner's fault, so it counts only if its whole test was.
    """
    is_skipped = pl.col("status") == "skipped"
    has_run = pl.col("test_index").is_in(results.counts.filter(~is_skipped)["test_index"].to_list())
    where = is_skipped & ~(IS_BETWEEN_HOSTS & has_run)
    counts = results.count("test_index", "src_host", where=where).drop("row")
    skipped: dict[str, Counter[str]] = defaultdict(Counter)
    for test, host, count in counts.iter_rows():
        skipped[results.tests[test].title][host] += count
    return skipped


def packed(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(data := io.BytesIO(), statistics=False)
    return data.getvalue()


def _started_s(results: Results) -> float:
    try:
        started = datetime.fromisoformat(text := results.manifest["started"].replace("Z", "+00:00"))
    except ValueError:
        path = results.run.directory / MANIFEST
        raise InputError(f'{path} is damaged: "started" is {text!a}, and no time.') from None
    return started.replace(tzinfo=started.tzinfo or timezone.utc).timestamp()


def keep_summary(results: Results, verdict: Judgement) -> None:
    """Store the summary of a run that has just ended. `verdict` is that of `check` alone."""
    directory = results.run.directory
    write_summary(directory, stamp_of(directory, LAYOUT), summarise(results, verdict).members)


def summary_of(directory: Path) -> Summary:
    """Read a run's stored summary, or else judge the run, and store that if it has ended."""
    stamp = stamp_of(directory, LAYOUT)
    if (members := read_summary(directory, stamp)).keys() == _MEMBERS:
        return Summary(directory, members)
    results = open_results(directory)
    summary = summarise(results, check(results))
    if results.manifest["status"] != "running":
        write_summary(directory, stamp, summary.members)
    return summary
