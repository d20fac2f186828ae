"""The commands of the remote cache: `push` and the `remote` group."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from nbdag.cli import exit_codes, flags
from nbdag.cli.click_extensions import Group
from nbdag.cli.flags import Parameters, notebook_command, option
from nbdag.cli.frontend import Frontend

if TYPE_CHECKING:
    from nbdag.store.remote.settings import RemoteSettings

public_key_argument = click.argument("public_key")


@notebook_command(needs_idle=True)
@flags.parameter_options
@option("--force", is_flag=True, help="Also upload what the remote has, which repairs damaged files.")
def push(frontend: Frontend, force: bool, parameters: Parameters) -> int:
    """Upload the current results to the remote cache. No task runs."""
    from nbdag.cli.push import Push

    engine = frontend.open_engine(parameters)
    pending_push = Push(engine, frontend.show_message)
    frontend.refresh_statuses(tasks := list(engine.graph.task_names))
    return pending_push.push_results(tasks, overwrites=force)


@click.group(cls=Group)
def remote() -> None:
    """Set this project's remote cache, and whose results to load."""


@remote.command("set")
@click.argument("url")
@click.pass_obj
def set_url(frontend: Frontend, url: str) -> None:
    """Use a directory, or an fsspec URL such as s3://bucket/path."""
    from nbdag.store.remote.signing import require_remote_extra

    require_remote_extra()
    import fsspec

    try:
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(url))
    except (ImportError, ValueError) as error:
        raise click.BadParameter(f"{error}.", param_hint="URL") from None
    if not url:
        raise click.BadParameter("it is empty.", param_hint="URL")
    settings = read_remote_settings()
    settings.set_url(url)
    if "://" not in url:
        with suppress(OSError):  # `remote status` and `push` report a missing directory.
            os.makedirs(os.path.expanduser(url), exist_ok=True)
    frontend.show_message(f"Set the remote of {settings.get_project_directory()}.")
    if settings.is_url_overridden:
        frontend.show_note("NBDAG_REMOTE overrides it.")


@remote.command("unset")
@click.pass_obj
def unset_url(frontend: Frontend) -> None:
    """Stop using this project's remote. Its files are kept."""
    frontend.show_message("Unset the remote." if read_remote_settings().unset_url() else "No remote is set.")


@remote.command("status")
@click.pass_obj
def show_status(frontend: Frontend) -> int:
    """Show the remote, its size and the trusted keys."""
    from nbdag.cli.push import RemoteError, connect_to_remote
    from nbdag.render.text import format_size
    from nbdag.store.remote import manifest

    settings = read_remote_settings()
    origin = " (from NBDAG_REMOTE)" if settings.is_url_overridden else ""
    lines = [
        f"Project: {settings.get_project_directory()}",
        f"Remote: {settings.get_display_url() or 'none'}{origin}",
    ]
    own_key = settings.find_signing_key()
    if own_key:
        lines.append(f"Your key: {own_key.public_key} (private key: {own_key.origin})")
    lines += [
        f"Trusted: {key}" for key in settings.list_trusted_keys() if not own_key or key != own_key.public_key
    ]
    exit_code = exit_codes.SUCCESS
    if settings.get_url():
        try:
            with connect_to_remote(settings) as client:
                result_count = len(client.list_index())
                size_bytes = sum(
                    size
                    for directory in (manifest.MANIFESTS_DIRECTORY, manifest.CHUNKS_DIRECTORY)
                    for size, _ in client.list_objects(directory).values()
                )
            lines.append(f"Results: {result_count:,} ({format_size(size_bytes)})")
        except RemoteError as error:
            lines.append(f"Error: {error}")
            exit_code = exit_codes.FAILED
    frontend.show_message("\n".join(lines))
    return exit_code


@remote.command("key")
@click.pass_obj
def show_key(frontend: Frontend) -> None:
    """Print your public key. The pair is created on first use."""
    frontend.show_message(read_remote_settings().get_or_create_signing_key().public_key)


@remote.command("trust")
@public_key_argument
@click.pass_obj
def trust_key(frontend: Frontend, public_key: str) -> None:
    """Load results that this key signed. Loading one can run any code."""
    read_remote_settings().trust_key(public_key)
    frontend.show_message(f"Trusted {public_key.strip()}.")


@remote.command("distrust")
@public_key_argument
@click.pass_obj
def distrust_key(frontend: Frontend, public_key: str) -> None:
    """Download no more results that this key signed."""
    settings = read_remote_settings()
    was_trusted = settings.distrust_key(public_key)
    if public_key.strip() in settings.list_trusted_keys():
        frontend.show_message("The key is still trusted: it is your own, or is in NBDAG_TRUSTED_KEYS.")
    elif was_trusted:
        frontend.show_message("Distrusted the key. `nbdag cache clear` removes what was already downloaded.")
    else:
        frontend.show_message("The key was not trusted.")


def read_remote_settings() -> RemoteSettings:
    from nbdag.store.remote.settings import RemoteSettings

    return RemoteSettings(os.getcwd())
