"""Compose an engine with the default store, the default runners and the history writer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nbdag.core.events import RunFinished, RunStarted
from nbdag.engine.engine import Engine
from nbdag.execute.output_capture import OutputDisplay
from nbdag.history.writer import HistoryWriter
from nbdag.kernel.run_parameters import NotebookParameterReader
from nbdag.observe.observers.loaded_results import LoadedResultObserver
from nbdag.results.loaded_result_validation import NotebookResultValidator
from nbdag.serialization.snapshot import Namespace
from nbdag.store.store import open_store

if TYPE_CHECKING:
    from nbdag.runners.protocol import Runner, WorkerShellFactory

LoadedResultObserver.validator = _result_validator = NotebookResultValidator()


class DefaultRunnerProvider:
    """The process-wide runners. Each is imported on first use, since most runs need none."""

    def get_local_runner(self, worker_count: int | None) -> Runner:
        from nbdag.runners.process_pool import get_process_pool

        pool = get_process_pool()
        pool.set_max_workers(worker_count)
        return pool

    def get_cluster_runner(self, scheduler: object) -> Runner:
        from nbdag.runners.dask import get_dask_runner

        return get_dask_runner(scheduler)

    def get_spool_directory(self) -> str:
        from nbdag.runners.process_pool import get_process_pool

        return get_process_pool().spool_directory


def create_engine(
    scope: str,
    user_namespace: Namespace | None = None,
    output_display: OutputDisplay | None = None,
    worker_shell_factory: WorkerShellFactory | None = None,
    get_notebook_path: Callable[[], Path | None] | None = None,
) -> Engine:
    """Return an engine for `scope`. Its nodes are cells if `user_namespace` is given, or else functions."""
    engine = Engine(
        scope,
        store=open_store(),
        runners=DefaultRunnerProvider(),
        user_namespace=user_namespace,
        output_display=output_display,
        worker_shell_factory=worker_shell_factory,
    )
    get_parameters = (
        NotebookParameterReader(engine, get_notebook_path)
        if get_notebook_path
        else partial(engine.get_parameter_values, None)
    )
    engine.subscribe(HistoryWriter(scope, engine.secrets, get_parameters), *HistoryWriter.EVENT_TYPES)
    engine.subscribe(_result_validator, RunStarted, RunFinished)
    return engine
