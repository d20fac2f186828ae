"""Files that a subprocess or native code opened, which raises no audit event in this process."""

import os
import re
from os import getcwd
from pathlib import PurePath
from typing import TYPE_CHECKING

from nbdag.analysis.io_heuristics import iter_string_arguments
from nbdag.core.module_classification import is_library_path
from nbdag.core.reasons.data_access import ChangedWhileRunning, OpenedTooManyFiles
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_library_traits
from nbdag.observe.files import data_directories
from nbdag.observe.files.signatures import (
    PATH_DIRECTORY,
    StatSignature,
    format_display_path,
    get_stat_signature,
    make_absolute_path,
)
from nbdag.observe.files.write_attribution import (
    COMMAND_WORD_PATTERN,
    ChildWriteDetector,
    collect_task_text,
    is_path_mentioned,
)
from nbdag.observe.native_entry_points import has_unobservable_io
from nbdag.observe.process_pool_patches import POOL_SUBMIT_EVENT
from nbdag.observe.protocol import ObservationResult, Observer

if TYPE_CHECKING:
    from nbdag.observe.files.project_watch import ProjectWatch, WatchedAccesses

# The inotify queue is emptied each time Python code has opened this many files, because the queue overflows
# at 16,384 events.
OPENS_PER_DRAIN = 1000


