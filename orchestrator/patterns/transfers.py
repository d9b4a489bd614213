"""`transfers`: a list that is written out, and runs together."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from linkgauge.orchestrator.cluster import Cluster
from linkgauge.orchestrator.patterns.base import Misfit, Step, Traffic
from linkgauge.orchestrator.patterns.notation import TransferName, absence, parse_transfer
from linkgauge.orchestrator.plan import fields
from linkgauge.orchestrator.plan.fields import ListValued, Model, from_text
from linkgauge.workers.ops import Transfer


class Item(Model):
    """One transfer, with any settings that differ from its test's."""

    transfer: Annotated[
        TransferName, from_text(parse_transfer), PlainSerializer(str, return_type=str)
    ]
    size: fields.Size | None = None
    blocks: fields.Blocks | None = None
    threads: fields.Threads | None = None


def _as_items(value: Any) -> Any:
    if value == []:
        raise ValueError("the list is empty")
    return [
        item if isinstance(item, dict) else {"transfer": item} for item in fields.as_list(value)
    ]


class Transfers(Traffic):
    transfers: Annotated[tuple[Item, ...], BeforeValidator(_as_items), ListValued]
    blocks: fields.Blocks | None = None
    threads: fields.Threads = 1

    def steps(self, cluster: Cluster) -> Iterator[Step]:
        yield self.step(
            self._transfer(position, rank, cluster)
            for position, item in enumerate(self.transfers)
            for rank in item.transfer.ranks(cluster)
        )

    def _transfer(self, position: int, rank: int, cluster: Cluster) -> Transfer:
        item = self.transfers[position]
        name, path = item.transfer, ("transfers", position, "transfer")
        transfer = Transfer(
            sources=tuple(source.on(rank) for source in name.sources),
            executor=name.executor,
            device=name.device.on(rank),
            destinations=tuple(destination.on(rank) for destination in name.destinations),
            size_bytes=item.size or self.size_bytes,
            blocks=(item.blocks or self.blocks) if name.executor == "kernel" else None,
            threads=item.threads or self.threads,
            network=self.network,
        )
        for device in transfer.devices:
            if missing := absence(device, cluster):
                raise Misfit(path, f'"{name}" needs {missing}.')
        if len(name.sources) > 1 and name.destinations and transfer.size_bytes % 4:
            raise Misfit(path, f'"{name}" sums 4-byte floats, so its size must divide by 4.')
        return transfer
