"""The presets `a2a`, `a2asweep` and `a2a_n` copy between all pairs of a rank's GPUs at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product

from linkgauge.orchestrator.model.cluster import Rank, hops_between
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.transferbench.measured import ScriptTest, extremes, mean, total
from linkgauge.orchestrator.transferbench.script import (
    EXECUTOR_NAMES,
    MEMORY_NAMES,
    Context,
    Script,
)
from linkgauge.orchestrator.transferbench.tables import Row, figure, table, with_totals

Pair = tuple[int, int]
_Cells = Sequence[tuple[int, int, int]]
"""Each transfer of a test has a rank, and a row and a column in that rank's matrix."""
_NIC = -1
"""In a matrix, this column has each GPU's transfer to the next one through their NICs."""


def all_to_all(context: Context) -> Script:
    context.require_gpus(1)
    environment, ranks = context.environment, context.cluster.ranks
    environment.default(NUM_RESULTS=int(len(ranks) > 1))
    if not environment.is_later:
        environment.default(NUM_SUB_EXEC=4, A2A_LOCAL=int(not environment["A2A_DIRECT"]))
        environment.default(SHOW_DETAILS=int(not environment["HIDE_ENV"]))
    if environment.value("A2A_MODE") != (1, 1):
        environment.ignore("a copy engine only copies", "USE_GPU_DMA")
        if context.gpu_executor() == "D":
            raise InputError("USE_DMA_EXEC: a copy engine only copies, so A2A_MODE must be 0.")
    if 2 * environment["NUM_RESULTS"] > len(ranks):
        raise InputError(f"NUM_RESULTS: it can be at most half of the ranks, or {len(ranks) // 2}.")
    memory, executor, blocks = _memory(context), context.gpu_executor(), environment["NUM_SUB_EXEC"]
    if executor == "D" and not blocks:
        raise InputError("a2a: BLOCKS: 0 asks for the best count, which DMA does not have.")
    context.warn_if_dma(executor, "NUM_SUB_EXEC")
    queue_pairs, cells = environment["NUM_QUEUE_PAIRS"], {}
    for rank in ranks:
        for src, dst in _pairs(context, rank):
            text = _transfer(context, memory, src, [dst], f"R{rank.index}{executor}")
            cells[rank.index, src, dst] = text, blocks
        for src in context.gpus if queue_pairs else ():
            text = f"{memory}{src}->R{rank.index}N->{memory}{(src + 1) % len(context.gpus)}"
            cells[rank.index, src, _NIC] = text, queue_pairs
    if is_ruled := environment.is_later or queue_pairs:
        reads, writes = environment.value("A2A_MODE")
        yield (
            f"GPU-{EXECUTOR_NAMES[executor]} All-To-All benchmark:\n{'=' * 30}\n"
            f"[{context.size_bytes} bytes per Transfer] [{EXECUTOR_NAMES[executor]}:{blocks}] "
            f"[{reads} Read(s) {writes} Write(s)] [MemType:{MEMORY_NAMES[memory]}] "
            f"[NIC QueuePairs:{queue_pairs}] [#Ranks:{len(ranks)}]\n"
        )
    else:
        name = "GFX" if environment["USE_GPU_DMA"] else EXECUTOR_NAMES[executor]  # As in 1.52.
        heading = _heading(context, f"{name} All-To-All")
        yield f"{heading} using {blocks} CUs ({len(cells)} Transfers)\n"
    if cells:
        test = context.test(cells.values())
        yield from context.with_results(
            int(environment.is_later), test, environment["SHOW_DETAILS"]
        )
        yield partial(_ruled_summary if is_ruled else _summary, context, list(cells), test)


def over_nics(context: Context) -> Script:
    context.require_gpus(1)
    context.nic_numbers()
    memory, queue_pairs = context.memory("G", "MEM_TYPE"), context.queue_pairs()
    cells = list(product([0], context.gpus, context.gpus))
    yield (
        f"GPU-RDMA All-To-All benchmark:\n{'=' * 26}\n- Copying {context.size_bytes} bytes between "
        f"all pairs of GPUs using {queue_pairs} QPs per Transfer ({len(cells)} Transfers)\n"
    )
    test = context.test((f"{memory}{a}->N->{memory}{b}", queue_pairs) for _, a, b in cells)
    yield from context.with_results(1, test)
    yield partial(_summary, context, cells, test, "Tx Thread")


