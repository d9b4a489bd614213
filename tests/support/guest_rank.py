"""Starts `linkgauge run ARGUMENTS` as one task of srun, in a way that spares an emulated core.

It polls MPI less often. It exits with 0 once the run is stored, and leaves judging it to the host.
"""

import sys

from linkgauge.orchestrator.cli import commands, main
from linkgauge.orchestrator.dispatch import mpi

_PAUSE_S = 0.1

if __name__ == "__main__":
    assert all((mpi._Mailbox.pause_s, mpi._WORKER_WAIT_S, commands.open_results))
    mpi._Mailbox.pause_s = mpi._WORKER_WAIT_S = _PAUSE_S
    commands.open_results = lambda directory: sys.exit()
    main(["run", *sys.argv[1:]])
