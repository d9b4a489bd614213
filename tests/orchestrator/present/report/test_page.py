"""Whole reports of simulated clusters are read as markup, and opened in Chromium."""

import json
import os
import re
import subprocess
from contextlib import closing
from itertools import count
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from linkgauge.orchestrator.judge.findings import Finding, Judgement
from linkgauge.orchestrator.model.errors import InputError
from linkgauge.orchestrator.present.blocks import Table, Text
from linkgauge.orchestrator.present.report import write_report
from linkgauge.orchestrator.present.report.page import Page, render
from linkgauge.orchestrator.results.query import open_results
from tests.support import stored
from tests.support.clusters import inventory
from tests.support.reports import VERMILION, WrittenReport, counters_only, hosts, simulated
from tests.support.stored import samples, wipe_pages

HOSTILE = "_$\\x{$</svg><script>a()</script>中"


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """In this survey node2 sends at half speed, and the link from node5 to node3 is slow."""

    def rate(op, alone):
        return 12.5 if op.src.rank == 2 else 15 if (op.src.rank, op.dst.rank) == (5, 3) else 25

    return WrittenReport(simulated(tmp_path_factory.mktemp("run"), "survey", hosts(7), rate))


def test_the_verdict_comes_first_and_only_what_the_run_has_follows(survey):
    assert list(survey.text) == [
        "verdict",
        "evidence",
        "tests",
        "links",
        "tables",
        "hardware",
        "run",
    ]
    assert survey.text["verdict"].startswith("Check: 2 findings.|")
    assert "out 1 bad host with|--exclude=node2" in survey.text["verdict"]
    assert "|42|12.5 GB/s|25.0 GB/s|25.0 GB/s|200 Gbit/s|node2 ->" in survey.text["tests"]
    assert "nccl|2.28.9|all" in survey.text["hardware"]
    assert "|1|node[0-6]|" in survey.text["hardware"]
    assert "<details open" in survey.html


def test_a_heat_map_has_every_link_and_marks_only_the_suspects(survey):
    drawing = survey.drawings["survey"]
    labels = drawing.labels()
    assert (labels.count("12.5"), labels.count("15.0"), labels.count("25.0")) == (6, 1, 35)
    assert "bandwidth (GB/s)" in labels
    assert (drawing.labels(VERMILION), drawing.outlines) == (["node2"], 1)


def test_failures_skips_nodes_left_out_and_an_early_stop_are_told(tmp_path):
    tests = "survey, pointer_chase"
    results = simulated(tmp_path, tests, hosts(3), corrupts=lambda op: op.src.rank == 1)
    gone = {"host": "node9", "slurm_name": None, "ranks": [], "reason": "it hung"}
    results.manifest.update(
        status="stopped",
        stopped_because="the disk is full",
        left_out=[gone | {"is_at_fault": True}],
    )
    report = WrittenReport(results)
    assert "steps: the disk is full." in report.text["verdict"]
    assert "So does|Problems|, below." in report.text["verdict"]
    problems = report.text["problems"]
    assert re.search(
        r"corrupt\|survey\|2\|node1 -> node.*wrong data.*skipped\|pointer_ch", problems
    )
    assert "node9|yes|it hung" in problems
    assert report.drawings["survey"].labels().count("failed") == 2


def test_a_run_without_rows_says_that_nothing_was_measured(tmp_path):
    simulated(tmp_path, "survey", hosts(2))
    for part in sorted(tmp_path.glob("results/*"))[1:]:
        part.unlink()
    report = WrittenReport(open_results(tmp_path))
    assert "nothing was measured" in report.text["verdict"]
    assert list(report.text) == ["verdict", "hardware", "run"]


def test_an_import_without_times_or_hosts_has_a_table(tmp_path):
    counters = stored.samples("task_seconds", {None: 0.25}, host=None, link="k", source="ncu")
    report = WrittenReport(counters_only(tmp_path, "import", counters))
    assert report.text["verdict"].startswith("Counters only")
    assert report.drawings == {}
    assert "task_seconds|k|1|0.250 s" in report.text["counters"]


