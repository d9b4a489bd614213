"""`transfers` runs transfers that are written in TransferBench's notation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

from linkgauge.orchestrator.model.bound_paths import port_of
from linkgauge.orchestrator.model.cluster import Cluster, Rank
from linkgauge.orchestrator.patterns import fields, notation
from linkgauge.orchestrator.patterns.base import ClusterMismatch, Pattern, Step
from linkgauge.orchestrator.patterns.fields import ListValued, between, from_text
from linkgauge.orchestrator.patterns.groups import End, Engine
from linkgauge.orchestrator.patterns.keys import StoredModel
from linkgauge.orchestrator.patterns.nic_executors import NicNumbers, NumberedNic, check_filter
from linkgauge.orchestrator.patterns.notation import (
    EXECUTORS,
    MEMORY_OF_LETTER,
    NIC_EXECUTORS,
    Name,
    TransferName,
    Unmatched,
)
from linkgauge.workers.kernels.content import sums_exactly
from linkgauge.workers.protocol.ops import Device, Network, Transfer

LetterU = Literal["unpinned", "uncached"]

_MAX_MATCHES = 100_000
_STORAGE = "storage is not supported. The nearest is a DMA copy from host memory, as in C0->D0->G0"
_BATCHED = "batched DMA is not supported. Write a D transfer for each destination"


class TransferItem(StoredModel):
    """An item is one transfer, with any settings that differ from those of its test."""

    transfer: Annotated[TransferName, from_text(notation.parse_transfer), fields.AS_TEXT]
    size: fields.Size | None = None
    blocks: fields.BlocksOrBest | None = None
    threads: fields.Threads | None = None
    queue_pairs: fields.QueuePairs | None = None


class Match(NamedTuple):
    """A match is one of the transfers that an item stands for."""

    position: int
    """This is the item's place in the test's list."""
    op: Transfer
    skip_reason: str | None = None
    nics: tuple[NumberedNic, ...] = ()
    """A NIC executor has its own NIC, and then that of the other end."""


def _as_items(value: Any) -> Any:
    if value == []:
        raise ValueError("the list is empty")
    return [
        item if isinstance(item, dict) else {"transfer": item} for item in fields.as_list(value)
    ]


class Transfers(Pattern):
    """The transfers that the test lists run together."""

    not_settings = "transfers letter_u logical_nodes rdma_devices rdma_port"
    may_stage = False

    engine: Engine
    transfers: Annotated[tuple[TransferItem, ...], BeforeValidator(_as_items), ListValued]
    letter_u: LetterU | None = None
    logical_nodes: bool = False
    rdma_devices: Annotated[str, from_text(check_filter)] | None = None
    rdma_port: Annotated[int, between(1, 255)] | None = None

    def blocks_asked(self) -> list[object]:
        return [self.engine.blocks, *(item.blocks for item in self.transfers)]

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        matches = list(self.matches(cluster))
        reasons = {n: match.skip_reason for n, match in enumerate(matches) if match.skip_reason}
        yield Step([match.op for match in matches], skip_reasons=reasons)

    def matches(self, cluster: Cluster) -> Iterator[Match]:
        """Yield what each item stands for, in the order of the step's ops."""
        numbers = NicNumbers(cluster, self.rdma_devices, self.rdma_port)
        for position, item in enumerate(self.transfers):
            name, path = item.transfer, ("transfers", position, "transfer")
            try:
                found = list(islice(self._matches(position, cluster, numbers), _MAX_MATCHES + 1))
                _check_count(len(found))
            except Unmatched as missing:
                raise ClusterMismatch(path, f'"{name}" needs {missing}.') from None
            is_sum = len(name.sources) > 1 and name.destinations
            if is_sum and (found[0].op.size_bytes % 4 or self.engine.offset % 4):
                cause = "sums 4-byte floats, so its size and offset must divide by 4"
                raise ClusterMismatch(path, f'"{name}" {cause}.')
            if is_sum and not sums_exactly(bytes.fromhex(self.engine.fill or "")):
                cause = "sums float32 values, and this fill has some that devices add differently"
                remedy = "Use one such as 0000803f, which is 1"
                raise ClusterMismatch(("fill",), f'"{name}" {cause}. {remedy}.')
            yield from found

    def _matches(self, position: int, cluster: Cluster, numbers: NicNumbers) -> Iterator[Match]:
        # A name without a rank takes the first rank that is named, or else each rank in turn.
        name = (item := self.transfers[position]).transfer
        reason = _skip_reason(name)
        names = (name.executor, *name.ends)
        leader = next((n for n, each in enumerate(names) if each.ranks is not None), 0)
        count = 0
        for home in _ranks(names[leader], cluster):
            choices = [
                [
                    end
                    for rank in ([home] if n == leader or not each.ranks else _ranks(each, cluster))
                    for end in self._ends(each, rank, cluster, is_executor=n == 0)
                ]
                for n, each in enumerate(names)
            ]
            _check_count(count := count + math.prod(map(len, choices)))
            for (device, _), *ends in product(*choices):
                op = self._transfer(item, device, ends)
                if name.executor.letter in NIC_EXECUTORS and not reason:
                    yield from self._over_nics(Match(position, op), device.rank, cluster, numbers)
                else:
                    yield Match(position, op, reason and f'"{name}": {reason}')

    def _transfer(self, item: TransferItem, device: Device, ends: Sequence[End]) -> Transfer:
        letter, sources = item.transfer.executor.letter, len(item.transfer.sources)
        if letter not in EXECUTORS:
            device = ends[0][0]
        is_storage_on_gpu = letter == "F" and device.is_gpu  # It is skipped, and only needs a row.
        op = self.engine.build(
            ends[:sources],
            EXECUTORS.get(letter, "dma" if is_storage_on_gpu else "cpu"),
            device,
            ends[sources:],
            size_bytes=item.size,
            blocks=item.blocks,
            threads=item.threads,
        )
        if letter != "T":
            return op
        kernel = replace(op.tuning.kernel, method="bulk")
        if "G" in self._letters and (kernel.unroll or kernel.wave_order):
            # These are meant for the other kernels, with which it then cannot share a launch.
            kernel = replace(kernel, unroll=None, wave_order=None, single_stream=False)
        return replace(op, tuning=replace(op.tuning, kernel=kernel))

    def _over_nics(
        self, match: Match, rank: int, cluster: Cluster, numbers: NicNumbers
    ) -> Iterator[Match]:
        """The source's rank writes, and the destination's reads. Within a rank it is a write."""
        item, op = self.transfers[match.position], match.op
        if rank not in (op.src.rank, op.dst.rank):
            raise Unmatched(f"its source or its destination on rank {rank}, where its NIC is")
        writes = rank == op.src.rank
        own, far = (op.src, op.dst) if writes else (op.dst, op.src)
        verbs = replace(op.network.verbs, verb="write" if writes else "read")
        verbs = replace(verbs, queue_pairs=item.queue_pairs or verbs.queue_pairs)
        op = replace(op, device=own, network=Network("rdma", verbs=verbs))
        absences = (numbers.absence(cluster.ranks[end.rank]) for end in (own, far))
        if absence := next(filter(None, absences), None):
            yield Match(match.position, op, f'"{item.transfer}" needs RDMA, but {absence}')
            return
        for nics in numbers.pairs(item.transfer.executor, own, far):
            src, dst = (port_of(each.nic) for each in (nics if writes else nics[::-1]))
            network = Network("rdma", verbs=replace(verbs, ports=(src, dst)))
            yield Match(match.position, replace(op, network=network), nics=nics)

    def _ends(self, name: Name, rank: Rank, cluster: Cluster, is_executor: bool) -> Iterator[End]:
        letter = name.letter
        if letter == "S" or (is_executor and letter not in EXECUTORS):
            yield rank.home, "plain"
            return
        if is_executor:
            letter = "C" if letter == "C" else "G"
        elif letter == "U" and self._meaning_of_u == "unpinned":
            letter = "H"
        where, kind = MEMORY_OF_LETTER["G" if letter == "P" else letter]
        present = range(len(rank.gpus)) if where == "G" else list(rank.numa_nodes)
        for index in (present or [0]) if name.indices == "*" else name.indices:
            if where == "C" and self.logical_nodes and name.indices != "*":
                if index >= len(present):
                    raise Unmatched(f"NUMA node {index}, but {rank.host} has only {len(present)}")
                index = present[index]
            device = Device(rank.index, where, index)
            if missing := cluster.absence(device):
                raise Unmatched(missing)
            yield cluster.host_memory_near(device) if letter == "P" else device, kind

    @cached_property
    def _letters(self) -> set[str]:
        return {item.transfer.executor.letter for item in self.transfers}

    @cached_property
    def _meaning_of_u(self) -> LetterU:
        is_later = any(item.transfer.has_later_syntax for item in self.transfers)
        return self.letter_u or ("uncached" if is_later else "unpinned")


def _check_count(matches: int) -> None:
    if matches > _MAX_MATCHES:
        raise Unmatched(f"narrower wildcards: it matches over {_MAX_MATCHES:,} transfers")


def _ranks(name: Name, cluster: Cluster) -> Sequence[Rank]:
    if name.ranks is None or name.ranks == "*":
        return cluster.ranks
    if (last := max(name.ranks)) >= len(cluster.ranks):
        raise Unmatched(cluster.absence(Device(last, "C", 0)))
    return [cluster.ranks[index] for index in name.ranks]


def _skip_reason(name: TransferName) -> str | None:
    executor = name.executor
    if executor.letter == "F" or any(end.letter == "S" for end in name.ends):
        return _STORAGE
    if executor.letter == "B":
        return _BATCHED
    if executor.part is None or executor.letter in NIC_EXECUTORS:
        return None
    whole = executor.text.partition(".")[0]
    if executor.letter == "D":
        return f"a DMA engine cannot be chosen. Write {whole}, and the driver picks one"
    if executor.letter == "C":
        return f"a NUMA node has no parts to choose from. Write {whole}"
    return f"an XCC cannot be chosen. Write {whole}, with cu_mask to confine it to some CUs"
