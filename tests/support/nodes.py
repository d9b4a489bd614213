"""Puts stand-in nodes under the real command line, through its environment alone.

    nodes = Nodes(tmp_path, "hgx-h100", hosts=2)
    nodes.gpu(1, 3)["host_rate"] = 6
    run = nodes.run("healthcheck")

standins/machines.yaml describes the machines. The vendors' libraries are real shared libraries,
whose every function calls the one of its name in a Python module of standins/.

libibverbs is standins/libibverbs.c, where a NIC carries `rate` / `slowdown` by the real clock.
A NIC's `verbs` may give any argument of `StandInVerbs.add`. `nodes.ports` has the running devices.
"""

import ast
import atexit
import copy
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import yaml

from tests.support.commands import ROOT, Command, Finished
from tests.support.standins.sysfs import write_host
from tests.support.verbs import TRANSPORT_IB, TRANSPORT_UNSPECIFIED, StandInVerbs, library_folder

STAND_INS = Path(__file__).with_name("standins")
MACHINES = yaml.safe_load((STAND_INS / "machines.yaml").read_text())
SCALE = 16_384

_LIBRARIES = {
    "nvidia": {
        "libcuda.so.1": "libcuda",
        "libcublas.so.13": "libblas",
        "libnccl.so.2": "libnccl",
        "libnvidia-ml.so.1": "libnvml",
    },
    "amd": {"libamdhip64.so.7": "libhip", "libhipblas.so.3": "libblas", "librccl.so.1": "libnccl"},
}
_LACKING = {"librccl.so.1": ("ncclAlltoAll", "ncclGather", "ncclScatter")}
"""This library stands for those that are older than NCCL 2.28."""
_NUMA_NODES_OF_A_GRACE_GPU = 8
_FORKING_DRIVER = """
import json, os, sys
from linkgauge.orchestrator.model import link_limits
link_limits.MIN_SIZE_BYTES //= int(sys.argv[2])
import linkgauge.orchestrator.driver.session
from linkgauge.orchestrator.cli import main
for arguments in json.loads(sys.argv[1]):
    if not os.fork():
        for number, name in ((1, "out"), (2, "err")):
            os.dup2(os.open(f"{arguments[1]}.{name}", os.O_WRONLY | os.O_CREAT), number)
        sys.exit(main(arguments))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def _exports(module):
    """Yield each function of a library with its parameters. NVML has all that its binding knows."""
    if module == "libnvml":
        binding = Path(find_spec("pynvml").origin).read_text()
        names = set(re.findall(r'_nvmlGetFunctionPointer\("(\w+)"\)', binding))
        yield from ((name, "abcde") for name in names)
        return
    for node in ast.parse((STAND_INS / f"{module}.py").read_text()).body:
        if isinstance(node, ast.FunctionDef) and re.match("cu|hip|hsa|nccl", node.name):
            yield node.name, [parameter.arg for parameter in node.args.args]


def _c_source(module, lacking=()):
    yield "extern long (*stand_in_call)(const char*, const char*, long*);"
    yield "typedef struct { char internal[128]; } ncclUniqueId;"
    for name, parameters in _exports(module):
        if name in lacking:
            continue
        types = ["ncclUniqueId" if each == "unique_id" else "long" for each in parameters]
        declared = ", ".join(f"{kind} p{n}" for n, kind in enumerate(types))
        words = "".join(
            f"(long){'' if kind == 'long' else '&'}p{n}, " for n, kind in enumerate(types)
        )
        call = f'stand_in_call("{module}", "{name}", (long[]){{{words}0}})'
        yield f"long {name}({declared}) {{ return {call}; }}"


@cache
def _built(vendor):
    folder = Path(tempfile.mkdtemp(prefix="linkgauge-stand-ins-"))
    atexit.register(shutil.rmtree, folder)
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-ldl", "-o"]
    preload = (STAND_INS / "preload.c").read_bytes()
    subprocess.run([*build, folder / "preload.so", "-O3"], input=preload, check=True)
    for name, module in _LIBRARIES[vendor].items():
        source = "\n".join(_c_source(module, _LACKING.get(name, ()))).encode()
        subprocess.run([*build, folder / name], input=source, check=True)
    (folder / "hipcc").touch(0o755)
    return folder


def _describe(machine, name):
    host = {"name": name, **copy.deepcopy(MACHINES[machine])}
    host = {"storage_nics": [], "interfaces": []} | host
    shared, nic, places = host.pop("gpu"), host.pop("nic", None), host["gpus"]
    shared["memory_bytes"] = shared["memory_mib"] << 20
    for level in ("l2", "l3"):
        shared[f"{level}_bytes"] = int(shared.get(f"{level}_mib", 0) * 2**20) // SCALE
    host["gpus"], host["nics"] = [], []
    for index, (bus, node) in enumerate(places.items()):
        own = {"address": f"{bus}:00.0", "numa_node": node}
        own["uuid"] = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{bus}.{name}"))
        if "c2c" in shared:  # the first of the GPU's nodes has its memory, and the rest are for MIG
            own["own_numa_node"] = first = len(host["numa"])
            for part in range(_NUMA_NODES_OF_A_GRACE_GPU):
                gib = 0 if part else shared["memory_mib"] / 1024
                host["numa"][first + part] = {"cores": 0, "gib": gib, "is_gpu": True}
        host["gpus"].append(copy.deepcopy(shared) | own)
        place = {"address": f"{bus[:5]}{int(bus[5:], 16) + 2:02x}:00.0", "beside": own["address"]}
        host["nics"] += [nic | place | {"name": f"mlx5_{index}", "numa_node": node}] if nic else []
    return host


class Nodes:
    """Change `hosts` before the first command, which writes them out.

    The GPUs' caches are a 16,384th of their size, so that a copy of 16 KiB is to them
    what one of 256 MiB is to the real ones. All work on a GPU takes `slowdown` times as long.
    """

    def __init__(self, folder, machine, hosts=1, ranks_per_host=1, slowdown=1):
        self.folder, self.ranks_per_host, self.slowdown = folder, ranks_per_host, slowdown
        self.hosts = [_describe(machine, f"node{n + 1}") for n in range(hosts)]
        self.files = folder / "stand-in"
        self.ports = {}

    def gpu(self, host, index):
        return self.hosts[host]["gpus"][index]

    def environment(self):
        libraries = _built("amd" if "hip_version" in self.hosts[0] else "nvidia")
        if not self.files.exists():
            (self.files / "nccl").mkdir(parents=True)
            for host in self.hosts:
                write_host(self.files / host["name"], host)
            self._verbs = StandInVerbs(self.files)
            for host in self.hosts:
                for nic in (*host["nics"], *host["storage_nics"]):
                    self.ports[host["name"], nic["name"]] = self._add_port(host, nic)
            cluster = {"hosts": self.hosts, "ranks_per_host": self.ranks_per_host}
            cluster |= {"libraries": str(libraries), "slowdown": self.slowdown}
            (self.files / "cluster.json").write_text(
                json.dumps(cluster | {"booted_s": time.time()})
            )
        return self._verbs.variables | {
            "STAND_IN": str(self.files),
            "PYTHONPATH": f"{STAND_INS / 'path'}:{ROOT}",
            "LD_LIBRARY_PATH": f"{libraries}:{library_folder()}",
            "LD_PRELOAD": str(libraries / "preload.so"),
            "PATH": f"{libraries}:{Path(sys.executable).parent}:/usr/bin:/bin",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def _add_port(self, host, nic):
        members = {
            "gb_per_s": nic.get("rate", 0.12 * nic["gbit_per_s"]) / self.slowdown,
            "is_active": nic.get("is_active", True),
            "is_cut": nic.get("is_cut", False),
            "transport": TRANSPORT_UNSPECIFIED if nic["driver"] == "efa" else TRANSPORT_IB,
        }
        return self._verbs.add(nic["name"], host["name"], **members | nic.get("verbs", {}))

    def command(self, *arguments, env=None, launcher=()):
        env = self.environment() | (env or {})
        command = Command(self.folder, *arguments, env=env, launcher=launcher)
        try:
            return command.finish()
        finally:
            command.kill()

    def run(self, plan, *settings, out="run", env=None, launcher=()):
        """Run a built-in plan, or one given as text, with these flags and values for `--set`."""
        if ":" in plan:
            (self.folder / "plan.yaml").write_text(plan)
            plan = "plan.yaml"
        run = self.command(*self._arguments(plan, settings, out), env=env, launcher=launcher)
        run.directory = self.folder / out
        return run

    def run_each(self, settings_by_plan):
        """Run built-in plans in turn. One driver forks for each, which saves its imports.

        The least size to which `healthcheck` applies derived limits shrinks as the caches do.
        """
        commands = [self._arguments(plan, each, plan) for plan, each in settings_by_plan.items()]
        launcher = [sys.executable, "-c", _FORKING_DRIVER, json.dumps(commands), str(SCALE)]
        done = self.command(launcher=launcher).expect(0)
        runs = {}
        for plan, code in zip(settings_by_plan, done.stdout.split(), strict=True):
            logs = ((self.folder / f"{plan}.{name}").read_text() for name in ("out", "err"))
            runs[plan] = Finished(int(code), *logs, self.folder / plan)
        return runs

    def _arguments(self, plan, settings, out):
        ranks = len(self.hosts) * self.ranks_per_host
        options = (each if each.startswith("--") else f"--set={each}" for each in settings)
        return ["run", plan, "-o", out, f"--ranks={ranks}", *options]

    def python(self, script):
        """Run a script on the first host, and return what it prints."""
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, env=self.environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def noted(self, kind):
        """Return the lines that the stand-ins have noted, such as their `refusals`."""
        log = self.files / f"{kind}.log"
        return log.read_text().splitlines() if log.exists() else []
