"""The preset `healthcheck` holds host links and an all-to-all to the limits of `check`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from linkgauge.orchestrator.model.cluster import is_model
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.link_limits import (
    BOTH_WAYS,
    MIN_SIZE_BYTES,
    ONE_WAY,
    PEER,
    Capacity,
    Flow,
    Wiring,
    host_capacity,
    peer_capacities,
)
from linkgauge.orchestrator.model.units import format_size, parse_number
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.transferbench.measured import ScriptTest, total
from linkgauge.orchestrator.transferbench.script import Context, Script
from linkgauge.orchestrator.transferbench.tables import figure
from linkgauge.plans import built_in_text

_KEYS = {"LIMIT_UDIR": ONE_WAY, "LIMIT_BDIR": BOTH_WAYS, "LIMIT_A2A": PEER}
_READ, _WRITE = "P{0}->G{0}->N", "N->G{0}->P{0}"
_HOST_STAGES = (
    ("unidirectional reads from CPU", "LIMIT_UDIR", (_READ,)),
    ("unidirectional writes to  CPU", "LIMIT_UDIR", (_WRITE,)),
    ("bidirectional  reads + writes", "LIMIT_BDIR", (_READ, _WRITE)),
)
_HOST_BLOCKS = range(7, 11)
_PEER_BLOCKS = 8


@dataclass(frozen=True)
class _Limit:
    gb_per_s: float
    is_derived: bool = False
    """TransferBench's few blocks cannot fill every link, so such a limit is met with all SMs."""


_Limits = dict[tuple[int, ...], _Limit | None]
"""This maps each GPU, or each pair of GPUs, to its limit."""


def healthcheck(context: Context) -> Script:
    context.require_gpus(1)
    limits = _limits(context)
    if not any(any(own.values()) for own in limits.values()):
        cause = "the system hides the speed of its links"
        if context.size_bytes < MIN_SIZE_BYTES:
            cause = f"BYTES is under {format_size(MIN_SIZE_BYTES)}"
        raise InputError(
            f'healthcheck has no limits for "{context.rank.gpus[0].model}", and derives none, '
            f"because {cause}. Give them in GB/s as {', '.join(_KEYS)}."
        )
    for title, name, templates in _HOST_STAGES:
        yield f"Testing {title} "
        if not (own := _complete(limits[name])):
            yield f"SKIP (no {name})\n"
            continue
        attempts = []
        for (gpu,), limit in own.items():
            yield "."
            texts = [template.format(gpu) for template in templates]
            counts = [_all_blocks(context, gpu, len(texts))] if limit.is_derived else _HOST_BLOCKS
            attempts.append([context.test((text, n) for text in texts) for n in counts])
            yield from attempts[-1]
        named = [(f"GPU {gpu:02}: Measured", limit.gb_per_s) for (gpu,), limit in own.items()]
        yield partial(_verdict, context, named, map(_best_rate, attempts))
    yield f"Testing {'all-to-all XGMI copies':<30}"
    if not limits["LIMIT_A2A"]:
        yield "SKIP (one GPU)\n"
    elif not (own := _complete(limits["LIMIT_A2A"])):
        yield "SKIP (no LIMIT_A2A)\n"
    else:
        memory, peers = "F" if context.rank.gpus[0].is_amd else "G", Counter(a for a, _ in own)
        test = context.test(
            (
                f"{memory}{a}->G{a}->{memory}{b}",
                _all_blocks(context, a, peers[a]) if limit.is_derived else _PEER_BLOCKS,
            )
            for (a, b), limit in own.items()
        )
        yield from (test, "." * len(context.gpus))
        named = [(f"GPU {a:02} to GPU {b:02}", limit.gb_per_s) for (a, b), limit in own.items()]
        yield lambda: _verdict(context, named, test.rates)


def _limits(context: Context) -> dict[str, _Limits]:
    """Take each limit from its variable, or from the built-in plan, or else derive it."""
    expect = parse_plan(built_in_text("healthcheck"), "healthcheck").tests[0].params.expect
    assert expect
    gpus = context.rank.gpus

    def limit_of(name: str, gpu: int, capacity: Capacity | None) -> _Limit | None:
        if given := context.environment.text(name):
            return _Limit(parse_number(given))
        for entry in expect.by_model:
            if is_model(entry.model, gpus[gpu].model) and (own := getattr(entry, _KEYS[name])):
                return _Limit(own)
        if capacity and context.size_bytes >= MIN_SIZE_BYTES:
            return _Limit(capacity.limit, is_derived=True)
        return None

    wirings = list(map(Wiring.of, gpus))
    limits: dict[str, _Limits] = {
        name: {(n,): limit_of(name, n, host_capacity(own, key)) for n, own in enumerate(wirings)}
        for name, key in _KEYS.items()
        if key != PEER
    }
    pairs = [(a, b) for a, b in permutations(context.gpus, 2) if gpus[a].uuid != gpus[b].uuid]
    # A transfer that other GPUs forward would only take from the links that are to be judged.
    pairs = [pair for pair in pairs if context.xgmi_hops(*pair) in (None, 1)] or pairs
    flows = [Flow(wirings[a], wirings[b], gpus[b].uuid not in gpus[a].peers) for a, b in pairs]
    capacities = zip(pairs, peer_capacities(flows), strict=True)
    limits["LIMIT_A2A"] = {pair: limit_of("LIMIT_A2A", pair[0], own) for pair, own in capacities}
    return limits


def _complete(limits: _Limits) -> dict[tuple[int, ...], _Limit]:
    """Return the limits, or nothing if one of them is missing."""
    known = {ends: limit for ends, limit in limits.items() if limit}
    return known if len(known) == len(limits) else {}


def _all_blocks(context: Context, gpu: int, transfers: int) -> int:
    return max(1, context.rank.gpus[gpu].sm_count // transfers)


def _best_rate(tests: Iterable[ScriptTest]) -> float | None:
    return max(filter(None, (total(test.rates) for test in tests)), default=None)


def _verdict(
    context: Context, limits: Iterable[tuple[str, float]], rates: Iterable[float | None]
) -> str:
    misses = [
        f" {name}: {figure(rate, 6, 2)} GB/s      Criteria: {limit:6.2f} GB/s\n"
        for (name, limit), rate in zip(limits, rates, strict=True)
        if rate is None or rate < limit
    ]
    context.has_failed |= bool(misses)
    return f"FAIL ({len(misses)} test(s))\n{''.join(misses)}" if misses else "PASS\n"
