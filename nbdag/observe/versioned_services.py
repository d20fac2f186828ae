"""Services that report one version for many URLs, as a model hub reports the commit of a repository."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from msgspec import Struct

from nbdag.core.diagnostics import get_logger
from nbdag.core.registry import ExtensionPoint
from nbdag.observe.http_requests import HttpExchange


class VersionedService(Struct, frozen=True):
    # This function is called as soon as a response arrives, so it can inspect the request's call stack. It
    # returns the URL of the resource whose version determines the response, an empty string if the response
    # cannot affect the task, or None if the request is not one of this service's.
    find_resource_url: Callable[[HttpExchange], str | None]
    # This function takes such a URL, and returns the resource's current version.
    fetch_version: Callable[[str], str]


class ResourceVersion(NamedTuple):
    """The plain data from which a resource of a `VersionedService` can be revalidated."""

    url: str
    package: str
    version: str


VERSIONED_SERVICES = ExtensionPoint[str, VersionedService]()  # The keys are the packages of the clients.


def fetch_resource_version(url: str, package: str) -> str | None:
    """Return the current version of the resource `url`, or None if the service of `package` does not tell."""
    try:
        import_module(package)
        return VERSIONED_SERVICES.get_entries()[package].fetch_version(url)
    except Exception:  # Each client raises its own exceptions.
        get_logger(__name__).debug("cannot read the version of %s", url, exc_info=True)
        return None
