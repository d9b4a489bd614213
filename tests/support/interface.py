"""`python -m tests.support.interface` adds today's public names to the record of released ones."""

import dataclasses
import inspect

import yaml

import linkgauge
from linkgauge import extending
from linkgauge.orchestrator.cli import main
from linkgauge.orchestrator.patterns.keys import keys_of
from linkgauge.orchestrator.patterns.registry import ALIASES, PATTERNS
from linkgauge.orchestrator.plan.model import Counters, RunKeys
from linkgauge.orchestrator.store.schema import SCHEMAS
from tests.support.commands import ROOT

RECORD = ROOT / "tests" / "data" / "released-names.yaml"


def released_names():
    return yaml.safe_load(RECORD.read_text())


def public_names():
    """Return the names that users' programs and plans may rely on, by what they belong to."""
    return {place: set(names) for place, names in (*_python(), *_flags(), *_keys(), *_columns())}


def _python():
    yield "linkgauge", linkgauge.__all__
    yield "linkgauge.extending", extending.__all__
    for function in (linkgauge.run, linkgauge.load, linkgauge.history):
        yield f"arguments of {function.__name__}", inspect.signature(function).parameters
    yield "attributes of Run", (name for name in dir(linkgauge.Run) if name[0] != "_")
    for kind in (linkgauge.Verdict, linkgauge.Finding):
        yield f"fields of {kind.__name__}", (field.name for field in dataclasses.fields(kind))


def _flags():
    for name, command in main.commands.items():
        words = (word for each in command.params for word in (*each.opts, *each.secondary_opts))
        yield f"flags of {name}", (word for word in words if word.startswith("-"))


def _keys():
    yield "built-in plans", (file.stem for file in (ROOT / "plans").glob("*.yaml"))
    yield "aliases of patterns", ALIASES
    yield "keys of counters", Counters.model_fields
    yield "keys of run", RunKeys.model_fields
    for name, pattern in PATTERNS.items():
        yield f"keys of the pattern {name}", keys_of(pattern)


def _columns():
    for dataset, schema in SCHEMAS.items():
        yield f"columns of {dataset}", (f"{column.name} {column.type}" for column in schema)


if __name__ == "__main__":
    record = released_names()
    for place, names in public_names().items():
        record[place] = sorted(names.union(record.get(place, ())))
    RECORD.write_text(yaml.safe_dump(record, default_flow_style=None, width=100))
