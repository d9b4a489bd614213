"""Count the right verdicts on simulated soaks, with a fault that sets in and without one.

python benchmarks/soak_verdicts.py
"""

import random
import sys
import tempfile
from pathlib import Path

from harness import report

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.judge.findings import Judgement

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support.timelines import Op, Timeline, slowdown

SOAKS = 200
HOSTS = (3, 4, 6, 10)
STEP_S = 12.3
"""A simulated step takes this long, with its pause."""


def judged(timeline: Timeline) -> Judgement:
    with tempfile.TemporaryDirectory() as folder:
        return check(timeline.stored(Path(folder)))


def healthy(seed: int) -> Judgement:
    """Each op has a speed of its own in each step, and a flow that collides has half of that."""
    draw = random.Random(seed)
    hosts, steps = draw.choice(HOSTS), draw.choice([4, 6, 16, 30])
    noise, collisions = draw.choice([0, 0.02, 0.05]), draw.choice([0, 0, 0.03, 0.2])
    factors: dict[tuple[Op, int], float] = {}

    def varied(op: Op, start_s: float, seconds: float) -> float:
        if (key := (op, timeline.steps)) not in factors:
            factors[key] = draw.lognormvariate(0, noise)
            factors[key] *= 2 if op.src != op.dst and draw.random() < collisions else 1
        return seconds * factors[key]

    timeline = Timeline(hosts, varied, nics=2, gpus=2, seed=seed)
    return judged(timeline.soak(steps, iteration_s=1))


def is_named_alone(seed: int) -> bool:
    """One NIC or GPU loses 15 to 50% of its speed, for the last three steps or longer."""
    draw = random.Random(seed)
    hosts, steps = draw.choice(HOSTS), draw.choice([4, 6, 10, 16, 30])
    speed = draw.choice([0.5, 0.7, 0.85])
    part, name = draw.choice([("node1:fab1", "node1:fab1"), ("R1G1", "node1:G1")])
    fault = slowdown(speed, draw.uniform(0, STEP_S * (steps - 3)), STEP_S * 2 * steps, part)
    found = judged(Timeline(hosts, fault, nics=2, gpus=2, seed=seed).soak(steps))
    return [each.components for each in found.findings] == [(name,)] and bool(found.bad_hosts)


def main() -> None:
    verdicts, of = [healthy(seed) for seed in range(SOAKS)], f"of {SOAKS}"
    met = [
        report("healthy soaks with a finding", sum(not v.ok for v in verdicts), of, most=2),
        report(
            "healthy soaks with a bad host", sum(bool(v.bad_hosts) for v in verdicts), of, most=0
        ),
        report("faults named alone", sum(map(is_named_alone, range(SOAKS))), of, least=SOAKS - 2),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
