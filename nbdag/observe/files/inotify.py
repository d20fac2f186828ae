"""A minimal binding of Linux's inotify."""

import ctypes
import os
import select
import struct
from collections.abc import Iterator
from typing import NamedTuple

IN_MODIFY = 0x2
IN_ATTRIB = 0x4
IN_CLOSE_WRITE = 0x8
IN_CLOSE_NOWRITE = 0x10
IN_OPEN = 0x20
IN_MOVED_FROM = 0x40
IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_DELETE = 0x200
IN_Q_OVERFLOW = 0x4000
IN_ONLYDIR = 0x1000000
IN_ISDIR = 0x40000000
# The fields are the watch descriptor, the mask, a cookie and the length of the name.
EVENT_HEADER = struct.Struct("iIII")
READ_SIZE_BYTES = 1 << 16


class InotifyEvent(NamedTuple):
    watch_descriptor: int
    mask: int
    name: str


class Inotify:
    """An inotify event queue. It is never closed, because closing a queue blocks for milliseconds."""

    def __init__(self, mask: int) -> None:
        """Create the queue. Raise `OSError` if the user's limit of inotify instances is reached."""
        self._mask = mask
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1 failed")

    def add_watch(self, directory: str) -> int | None:
        """Return the watch descriptor of `directory`, or None if it cannot be watched."""
        path = os.fsencode(directory)
        descriptor: int = self._libc.inotify_add_watch(self._descriptor, path, self._mask | IN_ONLYDIR)
        return descriptor if descriptor >= 0 else None

    def remove_watch(self, watch_descriptor: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch_descriptor)

    def wait_for_event(self) -> None:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        poller.poll()

    def iter_events(self) -> Iterator[InotifyEvent]:
        """Yield the queued events without blocking."""
        while True:
            try:
                data = os.read(self._descriptor, READ_SIZE_BYTES)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                watch_descriptor, mask, _, length = EVENT_HEADER.unpack_from(data, offset)
                offset += EVENT_HEADER.size + length
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                yield InotifyEvent(watch_descriptor, mask, name)