class IndirectFileObserver(Observer[None]):
    """Adds the files that a subprocess or native code accessed to `context.file_accesses`.

    The observer uses inotify on Linux. On every platform, it also treats each word of a subprocess's command
    line as a path, and compares that path's stat signatures before the command and after the task.
    """

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self._watch: ProjectWatch | None = None
        self._process_id = os.getpid()
        self.opened_paths: list[object] = []  # Python code in this process opened these paths.
        self.command_paths: dict[str, StatSignature | str] = {}
        self.changed_arguments: list[str] = []  # These `command_paths` changed while the task ran.
        self.child_writes = ChildWriteDetector()
        if any(map(_may_open_files_indirectly, context.expected_modules)):
            self._start_watching()

    @property
    def watch(self) -> ProjectWatch | None:
        """The watch, or None before it has started and in a forked child, where the listeners still run.

        Such a child would take the parent's events from the queue, or wait forever for a lock that the
        parent's drain thread held during the fork.
        """
        return self._watch if os.getpid() == self._process_id else None

    def get_listeners(self) -> EventListeners:
        return {
            "open": self._on_open,
            "os.system": self._on_command,
            "subprocess.Popen": lambda arguments: self._on_command(arguments[1:2], arguments[2]),
            "nbdag.process_start": self._on_command,
            "os.forkpty": self._on_command,
            POOL_SUBMIT_EVENT: self._on_child_work,
            **({"nbdag.path_join": self._on_path_join} if self.watch else {}),
        }

    def _start_watching(self) -> None:
        from nbdag.observe.files.project_watch import get_project_watch

        if not self._watch and (watch := get_project_watch(os.getpid())):
            self._watch = watch
            watch.start_recording(getcwd())
            for path in set(data_directories.iter_task_paths(self.context)):
                _watch_path(watch, path, includes_siblings=True)
            for path in set(data_directories.iter_notebook_paths(self.context)):
                _watch_path(watch, path, includes_siblings=False)
            for path in filter(
                data_directories.is_watchable, data_directories.iter_listed_directories(self.context)
            ):
                watch.add_directory(path)

    def _on_path_join(self, components: EventArguments) -> None:
        """Watch a path outside the working directory that user code builds, as in `root / "data"`."""
        if audit_hooks.is_direct_user_call() and all(isinstance(part, str | PurePath) for part in components):
            path = os.path.abspath(os.path.join(*components))
            if self.watch and not _is_in_working_directory(path):
                _watch_path(self.watch, path, includes_siblings=True)

    def _on_open(self, arguments: EventArguments) -> None:
        if self.watch:
            self.opened_paths.append(arguments[0])
            if len(self.opened_paths) % OPENS_PER_DRAIN == 0:
                self.watch.drain_queue()

    def _on_child_work(self, _arguments: EventArguments = ()) -> None:
        """Keep the queue from overflowing, since another process's opens do not call `_on_open`."""
        if self.watch:
            self.watch.start_draining()

    def _on_command(self, arguments: EventArguments, directory: str | PurePath | None = None) -> None:
        """Record the paths in the command line `arguments`, which runs in `directory` if that is given."""
        if not audit_hooks.classify_caller():
            return
        self._start_watching()
        self._on_child_work()
        self.child_writes.record_process_start()
        self.context.file_accesses.has_child_processes = True
        directory = os.fsdecode(directory or "")
        if directory and self.watch and data_directories.is_watchable(os.path.abspath(directory)):
            self.watch.add_directory(os.path.abspath(directory))
        texts = list(
            iter_string_arguments(os.fsdecode(part) if type(part) is bytes else part for part in arguments)
        )
        for word in {*texts, *(word for text in texts for word in re.findall(COMMAND_WORD_PATTERN, text))}:
            if word and not is_library_path(path := make_absolute_path(os.path.join(directory, word))):
                self.command_paths.setdefault(path, get_stat_signature(path))

    def collect_observation(self) -> None:
        log = self.context.file_accesses
        for path, initial_signature in self.command_paths.items():
            if isinstance(signature := get_stat_signature(path), tuple) and not path.startswith("/proc/"):
                if signature != initial_signature:
                    log.written_paths.add(path)
                    self.changed_arguments.append(path)
                elif not os.access(path, os.X_OK) or path.startswith(getcwd()):
                    self._record_read(path, signature)
        if self.watch:
            self._record_watched_accesses(self.watch.collect_accesses())

    def _record_watched_accesses(self, accesses: WatchedAccesses) -> None:
        log = self.context.file_accesses
        if accesses.has_overflowed and not self.context.file_patterns:
            self.result.external_effects.append(OpenedTooManyFiles())
        if not (paths := accesses.opened_paths | accesses.modified_paths):
            return
        own_paths = [
            os.fsdecode(path) for path in self.opened_paths if isinstance(path, str | bytes | os.PathLike)
        ]
        known_paths = map(
            os.path.abspath, (*own_paths, *log.read_files, *log.written_paths, *log.database_paths)
        )
        written_paths = []
        for path in sorted(paths.difference(known_paths)):
            # Without a child process, an open of a `.py` file that raised no audit event is attributed to an
            # editor or a linter.
            is_source = path.endswith(".py") and not log.has_child_processes
            if is_source or path.endswith(("-shm", "-journal")) or path.startswith(_get_store_prefixes()):
                continue
            if not isinstance(signature := get_stat_signature(path), tuple):
                continue
            if path not in accesses.modified_paths:
                self._record_read(path, signature)
                log.has_unnamed_outside_reads |= not _is_in_working_directory(path)
            elif path in accesses.modified_after_reading:
                self.result.uncacheable_reasons.append(ChangedWhileRunning(format_display_path(path)))
                written_paths.append(path)
            elif log.has_child_processes:
                written_paths.append(path)
        log.written_paths.update(written_paths)
        if written_paths and not self.child_writes.may_have_written(
            [*written_paths, *self.changed_arguments]
        ):
            text = collect_task_text(self.context, accesses.read_paths - accesses.modified_paths)
            log.unattributed_paths.update(path for path in written_paths if not is_path_mentioned(path, text))

    def _record_read(self, path: str, signature: StatSignature) -> None:
        log = self.context.file_accesses
        if path not in log.written_paths:
            log.read_files.setdefault(path, signature)
            log.uses_working_directory = True


def _watch_path(watch: ProjectWatch, path: str, includes_siblings: bool) -> None:
    """Add the tree at `path` to `watch` if `path` is a directory.

    If `path` is a file and `includes_siblings` is true, the file's directory is watched, because native code
    that opens a file may open others beside it, as for a shapefile.
    """
    signature, directory = get_stat_signature(path), os.path.dirname(path)
    if signature == PATH_DIRECTORY and data_directories.is_watchable(path):
        watch.add_tree(path)
    elif includes_siblings and isinstance(signature, tuple) and data_directories.is_watchable(directory):
        watch.add_directory(directory)


def _is_in_working_directory(path: str) -> bool:
    return path.startswith(os.path.join(getcwd(), ""))


def _may_open_files_indirectly(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return (
        has_unobservable_io(package)
        or get_library_traits(package).follows_file_references
        or package == "ctypes"
    )


def _get_store_prefixes() -> tuple[str, ...]:
    """Return the path prefix of `NBDAG_HOME`, if that variable is set.

    The store may be inside the working directory, where other nbdag processes open its files.
    """
    nbdag_home = os.environ.get("NBDAG_HOME")
    return (os.path.abspath(nbdag_home) + os.sep,) if nbdag_home else ()
