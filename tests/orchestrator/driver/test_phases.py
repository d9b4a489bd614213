"""The driver leads the ranks through a step's phases in a safe order."""

import time
from itertools import accumulate

import pytest

from linkgauge.workers.protocol import messages as m
from tests.support.clusters import gpu, inventory
from tests.support.simulated import SimulatedDispatcher, drive


@pytest.mark.parametrize(("peers", "path"), [((0, 1), "ipc"), ((), "staged")])
def test_no_rank_frees_gpu_memory_while_another_may_still_map_it(tmp_path, peers, path):
    releases = []

    class Recording(SimulatedDispatcher):
        def _answer(self, agent, request):
            if isinstance(request, m.Verify):
                releases.append(request.release)
            return super()._answer(agent, request)

    host = inventory(gpus=[gpu(number, peers=peers) for number in range(2)])
    plan = "tests: [{pattern: all_to_all, size: 1MiB}]"
    run = drive(tmp_path, plan, Recording([host, host], lambda op, alone: 10.0))
    assert set(run.table("results")["path"].to_pylist()) == {path}
    assert releases == [False, False]


class PausingTraffic(SimulatedDispatcher):
    """A lap takes 20 us, or beside traffic 5 ms, except for the first hundred after each start."""

    def _answer(self, agent, request):
        own = self._tasks.get(self._run_ranks.get(agent))
        is_traffic = own and own.ops[0].op.background
        match request:
            case m.WarmUp():
                return m.Ready(0.0, 0.0 if is_traffic else 2e-5)
            case m.Go(start_ns, (_, count)) if own.ops[0].op.name == "pingpong":
                is_loaded = len(self._tasks) > 2
                laps_s = [5e-3 if is_loaded and lap >= 100 else 2e-5 for lap in range(count)]
                starts_s = accumulate(laps_s[:-1], initial=0)
                timing = m.Timing(tuple(start_ns + round(s * 1e9) for s in starts_s), tuple(laps_s))
                return m.Timings({0: timing} if agent == 0 else {}, time.monotonic_ns())
            case m.Go() if is_traffic:
                return m.Timings({}, time.monotonic_ns())
            case m.Hold():
                return m.Held(1)
            case m.Stop():
                throughout = m.Timing((time.monotonic_ns() - 10**12,), (2e3,))
                return m.Timings({own.ops[0].index: throughout} if is_traffic else {}, 0)
        return super()._answer(agent, request)


def test_a_workload_that_fits_into_a_pause_of_the_traffic_goes_on_until_it_meets_it(tmp_path):
    plan = """
    tests:
      - pattern: interference
        workload: {pattern: latency, transport: tcp, iterations: 50}
        traffic: {pattern: incast, transport: tcp, size: 1MiB}
        workload_hosts: node[0-1]
        repeats: 1
    """
    hosts = [inventory(f"node{number}") for number in range(4)]
    run = drive(tmp_path, plan, PausingTraffic(hosts, lambda op, alone: 10.0))
    alone, beside = (row for row in run.table("results").to_pylist() if row["op"] == "pingpong")
    assert 0.1 <= alone["iterations"] * 2e-5 < 0.2
    # A batch of 50 laps meets nothing. The next has 800, of which 700 wait.
    assert beside["iterations"] == 850
    assert beside["slowdown"] == pytest.approx((150 * 2e-5 + 700 * 5e-3) / 850 / 2e-5)


@pytest.mark.parametrize("faulty_pass", [None, 2, 3])
def test_wrong_data_in_a_pass_for_the_profiler_shows_in_the_steps_row(tmp_path, faulty_pass):
    class Profiling(SimulatedDispatcher):
        def _answer(self, agent, request):
            if isinstance(request, m.StartSampling):
                return m.Sampling({"cupti": ("l2_sectors",)}, {}, passes=3)
            if isinstance(request, m.Collect):
                return m.Samples(())
            return super()._answer(agent, request)

    tasks = []
    plan = "{counters: {groups: [l2]}, tests: [{pattern: transfers, transfers: G0->G0->G0}]}"
    hosts = [inventory(gpus=[gpu(0)])]
    dispatcher = Profiling(hosts, lambda *_: 10.0, lambda _: len(tasks) == faulty_pass, tasks=tasks)
    statuses = drive(tmp_path, plan, dispatcher).table("results")["status"].to_pylist()
    assert (statuses, len(tasks)) == (["corrupt" if faulty_pass else "ok"], faulty_pass or 3)