def sweep(context: Context) -> Script:
    context.require_gpus(1)
    environment, memory = context.environment, _memory(context)
    pairs = _pairs(context, context.rank)
    targets = [(src, [dst]) for src, dst in pairs]
    if environment["USE_SPRAY"]:
        if environment.value("A2A_MODE")[1] > 1:
            raise InputError("USE_SPRAY: it takes at most one destination in A2A_MODE.")
        by_source = grouped(pairs, lambda pair: pair[0]).items()
        targets = [(src, [dst for _, dst in own]) for src, own in by_source]
    yield f"{_heading(context, 'GFX All-To-All Sweep')}\n"
    unrolls, counts = environment.value("UNROLLS"), environment.value("NUM_SUB_EXECS")
    bounds = ("Min",) if environment["SHOW_MIN_ONLY"] else ("Min", "Max")
    comma, widths = context.separator.strip(), {src: len(peers) for src, peers in targets}

    def row(count: int, tests: Sequence[ScriptTest]) -> str:
        cells: list[float | None] = []
        for test in tests:
            # A sprayed transfer counts its bytes once, and moves them for each of its peers.
            own = (
                (timed.gb_per_s, widths.get(key.number, 1)) for key, timed in test.executors.items()
            )
            cells += extremes(rate and rate * width for rate, width in own)[: len(bounds)]
        return f"   {count:5}   " + "".join(f"{comma} {figure(cell, 7)} " for cell in cells) + "\n"

    for block_size in environment.value("BLOCKSIZES") if targets else ():
        names = "".join(
            f"{comma}  {unroll}({bound}) " for unroll, bound in product(unrolls, bounds)
        )
        yield f"Blocksize: {block_size}\n#CUs\\Unroll{names}\n"
        tests = {}
        for count in counts:
            transfers = [
                (_transfer(context, memory, *each), count * len(each[1])) for each in targets
            ]
            for unroll in unrolls:
                own = {"GFX_BLOCK_SIZE": block_size, "GFX_UNROLL": unroll}
                tests[count, unroll] = context.test(transfers, own=own)
                yield tests[count, unroll]
            yield partial(row, count, [tests[count, unroll] for unroll in unrolls])
        for number, ((count, unroll), test) in enumerate(tests.items(), start=1):
            yield f"CUs: {count} Unroll {unroll}\n" if environment["VERBOSE"] else ""
            parts = context.with_results(number, test, environment["VERBOSE"])
            yield from (part for part in parts if part is not test)


def _memory(context: Context) -> str:
    """Later versions take uncached memory by default, which only AMD GPUs have."""
    environment = context.environment
    if environment.is_later and context.rank.gpus[0].is_amd:
        environment.default(MEM_TYPE=0 if environment.is_set("USE_FINE_GRAIN") else 2)
    return context.memory("G", "MEM_TYPE")


def _pairs(context: Context, rank: Rank) -> list[Pair]:
    def is_wanted(src: int, dst: int) -> bool:
        if src == dst:
            return bool(context.environment["A2A_LOCAL"])
        first, second = rank.gpus[src], rank.gpus[dst]
        is_near = not first.is_amd or hops_between(first, second) in (0, 1)
        return is_near or not context.environment["A2A_DIRECT"]

    return [pair for pair in product(context.gpus, context.gpus) if is_wanted(*pair)]


def _transfer(
    context: Context, memory: str, src: int, peers: Sequence[int], executor: str = "G"
) -> str:
    """Any destination after the first is on the source's GPU. A spray always runs there."""
    environment = context.environment
    (reads, writes), pulls = environment.value("A2A_MODE"), environment["USE_REMOTE_READ"]
    is_spray = environment["USE_SPRAY"]
    sources = [peer if pulls and is_spray else src for peer in peers for _ in range(reads)]
    destinations = [src if n else peer for peer in peers for n in range(writes)]
    ends = ("".join(f"{memory}{gpu}" for gpu in gpus) or "N0" for gpus in (sources, destinations))
    return f"->{executor}{peers[0] if pulls and not is_spray else src}->".join(ends)


