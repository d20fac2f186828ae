"""The stored form of a task's file accesses, and its validation against the file system."""

import glob
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NotRequired, TypedDict

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.observation import (
    DirectoryListingChanged,
    FileAppeared,
    FileChanged,
    FileDisappeared,
    WorkingDirectoryChanged,
)
from nbdag.observe.files.access_log import FileAccessLog, expand_glob
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    WAL_SUFFIXES,
    StatSignature,
    compute_file_digest,
    compute_listing_digest,
    format_display_path,
    get_path_type,
    get_stat_signature,
    is_signature_reliable,
    list_database_and_wal_paths,
    probe_path_type,
    remove_log_suffix,
)
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.digest_cache import compute_repr_digest

# The items are a stat signature, the content digest if one was computed, and whether an equal signature
# proves equal content.
type FileState = tuple[StatSignature | str, str | None, bool]
type StoredFile = tuple[str, int]  # The items are the digest of a blob and the permission bits.

# A file that was modified within the file system's timestamp resolution could change again and keep its stat
# signature. Up to this size, such a file is hashed even if `_HashingBudget` has no time left.
MAX_ALWAYS_HASHED_BYTES = 1 << 26
SECONDS_PER_DIGEST = 1e-4
HASHED_BYTES_PER_SECOND = 4e9
BASE_HASHING_SECONDS = 0.004
HASHING_SHARE_OF_DURATION = 0.05
DATABASE_HASHING_SHARE_OF_DURATION = 0.2
MIN_SLOW_QUERY_SECONDS = 0.1  # A quicker task runs again if its database is rebuilt.


class FileObservation(TypedDict):
    read_files: dict[str, FileState]
    written_files: dict[str, FileState]
    unattributed_paths: list[str]  # Another program may have written these `written_files`.
    # The task only checked whether these paths exist, or what they are. Each maps to the result of
    # `probe_path_type`, such as "file", "directory" or "absent".
    probed_paths: dict[str, str]
    listing_digests: dict[tuple[Any, ...], str]  # Each key holds the fields of a `DirectoryQuery`.
    glob_matches: dict[str, list[str]]  # The keys are glob patterns.
    working_directory: str | None  # This is None if no access depended on the working directory.
    # This is the task's working directory, and paths inside it are stored as relative paths. The field is
    # None if the task reached a file in that directory by an absolute path, which would still name the
    # original file in a copy of the directory. `relocation.RelocationCheck` detects that case.
    base_directory: str | None
    # The task produced the whole content of these `written_files`, as opposed to a `chmod` or a partial
    # update.
    replaced_paths: NotRequired[list[str]]
    # The task would have created these directories, but they already existed.
    ensured_directories: NotRequired[list[str]]
    # The result depends on the metadata of these files, such as their modification times.
    metadata_paths: NotRequired[list[str]]
    # The store has a copy of these `written_files`, from which a restore can write them again.
    stored_files: NotRequired[dict[str, StoredFile]]
    # Each of these `read_files` is a database. It maps to the digest of its schema and rows, and to the time
    # in seconds that may be spent on comparing that digest if the file's bytes have changed.
    database_digests: NotRequired[dict[str, tuple[str, float]]]


def build_file_observation(
    access_log: FileAccessLog,
    working_directory: str,
    duration_seconds: float,
    uses_metadata: bool,
    is_relocatable: bool,
) -> FileObservation:
    """Return the stored form of `access_log`, with as many content digests as `_HashingBudget` allows.

    The time for hashing grows with `duration_seconds`, the task's duration. `uses_metadata` means that the
    task read times or modes of files, so equal content is not enough. `is_relocatable` means that the task
    would access the same relative paths in a copy of `working_directory`.
    """
    read_files = {
        path: signature
        for path, signature in access_log.read_files.items()
        if path not in access_log.written_paths
    }
    budget = _HashingBudget(duration_seconds, len(read_files) + len(access_log.written_paths))
    return FileObservation(
        read_files={
            path: (signature, None, True)
            if uses_metadata or path in access_log.metadata_paths
            else budget.capture_file_state(path, signature)
            for path, signature in read_files.items()
        },
        written_files={
            path: budget.capture_file_state(path, get_stat_signature(path))
            for path in sorted(access_log.written_paths)
        },
        unattributed_paths=sorted(access_log.unattributed_paths),
        replaced_paths=sorted(access_log.replaced_paths & access_log.written_paths),
        ensured_directories=sorted(access_log.ensured_directories),
        metadata_paths=sorted(read_files if uses_metadata else access_log.metadata_paths),
        database_digests=dict(_iter_database_digests(access_log, duration_seconds))
        if access_log.database_paths and not uses_metadata and duration_seconds >= MIN_SLOW_QUERY_SECONDS
        else {},
        probed_paths=access_log.probed_paths,
        listing_digests={tuple(query): digest for query, digest in access_log.directory_listings.items()},
        glob_matches=access_log.glob_matches,
        working_directory=working_directory
        if access_log.uses_working_directory or not is_relocatable
        else None,
        base_directory=working_directory if is_relocatable else None,
    )


