"""What a pattern declares is what a run of format 1 is given on opening."""

import json
from dataclasses import asdict, replace

import pytest

from linkgauge.orchestrator.model.roster import described
from linkgauge.orchestrator.patterns.keys import ADDED_KEYS, keys_of
from linkgauge.orchestrator.patterns.registry import PATTERNS
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.store import format_1
from tests.support.clusters import inventory
from tests.support.simulated import simulate

# Every key that format 1 knew has a value here that is not its default.
CHANGED = """
    warmups: 1, iterations: 2, duration: 1s, settle: 2s, timeout: 3s, time_limit: 4s, verify: each,
    expect: {min_gb_per_s: 1}, when: gpus, size: 1MiB, transport: tcp, interface: eth0, streams: 2,
    blocks: 3, min_blocks: 2, max_blocks: 5, threads: 2, block_size: 64, unroll: 2, wave_order: ucw,
    method: bulk, partition: contiguous, shared_memory: 1K, cu_mask: 0-3, single_stream: true,
    block_order: random, offset: 8, fill: ff, sub_iterations: 2, scope: node, memory: host,
    devices: [C0], executor: dma, executed_by: destination, gpu_memory: managed,
    host_memory: unpinned, mode: read, direct: true, source: 1, min_peers: 2, max_peers: 3,
    subsets: growing, direction: both_ways, pairs: remote, reverse: measured, together: true,
    local: 1, remote: 2, sources: G, executors: G, destinations: G, min_transfers: 2,
    max_transfers: 3, order: random, seed: 1, max_steps: 5, random_sizes: true, min_hops: 1,
    max_hops: 2, stride: 64, loads: 9, repeats: 2, launches: 2, priority: gemm, first: gemm,
    traffic_sms: 8, gemm: {m: 64}, traffic: ring, letter_u: uncached, logical_nodes: true,
    rails: apart, peers: 2, retests: 1, duplex: true, collective: broadcast, shift: 2, shuffles: 1,
    target: 1, senders: 1
"""
SINCE_FORMAT_2 = ("interference", "soak")
OWN = {"star": "towards: hub", "host_links": "towards: host", "transfers": "transfers: N->C0->C0"}


def planned(defaults, test):
    (loaded,) = parse_plan(f"defaults: {{{defaults}}}\ntests: [{{{test}}}]", "plan.yaml").tests
    params = loaded.params.resolved(described(1, 0), 4096)
    return replace(loaded, params=params)


def declared(test):
    return {"traits": asdict(test.traits), "settings": test.settings}


def inferred(test):
    return format_1.describe_test({"pattern": test.pattern, "params": json.loads(test.params_json)})


@pytest.mark.parametrize("name", [name for name in PATTERNS if name not in SINCE_FORMAT_2])
def test_traits_and_settings_are_those_that_format_1_infers(name):
    entry = f"pattern: {name}, {OWN.get(name, '')}"
    plain, changed = planned("", entry), planned(CHANGED, entry)
    keys, values = keys_of(PATTERNS[name]), changed.params.key_values()
    assert {key for key in keys if values[key] == keys[key].default} <= ADDED_KEYS
    assert declared(plain) == inferred(plain)
    assert declared(changed) == inferred(changed)
    assert changed.settings["verify"] == "each"


@pytest.mark.parametrize(
    "entry",
    [
        "pattern: p2p, blocks: best, max_blocks: 9",
        "pattern: transfers, transfers: [G0->G0->G0, {transfer: G0->G0->C0, blocks: best}]",
    ],
)
def test_a_search_for_blocks_is_a_trait_and_a_setting(entry):
    test = planned("", entry)
    assert declared(test) == inferred(test)
    assert (test.traits.searches_blocks, list(test.settings)) == (True, ["search"])


def test_the_manifest_stores_traits_and_settings(tmp_path):
    hosts = [inventory(f"node{n}") for n in range(2)]
    simulate(tmp_path, "{pattern: ring, streams: 2}", hosts, lambda op, alone: 1)
    (stored,) = json.loads((tmp_path / "manifest.json").read_text())["plan"]["tests"]
    assert (stored["traits"]["coupled_paths"], stored["settings"]) == (["nccl"], {"streams": 2})
