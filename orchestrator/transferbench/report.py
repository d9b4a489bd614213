"""The result lines of one test, column for column as TransferBench 1.52 prints them."""

from collections.abc import Iterator

from linkgauge.orchestrator.transferbench.measured import (
    EXECUTOR_NAMES,
    MeasuredTest,
    MeasuredTransfer,
    figure,
    rate,
    total,
)


def result_lines(test: MeasuredTest, is_csv: bool, with_iterations: bool) -> str:
    separator = " , " if is_csv else " | "
    return "".join(separator.join(row).rstrip() + "\n" for row in _rows(test, with_iterations))


def _rows(test: MeasuredTest, with_iterations: bool) -> Iterator[tuple[str, ...]]:
    for (kind, index), executor in test.executors.items():
        name = EXECUTOR_NAMES[kind]
        summed = figure(total(transfer.gb_per_s for transfer in executor.transfers), 7, 3, "<")
        figures = _figures(executor.size_bytes, executor.seconds)
        yield f" Executor: {name} {index:02}", *figures, f"{summed} GB/s (sum)"
        for each in executor.transfers:
            who = f"{name}{index:02}{'.*' if kind == 'dma' else ''}:{each.sub_executors:03}"
            figures = _figures(each.op.size_bytes, each.seconds)
            route = f"{each.source} -> {who} -> {each.destination}"
            yield f"     Transfer {each.index:02} ", *figures, route
            if with_iterations:
                yield from _iterations(each)
    overhead_ms = (test.seconds - test.slowest_s) * 1e3 if test.seconds and test.slowest_s else None
    figures = _figures(test.size_bytes, test.seconds)
    yield " Aggregate (CPU) ", *figures, f"Overhead: {figure(overhead_ms, 1, 3)} ms"


def _iterations(transfer: MeasuredTransfer) -> Iterator[tuple[str, ...]]:
    """Quickest first. Which CUs ran an iteration is not recorded, so those lists are empty."""
    if not transfer.intervals:
        return
    times = transfer.intervals.seconds
    units = "CUs: XCCs:" if transfer.op.executor == "kernel" else "XCCs:"
    for position in times.argsort(kind="stable"):
        speed, time, _ = _figures(transfer.op.size_bytes, float(times[position]))
        yield f"      Iter {position + 1:03}   ", speed, time, units
    deviation = figure(transfer.rate_deviation, 7, 3)
    yield "      StandardDev", f"{deviation} GB/s", f"{times.std() * 1e3:8.3f} ms", ""


def _figures(size_bytes: int, seconds: float | None) -> tuple[str, str, str]:
    return (
        f"{figure(rate(size_bytes, seconds), 7, 3)} GB/s",
        f"{figure(seconds * 1e3 if seconds else None, 8, 3)} ms",
        f"{size_bytes:12} bytes",
    )
