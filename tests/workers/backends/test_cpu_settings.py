"""The transfer engine's settings have their effect on CPUs."""

from contextlib import ExitStack

import numpy as np
import pytest

from linkgauge.workers.backends.cpu.backend import CpuBackend
from linkgauge.workers.host import numa
from linkgauge.workers.host.topology import allowed_cpus
from linkgauge.workers.kernels.content import Content
from linkgauge.workers.process.worker import Worker
from linkgauge.workers.protocol import messages as m
from linkgauge.workers.protocol.inventory import NumaNode
from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Device, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule, Task
from linkgauge.workers.protocol.tuning import Tuning
from tests.support.commands import GIB, MIB

C0 = Device(0, "C", 0)
NODES = [NumaNode(index, (index,), 64 * GIB, 64 * GIB, MIB) for index in (1, 3)]


def test_pages_on_another_node_are_refused():
    here = CpuBackend(NumaNode(0, allowed_cpus(), GIB, GIB, 0), allowed_cpus(), True)
    buffer = here.allocate(MIB)
    if numa.share_elsewhere(buffer.address, MIB, 0) is None:
        pytest.skip("move_pages is not permitted here")
    absent = CpuBackend(NumaNode(63, allowed_cpus(), GIB, GIB, 0), allowed_cpus(), True)
    with pytest.raises(WorkError, match="100% of a buffer's pages are not on NUMA node 63"):
        absent.allocate(MIB)


@pytest.mark.parametrize("fill", [b"\xff", b"\0", b"\x01\x02\x03", bytes(range(63))])
def test_a_fill_repeats_and_never_looks_like_the_poison(fill):
    content, size = Content.of(1, 1, fill), MIB + 1
    buffer = CpuBackend(NODES[0], (), False).allocate(size)
    buffer.fill(content)
    assert buffer.data.tobytes() == (fill * (size // len(fill) + 1))[:size]
    buffer.poison(content.poison_byte)
    assert buffer.first_mismatch(content) == 0


def test_a_sum_of_fills_is_their_float_sum():
    one = np.float32(1).tobytes()
    ((_, piece),) = Content.of(1, 3, one).rows(8)
    assert piece.view(np.float32).tolist() == [3, 3]


def test_sub_iterations_repeat_the_work():
    backend = CpuBackend(NODES[0], (), False)
    op = Transfer((C0,), "cpu", C0, (C0,), 8, tuning=Tuning(sub_iterations=3))
    data = backend.allocate(16)
    data.data[:] = np.arange(16)
    # Each pass shifts the data down by a byte.
    work = backend.transfer(op, [data.view(1, 8)], [data.view(0, 8)], Content(()), ExitStack())
    work.lane.calls[0]()
    assert data.data[:4].tolist() == [3, 4, 5, 6]


def test_each_iteration_has_to_write_its_destination_again():
    worker, once = Worker(), Schedule(0, 1, verify_each=True)
    worker.handle(m.Setup(0, (), False, b""))
    ops = [Transfer((C0,), "cpu", C0, ends, 4096) for ends in ((C0,), ())]
    routed = tuple(RoutedOp(index, op, "local", 1) for index, op in enumerate(ops))
    worker.handle(m.Prepare(Task(routed, Schedule(1, 5, verify_each=True))))
    worker.handle(m.WarmUp({}))
    assert worker.handle(m.Reschedule(once, verify=True)).faults == {}
    assert worker.handle(m.Reschedule(once, verify=True)).faults.keys() == {0, 1}
    assert len(worker.handle(m.Go(0, (1, 1))).by_op[0].seconds) == 1
    assert worker.handle(m.Verify(release=True)).faults == {}
