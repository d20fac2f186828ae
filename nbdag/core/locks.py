"""Reentrant locks that are released again if an interrupt has left them acquired.

Python 3.14 may raise `KeyboardInterrupt` after `with lock:` has acquired the lock but before the block has
begun, and then never releases the lock. Every other thread that needs it would wait forever.
"""

import threading
from typing import Any
from weakref import WeakSet

_locks: WeakSet[Any] = WeakSet()


def create_lock() -> threading.RLock:
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def release_leaked_locks() -> None:
    """Release the locks that this thread holds. The caller must be outside every `with` block of a lock."""
    for lock in _locks:
        while lock._is_owned():  # private API: _thread:RLock._is_owned
            lock.release()
