"""Detect in constant time that none of many files has changed, through inotify on their directories."""

import os
import sys
from collections import Counter
from collections.abc import Collection
from functools import cache
from os import lstat, stat
from stat import S_ISLNK, S_ISREG

from nbdag.observe.files import inotify

EVENT_MASK = (
    inotify.IN_MODIFY
    | inotify.IN_ATTRIB
    | inotify.IN_CLOSE_WRITE
    | inotify.IN_CREATE
    | inotify.IN_DELETE
    | inotify.IN_MOVED_FROM
    | inotify.IN_MOVED_TO
)
MAX_WATCHED_DIRECTORIES = 4000
# On any other file system, such as NFS, another host may write a file without causing an inotify event on
# this host.
LOCAL_FILE_SYSTEMS = frozenset({"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"})

# Each watch descriptor maps to the number of its events so far. inotify reports a queue overflow with the
# descriptor -1.
_event_counts: Counter[int] = Counter()


class DirectoryWatch:
    """Reports changes in a set of directories below `root`.

    The inode number of `root` is polled too, because moving an ancestor of `root` raises no inotify event.
    """

    def __init__(self, queue: inotify.Inotify, watch_descriptors: list[int], root: str) -> None:
        self._queue = queue
        self._watch_descriptors = [-1, *watch_descriptors]
        self._root = root
        self._state = self._read_state()

    def has_events(self) -> bool:
        """Return whether anything in the directories may have changed since the previous call."""
        previous_state, self._state = self._state, self._read_state()
        return self._state != previous_state

    def _read_state(self) -> tuple[int, int | None]:
        for event in self._queue.iter_events():
            _event_counts[event.watch_descriptor] += 1
        try:
            root_inode = stat(self._root).st_ino
        except OSError:
            root_inode = None
        return sum(map(_event_counts.__getitem__, self._watch_descriptors)), root_inode


def watch_paths(paths: Collection[str], listed_directories: Collection[str]) -> DirectoryWatch | None:
    """Return a watch for changes to `paths` and `listed_directories`, or None if it could miss a change."""
    if not (queue := _get_queue()) or any(map(_is_linked_file, paths)):
        return None
    directories = {os.path.normpath(path) for path in (*map(os.path.dirname, paths), *listed_directories)}
    root = os.path.commonpath(directories)
    for directory in list(directories):
        while directory != root:
            directories.add(directory := os.path.dirname(directory))
    if len(directories) > MAX_WATCHED_DIRECTORIES:
        return None
    watch_descriptors = []
    for directory in directories:
        if (descriptor := queue.add_watch(directory)) is None or not _is_local_directory(directory):
            return None
        watch_descriptors.append(descriptor)
    return DirectoryWatch(queue, watch_descriptors, root)


def _is_linked_file(path: str) -> bool:
    """Return whether `path` is a symbolic link or has several hard links.

    A write through another name of the file raises an event only in that name's directory.
    """
    try:
        status = lstat(path)
    except OSError, ValueError:
        return False
    return S_ISLNK(status.st_mode) or (S_ISREG(status.st_mode) and status.st_nlink > 1)


def _is_local_directory(directory: str) -> bool:
    return stat(directory).st_dev in _list_local_devices()


@cache
def _list_local_devices() -> frozenset[int]:
    import psutil

    partitions = psutil.disk_partitions(all=True)
    mount_points = (
        partition.mountpoint for partition in partitions if partition.fstype in LOCAL_FILE_SYSTEMS
    )
    return frozenset(stat(path).st_dev for path in mount_points if os.access(path, os.F_OK))


@cache
def _get_queue() -> inotify.Inotify | None:
    try:
        return inotify.Inotify(EVENT_MASK) if sys.platform == "linux" else None
    except OSError:
        return None
