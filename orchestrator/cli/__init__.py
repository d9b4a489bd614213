"""The command line imports next to nothing at first, so that `--help` answers at once."""

import atexit
import gc
import os
import sys
import traceback
from functools import partial
from typing import Any

import click

from linkgauge.orchestrator.cli import checking, measuring, reading
from linkgauge.orchestrator.cli.limits import fit_limits
from linkgauge.orchestrator.model.errors import LinkgaugeError, Stopped, explained
from linkgauge.orchestrator.model.interrupts import INTERRUPTED
from linkgauge.orchestrator.model.text import plain
from linkgauge.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(click.Group):
    """This group turns errors into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            error: LinkgaugeError = Stopped(INTERRUPTED)
        except LinkgaugeError as caught:
            error = caught
        except (SystemExit, BrokenPipeError, click.ClickException, click.exceptions.Exit):
            raise
        except BaseException as caught:  # A panic of Polars is no `Exception`.
            if os.environ.get("LINKGAUGE_TRACEBACK"):
                traceback.print_exc()
            error = explained(caught)
        click.echo(plain(error.as_printed), err=True)
        sys.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="linkgauge")
def main() -> None:
    """Measure how data moves between GPUs, hosts and nodes, and what that costs compute.

    Start with: linkgauge run quick

    \b
    Exit codes:
      0  all is well
      1  it ran to the end, but an op or a check failed, or nothing was measured
      2  bad input; nothing ran
      3  stopped early; finished steps are kept, and --resume goes on
      4  a fault of linkgauge itself
    """
    fit_limits()
    _collect_seldom()


def _collect_seldom() -> None:
    """A short command would spend a quarter of its time looking for cycles among its imports."""
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


for _command in (*measuring.COMMANDS, checking.check, *reading.COMMANDS):
    main.add_command(_command)
