"""Real Slurm over several hosts of this machine, through testcluster.sh. Needs root."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from tests.support.commands import wait_until
from tests.support.fabric import Fabric

SCRIPT = Path(__file__).with_name("testcluster.sh")

# Under srun, the MPICH wheel's own choice of transport can hang as it starts.
MPI_OVER_TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}

_NUMBERS = count()


class SlurmCluster:
    def __init__(self, nodes, gpus=(0,)):
        """Slurm counts `gpus` on the nodes in turn, and the last number on the rest."""
        self.nodes = [f"node{number}" for number in range(1, nodes + 1)]
        name = f"lg{os.getpid()}x{next(_NUMBERS)}"
        self.env = {"TC_NAME": name, "TC_DIR": f"{tempfile.gettempdir()}/{name}", **MPI_OVER_TCP}
        self.env["TC_GPUS"] = " ".join(map(str, gpus))

    def __enter__(self):
        self.control("up", len(self.nodes))
        return self

    def __exit__(self, *error):
        self.control("down")

    def control(self, *arguments):
        command = [SCRIPT, *map(str, arguments)]
        subprocess.run(command, env=os.environ | self.env, check=True, stdout=subprocess.DEVNULL)

    def add_fabric(self, racks=1, spines=1, nics=2, mbit_per_s=100, uplink_mbit_per_s=None):
        """Give each node the NICs fab0, fab1 and so on. They go when the cluster does."""
        return Fabric(self, racks, spines, nics, mbit_per_s, uplink_mbit_per_s)

    def crash(self, node):
        self.control("crash", node)
        self.nodes.remove(node)

    def on(self, host):
        """What to put before a command to run it on that host."""
        return ["env", *(f"{k}={v}" for k, v in self.env.items()), str(SCRIPT), "exec", host]

    def ask(self, *command, host="head"):
        return subprocess.check_output([*self.on(host), *command], text=True, timeout=30).strip()

    def sbatch(self, script, *options, arguments=(), folder):
        """Run a batch script in `folder`, and return Slurm's record of the job and its log."""
        command = [*self.on("head"), "env", f"LINKGAUGE_PYTHON={sys.executable}", "sbatch"]
        command += ["--parsable", "--output=log", *options, script, *arguments]
        job_id = subprocess.check_output(command, cwd=folder, text=True).strip()
        wait_until(lambda: not self.ask("squeue", "-h", "-j", job_id), 200, 0.25)  # --wait is slow.
        return self.ask("scontrol", "show", "job", job_id), (folder / "log").read_text()

    def leftovers(self, nodes):
        """The processes of linkgauge, Ray and srun on those nodes, and their shared memory."""
        listing = (
            "ps -eo comm,args | grep -E '^(python|srun|ray|gcs)' | grep -v defunct; ls /dev/shm"
        )
        return {
            node: found for node in nodes if (found := self.ask("sh", "-c", listing, host=node))
        }

    def shape(self, mbit_per_s, **others):
        for node in self.nodes:
            rate = others.get(node, mbit_per_s)
            self.control("slow", node, f"{round(rate * 1000)}kbit" if rate else "off")

    def iperf3_gb_per_s(self, src, dst):
        """Return the median of what arrives in each interval, which a pause does not move."""
        server = [*self.on(src), "timeout", "30", "iperf3", "--server", "--one-off", "--forceflush"]
        client = [*self.on(dst), "iperf3", "--client", src, "--reverse", "--json"]
        with subprocess.Popen(server, stdout=subprocess.PIPE, text=True) as process:
            next(line for line in process.stdout if "listening" in line)
            output = subprocess.check_output([*client, "--time=4", "--interval=0.5"], timeout=30)
            process.communicate()
        intervals = json.loads(output)["intervals"]
        return statistics.median(each["sum"]["bits_per_second"] for each in intervals) / 8e9
