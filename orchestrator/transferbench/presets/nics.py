"""The presets `nicrings`, `nicp2p` and `nica2a` copy by RDMA between the NICs of all ranks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from linkgauge.orchestrator.model.cluster import Rank
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.rdma_ports import nearness
from linkgauge.orchestrator.patterns.nic_executors import NicNumbers
from linkgauge.orchestrator.transferbench.measured import STATISTICS, ScriptTest, total
from linkgauge.orchestrator.transferbench.names import number_of
from linkgauge.orchestrator.transferbench.presets.rings import split
from linkgauge.orchestrator.transferbench.script import MEMORY_NAMES, Aside, Context, Script
from linkgauge.orchestrator.transferbench.tables import (
    Row,
    aggregate_line,
    figure,
    table,
    with_totals,
)
from linkgauge.workers.protocol.ops import Device

_TOP_COUNT = 10
_WRITES = "only transfers between two ranks are reads. Those within a rank are writes."


@dataclass(frozen=True)
class _End:
    """An end is a NIC with the memory that is nearest to it."""

    rank: int
    number: int
    name: str
    letter: str
    memory_number: int
    device: str

    @property
    def memory(self) -> str:
        return f"R{self.rank}{self.letter}{self.memory_number}"


_Rates = Mapping[tuple[_End, _End], float | None]


def rings(context: Context) -> Script:
    environment, numbers = context.environment, context.nic_numbers()
    ends = _ends(context, numbers, "USE_CPU_MEM", "MEM_TYPE")
    if not environment["USE_CPU_MEM"]:
        gpus = (gpu for rank in context.cluster.ranks for gpu in rank.gpu_devices)
        used = {number for gpu in gpus for number in numbers.nearest(gpu)}
        _warn_of(context, [end for end in ends[0] if end.number not in used], "no GPU is near")
        ends = [[end for end in own if end.number in used] for own in ends]
    reads, queue_pairs = environment["USE_RDMA_READ"], context.queue_pairs()
    pairs = [
        pair
        for own, following in zip(ends, [*ends[1:], ends[0]], strict=True)
        for pair in zip(own, following, strict=True)
    ]
    yield (
        f"NIC Rings benchmark\n{'=' * 30}\n{len(ends[0])} parallel RDMA-"
        f"{'read' if reads else 'write'} rings(s) using {MEMORY_NAMES[ends[0][0].letter]} memory "
        f"across {len(ends)} ranks\n{queue_pairs} queue pairs per NIC.  "
        f"{context.size_bytes} bytes per Transfer.  All numbers are GB/s\n\n"
    )
    test = _test(context, pairs, reads)
    yield from context.with_results(1, test, environment["SHOW_DETAILS"])

    def summary() -> str:
        rates = {src: rate for (src, _), rate in zip(pairs, test.rates, strict=True)}
        matrix = [[*map(rates.get, own), total(map(rates.get, own))] for own in ends]
        rows: list[Row] = [
            ["", "", *(end.device for end in ends[0])],
            ["", "", *(f"NIC {end.number:02}" for end in ends[0]), "TOTAL"],
            ["Rank", "Name", *(end.name for end in ends[0]), "(GB/s)"],
            None,
        ]
        for rank, own in zip(context.cluster.ranks, matrix, strict=True):
            rows.append([str(rank.index), rank.host, *map(figure, own)])
        rows.append(None)
        for name, statistic in reversed(STATISTICS.items()):
            columns = zip(*matrix, strict=True)
            rows.append([name, "(GB/s)", *(figure(statistic(own)) for own in columns)])
        ruled = table(environment, rows, range(2, len(ends[0]) + 3), left=[1], is_framed=False)
        return f"{ruled}\n{aggregate_line(test)}"

    yield summary


def all_to_all(context: Context) -> Script:
    environment, reads = context.environment, context.environment["USE_RDMA_READ"]
    by_rank = _ends(context, context.nic_numbers(), "USE_CPU_MEM", "MEM_TYPE")
    ends = [end for own in by_rank for end in own]

    def parts(whole: Sequence[_End], noun: str) -> list[list[_End]]:
        if len(whole) % (count := environment[f"NUM_{noun}S"]):
            raise InputError(f"NUM_{noun}S: {count} does not divide {len(whole)} NICs.")
        found = split(whole, environment[f"{noun}_STRIDE"], count)
        return [
            sorted(part, key=lambda end: (end.rank, end.number)) if noun == "GROUP" else part
            for part in found
        ]

    def pairs_of(group: Sequence[_End]) -> list[tuple[_End, _End]]:
        return [(a, b) for a, b in product(group, repeat=2) if a != b or environment["A2A_LOCAL"]]

    planes = [parts(plane, "GROUP") for plane in parts(ends, "PLANE")]
    pairs = [pair for plane in planes for group in plane for pair in pairs_of(group)]
    size = len(planes[0][0])
    yield (
        f"NIC All-To-All benchmark\n{'=' * 24}\n[{context.size_bytes} bytes per Transfer] "
        f"[Total Transfers: {len(pairs)}] [MemType:{MEMORY_NAMES[ends[0].letter]}] "
        f"[NIC QueuePairs:{context.queue_pairs()}] [#Ranks:{len(by_rank)}]\n"
        f"Running {len(planes[0])} parallel a2a group(s) each of {size} devices.  "
        "All numbers in GB/s:\n[Plane / Group breakdown]\n"
    )
    for p, plane in enumerate(planes):
        yield f"Plane {p:02} ({size * len(plane)} NICs):\n"
        for g, group in enumerate(plane):
            yield f"  Group {g:02} ({size} NICs): -> {len(pairs_of(group))} transfers\n"
            for rank, own in grouped(group, lambda end: end.rank).items():
                yield f"    Rank {rank:02}: {', '.join(end.name for end in own)}\n"
    if not pairs:
        return
    test = _test(context, pairs, reads)
    yield from context.with_results(1, test, environment["SHOW_DETAILS"])

    def summary() -> Iterator[str]:
        rates = dict(zip(pairs, test.rates, strict=True))
        for p, plane in enumerate(planes):
            for g, group in enumerate(plane):
                yield f"\n--- NIC AllToAll Plane {p:02} Group {g:02} ({size} NICs) ---\n"
                yield _matrix(context, rates, group, group, reads, has_totals=True)
        yield f"\n{aggregate_line(test)}"

    yield lambda: "".join(summary())


def each_pair(context: Context) -> Script:
    environment, numbers = context.environment, context.nic_numbers()
    sources = _ends(context, numbers, "USE_CPU_SRC_MEM", "SRC_MEM_TYPE")
    destinations = _ends(context, numbers, "USE_CPU_DST_MEM", "DST_MEM_TYPE")
    count, reads = len(sources[0]), environment["USE_REMOTE_READ"]
    environment.default(NIC_PARALLEL_LEVEL=count)
    context.queue_pairs()
    yield "Unidirectional copy peak bandwidth GB/s (NIC RDMA Using Nearest Device)\n"
    tests, done, level = [], 0, environment["NIC_PARALLEL_LEVEL"]
    rounds = _rounds(len(sources), bool(environment["PARALLEL_NODE"]))
    for ranks, shift, start in product(rounds, range(count), range(0, count, level)):
        pairs = [
            (sources[a][n], destinations[b][(n + shift) % count])
            for a, b in ranks
            for n in range(count)[start : start + level]
        ]
        tests.append((pairs, _test(context, pairs, reads)))
        yield tests[-1][1]
        done += len(pairs)
        yield Aside(f"Completed {done}/{(len(sources) * count) ** 2} pairs")
    flat = ([end for own in ends for end in own] for ends in (sources, destinations))
    yield partial(_pair_tables, context, tests, *flat)


def _rounds(ranks: int, is_parallel: bool) -> list[list[tuple[int, int]]]:
    """In a round, a rank either sends or receives. In the last, each sends to itself."""
    pairings = [[(a, b) for a in range(ranks) if a < (b := (n - a) % ranks)] for n in range(ranks)]
    rounds = [own for pairs in pairings if pairs for own in (pairs, [(b, a) for a, b in pairs])]
    rounds.append([(rank, rank) for rank in range(ranks)])
    return rounds if is_parallel else [[pair] for pairs in rounds for pair in pairs]


def _pair_tables(
    context: Context,
    tests: Sequence[tuple[Sequence[tuple[_End, _End]], ScriptTest]],
    sources: Sequence[_End],
    destinations: Sequence[_End],
) -> str:
    environment = context.environment
    rates = {
        pair: rate for pairs, test in tests for pair, rate in zip(pairs, test.rates, strict=True)
    }
    pairs = list(product(sources, destinations))
    rows: list[Row]
    if environment["OUTPUT_FORMAT"]:
        text = _matrix(context, rates, sources, destinations, environment["USE_REMOTE_READ"])
    else:
        names = [f"{side} {name}" for side in ("SRC", "DST") for name in ("Rank", "NIC", "MEM")]
        rows = [[*names, "bw (GB/s)"]]
        for pair in pairs:
            cells = (text for end in pair for text in (f"Rank {end.rank:02}", end.name, end.device))
            rows += [*[None] * (pair[1] == destinations[0]), [*cells, figure(rates[pair])]]
        text = table(environment, rows, (3, 6))
    pairs.sort(key=lambda pair: rates[pair] or 0)  # A pair without a rate is the slowest.
    listed = [[figure(rates[p]), *(f"R{end.rank:02}:{end.name}" for end in p)] for p in pairs]
    rows = [
        ["Fastest Bandwidth (GB/s)", "Src", "Dst", "Slowest Bandwidth (GB/s)", "Src", "Dst"],
        None,
    ]
    rows += (listed[-1 - n] + slowest for n, slowest in enumerate(listed[:_TOP_COUNT]))
    title = f"Summary of top {_TOP_COUNT} fastest/slowest connection\n"
    return text + title + table(environment, rows, range(1, 6))


def _matrix(
    context: Context,
    rates: _Rates,
    sources: Sequence[_End],
    destinations: Sequence[_End],
    reads: int,
    has_totals: bool = False,
) -> str:
    def first_of_rank(ends: Sequence[_End]) -> list[str]:
        return [
            f"Rank {e.rank:02}" * (not n or e.rank != ends[n - 1].rank) for n, e in enumerate(ends)
        ]

    matrix, headings = with_totals(rates, sources, destinations), first_of_rank(destinations)
    totals = ["STotal", "Actual"] * has_totals
    width = len(destinations) + len(totals)
    rows: list[Row] = [
        ["SRC\\DST+EXE" if reads else "SRC+EXE\\DST", "", "", *headings],
        None,
        ["", "NIC Device", "", *(end.name for end in destinations), *totals],
        ["", "", "Mem Device", *(end.device for end in destinations)],
    ]
    for rank, end, own in zip(first_of_rank(sources), sources, matrix, strict=False):
        rows += [*[None] * bool(rank), [rank, end.name, end.device, *map(figure, own[:width])]]
    if has_totals:
        rows += [None, ["", "", "RTotal", *map(figure, matrix[-1])]]
    bars = {1, *(3 + n for n, heading in enumerate(headings + totals) if heading)}
    return table(context.environment, rows, bars)


def _test(context: Context, pairs: Sequence[tuple[_End, _End]], reads: int) -> ScriptTest:
    def text(src: _End, dst: _End) -> str:
        own, far = (dst, src) if reads and src.rank != dst.rank else (src, dst)
        return f"{src.memory}->R{own.rank}I{own.number}.{far.number}->{dst.memory}"

    if reads and _WRITES not in context.warnings and any(a.rank == b.rank for a, b in pairs):
        context.warnings.append(_WRITES)
    return context.test((text(*pair), context.queue_pairs()) for pair in pairs)


def _ends(context: Context, numbers: NicNumbers, on_cpu: str, memory_type: str) -> list[list[_End]]:
    """List each rank's NICs, but for those that are down on every rank, as a spare port is."""
    kind, ranks = "C" if context.environment[on_cpu] else "G", context.cluster.ranks
    if kind == "G":
        context.require_gpus(1, remedy=f"Set {on_cpu}=1 for host memory")
    letter = context.memory(kind, memory_type)

    def end(rank: Rank, number: int) -> _End:
        nic = numbers.of(rank)[number]
        devices = (
            rank.gpu_devices
            if kind == "G"
            else [Device(rank.index, "C", n) for n in rank.numa_nodes]
        )
        device = max(
            devices,
            key=lambda d: (
                nearness(context.cluster.hardware(d), nic),
                numbers.nearest(d)[0] == number,
            ),
        )
        index = number_of(device, context.cluster)
        return _End(rank.index, number, str(nic.rdma_device), letter, index, f"{kind}PU {index:02}")

    every = range(len(numbers.of(context.rank)))
    up = [n for n in every if any(numbers.of(rank)[n].is_up for rank in ranks)] or every
    down = [end(context.rank, number) for number in every if number not in up]
    _warn_of(context, down, "it is down on every rank")
    return [[end(rank, number) for number in up] for rank in ranks]


def _warn_of(context: Context, ends: Sequence[_End], why: str) -> None:
    context.warnings += (f"{end.name} is left out: {why}." for end in ends)
