"""Objects in a remote file system that fsspec reads, and their revalidation."""

import re
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from msgspec import Struct

from nbdag.core.diagnostics import get_logger
from nbdag.core.registry import load_integrations

# The first argument of this event is a function that converts the other arguments to a `RemoteAccess` or
# None.
REMOTE_ACCESS_EVENT = "nbdag.remote_access"
# These fields of an object's metadata change with its content, in S3, Google Cloud Storage and Azure. Their
# values together form the object's validator.
VALIDATOR_FIELDS = ("ETag", "etag", "VersionId", "version_id", "generation")
ABSENT_VALIDATOR = "absent"
CLIENT_URL_PATTERN = r"(?:(https?)|s3a?|gc?s|az|abfss?)://"


class RemoteAccess(Struct, frozen=True):
    file_system: Any
    path: str | None  # The path is None for any operation other than reading one object.


class RemoteObject(NamedTuple):
    """The plain data from which an object can be revalidated."""

    url: str
    file_system_json: str
    validator: str


def read_validator(file_system: Any, path: str) -> str | None:
    """Return the current validator of the object at `path`, or None if the file system reports none."""
    try:
        file_system.invalidate_cache(path)
        metadata = file_system.info(path)
    except FileNotFoundError:
        return ABSENT_VALIDATOR
    except Exception:  # Each back end raises the exceptions of its own client.
        get_logger(__name__).debug("cannot read the metadata of %s", path, exc_info=True)
        return None
    return " ".join(str(metadata[name]) for name in VALIDATOR_FIELDS if metadata.get(name)) or None


def is_object_current(remote_object: RemoteObject) -> bool | None:
    """Return whether `remote_object` is unchanged, or None if its file system does not tell."""
    try:
        file_system = import_module("fsspec").AbstractFileSystem.from_json(remote_object.file_system_json)
    except ImportError, ValueError:
        return None
    validator = read_validator(file_system, remote_object.url)
    return None if validator is None else validator == remote_object.validator


def import_clients(texts: Iterable[str]) -> None:
    """Import `http.client` or `fsspec` for the URLs among `texts`.

    If a library imported the client during the task, the client's first requests would be sent before nbdag
    could instrument that client.
    """
    for text in texts:
        if "://" in text and (match := re.match(CLIENT_URL_PATTERN, text)):
            with suppress(ImportError):
                import_module("http.client" if match[1] else "fsspec")
            load_integrations()
