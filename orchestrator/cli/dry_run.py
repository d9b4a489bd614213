"""`linkgauge plan` says what a run would do."""

import gc
import json
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from linkgauge.orchestrator.cli.options import Gpus, allow_one_of, print_json, with_letter_u
from linkgauge.orchestrator.cli.progress import describe_cluster
from linkgauge.orchestrator.dispatch.local import LocalDispatcher
from linkgauge.orchestrator.driver.agents import Agents
from linkgauge.orchestrator.driver.startup import discover
from linkgauge.orchestrator.fabric.files import read_topology
from linkgauge.orchestrator.fabric.graph import graph_of
from linkgauge.orchestrator.fabric.matching import matched, named_hosts
from linkgauge.orchestrator.fabric.topology import Topology
from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.model.interrupts import Interrupt
from linkgauge.orchestrator.model.switch_graph import SwitchGraph
from linkgauge.orchestrator.model.units import counted, format_seconds, format_size
from linkgauge.orchestrator.plan.loader import load_plan
from linkgauge.orchestrator.planner.coverage import Share
from linkgauge.orchestrator.planner.outline import Outline, outline
from linkgauge.orchestrator.planner.steps import PlannedStep, plan_steps
from linkgauge.orchestrator.present.blocks import Block, Text, filled_table, warning
from linkgauge.orchestrator.present.terminal import console, print_blocks, print_warnings

_REASONS_SHOWN = 3
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
"""At Python's own threshold, the cycle collector takes a third of a large plan's time."""


def plan(
    source: str,
    gpus: Gpus,
    settings: tuple[str, ...],
    letter_u: str | None,
    ranks: int | None,
    hosts: int | None,
    gpus_per_host: int | None,
    topology: tuple[str, ...],
    **form: bool,
) -> int:
    """Fit a plan to this machine or a described cluster. Return 1 if its topology has a fault."""
    is_described = hosts is not None or gpus_per_host is not None or bool(topology)
    if is_described and gpus is not None:
        raise click.UsageError("--gpus is for this machine; use --gpus-per-host.")
    allow_one_of(steps=form["steps"], json=form["json"])
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # `cli.main` restores it.
    loaded = load_plan(source, with_letter_u(settings, letter_u))
    print_warnings(loaded.warnings)
    fabric = read_topology(topology)
    nics = _hosts_of(fabric, hosts) if topology else {}
    hosts = len(nics) or hosts
    if hosts in (None, 1):
        ranks = ranks or loaded.local_ranks
    if is_described:
        cluster = roster.described(hosts or 1, gpus_per_host or 0, ranks, nics)
        cluster.switch_graph = _graph_of(fabric, nics)
    else:
        with closing(LocalDispatcher()) as dispatcher:
            agents = Agents(dispatcher, Interrupt())
            cluster = discover(agents, ranks, gpus, loaded.run.leaves_busy_gpus)
    fitted, out = outline(loaded, cluster), console()
    cabling: dict[str, Any] = {"ok": True, "findings": [], "bad_hosts": [], "notes": []}
    of_cabling: list[Block] = []
    if topology:
        from linkgauge.orchestrator.cli.dry_run_cabling import judged

        cabling, of_cabling = judged(fabric, nics)
    if form["json"]:
        print_json(_as_json(fitted, cabling))
        return 0 if cabling["ok"] else 1
    if form["steps"]:
        # A large survey has millions of lines, so each step is printed as soon as it is planned.
        for number, step in enumerate(plan_steps(fitted.plan.tests, cluster), start=1):
            print_blocks(_step_blocks(number, step), out)
        out.print()
    print_blocks([*_outline_blocks(fitted, _shares(fitted, cabling)), *of_cabling], out)
    return 0 if cabling["ok"] else 1


def _hosts_of(topology: Topology, count: int | None) -> dict[str, list[str]]:
    """Return the first so many hosts that a topology names, each with its NICs."""
    hosts = named_hosts(topology)
    if not hosts and not count:
        raise InputError("the topology names no host. Say how many there are with --hosts.")
    if hosts and count and count > len(hosts):
        raise InputError(
            f"--hosts is {count:,}, but the topology has {counted(len(hosts), 'host')}."
        )
    return dict(list(hosts.items())[:count])


