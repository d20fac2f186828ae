"""Roll back what tasks wrote through a file that an earlier cell opened with the mode "w" or "x".

A top-to-bottom run opens such a file anew, so the file holds each task's output once. To give the same
content when a task is executed again, the file is first truncated to its size from before the task's previous
run.
"""

import gc
import io
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import IO, Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from nbdag.core.reasons.scheduling import RolledBackForPredecessor
from nbdag.engine.state.engine_state import EngineState

TRUNCATING_MODES = ("wb", "xb")  # These are values of `FileIO.mode`, which is binary for a text file too.


class _WrittenRange(Struct, frozen=True):
    task: str
    start_offset: int
    end_offset: int


_ranges_by_file: WeakKeyDictionary[IO[Any], list[_WrittenRange]] = WeakKeyDictionary()


def roll_back_file_writes(state: EngineState, task: str, inputs: Iterable[object]) -> dict[IO[Any], int]:
    """Remove the earlier output of `task` from the open files among `inputs`, and return each file's size.

    The output that other tasks wrote after it is removed too, and those tasks become stale. A file is left
    unchanged if a plain cell or another process has written to it since, because no run would repeat that
    write.
    """
    start_offsets = {}
    for file in dict.fromkeys(file for value in inputs for file in _iter_files(value)):
        if (size := _get_appendable_size(file)) is None:
            continue
        ranges = _ranges_by_file.setdefault(file, [])
        indexes = [index for index, written in enumerate(ranges) if written.task == task]
        undone = ranges[indexes[-1] :] if indexes else []
        is_contiguous = all(first.end_offset == second.start_offset for first, second in pairwise(undone))
        keys = [written.task for written in undone[1:]]
        if (
            undone
            and is_contiguous
            and undone[-1].end_offset == size
            and all(_is_later_task(state, key, task) for key in keys)
        ):
            size = undone[0].start_offset
            file.seek(size)
            file.truncate()
            del ranges[indexes[-1] :]
            for key in keys:
                state.node_results[key].invalidate(RolledBackForPredecessor())
            state.refresh_statuses(keys)
        start_offsets[file] = size
    return start_offsets


def record_file_writes(task: str, start_offsets: dict[IO[Any], int]) -> None:
    """Record that `task` wrote each file of `start_offsets` from that offset to the file's current end."""
    for file, start_offset in start_offsets.items():
        if (size := _get_appendable_size(file)) is not None and size > start_offset:
            _ranges_by_file[file].append(_WrittenRange(task, start_offset, size))


def _is_later_task(state: EngineState, key: str, task: str) -> bool:
    return key in state.node_results and state.graph.index_by_key[key] > state.graph.index_by_key[task]


def _iter_files(value: Any) -> Iterator[IO[Any]]:
    """Yield `value` if it is a buffered file, or the file of a `csv.writer` or a `csv.DictWriter`."""
    value_type = type(value)
    if value_type is io.TextIOWrapper or value_type is io.BufferedWriter:
        yield value
    elif (value_type.__module__, value_type.__name__) == ("csv", "DictWriter"):
        yield from _iter_files(value.writer)
    elif (value_type.__module__, value_type.__name__) == ("_csv", "writer"):
        for referent in gc.get_referents(value):  # A writer holds the bound `write` method of its file.
            yield from _iter_files(getattr(referent, "__self__", None))


def _get_appendable_size(file: Any) -> int | None:
    """Flush `file` and return its size, if it is a regular file in a truncating mode, positioned at its end.

    Return None otherwise. `closefd` is False for `sys.stdout` and `sys.stderr`, so testing it excludes them
    even if they are redirected to a regular file.
    """
    with suppress(OSError, ValueError):  # The file is closed or detached, or the disk is full.
        raw_file = getattr(getattr(file, "buffer", file), "raw", None)
        if (
            type(raw_file) is io.FileIO
            and raw_file.mode in TRUNCATING_MODES
            and raw_file.closefd
            and stat.S_ISREG(os.fstat(raw_file.fileno()).st_mode)
        ):
            file.flush()
            size = os.fstat(raw_file.fileno()).st_size
            return size if raw_file.tell() == size else None
    return None
