"""The limits of a study's workload and of its traffic each apply to that side alone."""

import json

import pytest

from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.results.query import Results
from tests.support.stored import DEVICES, op, store

RATES = {"workload": 10.0, "traffic": 20.0}


def verdict_of(folder, side, expect):
    params = json.dumps({side: {"expect": expect}})
    shared = {"pattern": "interference", "condition": "alone", "params": params}
    shared |= {"traits": {"layout": "study"}, "work": "copy"}
    ops = [
        op("R0G0->R0G0->R0G1", "peer", step=step, role=role, gb_per_s=rate, **shared)
        for step, (role, rate) in enumerate(RATES.items())
    ]
    devices = [device | {"model": "H100"} for device in DEVICES[:2]]
    hosts = {"a": {"slurm_name": None, "versions": {}}}
    return check(Results(store(folder, ops, devices=devices, nics=[], hosts=hosts)))


@pytest.mark.parametrize("side", RATES)
@pytest.mark.parametrize(
    "expect", [{"min_gb_per_s": 30}, {"by_model": [{"model": None, "peer_gb_per_s": 30}]}]
)
def test_a_side_is_held_to_its_own_limit(tmp_path, side, expect):
    (finding,) = verdict_of(tmp_path, side, expect).findings
    assert (finding.kind, finding.measured, finding.expected) == ("limit", RATES[side], 30)


def test_a_side_may_ask_for_a_count_of_gpus(tmp_path):
    (finding,) = verdict_of(tmp_path, "traffic", {"gpus_per_host": 8}).findings
    assert (finding.kind, finding.measured, finding.expected) == ("missing_gpu", 2, 8)
