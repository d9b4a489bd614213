"""Run `linkgauge tb` with simulated GPUs under the real driver."""

import re
from contextlib import nullcontext
from dataclasses import dataclass, replace

from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.transferbench import session
from linkgauge.orchestrator.transferbench.printer import Output
from linkgauge.workers.protocol.inventory import NumaNode, PcieLink
from tests.support.clusters import inventory, linked_gpus
from tests.support.commands import GIB, MIB
from tests.support.simulated import SimulatedDispatcher
from tests.support.wired import port, wired, with_verbs

TWO_NODES = [NumaNode(index, (index,), 64 * GIB, 64 * GIB, MIB) for index in (0, 8)]


@dataclass
class TbOutput:
    code: int
    lines: list
    complaints: list
    tasks: list

    @property
    def ops(self):
        return [routed.op for task in self.tasks for routed in task.ops]

    @property
    def cells(self):
        """Split each line at its borders and at runs of spaces, and leave out the rules."""
        rows = (re.split(r"\s*[│|]\s*|\s{2,}", line.strip(" │|")) for line in self.lines)
        return [list(filter(None, row)) for row in rows if re.search(r"\w", "".join(row))]

    @property
    def tests(self):
        return [" ".join(str(r.op).replace("R0", "") for r in task.ops) for task in self.tasks]


def tb(
    command,
    gpus=2,
    nodes=None,
    rate=lambda op: 10,
    simulation=None,
    keep=None,
    letter_u=None,
    as_version="1.52",
    hosts=None,
    **variables,
):
    """Run `tb` on a simulated machine. The `lines` that it returns start after the title."""
    machine = inventory(gpus=linked_gpus(gpus) if isinstance(gpus, int) else gpus, nodes=nodes)
    written, complaints, tasks = [], [], []

    def dispatcher():
        options = {"tasks": tasks, **(simulation or {})}
        return nullcontext(
            SimulatedDispatcher(hosts or [machine], lambda op, _: rate(op), **options)
        )

    environ = {"HIDE_ENV": "1"} | {name: str(value) for name, value in variables.items()}
    output = Output(written.append, complaints.append)
    words = command.split() if isinstance(command, str) else command
    code = session.run(
        words,
        environ,
        dispatcher,
        output,
        Interrupt(),
        None,
        keep,
        letter_u,
        as_version,
    )
    lines = re.sub(r"\ATransferBench v1.\d\d.*\n=+\n", "", "".join(written)).splitlines()
    return TbOutput(code, lines, complaints, tasks)


def amd(count, hops=lambda a, b: 1):
    return [
        replace(
            each,
            architecture="gfx942",
            model="AMD Instinct MI300X",
            xgmi_hops=tuple((f"GPU-{b}", hops(a, b)) for b in range(count) if b != a),
        )
        for a, each in enumerate(linked_gpus(count))
    ]


def rdma_hosts(count=2, gpus=2, nics=2, **changes):
    """GPU n and mlx5_n share a PCIe switch, on the NUMA node 8 * (n % 2).

    `node2_mlx5_1={...}` changes the facts of that NIC, and None takes it out.
    """

    def place(number):
        return {
            "pcie_chain": (PcieLink(f"switch{number}", 32, 16, 16),),
            "numa_node": number % 2 * 8,
        }

    def nics_of(host):
        facts = (changes.get(f"node{host}_mlx5_{n}", {}) for n in range(nics))
        return [
            port(n, rdma_port=1, **place(n) | own) for n, own in enumerate(facts) if own is not None
        ]

    own = [replace(gpu, **place(n)) for n, gpu in enumerate(linked_gpus(gpus))]
    return wired(nics_of, count, with_verbs(lambda name: inventory(name, own, nodes=TWO_NODES)))
