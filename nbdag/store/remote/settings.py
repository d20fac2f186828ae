"""A project's remote URL and the user's keys.

Each setting is stored in a separate file outside the project.
"""

import os
import re
from contextlib import suppress

from nbdag.core import atomic_files
from nbdag.core.errors import NbdagError
from nbdag.core.options import parse_duration
from nbdag.core.secrets.literals import redact_literals
from nbdag.store import directories
from nbdag.store.remote import signing, trusted_environment

DEFAULT_TIMEOUT_SECONDS = 1.7
# These variables locate the data directory. The last two apply only if `NBDAG_HOME` is not set.
DATA_DIRECTORY_VARIABLES = ("NBDAG_HOME", "XDG_DATA_HOME", "HOME")


class RemoteSettings:
    """The settings for code that runs in `working_directory`."""

    def __init__(self, working_directory: str) -> None:
        self._ancestors = directories.list_ancestors(os.path.realpath(working_directory))
        self._environment = trusted_environment.read_trusted_environment(self._ancestors[0])
        self._directory = _find_settings_directory(self._environment)

    def get_url(self) -> str | None:
        if url := self._environment.get(directories.REMOTE_VARIABLE):
            return directories.resolve_location(url)
        project = self._find_configured_directory()
        return project and _read_text(self._get_url_path(project))

    def get_timeout_seconds(self) -> float:
        """Return how long a run waits for a remote that sends nothing."""
        setting = self._environment.get("NBDAG_REMOTE_TIMEOUT")
        try:
            return parse_duration(setting) if setting else DEFAULT_TIMEOUT_SECONDS
        except ValueError as error:
            raise NbdagError(f"NBDAG_REMOTE_TIMEOUT is {setting!r}, but {error}") from None

    def get_display_url(self) -> str:
        return redact_literals(self.get_url() or "", is_source=False)

    @property
    def is_url_overridden(self) -> bool:
        return bool(self._environment.get(directories.REMOTE_VARIABLE))

    def get_project_directory(self) -> str:
        """Return the innermost directory that has a remote or `.git`, or else the working directory."""
        configured = self._find_configured_directory()
        roots = (
            path
            for path in self._ancestors
            if path == configured or os.path.exists(os.path.join(path, ".git"))
        )
        return next(roots, self._ancestors[0])

    def set_url(self, url: str) -> None:
        path = self._get_url_path(self.get_project_directory())
        atomic_files.write_atomically(path, os.fsencode(directories.resolve_location(url)), sync=True)

    def unset_url(self) -> bool:
        """Remove the project's remote URL, and return whether the project had one."""
        if project := self._find_configured_directory():
            os.unlink(self._get_url_path(project))
        return bool(project)

    def get_signing_key_path(self) -> str:
        return self._get_path("signing-key")

    def find_signing_key(self) -> signing.SigningKey | None:
        if text := self._environment.get(directories.SIGNING_KEY_VARIABLE):
            return signing.SigningKey(text, directories.SIGNING_KEY_VARIABLE)
        if self._directory and (text := _read_text(self.get_signing_key_path())):
            return signing.SigningKey(text, self.get_signing_key_path())
        return None

    def get_or_create_signing_key(self) -> signing.SigningKey:
        if key := self.find_signing_key():
            return key
        path = self.get_signing_key_path()
        temporary_path = atomic_files.get_temporary_path(path)
        atomic_files.write_atomically(temporary_path, signing.generate_private_key().encode(), sync=True)
        with suppress(FileExistsError):  # another process created the key first
            os.link(temporary_path, path)
        os.unlink(temporary_path)
        return signing.SigningKey(_read_text(path), path)

    def list_trusted_keys(self) -> list[str]:
        """Return the trusted public keys, including the user's own."""
        keys = re.findall(r"[^\s,]+", self._environment.get(directories.TRUSTED_KEYS_VARIABLE, ""))
        keys = [signing.parse_public_key(key, f" in {directories.TRUSTED_KEYS_VARIABLE}") for key in keys]
        if self._directory:
            keys += filter(
                signing.PUBLIC_KEY_PATTERN.fullmatch, atomic_files.list_directory(self._get_path("trusted"))
            )
        if own_key := self.find_signing_key():
            keys.append(own_key.public_key)
        return sorted(set(keys))

    def trust_key(self, public_key: str) -> None:
        atomic_files.write_atomically(self._get_path("trusted", signing.parse_public_key(public_key)), b"")

    def distrust_key(self, public_key: str) -> bool:
        """Remove `public_key` from the trusted keys, and return whether it was among them."""
        try:
            os.unlink(self._get_path("trusted", signing.parse_public_key(public_key)))
        except FileNotFoundError:
            return False
        return True

    def _find_configured_directory(self) -> str | None:
        ancestors = self._ancestors if self._directory else []
        return next((path for path in ancestors if os.path.isfile(self._get_url_path(path))), None)

    def _get_url_path(self, project_directory: str) -> str:
        return self._get_path(directories.REMOTE_URLS_NAME, directories.hash_to_filename(project_directory))

    def _get_path(self, *names: str) -> str:
        if not self._directory:
            raise NbdagError(
                f"the remote settings are not read, because a cell or a `.env` file sets one of "
                f"{', '.join(DATA_DIRECTORY_VARIABLES)}. Set it in the shell instead."
            )
        return os.path.join(self._directory, *names)


def _find_settings_directory(environment: dict[str, str]) -> str | None:
    """Return the settings directory, or None if a cell or a `.env` file has changed its location."""
    nbdag_home = environment.get("NBDAG_HOME")
    if nbdag_home or all(os.environ.get(name) == environment.get(name) for name in DATA_DIRECTORY_VARIABLES):
        return directories.get_remote_settings_directory(nbdag_home)
    return None


def _read_text(path: str) -> str:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return os.fsdecode(file.read()).strip()
    return ""
