"""A run that leaves busy GPUs alone lists every GPU of its hosts, and why it left some untested."""

import polars as pl

from linkgauge.orchestrator.judge.findings import Finding, Judgement, about
from linkgauge.orchestrator.model.component import End, GpuComponent
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol.inventory import WHY_UNTESTED, WhyUntested


def left_untested(results: Results) -> dict[End, WhyUntested]:
    hosts, devices = results.manifest["hosts"], results.device_index
    gpus = devices.frame.filter(pl.col("is_gpu")).select("number", "host", "uuid")
    return {
        devices.ends[number]: why
        for number, host, uuid in gpus.iter_rows()
        if (why := (hosts.get(host, {}).get("census") or {}).get(uuid)) in WHY_UNTESTED
    }


def why_untested(gpus: dict[End, WhyUntested]) -> list[str]:
    """Give one phrase to the GPUs of each host that have the same reason."""
    return [
        f"{'each of ' * (len(own) > 1)}{', '.join(gpu.local_name for gpu in own)} of {host} "
        f"{WHY_UNTESTED[why]}"
        for (host, why), own in grouped(gpus, lambda gpu: (gpu.host, gpus[gpu])).items()
    ]


def check_census(results: Results, found: Judgement) -> None:
    untested = left_untested(results)
    for gpu in (GpuComponent(end) for end, why in untested.items() if why == "lost"):
        problem = results.manifest["hosts"][gpu.gpu.host].get("gpu_problem")
        message = f"{gpu} is lost: {problem or 'its driver cannot reach it; see nvidia-smi'}."
        found.findings.append(
            Finding(kind="missing_gpu", symptom="down", message=message, **about(gpu))
        )
    for phrase in why_untested({end: why for end, why in untested.items() if why != "lost"}):
        found.note(f"{phrase}, so it is untested.")
