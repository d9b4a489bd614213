"""How each kind of op runs over each path."""

from importlib import import_module

from linkgauge.workers.ops import Path, RoutedOp
from linkgauge.workers.transports.base import Context, Part

# Each module has `PARTS`, a class for each kind of op. It is imported when first used, because
# some need a library that only a GPU machine or an MPI rank can load.
MODULES: dict[Path, str] = {
    "local": "mapped",
    "peer": "mapped",
    "host": "mapped",
    "ipc": "mapped",
    "shm": "mapped",
    "tcp": "tcp",
    "mpi": "mpi",
    "nccl": "nccl",
}


def part_for(routed: RoutedOp, context: Context) -> Part:
    module = import_module(f"{__name__}.{MODULES[routed.path]}")
    part: Part = module.PARTS[type(routed.op)](routed, context)
    return part