def _graph_of(topology: Topology, hosts: Collection[str]) -> SwitchGraph:
    """A run will trace the routes of a fabric that has only a cabling plan."""
    graph = graph_of(matched(topology, dict.fromkeys(hosts, ())), hosts)
    if topology.on_basis("discovered") or not topology.on_basis("planned"):
        return graph
    return replace(graph, addresses={link: str(link) for link in range(2 * len(graph.cables))})


def _shares(outline: Outline, cabling: dict[str, Any]) -> dict[str, Share]:
    """The totals of cables and switches are those that a verdict would have."""
    shares = outline.coverage.shares()
    for sort in ("cable", "switch") if "coverage" in cabling else ():
        total = cabling["coverage"][sort]["total"]
        shares[sort] = Share(total, min(total, shares[sort].tested))
    return shares


def _as_json(outline: Outline, cabling: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": outline.plan.name,
        "hosts": len(outline.cluster.hosts),
        "ranks": len(outline.cluster.ranks),
        "steps": outline.steps,
        "ops": outline.ops,
        "memory_bytes": outline.memory_bytes,
        "estimated_seconds": outline.estimated_s,
        "warnings": outline.warnings,
        "coverage": {sort: own._asdict() for sort, own in _shares(outline, cabling).items()},
        **{key: cabling[key] for key in ("findings", "bad_hosts", "notes")},
        "tests": [
            {
                "name": item.test.name,
                "pattern": item.test.pattern,
                "sweep": item.test.sweep,
                "params": json.loads(item.test.params_json),
                "steps": item.steps,
                "ops": item.ops,
                "paths": sorted(item.paths),
                "skipped": dict(item.skipped),
                "memory_bytes": item.memory_bytes,
                "estimated_seconds": item.estimated_s,
            }
            for item in outline.tests
        ],
    }


def _outline_blocks(outline: Outline, shares: dict[str, Share]) -> Iterator[Block]:
    yield Text(f"{outline.plan.name}, for {describe_cluster(outline.cluster)}", "heading")
    meant = [item for item in outline.tests if item.test.params.applies_to(outline.cluster)]
    lines = (
        {
            "test": item.test.title,
            "paths": " ".join(sorted(item.paths)) or "-",
            "steps": f"{item.steps:,}",
            "ops": f"{item.ops:,}",
            "memory": format_size(item.memory_bytes),
            "time": format_seconds(item.estimated_s),
        }
        for item in meant
    )
    yield from filled_table(lines, left=("paths",))
    others = (test for test in outline.plan.tests if not test.params.applies_to(outline.cluster))
    for name in dict.fromkeys(test.name for test in others):
        yield Text(f"{name} is not meant for such a cluster, and would not run.")
    for item in meant:
        for reason, count in item.skipped.most_common(_REASONS_SHOWN):
            yield Text(f"{item.test.title} would skip {counted(count, 'op')}: {reason}", "warning")
    yield from map(warning, outline.warnings)
    if len(outline.cluster.hosts) > 1 and (nics := shares["nic"]).total:
        yield Text(f"It would test {nics.tested:,} of {counted(nics.total, 'NIC')}.")
    if (cables := shares["cable"]).tested:
        yield Text(
            f"It would cross {cables.tested:,} of {counted(cables.total, 'cable')} in both "
            f"directions, and {shares['switch'].tested:,} of {shares['switch'].total:,} switches."
        )
    yield Text(
        f"{counted(outline.steps, 'step')} and {counted(outline.ops, 'op')}, with at most "
        f"{format_size(outline.memory_bytes)} on a device, in roughly "
        f"{format_seconds(outline.estimated_s)}."
    )


def _step_blocks(number: int, step: PlannedStep) -> Iterator[Block]:
    yield Text(f"step {number}: {step.test.title} {step.condition or ''}".strip(), "heading")
    for routed in step.ops:
        role = ", in the background" if routed.op.background else ""
        yield Text(f"  {routed.op} ({routed.path}{role})")
    yield from (Text(f"  {skip.op} (skipped: {skip.reason})") for skip in step.skipped)
