"""Register TransferBench's presets. Each lists its own transfers, in its layout's order."""

from functools import partial

from linkgauge.orchestrator.transferbench.checks import COUNT, INDEX, integer
from linkgauge.orchestrator.transferbench.presets import (
    all_to_all,
    by_blocks,
    fan_out,
    healthcheck,
    nics,
    p2p,
    rings,
    smoketest,
    sweep,
    tuning,
)
from linkgauge.orchestrator.transferbench.presets.preset import Preset

_MAX_BLOCKS = integer(1, 4096)
_ONE_STREAM = {"USE_SINGLE_STREAM": "always uses one stream"}
_NO_PERCENTILES = {"SHOW_PERCENTILES": "prints no single transfers"}
_NO_SPREAD = _NO_PERCENTILES | {"SHOW_ITERATIONS": "prints only means"}
_NO_SEARCH = dict.fromkeys(("MIN_VAR_SUBEXEC", "MAX_VAR_SUBEXEC"), "has fixed block counts")
_ANY_NODE = {"NUM_CPU_DEVICES": "takes the nearest NUMA node"}
_HOW_TO_COPY = "USE_FINE_GRAIN USE_GPU_DMA USE_REMOTE_READ"
_BLOCKS = {"NUM_GPU_SE": "blocks of a kernel"}
_DIRECT = {"A2A_DIRECT": "0 adds the pairs beyond one hop"}


def _swept(*names: str) -> dict[str, str]:
    return _NO_SEARCH | dict.fromkeys(names, "tries a list of values for it")


_later = partial(Preset, is_later=True)
_between_nics = partial(_later, takes_ranks=True, ignores=_ANY_NODE)
_fan_out = partial(
    Preset,
    fan_out.fan_out,
    arguments={
        "BLOCKS": ("NUM_GPU_SE", INDEX),
        "GPU": ("EXE_INDEX", INDEX),
        "FEWEST_PEERS": ("SWEEP_MIN", COUNT),
        "MOST_PEERS": ("SWEEP_MAX", COUNT),
    },
    ignores=_NO_SPREAD,
    sweeps_sizes=True,
)
_by_blocks = partial(
    Preset,
    defaults={"SWEEP_MAX": 32},
    meanings={"SWEEP_MIN": "fewest blocks", "SWEEP_MAX": "most blocks; 0 is one for each SM"},
    ignores=_NO_SPREAD | _NO_SEARCH,
)
_sweep = partial(
    Preset,
    sweep.sweep,
    section="Sweep",
    variables="SWEEP_DST SWEEP_EXE SWEEP_MAX SWEEP_MIN SWEEP_RAND_BYTES SWEEP_SEED SWEEP_SRC "
    "SWEEP_TEST_LIMIT SWEEP_TIME_LIMIT SWEEP_XGMI_MAX SWEEP_XGMI_MIN",
    later_variables="NUM_CPU_SE NUM_GPU_SE SWEEP_FILE",
    defaults={"NUM_GPU_SE": 4},
    meanings=_BLOCKS,
    arguments={"BLOCKS": ("NUM_GPU_SE", INDEX), "THREADS": ("NUM_CPU_SE", integer(1, 1024))},
    is_unbounded=True,
)

