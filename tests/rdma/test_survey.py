"""A survey under real Slurm, on four nodes in the guest. Each has one soft-RoCE device."""

import json
import shlex
import sys

import pytest

from tests.support import guest_python
from tests.support.commands import invoke
from tests.support.guest import LIFETIME_S
from tests.support.slurm_cluster import MPI_OVER_TCP, SCRIPT

pytestmark = [pytest.mark.guest, pytest.mark.timeout(LIFETIME_S)]

# An emulated rank on a busy machine can take long to answer a probe.
ENVIRONMENT = MPI_OVER_TCP | {"LINKGAUGE_SILENCE_S": "240"}
# While an emulated rank is between iterations, a shaped link saves up to 64 kB of credit, which
# makes the next one read high. That is at most a quarter of this size.
SETTINGS = ("transport=rdma", "size=256KiB", "warmups=1", "counters.groups=[]")


@pytest.mark.slurm
@pytest.mark.mpi
def test_a_survey_names_the_slow_device_and_the_cut_one(guest):
    for device, rate in enumerate(("4mbit", "4mbit", "2mbit", "4mbit")):
        guest.slow(device, rate)
    guest.cut(3)
    launch = ["env", *(f"{name}={value}" for name, value in ENVIRONMENT.items())]
    launch += [sys.executable, "-m", "tests.support.guest_forks"]
    launch += [str(SCRIPT), "exec", "head", "srun", "--nodes=4", "--mpi=pmi2"]
    launch += [guest_python.__file__, "-m", "tests.support.guest_rank"]
    launch += ["survey", "-o", "run", "--gpus=none", *(f"--set={each}" for each in SETTINGS)]
    guest.shell(shlex.join([str(SCRIPT), "up", "4"]))
    try:
        guest.shell(shlex.join(launch))
    finally:
        guest.shell(shlex.join([str(SCRIPT), "down"]))
    checked = invoke("check", "run", "--json", folder=guest.folder).expect(1)
    assert checked.manifest["status"] == "complete"
    found = json.loads(checked.stdout)
    down, slow = sorted(found["findings"], key=lambda finding: finding["symptom"])
    assert (down["symptom"], down["components"]) == ("down", ["node4:rxe3"])
    assert (slow["symptom"], slow["components"]) == ("slow", ["node3:rxe2"])
    assert slow["measured"] / slow["expected"] == pytest.approx(0.5, abs=0.1)
    (left_out,) = (note for note in found["notes"] if "left out" in note)
    assert "rxe[0-1,3] of node3, rxe[0-2] of node4" in left_out
    assert "NIC rxe2 of node3 is slow" in invoke("show", checked.directory).stdout
