"""Blocks a task in a worker, before it changes an existing file, until the preceding tasks have finished.

A preceding task may not have read the file yet, and the file's old content cannot be recovered once it is
overwritten. Reading a file does not block, because a task that read too early can be run again. Creating a
new file does not block either, because that destroys no content.
"""

import os
from collections.abc import Callable
from typing import Any

from nbdag.observe import audit_hooks
from nbdag.observe.files.signatures import WRITE_FLAGS, get_stat_signature

FILE_CHANGE_AUDIT_EVENTS = (
    "os.remove",
    "os.rmdir",
    "os.rename",
    "os.truncate",
    "shutil.rmtree",
    "sqlite3.connect",
)


class ReadConflictError(BaseException):
    """A preceding task changed a file that this task had already read."""


class WriteBarrier:
    def __init__(self, wait_for_predecessors: Callable[[], None] | None) -> None:
        """`wait_for_predecessors` blocks until the preceding tasks finish.

        It is None if those tasks have already finished.
        """
        self.wait_for_predecessors = wait_for_predecessors
        self.has_waited = False
        self._read_signatures: dict[str, object] = {}
        self._created_paths: set[str] = set()
        self._listeners = [
            {"open": self._handle_open} | dict.fromkeys(FILE_CHANGE_AUDIT_EVENTS, self._handle_file_change)
        ]

    def __enter__(self) -> None:
        if self.wait_for_predecessors:
            audit_hooks.add_listeners(self._listeners)

    def __exit__(self, *_: object) -> None:
        if self.wait_for_predecessors:
            audit_hooks.remove_listeners(self._listeners)

    def _handle_open(self, arguments: tuple[Any, ...]) -> None:
        flags = arguments[2]
        for path in self._extract_guarded_paths(arguments[:1]):
            if not flags & WRITE_FLAGS:
                self._read_signatures.setdefault(path, get_stat_signature(path))
            elif flags & os.O_APPEND or os.path.isfile(path):
                self._wait_and_validate_reads()
            else:
                self._created_paths.add(path)

    def _handle_file_change(self, arguments: tuple[Any, ...]) -> None:
        if any(map(os.path.lexists, self._extract_guarded_paths(arguments[:2]))):
            self._wait_and_validate_reads()

    def _extract_guarded_paths(self, arguments: tuple[Any, ...]) -> list[str]:
        if self.has_waited or not audit_hooks.classify_caller():
            return []
        paths = (
            os.fsdecode(argument) for argument in arguments if isinstance(argument, str | bytes | os.PathLike)
        )
        return [path for path in map(os.path.abspath, paths) if path not in self._created_paths]

    def _wait_and_validate_reads(self) -> None:
        assert self.wait_for_predecessors
        self.has_waited = True
        self.wait_for_predecessors()
        if any(get_stat_signature(path) != signature for path, signature in self._read_signatures.items()):
            raise ReadConflictError
