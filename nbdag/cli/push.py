"""Upload an engine's results to the project's remote, with progress messages."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from nbdag.cli import exit_codes
from nbdag.core.errors import NbdagError
from nbdag.engine.engine import Engine
from nbdag.render.reasons import format_reason
from nbdag.render.text import format_size
from nbdag.store.errors import StoreError
from nbdag.store.remote.client import RemoteClient
from nbdag.store.remote.settings import RemoteSettings
from nbdag.store.remote.signing import require_remote_extra
from nbdag.store.remote.upload import Upload

PROGRESS_INTERVAL_SECONDS = 1


class RemoteError(NbdagError):
    """The remote failed during a command."""


def get_required_url(settings: RemoteSettings) -> str:
    require_remote_extra()
    if not (url := settings.get_url()):
        raise NbdagError("this project has no remote. Set one with `nbdag remote set URL`.")
    return url


@contextmanager
def connect_to_remote(settings: RemoteSettings) -> Iterator[RemoteClient]:
    client = RemoteClient(get_required_url(settings))
    try:
        client.check_connection()
        yield client
    except StoreError as error:
        raise RemoteError(f"cannot use the remote {settings.get_display_url()}: {error}.") from None
    finally:
        client.connection.close()


class Push:
    """One upload of results.

    The constructor checks the settings, so that a mistake is reported before any task runs.
    """

    def __init__(self, engine: Engine, show_line: Callable[[str], None]) -> None:
        self._engine = engine
        self._write_line = show_line
        self._settings = RemoteSettings(engine.working_directory)
        get_required_url(self._settings)
        self._key = self._settings.get_or_create_signing_key()
        engine.secrets.add_variable("signing_secret", self._key.text)
        self._sent_bytes = 0
        self._reported_at = 0.0

    def push_results(self, tasks: Iterable[str], overwrites: bool = False) -> int:
        """Upload the current results of `tasks`, and return the exit code."""
        entries, withheld_tasks = self._engine.build_publication(
            tasks, self._settings.get_project_directory()
        )
        for task, reason in withheld_tasks.items():
            self._show_line(f"Not pushing {task}: {format_reason(reason)}")
        try:
            with connect_to_remote(self._settings) as client:
                self._send_upload(Upload(client, self._key, self._engine.store, entries, overwrites))
        except RemoteError as error:
            self._show_line(f"Push failed: {error}")
            return exit_codes.FAILED
        return exit_codes.SUCCESS

    def _show_line(self, text: str) -> None:
        self._write_line(self._engine.secrets.redact_text_and_literals(text).replace("`", ""))

    def _send_upload(self, upload: Upload) -> None:
        url, count = self._settings.get_display_url(), len(upload.results)
        if not upload.size_bytes:
            self._show_line(f"Nothing to push to {url}.")
            return
        amount = f"{count:,} {'result' if count == 1 else 'results'} ({format_size(upload.size_bytes)})"
        self._show_line(f"Pushing {amount} to {url}")
        self._reported_at = time.monotonic()
        upload.send_objects(lambda byte_count: self._report_progress(byte_count, upload.size_bytes))
        self._show_line(f"Pushed {amount}.")

    def _report_progress(self, byte_count: int, total_bytes: int) -> None:
        self._sent_bytes += byte_count
        if time.monotonic() - self._reported_at >= PROGRESS_INTERVAL_SECONDS:
            self._reported_at = time.monotonic()
            share = self._sent_bytes / total_bytes
            self._show_line(f"  {format_size(self._sent_bytes)} of {format_size(total_bytes)} ({share:.0%})")
