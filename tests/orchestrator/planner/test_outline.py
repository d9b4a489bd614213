"""A plan is fitted to its cluster before anything runs."""

import pytest

from linkgauge.orchestrator.model.errors import PlanError
from linkgauge.orchestrator.model.roster import assign
from linkgauge.orchestrator.plan.loader import load_plan, parse_plan
from linkgauge.orchestrator.planner.outline import outline
from tests.support.clusters import gpu, inventory, linked_gpus, steps_of, stored_params
from tests.support.commands import GIB, MIB

EIGHT = assign([inventory(gpus=linked_gpus(8))], None)
NONE = assign([inventory()] * 2, None)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (
            '{pattern: transfers, transfers: [G0->G0->G1, "G0->G0->G8"]}',
            'plan.yaml:1:54: "G0->G0->G8" needs GPU 8, but rank 0 on node1 has GPUs 0-7.',
        ),
        ("{pattern: transfers, transfers: C1->C0->C0}", "needs NUMA node 1"),
        ("{pattern: transfers, transfers: R1G0->G0->G0}", "needs rank 1, but the run has 1 rank"),
        ("{pattern: transfers, transfers: G0G1->G0->G2, size: 6}", "must divide by 4"),
        ("{pattern: gemm_interference, traffic: {pattern: rwrite, source: 8}}", "1:73: source: 8"),
        ("{pattern: a2a, size: 6GiB}", f"1:30: all_to_all needs {14 * 6 * GIB:,} bytes"),
        ("{pattern: a2a, size: 6GiB}", f"has {80 * GIB:,} (80 GiB) free"),
        ("{pattern: gemm_interference, gemm: {m: 200000}}", "1:44: gemm_interference needs"),
    ],
)
def test_what_the_cluster_lacks_is_a_mistake_in_the_plan(test, message):
    with pytest.raises(PlanError) as caught:
        steps_of(test, EIGHT)
    assert message in str(caught.value)


def test_ranks_that_share_a_memory_share_its_limit():
    steps_of("{pattern: a2a, size: 16GiB}", NONE)
    with pytest.raises(PlanError, match="host memory on node1"):
        steps_of("{pattern: a2a, size: 17GiB}", NONE)
    with pytest.raises(PlanError, match="GPU-0"):
        steps_of("{pattern: a2a, size: 21GiB}", assign([inventory(gpus=[gpu(0)])], [0, 0]))


def test_a_test_that_is_left_with_nothing_to_measure_is_named():
    cluster = assign([inventory(f"node{n}") for n in range(4)], None)
    text = """tests:
      - {name: apart, pattern: ring, devices: [R0C0, R2C0]}
      - {name: whole, pattern: ring}
      - {name: elsewhere, pattern: ring, when: gpus}"""
    (warning,) = outline(parse_plan(text, "plan.yaml"), cluster).warnings
    assert warning.startswith("apart measures nothing")


def test_auto_sizes_suit_the_machine():
    def size(cluster):
        return stored_params(outline(load_plan("quick"), cluster).plan.tests[0]).size

    assert size(EIGHT) == 256 * MIB
    assert size(NONE) == 64 * MIB
    assert size(assign([inventory(free_bytes=256 * MIB)] * 2, None)) == 16 * MIB
