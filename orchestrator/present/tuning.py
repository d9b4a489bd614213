"""This says which way of overlapping ends soonest, and how a user sets it."""

from collections.abc import Iterator

from linkgauge.orchestrator.model.overlap import Overlap
from linkgauge.orchestrator.model.units import counted, format_number, format_seconds
from linkgauge.orchestrator.present.blocks import (
    Block,
    Table,
    Text,
    and_more,
    filled_table,
    warning,
)
from linkgauge.orchestrator.results.studies import Setting
from linkgauge.orchestrator.results.tuning import Candidate, Tuned

_MAX_LINES = 16
_WIDTH_UNITS = {"kernel": "block", "nccl": "CTA", "cpu": "thread"}


def tuning_blocks(study: Setting) -> Iterator[Block]:
    if not (tuned := study.tuned):
        return
    yield Text(f"What to set for {study.title}", "heading")
    if not (winner := tuned.winner):
        yield Text("No setting could be measured.")
        return
    yield Text(_verdict(tuned, winner))
    if tuned.is_host_bound:
        yield warning(
            "the GPU waited for the workload's launches, so these times depend on the speed of "
            "Python. Set graph: true, and use a graph in your program too."
        )
    yield how_to_set(winner.setting)
    shown = tuned.candidates[:_MAX_LINES]
    yield from filled_table((_line(each, tuned.in_turn) for each in shown), left=("setting",))
    yield from and_more(len(tuned.candidates) - len(shown), "slower setting")


def described(setting: Overlap) -> str:
    if setting.in_turn:
        return "one after the other"
    how = "DMA" if setting.mover == "dma" else "both at once"
    parts = [
        counted(setting.width, _WIDTH_UNITS[setting.mover]) if setting.width else how,
        f"{setting.carve_out} SMs carved out" * bool(setting.carve_out),
        f"{setting.traffic_sms} SMs set apart" * bool(setting.traffic_sms),
        f"{setting.priority} has priority" * bool(setting.priority),
    ]
    return ", ".join(filter(None, parts))


def how_to_set(setting: Overlap) -> Table:
    return Table(["to set", "in your program"], [*map(list, _to_set(setting))], left=(0, 1))


def _verdict(tuned: Tuned, winner: Candidate) -> str:
    text = f"Both end soonest with: {described(winner.setting)}. A round takes {_time(winner)}"
    if (baseline := tuned.in_turn) and baseline is not winner:
        text += f", against {format_seconds(baseline.time_s.mean)} one after the other"
    if ties := [described(each.setting) for each in tuned.ties]:
        return f"{text}. It cannot be told from: {'; '.join(ties)}."
    return (
        f"{text}. The other confirmed settings are slower." if tuned.confirmed[1:] else f"{text}."
    )


def _to_set(setting: Overlap) -> Iterator[tuple[str, str]]:
    """Yield what to change, and the variable or the call that changes it."""
    if setting.in_turn:
        yield "no overlap", "Start the workload when the traffic has ended"
        return
    if setting.mover == "dma":
        yield "DMA", "destination.copy_(source, non_blocking=True), on a stream of its own"
    elif setting.mover == "cpu":
        yield "threads", f"{setting.width} for each transfer"
    elif setting.width:
        yield "NCCL's CTAs, or your kernel's blocks", f"NCCL_MAX_CTAS={setting.width}"
    else:
        yield "overlap", "Start both at once"
    if setting.priority == "traffic":
        yield "NCCL's priority", "TORCH_NCCL_HIGH_PRIORITY=1"
    if setting.priority:
        yield f"the {setting.priority}'s stream", "torch.cuda.Stream(priority=-1)"
    if setting.traffic_sms:
        yield (
            "a green context for each side",
            f"cuDevSmResourceSplitByCount with {setting.traffic_sms} SMs, and the remainder",
        )
    if spared := setting.carve_out or setting.traffic_sms:
        yield "the GEMMs' library", 'torch.backends.cuda.preferred_blas_library("cublaslt")'
        yield "the GEMMs' SMs", f"torch._C._set_sm_carveout_experimental({spared})"


def _time(candidate: Candidate) -> str:
    mean, low, high = candidate.time_s
    half = f" ± {(high - low) / 2 / mean:.1%}" if low and high else ""
    return format_seconds(mean) + half


def _line(candidate: Candidate, baseline: Candidate | None) -> dict[str, str]:
    tried_s = candidate.tried_s
    line = {
        "setting": described(candidate.setting),
        "tried": "-" if tried_s is None else format_seconds(tried_s),
    }
    if not candidate.confirmed_s:
        return line if tried_s else line | {"tried": "did not run"}
    gain = baseline and baseline.time_s.mean / candidate.time_s.mean
    return line | {
        "confirmed (95%)": _time(candidate),
        "speed-up": f"{gain:.2f}" if gain else "-",
        "J": format_number(candidate.joules),
    }
