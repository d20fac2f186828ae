"""The interface through which the engine obtains runners."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from nbdag.runners.protocol import Runner


class RunnerProvider(Protocol):
    def get_local_runner(self, worker_count: int | None) -> Runner: ...

    def get_cluster_runner(self, scheduler: object) -> Runner:
        """Return the Dask runner for `scheduler`, which is the `dask_scheduler` of a `RunRequest`."""

    def get_spool_directory(self) -> str:
        """Return the directory through which large buffers pass to and from local workers."""
