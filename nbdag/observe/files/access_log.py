"""The paths that a task has accessed so far, each with its state at the first access."""

import glob
import os
from collections.abc import Iterator
from copy import replace
from itertools import islice

# `getcwd` is imported by name before `instrumentation` wraps `os.getcwd`, so this module's calls raise no
# audit event.
from os import getcwd

from msgspec import Struct, field

from nbdag.core.module_classification import is_library_path
from nbdag.observe.files.signatures import DirectoryQuery, StatSignature, get_stat_signature

MAX_GLOB_MATCHES = 100_000


class FileAccessLog(Struct):
    read_files: dict[str, StatSignature | str] = field(default_factory=dict)
    written_paths: set[str] = field(default_factory=set)
    # The task produced the whole content of these `written_paths`, as opposed to a `chmod` or a partial
    # update.
    replaced_paths: set[str] = field(default_factory=set)
    # The task would have created these directories, but they already existed.
    ensured_directories: set[str] = field(default_factory=set)
    # The task only checked whether these paths exist, or what they are. Each maps to the result of
    # `probe_path_type`, such as "file", "directory" or "absent".
    probed_paths: dict[str, str] = field(default_factory=dict)
    directory_listings: dict[DirectoryQuery, str] = field(default_factory=dict)
    glob_matches: dict[str, list[str]] = field(default_factory=dict)  # The keys are glob patterns.
    database_paths: set[str] = field(default_factory=set)
    # A library read the modification times of these files, so a new time invalidates the result even if the
    # content is equal.
    metadata_paths: set[str] = field(default_factory=set)
    # Another program, instead of the task, may have written these `written_paths`.
    unattributed_paths: set[str] = field(default_factory=set)
    # These are the stat signatures of files that the task wrote and then removed. The task may also have read
    # those files, so their sizes are added to the number of bytes that `ReadByteCounter` expects the process
    # to have read.
    temporary_signatures: list[StatSignature | str] = field(default_factory=list)
    has_child_processes: bool = False
    # Native code read a file outside the working directory. The file's path may have been relative, so a copy
    # of the project could read another file.
    has_unnamed_outside_reads: bool = False
    uses_working_directory: bool = False  # This is true if any access used the working directory.

    @property
    def is_empty(self) -> bool:
        """Whether the log holds no access that must be validated before the task's result is reused."""
        return replace(self, temporary_signatures=[], has_child_processes=False) == FileAccessLog()

    def collect_accessed_paths(self) -> set[str]:
        listed_directories = (query.directory for query in self.directory_listings)
        return {*self.read_files, *self.written_paths, *self.probed_paths, *listed_directories}

    def record_glob(self, pattern: str) -> dict[str, StatSignature | str]:
        """Record the matches of `pattern` and return their signatures, or {} for a repeated pattern."""
        pattern = os.path.expanduser(pattern)
        self.uses_working_directory |= not os.path.isabs(pattern)
        pattern = os.path.join(glob.escape(getcwd()), pattern)
        if pattern in self.glob_matches:
            return {}
        self.glob_matches[pattern] = expand_glob(pattern)
        return {path: get_stat_signature(path) for path in self.glob_matches[pattern]}


def expand_glob(pattern: str) -> list[str]:
    """Return the paths that match the absolute `pattern`. A wildcard does not match a library directory."""
    if is_library_path(pattern):
        paths = glob.iglob(pattern, recursive=True)
    else:
        paths = (path for path in _glob_outside_libraries(pattern) if not is_library_path(path))
    return sorted(path for path in islice(paths, MAX_GLOB_MATCHES) if "__pycache__" not in path)


def _glob_outside_libraries(pattern: str) -> Iterator[str]:
    """Expand `pattern` as a recursive `glob` does, except that `**` does not descend into a library."""
    components = pattern.replace("/", os.sep).split(os.sep)
    if "**" not in components:
        yield from glob.iglob(pattern)
        return
    index = components.index("**")
    remainder = components[index + 1 :]
    for root in glob.iglob(os.sep.join([*components[:index], ""])):
        if not remainder:
            yield root
        for directory, subdirectories, filenames in os.walk(root, followlinks=True):
            if remainder:
                yield from _glob_outside_libraries(os.path.join(glob.escape(directory), *remainder))
            else:
                names = (name for name in (*subdirectories, *filenames) if not name.startswith("."))
                yield from (os.path.join(directory, name) for name in names)
            subdirectories[:] = [
                name
                for name in subdirectories
                if not name.startswith(".") and not is_library_path(os.path.join(directory, name))
            ]
