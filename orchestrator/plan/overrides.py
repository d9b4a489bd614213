"""`--set KEY=VALUE` changes a plan from the command line."""

from collections.abc import Sequence

from linkgauge.orchestrator.model.errors import Place, PlanError, option, suggest
from linkgauge.orchestrator.model.text import as_key
from linkgauge.orchestrator.plan.document import ARGUMENTS_KEY, Node, parse
from linkgauge.orchestrator.plan.entry import as_entry, merge
from linkgauge.orchestrator.plan.limits import MAX_DEPTH, Mistakes

PLAN_KEYS = ("name", "defaults", "counters", "run", "tests", "folder")


def apply(
    root: dict[str, Node], overrides: Sequence[str], mistakes: Mistakes
) -> tuple[dict[str, Node], dict[str, Node]]:
    """Return the plan's new keys, and the keys that are forced on every test that takes them."""
    forced: dict[str, Node] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        place = Place(f"{option('--set')} {override}", 1, 1)
        path = key_path(key)
        if not equals or not all(path):
            mistakes.note(place, "write KEY=VALUE, as in size=1GiB or gemm.m=4096.")
            continue
        try:
            # The padding makes columns count from the start of the argument.
            padded = " " * (len(key) + 1) + text
            value = parse(padded, place.file, mistakes, is_argument=ARGUMENTS_KEY in path)
        except PlanError as error:
            mistakes.update(error.mistakes)
            continue
        value = Node(value.value, value.place, place)
        if len(path) > MAX_DEPTH:
            mistakes.note(place, f"nesting is over the limit of {MAX_DEPTH}.")
        elif path[0] == "tests":
            root = root | _set_in_test(root, path[1:], value, mistakes)
        elif path[0] in PLAN_KEYS:
            root = merge(root, _nest(path, value))
        else:
            forced = merge(forced, _nest(path, value))
    return root, forced


def key_path(key: str) -> list[str]:
    """Split a dotted key, and normalize the spelling of each part but a user's own names."""
    written = key.strip().split(".")
    path = list(map(as_key, written))
    if ARGUMENTS_KEY in path:
        first = path.index(ARGUMENTS_KEY) + 1
        path[first:] = written[first:]
    return [path[0], *written[1:2], *path[2:]] if path[0] == "tests" else path


def _nest(path: Sequence[str], value: Node) -> dict[str, Node]:
    return {path[0]: value.holding(_nest(path[1:], value)) if path[1:] else value}


def _set_in_test(
    root: dict[str, Node], path: Sequence[str], value: Node, mistakes: Mistakes
) -> dict[str, Node]:
    """Return the plan's new `tests`. The path starts with a test's position from 0, or its name."""
    if len(path) < 2:
        mistakes.note(value.key_place, "write tests.NAME.KEY=VALUE or tests.0.KEY=VALUE.")
        return {}
    tests = root.get("tests")
    if tests is None or not isinstance(tests.value, list):
        return {}
    entries, names, found = [], [], False
    for position, entry in enumerate(map(as_entry, tests.value)):
        name = entry.find(["name" if "name" in entry.keys else "pattern"]).value
        names.append(name if isinstance(name, str) else str(position))
        if path[0] in (name, str(position)):
            entry, found = entry.holding(merge(entry.keys, _nest(path[1:], value))), True
        entries.append(entry)
    if not found:
        message = f'the plan has no test "{path[0]}". {suggest(path[0], names)}'
        mistakes.note(value.key_place, message)
    return {"tests": tests.holding(entries)}
