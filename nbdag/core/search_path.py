"""Cached listings of the directories on `sys.path`, in which installed distributions are found."""

import os
import sys
from functools import lru_cache

from msgspec import Struct

from nbdag.core.module_classification import is_library_path

METADATA_DIRECTORY_SUFFIXES = ".dist-info", ".egg-info"


class DirectoryListing(Struct, frozen=True, eq=False):
    """The entries of one directory. A listing is hashed by identity, so it is a cheap cache key."""

    path: str
    mtime_ns: int | None  # The time is None unless the directory is a library directory that exists.
    entry_names: list[str]
    previous: DirectoryListing | None  # This is the listing from before the directory last changed.

    def list_metadata_directory_names(self) -> list[str]:
        return [name for name in self.entry_names if name.endswith(METADATA_DIRECTORY_SUFFIXES)]


type SearchPath = tuple[DirectoryListing, ...]

_listings_by_path: dict[str, DirectoryListing] = {}


def list_search_path() -> SearchPath:
    """Return a listing for each entry of `sys.path`.

    A library directory such as `site-packages` is listed again when it changes, as after `%pip install`. Any
    other directory is listed once, because the working directory may be large and change in every task.
    """
    return tuple(map(_get_listing, map(os.path.abspath, sys.path)))


@lru_cache(maxsize=4)
def list_installed_modules(search_path: SearchPath) -> frozenset[str]:
    """Return the top-level names in the library directories of `search_path`."""
    library_listings = (listing for listing in search_path if listing.mtime_ns is not None)
    return frozenset(name.partition(".")[0] for listing in library_listings for name in listing.entry_names)


def _get_listing(path: str) -> DirectoryListing:
    listing = _listings_by_path.get(path)
    try:
        mtime_ns = os.stat(path).st_mtime_ns if is_library_path(path) else None
    except OSError:
        mtime_ns = None
    if listing and listing.mtime_ns == mtime_ns:
        return listing
    try:
        entry_names = os.listdir(path)
    except OSError:  # The entry is an archive or a missing directory.
        entry_names = []
    listing = _listings_by_path[path] = DirectoryListing(path, mtime_ns, entry_names, listing)
    return listing
