"""This is the one table of TransferBench's variables. Each is honoured, ignored or refused."""

from dataclasses import dataclass, replace
from typing import Literal

from linkgauge.orchestrator.patterns.groups import cu_numbers
from linkgauge.orchestrator.patterns.nic_executors import check_filter
from linkgauge.orchestrator.transferbench import checks
from linkgauge.orchestrator.transferbench.checks import (
    COUNT,
    INDEX,
    Check,
    integer,
    letters,
    list_of,
)
from linkgauge.workers.protocol.tasks import MAX_ITERATIONS


@dataclass(frozen=True)
class Variable:
    """A default of None is left to the machine. Unless it is honoured, `meaning` says why not."""

    default: str | None
    check: Check
    meaning: str
    treatment: Literal["honoured", "ignored", "refused"] = "honoured"
    harmless: str | None = None
    """This value asks for what linkgauge does anyway, so it is neither ignored nor refused."""
    key: str = ""
    """Its value goes to this key of a plan."""
    executors: str = ""
    """It applies only to transfers whose executor has one of these letters."""
    listed_as: Literal["value", "flag", "list", "text"] = "value"


SEARCH = "0"
"""Among the letters of executors, this stands for a kernel whose best block count is sought."""

_SWITCH = integer()
_BLOCK_SIZE, _ORDER = integer(64, 1024, 64), integer(0, 2)
_NO_XCC = "an XCC cannot be chosen"
_BY_GID = "each port takes its best GID. Choose another with IB_GID_INDEX"
_NO_PAUSE = "a step has deadlines and cannot wait for a key"
_GPU_MEMORY = "0 default; 1 fine-grained; 2 uncached; 3 managed"
_CPU_MEMORY = "0 default; 1 coherent; 2 non-coherent; 3 uncached; 4 unpinned"
_WORD_SIZE = "the kernels always move 4 words at once"
_TEMPORAL = "the kernels always load and store non-temporally"


def _ignored(why: str, default: str = "0", check: Check = _SWITCH) -> Variable:
    return Variable(default, check, why, "ignored")


def _fixed(value: str, why: str) -> Variable:
    return Variable(value, str, why, "ignored", value, listed_as="text")


def _refused(why: str, harmless: str | None = None) -> Variable:
    return Variable(harmless, str, why, "refused", harmless, listed_as="text")


def _unread(names: str, why: str) -> dict[str, Variable]:
    return dict.fromkeys(names.split(), _ignored(why, check=str))


def _switch(meaning: str, default: str = "0") -> Variable:
    return Variable(default, _SWITCH, meaning)


def _list(default: str | None, check: Check, meaning: str) -> Variable:
    return Variable(default, list_of(check), meaning, listed_as="list")


def _text(default: str | None, meaning: str, check: Check = str) -> Variable:
    return Variable(default, check, meaning, listed_as="text")


def _of(executors: str, variable: Variable, key: str = "") -> Variable:
    return replace(variable, executors=executors, key=key)


