"""The real workers run a user's function on stand-in GPUs, in rounds with two ranks' NCCL."""

import pytest

from tests.support.nodes import Nodes

pytestmark = pytest.mark.slow

MODEL = """
import cupy
from cupy.cuda import runtime


def make(device):
    assert device == f"cuda:{runtime.getDevice()}"
    source, destination = runtime.malloc(1 << 20), runtime.malloc(1 << 20)
    print("built for", device, flush=True)

    def step():
        stream = cupy.cuda.get_current_stream().ptr
        runtime.memcpyAsync(destination, source, 1 << 20, runtime.memcpyDefault, stream)

    return step
"""


def test_each_gpu_builds_the_function_once_and_is_tuned_beside_a_collective(tmp_path):
    nodes = Nodes(tmp_path, "hgx-h100", 1, 2)
    del nodes.hosts[0]["gpus"][2:]
    (tmp_path / "model.py").write_text(MODEL)
    plan = f"""
    counters: {{groups: []}}
    tests:
      - {{pattern: interference, workload: "{tmp_path}/model.py:make", tune: true,
         traffic: {{pattern: collective, size: 64KiB}},
         repeats: 1, launches: 0, settle: 0, warmups: 0, iterations: 2}}
    """
    run = nodes.run(plan).expect(0)
    assert sorted(line for line in run.stdout.splitlines() if "built for" in line) == [
        "built for cuda:0",
        "built for cuda:1",
    ]
    assert {row["status"] for row in run.rows()} == {"ok"}
    assert {row["blocks"] for row in run.rows(condition="tried", role="traffic")} >= {8, 16}
    assert "Both end soonest with" in run.stdout
    assert nodes.noted("refusals") == []
