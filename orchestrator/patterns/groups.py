"""Patterns share these groups of keys: what each op moves, between which devices, and how."""

import re
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator

from linkgauge.orchestrator.model.cluster import Cluster, Memory, Scope
from linkgauge.orchestrator.model.grouping import grouped
from linkgauge.orchestrator.model.nic_choice import NicChoice
from linkgauge.orchestrator.model.units import SIZE_UNITS, parse_count, parse_size
from linkgauge.orchestrator.patterns import fields
from linkgauge.orchestrator.patterns.base import ClusterMismatch
from linkgauge.orchestrator.patterns.fields import between, from_text
from linkgauge.orchestrator.patterns.keys import KeyGroup
from linkgauge.orchestrator.patterns.notation import DeviceName, parse_device
from linkgauge.workers.protocol import tuning
from linkgauge.workers.protocol.ops import (
    Device,
    Executor,
    Mode,
    Network,
    Transfer,
    Transport,
    Verbs,
)
from linkgauge.workers.protocol.tuning import MAX_FILL_BYTES, KernelTuning, MemoryKind, Tuning

End = tuple[Device, MemoryKind]
_Device = Annotated[DeviceName, from_text(parse_device), fields.AS_TEXT]
_MAX_CUS = 1024
_MTUS = (256, 512, 1024, 2048, 4096)
Nics = Annotated[NicChoice, from_text(NicChoice.parse), fields.AS_TEXT]


def _interface(text: str) -> str:
    return text and NicChoice.parse(text).text


def _mtu(text: str) -> int:
    if (size_bytes := parse_size(text)) not in _MTUS:
        raise ValueError(f"{text} is not an MTU of RDMA. Choose from {', '.join(map(str, _MTUS))}")
    return size_bytes


class Connections(KeyGroup):
    """These keys set up the reliable connections of the `rdma` path."""

    not_settings = "queue_pairs service_level traffic_class"

    queue_pairs: fields.QueuePairs | None = None
    gid_index: Annotated[int, between(0, 255)] | None = None
    mtu: Annotated[int, from_text(_mtu, units=SIZE_UNITS)] | None = None
    service_level: Annotated[int, between(0, 15)] | None = None
    traffic_class: Annotated[int, between(0, 255)] | None = None

    @property
    def verbs(self) -> Verbs:
        return Verbs(**{k: value for k, value in self.key_values().items() if value is not None})


class Payload(KeyGroup):
    """These keys say how many bytes each op moves, and over which network."""

    not_settings = "size transport interface"

    size: fields.SizeOrAuto = 256 << 20
    transport: Transport | None = None
    interface: Annotated[str, from_text(_interface)] | None = None
    streams: Annotated[int, between(1, 256)] = 1
    connections: Connections = field(default_factory=Connections)

    @cached_property
    def network(self) -> Network:
        return Network(self.transport, self.interface, self.streams, verbs=self.connections.verbs)

    @property
    def size_bytes(self) -> int:
        assert self.size != "auto", "the planner resolves parameters before it asks for steps"
        return self.size


class DeviceChoice(KeyGroup):
    """These keys choose the devices that a pattern ranges over."""

    not_settings = "scope memory devices"

    scope: Scope | None = None
    memory: Memory | None = None
    devices: Annotated[tuple[_Device, ...], BeforeValidator(fields.as_list), fields.ListValued] = ()

    def on_host_if(self, condition: bool) -> "DeviceChoice":
        """Choose host memory if the condition holds and the plan has not set `memory`."""
        return replace(self, memory="host") if condition and not self.memory else self

    def groups(self, cluster: Cluster, scope: Scope | None = None) -> list[list[Device]]:
        """Return the sets of devices to range over, which are all measured at once."""
        scope = scope or self.scope
        if not self.devices:
            if self.memory == "gpu" and not cluster.has_gpus:
                raise ClusterMismatch.of_key("memory", "gpu needs a GPU, and the run has none.")
            return cluster.groups(scope, self.memory)
        found: dict[Device, None] = {}
        for rank in cluster.ranks:
            for position, name in enumerate(self.devices):
                if missing := cluster.absence(name.on(rank.index)):
                    raise ClusterMismatch(("devices", position), f'"{name}" needs {missing}.')
                found[name.on(rank.index)] = None
        by_host = grouped(found, cluster.host)
        has_one_per_host = all(len(devices) == 1 for devices in by_host.values())
        if scope == "cluster" or (scope is None and has_one_per_host):
            return [list(found)]
        return list(by_host.values())


def _block_size(text: str) -> int:
    if (threads := parse_count(text)) % 32 or not 32 <= threads <= 1024:
        raise ValueError(f"{text} is not a multiple of 32 between 32 and 1,024")
    return threads


def _fill(text: str) -> str:
    digits = "".join(text.lower().removeprefix("0x").split())
    if not re.fullmatch(rf"(?:[0-9a-f]{{2}}){{1,{MAX_FILL_BYTES}}}", digits):
        raise ValueError(f'"{text}" is not 1 to {MAX_FILL_BYTES} bytes in hex, such as deadbeef')
    return digits


