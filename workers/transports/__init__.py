"""A transport runs each kind of op over one path."""

from importlib import import_module

from linkgauge.workers.protocol.ops import TRANSPORTS
from linkgauge.workers.protocol.tasks import RoutedOp
from linkgauge.workers.transports.base import Part, TaskContext


def part_for(routed: RoutedOp, context: TaskContext) -> Part:
    """Make a rank's part in an op, with the class that `PARTS` of the path's module names.

    That module is imported only now, because some need a library that only a GPU machine or an MPI
    rank can load. The paths within a node all use `mapped`.
    """
    module = import_module(f"{__name__}.{routed.path if routed.path in TRANSPORTS else 'mapped'}")
    part: Part = module.PARTS[type(routed.op)](routed, context)
    return part
