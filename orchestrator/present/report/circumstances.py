"""These tables say what a run was measured on, how it was started, and what went wrong in it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from linkgauge.orchestrator.model.hosts import host_list
from linkgauge.orchestrator.model.units import format_size
from linkgauge.orchestrator.present.blocks import Block, Table, Text, filled_table, warning
from linkgauge.orchestrator.present.report.page import Folded, Item
from linkgauge.orchestrator.present.tables.cells import name_of
from linkgauge.orchestrator.results.query import Results
from linkgauge.orchestrator.results.tallies import flags_of, reasons_of
from linkgauge.orchestrator.store.manifest import Manifest
from linkgauge.orchestrator.store.schema import FLAGS

_MAX_GPUS_LISTED = 128
_MAX_TESTS_NAMED = 8
_AT_FAULT = {True: "yes", False: "no", None: "perhaps"}
_COLUMNS_OF_WORDS = ("test", "first", "reason", "at fault", "means", "tests")


def problems(results: Results) -> Iterator[Block]:
    manifest = results.manifest
    tables = {
        "Failed and skipped ops": _reasons(results),
        "Nodes left out": (
            {"host": e["host"], "at fault": _AT_FAULT[e["is_at_fault"]], "reason": e["reason"]}
            for e in manifest.get("left_out", ())
        ),
        "Flags": _flags(results),
    }
    for heading, lines in tables.items():
        for table in filled_table(lines, _COLUMNS_OF_WORDS):
            yield from (Text(heading, "heading"), table)
    for source in (manifest, *manifest.get("imports", ())):
        yield from map(warning, source["warnings"])


def _reasons(results: Results) -> Iterator[dict[str, str]]:
    """Put faults first, so that they are not the ones that are cut off."""
    reasons = [reason for own in reasons_of(results).values() for reason in own]
    reasons.sort(key=lambda r: (r.status == "ok", r.status == "skipped", r.test_index, -r.count))
    for reason in reasons:
        yield {
            "status": "note" if reason.status == "ok" else reason.status,
            "test": results.tests[reason.test_index].title,
            "ops": f"{reason.count:,}",
            "first": name_of(reason.first, with_host=True),
            "reason": reason.text,
        }


def _flags(results: Results) -> Iterator[dict[str, str]]:
    by_flag: dict[str, Counter[str]] = defaultdict(Counter)
    for index, counts in flags_of(results).items():
        for flag, count in counts.items():
            by_flag[flag][results.tests[index].title] += count
    for flag, by_test in sorted(by_flag.items()):
        names = [f"{title} ({count:,})" for title, count in by_test.items()]
        if more := len(names[_MAX_TESTS_NAMED:]):
            names[_MAX_TESTS_NAMED:] = [f"and {more} more"]
        total, meaning = f"{by_test.total():,}", FLAGS.get(flag, "")
        yield {"flag": flag, "ops": total, "means": meaning, "tests": "; ".join(names)}


def hardware(results: Results) -> Iterator[Item]:
    """Put like hosts on one line, so that the odd one stands out."""
    gib = (pl.col("memory_bytes") / 2**30).round()
    pcie = pl.col("narrowest_gt_per_s", "narrowest_width")
    # Several ranks may have the same GPU or NUMA node, each under a name of its own.
    part = pl.when(pl.col("uuid") != "").then("uuid").otherwise("local_name")
    parts = results.device_index.frame.filter(part.is_first_distinct().over("host"))
    kinds = parts.group_by(
        "host", "is_gpu", "model", gib, "cache_bytes", "sm_count", pcie, maintain_order=True
    )
    alike = kinds.len().group_by(pl.exclude("host"), maintain_order=True).agg("host")
    lines = (
        {
            "device": "GPU" if is_gpu else "host memory",
            "model": model or "",
            "memory": f"{gib:,.0f} GiB" if gib else "",
            "cache": format_size(cache_bytes) if cache_bytes else "",
            "SMs": str(sms or ""),
            "narrowest PCIe": f"{speed:g} GT/s x{width}" if speed and width else "",
            "per host": str(count),
            "hosts": host_list(hosts),
        }
        for is_gpu, model, gib, cache_bytes, sms, speed, width, count, hosts in alike.iter_rows()
    )
    yield from filled_table(lines, left=("model", "narrowest PCIe", "hosts"))
    columns = pl.col("host", "device", "uuid", "pci_address", "numa_node")
    gpus = results.devices.filter(pl.col("uuid") != "").select(columns.cast(str).fill_null(""))
    if 0 < gpus.height <= _MAX_GPUS_LISTED:
        headers = ("host", "device", "UUID", "PCI address", "NUMA")
        yield Folded("Each GPU", [Table(headers, gpus.rows(), range(5))])
    yield from filled_table(_versions(results.manifest), left=("version", "hosts"))


def _versions(manifest: Manifest) -> Iterator[dict[str, str]]:
    found: dict[str, dict[str, list[str]]] = {}
    for host, entry in manifest["hosts"].items():
        for name, version in entry["versions"].items():
            found.setdefault(name, {}).setdefault(version, []).append(host)
    for name, version in manifest["versions"].items():
        found.setdefault(name, {version: []})
    for name, by_version in found.items():
        for version, hosts in by_version.items():
            where = "all" if hosts and len(hosts) == len(manifest["hosts"]) else host_list(hosts)
            yield {"software": name, "version": version, "hosts": where}


def provenance(manifest: Manifest) -> Iterator[Item]:
    plan = manifest["plan"]
    facts = {
        "run": manifest["run_id"],
        "status": manifest["status"],
        "started": manifest["started"],
        "resumed": ", ".join(entry["time"] for entry in manifest.get("resumed", ())),
        "ended": manifest.get("ended"),
        "dispatcher": manifest["dispatcher"] if plan["tests"] else None,
        "command": shlex.join(manifest.get("command", ())),
        "its exit code": manifest.get("exit_code"),
        "overrides": " ".join(plan["overrides"]),
        "imported": ", ".join(f"{e['file']} ({e['format']})" for e in manifest.get("imports", ())),
        **{f"Slurm {key}": value for key, value in (manifest["slurm"] or {}).items()},
    }
    known = [(name, str(value)) for name, value in facts.items() if value not in (None, "")]
    yield Table((), known, (0, 1))
    if plan["text"]:
        yield Folded("The plan", [Text(plan["text"], "code")])
    if variables := list(manifest["environment"].items()):
        yield Folded("Environment", [Table(("variable", "value"), variables, (0, 1))])
