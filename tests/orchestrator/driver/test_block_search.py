"""`blocks: best` finds the number of blocks in a few trials."""

import pytest

from linkgauge.orchestrator.driver.rows.outcome import Outcome, PackedIntervals
from linkgauge.orchestrator.driver.search import run_best
from linkgauge.orchestrator.model import roster
from linkgauge.workers.protocol import messages as m
from tests.support.clusters import inventory, linked_gpus, steps_of

NVIDIA = roster.assign([inventory(gpus=linked_gpus(4))], None)


def step_of(transfers, cluster=NVIDIA, **keys):
    more = "".join(f", {key}: {value}" for key, value in keys.items())
    (step,) = steps_of(f"{{pattern: transfers, transfers: {transfers!r}{more}}}", cluster)
    return step


def search(step, rate):
    tried = []

    def run(trial):
        tried.append([routed.op.blocks for routed in trial.ops])
        times = (m.Timing((0,), (1 / rate(routed.op.blocks),)) for routed in trial.ops)
        return Outcome(PackedIntervals.of_timings([(dict(enumerate(times)), 0)]))

    best, _ = run_best(step, NVIDIA, run, pytest.fail)
    assert best.schedule == step.schedule
    return [routed.op.blocks for routed in best.ops], tried


@pytest.mark.parametrize("knee", [1, 5, 23, 40])
def test_best_finds_the_fewest_blocks_that_saturate_in_few_trials(knee):
    found, tried = search(step_of("G0->G0->C0", blocks="best"), lambda n: min(n or 132, knee))
    assert found[0] in (knee, knee + 1)
    assert len(tried) < 20


def test_best_may_be_the_whole_gpu_and_stays_within_its_bounds():
    def rate(blocks):
        return blocks or 200

    assert search(step_of("G0->G0->G0", blocks="best"), rate)[0] == [None]
    bounded = step_of("G0->G0->G0", blocks="best", min_blocks=3, max_blocks=10)
    found, tried = search(bounded, rate)
    assert (found, min(tried), max(tried)) == ([10], [3], [10])
    beside = ["G0->G0->G1", "G0->G0->G2", {"transfer": "G0->G0->G3", "blocks": 32}]
    assert search(step_of(beside, blocks="best"), rate)[0] == [50, 50, 32]


def test_a_try_that_fails_ends_the_search_and_its_rows_are_not_passed_off_as_the_best():
    step, warnings = step_of(["G0->G0->G1", "G2->G2->G3"], blocks="best"), []
    failed = Outcome(faults={0: "wrong data"})
    stored, outcome = run_best(step, NVIDIA, lambda trial: failed, warnings.append)
    assert ([routed.op.blocks for routed in stored.ops], outcome) == ([1, 1], failed)
    assert ["not at the best count" in text for text in warnings] == [True]
