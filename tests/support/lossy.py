"""These simulated hosts have NICs that die or lose packets, and queues that overflow."""

import random

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results
from linkgauge.workers.protocol import messages as m
from tests.support.clusters import inventory, with_nics
from tests.support.simulated import SimulatedDispatcher, drive

_SEGMENT_BYTES = 1448
_NO_ANSWER = m.OpFailure("failed", "unreachable", "no answer")


class LossyDispatcher(SimulatedDispatcher):
    """`loses(src, dst)` is the share of packets lost between NICs such as `node2:fab1`.

    At 1 the op fails. A flow that is not paced loses `overflow` more. `failed_steps` counts the
    steps in which an op failed, each of which would cost a real run a time-out.
    """

    def __init__(self, hosts, nics, loses, overflow=0.0, corrupts=lambda src, dst: False):
        found = [with_nics(inventory(f"node{n}"), n, nics) for n in range(hosts)]
        super().__init__(found, lambda op, alone: 10.0, lambda op: corrupts(*_nics(op)))
        self._loses, self._overflow, self._random = loses, overflow, random.Random(0)
        self._has_failed = False
        self.steps = self.failed_steps = 0

    def _answer(self, agent, request):
        if not isinstance(request, m.Verify):
            return super()._answer(agent, request)
        task, flows, failures = self._tasks[rank := self._run_ranks[agent]], {}, {}
        for routed in (routed for routed in task.ops if routed.op.src.rank == rank):
            if (share := self._loses(*_nics(routed.op))) == 1:
                failures[routed.index] = _NO_ANSWER
            else:
                share += 0 if routed.op.tuning.rate else self._overflow
                sent = routed.op.size_bytes * task.schedule.iterations // _SEGMENT_BYTES
                resent = sum(self._random.random() < share for _ in range(sent if share else 0))
                flows[routed.index] = m.FlowReport(None, None, sent, resent)
        faults = super()._answer(agent, request).faults
        self._has_failed |= bool(failures)
        if not self._tasks:
            self.steps, self.failed_steps = self.steps + 1, self.failed_steps + self._has_failed
            self._has_failed = False
        return m.Verified(faults, flows, failures)


def _nics(op):
    src_nic, dst_nic = op.network.nics or ("fab0", "fab0")
    return f"node{op.src.rank}:{src_nic}", f"node{op.dst.rank}:{dst_nic}"


def survey(directory, dispatcher, keys="", **options):
    """Survey every NIC over TCP, and return the rows and the verdict."""
    test = f"{{pattern: survey, nics: all, transport: tcp, size: 1MiB, iterations: 3, {keys}}}"
    run = drive(directory, f"counters: {{groups: []}}\ntests: [{test}]", dispatcher, **options)
    return run.table("results").to_pylist(), check(Results(run))


def blamed(verdict):
    return [(finding.symptom, finding.kind, *finding.components) for finding in verdict.findings]