def _iter_database_digests(
    access_log: FileAccessLog, duration_seconds: float
) -> Iterator[tuple[str, tuple[str, float]]]:
    """Yield the entries of `FileObservation.database_digests`.

    Only a database that changed during this process's lifetime is hashed, because the notebook probably
    builds such a database again after each restart.
    """
    import psutil

    start_time_ns = psutil.Process().create_time() * 1e9
    for path in set(map(remove_log_suffix, access_log.database_paths)) - access_log.written_paths:
        parts = list_database_and_wal_paths([path])
        signature = tuple(access_log.read_files.get(part, PATH_ABSENT) for part in parts)
        if any(isinstance(part, tuple) and part[0] and part[1] > start_time_ns for part in signature):
            from nbdag.observe.files.database_digests import compute_database_digest

            if digest := compute_database_digest(
                path, signature, DATABASE_HASHING_SHARE_OF_DURATION * duration_seconds
            ):
                yield path, (digest, duration_seconds)


def _has_same_database_content(observation: FileObservation, path: str) -> bool:
    """Return whether `path` belongs to a database that still has the recorded schema and rows."""
    if not (entry := observation.get("database_digests", {}).get(path := remove_log_suffix(path))):
        return False
    from nbdag.observe.files.database_digests import compute_database_digest, get_database_signature

    digest, max_seconds = entry
    return compute_database_digest(path, get_database_signature(path), max_seconds) == digest


def make_paths_relative(observation: FileObservation) -> FileObservation:
    """Return `observation` with each path inside its `base_directory` made relative, for storage."""
    if not (directory := observation["base_directory"]):
        return observation
    prefix = os.path.join(directory, "")
    pattern_prefix = glob.escape(prefix)
    return _convert_paths(
        observation,
        os.curdir,
        lambda path: path.removeprefix(prefix) if path != directory else os.curdir,
        lambda pattern: pattern.removeprefix(pattern_prefix),
    )


def make_paths_absolute(observation: FileObservation) -> FileObservation:
    """Invert `make_paths_relative`, with the working directory as the base directory."""
    if not observation["base_directory"]:
        return observation
    directory = os.getcwd()
    prefix = os.path.join(directory, "")
    return _convert_paths(
        observation,
        directory,
        lambda path: path if os.path.isabs(path) else prefix + path,
        lambda pattern: os.path.join(glob.escape(directory), pattern),
    )


def _convert_paths(
    observation: FileObservation,
    base_directory: str,
    convert_path: Callable[[str], str],
    convert_pattern: Callable[[str], str],
) -> FileObservation:
    converted: FileObservation = observation | {
        "read_files": {convert_path(path): state for path, state in observation["read_files"].items()},
        "written_files": {convert_path(path): state for path, state in observation["written_files"].items()},
        "unattributed_paths": list(map(convert_path, observation.get("unattributed_paths", []))),
        "replaced_paths": list(map(convert_path, observation.get("replaced_paths", ()))),
        "ensured_directories": list(map(convert_path, observation.get("ensured_directories", ()))),
        "metadata_paths": list(map(convert_path, observation.get("metadata_paths", ()))),
        "stored_files": {
            convert_path(path): file for path, file in observation.get("stored_files", {}).items()
        },
        "database_digests": {
            convert_path(path): entry for path, entry in observation.get("database_digests", {}).items()
        },
        "probed_paths": {convert_path(path): result for path, result in observation["probed_paths"].items()},
        "listing_digests": {
            (convert_path(directory), *fields): digest
            for (directory, *fields), digest in observation["listing_digests"].items()
        },
        "glob_matches": {
            convert_pattern(pattern): list(map(convert_path, paths))
            for pattern, paths in observation["glob_matches"].items()
        },
        "working_directory": observation["working_directory"] and base_directory,
        "base_directory": base_directory,
    }
    return converted


def find_file_changes(observation: FileObservation) -> Iterator[Reason]:
    if observation["working_directory"] and observation["working_directory"] != os.getcwd():
        yield WorkingDirectoryChanged()
        return
    for path, state in (*observation["read_files"].items(), *observation["written_files"].items()):
        signature = get_stat_signature(path)
        if (signature != state[0] or not state[2]) and not (
            is_file_unchanged(path, state, signature) or _has_same_database_content(observation, path)
        ):
            yield _classify_change(path, get_path_type(state[0]), get_path_type(signature))
    for path, recorded_type in observation["probed_paths"].items():
        if (current_type := probe_path_type(path)) != recorded_type:
            yield _classify_change(path, recorded_type, current_type)
    for query, digest in observation["listing_digests"].items():
        if compute_listing_digest(*query) != digest:
            yield DirectoryListingChanged(format_display_path(query[0]))
    for pattern, recorded_paths in observation["glob_matches"].items():
        for path in sorted(set(recorded_paths).symmetric_difference(expand_glob(pattern))):
            reason_type = FileAppeared if os.path.lexists(path) else FileDisappeared
            yield reason_type(format_display_path(path))


