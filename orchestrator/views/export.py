"""A run's results as CSV and JSON."""

import csv
import json
from typing import Any, TextIO

from linkgauge.orchestrator.store.reader import Run

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(run: Run, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(run.results.column_names)
    for batch in run.results.to_batches(4096):
        writer.writerows(map(_cell, row.values()) for row in batch.to_pylist())


def write_json(run: Run, out: TextIO) -> None:
    """An array with an object for each row, one to a line."""
    separator = "\n"
    out.write("[")
    for batch in run.results.to_batches(4096):
        for row in batch.to_pylist():
            out.write(separator + json.dumps(row | {"params": json.loads(row["params"])}))
            separator = ",\n"
    out.write("\n]\n")


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(value)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return value
