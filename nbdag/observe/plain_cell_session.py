"""Observe how a plain cell, which is a cell without a `%%task` header, uses files and libraries.

No function is patched, so the cell runs unchanged.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

from nbdag.analysis import io_heuristics, name_patterns
from nbdag.core.module_classification import is_library_path
from nbdag.observe import audit_hooks, function_events
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.code_units import CodeUnit, iter_called_modules
from nbdag.observe.execution_trace import ExecutionTrace
from nbdag.observe.extension_points import DRAW_EVENT
from nbdag.observe.files.data_directories import record_plain_cell_literals
from nbdag.observe.files.dependencies import is_equivalent_signature
from nbdag.observe.files.signatures import (
    WRITE_FLAGS,
    compute_file_digest,
    get_stat_signature,
    list_database_and_wal_paths,
    make_absolute_path,
    remove_log_suffix,
)
from nbdag.observe.files.write_attribution import PROCESS_START_EVENTS, ChildWriteDetector
from nbdag.observe.library_dependencies import LIBRARY_DEPENDENCY_LISTENERS
from nbdag.observe.library_mutation import record_drawing_functions, watch_library_writes
from nbdag.observe.native_entry_points import is_library_private_path
from nbdag.observe.observers.import_configuration import IMPORT_LISTENERS
from nbdag.observe.observers.warning_filters import FILTER_LISTENERS
from nbdag.observe.resources import Resource, ResourceType
from nbdag.serialization.connections import CONNECTIONS
from nbdag.serialization.snapshot_cache import take_snapshot

MAX_RECORDED_PATHS = 100
MAX_HASHED_BYTES = 1 << 20


class PlainCellSession:
    """Observes one execution of a plain cell, from construction until `stop` is called."""

    def __init__(self, code_units: Sequence[CodeUnit], inputs: Iterable[object]) -> None:
        """Start observing. `code_units` are the cell and its callees, and `inputs` the values it reads."""
        for unit in code_units:
            record_plain_cell_literals(unit.facts.string_literals)
        self._trace = ExecutionTrace()
        self.write_watcher = watch_library_writes(self._trace, iter_called_modules(code_units), code_units)
        # Native code and subprocesses raise no event, so the stat signature of each file that they may write
        # is compared before and after the cell.
        self._candidate_signatures = {
            path: get_stat_signature(path) for path in _iter_output_candidates(code_units, inputs)
        }
        # The cell read these files. If the cell also configures a library, as in
        # `logging.config.fileConfig("log.ini")`, the files may have supplied the settings, so
        # `record_configuration_effects` includes their digests in the digest of that configuration.
        self.read_paths: dict[str, None] = {}
        self.written_paths: set[str] = set()  # Python code in this process wrote these paths.
        self.child_writes = ChildWriteDetector()
        self._listeners: list[EventListeners] = [
            IMPORT_LISTENERS,
            LIBRARY_DEPENDENCY_LISTENERS,
            FILTER_LISTENERS,
            {
                **dict.fromkeys(
                    ("os.remove", "os.rmdir", "os.mkdir", "os.utime", "shutil.rmtree"), self._on_write
                ),
                **dict.fromkeys(("os.rename", "os.link", "os.symlink"), self._on_move),
                **dict.fromkeys(PROCESS_START_EVENTS, self.child_writes.record_process_start),
            },
            {"open": self._on_open, DRAW_EVENT: record_drawing_functions},
        ]
        audit_hooks.add_listeners(self._listeners, patches_functions=False)
        if self.write_watcher:
            self._trace.start()
        else:
            function_events.enable_events()

    def stop(self) -> None:
        self._trace.stop()
        audit_hooks.remove_listeners(self._listeners)

    def iter_written_files(self) -> Iterator[tuple[Resource, str]]:
        """Yield up to `MAX_RECORDED_PATHS` files that the cell wrote, each with a version string.

        The version is the digest of the file's content or, if the file is not hashed, a random token.
        """
        changed_paths = {
            remove_log_suffix(path)
            for path, signature in self._candidate_signatures.items()
            if not is_equivalent_signature(path, signature, get_stat_signature(path))
        }
        paths = (path for path in sorted(self.written_paths | changed_paths) if not _is_library_cache(path))
        for path in islice(paths, MAX_RECORDED_PATHS):
            if isinstance(signature := get_stat_signature(path), tuple):
                # A file that only native code wrote gets a random token, because it may be a database whose
                # new rows are in its write-ahead log.
                is_hashed = path in self.written_paths and signature[0] <= MAX_HASHED_BYTES
                digest = compute_file_digest(path, signature) if is_hashed else None
                yield Resource(ResourceType.FILE, path), digest or os.urandom(8).hex()

    def hash_unwritten_files(self, texts: Iterable[str]) -> list[str]:
        """Return the digests of the files that `texts` name, except those that the cell wrote.

        The cell may have read such a file through native code or a subprocess, which raises no event.
        """
        paths = map(
            make_absolute_path,
            filter(io_heuristics.looks_like_file, io_heuristics.iter_candidate_paths(texts)),
        )
        return [
            digest
            for path in paths
            if path not in self.written_paths
            and (digest := compute_file_digest(path, get_stat_signature(path)))
        ]

    def _on_write(self, arguments: EventArguments) -> None:
        if not isinstance(arguments[0], int):
            self.written_paths.add(make_absolute_path(os.fsdecode(arguments[0])))

    def _on_move(self, arguments: EventArguments) -> None:
        self._on_write(arguments)
        self._on_write(arguments[1:])

    def _on_open(self, arguments: EventArguments) -> None:
        raw_path, _, flags = arguments
        if flags & WRITE_FLAGS:
            self._on_write(arguments)
            return
        if isinstance(raw_path, int) or len(self.read_paths) >= MAX_RECORDED_PATHS:
            return
        path = os.fsdecode(raw_path)
        if not is_library_path(path) and audit_hooks.classify_caller():
            self.read_paths[path] = None


def _iter_output_candidates(code_units: Sequence[CodeUnit], inputs: Iterable[Any]) -> Iterator[str]:
    """Yield the files that `code_units` and `inputs` name, unless the code has no call that may write one."""
    callee_names = {call.path[-1] for unit in code_units for call in unit.facts.calls}
    commands = [magic.line for unit in code_units for magic in unit.facts.magic_calls if magic.name == "!"]
    if not (commands or any(map(name_patterns.NATIVE_FILE_WRITE.matches, callee_names))):
        return
    texts = [text for unit in code_units for text in unit.facts.string_literals]
    texts += (word for command in commands for word in command.split())
    for value in inputs:
        value_type: Any = type(value)
        if CONNECTIONS.find(value_type):
            for _, state in take_snapshot(value, None).connections:
                yield from list_database_and_wal_paths(state.database_paths)
        elif isinstance(value, str | PurePath):
            texts.append(str(value))
    tokens = filter(io_heuristics.looks_like_file, io_heuristics.iter_candidate_paths(texts))
    yield from map(make_absolute_path, islice(tokens, MAX_RECORDED_PATHS))


def _is_library_cache(path: str) -> bool:
    return "__pycache__" in path or is_library_path(path) or is_library_private_path(path)
