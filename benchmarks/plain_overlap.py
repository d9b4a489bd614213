"""Overlaps a workload with an all-to-all in plain PyTorch, and prints the seconds of a round.

python benchmarks/plain_overlap.py FILE.py BYTES [--graph] < SETTING

It knows nothing of linkgauge, and applies the variables and calls that it finds in the text.
"""

import os
import re
import runpy
import sys
import time

import torch
import torch.distributed as dist
from cuda.bindings import driver


def green_streams(sms):
    """Return a stream on so many SMs, and one on the remainder."""

    def checked(status, *values):
        assert status == driver.CUresult.CUDA_SUCCESS, status
        return values

    sm_kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    (whole,) = checked(*driver.cuDeviceGetDevResource(0, sm_kind))
    (first,), _, rest = checked(*driver.cuDevSmResourceSplitByCount(1, whole, 0, sms))
    for part in (first, rest):
        (description,) = checked(*driver.cuDevResourceGenerateDesc([part], 1))
        (context,) = checked(*driver.cuGreenCtxCreate(description, 0, 1))
        (stream,) = checked(*driver.cuGreenCtxStreamCreate(context, 1, 0))
        yield torch.cuda.ExternalStream(int(stream))


def main(file, size_bytes, as_graph, setting):
    os.environ.update(re.findall(r"(\w*NCCL_\w+)=(\d+)", setting))
    for call in re.findall(r"torch\.(?:backends|_C)\.\S+\)", setting):
        exec(call)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    step = runpy.run_path(file)["make_step"]("cuda:0")
    sent, received = torch.randint(255, (2, size_bytes), dtype=torch.uint8, device="cuda:0")
    of_traffic, of_workload = (
        torch.cuda.Stream(priority=-(f"{side}'s stream" in setting))
        for side in ("traffic", "workload")
    )
    if found := re.search(r"SplitByCount with (\d+)", setting):
        of_traffic, of_workload = green_streams(int(found[1]))
    if "no overlap" in setting:
        of_traffic = of_workload
    torch.cuda.synchronize()
    if as_graph:
        with torch.cuda.stream(of_workload):
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=of_workload):
            step()
        step = graph.replay

    def run(rounds):
        began_s = time.perf_counter()
        for _ in range(rounds):
            with torch.cuda.stream(of_traffic):
                dist.all_to_all([received], [sent])
            with torch.cuda.stream(of_workload):
                step()
            of_traffic.wait_stream(of_workload)
            of_workload.wait_stream(of_traffic)
        torch.cuda.synchronize()
        return (time.perf_counter() - began_s) / rounds

    run(3)
    rounds = round(1 / run(10))
    run(rounds // 2)
    print(run(2 * rounds))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "--graph" in sys.argv, sys.stdin.read())