def test_users_text_stays_text(tmp_path):
    test = f"{{pattern: survey, name: {json.dumps(HOSTILE)}}}"
    cluster = [inventory("$a^$<b>"), inventory('"&amp;\x1b\uffff')]
    report = WrittenReport(simulated(tmp_path, test, cluster))
    assert {HOSTILE, "$a^$<b>", '"&amp;\\x1b\\uffff'} <= set(report.drawings[HOSTILE].labels())
    assert HOSTILE in report.text["tests"]
    assert (report.tags.count("script"), report.tags.count("b")) == (1, 0)


def test_blocks_keep_their_styles_and_long_lists_say_that_they_are_cut():
    table = Table(["word", "figure"], [["x", "1"]] * 1001)
    items = [Text("a<b", "heading"), Text("c", "code"), Text("d", "warning"), table]
    verdict = Judgement([Finding(kind="failed", message="broken")] * 1002)
    html = render(Page("title", [], Text("Check", "bad"), verdict, {"Section": items}))
    assert html.count("<li>broken</li>") == 1000
    assert "1,000 of 1,002 lines. linkgauge check prints them all." in html
    for markup in ('"heading">a&lt;b</h3>', '"code">c</pre>', '"warning">d</p>', "1,000 of 1,001"):
        assert markup in html
    assert html.count('<td>x</td><td class="n">1</td>') == 1000


def test_a_report_that_cannot_be_made_leaves_what_was_there(tmp_path):
    results = counters_only(tmp_path, "import", samples("gpu_power", {0: 1}))
    for path, words in (("no/r.html", "cannot write"), ("manifest.json", "run's own data")):
        with pytest.raises(InputError, match=words):
            write_report(results, tmp_path / path)
    (tmp_path / "r.html").write_text("earlier")
    wipe_pages(tmp_path / "counters/part-000001.parquet")
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match="cannot be read"):
        write_report(results, tmp_path / "r.html")
    assert ((tmp_path / "r.html").read_text(), set(tmp_path.iterdir())) == ("earlier", before)


class Chromium:
    """This drives one tab by the DevTools protocol, over a pair of pipes."""

    def __init__(self, profile):
        flags = [
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update"),
            *("--remote-debugging-pipe", f"--user-data-dir={profile}"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.events, self._ids, self._unread, self._tab = [], count(1), b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._read()).get("id") != request["id"]:
            pass
        return reply["result"]

    def evaluate(self, expression):
        options = {"returnByValue": True, "userGesture": True}
        return self.call("Runtime.evaluate", expression=expression, **options)["result"].get(
            "value"
        )

    def wait_for(self, method, **params):
        """The event may have come already, before the reply to the call that caused it."""
        while not (found := [told for told in self.told(method) if params.items() <= told.items()]):
            self._read()
        return found[0]

    def told(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _read(self):
        while b"\0" not in self._unread:
            data = self._process.stdout.read1()
            assert data, "Chromium ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def close(self):
        self._process.terminate()
        self._process.communicate()


@pytest.mark.chromium
def test_the_page_opens_offline_without_errors_and_saves_its_figures(survey, tmp_path):
    with closing(Chromium(tmp_path / "profile")) as browser:
        for domain in ("Page", "Network", "Runtime", "Log"):
            browser.call(f"{domain}.enable")
        browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
        browser.events.clear()  # The empty page has loaded too.
        browser.call("Page.navigate", url=survey.path.as_uri())
        browser.wait_for("Page.loadEventFired")
        width = browser.evaluate("document.querySelector('svg').getBoundingClientRect().width")
        for kind in ("svg", "png"):
            browser.evaluate(f"document.querySelector('[data-format={kind}]').click()")
            began = browser.wait_for("Page.downloadWillBegin", suggestedFilename=f"survey.{kind}")
            browser.wait_for("Page.downloadProgress", guid=began["guid"], state="completed")
    assert width > 400
    for trouble in ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
        assert browser.told(trouble) == []
    urls = [event["request"]["url"] for event in browser.told("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [survey.path.as_uri()]
    assert "node2" in ElementTree.parse(tmp_path / "survey.svg").getroot().itertext()
    pixels = imread(tmp_path / "survey.png")[..., :3]
    is_navy = (np.abs(pixels * 255 - (0x08, 0x1D, 0x58)) < 3).all(axis=2)
    # Six cells of the 49 are the darkest, in a map that fills about half of the figure.
    assert 0.04 < is_navy.mean() < 6 / 49
