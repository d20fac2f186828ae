"""The root command group of `nbdag` and `%dag`."""

import click

from nbdag.cli.click_extensions import Group, Option
from nbdag.cli.commands import cache, compare, export, inspect, overrides, remote, run, schedule
from nbdag.cli.frontend import FrontendKind

COMMANDS = [
    run.run,
    inspect.status,
    inspect.why,
    inspect.graph,
    inspect.history,
    compare.sweep,
    compare.compare,
    run.verify,
    run.debug,
    run.cancel,
    overrides.pin,
    overrides.unpin,
    overrides.accept,
    overrides.remove,
    cache.cache,
    remote.push,
    remote.remote,
    export.export,
    export.convert,
    schedule.schedule,
    schedule.backfill,
]


@click.group(cls=Group, commands=COMMANDS)
@click.version_option(package_name="nbdag", cls=Option, frontend_kinds=FrontendKind.SHELL)
def nbdag() -> None:
    """Run a notebook's cells as a cached DAG."""