def read_path_signatures(observation: FileObservation) -> dict[tuple[str, str], object]:
    """Return a value for each path in `observation`, which changes when that path is modified.

    Each key is the kind of access, such as "file" or "probe", and the path.
    """
    paths = *observation["read_files"], *observation["written_files"]
    signatures: dict[tuple[str, str], object] = {("file", path): get_stat_signature(path) for path in paths}
    signatures |= {("probe", path): probe_path_type(path) for path in observation["probed_paths"]}
    for query in observation["listing_digests"]:
        signatures[f"listing {query[1:]}", query[0]] = compute_listing_digest(*query)
    for pattern in observation["glob_matches"]:
        signatures[f"listing {pattern}", _get_pattern_root(pattern)] = expand_glob(pattern)
    return signatures


def list_listed_directories(observation: FileObservation) -> list[str]:
    """Return the listed directories, and the directory that precedes the first wildcard of each glob."""
    directories = [query[0] for query in observation["listing_digests"]]
    patterns = filter(glob.has_magic, observation["glob_matches"])
    return [os.path.normpath(path) for path in (*directories, *map(_get_pattern_root, patterns))]


def _get_pattern_root(pattern: str) -> str:
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def list_attributed_writes(observation: FileObservation) -> list[str]:
    unattributed_paths = set(observation.get("unattributed_paths", []))
    return [path for path in observation["written_files"] if path not in unattributed_paths]


def list_read_files(observation: FileObservation) -> list[str]:
    return list(observation["read_files"])


def list_written_files(observation: FileObservation) -> list[str]:
    return list(observation["written_files"])


def list_accessed_paths(observation: FileObservation) -> list[str]:
    return [*observation["read_files"], *observation["written_files"], *observation["probed_paths"]]


def iter_written_digests(observation: FileObservation) -> Iterator[tuple[Resource, str]]:
    """Yield each written file with the digest of its content or, if it was not hashed, of its signature."""
    for path, state in observation["written_files"].items():
        yield Resource(ResourceType.FILE, path), state[1] or compute_repr_digest(state)


def is_equivalent_signature(path: str, before: StatSignature | str, after: StatSignature | str) -> bool:
    if before == after:
        return True
    if not path.endswith(WAL_SUFFIXES):
        return False
    # SQLite creates and removes an empty write-ahead log whenever a database is opened.
    if all(signature == PATH_ABSENT or signature[0] == 0 for signature in (before, after)):
        return True
    # When SQLite runs as the root user, it sets the owner of the write-ahead log on opening the database.
    # That changes only the ctime, which is item 2 of a signature, so the other items are compared.
    return isinstance(before, tuple) and (before[:2], before[3]) == (after[:2], after[3])


def is_file_unchanged(path: str, state: FileState, signature: StatSignature | str) -> bool:
    recorded_signature, digest, is_reliable = state
    if is_equivalent_signature(path, recorded_signature, signature) and (
        is_reliable or signature != recorded_signature
    ):
        return True
    has_same_size = signature[0] == recorded_signature[0]
    return digest is not None and has_same_size and compute_file_digest(path, signature) == digest


def _classify_change(path: str, recorded_type: str, current_type: str) -> Reason:
    display_path = format_display_path(path)
    if current_type == PATH_ABSENT:
        return FileDisappeared(display_path)
    return FileAppeared(display_path) if recorded_type == PATH_ABSENT else FileChanged(display_path)


class _HashingBudget:
    """Limits the time for hashing files to a fraction of the task's duration.

    A file that has a content digest still counts as unchanged if only its timestamps change, as after
    `touch`.
    """

    def __init__(self, duration_seconds: float, file_count: int) -> None:
        self.remaining_seconds = BASE_HASHING_SECONDS + HASHING_SHARE_OF_DURATION * duration_seconds
        # A copy or a checkout changes the stat signature of every file, and one file without a digest then
        # invalidates the result. Hashing only some files is thus of little use, so the share of
        # `duration_seconds` is granted only if it suffices for all `file_count` files.
        if file_count * SECONDS_PER_DIGEST > self.remaining_seconds:
            self.remaining_seconds = BASE_HASHING_SECONDS
        self.current_time_ns = time.time_ns()

    def capture_file_state(self, path: str, signature: StatSignature | str) -> FileState:
        if isinstance(signature, str):
            return signature, None, True
        size = signature[0]
        cost_seconds = SECONDS_PER_DIGEST + size / HASHED_BYTES_PER_SECOND
        is_reliable = is_signature_reliable(signature, self.current_time_ns)
        if cost_seconds > self.remaining_seconds and (is_reliable or size > MAX_ALWAYS_HASHED_BYTES):
            return signature, None, True
        self.remaining_seconds -= cost_seconds
        return signature, compute_file_digest(path, signature), is_reliable
