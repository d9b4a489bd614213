"""All checks of a run."""

from collections.abc import Sequence

from linkgauge.orchestrator.check import hardware
from linkgauge.orchestrator.check.baselines import LEAST_HOSTS
from linkgauge.orchestrator.check.findings import Finding, Verdict, host_list, in_order
from linkgauge.orchestrator.check.limits import check_limits
from linkgauge.orchestrator.check.links import Row, links_of
from linkgauge.orchestrator.check.slow import check_slowness
from linkgauge.orchestrator.store.reader import Run
from linkgauge.orchestrator.units import counted


def check(run: Run) -> Verdict:
    verdict = Verdict()
    tests = run.manifest["plan"]["tests"]
    for rows in run.rows_by_test():
        test = tests[rows[0]["test_index"]]
        title = f"{test['name']} {test['sweep']}".strip()
        check_slowness(title, test["pattern"], links_of(rows), verdict)
        check_limits(title, test["params"], rows, verdict)
        _check_statuses(title, rows, verdict)
    devices = run.table("devices").to_pylist()
    wanted = [(test["params"]["expect"] or {}).get("gpus_per_host") or 0 for test in tests]
    hardware.check_gpu_counts(devices, max(wanted), verdict)
    hardware.check_pcie(devices, verdict)
    _say_what_is_unknown(run, verdict)
    verdict.exclude = host_list(map(_slurm_names(run).__getitem__, verdict.bad_hosts))
    return verdict


def _check_statuses(title: str, rows: Sequence[Row], verdict: Verdict) -> None:
    for status in ("corrupt", "failed", "timeout"):
        if bad := [row for row in rows if row["status"] == status]:
            hosts = in_order(row[end] for row in bad for end in ("src_host", "dst_host"))
            # Wrong data between two hosts could be the fault of either.
            within = (row["src_host"] for row in bad if row["src_host"] == row["dst_host"])
            is_local_damage = status == "corrupt" and bad[0]["op"] != "collective"
            message = f"{title}: {counted(len(bad), 'op')} ended as {status}: {bad[0]['reason']}."
            at_fault = tuple(in_order(within)) if is_local_damage else ()
            verdict.findings.append(Finding("failed", message, title, tuple(hosts), at_fault))


def _say_what_is_unknown(run: Run, verdict: Verdict) -> None:
    if "ok" not in run.statuses:
        verdict.findings.append(Finding("failed", "nothing was measured."))
    elif not verdict.compared:
        verdict.notes.append(
            "There is too little data to tell whether anything is slow. That takes a survey of "
            f"{LEAST_HOSTS} hosts or more, one test on as many like hosts, an all_to_all of 4 GPUs "
            "or more, or expect: limits."
        )
    if skipped := run.statuses["skipped"]:
        verdict.notes.append(f"{counted(skipped, 'op')} did not run; linkgauge show says why.")
    if run.manifest["status"] != "complete":
        verdict.notes.append("The run did not finish, so its later steps are not judged.")


def _slurm_names(run: Run) -> dict[str, str]:
    """Slurm's own names, if they differ: some launchers hand one node's name to all."""
    names = {host: entry["slurm_name"] for host, entry in run.manifest["hosts"].items()}
    if None in names.values() or len(set(names.values())) < len(names):
        return {host: host.split(".")[0] for host in names}
    return names
