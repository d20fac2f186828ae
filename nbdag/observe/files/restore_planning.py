"""Decide which of a task's written files can be stored, and which a restore must write again."""

import os
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import NamedTuple

from nbdag.observe.files.dependencies import FileObservation, StoredFile, is_file_unchanged
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    PATH_DIRECTORY,
    StatSignature,
    compute_file_digest,
    get_stat_signature,
    probe_path_type,
)


class RestorePlan(NamedTuple):
    directories: list[str]  # The restore creates these directories.
    files: dict[str, StoredFile]  # The restore writes these files.
    # This is the observation without `directories` and `files`. The restore may proceed only if it still
    # matches the file system.
    remainder: FileObservation


def list_storable_files(observation: FileObservation) -> dict[str, StatSignature]:
    """Return the regular files whose whole content the task produced, and that are not stored yet."""
    stored_files = observation.get("stored_files", {})
    return {
        path: signature
        for path in observation.get("replaced_paths", ())
        if isinstance(signature := observation["written_files"][path][0], tuple)
        and path not in stored_files
        and not os.path.islink(path)
    }


def add_stored_files(observation: FileObservation, stored_files: Mapping[str, StoredFile]) -> FileObservation:
    """Return `observation` with `stored_files` added, and with a content digest for each of them.

    A restore writes those files again and so changes their stat signatures, after which only the digests can
    validate them.
    """
    written_files = dict(observation["written_files"])
    for path in stored_files:
        signature, digest, is_reliable = written_files[path]
        written_files[path] = signature, digest or compute_file_digest(path, signature), is_reliable
    return observation | {
        "written_files": written_files,
        "stored_files": {**observation.get("stored_files", {}), **stored_files},
    }


def plan_restore(observation: FileObservation, is_content_stored: Callable[[str], bool]) -> RestorePlan:
    """Return the directories and files that a restore must create.

    A changed file is overwritten only if `is_content_stored(path)` is true, so that no edit is lost.
    """
    written_files, probed_paths = observation["written_files"], observation["probed_paths"]
    created_directories = [path for path, state in written_files.items() if state[0] == PATH_DIRECTORY]
    missing_directories = {
        directory
        for path in (*created_directories, *observation.get("ensured_directories", ()))
        for directory in (PurePath(path), *PurePath(path).parents)
        if not os.path.lexists(directory)
    }
    files = {}
    for path, stored_file in observation.get("stored_files", {}).items():
        signature = get_stat_signature(path)
        if probe_path_type(path) == PATH_ABSENT:
            if PurePath(path).parent in missing_directories or os.path.isdir(os.path.dirname(path)):
                files[path] = stored_file
        elif (
            isinstance(signature, tuple)
            and not is_file_unchanged(path, written_files[path], signature)
            and _is_replaceable(path)
            and is_content_stored(path)
        ):
            files[path] = stored_file
    if not (files or missing_directories):
        return RestorePlan([], {}, observation)
    remainder = observation | {
        "written_files": {
            path: state
            for path, state in written_files.items()
            if path not in files and PurePath(path) not in missing_directories
        },
        "probed_paths": {
            path: path_type
            for path, path_type in probed_paths.items()
            if path_type != PATH_DIRECTORY or PurePath(path) not in missing_directories
        },
    }
    return RestorePlan(sorted(map(str, missing_directories)), files, remainder)


def _is_replaceable(path: str) -> bool:
    """Return whether renaming another file to `path` has the same effect as writing to `path`."""
    return not os.path.islink(path) and os.stat(path).st_nlink == 1 and os.access(path, os.W_OK)
