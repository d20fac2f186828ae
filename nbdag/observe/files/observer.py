"""Files that a task read, wrote, listed or found absent."""

import os
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

# These functions are imported by name before `instrumentation` wraps them in `os`, so this module's calls
# raise no audit event.
from os import fspath, getcwd

from nbdag.analysis.io_heuristics import WRITER_NAME_PATTERN, iter_string_arguments
from nbdag.core.module_classification import contains_libraries, is_library_file, is_library_path
from nbdag.core.reasons.observation import (
    AppendedToFile,
    ReadAndModifiedFile,
    ReadSpecialFile,
    ReadSystemFile,
    RemovedFile,
)
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.files import dependencies
from nbdag.observe.files.native_access import NativeAccessDetector, may_use_native_io
from nbdag.observe.files.relocation import RelocationCheck
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    PATH_DIRECTORY,
    PATH_SPECIAL_FILE,
    WRITE_FLAGS,
    DirectoryQuery,
    compute_listing_digest,
    format_display_path,
    get_stat_signature,
    is_system_path,
    make_absolute_path,
    probe_path_type,
)
from nbdag.observe.native_entry_points import is_library_private_path
from nbdag.observe.protocol import ObservationResult, Observer, merge_nested_mappings
from nbdag.observe.resources import Resource, ResourceType

# These functions query only the type of a path, and not its size or times.
FILE_TYPE_QUERY_FUNCTIONS = frozenset(
    {
        "exists",
        "lexists",
        "isfile",
        "isdir",
        "islink",
        "is_file",
        "is_dir",
        "is_symlink",
        "realpath",
        "_joinrealpath",
        "resolve",
        "readlink",
    }
)
# A task that reads one of these attributes depends on file metadata. Any metadata change updates the ctime,
# which is part of the stat signature.
FILE_METADATA_ATTRIBUTES = frozenset(
    {
        "st_mtime",
        "st_mtime_ns",
        "st_ctime",
        "st_ctime_ns",
        "getmtime",
        "getctime",
        "mtime",
        "mtime_ns",
        "st_mode",
        "st_uid",
        "st_gid",
        "st_ino",
        "st_nlink",
        "R_OK",
        "W_OK",
        "X_OK",
    }
)
FILE_TIME_ATTRIBUTES = frozenset({"st_mtime", "st_mtime_ns", "ST_MTIME", "getmtime"})
# These standard functions inspect a path only in order to create it.
OUTPUT_CHECK_FUNCTIONS = frozenset({"makedirs", "ensure_different_files"})
GLOB_FUNCTIONS = "_iterdir", "select_wildcard", "select_recursive_step"
WRITER_SEARCH_FRAME_COUNT = 8
NO_DIR_FD_VALUES = (None, -1)  # An event's `dir_fd` argument has one of these values if the call passed none.


