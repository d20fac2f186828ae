"""The `cache` commands: `info`, `gc` and `clear`."""

import os

import click

from nbdag.cli import flags
from nbdag.cli.click_extensions import Group
from nbdag.cli.frontend import Frontend


@click.group(cls=Group)
def cache() -> None:
    """Show the cache's contents, or clean it up."""


@cache.command()
@flags.optional_notebook_argument
@click.pass_obj
def info(frontend: Frontend) -> None:
    """Show sizes by notebook and task."""
    from nbdag.cli.formatting import build_usage_table, format_usage_total
    from nbdag.store import maintenance

    scope = frontend.get_scope()
    usage = maintenance.get_cache_usage(scope)
    if usage.tasks:
        frontend.show_table(*build_usage_table(usage, has_notebook_column=scope is None))
    frontend.show_message(format_usage_total(usage))


@cache.command()
@flags.option("--remote", is_flag=True, help="Clean up the remote cache instead.")
@flags.option(
    "--older-than",
    "age",
    metavar="AGE",
    help="With --remote, remove what was pushed longer ago, such as 30d.",
)
@click.pass_obj
def gc(frontend: Frontend, remote: bool, age: str | None) -> None:
    """Remove superseded results, and those of deleted notebooks and tasks.

    Pins and each existing task's newest result are kept.
    """
    from nbdag.cli.formatting import format_cleanup_summary
    from nbdag.store import maintenance

    if remote != (age is not None):
        raise click.UsageError("--remote and --older-than AGE must be given together.")
    if age is None:
        frontend.show_message(format_cleanup_summary(maintenance.collect_garbage()))
    else:
        _clean_up_remote(frontend, age)


def _clean_up_remote(frontend: Frontend, age: str) -> None:
    from nbdag.cli.push import connect_to_remote
    from nbdag.core.options import parse_duration
    from nbdag.render.text import format_size
    from nbdag.store.remote.garbage_collection import collect_remote_garbage
    from nbdag.store.remote.settings import RemoteSettings

    try:
        max_age_seconds = parse_duration(age)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--older-than") from None
    with connect_to_remote(RemoteSettings(os.getcwd())) as client:
        count, size_bytes = collect_remote_garbage(client, max_age_seconds)
    noun = "result" if count == 1 else "results"
    frontend.show_message(f"Removed {count:,} {noun} ({format_size(size_bytes)}) from the remote.")


@cache.command()
@flags.optional_notebook_argument
@click.pass_obj
def clear(frontend: Frontend) -> None:
    """Remove a notebook's results or, with none named, all results.

    Pins and history are kept.
    """
    from nbdag.cli.formatting import format_cleanup_summary
    from nbdag.store import maintenance

    frontend.show_message(format_cleanup_summary(maintenance.clear_cache(frontend.get_scope())))
