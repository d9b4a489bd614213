"""An op is held to its NICs' counters, which also tell which NICs a library has used."""

import threading
from types import SimpleNamespace

import psutil
import pytest

from linkgauge.workers.backends import Backends
from linkgauge.workers.host import rdma
from linkgauge.workers.process.execution import Execution
from linkgauge.workers.protocol.messages import Go
from linkgauge.workers.protocol.ops import Device, Network, Transfer
from linkgauge.workers.protocol.tasks import RoutedOp, Schedule, Task
from linkgauge.workers.transports import binding, sockets, traffic
from linkgauge.workers.transports.base import TaskContext

MEMORY = Device(0, "C", 0)


@pytest.fixture
def context():
    return TaskContext(Backends(0, ()), b"secret", threading.Event(), {})


@pytest.fixture
def counted(monkeypatch):
    """The host has two more NICs, which count what the test says. Their bytes take loopback."""
    real, counts = psutil.net_io_counters, {"eth1": 0, "eth2": 0}

    def counters(**options):
        own = {nic: SimpleNamespace(bytes_sent=n, bytes_recv=n) for nic, n in counts.items()}
        return {"lo": real(**options)["lo"], **own}

    monkeypatch.setattr(psutil, "net_io_counters", counters)
    monkeypatch.setattr(binding, "addresses", lambda: {"eth1": "127.0.0.2", "eth2": "127.0.0.3"})
    for module in (binding, sockets):
        monkeypatch.setattr(module, "bind_to_device", lambda *_: True)
    monkeypatch.setattr(traffic, "_COUNTER_LAG_S", 0.0)
    return counts


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({"eth1": 300_000, "eth2": 300_000}, None),
        ({"eth1": 299_999, "eth2": 300_000}, "eth1 sent 299,999 of the op's 300,000 bytes"),
        ({"eth1": 300_000, "eth2": 60}, "eth2 received 60 of the op's 300,000 bytes, and lo or"),
    ],
)
def test_an_op_fails_unless_both_nics_counted_its_payload(context, counted, counts, cause):
    network = Network("tcp", streams=2, nics=("eth1", "eth2"))
    op = Transfer((MEMORY,), "cpu", MEMORY, (MEMORY,), 100_000, network=network)
    execution = Execution(Task((RoutedOp(0, op, "tcp", 1),), Schedule(1, 2)), context)
    execution.warm_up({0: execution.offers()})
    execution.go(Go(0, (0, 0)))
    counted.update(counts)
    failures = execution.verify().failures
    execution.release()
    assert [(own.code, own.cause.startswith(cause)) for own in failures.values()] == (
        [("wrong_nic", True)] if cause else []
    )


@pytest.mark.parametrize(
    ("interfaces", "words", "expected"),
    [
        ({"eth1": 1050, "eth2": 30}, (0, 0), ("eth1",)),
        ({}, (0, 255), ("mlx5_1",)),
        ({}, (128, 128), ("mlx5_0", "mlx5_1")),
        ({"eth1": 1050}, (270, 0), ("eth1",)),  # IP over InfiniBand
        ({"eth1": 1050, "eth2": 1050}, (0, 0), ()),  # another op ran beside it
        ({"eth1": 900}, (0, 0), ()),
    ],
)
def test_a_librarys_nics_are_those_whose_counts_add_up_to_the_payload(
    context, counted, monkeypatch, tmp_path, interfaces, words, expected
):
    """An RDMA port counts in words of 4 bytes."""
    ports = [tmp_path / f"sys/class/infiniband/mlx5_{n}/ports/1/counters" for n in range(2)]
    for folder in ports:
        folder.mkdir(parents=True)
        (folder / "port_xmit_data").write_text("7000\n")
    monkeypatch.setattr(traffic, "_rdma_ports", lambda: rdma.ports(tmp_path))
    meter = traffic.HostMeter(context)
    counted.update(interfaces)
    for folder, count in zip(ports, words, strict=True):
        (folder / "port_xmit_data").write_text(f"{7000 + count}\n")
    assert meter.carriers("sent", 1000) == expected
    assert meter.carriers("received", 5000) == ()