class FileObserver(Observer[dependencies.FileObservation]):
    observes_external_state = True
    find_changes = staticmethod(dependencies.find_file_changes)
    merge_observations = staticmethod(merge_nested_mappings)

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.start_time_ns = time.time_ns()
        self.working_directory = getcwd()
        self.access_log = context.file_accesses
        self.relocation = RelocationCheck(self.working_directory)
        # A library checked the existence of these paths, or the task did so only in order to create a
        # directory. Each maps to its type, such as "absent". A path becomes an input only if it still has
        # that type after the task.
        self.incidental_probes: dict[str, str] = {}
        # The keys are the path components of every glob pattern that the task has used so far: `data/*.csv`
        # adds "data" and "*.csv".
        self.glob_components: dict[str, None] = {}
        # Each path, in the form in which the task passed it, maps to its absolute path. `os.chdir` clears
        # this cache and `resolved_directories`.
        self.resolved_paths: dict[str, str] = {}
        # Each key is the directory part of a path that the task passed, and the path's extension. The value
        # is the absolute directory.
        self.resolved_directories: dict[tuple[str, str], str] = {}
        self.paths_sent_to_detector: set[str] = set()
        self.temporary_directories: list[str] = []  # User code created these with `tempfile.mkdtemp`.
        self.uses_file_metadata = context.uses_any_attribute(FILE_METADATA_ATTRIBUTES) or any(
            "mtime" in unit.facts.string_literals for unit in context.code_units
        )
        for pattern in context.file_patterns:
            self.access_log.read_files |= self.access_log.record_glob(pattern)
        self.native_detector = (
            NativeAccessDetector(context, result, self.access_log, self.relocation)
            if may_use_native_io(context)
            else None
        )

    def get_listeners(self) -> EventListeners:
        return {
            "open": self._on_open,
            "exec": self._on_exec,
            "sqlite3.connect": self._on_sqlite_connect,
            "nbdag.stat": self._on_stat,
            "nbdag.path_info": self._on_path_info,
            "nbdag.getcwd": self._on_getcwd,
            "glob.glob": lambda arguments: self._on_glob(arguments[0]),
            "pathlib.Path.glob": lambda arguments: self._on_glob(arguments[1]),
            "pathlib.Path.rglob": lambda arguments: self._on_glob(f"**/{arguments[1]}"),
            **dict.fromkeys(("os.listdir", "os.scandir"), self._on_list_directory),
            "os.mkdir": self._on_mkdir,
            "tempfile.mkdtemp": self._on_mkdtemp,
            **dict.fromkeys(("os.chmod", "os.utime", "os.truncate"), self._on_create_or_modify),
            **dict.fromkeys(
                ("os.symlink", "os.link"), lambda arguments: self._on_create_or_modify(arguments[1:])
            ),
            **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), self._on_remove),
            **dict.fromkeys(("shutil.copymode", "shutil.copystat"), self._on_copy_metadata),
            "os.chdir": self._on_chdir,
            "os.rename": self._on_rename,
            **(
                {"nbdag.fspath": self._on_fspath, **self.native_detector.get_listeners()}
                if self.native_detector
                else {}
            ),
        }

    def _resolve_tracked_path(self, raw_path: object) -> str | None:
        """Return `raw_path` as an absolute path, or None if the access need not be recorded.

        That is the case if `_is_relevant_path` rejects the path, or if the task has already written the path.
        """
        if type(raw_path) is not str:
            if not isinstance(raw_path, str | bytes | os.PathLike):
                return None
            raw_path = fspath(raw_path)
            raw_path = raw_path if isinstance(raw_path, str) else raw_path.decode(errors="surrogateescape")
        path = self.resolved_paths.get(raw_path) or self._resolve_and_cache_path(raw_path)
        return None if path in self.access_log.written_paths else path

    def _resolve_and_cache_path(self, raw_path: str) -> str | None:
        """Return `raw_path` as an absolute path, or None if `_is_relevant_path` rejects it.

        `_is_relevant_path` walks the call stack and is slow. Once it has accepted `data/a.csv`, any path with
        the same directory and extension, such as `data/b.csv`, is therefore accepted without another check.
        """
        name = raw_path.rpartition(os.sep)[2]
        cache_key = raw_path.removesuffix(name), name.rpartition(".")[2]
        if cache_key not in self.resolved_directories:
            if not self._is_relevant_path(path := make_absolute_path(raw_path)):
                return None
            self.access_log.uses_working_directory |= path is not raw_path
            self.resolved_directories[cache_key] = path.removesuffix(name)
        path = self.resolved_paths[raw_path] = self.resolved_directories[cache_key] + name
        if path == raw_path:
            self.relocation.record_absolute_path(path)
        return path

    def _is_relevant_path(self, path: str) -> bool:
        if _is_ignored_directory(path.rpartition(os.sep)[0]):
            return False
        if not (caller_type := audit_hooks.classify_caller()):
            return False
        if (caller_type == "library" and is_library_path(path)) or is_library_private_path(path):
            return False
        is_system = is_system_path(path)
        if is_system and caller_type == "user" and path != os.devnull:
            self.result.external_effects.append(ReadSystemFile(path))
        return not is_system

    def _on_open(self, arguments: EventArguments) -> None:
        raw_path, _, flags = arguments
        if not (path := self._resolve_tracked_path(raw_path)):
            if self.native_detector and not flags & WRITE_FLAGS:
                self.native_detector.read_counter.record_untracked_read(raw_path)
            return
        if not flags & WRITE_FLAGS:
            if path not in self.access_log.read_files:
                self.access_log.read_files[path] = (
                    self.native_detector and self.native_detector.get_unmodified_signature(path)
                ) or get_stat_signature(path)
        # `tempfile.TemporaryFile` opens a directory for writing in order to create an unnamed file in it.
        # Such an open is ignored.
        elif (signature := get_stat_signature(path)) != PATH_DIRECTORY:
            if flags & os.O_APPEND:
                if self.native_detector and self.native_detector.has_candidate_changed(path, signature):
                    return  # Native code wrote the file first, which the detector classifies after the task.
                self.result.uncacheable_reasons.append(AppendedToFile(format_display_path(path)))
            elif flags & (os.O_TRUNC | os.O_EXCL):
                self.access_log.replaced_paths.add(path)
            elif audit_hooks.get_caller_function_names(1) != ["touch"]:
                self.access_log.read_files.setdefault(path, signature)
            self.access_log.written_paths.add(path)

    def _on_exec(self, arguments: EventArguments) -> None:
        """Record the source file of a module that user code runs with `loader.exec_module(module)`."""
        filename = getattr(arguments[0], "co_filename", "<")
        if filename.startswith("<") or is_library_file(filename):
            return
        stack = [frame.f_code for frame in islice(audit_hooks.iter_caller_frames(), 3)]
        if (
            len(stack) == 3
            and stack[1].co_name == "exec_module"
            and audit_hooks.classify_source_file(stack[2].co_filename) == "user"
        ):
            path = make_absolute_path(filename)
            self.access_log.read_files.setdefault(path, get_stat_signature(path))

    def _on_sqlite_connect(self, arguments: EventArguments) -> None:
        name = str(arguments[0]).removeprefix("file:").partition("?")[0]
        if name not in ("", ":memory:") and (path := self._resolve_tracked_path(name)):
            # SQLite creates the write-ahead log beside the target of a symbolic link.
            path = os.path.realpath(path) if os.path.islink(path) else path
            for database_path in (path, f"{path}-wal"):
                self.access_log.database_paths.add(database_path)
                self.access_log.read_files.setdefault(database_path, get_stat_signature(database_path))

    def _on_stat(self, arguments: EventArguments) -> None:
        if not arguments or not (path := self._resolve_tracked_path(arguments[0])):
            return
        if audit_hooks.is_direct_user_call() and OUTPUT_CHECK_FUNCTIONS.isdisjoint(
            caller_names := audit_hooks.get_caller_function_names(3)
        ):
            self.access_log.probed_paths.setdefault(path, probe_path_type(path))
            if FILE_TYPE_QUERY_FUNCTIONS.isdisjoint(caller_names) and isinstance(
                signature := get_stat_signature(path), tuple
            ):
                self.access_log.read_files.setdefault(path, signature)
        elif (_is_caller_reading_times() or _is_rejected_by_which(path)) and isinstance(
            signature := get_stat_signature(path), tuple
        ):
            self.access_log.read_files.setdefault(path, signature)
            self.access_log.metadata_paths.add(path)
        elif not (self.native_detector and self.native_detector.add_file_candidate(path)):
            self.incidental_probes.setdefault(path, probe_path_type(path))

    def _on_copy_metadata(self, arguments: EventArguments) -> None:
        if path := self._resolve_tracked_path(arguments[0]):
            self.access_log.metadata_paths.add(path)

    def _on_path_info(self, arguments: EventArguments) -> None:
        if (path := self._resolve_tracked_path(arguments[0]._path)) and audit_hooks.is_direct_user_call():
            self.access_log.probed_paths.setdefault(path, probe_path_type(path))

    def _on_fspath(self, arguments: EventArguments) -> None:
        raw_path = arguments[0] if arguments else None
        if not self.native_detector or (type(raw_path) is str and raw_path in self.paths_sent_to_detector):
            return
        # Most calls are for a library's own files, so those are rejected before the stack is inspected.
        if (
            type(raw_path) is str
            and raw_path.startswith(os.sep)
            and _is_ignored_directory(raw_path.rpartition(os.sep)[0])
        ):
            return
        code = (frame := audit_hooks.find_caller_frame()) and frame.f_code
        if code and (code.co_name == "expanduser" or not code.co_filename.startswith("<frozen")):
            path = self._resolve_tracked_path(raw_path)
            # Libraries inspect the ancestors of their own `__file__`. Those directories are not inputs of the
            # task.
            if path and contains_libraries(path) and not _is_passed_by_user(path):
                return
            if type(raw_path) is str:
                self.paths_sent_to_detector.add(raw_path)
            if path:
                self.native_detector.add_argument_candidate(
                    path, not self.native_detector.is_read_only and _is_called_from_writer()
                )

    def _on_chdir(self, _: EventArguments) -> None:
        self.relocation.record_directory_use()
        self.resolved_paths.clear()
        self.resolved_directories.clear()
        self.paths_sent_to_detector.clear()

    def _on_getcwd(self, _: EventArguments) -> None:
        caller_type = audit_hooks.classify_caller()
        if caller_type == "user":
            self.access_log.uses_working_directory = True
            self.relocation.record_directory_use()
        elif caller_type:
            self.relocation.record_library_getcwd()

    def _on_glob(self, pattern: object) -> None:
        components = os.fsdecode(pattern).replace("/", os.sep).split(os.sep)  # type: ignore[arg-type]
        self.glob_components |= dict.fromkeys([*components, "*"] if components[-1] == "**" else components)

    def _on_list_directory(self, arguments: EventArguments) -> None:
        if path := self._resolve_tracked_path(arguments[0] or "."):
            caller_names = set(audit_hooks.get_caller_function_names(4))
            is_glob = self.glob_components and not caller_names.isdisjoint(GLOB_FUNCTIONS)
            include_signatures = self.uses_file_metadata or self.context.uses_any_attribute(("st_size",))
            query = DirectoryQuery(
                path, tuple(self.glob_components) if is_glob else ("*",), include_signatures
            )
            if query not in self.access_log.directory_listings:
                self.access_log.directory_listings[query] = compute_listing_digest(*query)

    def _on_create_or_modify(self, arguments: EventArguments) -> None:
        if not (path := self._resolve_tracked_path(arguments[0])):
            return
        if get_stat_signature(path) == PATH_DIRECTORY:
            self.incidental_probes[path] = probe_path_type(path)
        else:
            self.access_log.written_paths.add(path)

    def _on_mkdir(self, arguments: EventArguments) -> None:
        if not (path := self._resolve_tracked_path(arguments[0])):
            return
        if any(unit.facts.ensures_directory for unit in self.context.code_units):
            # The code has a statement such as `if not exists(path): mkdir(path)`. That check only decided
            # whether to create the directory, so its result is not an input.
            self.access_log.probed_paths.pop(path, None)
        frame = audit_hooks.find_caller_frame()
        if frame and frame.f_locals.get("exist_ok") is True and path not in self.access_log.probed_paths:
            self.access_log.ensured_directories.add(path)
        self._on_create_or_modify(arguments)

    def _on_mkdtemp(self, arguments: EventArguments) -> None:
        if audit_hooks.classify_caller() == "stdlib" and (path := self._resolve_tracked_path(arguments[0])):
            self.temporary_directories.append(path)

    def _on_remove(self, arguments: EventArguments) -> None:
        if arguments[-1] in NO_DIR_FD_VALUES and (path := self._resolve_tracked_path(arguments[0])):
            if get_stat_signature(path) == PATH_ABSENT:
                self.access_log.probed_paths.setdefault(path, PATH_ABSENT)
            else:
                self.result.uncacheable_reasons.append(RemovedFile(format_display_path(path)))
                self.access_log.written_paths.add(path)
        elif type(arguments[0]) is str and arguments[0] in self.access_log.written_paths:
            self.access_log.temporary_signatures.append(get_stat_signature(arguments[0]))

    def _on_rename(self, arguments: EventArguments) -> None:
        self._on_remove(arguments)
        if path := self._resolve_tracked_path(arguments[1]):
            self.access_log.replaced_paths.add(path)
        self._on_create_or_modify(arguments[1:])

    def collect_observation(self) -> dependencies.FileObservation | None:
        access_log = self.access_log
        if self.native_detector:
            self.native_detector.classify_candidates(self.working_directory, self.start_time_ns)
        for path, initial_signature in access_log.read_files.items():
            may_differ = path in access_log.written_paths or path in access_log.database_paths
            if initial_signature == PATH_SPECIAL_FILE:
                self.result.external_effects.append(ReadSpecialFile(format_display_path(path)))
            elif may_differ and not dependencies.is_equivalent_signature(
                path, initial_signature, get_stat_signature(path)
            ):
                self.result.uncacheable_reasons.append(ReadAndModifiedFile(format_display_path(path)))
        for path, path_type in self.incidental_probes.items():
            if (
                path not in access_log.written_paths
                and path not in access_log.read_files
                and probe_path_type(path) == path_type
                and not _is_installation_path(path)
            ):
                access_log.probed_paths.setdefault(path, path_type)
        # Later cells expect a new temporary directory to hold only what this task put into it. A restore
        # reuses the directory's path, so the result is valid only while the directory has no other entries.
        for path in filter(os.path.isdir, self.temporary_directories):
            query = DirectoryQuery(path, ("*",), include_signatures=False)
            access_log.directory_listings[query] = compute_listing_digest(*query)
        if access_log.is_empty:
            return None
        return dependencies.build_file_observation(
            access_log,
            self.working_directory,
            (time.time_ns() - self.start_time_ns) / 1e9,
            self.uses_file_metadata,
            not access_log.has_unnamed_outside_reads
            and self.relocation.is_relocatable(self.context, access_log.collect_accessed_paths()),
        )

    @staticmethod
    def iter_read_resources(observation: dependencies.FileObservation) -> Iterator[Resource]:
        return (Resource(ResourceType.FILE, path) for path in observation["read_files"])

    @staticmethod
    def iter_written_resources(observation: dependencies.FileObservation) -> Iterator[Resource]:
        return (Resource(ResourceType.FILE, path) for path in observation["written_files"])


