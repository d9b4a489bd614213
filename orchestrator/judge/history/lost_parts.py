"""A node that is checked alone has no like, so only its past shows what it has lost."""

from collections.abc import Iterator, Sequence

import polars as pl

from linkgauge.orchestrator.judge.check.hardware.nic_classes import NicClasses, nic_terms
from linkgauge.orchestrator.judge.findings import Finding, Judgement, about, components_named
from linkgauge.orchestrator.judge.history.summary import Summary
from linkgauge.orchestrator.model.component import HostComponent
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import Results


def check_lost_parts(results: Results, earlier: Sequence[Summary], found: Judgement) -> None:
    """Hold GPUs and NICs to the best of all baselines, since the last may have had the fault."""
    past = pl.concat(run.setup.with_columns(run=number) for number, run in enumerate(earlier))
    told = components_named(each for each in found.findings if each.symptom != "slow")
    lost = (*_lost_gpus(results, past), *_lost_nics(results, past))
    found.findings += (each for each in lost if told.isdisjoint(each.components))


def _lost_gpus(results: Results, past: pl.DataFrame) -> Iterator[Finding]:
    """Only a run with a census has counted the GPUs that it did not use."""
    counts = past.filter(what="UUID").group_by("host", "run").agg(pl.n_unique("value"))
    for host, most in sorted(counts.group_by("host").agg(pl.max("value")).iter_rows()):
        census = results.manifest["hosts"].get(host, {}).get("census")
        if census is not None and len(census) < most:
            has = counted(len(census), "GPU")
            yield Finding(
                kind="missing_gpu",
                symptom="down",
                message=f"{host} has {has}, against {most} in the baseline.",
                measured=len(census),
                expected=most,
                unit="GPUs",
                **about(HostComponent(host)),
            )


def _lost_nics(results: Results, past: pl.DataFrame) -> Iterator[Finding]:
    """A NIC has a speed only while it is up. One that has no firmware is software, and may go."""
    if not (terms := nic_terms(results)):
        return
    nics, keys = NicClasses(results, needs_traffic=False), ["host", "part"]
    speeds = past.filter(pl.col("host").is_in(results.device_index.hosts), what="Gbit/s")
    speeds = speeds.join(past.filter(what="firmware"), keys, "semi")
    best = speeds.group_by(keys).agg(pl.col("value").cast(pl.Float64).max())
    now = {(nic["host"], nic["name"]): nic for nic in nics.frame.to_dicts()}
    for host, name, was in sorted(best.iter_rows()):
        nic = now.get((host, name))
        if not (nic["is_expected"] if nic else terms == ["auto"]):
            continue
        speed = (nic["gbit_per_s"] or was) if nic and nic["is_up"] else 0
        if speed < was:
            nic = nic or {"host": host, "nic": name, "part_of": None}
            state = "is down" if (host, name) in now else "is gone"
            state = f"has negotiated {speed:g} Gbit/s" if speed else state
            yield Finding(
                symptom="below_rating" if speed else "down",
                message=f"{nics.subject(nic)} {state}, and had {was:g} Gbit/s in the baseline.",
                measured=speed / 8,
                expected=was / 8,
                unit="GB/s",
                **nics.blaming(nic),
            )
