"""Every component of a run ends as cleared, faulty or untested."""

from collections.abc import Iterable, Mapping
from itertools import chain

from linkgauge.orchestrator.judge.findings import Coverage, Judgement, components_named
from linkgauge.orchestrator.model.component import End
from linkgauge.orchestrator.model.units import counted
from linkgauge.orchestrator.results.query import DeviceIndex, Results


def blamed_names(found: Judgement) -> set[str]:
    """Name the components that the findings keep from being cleared."""
    blamed = components_named(found.findings)
    # A link between two GPUs of a host is repaired with one of them, so neither is cleared.
    inside = (f.components for f in found.findings if len(f.hosts) == 1 and f.devices[1:])
    return blamed | {end for names in inside for name in names for end in name.split("--")}


def coverage_of(
    devices: DeviceIndex, of_files: Mapping[str, Coverage], found: Judgement
) -> dict[str, Coverage]:
    """The topology lists the cables and switches. A NIC that is not for data counts if tested."""
    blamed = blamed_names(found)
    tested = found.tested.difference(*(n.doubted for n in found.notes if n.code == "in_doubt"))

    def coverage(names: Iterable[tuple[str, str]]) -> Coverage:
        states: dict[str, list[str]] = {"cleared": [], "faulty": [], "untested": []}
        for name, host in names:
            if name in blamed or host in blamed:
                states["faulty"].append(name)
            else:
                states["cleared" if name in tested else "untested"].append(name)
        return Coverage(**{state: tuple(own) for state, own in states.items()})

    def counts(nic: End, not_for_data: str | None) -> bool:
        return not not_for_data or nic.name in blamed or nic.name in found.tested

    def of_fabric(sort: str) -> Iterable[str]:
        """A cable that is cut may be known only from the finding that names it."""
        named = (f.components for f in found.findings if f.kind == sort and not f.hosts)
        own = of_files[sort]
        return dict.fromkeys(chain(own.faulty, own.untested, *named))

    nics = ((devices.ends[n], why) for n, why in devices.nics["number", "not_for_data"].rows())
    return {
        "gpu": coverage((end.name, end.host) for end in devices.ends if end.is_gpu),
        "nic": coverage((nic.name, nic.host) for nic, why in nics if counts(nic, why)),
        **{sort: coverage((name, name) for name in of_fabric(sort)) for sort in of_files},
    }


def note_untested_fabric(results: Results, found: Judgement) -> None:
    """Tell a survey whose pairs took no account of the fabric how to test the rest of it."""
    surveys = [test for test in results.tests_with_rows if test.traits.layout == "host_matrix"]
    if not surveys or any(test.params.get("peers") == "cover" for test in surveys):
        return
    graph, faulty = results.switch_graph, set(found.coverage["switch"].faulty)
    # No flow can clear the cables of a faulty switch.
    hidden = {
        cable
        for cable, ends in zip(graph.cables, graph.ends, strict=True)
        if any(graph.switches[switch] in faulty for switch in ends)
    }
    cables, switches = (
        len(set(found.coverage[sort].untested) - hidden) for sort in ("cable", "switch")
    )
    counts = {counted(cables, "cable"): cables}
    counts[f"{switches:,} switch{'es' * (switches != 1)}"] = switches
    if (cables or switches) and len(set(graph.leaves.values())) > 1:
        found.note(
            f"The survey left {' and '.join(filter(counts.get, counts))} untested. With peers: "
            "cover, it chooses flows that test every one that its hosts can reach."
        )
