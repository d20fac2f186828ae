"""Convert a file observation so that it can be validated in a clone of the project on another machine."""

import os
from pathlib import PurePath

from nbdag.core.reasons import remote as reasons
from nbdag.core.reasons.error import ReasonError
from nbdag.core.reasons.observation import FileChanged
from nbdag.observe.files import dependencies
from nbdag.observe.files.dependencies import FileObservation, FileState
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    PATH_DIRECTORY,
    compute_file_digest,
    format_display_path,
)


def make_observation_portable(observation: FileObservation, project_directory: str) -> FileObservation:
    """Return `observation` with content digests instead of signatures, or raise `ReasonError`."""
    if not (base_directory := observation["base_directory"]):
        raise ReasonError(reasons.DependsOnLocation())
    if metadata_paths := observation.get("metadata_paths"):
        raise ReasonError(reasons.DependsOnFileMetadata(format_display_path(metadata_paths[0])))
    prefix = os.path.join(base_directory, "")
    ancestors = PurePath(base_directory).parents
    # Two kinds of path outside the project are dropped, because they do not affect the result: temporary
    # files that the task removed, and the project's ancestor directories, which `realpath` probes.
    written_files = {
        path: state
        for path, state in observation["written_files"].items()
        if state[0] != PATH_ABSENT or path.startswith(prefix)
    }
    observation = observation | {
        "written_files": written_files,
        "replaced_paths": [path for path in observation.get("replaced_paths", ()) if path in written_files],
        "probed_paths": {
            path: path_type
            for path, path_type in observation["probed_paths"].items()
            if not (path_type.startswith(PATH_DIRECTORY) and PurePath(path) in ancestors)
        },
    }
    for path in _list_paths(observation):
        require_path_inside(path, project_directory)
        if not os.path.join(path, "").startswith(prefix):
            raise ReasonError(reasons.DependsOnLocation())
    return observation | {
        "read_files": {
            path: _replace_signature_with_digest(path, state)
            for path, state in observation["read_files"].items()
        },
        "written_files": {
            path: _replace_signature_with_digest(path, state) for path, state in written_files.items()
        },
    }


def require_writes_inside(observation: FileObservation, project_directory: str) -> None:
    """Raise `ReasonError` if a restore could write outside `project_directory`."""
    for field_paths in (
        observation["written_files"],
        observation.get("stored_files", ()),
        observation.get("ensured_directories", ()),
    ):
        for path in field_paths:
            require_path_inside(path, project_directory)


def require_path_inside(path: str, project_directory: str) -> None:
    """Raise `ReasonError` unless `path`, with links resolved, is inside `project_directory`.

    A path inside `.git` is rejected too, because Git executes the hooks there.
    """
    real_path = PurePath(os.path.realpath(path))
    is_inside = real_path.is_relative_to(project_directory)
    if not is_inside or ".git" in map(str.lower, real_path.relative_to(project_directory).parts):
        raise ReasonError(reasons.PathOutsideProject(format_display_path(path)))


def _list_paths(observation: FileObservation) -> list[str]:
    return [
        *dependencies.list_accessed_paths(observation),
        *dependencies.list_listed_directories(observation),
        *observation.get("ensured_directories", ()),
    ]


def _replace_signature_with_digest(path: str, state: FileState) -> FileState:
    signature, digest, _ = state
    if isinstance(signature, str):
        return state
    if not (digest := digest or compute_file_digest(path, signature)):
        raise ReasonError(FileChanged(format_display_path(path)))
    return (signature[0], 0, 0, 0), digest, False