_LISTED = {
    "ALWAYS_VALIDATE": _switch("1 verifies every iteration"),
    "BLOCK_BYTES": _ignored("the kernels align each share themselves", "256", integer(4, step=4)),
    "BLOCK_ORDER": _of(
        "GT", Variable("0", _ORDER, "0 sequential; 1 interleaved; 2 random"), "block_order"
    ),
    "BYTE_OFFSET": Variable(
        "0", integer(0, step=4), "where the data starts in each buffer", key="offset"
    ),
    "CONTINUE_ON_ERROR": _switch("1 goes on after wrong data or a failure"),
    "CU_MASK": _of(
        "GT",
        Variable(None, cu_numbers, "the CUs of an AMD GPU that kernels may use", listed_as="flag"),
        "cu_mask",
    ),
    "FILL_PATTERN": Variable(
        None, checks.hex_bytes, "hex bytes in place of random data", key="fill", listed_as="flag"
    ),
    "GFX_BLOCK_SIZE": _of("GT", Variable(None, _BLOCK_SIZE, "threads in a block"), "block_size"),
    "GFX_SINGLE_TEAM": _of(
        "GT", _switch("0 gives each block one contiguous share", "1"), "partition"
    ),
    "GFX_UNROLL": _of(
        "G", Variable(None, integer(0, 32), "loads that a thread keeps in flight"), "unroll"
    ),
    "GFX_WAVE_ORDER": _of(
        "G", Variable(None, integer(0, 5), "0 to 5 for uwc ucw wuc wcu cuw cwu"), "wave_order"
    ),
    "MIN_VAR_SUBEXEC": _of(
        SEARCH, Variable("1", COUNT, "fewest blocks that a count of 0 tries"), "min_blocks"
    ),
    "MAX_VAR_SUBEXEC": _of(
        SEARCH, Variable("0", INDEX, "most blocks that it tries; 0 is the GPU"), "max_blocks"
    ),
    "NUM_CPU_DEVICES": Variable(None, integer(0), "how many NUMA nodes take part"),
    "NUM_GPU_DEVICES": Variable(None, integer(0), "how many GPUs take part"),
    "NUM_ITERATIONS": Variable("10", checks.iterations, "timed iterations; negative is seconds"),
    "NUM_SUBITERATIONS": Variable(
        "1", integer(1, 65_535), "repeats within one iteration", key="sub_iterations"
    ),
    "NUM_WARMUPS": Variable(
        "3", integer(0, MAX_ITERATIONS), "iterations before the timed ones", key="warmups"
    ),
    "SHARED_MEM_BYTES": _of(
        "GT", Variable("0", integer(0), "shared memory that each block holds"), "shared_memory"
    ),
    "SHOW_ITERATIONS": _switch("1 also prints how the iterations spread"),
    "USE_HSA_DMA": _ignored("DMA always goes through the CUDA or HIP runtime"),
    "USE_INTERACTIVE": _ignored(_NO_PAUSE),
    "USE_PCIE_INDEX": _switch("1 numbers the GPUs by PCI address"),
    "USE_PREP_KERNEL": _ignored("sources are always filled on their own device"),
    "USE_SINGLE_STREAM": _of(
        "GT", _switch("0 gives each transfer a kernel of its own", "1"), "single_stream"
    ),
    "USE_XCC_FILTER": _ignored(_NO_XCC),
    "VALIDATE_DIRECT": _ignored("destinations are always verified on their own device"),
}
_UNLISTED = {
    "HIDE_ENV": _switch("1 leaves the list of variables out"),
    "OUTPUT_TO_CSV": _switch("1 separates columns with commas"),
    "SAMPLING_FACTOR": Variable("1", integer(1, 256), "sizes in each doubling when BYTES is 0"),
    "XCC_PREF_TABLE": _ignored(_NO_XCC, check=list_of(integer(0))),
    "USE_HIP_CALL": _ignored("the executor D and USE_GPU_DMA replaced it", check=str),
    "GPU_KERNEL": _ignored("GFX_UNROLL replaced it", check=str),
}
_OF_EARLY_PRESETS = {
    "A2A_DIRECT": _switch("0 adds each GPU to itself and pairs beyond one hop", "1"),
    "A2A_MODE": Variable("0", checks.end_counts, "0 copies; 1 only reads; 2 only writes"),
    "LIMIT_A2A": Variable(None, checks.limit, "least GB/s between two GPUs in an all-to-all"),
    "LIMIT_BDIR": Variable(None, checks.limit, "least GB/s over a host link both ways"),
    "LIMIT_UDIR": Variable(None, checks.limit, "least GB/s over a host link one way"),
    "NUM_CPU_SE": Variable("4", integer(1, 1024), "threads of a CPU executor"),
    "NUM_GPU_SE": Variable(None, COUNT, "blocks of a kernel; by default one for each SM"),
    "P2P_MODE": Variable("0", integer(0, 2), "1 is only one way; 2 is only both ways"),
    "SWEEP_DST": Variable("CG", letters("CGBFUNM"), "letters of the destinations"),
    "SWEEP_EXE": Variable("CDG", letters("CGD"), "letters of the executors"),
    "SWEEP_MAX": Variable("24", integer(0), "most transfers in a test; 0 is all"),
    "SWEEP_MIN": Variable("1", integer(1), "fewest transfers in a test"),
    "SWEEP_RAND_BYTES": _switch("1 draws each size at random up to BYTES"),
    "SWEEP_SEED": Variable(None, integer(), "repeats a random sweep; by default the time"),
    "SWEEP_SRC": Variable("CG", letters("CGBFUNM"), "letters of the sources"),
    "SWEEP_TEST_LIMIT": Variable("0", integer(0), "ends after this many tests; 0 never"),
    "SWEEP_TIME_LIMIT": Variable("0", integer(0), "ends after this many seconds; 0 never"),
    "SWEEP_XGMI_MAX": Variable("-1", integer(-1), "most XGMI hops of a transfer; -1 is any"),
    "SWEEP_XGMI_MIN": Variable("0", integer(0), "fewest XGMI hops of a transfer"),
    "USE_FINE_GRAIN": _switch("1 takes fine-grained memory"),
    "USE_GPU_DMA": _switch("1 copies by DMA in place of kernels"),
    "USE_REMOTE_READ": _switch("1 lets the destination pull"),
}
_LATER = {
    "GFX_BLOCK_ORDER": _of(
        "GT", Variable(None, _ORDER, "the later name of BLOCK_ORDER"), "block_order"
    ),
    "IB_GID_INDEX": _of(
        "IN", Variable("-1", integer(-1, 255), "the GID of each port; -1 chooses"), "gid_index"
    ),
    "IB_PORT_NUMBER": _of(
        "IN", Variable(None, integer(1, 255), "the port of each RDMA device"), "rdma_port"
    ),
    "NIC_SERVICE_LEVEL": _of(
        "IN", Variable("0", integer(0, 15), "the service level"), "service_level"
    ),
    "NIC_TRAFFIC_CLASS": _of(
        "IN", Variable("0", integer(0, 255), "RoCE's traffic class"), "traffic_class"
    ),
    "SHOW_BORDERS": _switch("0 leaves the lines out of tables", "1"),
    "SHOW_PERCENTILES": _list(None, integer(0, 100), "percentiles of the iterations' times"),
    "SWEEP_MAX_POW2": Variable("29", integer(2, 40), "the last power of 2 when BYTES is 0"),
    "SWEEP_MIN_POW2": Variable("10", integer(2, 40), "the first power of 2 when BYTES is 0"),
    "TB_DUMP_CFG_FILE": _text(None, "a .cfg file to which each test is written"),
    "TB_NIC_FILTER": _of(
        "IN", _text(None, "a regular expression for the RDMA devices", check_filter), "rdma_devices"
    ),
    "TDM_BLOCK_ORDER": _of(
        "T", Variable(None, _ORDER, "BLOCK_ORDER where every kernel is T"), "block_order"
    ),
    "TDM_BLOCK_SIZE": _of(
        "T",
        Variable(None, integer(32, 1024, 32), "GFX_BLOCK_SIZE where every kernel is T"),
        "block_size",
    ),
}
_LATER_UNLISTED = {
    "GPU_MAX_HW_QUEUES": _text(None, "HIP reads it. The default here is 16"),
    "HSA_ENABLE_SDMA": _text(None, "HIP reads it"),
    "CLOSEST_NIC": _refused("the nearest NICs are always found. Name others with the executor I"),
    "FILL_COMPRESS": _refused("sources are random, or else they repeat FILL_PATTERN"),
    "GFX_SE_TYPE": _refused("a sub-executor is always a block, and never a warp", "0"),
    "TB_NUM_RANKS": _refused("ranks do not meet over sockets. Start tb with mpiexec or srun", "1"),
    "GFX_KERNEL": _fixed("0", "a kernel is compiled for each form of transfer"),
    "GFX_TEMPORAL": _fixed("3", _TEMPORAL),
    "GFX_WORD_SIZE": _fixed("4", _WORD_SIZE),
    "IP_ADDRESS_FAMILY": _fixed("4", _BY_GID),
    "ROCE_VERSION": _fixed("2", _BY_GID),
    "NIC_RELAX_ORDER": _fixed("1", "memory is always registered with relaxed ordering"),
    "TB_SHOW_ALL_NUMA": _fixed("1", "NUMA nodes without cores are always numbered"),
    "TDM_LDS_BYTES": _fixed("0", "a bulk copy always takes the shared memory that it can use"),
    "USE_HIP_EVENTS": _fixed("1", "a GPU's work is always timed on the GPU"),
    "VALIDATE_ON_DEVICE": _fixed("1", "destinations are always verified on their own device"),
    "VALIDATE_SOURCE": _fixed("0", "a wrong source shows in its destinations"),
    **_unread(
        "NIC_CHUNK_BYTES NIC_CQ_POLL_BATCH", "the rdma path sizes its own requests and polls"
    ),
    **_unread("NIC_FILTER", "TB_NIC_FILTER replaced it"),
    **_unread("NUM_CUS", "NUM_SUB_EXECS replaced it"),
    **_unread("TB_PAUSE", _NO_PAUSE),
    **_unread(
        "TB_RANK TB_MASTER_ADDR TB_MASTER_PORT TB_SEND_USLEEP TB_SINGLE_LOG", "MPI joins the ranks"
    ),
    **_unread(
        "TB_DUMP_LINES DUMP_LINES TB_VERBOSE TB_WALLCLOCK_RATE", "it debugs TransferBench itself"
    ),
    **_unread(
        "TB_FORCE_SINGLE_POD FORCE_SINGLE_POD GROUP_SIZE PARALLEL_LVL", "pods are not supported"
    ),
    **_unread("NUM_LAPS PNP_FLAG_BUFFER PNP_SPIN_LIMIT PNP_STRIDE", "ping-pongs are not supported"),
    **_unread(
        "NUM_FILE_SE NVME_MODE NVME_PAIRED TB_HIPFILE_SKIP_BUF_REGISTER TB_STORAGE_PATHS "
        "TB_STORAGE_ALLOW_BLOCK_WRITE TB_STORAGE_ALLOW_OVERWRITE TB_STORAGE_TIMED_SYNC",
        "storage is not supported",
    ),
    **_unread(
        "BATCHSIZES GRIDSIZES CRITERIA ELEM_BYTES GPU_INDICES NUM_BUFFERS PREWARM_MSEC "
        "TEMPORAL_MASK USE_WALLCLOCK",
        "the presets empty and hbm are not supported",
    ),
}
_OF_LATER_PRESETS = {
    "A2A_LOCAL": _switch("1 adds each device to itself"),
    "BLOCKSIZES": _list("256", integer(32, 1024, 32), "the block sizes to try"),
    "BLOCK_ORDERS": _list("0", _ORDER, "the block orders to try"),
    "CPU_MEM_TYPE": Variable("0", integer(0, 4), _CPU_MEMORY),
    "DST_MEM_TYPE": Variable("0", integer(0, 4), "MEM_TYPE of the destinations"),
    "EXE_INDEX": Variable("0", INDEX, "the GPU that executes"),
    "GFX_SE_LIST": _list(None, COUNT, "the block counts to try; by default 1 and every SM"),
    "GFX_TRANSFER": _text("R0G0->R0G0->R0G0", "the transfers to tune"),
    "GPU_MEM_TYPE": Variable("0", integer(0, 3), _GPU_MEMORY),
    "GROUP_STRIDE": Variable("1", integer(), "the step through a plane that orders it into groups"),
    "KERNELS": _fixed("0", "a kernel is compiled for each form of transfer"),
    "LDS_BYTES": _fixed("0", "a bulk copy always takes the shared memory that it can use"),
    "LOCAL_IDX": Variable("0", INDEX, "the GPU that executes"),
    "MEM_TYPE": Variable("0", integer(0, 4), "GPU_MEM_TYPE; or CPU_MEM_TYPE for host memory"),
    "NIC_PARALLEL_LEVEL": Variable(None, COUNT, "pairs of NICs that two ranks use at once"),
    "NUM_GROUPS": Variable("1", COUNT, "groups in each plane"),
    "NUM_PLANES": Variable("1", COUNT, "planes into which the NICs are split"),
    "NUM_QUEUE_PAIRS": Variable("1", integer(0, 256), "queue pairs of each transfer between NICs"),
    "NUM_RESULTS": Variable(None, INDEX, "how many of the best and worst ranks to show"),
    "NUM_SUB_EXEC": Variable("8", INDEX, "blocks of each transfer"),
    "NUM_SUB_EXECS": _list("4,8,12,16,24,32", COUNT, "the block counts to try"),
    "NUM_TRANSFERS": Variable("1", COUNT, "how many transfers there are to tune"),
    "OUTPUT_FORMAT": _switch("0 prints a list in place of a matrix", "1"),
    "PARALLEL_NODE": _switch("0 takes one pair of ranks at a time", "1"),
    "PLANE_STRIDE": Variable(
        "1", integer(), "the step through the NICs that orders them into planes"
    ),
    "REMOTE_IDX": Variable("1", INDEX, "the other GPU"),
    "RING_SIZE": Variable(None, COUNT, "GPUs in each ring; by default all"),
    "RUN_PARALLEL": _switch("0 takes one GPU at a time", "1"),
    "SE_MAX_BYTES": Variable("128M", checks.size, "a test with more for each block is skipped"),
    "SHOW_DETAILS": _switch("1 also prints every transfer"),
    "SHOW_MIN_ONLY": _switch("0 also prints the fastest GPU", "1"),
    "SIZE_LIST": _list("1K,16M,256M", checks.size, "the sizes to try"),
    "SRC_MEM_TYPE": Variable("0", integer(0, 4), "MEM_TYPE of the sources"),
    "STRIDE": Variable("1", integer(), "the step through the GPUs that orders them into rings"),
    "SWEEP_DIR": _switch("1 reads from the peers in place of writing to them"),
    "SWEEP_FILE": _text("lastSweep.cfg", "the file to which a sweep logs its tests"),
    "TDM_TRANSFER": _text("G0->T0->G0", "the transfers to tune"),
    "TEMPORAL_MODES": _fixed("3", _TEMPORAL),
    "TEST_LIST": _text(
        "1-16", "the numbers of the tests; or dma or gfx or fast", checks.smoke_tests
    ),
    "TIMING_MODE": Variable(
        "-1", integer(-1, 2), "0 the step; 1 an executor; 2 a transfer; -1 chooses"
    ),
    "UNROLLS": _list("1,2,3,4,6,8", integer(1, 32), "the unroll factors to try"),
    "USE_BDMA": _refused("batched DMA is not supported", "0"),
    "USE_CPU_DST_MEM": _switch("1 puts the destinations in host memory"),
    "USE_CPU_MEM": _switch("1 takes host memory in place of a GPU's"),
    "USE_CPU_SRC_MEM": _switch("1 puts the sources in host memory"),
    "USE_DMA_EXEC": _switch("1 copies by DMA in place of kernels"),
    "USE_RDMA_READ": _switch("1 reads in place of writing"),
    "USE_SPRAY": _switch("1 has every block write to all of the peers"),
    "USE_TDM_EXEC": _switch("1 uses the bulk-copy kernel"),
    "VERBOSE": _switch("1 also prints every transfer"),
    "WAVE_ORDERS": _list("0", integer(0, 5), "the wave orders to try"),
    "WORDSIZES": _fixed("4", _WORD_SIZE),
}

OF_1_52 = _LISTED | _UNLISTED | _OF_EARLY_PRESETS
VARIABLES = OF_1_52 | _LATER | _LATER_UNLISTED | _OF_LATER_PRESETS
COMMON, LATER_COMMON = tuple(_LISTED), tuple(_LATER)
"""Every listing shows the first. That of 1.52 shows only those of the second that are set."""
OF_PRESETS = (*_OF_EARLY_PRESETS, *_OF_LATER_PRESETS)
