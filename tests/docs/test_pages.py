"""The manual says what the code does."""

import re
from typing import get_args

import click
import pytest

from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.model import roster
from linkgauge.orchestrator.model.conditions import Condition
from linkgauge.orchestrator.patterns.base import Expect
from linkgauge.orchestrator.patterns.keys import keys_of
from linkgauge.orchestrator.patterns.registry import PATTERNS
from linkgauge.orchestrator.plan.loader import parse_plan
from linkgauge.orchestrator.planner.outline import outline
from linkgauge.orchestrator.store.schema import FLAGS, SCHEMAS
from linkgauge.plans import built_in_plans
from tests.support import metric_table
from tests.support.commands import PAGES, ROOT

PLANS = [plan for text in PAGES.values() for plan in re.findall(r"```yaml\n(.*?)```", text, re.S)]


def missing(names, *pages):
    text = "".join(PAGES[ROOT / "docs" / f"{page}.md"] for page in pages)
    return [name for name in names if not re.search(rf"[`{{ ]{name}[`:.]", text)]


@pytest.mark.parametrize("text", PLANS, ids=range(len(PLANS)))
def test_every_plan_runs_whole_on_a_cluster_of_gpu_nodes(text):
    tests = outline(parse_plan(text, "docs"), roster.described(4, 8)).tests
    assert [(item.ops > 0, item.skipped) for item in tests] == [(True, {})] * len(tests)


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_table_of_metrics_is_the_catalogues():
    assert metric_table.PAGE.read_text() == metric_table.page()


def test_every_key_column_and_flag_is_described():
    keys = {key for pattern in PATTERNS.values() for key in keys_of(pattern)}
    pages = ("plans", "patterns", "engine", "contention", "congestion", "collectives")
    assert missing([*keys, *PATTERNS, *built_in_plans()], *pages) == []
    assert missing(Expect.model_fields, "check") == []
    columns = [name for schema in SCHEMAS.values() for name in schema.names]
    assert missing([*columns, *FLAGS, *get_args(Condition)], "results") == []


def test_every_option_is_described():
    text = "".join(PAGES.values())
    parameters = [each for command in main.commands.values() for each in command.params]
    options = [each.opts for each in parameters if isinstance(each, click.Option)]
    assert [names for names in options if not any(name in text for name in names)] == []
