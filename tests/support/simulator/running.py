"""Runs plans on a simulated cluster, and holds the verdict to the truth."""

from dataclasses import dataclass
from functools import cached_property

from linkgauge.orchestrator.driver import loop
from linkgauge.orchestrator.fabric.merging import merged
from linkgauge.orchestrator.judge.check.verdict import check
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.plan.loader import load_plan, parse_plan
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.store.reader import StoredRun, open_run
from tests.support.simulated import Silent
from tests.support.simulator.cluster import SimulatedCluster
from tests.support.simulator.dispatcher import ClusterDispatcher
from tests.support.simulator.faults import SlowSwitch
from tests.support.simulator.naming import TrueNames
from tests.support.simulator.topologies import discovery

_NO_COUNTERS = "counters.groups=[]"


@dataclass(frozen=True)
class SimulatedRun:
    cluster: SimulatedCluster
    run: StoredRun

    @cached_property
    def results(self):
        return Results(self.run)

    @cached_property
    def verdict(self):
        return check(self.results)

    @property
    def wrongly_excluded(self):
        """The verdict excludes these hosts, though they are healthy."""
        faulty = set(self.cluster.faulty_hosts)
        return [host for host in self.verdict.bad_hosts if host not in faulty]

    @property
    def unnamed_nics(self):
        """No finding names these faulty NICs. A host's name counts if all its NICs are faulty."""
        faulty = self.cluster.faulty_nics
        named = {name for finding in self.verdict.findings for name in finding.components}
        for host in named.intersection(self.cluster.faulty_hosts):
            if (own := {f"{host}:fab{rail}" for rail in range(self.cluster.nics)}) <= faulty:
                named |= own
        return faulty - named

    @cached_property
    def named_components(self):
        """The findings name these, here in the words of `cluster.faulty_components`."""
        names = TrueNames(self.cluster, self.results.switch_graph)
        findings = self.verdict.findings
        return {own for f in findings for name in f.components for own in names.of(name)}

    @property
    def suspects(self):
        """Under unknown routing, a switch that is named stands for its uplinks too."""
        named = self.named_components
        return named.union(*(self._uplinks.get(name, ()) for name in named))

    @property
    def has_faults_among_suspects(self):
        """A switch whose fault is only in its uplinks is among them if those all are."""
        suspects, faults = self.suspects, self.cluster.faults
        in_uplinks = (f.switch for f in faults if isinstance(f, SlowSwitch) and f.only_uplinks)
        whole = {switch for switch in in_uplinks if self._uplinks[switch] <= suspects}
        return self.cluster.faulty_components <= suspects | whole

    @cached_property
    def _uplinks(self):
        switches = self.cluster.switches
        return {
            name: {switches.cable_names[link // 2] for link in links}
            for name, links in zip(switches.names, switches.up, strict=True)
        }

    @property
    def names_exactly_the_faults(self):
        """The findings name every faulty component, and nothing else."""
        is_specific = all(finding.components for finding in self.verdict.findings)
        return is_specific and self.named_components == self.cluster.faulty_components


def survey(directory, cluster, *settings, seed=0, files=()):
    """Run the built-in survey, with settings as `--set` takes them, such as `peers=8`.

    `files` are functions of topologies.py. A fabric with static routes always has its `discovery`.
    """
    return _run(directory, cluster, load_plan("survey", [_NO_COUNTERS, *settings]), seed, files)


def run_test(directory, cluster, test, seed=0, files=()):
    """Run one test, given as YAML, or several with commas between them."""
    plan = parse_plan(f"tests: [{test}]", "plan.yaml", [_NO_COUNTERS])
    return _run(directory, cluster, plan, seed, files)


def topology_of(cluster, files=()):
    given = dict.fromkeys([discovery, *files] if cluster.routing == "static" else files)
    return merged(file(cluster) for file in given)


def _run(directory, cluster, plan, seed, files):
    options = loop.Options(directory, topology=topology_of(cluster, files))
    loop.run(plan, ClusterDispatcher(cluster, seed), options, Silent(), Interrupt())
    return SimulatedRun(cluster, open_run(directory))