def cu_numbers(text: str) -> tuple[int, ...]:
    numbers: set[int] = set()
    for item in text.split(","):
        span = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", item.strip(), re.ASCII)
        ends = sorted(map(int, filter(None, span.groups()))) if span else [_MAX_CUS]
        if ends[-1] >= _MAX_CUS:
            raise ValueError(f'"{text}" is not a list of CUs, such as "0-15,32"')
        numbers.update(range(ends[0], ends[-1] + 1))
    return tuple(sorted(numbers))


def _cu_mask(text: str) -> str:
    cu_numbers(text)
    return text


def _memory_kind(letter: str, word_for_plain: str) -> object:
    kinds = {word_for_plain: "plain"}
    kinds |= {kind: kind for where, kind in tuning.LETTERS if where == letter}
    return from_text(lambda text: kinds[fields.word(text, kinds)], kinds)


class MemoryKinds(KeyGroup):
    """These keys choose the kind of memory for the buffers on GPUs and on hosts."""

    not_settings = "gpu_memory host_memory"

    gpu_memory: Annotated[MemoryKind, _memory_kind("G", "device")] = "plain"
    host_memory: Annotated[MemoryKind, _memory_kind("C", "pinned")] = "plain"

    def end(self, device: Device) -> End:
        return device, self.gpu_memory if device.is_gpu else self.host_memory


class Engine(KeyGroup):
    """These keys say how an executor moves the payload."""

    not_settings = "blocks min_blocks max_blocks threads rate"

    payload: Payload
    blocks: fields.BlocksOrBest | None = None
    min_blocks: fields.Blocks = 1
    max_blocks: Annotated[fields.Blocks | None, fields.NOT_BELOW_MIN] = None
    threads: fields.Threads = 1
    block_size: Annotated[int, from_text(_block_size)] | None = None
    unroll: Annotated[int, between(1, 32)] | None = None
    wave_order: tuning.WaveOrder | None = None
    method: tuning.Method | None = None
    partition: tuning.Partition = "interleaved"
    shared_memory: fields.SizeOrZero = 0
    cu_mask: Annotated[str, from_text(_cu_mask)] | None = None
    single_stream: bool = False
    block_order: tuning.BlockOrder = "sequential"
    offset: fields.SizeOrZero = 0
    fill: Annotated[str, from_text(_fill)] | None = None
    sub_iterations: Annotated[int, between(1, 65_535)] = 1
    rate: fields.ByteRate | None = None

    @cached_property
    def _tuning(self) -> Tuning:
        fill = bytes.fromhex(self.fill or "")
        return Tuning(self.offset, fill, self.sub_iterations, rate=self.rate)

    @cached_property
    def _kernel_tuning(self) -> Tuning:
        kernel = KernelTuning(
            self.block_size,
            self.unroll,
            self.wave_order,
            self.method,
            self.partition,
            self.shared_memory,
            cu_numbers(self.cu_mask) if self.cu_mask else (),
            self.single_stream,
            self.block_order,
            fills_sm=self.rate is not None,
        )
        return replace(self._tuning, kernel=kernel)

    def build(
        self,
        sources: Sequence[End],
        executor: Executor,
        device: Device,
        destinations: Sequence[End],
        *,
        size_bytes: int | None = None,
        blocks: int | Literal["best"] | None = None,
        threads: int | None = None,
    ) -> Transfer:
        """Build a transfer with the test's settings, except where an argument replaces one."""
        tuned = self._kernel_tuning if executor == "kernel" else self._tuning
        blocks = (blocks or self.blocks) if executor == "kernel" else None
        if blocks == "best":
            search = (self.min_blocks, self.max_blocks)
            blocks, tuned = None, replace(tuned, kernel=replace(tuned.kernel, search=search))
        kinds = tuple(kind for _, kind in (*sources, *destinations))
        return Transfer(
            sources=tuple(end for end, _ in sources),
            executor=executor,
            device=device,
            destinations=tuple(end for end, _ in destinations),
            size_bytes=size_bytes or self.payload.size_bytes,
            blocks=blocks,
            threads=threads or self.threads,
            network=self.payload.network,
            memories=() if all(kind == "plain" for kind in kinds) else kinds,
            tuning=tuned,
        )


class Pairwise(KeyGroup):
    """A pattern of transfers between pairs of devices takes these keys."""

    not_settings = "executor executed_by"

    engine: Engine
    choice: DeviceChoice
    executor: Executor | None = None
    executed_by: Literal["source", "destination"] | None = None
    memories: MemoryKinds

    @property
    def payload(self) -> Payload:
        return self.engine.payload

    def groups(self, cluster: Cluster) -> list[list[Device]]:
        """Return the sets of devices to range over, which are all measured at once."""
        return self.choice.on_host_if(self.payload.transport == "tcp").groups(cluster)

    def transfer(
        self, src: Device, dst: Device, mode: Mode = "copy", blocks: int | None = None
    ) -> Transfer:
        """By default the source pushes, unless it is a read or only the destination is a GPU."""
        if mode != "copy":
            pulls = mode == "read"
        elif self.executed_by:
            pulls = self.executed_by == "destination"
        else:
            pulls = dst.is_gpu and not src.is_gpu
        device = dst if pulls else src
        return self.engine.build(
            () if mode == "write" else (self.memories.end(src),),
            self.executor or ("kernel" if device.is_gpu else "cpu"),
            device,
            () if mode == "read" else (self.memories.end(dst),),
            blocks=blocks,
        )
