"""The integration for xarray: a data set that is read lazily is identified by its files."""

import os
from typing import Any

from nbdag.serialization.connections import DATA_SOURCES
from nbdag.serialization.extension_points import CONTENT_FINGERPRINTS


def _get_file_manager_content(manager: Any) -> tuple[str, object]:
    """Return the arguments with which `manager` opens its file, without its random id and its lock."""
    opener, arguments, mode, keywords, *_ = manager.__getstate__()
    return "xarray file", (opener, arguments, mode, keywords)


def _list_file_manager_paths(manager: Any) -> list[str]:
    arguments = manager.__getstate__()[1]
    return [os.fspath(argument) for argument in arguments[:1] if isinstance(argument, str | os.PathLike)]


CONTENT_FINGERPRINTS.register("xarray.CachingFileManager", _get_file_manager_content)
DATA_SOURCES.register("xarray.CachingFileManager", _list_file_manager_paths)
for _class_name in ("SerializableLock", "CombinedLock"):
    CONTENT_FINGERPRINTS.register(f"xarray.{_class_name}", lambda _lock: ("lock", None))