PRESETS = {
    "a2a": Preset(
        all_to_all.all_to_all,
        "all pairs of GPUs at once",
        "AllToAll",
        f"A2A_DIRECT A2A_MODE {_HOW_TO_COPY}",
        "A2A_LOCAL MEM_TYPE NUM_QUEUE_PAIRS NUM_RESULTS NUM_SUB_EXEC SHOW_DETAILS USE_DMA_EXEC "
        "USE_TDM_EXEC",
        defaults={"NUM_QUEUE_PAIRS": 0},
        ignores=_ONE_STREAM,
        arguments={"BLOCKS": ("NUM_SUB_EXEC", INDEX)},
        takes_ranks=True,
    ),
    "healthcheck": Preset(
        healthcheck.healthcheck,
        "host links and all-to-all, against limits",
        variables="LIMIT_A2A LIMIT_BDIR LIMIT_UDIR",
        ignores=_ONE_STREAM | _NO_SPREAD | _NO_SEARCH,
    ),
    "p2p": Preset(
        p2p.p2p,
        "each pair of NUMA nodes and GPUs, one way and both ways",
        "P2P",
        f"NUM_CPU_SE NUM_GPU_SE P2P_MODE {_HOW_TO_COPY}",
        "CPU_MEM_TYPE GPU_MEM_TYPE USE_TDM_EXEC",
        ignores=_NO_SEARCH | _NO_PERCENTILES,
    ),
    "pcopy": _fan_out(
        "one GPU copies to each subset of its peers",
        "Parallel-copy",
        "USE_FINE_GRAIN USE_GPU_DMA",
        defaults={"NUM_GPU_SE": 8, "SWEEP_MAX": 0},
    ),
    "rwrite": _fan_out(
        "one GPU writes to each subset of its peers",
        "Remote-Write",
        "USE_FINE_GRAIN USE_REMOTE_READ",
        defaults={"NUM_GPU_SE": 4, "SWEEP_MAX": 0},
    ),
    "scaling": _by_blocks(
        by_blocks.scaling,
        "one GPU to each device, by block count",
        "Scaling",
        later_variables="CPU_MEM_TYPE GPU_MEM_TYPE LOCAL_IDX SWEEP_MAX SWEEP_MIN",
        arguments={"MOST_BLOCKS": ("SWEEP_MAX", _MAX_BLOCKS), "GPU": ("LOCAL_IDX", INDEX)},
    ),
    "schmoo": _by_blocks(
        by_blocks.schmoo,
        "local and remote read, write and copy, by block count",
        "Schmoo",
        "USE_FINE_GRAIN",
        "GPU_MEM_TYPE LOCAL_IDX REMOTE_IDX SWEEP_MAX SWEEP_MIN",
        arguments={
            "LOCAL_GPU": ("LOCAL_IDX", INDEX),
            "REMOTE_GPU": ("REMOTE_IDX", INDEX),
            "MOST_BLOCKS": ("SWEEP_MAX", _MAX_BLOCKS),
        },
        sweeps_sizes=True,
    ),
    "sweep": _sweep("every set of transfers, in order"),
    "rsweep": _sweep("random sets of transfers"),
    "a2asweep": _later(
        all_to_all.sweep,
        "a2a by block size, block count and unroll factor",
        "AllToAll",
        later_variables="A2A_DIRECT A2A_LOCAL A2A_MODE BLOCKSIZES MEM_TYPE NUM_SUB_EXECS "
        "SHOW_MIN_ONLY UNROLLS USE_FINE_GRAIN USE_REMOTE_READ USE_SPRAY VERBOSE",
        meanings=_DIRECT,
        ignores=_ONE_STREAM | _swept("GFX_BLOCK_SIZE", "GFX_UNROLL"),
    ),
    "gfxsweep": _later(
        partial(tuning.sweep, tuning.OF_KERNELS),
        "the best settings of the kernel for some transfers",
        "GFX Sweep",
        later_variables="BLOCKSIZES GFX_TRANSFER KERNELS NUM_TRANSFERS NUM_SUB_EXECS "
        "TEMPORAL_MODES TIMING_MODE UNROLLS WAVE_ORDERS WORDSIZES",
        defaults={
            "BLOCKSIZES": "256,512,768,1024",
            "NUM_SUB_EXECS": "4,8,16,32,64",
            "UNROLLS": "1,2,4,8,16",
        },
        ignores=_NO_SPREAD | _swept("GFX_BLOCK_SIZE", "GFX_UNROLL", "GFX_WAVE_ORDER"),
        takes_ranks=True,
    ),
    "tdmsweep": _later(
        partial(tuning.sweep, tuning.OF_BULK_COPIES),
        "the same for the bulk-copy kernel",
        "TDM Sweep",
        later_variables="BLOCKSIZES BLOCK_ORDERS LDS_BYTES NUM_SUB_EXECS NUM_TRANSFERS "
        "TIMING_MODE TDM_TRANSFER",
        defaults={"BLOCKSIZES": "64,128,256,512,1024", "NUM_SUB_EXECS": "2,4,8,16,32,64"},
        ignores=_NO_SPREAD
        | _swept("GFX_BLOCK_SIZE", "TDM_BLOCK_SIZE")
        | _swept("BLOCK_ORDER", "GFX_BLOCK_ORDER", "TDM_BLOCK_ORDER"),
        takes_ranks=True,
    ),
    "one2all": _later(
        fan_out.one_to_all,
        "one GPU with each subset of its peers",
        "One-To-All",
        later_variables="NUM_GPU_SE EXE_INDEX SWEEP_DIR SWEEP_DST SWEEP_EXE SWEEP_MAX SWEEP_MIN "
        "SWEEP_SRC",
        defaults={
            "NUM_GPU_SE": 4,
            "SWEEP_MAX": 0,
            "SWEEP_SRC": "G",
            "SWEEP_EXE": "G",
            "SWEEP_DST": "G",
        },
        meanings=_BLOCKS,
        ignores=_NO_SPREAD | _NO_SEARCH,
    ),
    "rings": _later(
        rings.rings,
        "rings of a node's GPUs, all at once",
        "Rings",
        later_variables="MEM_TYPE NUM_QUEUE_PAIRS NUM_SUB_EXEC RING_SIZE SHOW_DETAILS STRIDE "
        "USE_DMA_EXEC USE_REMOTE_READ USE_TDM_EXEC",
        defaults={"NUM_QUEUE_PAIRS": 0},
        meanings={"NUM_SUB_EXEC": "blocks of each transfer; 0 is one for each SM"},
        ignores=_NO_SEARCH,
    ),
    "smoketest": _later(
        smoketest.smoketest,
        "whether DMA and kernels deliver the right bytes",
        "smoketest-preset",
        later_variables="CPU_MEM_TYPE GFX_SE_LIST GPU_MEM_TYPE RUN_PARALLEL SIZE_LIST SE_MAX_BYTES "
        "TEST_LIST USE_BDMA",
        defaults={
            "ALWAYS_VALIDATE": 1,
            "CONTINUE_ON_ERROR": 1,
            "NUM_ITERATIONS": 2,
            "NUM_WARMUPS": 0,
        },
        # Clients take the word "failure" anywhere in this preset's output for a verdict.
        meanings={"CONTINUE_ON_ERROR": "0 stops at the first test that goes wrong"},
        ignores=_NO_SPREAD | _NO_SEARCH | _ANY_NODE,
        takes_ranks=True,
    ),
    "a2a_n": _later(
        all_to_all.over_nics,
        "all pairs of GPUs at once, through their nearest NICs",
        "AllToAll Network",
        later_variables="MEM_TYPE NUM_QUEUE_PAIRS",
    ),
    "nica2a": _between_nics(
        nics.all_to_all,
        "all pairs of NICs at once, within planes and groups",
        "NIC A2A",
        later_variables="USE_CPU_MEM MEM_TYPE PLANE_STRIDE NUM_PLANES GROUP_STRIDE NUM_GROUPS "
        "A2A_LOCAL NUM_QUEUE_PAIRS SHOW_DETAILS USE_RDMA_READ",
    ),
    "nicp2p": _between_nics(
        nics.each_pair,
        "each pair of NICs, one way",
        "P2P Network",
        later_variables="NUM_QUEUE_PAIRS USE_REMOTE_READ OUTPUT_FORMAT USE_CPU_SRC_MEM "
        "USE_CPU_DST_MEM SRC_MEM_TYPE DST_MEM_TYPE PARALLEL_NODE NIC_PARALLEL_LEVEL",
        ignores=_NO_SPREAD | _ANY_NODE,
    ),
    "nicrings": _between_nics(
        nics.rings,
        "a ring through the ranks for each NIC, all at once",
        "NIC-Rings",
        later_variables="NUM_QUEUE_PAIRS SHOW_DETAILS USE_CPU_MEM MEM_TYPE USE_RDMA_READ",
    ),
}

_NO_PODS = "a GPU here cannot address the memory of another host. The nearest is the pattern"
_NO_PING_PONG = "there is no ping-pong between kernels. The nearest is the pattern pointer_chase"
REFUSED = {
    "bmasweep": "there is no batched DMA. The nearest is SWEEP_EXE=D with one2all",
    "empty": "the time to launch a kernel is not measured. The nearest is cmdline with 4 bytes",
    "hbm": 'its kernels are not here. The nearest is gfxsweep with GFX_TRANSFER="G0->G0->N"',
    "nvme": "storage is not supported",
    "poda2a": f"{_NO_PODS} all_to_all with scope: cluster, over NCCL",
    "podp2p": f"{_NO_PODS} survey, over NCCL",
    "wallclock": "an XCC cannot be chosen",
    **dict.fromkeys(
        ("a2a_latency", "one2all_latency", "p2p_latency", "ring_latency"), _NO_PING_PONG
    ),
}
"""These presets need what linkgauge cannot drive."""
