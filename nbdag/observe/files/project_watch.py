"""The files in the project's directories that any process opens or modifies while a task runs."""

import logging
import os
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from os import scandir

from nbdag.core.locks import create_lock
from nbdag.observe.files import inotify

logger = logging.getLogger(__name__)

EVENT_MASK = (
    inotify.IN_OPEN | inotify.IN_CLOSE_NOWRITE | inotify.IN_MODIFY | inotify.IN_CREATE | inotify.IN_MOVED_TO
)
# A tree may be as large as a home directory, so the number of watches is limited for each tree and in
# total. The shallowest subdirectories are watched first.
MAX_DIRECTORIES_PER_TREE = 1000
MAX_WATCHED_DIRECTORIES = 4000
DRAIN_INTERVAL_SECONDS = 0.05
MAX_SCANNED_ENTRIES = 50_000
IGNORED_DIRECTORY_NAMES = frozenset({"__pycache__", "node_modules", "site-packages"})
ENVIRONMENT_MARKER_NAMES = frozenset({"pyvenv.cfg", "conda-meta"})


@dataclass(slots=True)
class WatchedAccesses:
    opened_paths: set[str] = field(default_factory=set)
    # These files were created, renamed or written. A write counts only if the file was also opened after
    # `ProjectWatch.start_recording`.
    modified_paths: set[str] = field(default_factory=set)
    created_paths: set[str] = field(default_factory=set)
    read_paths: set[str] = field(default_factory=set)  # These files were opened read-only and closed again.
    modified_after_reading: set[str] = field(default_factory=set)
    has_overflowed: bool = False


class ProjectWatch:
    """Records file accesses in directory trees by any process, since inotify does not name the process."""

    def __init__(self) -> None:
        self._queue = inotify.Inotify(EVENT_MASK)
        self._root = ""
        self._directories: dict[int, str] = {}  # The keys are watch descriptors.
        self._temporary_descriptors: set[int] = set()  # These watches end with the current recording.
        self._accesses = WatchedAccesses()
        self._drain_thread: threading.Thread | None = None
        self._is_draining = threading.Event()
        self._lock = create_lock()  # The lock guards the other attributes against `_drain_thread`.

    def start_recording(self, root: str) -> None:
        """Watch the tree at `root`, and discard the events so far."""
        with self._lock:
            while self._temporary_descriptors:
                self._queue.remove_watch(watch_descriptor := self._temporary_descriptors.pop())
                del self._directories[watch_descriptor]
            if self.collect_accesses().has_overflowed or root != self._root:
                for watch_descriptor in self._directories:
                    self._queue.remove_watch(watch_descriptor)
                self._root, self._directories = root, {}
                self._watch_tree(root)
                self.collect_accesses()

    def add_tree(self, root: str) -> None:
        """Also watch the tree at `root`, until a recording starts in another working directory."""
        with self._lock:
            if self.add_directory(root) in self._temporary_descriptors:
                self._watch_tree(root)

    def add_directory(self, directory: str) -> int | None:
        """Watch the files directly in `directory` until the next recording, and return the descriptor."""
        with self._lock:
            watch_descriptor = self._queue.add_watch(directory)
            if watch_descriptor is not None and watch_descriptor not in self._directories:
                self._directories[watch_descriptor] = directory
                self._temporary_descriptors.add(watch_descriptor)
            return watch_descriptor

    def collect_accesses(self) -> WatchedAccesses:
        """Return the accesses since the previous call, and pause the drain thread.

        Otherwise `ReadByteCounter` would count the events that the thread reads as a later task's input.
        """
        with self._lock:
            self._is_draining.clear()
            self.drain_queue()
            accesses, self._accesses = self._accesses, WatchedAccesses()
            return accesses

    def drain_queue(self) -> None:
        """Read the queued events, because the queue overflows at 16,384 of them."""
        with self._lock:
            self._read_events(self._accesses)

    def start_draining(self) -> None:
        """Call `drain_queue` on a thread whenever events arrive, until `collect_accesses` is called."""
        self._is_draining.set()
        if not self._drain_thread:
            self._drain_thread = threading.Thread(target=self._drain_forever, name="nbdag-watch", daemon=True)
            self._drain_thread.start()

    def _drain_forever(self) -> None:
        while self._is_draining.wait():
            self._queue.wait_for_event()
            time.sleep(DRAIN_INTERVAL_SECONDS)
            with self._lock:
                if self._is_draining.is_set():
                    self.drain_queue()

    def _read_events(self, accesses: WatchedAccesses) -> None:
        for watch_descriptor, mask, name in self._queue.iter_events():
            accesses.has_overflowed |= bool(mask & inotify.IN_Q_OVERFLOW)
            if not name or _is_ignored_name(name) or watch_descriptor not in self._directories:
                continue
            path = f"{self._directories[watch_descriptor]}{os.sep}{name}"
            if mask & inotify.IN_ISDIR:
                # Files may be created in a new directory before its watch is added, so all of its files count
                # as created.
                if (
                    mask & (inotify.IN_CREATE | inotify.IN_MOVED_TO)
                    and watch_descriptor not in self._temporary_descriptors
                ):
                    accesses.created_paths.update(new_paths := self._watch_tree(path))
                    accesses.modified_paths.update(new_paths)
            elif mask & inotify.IN_OPEN:
                accesses.opened_paths.add(path)
            elif mask & inotify.IN_CLOSE_NOWRITE:
                if path not in accesses.modified_paths:
                    accesses.read_paths.add(path)
            # A write to a file that was opened before the task, such as a log, is ignored.
            elif not mask & inotify.IN_MODIFY or path in accesses.opened_paths:
                accesses.modified_paths.add(path)
                if mask & inotify.IN_CREATE:
                    accesses.created_paths.add(path)
                elif path in accesses.read_paths:
                    accesses.modified_after_reading.add(path)

    def _watch_tree(self, root: str) -> list[str]:
        """Watch `root` and its subdirectories, and return the files in them."""
        pending = deque([root])
        file_paths: list[str] = []
        max_watch_count = min(len(self._directories) + MAX_DIRECTORIES_PER_TREE, MAX_WATCHED_DIRECTORIES)
        while pending and len(self._directories) < max_watch_count:
            directory = pending.popleft()
            try:
                with scandir(directory) as iterator:
                    entries = list(iterator) if len(file_paths) < MAX_SCANNED_ENTRIES else []
            except OSError:
                continue
            if directory != self._root and any(entry.name in ENVIRONMENT_MARKER_NAMES for entry in entries):
                continue
            watch_descriptor = self._queue.add_watch(directory)
            if watch_descriptor in self._temporary_descriptors:
                self._temporary_descriptors.remove(watch_descriptor)
            elif watch_descriptor is None or (directory != root and watch_descriptor in self._directories):
                continue
            self._directories[watch_descriptor] = directory.rstrip(os.sep)
            for entry in entries:
                if not _is_ignored_name(entry.name):
                    (pending if entry.is_dir() else file_paths).append(entry.path)
        return file_paths


def _is_ignored_name(name: str) -> bool:
    return name.startswith(".") or name.endswith(".ipynb") or name in IGNORED_DIRECTORY_NAMES


@cache
def get_project_watch(process_id: int) -> ProjectWatch | None:
    """Return this process's `ProjectWatch`, or None if inotify is unavailable.

    `process_id` is only the cache key, so that a forked child does not read its parent's inotify queue.
    """
    try:
        return ProjectWatch() if sys.platform == "linux" else None
    except OSError:
        logger.debug("cannot watch the working directory", exc_info=True)
        return None
