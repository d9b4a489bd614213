"""Runs are played out in time here, iteration by iteration. Without NICs they are of format 1.

A fault is a function of an op, of the second at which an iteration starts and of its usual length.
It returns the length that the iteration has instead. Host n is `node{n}`, with NICs `fab{r}`.
"""

import math
import random
import statistics
from dataclasses import asdict
from typing import NamedTuple

from linkgauge.orchestrator.judge.check.in_time.findings import check_in_time
from linkgauge.orchestrator.judge.findings import Judgement
from linkgauge.orchestrator.patterns.soak import Soak
from linkgauge.orchestrator.results.query import Results
from tests.support import stored


class Op(NamedTuple):
    src: str
    dst: str
    rail: int | None = None

    @property
    def parts(self):
        """These are the names of its hosts, devices and NICs."""
        hosts = [f"node{device[1:-2]}" for device in (self.src, self.dst)]
        return {*hosts, self.src, self.dst, *(f"{host}:fab{self.rail}" for host in hosts)}

    def crosses(self, *names):
        return not names or not self.parts.isdisjoint(names)


def outages(starts_s, *names, length_s=1.0):
    """Nothing moves through these components, or by default through any, at these times."""

    def fault(op, start_s, seconds):
        for down_s in starts_s if op.crosses(*names) else ():
            if down_s < start_s + seconds and down_s + length_s > start_s:
                seconds += down_s + length_s - max(down_s, start_s)
        return seconds

    return fault


def slowdown(speed, from_s, until_s, *names):
    def fault(op, start_s, seconds):
        return seconds / speed if from_s <= start_s < until_s and op.crosses(*names) else seconds

    return fault


def delays(chance, draw, *names, seed=0):
    """Each iteration is delayed with this chance, by `draw(generator)` seconds."""
    generator = random.Random(seed)

    def fault(op, start_s, seconds):
        is_hit = op.crosses(*names) and generator.random() < chance
        return seconds + draw(generator) if is_hit else seconds

    return fault


def only(condition, fault):
    return lambda op, start_s, seconds: fault(op, start_s, seconds) if condition(op) else seconds


def time_outs(generator, again=0.1):
    """TCP waits 200 ms for a lost segment, and twice as long each time that it is lost again."""
    return 0.2 + (2 * time_outs(generator, again) if generator.random() < again else 0)