def _is_caller_reading_times() -> bool:
    """Return whether the library function that called `stat` uses a file's time, as an archiver does."""
    for frame in islice(audit_hooks.iter_caller_frames(), 3):
        if not FILE_TIME_ATTRIBUTES.isdisjoint(frame.f_code.co_names):
            return True
        if audit_hooks.classify_source_file(frame.f_globals.get("__file__")) != "pass_through":
            break
    return False


def _is_rejected_by_which(path: str) -> bool:
    """Return whether `shutil.which` is checking `path`, and will skip that file unless its mode changes."""
    return "_access_check" in audit_hooks.get_caller_function_names(2) and not os.access(path, os.X_OK)


def _is_called_from_writer() -> bool:
    """Return whether the current event was raised inside a function named like `to_parquet`."""
    return any(
        map(WRITER_NAME_PATTERN.match, audit_hooks.get_caller_function_names(WRITER_SEARCH_FRAME_COUNT))
    )


def _is_installation_path(path: str) -> bool:
    """Return whether `path` is an ancestor of `site-packages`, or is an entry of an ancestor.

    An entry, such as `lib/python3.14/.git`, counts only below the `lib` directory of `sys.prefix`. Libraries
    probe such paths to find out whether they run from a source checkout.
    """
    is_in_environment = path.startswith(os.path.join(sys.prefix, "lib", ""))
    return contains_libraries(os.path.dirname(path) if is_in_environment else path)


def _is_passed_by_user(path: str) -> bool:
    """Return whether `path` is an argument of the call that the user's code is making."""
    callee = None
    for frame in audit_hooks.iter_caller_frames():
        if audit_hooks.classify_source_file(frame.f_globals.get("__file__")) == "user":
            variables = dict(callee.f_locals) if callee else {"path": path}
            if callee and callee.f_code.co_name == "__init__":
                variables.pop("self", None)  # `str` raises an exception for a `Path` that is not initialized.
            arguments = iter_string_arguments(variables.values())
            return os.path.normpath(path) in (
                os.path.normpath(make_absolute_path(text)) for text in arguments
            )
        callee = frame
    return False


@lru_cache(maxsize=4096)
def _is_ignored_directory(directory: str) -> bool:
    return is_library_path(directory) or "__pycache__" in directory
