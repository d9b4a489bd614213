import gc
import importlib.util
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from linkgauge.workers.counters import SOURCES
from linkgauge.workers.process.sampler import Sampler
from tests.support.commands import ROOT, Command
from tests.support.pauses import run_again_if_paused
from tests.support.sampled import Sampled

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Commands run in other folders, and find the environment's mpiexec and this checkout.
# unpack.sh puts its programs in the cache.
UNPACKED = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "linkgauge-tests"
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{UNPACKED}"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
os.environ.pop("RAY_ADDRESS", None)
# The tests start thousands of processes, and none of them is to compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# A simulated run would wait for the disk for a seventh of its time. Real commands still do.
os.fsync = lambda descriptor: None
os.environ |= {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

SHARING_NOTHING = {
    *("fabric", "importers", "judge", "model", "nodes", "plan", "planner", "present"),
    *("patterns", "results", "store", "test_simulator.py", "test_simulator_fabrics.py"),
    *("kernels", "rows", "test_isolation.py", "test_nic_isolation.py"),
}


@cache
def lacks(marker):
    if marker in ("chromium", "promtool"):
        return not shutil.which(marker)
    if marker == "gpu":
        probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
        found = subprocess.run([sys.executable, "-c", probe], capture_output=True, check=False)
        return found.returncode != 0
    if marker == "guest":
        return not all(map(shutil.which, ("qemu-system-x86_64", "busybox", "ib_write_bw", "rdma")))
    if marker == "hipcc":
        return not all(map(shutil.which, ("hipcc", "hipconfig", "cc")))
    if marker == "mpi":
        return not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py"))
    if marker == "slurm":
        return os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "munged", "ip")))
    if marker == "sshd":
        return not all(map(shutil.which, ("sshd", "ssh", "ssh-keygen")))
    return not importlib.util.find_spec(marker)


def group_of(item):
    """Return the group whose tests take turns, or None for a test that runs wherever there is room.

    Slurm's tests mostly wait, in namespaces of their own, and the guest's share one boot. Other
    tests that start real ranks share loopback, /dev/shm and the GPU.
    """
    markers = {marker.name for marker in item.iter_markers()}
    if own := markers & {"guest", "slurm"}:
        return min(own)
    has_real_ranks = "start" in item.fixturenames or markers & {"gpu", "mpi", "ray"}
    return "host" if has_real_ranks or SHARING_NOTHING.isdisjoint(item.path.parts[-3:]) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.pluginmanager.hasplugin("xdist"):
        return
    # These pause a virtual machine, so they go first, while Slurm's tests do not yet measure rates.
    items.sort(key=lambda item: not item.get_closest_marker("gigabytes"))
    for item in items:
        if not item.get_closest_marker("xdist_group") and (group := group_of(item)):
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Spare the cycle collector the modules and the tests, which stay until the end."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("real_time"):
        return None
    run_again_if_paused(item, nextitem)
    return True


def pytest_runtest_setup(item):
    for marker in ("chromium", "gpu", "guest", "hipcc", "mpi", "promtool", "ray", "slurm", "sshd"):
        if item.get_closest_marker(marker) and lacks(marker):
            if marker != "gpu" and os.environ.get("CI"):
                pytest.fail(f"CI must have {marker}")
            pytest.skip(f"no {marker} here")


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Run the test in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start(tmp_path):
    """Starts `linkgauge ARGUMENTS`, and ends what is left of it after the test."""
    commands = []

    def start_command(*arguments, **options):
        commands.append(Command(tmp_path, *arguments, **options))
        return commands[-1]

    yield start_command
    for command in commands:
        command.kill()


@pytest.fixture
def cli(start):
    return lambda *arguments, **options: start(*arguments, **options).finish()


@pytest.fixture
def start_plan(tmp_path, start):
    """Starts a plan, on CPUs unless `gpus` is given. `dispatch` brings its own launcher."""

    def start_text(text, *arguments, gpus="none", ranks=None, dispatch=None, out="run", **options):
        (tmp_path / "plan.yaml").write_text(text)
        if dispatch == "mpi":
            options["launcher"] = ["mpiexec", "-n", str(ranks or 2)]
        else:
            arguments += ("--ranks", ranks) if ranks else ()
            arguments += ("--dispatch", dispatch) if dispatch else ()
        command = start("run", "plan.yaml", "-o", out, "--gpus", gpus, *arguments, **options)
        command.directory = tmp_path / out
        return command

    return start_text


@pytest.fixture
def run_plan(start_plan):
    return lambda *arguments, **options: start_plan(*arguments, **options).finish()


@pytest.fixture(
    params=[
        "local",
        pytest.param("mpi", marks=pytest.mark.mpi),
        pytest.param("ray", marks=pytest.mark.ray),
    ]
)
def dispatch(request):
    return request.param


@pytest.fixture
def sample():
    samplers = []

    def start(source, gpus):
        samplers.append(Sampler({source: SOURCES[source]}))
        return Sampled(samplers[-1], gpus)

    yield start
    for sampler in samplers:
        sampler.close()


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """Binds GPUs to a kernel driver."""
    monkeypatch.setattr("linkgauge.workers.counters.base.DRIVERS", tmp_path / "drivers")

    def bind(driver, *buses):
        for bus in buses:
            (tmp_path / "drivers" / driver / f"0000:{bus:02x}:00.0").mkdir(parents=True)

    return bind
