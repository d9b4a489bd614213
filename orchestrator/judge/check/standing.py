"""A verdict comes down to this: the hosts passed, failed, or are not fully checked."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from linkgauge.orchestrator.judge.check.evidence import MISLEADING_FLAGS, has_flag
from linkgauge.orchestrator.judge.check.hardware.census import left_untested, why_untested
from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses, nic_terms
from linkgauge.orchestrator.judge.findings import Finding, Judgement, gpu_list
from linkgauge.orchestrator.model.errors import Stopped
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results


@dataclass(frozen=True)
class Standing:
    faults: list[Finding]
    """These findings are about the hardware, and not about the run."""
    gaps: list[str]
    """Each phrase names something that the run was to check, and could not."""
    gpus_not_given: int
    """The hosts have so many more GPUs, which the run was not asked to test."""
    nics_up: int | None
    """This counts the NICs of `run.nics_up` that are up, if the plan has that key."""

    @property
    def exit_code(self) -> int:
        return 1 if self.faults else Stopped.exit_code if self.gaps else 0


def standing_of(results: Results, found: Judgement) -> Standing:
    hosts, untested = results.manifest["hosts"].values(), left_untested(results)
    listed = sum(len(host.get("census") or ()) for host in hosts)
    not_chosen = max(0, listed - found.coverage["gpu"].total)
    nics_up = None
    if nic_terms(results):
        nics = NicClasses(results, needs_traffic=False).frame
        nics_up = len(nics.filter("is_expected", "is_up", pl.col("part_of").is_null()))
    return Standing(
        [each for each in found.findings if each.hosts or each.components],
        list(dict.fromkeys(_gaps(results, found))),
        not_chosen + sum(why == "hidden" for why in untested.values()),
        nics_up,
    )


def _gaps(results: Results, found: Judgement) -> Iterator[str]:
    hosts, untested = results.manifest["hosts"], left_untested(results)
    yield from filter(None, (host.get("gpu_problem") for host in hosts.values()))
    yield from why_untested({gpu: why for gpu, why in untested.items() if why != "hidden"})
    yield from (each.readable_message.rstrip(".") for each in found.findings if not each.hosts)
    left = [gpu.device for gpu in untested]
    is_explained = pl.col("src_device").is_in(left) | pl.col("dst_device").is_in(left)
    skipped = results.count("reason", where=(pl.col("status") == "skipped") & ~is_explained)
    yield from skipped["reason"].head(1)
    if results.manifest["status"] != "complete":
        return
    doubts = [note for note in found.notes if note.code == "in_doubt"]
    yield from (note.readable_message.rstrip(".") for note in doubts)
    if flagged := results.count("test_index", where=has_flag(*MISLEADING_FLAGS))["count"].sum():
        yield f"{counted(int(flagged), 'op')} could not be judged; linkgauge show has their flags"
    explained = {gpu.name for gpu in untested}.union(*(note.doubted for note in doubts))
    if unjudged := [name for name in found.coverage["gpu"].untested if name not in explained]:
        yield f"no limit, sibling or baseline applied to {gpu_list(unjudged)}"
    elif "ok" in results.statuses and not found.compared:
        yield "no speed was judged"
    yield from _silent_counters(results)


def _silent_counters(results: Results) -> Iterator[str]:
    """A source that gave nothing, or ended early, has not shown that there are no errors."""
    if not results.counter_groups:
        return
    sampled = results.query(lambda samples: samples.select("host", "source").unique(), "counters")
    for host, own in results.manifest["hosts"].items():
        sources = {*(own.get("counters") or {"metrics": ["host"]})["metrics"]}
        sources |= {"nvml"} if "cuda_driver" in own["versions"] else set()
        if silent := sorted(sources - set(sampled.filter(host=host)["source"])):
            yield f"{' and '.join(silent)} gave no counters on {host}"
    yield from results.manifest.get("lost_counters", ())
