"""Runs a notebook once for each combination of parameter values, each in a new process."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from nbdag.core import atomic_files
from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.core.header import find_task_name
from nbdag.core.secrets import SecretSet
from nbdag.history import recorded_values, writer
from nbdag.notebook.files import read_notebook
from nbdag.results.notebook_process import ChildRequest, ChildResponse, FileWrite, NotebookProcess
from nbdag.store.store import open_store

SWEEP_ORIGIN = "sweep"

type Combination = dict[str, object]


class CombinationOutcome(NamedTuple):
    run_id: str
    varied_parameters: Mapping[str, object]
    response: ChildResponse
    output: str  # what the run printed, if that was captured


def group_values_by_name(pairs: Iterable[tuple[str, object]]) -> dict[str, list[object]]:
    """Return the distinct values of each name. `1`, `1.0` and `True` are distinct."""
    values_by_name: dict[str, dict[str, object]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, {})[repr(value)] = value
    return {name: list(values.values()) for name, values in values_by_name.items()}


class Sweep:
    def __init__(
        self,
        path: Path,
        scope: str,
        tasks: tuple[str, ...],
        values_by_name: Mapping[str, Sequence[object]],
        *,
        captures_output: bool,
        on_finished: Callable[[CombinationOutcome], None],
    ) -> None:
        """`on_finished` is called in the caller's thread, in the order of the combinations."""
        _check_tasks_exist(path, tasks)
        self._request = ChildRequest(path.absolute(), SWEEP_ORIGIN, tasks, {})
        self._scope = scope
        self._captures_output = captures_output
        self._on_finished = on_finished
        self._varied_names = [name for name, values in values_by_name.items() if len(values) > 1]
        self.combinations = [
            dict(zip(values_by_name, values, strict=True)) for values in product(*values_by_name.values())
        ]
        self.secrets = SecretSet()
        self.secrets.add_environment()
        for combination in self.combinations:
            self.secrets.add_parameters(combination)
        self._start_lock = threading.Lock()
        self._processes: list[NotebookProcess] = []
        self._is_stopped = False

    def run_combinations(self, job_count: int) -> list[CombinationOutcome]:
        """Run `job_count` combinations at a time. An interrupt stops the running ones."""
        with tempfile.TemporaryDirectory(prefix="nbdag-") as directory, ThreadPoolExecutor(job_count) as pool:
            lock_directory = directory if job_count > 1 else None
            # The history lists runs in the order of their ids. The ids are assigned here, in the order of
            # `self.combinations`, so that the listing does not depend on which thread starts first.
            run_ids = sorted(writer.generate_run_id() for _ in self.combinations)
            outcomes = []
            try:
                for outcome in pool.map(
                    partial(self._run_combination, lock_directory), self.combinations, run_ids
                ):
                    self._on_finished(outcome)
                    outcomes.append(outcome)
            except BaseException:
                self._stop_processes()
                raise
        return outcomes

    def discard_runs(self, outcomes: Sequence[CombinationOutcome]) -> None:
        """Remove the runs of `outcomes` from the history, and delete the results that may be wrong.

        If a task wrote the same file in several of these concurrent runs, one run may have overwritten the
        file of another. The results that these runs stored for that task are therefore deleted.
        """
        store = open_store()
        store.invalidate_index_cache()
        for write in _list_contended_writes(outcomes):
            if write.new_cache_key:
                for entry in store.find_entries(self._scope, write.task, write.new_cache_key):
                    store.delete_entry(entry)
        for outcome in outcomes:
            atomic_files.try_remove_file(writer.get_run_path(self._scope, outcome.run_id))

    def _run_combination(
        self, lock_directory: str | None, combination: Combination, run_id: str
    ) -> CombinationOutcome:
        varied_parameters = {name: combination[name] for name in self._varied_names}
        request = self._request._replace(parameters=combination, lock_directory=lock_directory)
        recorded_parameters = recorded_values.select_parameters(combination, self.secrets, self._varied_names)
        with self._start_lock:
            if self._is_stopped:
                raise KeyboardInterrupt
            writer.append_line(self._scope, run_id, writer.encode_start_line(SWEEP_ORIGIN, None))
            writer.append_line(self._scope, run_id, writer.encode_arguments_line(recorded_parameters))
            process = NotebookProcess(request, run_id, self._captures_output)
            self._processes.append(process)
        response = process.wait_for_response()
        state = "interrupted" if self._is_stopped else "failed" if response.error else "success"
        writer.append_line(self._scope, run_id, writer.encode_end_line(state))
        return CombinationOutcome(run_id, varied_parameters, response, process.output)

    def _stop_processes(self) -> None:
        with self._start_lock:
            self._is_stopped = True
        for process in self._processes:
            process.stop()


def _check_tasks_exist(path: Path, tasks: Sequence[str]) -> None:
    if not tasks:
        return
    cells = read_notebook(path).get_code_cells()
    task_names = [name for cell in cells if (name := find_task_name(cell.source))]
    for task in tasks:
        if task not in task_names:
            raise NbdagError(f"there is no task {task!r}.{format_suggestion(task, task_names)}")


def find_contended_file(outcomes: Sequence[CombinationOutcome]) -> str | None:
    """Return a file that one task wrote in several executions, which may have overwritten each other."""
    return next((write.path for write in _list_contended_writes(outcomes)), None)


def _list_contended_writes(outcomes: Sequence[CombinationOutcome]) -> list[FileWrite]:
    writes = [write for outcome in outcomes for write in outcome.response.file_writes]
    execution_ids: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for write in writes:
        execution_ids[write.path, write.task].add(write.execution_id)
    return [write for write in writes if len(execution_ids[write.path, write.task]) > 1]
