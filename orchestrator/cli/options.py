"""Several commands share these arguments and options.

Each press of Tab in a shell starts linkgauge, so little is imported here.
"""

import glob
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from linkgauge import plans

Gpus = tuple[int, ...] | None
"""These are the numbers that `--gpus` lists. None stands for all."""
F = TypeVar("F", bound=Callable[..., Any])


BUILT_IN_PLANS = f"The built-in plans are: {', '.join(plans.built_in_plans())}."


def complete_plan(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    """Bash takes either words or its own list of files, so files that vie with a name are words."""
    if not (names := [name for name in plans.built_in_plans() if name.startswith(start)]):
        return [CompletionItem(start, type="file")]
    files = (
        path.name + "/" * path.is_dir()
        for path in sorted(Path().glob(f"{glob.escape(start)}*"))
        if path.name.isprintable() and not path.name.startswith(".")
    )
    return [CompletionItem(word) for word in dict.fromkeys([*names, *files])]


def _parse_gpus(_: click.Context, __: click.Parameter, text: str | None) -> Gpus:
    if text is None or text.lower() == "all":
        return None
    if text.lower() == "none":
        return ()
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 6 for part in parts):
        raise click.BadParameter(f'"{text}" is not a list of numbers such as 0,1, or "none".')
    return tuple(map(int, parts))


plan = click.argument("source", metavar="PLAN", shell_complete=complete_plan)
gpus = click.option(
    "--gpus",
    callback=_parse_gpus,
    metavar="0,1",
    help='The GPUs of each node, or "none". One that is listed twice stands for two.',
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change the plan: size=1GiB for every test, tests.NAME.size=1GiB for one.",
)
letter_u = click.option(
    "--letter-u",
    type=click.Choice(["unpinned", "uncached"], case_sensitive=False),
    help="What U means in a transfer: host memory as in TransferBench 1.52, or GPU memory.",
)
ranks = click.option(
    "--ranks",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many ranks. By default one a node, or two on a lone machine without a GPU.",
)
matrices = click.option(
    "--matrices", is_flag=True, help="Also print the tables of each point of a sweep."
)
counters = click.option(
    "--counters", is_flag=True, help="Also summarise the counters of each step."
)
topology = click.option(
    "--topology",
    multiple=True,
    type=click.Path(readable=False),
    metavar="FILE",
    help="Slurm's topology, a Graphviz cabling plan, or the output of ibnetdiscover or dump_fts.",
)
baseline = click.option(
    "--baseline",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also hold each component to this earlier run, or folder of runs.",
)
as_json = click.option("--json", is_flag=True, help="Print JSON.")

_DIRECTORY: dict[str, Any] = {
    "type": click.Path(path_type=Path),
    "shell_complete": lambda _, __, start: [CompletionItem(start, type="dir")],
}


def directory_option(help_text: str, required: bool = False) -> Callable[[F], F]:
    return click.option(
        "-o", "--output", required=required, metavar="DIR", help=help_text, **_DIRECTORY
    )


output_option = directory_option("The run directory. By default a new one in runs/.")
runs_argument = click.argument(
    "directories", nargs=-1, required=True, metavar="DIR...", **_DIRECTORY
)


def file_option(default_name: str) -> Callable[[F], F]:
    file, help_text = click.Path(path_type=Path, dir_okay=False), f"By default DIR/{default_name}."
    return click.option("-o", "--output", type=file, metavar="FILE", help=help_text)


def run_argument(name: str = "directory", metavar: str = "DIR") -> Callable[[F], F]:
    return click.argument(name, metavar=metavar, **_DIRECTORY)


def with_letter_u(settings: tuple[str, ...], meaning: str | None) -> tuple[str, ...]:
    return (*settings, f"letter_u={meaning}") if meaning else settings


def allow_one_of(**flags: bool) -> None:
    if len(given := [name for name, is_given in flags.items() if is_given]) > 1:
        raise click.UsageError(f"Choose one of --{' and --'.join(given)}.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))
