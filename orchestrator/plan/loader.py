"""The loader turns a file or a built-in plan into a `Plan`, or lists all of its mistakes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count, groupby
from pathlib import Path

from linkgauge.orchestrator.model.errors import Mistake, PlanError, nearest, suggest
from linkgauge.orchestrator.model.text import is_one_line, read_text
from linkgauge.orchestrator.patterns import registry
from linkgauge.orchestrator.patterns.base import Pattern
from linkgauge.orchestrator.patterns.interference.pattern import Interference
from linkgauge.orchestrator.patterns.keys import keys_of
from linkgauge.orchestrator.plan import document, entry, overrides
from linkgauge.orchestrator.plan.cfg import language, translation
from linkgauge.orchestrator.plan.document import Node
from linkgauge.orchestrator.plan.limits import MAX_FILE_BYTES, Mistakes
from linkgauge.orchestrator.plan.model import Counters, Plan, RunKeys, Test
from linkgauge.orchestrator.plan.sweep import SweepCounter
from linkgauge.plans import FOLDER, built_in_plans, built_in_text

_YAML_SUFFIXES = (".yaml", ".yml", ".json")


def load_plan(source: str, settings: Sequence[str] = ()) -> Plan:
    """Read a file, or else the built-in plan of that name."""
    folder = (path := Path(source)).parent
    if source in built_in_plans() and not path.is_file():
        text, folder = built_in_text(source), FOLDER
    else:
        missing = f"no such file or built-in plan. {suggest(source, built_in_plans())}"
        text = read_text(source, MAX_FILE_BYTES, if_missing=missing)
    suffix = path.suffix.lower()
    if suffix == ".cfg" or (suffix not in _YAML_SUFFIXES and language.looks_like_cfg(text)):
        return parse_cfg(text, source, settings)
    return parse_plan(text, source, settings, folder)


def parse_cfg(text: str, file: str, settings: Sequence[str] = ()) -> Plan:
    """Parse a TransferBench file, and name its tests after their lines."""
    mistakes = Mistakes()
    found = language.parse(text, file, mistakes)
    if not (lines := [line for line in found if isinstance(line, language.CfgLine)]):
        raise PlanError(mistakes)
    tests = {f"line-{line.place.line}": line for line in lines}
    paths = [overrides.key_path(setting.partition("=")[0]) for setting in settings]
    defaults = {path[-1] for path in paths if path[:-1] == ["defaults"]}
    plan = build_plan(translation.to_nodes(tests, file, defaults), text, settings, mistakes)
    has_chosen_u = ["letter_u"] in paths or "letter_u" in defaults
    return replace(
        plan,
        warnings=plan.warnings + (() if has_chosen_u else translation.warnings_of_u(lines)),
        suffix=".cfg",
        local_ranks=None if translation.names_ranks(lines) else 1,
    )


def parse_plan(text: str, file: str, settings: Sequence[str] = (), folder: Path = Path()) -> Plan:
    """The files that the plan names are looked for from `folder`, unless it says otherwise."""
    mistakes = Mistakes()
    return build_plan(document.parse(text, file, mistakes), text, settings, mistakes, folder)


def build_plan(
    root: Node, text: str, settings: Sequence[str], mistakes: Mistakes, folder: Path = Path()
) -> Plan:
    """Raise the mistakes that were found so far together with any new ones."""
    if not isinstance(root.value, dict):
        message = 'a plan is a mapping with "tests", as in "tests: [{pattern: all_to_all}]".'
        raise PlanError.at(root.place, message)
    keys, forced = overrides.apply(root.value, settings, mistakes)
    for key, node in keys.items():
        # Keys that start with "x-" are free, as a home for anchors.
        if key not in overrides.PLAN_KEYS and not key.startswith("x-"):
            mistakes.note(node.key_place, entry.unknown_key(key, overrides.PLAN_KEYS))
    stem = Path(root.place.file).stem
    name = _name(keys.get("name"), mistakes) or (stem if is_one_line(stem) else "plan")
    sampling = root.holding(_mapping(keys, "counters", mistakes))
    counters = entry.validate(Counters, sampling.plain(), sampling, mistakes)
    of_run = root.holding(_mapping(keys, "run", mistakes))
    run = entry.validate(RunKeys, of_run.plain(), of_run, mistakes)
    if run and run.min_nic_gbit_per_s and not run.nics_up:
        message = "min_nic_gbit_per_s: say with nics_up which NICs must have that speed."
        mistakes.note(of_run.keys["min_nic_gbit_per_s"].key_place, message)
    entries = _entries(root.holding(keys), mistakes)
    defaults = _known(_mapping(keys, "defaults", mistakes), mistakes)
    forced = _known(forced, mistakes)
    folder = (folder / (_name(keys.get("folder"), mistakes, "folder") or "")).absolute()
    tests: list[Test] = []
    for test_name, each in _named(entries, defaults, forced, mistakes):
        for params, label, point in each.points(mistakes):
            params = _with_files(params, folder, point, mistakes)
            tests.append(Test(len(tests), test_name, each.pattern, params, label, point))
    for shared in (defaults, forced):
        _check_shared(shared, tests, mistakes)
    if not mistakes:
        _check_used(forced, tests, mistakes)
    if mistakes or counters is None or run is None:
        raise PlanError(mistakes)
    warnings = registry.name_clashes({test.pattern for test in tests})
    whole = (replace(test, index=index) for index, test in enumerate(_with_followers(tests)))
    studies = (test.params for test in tests if isinstance(test.params, Interference))
    used = folder if any(study.runs_users_code for study in studies) else None
    return Plan(
        name, text, tuple(settings), counters, tuple(whole), tuple(warnings), folder=used, run=run
    )


def _with_files(params: Pattern, folder: Path, point: Node, mistakes: Mistakes) -> Pattern:
    if isinstance(params, Interference) and params.runs_users_code:
        try:
            return params.with_files_in(folder)
        except ValueError as error:
            mistakes.note(point.find(["workload", "python"]).place, f"python: {error}.")
    return params


def _with_followers(tests: Sequence[Test]) -> Iterator[Test]:
    """After the points of each entry come the tests that those add."""
    for name, points in groupby(tests, lambda test: test.name):
        yield from (own := list(points))
        added = (
            replace(test, name=f"{name}-{ending}", params=params)
            for test in own
            for ending, params in test.params.followed_by().items()
        )
        yield from sorted(added, key=lambda test: test.name)


def _name(node: Node | None, mistakes: Mistakes, key: str = "name") -> str | None:
    if node is None:
        return None
    if isinstance(node.value, str) and is_one_line(node.value):
        return node.value
    mistakes.note(node.place, f"{key}: one line of text belongs here.")
    return None


def _mapping(keys: entry.Keys, key: str, mistakes: Mistakes) -> dict[str, Node]:
    node = keys.get(key)
    if node and not isinstance(node.value, dict | None):
        mistakes.note(node.place, f"{key}: keys and values belong here, as in {{key: value}}.")
    return node.keys if node else {}


def _known(keys: entry.Keys, mistakes: Mistakes) -> dict[str, Node]:
    """Return the keys that some pattern takes. Each other one is a mistake."""
    known = {}
    for key, node in keys.items():
        if any(key in keys_of(pattern) for _, pattern in registry.usable()):
            known[key] = node
        else:
            choices = (each for _, pattern in registry.usable() for each in keys_of(pattern))
            mistakes.note(node.key_place, entry.unknown_key(key, dict.fromkeys(choices)))
    return known


def _check_shared(keys: entry.Keys, tests: Sequence[Test], mistakes: Mistakes) -> None:
    """A default must suit some pattern, even if no test of this plan takes it."""
    # The plan's own patterns go first, since building the model of another takes milliseconds.
    own = {test.pattern: type(test.params) for test in tests}
    counter = SweepCounter(mistakes)
    for key, node in keys.items():
        counter.add(node, {(key,): node.value} if isinstance(node.value, list) else {})
        if key == "workload" and (mistakes or any(type(t.params) is Interference for t in tests)):
            continue  # It may hold only a part of a workload, and the tests have checked the whole.
        by_type: dict[str, set[Mistake]] = {}
        for name, pattern in chain(own.items(), registry.usable()):
            if (taken := keys_of(pattern).get(key)) and (kind := str(taken.kind)) not in by_type:
                by_type[kind] = _mistakes_alone(name, key, node)
                if not by_type[kind]:
                    break
        else:
            mistakes.extend(next(iter(by_type.values())))


def _mistakes_alone(pattern: str, key: str, node: Node) -> set[Mistake]:
    """Return the mistakes of a test that has only this key, but for the keys that it lacks."""
    found = Mistakes()
    alone = node.holding({"pattern": node.holding(pattern), key: node})
    for each in entry.complete(alone, {}, {}, SweepCounter(found), found):
        list(each.points(found))
    return {mistake for mistake in found if not mistake.is_missing_key}


def _check_used(forced: entry.Keys, tests: Sequence[Test], mistakes: Mistakes) -> None:
    patterns = {type(params) for test in tests for params in test.params.with_nested()}
    for key, node in forced.items():
        if not any(key in keys_of(pattern) for pattern in patterns):
            mistakes.note(node.key_place, f'no test of this plan takes "{key}".')


def _entries(root: Node, mistakes: Mistakes) -> list[Node]:
    tests = root.find(["tests"])
    if tests is root:
        # A key that is misspelt has been reported already.
        meant = (nearest(key, overrides.PLAN_KEYS) for key in root.keys if not key.startswith("x-"))
        if "tests" not in meant:
            mistakes.note(root.place, 'the plan has no "tests".')
        return []
    if not isinstance(tests.value, list) or not tests.value:
        message = 'tests: a list of tests belongs here, each starting with "- pattern: ...".'
        mistakes.note(tests.place, message)
        return []
    SweepCounter(mistakes).check(tests, {("tests",): tests.value})
    return list(map(entry.as_entry, tests.value))


def _named(
    entries: Sequence[Node], defaults: entry.Keys, forced: entry.Keys, mistakes: Mistakes
) -> list[tuple[str, entry.CompleteEntry]]:
    """Complete each entry, and give it the name that its tests will have."""
    given: dict[str, Node] = {}
    written = (node.keys["name"].value for node in entries if "name" in node.keys)
    taken = {name for name in written if isinstance(name, str)}
    # Each pattern keeps one iterator, so that no name is given twice.
    unused = cache(lambda pattern: (name for name in _numbered(pattern) if name not in taken))
    counter = SweepCounter(mistakes)
    named = []
    for node in entries:
        keys = dict(node.keys)
        name_node = keys.pop("name", None)
        if (name := _name(name_node, mistakes)) and name_node:
            if name in given:
                message = f'the test on line {given[name].place.line} is already named "{name}".'
                mistakes.note(name_node.place, message)
            given[name] = name_node
        completed = list(entry.complete(node.holding(keys), defaults, forced, counter, mistakes))
        patterns = {each.pattern for each in completed}
        names = {pattern: name or next(unused(pattern)) for pattern in patterns}
        named += [(names[each.pattern], each) for each in completed]
    return named


def _numbered(pattern: str) -> Iterator[str]:
    """Yield the names for a pattern's tests that have none: `ring`, `ring-2` and so on."""
    yield pattern
    yield from (f"{pattern}-{number}" for number in count(2))