class Timeline:
    def __init__(self, hosts, *faults, nics=1, gpus=0, seed=0):
        self._hosts, self._nics, self._gpus, self._faults = hosts, nics, gpus, faults
        self._generator, self._ops = random.Random(seed), []
        self._now_s, self.steps, self._tests = 0.0, 0, {}

    def survey(self, iteration_s=0.2, pattern="survey", iterations=5, **columns):
        circle = self._hosts - 1 + self._hosts % 2
        for number in range(circle):
            pairs = [
                (n, circle if n == number else (2 * number - n) % circle) for n in range(circle)
            ]
            pairs = [(a, b) for a, b in pairs if a < b < self._hosts]
            for own in [pairs, [(b, a) for a, b in pairs]][: 1 if pattern == "latency" else 2]:
                self._now_s += 0.1 + iteration_s  # The warm-up is not timed.
                self.step(pattern, self._between(own), iteration_s, iterations, **columns)
        return self

    def latency(self):
        return self.survey(10e-6, "latency", 200, op="pingpong", gb_per_s=None)

    def ring(self, duration_s=60, iteration_s=0.2, pattern="ring", iterations=1, **columns):
        ops = self._between([(n, (n + 1) % self._hosts) for n in range(self._hosts)])
        return self.step(pattern, ops, iteration_s, iterations, duration_s, **columns)

    def copies(self, duration_s=60):
        """Each GPU reads its host's memory."""
        ops = [Op(f"{gpu[:-2]}C0", gpu) for gpu in self._gpu_names()]
        return self.step("transfers", ops, 0.2, 1, duration_s, path="host")

    def gemms(self, duration_s=60, condition="alone"):
        ops = [Op(gpu, gpu) for gpu in self._gpu_names()]
        return self.step("gemm_interference", ops, 0.2, 1, duration_s, condition=condition)

    def soak(self, steps, window_s=10, iteration_s=0.25):
        """Each step has a GEMM on every GPU, and a ring with other neighbours than the last."""
        shifts = (1, -1, 2, -2) if steps >= 16 else (1, -1)
        shifts = [*dict.fromkeys(s % self._hosts for s in shifts if s % self._hosts)]
        for number in range(steps):
            hosts = range(self._hosts) if shifts else ()
            pairs = [(n, (n + shifts[number % len(shifts)]) % self._hosts) for n in hosts]
            ops = [*self._between(pairs), *(Op(gpu, gpu) for gpu in self._gpu_names())]
            self.step("soak", ops, iteration_s, 1, window_s, traits=asdict(Soak.traits))
            self._now_s += 2  # The next step is prepared.
        return self

    def step(self, pattern, ops, iteration_s, iterations, duration_s=0, **columns):
        """Each op moves 1 GB, or does 100 TFLOP, in an iteration."""
        place = {"step_id": f"s{self.steps}", "step_index": self.steps, "pattern": pattern}
        place |= {"test": pattern, "test_index": self._tests.setdefault(pattern, len(self._tests))}
        ends_s = []
        for index, op in enumerate(ops):
            starts_s, lengths_s = [self._now_s], []
            while len(lengths_s) < iterations or starts_s[-1] < self._now_s + duration_s:
                seconds = iteration_s * self._generator.lognormvariate(0, 0.01)
                for fault in self._faults:
                    seconds = fault(op, starts_s[-1], seconds)
                lengths_s.append(seconds)
                starts_s.append(starts_s[-1] + seconds)
            ends_s.append(starts_s[-1])
            self._add(op, starts_s, lengths_s, place | {"op_index": index} | columns)
        self._now_s, self.steps = max(ends_s), self.steps + 1
        return self

    def stored(self, directory):
        devices = stored.nodes(self._hosts)
        for gpu in self._gpu_names():
            devices.append({"rank": int(gpu[1:-2]), "host": f"node{gpu[1:-2]}", "device": gpu})
        hosts = [f"node{n}" for n in range(self._hosts)]
        nics = [{"host": host, "name": f"fab{r}"} for host in hosts for r in range(self._nics)]
        described = {host: {"slurm_name": host, "versions": {}} for host in hosts}
        run = stored.store(directory, self._ops, (), 5000, devices, nics or None, hosts=described)
        return Results(run)

    def judged(self, directory):
        check_in_time(self.stored(directory), found := Judgement())
        return found

    def _gpu_names(self):
        return [f"R{host}G{gpu}" for host in range(self._hosts) for gpu in range(self._gpus)]

    def _between(self, pairs):
        rails = range(max(1, self._nics))
        return [Op(f"R{a}C0", f"R{b}C0", rail) for a, b in pairs for rail in rails]

    def _add(self, op, starts_s, lengths_s, columns):
        if op.src == op.dst:
            columns |= {"op": "gemm", "gb_per_s": None, "path": None, "description": "GEMM on it"}
        seconds = [length / (2 if columns.get("op") == "pingpong" else 1) for length in lengths_s]
        ordered, median = sorted(seconds), statistics.median(seconds)
        row, _ = stored.link(op.src, op.dst, 1 / median, 10**9, rail=op.rail)
        row |= {"src_device": op.src, "dst_device": op.dst, "role": "main", "work": "the same"}
        if self._nics and op.rail is not None:
            row["src_nics"] = row["dst_nics"] = [f"fab{op.rail}"]
        for name, share in (("min", 1e-9), ("p90", 0.9), ("p99", 0.99), ("max", 1)):
            row[f"{name}_seconds"] = ordered[math.ceil(share * len(ordered)) - 1]
        starts_ns = [stored.ns(1e3 * start_s) for start_s in starts_s]
        row |= {"iterations": len(seconds), "start_ns": starts_ns[0], "end_ns": starts_ns[-1]}
        row |= {"tflop_per_s": 100 / median if columns.get("op") == "gemm" else None} | columns
        keys = {key: row[key] for key in ("step_id", "op_index")}
        own = [
            keys | {"start_ns": t, "seconds": s} for t, s in zip(starts_ns, seconds, strict=False)
        ]
        self._ops.append((row, own))
