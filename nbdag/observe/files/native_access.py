"""Detect the files that native code reads or writes, which raises no audit event.

Each path that a task mentions, receives or passes to a library is a candidate. After the task, a candidate
that changed counts as written, and any other candidate as read.
"""

import fnmatch
import glob
import os
import sys
from collections.abc import Iterable
from pathlib import PurePath

from nbdag.analysis import io_heuristics
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.module_classification import is_library_path
from nbdag.core.reasons.observation import CreatedUniqueFile, ModifiedFile
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.files.access_log import FileAccessLog
from nbdag.observe.files.read_counter import ReadByteCounter
from nbdag.observe.files.relocation import RelocationCheck
from nbdag.observe.files.signatures import (
    PATH_ABSENT,
    PATH_DIRECTORY,
    StatSignature,
    format_display_path,
    get_stat_signature,
    is_system_path,
    list_matching_paths,
    make_absolute_path,
)
from nbdag.observe.instrumentation import NATIVE_CALL_EVENT
from nbdag.observe.native_entry_points import has_unobservable_io
from nbdag.observe.protocol import ObservationResult

NATIVE_IO_STDLIB_MODULES = frozenset({"sqlite3", "ctypes", "dbm", "shelve", "importlib", "linecache"})
# Some formats keep part of a data set in sibling files. The extension of the main file maps to the extensions
# of those siblings.
SIDECAR_EXTENSIONS = {
    "shp": ("dbf", "shx", "prj", "cpg"),
    "tab": ("dat", "map"),
    "mif": ("mid",),
    "hdr": ("img",),
}
UUID_PATTERN = compile_lazily(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def may_use_native_io(context: ObservationContext) -> bool:
    """Return False if the task uses only standard modules, which raise an event for each file."""
    names = {name.partition(".")[0] for name in context.expected_modules}
    return bool(names - sys.stdlib_module_names or names & NATIVE_IO_STDLIB_MODULES)


class NativeAccessDetector:
    def __init__(
        self,
        context: ObservationContext,
        result: ObservationResult,
        access_log: FileAccessLog,
        relocation: RelocationCheck,
    ) -> None:
        self.relocation = relocation
        self.context, self.result, self.access_log = context, result, access_log
        self.candidate_signatures: dict[str, StatSignature | str] = {}
        self.first_use_writes: dict[str, bool] = {}
        self.is_read_only = not io_heuristics.may_write_files(context)
        self.read_counter = ReadByteCounter()
        texts, data_strings = context.string_literals, list[str]()
        for snapshot in context.inputs.values():
            is_text = isinstance(snapshot.value, str | os.PathLike)
            (texts if is_text else data_strings).extend(snapshot.sampled_strings)
        self.add_candidates(io_heuristics.iter_candidate_paths(dict.fromkeys(texts)))
        tokens = io_heuristics.iter_candidate_paths(dict.fromkeys(data_strings))
        self._add_existing_candidates(filter(io_heuristics.looks_like_path, tokens))

    def get_listeners(self) -> EventListeners:
        if any(map(has_unobservable_io, self.context.expected_modules)):
            return {NATIVE_CALL_EVENT: self._on_native_call, "nbdag.path_join": self._on_path_join}
        return {NATIVE_CALL_EVENT: self._on_native_call}

    def _on_path_join(self, components: EventArguments) -> None:
        """Add a path that user code builds, since a library with unobservable I/O may receive it."""
        if (
            all(isinstance(component, str | PurePath) for component in components)
            and audit_hooks.is_direct_user_call()
        ):
            self.relocation.record_strings([path := os.path.join(*components)])
            self.add_file_candidate(make_absolute_path(path))

    def _on_native_call(self, arguments: EventArguments) -> None:
        function_name, *call_arguments = arguments
        texts = list(io_heuristics.iter_string_arguments(call_arguments))
        if audit_hooks.is_direct_user_call():
            self.relocation.record_strings(texts)
        unquoted_paths = [
            filename
            for text in texts
            for filename in io_heuristics.UNQUOTED_FILENAME_PATTERN.findall(text)
            if get_stat_signature(filename) != PATH_ABSENT
        ]
        is_write = bool(io_heuristics.WRITER_NAME_PATTERN.match(function_name)) or any(
            map(io_heuristics.SQL_COPY_TO_PATTERN.search, texts)
        )
        self.is_read_only &= not is_write
        for token in (*io_heuristics.iter_candidate_paths(texts), *unquoted_paths):
            self.relocation.record_absolute_path(token)
            self.add_argument_candidate(token, is_write)

    def add_argument_candidate(self, token: str, is_write: bool) -> None:
        """Add the path `token`. `is_write` tells whether the callee's name suggests that it writes."""
        self.first_use_writes.setdefault(path := make_absolute_path(token), is_write)
        if not self.add_file_candidate(path):
            self.add_candidates([token])
        elif path is not token:
            self.access_log.uses_working_directory = True

    def add_file_candidate(self, path: str) -> bool:
        """Add the absolute `path` if it is or was a regular file outside libraries, and return True if so."""
        if is_library_path(path):
            return False
        if isinstance(signature := self.candidate_signatures.get(path) or get_stat_signature(path), tuple):
            self.candidate_signatures[path] = signature
        return isinstance(signature, tuple)

    def get_unmodified_signature(self, path: str) -> StatSignature | str | None:
        """Return the signature that was recorded for the candidate `path`, which saves a `stat` call.

        Return None if `path` is not a candidate, or if the task has a call that may write any file.
        """
        return self.candidate_signatures.get(path) if self.is_read_only else None

    def has_candidate_changed(self, path: str, signature: StatSignature | str) -> bool:
        """Return whether `path` is a candidate whose current `signature` differs from its initial one."""
        return self.candidate_signatures.get(path, signature) != signature

    def add_candidates(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            token = os.path.expanduser(token) if token[0] == "~" and "/" in token else token
            path = make_absolute_path(token)
            if path in self.candidate_signatures or is_system_path(path) or is_library_path(path):
                continue
            if (signature := get_stat_signature(path)) == PATH_ABSENT and io_heuristics.looks_like_glob(
                token
            ):
                self.candidate_signatures = self.access_log.record_glob(token) | self.candidate_signatures
            elif signature != PATH_ABSENT or io_heuristics.looks_like_path(token):
                self.candidate_signatures[path] = signature
                self.access_log.uses_working_directory |= path is not token and signature != PATH_ABSENT

    def classify_candidates(self, working_directory: str, start_time_ns: int) -> None:
        """Enter each candidate in the access log as read, written or probed."""
        self.read_counter.stop_counting()
        access_log = self.access_log
        initial_candidates = set(self.candidate_signatures)
        self._add_listed_candidates()
        self._add_post_run_candidates()
        self._expand_directory_candidates(working_directory)
        self._add_sidecar_candidates()
        for path, initial_signature in self.candidate_signatures.items():
            if (
                path in access_log.written_paths
                or path in access_log.database_paths
                or (signature := get_stat_signature(path)) == PATH_DIRECTORY
            ):
                continue
            if signature != initial_signature or (
                path not in initial_candidates
                and isinstance(signature, tuple)
                and signature[2] >= start_time_ns
            ):
                self._record_write(path)
            elif signature != PATH_ABSENT:
                access_log.read_files.setdefault(path, initial_signature)
            elif io_heuristics.looks_like_file(path):
                access_log.probed_paths.setdefault(path, PATH_ABSENT)
        observed_signatures = [
            *access_log.read_files.values(),
            *access_log.temporary_signatures,
            *map(get_stat_signature, access_log.written_paths),
        ]
        if not self.context.file_patterns and (
            reason := self.read_counter.find_unobserved_reads(observed_signatures, self.context)
        ):
            self.result.external_effects.append(reason)

    def _add_listed_candidates(self) -> None:
        """Add as candidates the files of each listed directory in which no file access was observed.

        The task probably passed the listed names to native code.
        """
        access_log = self.access_log
        if access_log.directory_listings and any(map(has_unobservable_io, self.context.packages)):
            used_directories = {
                os.path.dirname(os.path.normpath(path))
                for path in (*access_log.read_files, *self.candidate_signatures)
            }
            for query in access_log.directory_listings:
                if os.path.normpath(query.directory) not in used_directories:
                    for path in list_matching_paths(query):
                        self.add_file_candidate(path)

    def _add_post_run_candidates(self) -> None:
        """Add the candidates that are known only after the task has run.

        These are the files that match a path template in the source, such as f"{year}.csv", unless an
        observed path already matches that template, and the existing paths among the strings in the task's
        outputs.
        """
        observed_paths = [
            *self.access_log.read_files,
            *self.access_log.written_paths,
            *self.candidate_signatures,
        ]
        patterns = io_heuristics.iter_template_globs(self.context)
        self.add_candidates(
            [
                pattern
                for pattern in patterns
                if not _matches_any_path(make_absolute_path(pattern), observed_paths)
            ]
        )
        for snapshot in self.context.outputs.values():
            self._add_existing_candidates(
                filter(
                    io_heuristics.looks_like_file,
                    io_heuristics.iter_candidate_paths(snapshot.sampled_strings),
                )
            )

    def _add_existing_candidates(self, tokens: Iterable[str]) -> None:
        """Add those `tokens` that exist or contain `*`, since many strings in data merely look like paths."""
        self.add_candidates(
            token for token in tokens if "*" in token or get_stat_signature(token) != PATH_ABSENT
        )

    def _expand_directory_candidates(self, working_directory: str) -> None:
        """Add the contents of each candidate directory in which no file access was observed.

        Native code may have read or written such a directory as a partitioned data set.
        """
        access_log = self.access_log
        used_directories = {
            path.rpartition(os.sep)[0]
            for path in {*access_log.read_files, *access_log.written_paths, *self.candidate_signatures}
        }
        used_directories |= {working_directory, *(query.directory for query in access_log.directory_listings)}
        # A path such as `../data` keeps its `..` component until it is normalized.
        used_directories = set(map(os.path.normpath, used_directories))
        for path, initial_signature in list(self.candidate_signatures.items()):
            if isinstance(initial_signature, str) and get_stat_signature(path) == PATH_DIRECTORY:
                path_prefix = os.path.normpath(path) + os.sep
                if not any(f"{directory}{os.sep}".startswith(path_prefix) for directory in used_directories):
                    self.candidate_signatures = (
                        access_log.record_glob(os.path.join(glob.escape(path), "**"))
                        | self.candidate_signatures
                    )
                    if initial_signature == PATH_ABSENT:
                        access_log.written_paths.add(path)

    def _add_sidecar_candidates(self) -> None:
        for path in list(self.candidate_signatures):
            stem, _, extension = path.rpartition(".")
            for sidecar_extension in SIDECAR_EXTENSIONS.get(extension, ()):
                if path in self.first_use_writes:
                    self.first_use_writes[f"{stem}.{sidecar_extension}"] = self.first_use_writes[path]
                self.candidate_signatures.setdefault(
                    f"{stem}.{sidecar_extension}", get_stat_signature(f"{stem}.{sidecar_extension}")
                )

    def _record_write(self, path: str) -> None:
        self.access_log.written_paths.add(path)
        if UUID_PATTERN.search(os.path.basename(path)):
            self.result.uncacheable_reasons.append(
                CreatedUniqueFile(format_display_path(os.path.dirname(path)))
            )
        elif not io_heuristics.is_overwrite_only(self.context, self.first_use_writes.get(path)):
            self.result.uncacheable_reasons.append(ModifiedFile(format_display_path(path)))
        else:
            self.access_log.replaced_paths.add(path)


def _matches_any_path(pattern: str, paths: list[str]) -> bool:
    return any(fnmatch.fnmatch(path, pattern) for path in paths)
