"""Detect manual edits to the files of an installed distribution, without reading the unedited files."""

import os
import time
from collections.abc import Iterable
from functools import cache

# If a file was edited after this time, this process may still run the file's earlier source. `_describe_edit`
# then appends this time to the digest, so that the text matches in no other process.
START_TIME = time.time()


def describe_edits(metadata_directory: str, relative_paths: Iterable[str]) -> str:
    """Return a text that identifies the edits to `relative_paths`, or "" if all of them are as installed.

    The paths are relative to the parent of `metadata_directory`, which is the distribution's `.dist-info`.
    """
    return "".join([_describe_edit(metadata_directory, path) for path in relative_paths])


@cache
def _describe_edit(metadata_directory: str, relative_path: str) -> str:
    """Return the digest of the file at `relative_path` if the file was edited, and otherwise "".

    The result is cached, because a process keeps running the source that it has imported.
    """
    path = f"{metadata_directory.rpartition(os.sep)[0]}{os.sep}{relative_path}"
    record_path = f"{metadata_directory}{os.sep}RECORD"
    try:
        # An installer writes `RECORD` last. That file lists the SHA-256 digest of each installed file.
        if (modification_time := os.stat(path).st_mtime) <= _get_modification_time(record_path):
            return ""
        digest = _hash_file_in_record_format(path)
        if digest in _read_record(record_path):
            return ""
    except OSError:  # The distribution has no `RECORD`, or `path` is the name of generated code.
        return ""
    return digest if modification_time < START_TIME else f"{digest}@{START_TIME}"


@cache
def _get_modification_time(path: str) -> float:
    return os.stat(path).st_mtime


@cache
def _read_record(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _hash_file_in_record_format(path: str) -> str:
    import base64
    import hashlib

    with open(path, "rb") as file:
        return base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).decode().rstrip("=")
