"""What the MPI library can do. Importing this starts MPI."""

import ctypes
import os
from functools import cache

from mpi4py import MPI

from linkgauge.workers.inventory import MpiSupport

# Libraries that have no query say it through the setting that turns it on.
_GPU_SWITCHES = ("MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA", "MVP_ENABLE_GPU")


@cache
def data_communicator() -> MPI.Intracomm:
    """Apart from the control messages. The first call is collective: make it as MPI starts."""
    return MPI.COMM_WORLD.Dup()


def support() -> MpiSupport:
    """Asked, never tried: a library that does not take GPU memory crashes on it."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    switched_on = any(os.environ.get(name) == "1" for name in _GPU_SWITCHES)
    return MpiSupport(
        threads=MPI.Query_thread() == MPI.THREAD_MULTIPLE,
        gpu_memory=bool(query()) if query else switched_on,
    )
