"""Imports and calls a user's function. Nothing but a worker ever does."""

import importlib.util
import json
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from linkgauge.workers.protocol.messages import WorkError
from linkgauge.workers.protocol.ops import Function
from linkgauge.workers.workloads.functions.built import Built


def build(op: Function, device: str) -> Built:
    source, _, name = op.name_in_plan.rpartition(":")
    module = _explained(op, partial(_imported, source, op.folder))
    if not callable(make := getattr(module, name, None)):
        raise WorkError(f'{source} has no function "{name}"')
    step = _explained(op, partial(make, device, **json.loads(op.arguments)))
    if not callable(step):
        raise WorkError(
            f"{op.name_in_plan} must return a function that does one step of the work, but it "
            f"returned a value of type {type(step).__name__}"
        )
    return Built(partial(_explained, op, step))


@cache
def _imported(source: str, folder: str) -> ModuleType:
    """Import a file or a module. As for a script, what lies beside it can be imported too."""
    if not source.endswith(".py"):
        sys.path.insert(0, folder)
        return importlib.import_module(source)
    if not (path := Path(folder, source)).is_file():
        raise WorkError(f"{path} is not on this host. Put it where every node can read it")
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"workload_{path.stem}", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explained(op: Function, call: Callable[[], Any]) -> Any:
    """Make the call, and turn whatever it raises into a failure with the user's traceback."""
    try:
        return call()
    except WorkError:
        raise
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if each.filename != __file__ and each.line]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        text = f"Traceback (most recent call last):\n{''.join(lines).rstrip()}"
        raise WorkError(f"{op.name_in_plan} raised {type(error).__name__}.\n{text}") from None
