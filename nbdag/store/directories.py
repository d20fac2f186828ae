"""Locate the cache directory and the data directory.

The cache directory may be deleted at any time. The data directory holds pins, history and settings, which
cannot be recomputed.
"""

import os
import sys
from functools import cache

from xxhash import xxh3_128_hexdigest

from nbdag.core.atomic_files import list_directory

REMOTE_VARIABLE = "NBDAG_REMOTE"
SIGNING_KEY_VARIABLE = "NBDAG_SIGNING_KEY"
TRUSTED_KEYS_VARIABLE = "NBDAG_TRUSTED_KEYS"
REMOTE_URLS_NAME = "projects"  # This subdirectory of the remote settings holds each project's URL.
# Each value holds the XDG variable that overrides the directory on Linux, and the default path under `$HOME`.
LINUX_DIRECTORIES = {"cache": ("XDG_CACHE_HOME", ".cache"), "data": ("XDG_DATA_HOME", ".local/share")}


def get_cache_directory() -> str:
    return _resolve_directory(os.environ.get("NBDAG_HOME"), "cache")


def get_data_directory() -> str:
    return _resolve_directory(os.environ.get("NBDAG_HOME"), "data")


def get_remote_settings_directory(nbdag_home: str | None) -> str:
    return os.path.join(_resolve_directory(nbdag_home, "data"), "remote")


def may_have_remote(directory: str) -> bool:
    """Return False if no remote can be configured, without the cost of loading the remote settings."""
    if os.environ.get(REMOTE_VARIABLE):
        return True
    urls_directory = (
        f"{get_remote_settings_directory(os.environ.get('NBDAG_HOME'))}{os.sep}{REMOTE_URLS_NAME}"
    )
    return os.access(urls_directory, os.R_OK) and not set(list_directory(urls_directory)).isdisjoint(
        map(hash_to_filename, list_ancestors(os.path.realpath(directory)))
    )


def resolve_location(location: str) -> str:
    """Make `location` absolute, unless it is a URL."""
    return location if "://" in location else _resolve_home(location)


def list_ancestors(directory: str) -> list[str]:
    """Return the absolute `directory` and its parents, innermost first."""
    parent = os.path.dirname(directory)
    return [directory] if parent == directory else [directory, *list_ancestors(parent)]


@cache
def read_startup_environment() -> dict[str, str]:
    """Return the environment with which this process started, which no write to `os.environ` changes."""
    import psutil

    return psutil.Process().environ()


def get_child_environment() -> dict[str, str]:
    """Return the variables that make a child process use the same store from any working directory."""
    nbdag_home = os.environ.get("NBDAG_HOME")
    environment = {"NBDAG_HOME": _resolve_home(nbdag_home)} if nbdag_home else {}
    for name in REMOTE_VARIABLE, SIGNING_KEY_VARIABLE, TRUSTED_KEYS_VARIABLE:
        # A process trusts the remote settings in its start-up environment. The child therefore gets this
        # process's start-up value, and not a value that a cell wrote to `os.environ`.
        if name in os.environ:
            environment[name] = read_startup_environment().get(name, "")
    if remote := environment.get(REMOTE_VARIABLE):
        environment[REMOTE_VARIABLE] = resolve_location(remote)
    return environment


def hash_to_filename(text: str) -> str:
    """Return a filename for `text` that is valid and distinct on every file system."""
    return xxh3_128_hexdigest(text.encode("utf-8", "surrogatepass"))


@cache  # The result is cached, so that a relative `NBDAG_HOME` does not follow a task's `chdir`.
def _resolve_home(nbdag_home: str) -> str:
    return os.path.abspath(os.path.expanduser(nbdag_home))


@cache
def _resolve_directory(nbdag_home: str | None, directory_name: str) -> str:
    if nbdag_home:
        return os.path.join(_resolve_home(nbdag_home), directory_name)
    # The default path on Linux is built without `platformdirs`, whose import takes 6 ms.
    variable, default_path = LINUX_DIRECTORIES[directory_name]
    if sys.platform == "linux" and variable not in os.environ and os.environ.get("HOME"):
        return os.path.expanduser(f"~/{default_path}/nbdag")
    import platformdirs

    get_platform_directory = (
        platformdirs.user_cache_dir if directory_name == "cache" else platformdirs.user_data_dir
    )
    return get_platform_directory("nbdag", appauthor=False)
