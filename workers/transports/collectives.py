"""Lays out and fills a participant's buffers in a collective, and checks what they hold after."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from linkgauge.workers.backends.base import Buffer
from linkgauge.workers.kernels.content import ENTRY_BYTES, Content
from linkgauge.workers.kernels.operands import operand_table, result_table
from linkgauge.workers.protocol.collectives import (
    PAIRWISE,
    REDUCING,
    TYPE_BYTES,
    call_count,
    uneven_count,
)
from linkgauge.workers.protocol.ops import Collective
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports.base import Part, TaskContext, wrong_data


class _Share(NamedTuple):
    peer: int
    """The share goes to the participant at this position, or comes from it."""
    memory: Buffer


class CollectivePart(Part):
    """A transport adds the calls to this. All shares differ, so that a misplaced one shows.

    A reduction in place `overwrites_input`. It is checked after one more iteration, which the
    lane's runner makes with `warm_up(1)`, so a transport needs no call of its own for that.
    """

    def __init__(self, routed: RoutedOp, context: TaskContext) -> None:
        op, team = routed.op, routed.team
        assert isinstance(op, Collective)
        assert team is not None
        self._op, self._context, self._team = op, context, team
        self._seed, self._position = routed.seed, team.src_position
        self.overwrites_input = op.variant.in_place and op.kind in REDUCING
        self.count = call_count(op.kind, op.size_bytes, op.participants, op.variant.dtype)
        """NCCL's call takes so many elements. In an `all_to_all_v` it is the largest share."""
        self.sent, self.received = self._lay_out()
        """Each is None if this participant has none. In place, one is a part of the other."""
        self._outgoing = self._split(self.sent, is_sent=True)
        self._incoming = self._split(self.received, is_sent=False)
        self.sends: list[tuple[int, Buffer]] = [*self._outgoing] if op.kind in PAIRWISE else []
        """A `PAIRWISE` kind sends these shares, each to a position. None of them is empty."""
        self.receives: list[tuple[int, Buffer]] = [*self._incoming] if op.kind in PAIRWISE else []
        for memory in self._apart_from_input():
            context.poisoned(memory, self._result(0))
        self.restore_input()

    def allocate(self, size_bytes: int) -> Buffer:
        """Allocate each of `Collective.buffers`. The constructor calls this, once `_op` is set."""
        return self._context.allocate(self._op.device, size_bytes)

    def offset_in_place(self, share_bytes: int) -> int:
        """Return where the smaller of the two buffers starts within the larger."""
        return self._position * share_bytes

    def restore_input(self) -> None:
        for peer, memory in self._outgoing:
            memory.fill(self._input(peer))

    def verify(self) -> str | None:
        for peer, memory in self._incoming:
            if (offset := memory.first_mismatch(self._result(peer))) is not None:
                assert self.received
                offset += memory.address - self.received.address
                return wrong_data(self._op.device, offset, self.received.size_bytes)
        return None

    def _lay_out(self) -> tuple[Buffer | None, Buffer | None]:
        sizes = self._op.sizes
        if not self._op.variant.in_place:
            sent, received = (self.allocate(size) if size else None for size in sizes)
            return sent, received
        whole = self.allocate(max(sizes))

        def part(size_bytes: int) -> Buffer:
            is_whole = size_bytes == whole.size_bytes
            return whole if is_whole else whole.view(self.offset_in_place(size_bytes), size_bytes)

        sent, received = (part(size) if size else None for size in sizes)
        return sent, received

    def _split(self, buffer: Buffer | None, is_sent: bool) -> list[_Share]:
        """Cut a buffer into its shares, which follow each other from its start."""
        if buffer is None:
            return []
        shares, offset = [], 0
        for peer, count in self._counts(is_sent):
            if size_bytes := count * TYPE_BYTES[self._op.variant.dtype]:
                shares.append(_Share(peer, buffer.view(offset, size_bytes)))
                offset += size_bytes
        return shares

    def _counts(self, is_sent: bool) -> list[tuple[int, int]]:
        """List each share's peer and elements. A share without a single peer has position 0."""
        own, everyone = self._position, range(self._op.participants)
        match self._op.kind, is_sent:
            case "all_to_all_v", True:
                return [(peer, uneven_count(self.count, own, peer)) for peer in everyone]
            case "all_to_all_v", False:
                return [(peer, uneven_count(self.count, peer, own)) for peer in everyone]
            case "sendrecv", _:
                return [((own + (1 if is_sent else -1)) % len(everyone), self.count)]
            case (
                ("all_to_all", _)
                | ("reduce_scatter" | "scatter", True)
                | ("all_gather" | "gather", False)
            ):
                return [(peer, self.count) for peer in everyone]
        return [(0, self.count)]

    def _apart_from_input(self) -> Iterator[Buffer]:
        """Yield the parts of the receive buffer that the send buffer does not overlap."""
        sent, received = self.sent, self.received
        if received and not (sent and self._op.variant.in_place):
            yield received
        elif received and sent and sent.size_bytes < received.size_bytes:
            start = sent.address - received.address
            for begin, end in ((0, start), (start + sent.size_bytes, received.size_bytes)):
                if begin < end:
                    yield received.view(begin, end - begin)

    def _input(self, receiver: int) -> Content:
        if self._op.kind not in REDUCING:
            return self._message(self._position, receiver)
        # The turns go on from one share to the next.
        share_bytes = self.count * TYPE_BYTES[self._op.variant.dtype]
        before, period = receiver * -(-share_bytes // ENTRY_BYTES), self._op.participants
        turn = ((self._position - before) % period, period)
        return replace(self._message(0, receiver), table=self._tables[0], turn=turn)

    def _result(self, sender: int) -> Content:
        kind = self._op.kind
        receiver = self._position if kind in PAIRWISE or kind == "reduce_scatter" else 0
        message = self._message(sender, receiver)
        return replace(message, table=self._tables[1]) if kind in REDUCING else message

    def _message(self, sender: int, receiver: int) -> Content:
        return Content.of(self._seed + sender * self._op.participants + receiver, 1)

    @cached_property
    def _tables(self) -> tuple[bytes, bytes]:
        reduction = (self._op.variant.dtype, self._op.variant.reduce, self._op.participants)
        return operand_table(*reduction, self._position), result_table(*reduction)