def _heading(context: Context, name: str) -> str:
    which = "directly connected" if context.environment["A2A_DIRECT"] else "all"
    return (
        f"GPU-{name} benchmark:\n{'=' * 26}\n"
        f"- Copying {context.size_bytes} bytes between {which} pairs of GPUs"
    )


def _rates(cells: _Cells, test: ScriptTest, rank: int) -> Mapping[Pair, float | None]:
    return {cell[1:]: rate for cell, rate in zip(cells, test.rates, strict=True) if cell[0] == rank}


def _summary(context: Context, cells: _Cells, test: ScriptTest, clock: str = "GPU") -> str:
    gpus, separator = context.gpus, context.separator
    *rows, received = with_totals(_rates(cells, test, 0), gpus, gpus)
    for src in gpus if clock == "GPU" else ():  # Version 1.52 takes the rate of the executor.
        own = (each for cell, each in zip(cells, test.transfers, strict=True) if cell[1] == src)
        rows[src][-1] = extremes(test.executors[each.executor].gb_per_s for each in own)[1]
    received[-1:] = extremes(row[-1] for row in rows)

    def line(values: Sequence[float | None]) -> str:
        left = "".join(f"{separator}{figure(cell, 8, 3)}  " for cell in values[: len(gpus)])
        return left + "".join(f"   {separator}{figure(cell, 8, 3)}" for cell in values[len(gpus) :])

    size = "" if clock == "GPU" else f" [{context.size_bytes} bytes per Transfer]"
    names = "".join(f"{separator}GPU {dst:02}    " for dst in gpus)
    return (
        f"\nSummary:{size}\n{'=' * 58}\n"
        f"SRC\\DST {names}   {separator}STotal     {separator}Actual\n"
        + "".join(f"GPU {src:02}{line(row)}\n" for src, row in enumerate(rows))
        + f"\nRTotal{line(received)}\n{_aggregates(test, clock)}"
    )


def _ruled_summary(context: Context, cells: _Cells, test: ScriptTest) -> str:
    """Each cell is a mean over the ranks, between the highest and the lowest with their ranks."""
    gpus, shown = context.gpus, context.environment["NUM_RESULTS"]
    columns = [*gpus, *[_NIC] * bool(context.environment["NUM_QUEUE_PAIRS"])]
    matrices = [
        with_totals(_rates(cells, test, r.index), gpus, columns) for r in context.cluster.ranks
    ]
    names = [*("NIC" if n == _NIC else f"GPU {n:02}" for n in columns), "STotal", "Actual"]

    def line(label: str, pairs: Iterable[tuple[str, str]]) -> Row:
        return [label, *(cell for pair in pairs for cell in pair[: 2 if shown else 1])]

    def lines(label: str, by_rank: Iterable[Sequence[float | None]]) -> Iterator[Row]:
        figures = list(zip(*by_rank, strict=True))
        ordered = [sorted(enumerate(own), key=lambda each: -(each[1] or 0)) for own in figures]
        ranked = [
            [(figure(own[n][1]), str(own[n][0]) if own[0][1] else "") for own in ordered]
            for n in (*range(shown), *range(-shown, 0))
        ]
        yield from (line(f"{label} MAX", pairs) for pairs in ranked[:shown])
        yield line(f"{label} AVG" if shown else label, ((figure(mean(own)), "") for own in figures))
        yield from (line(f"{label} MIN", pairs) for pairs in ranked[shown:])

    rows = [line("SRC\\DST", ((name, "(Rnk)") for name in names))]
    for n, label in enumerate([*names[: len(gpus)], "RTotal"]):
        rows += [None] * bool(shown or n in (0, len(gpus)))
        rows += lines(label, (matrix[n] for matrix in matrices))
    bars = range(1, 2 * len(names), 2) if shown else (1, *range(len(gpus) + 1, len(names) + 1))
    return table(context.environment, rows, bars) + _aggregates(test, "GPU")


def _aggregates(test: ScriptTest, clock: str) -> str:
    own, cpu = f"({clock} Timed)", "(CPU Timed)"
    return (
        f"\nAverage   bandwidth {own}: {figure(mean(test.rates), 8, 3)} GB/s\n"
        f"Aggregate bandwidth {own}: {figure(total(test.rates), 8, 3)} GB/s\n"
        f"Aggregate bandwidth {cpu:>{len(own)}}: {figure(test.aggregate.gb_per_s, 8, 3)} GB/s\n"
    )
