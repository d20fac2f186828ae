"""List and kill the child processes that a task started."""

from collections.abc import Collection
from contextlib import suppress

# These are the pids of nbdag's own worker processes, which a task's timeout must not kill.
worker_pids: set[int] = set()


def get_child_pids() -> set[int]:
    import psutil

    return {child.pid for child in psutil.Process().children()} - worker_pids


def get_descendant_pids() -> set[int]:
    """Return the pids of the children and their descendants, including those that a fork server started."""
    import psutil

    pids = get_child_pids()
    for pid in list(pids):
        with suppress(psutil.NoSuchProcess):
            pids.update(process.pid for process in psutil.Process(pid).children(recursive=True))
    return pids


def kill_process_trees(pids: Collection[int]) -> None:
    import psutil

    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
