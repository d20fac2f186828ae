"""Keeps a notebook's pins and history in use while its file and its tasks are renamed."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.core.header import find_task_name
from nbdag.core.node import Node
from nbdag.documents.evidence import is_random_cell_id, read_evidence, read_signature
from nbdag.documents.resolution import (
    find_moved_original,
    resolve_document,
    resolve_notebook_scope,
    save_record,
)
from nbdag.documents.task_renames import find_task_renames, merge_task_identities
from nbdag.engine.engine import Engine
from nbdag.notebook.canonical_path import resolve_canonical_path
from nbdag.notebook.files import read_notebook
from nbdag.store import documents
from nbdag.store.documents import DocumentRecord, TaskIdentity
from nbdag.store.store import StoreError

POSTPONEMENT_SECONDS = 1


class DocumentTracker:
    """Tracks the renames of one engine's file and tasks.

    The methods return early if nothing has changed, and must not be called while a node runs.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._path: Path | None = None
        self._record_path = ""
        self._signature: tuple[int, ...] = ()
        # `_nodes` holds the graph's nodes as of the last update of the `DocumentRecord`.
        self._nodes: dict[str, Node] = {}
        # `_recorded_tasks` holds `DocumentRecord.tasks` as of that update.
        self._recorded_tasks: Mapping[str, TaskIdentity] = {}
        self._next_update_time = 0.0
        self._postponed_tasks: set[str] = set()
        self._registered_tasks: set[str] = set()  # These are all task names that the graph has ever had.
        # These are the task names in the saved file, or None until the file is read.
        self._saved_tasks: set[str] | None = None

    def track_file(self, path: Path | None) -> None:
        """Set the engine's scope to the id of the document in the file `path`.

        If `path` is the same as in the previous call, the scope is kept, however much the file has changed.
        """
        if not path or ((signature := read_signature(str(path))) == self._signature and path == self._path):
            return
        if path != self._path:
            self._record_path = resolve_canonical_path(path)
            self._engine.set_scope(resolve_notebook_scope(path))
        elif record := self._read_record():
            self._update_evidence(record)
        self._path, self._signature, self._nodes = path, signature, {}
        self._saved_tasks = None
        self._next_update_time = 0

    def track_task_renames(
        self, get_cell_id: Callable[[str], str | None], may_postpone: bool = False
    ) -> None:
        """Move the pin and the history of each renamed task to its new name.

        A client such as nbclient adds one task with each execute request, and saving the `DocumentRecord`
        each time would be slow. If `may_postpone` is true and no changed task can be a renamed task, the
        record is therefore saved at most once in `POSTPONEMENT_SECONDS`. The next call with
        `may_postpone=False` saves the postponed tasks.
        """
        engine = self._engine
        if not self._path or engine.graph.nodes == self._nodes:
            return
        nodes = dict(engine.graph.nodes)
        has_removed_nodes = not self._nodes.keys() <= nodes.keys()
        changed_tasks = [
            key for key, node in nodes.items() if self._nodes.get(key) is not node and node.is_task
        ]
        if (
            may_postpone
            and not has_removed_nodes
            and time.monotonic() < self._next_update_time
            and self._can_rule_out_renames(
                [key for key in changed_tasks if key not in self._postponed_tasks], get_cell_id
            )
        ):
            self._postponed_tasks.update(changed_tasks)
            return
        self._postponed_tasks.clear()
        if (has_removed_nodes or changed_tasks) and (record := self._read_record()):
            tasks = {name: self._identify_task(name, get_cell_id) for name in engine.graph.task_names}
            self._registered_tasks.update(tasks)
            self._update_tasks(record, self._find_unregistered_tasks(record, tasks) | tasks)
            self._next_update_time = time.monotonic() + POSTPONEMENT_SECONDS
        self._nodes = nodes

    def _identify_task(self, name: str, get_cell_id: Callable[[str], str | None]) -> TaskIdentity:
        cell_id = get_cell_id(name) or ""
        return TaskIdentity(cell_id if is_random_cell_id(cell_id) else "", self._engine.get_body(name).digest)

    def _can_rule_out_renames(self, names: list[str], get_cell_id: Callable[[str], str | None]) -> bool:
        """Return whether none of the tasks `names` can be a renamed task.

        That holds for a task that is recorded with the same identity, and for a new task whose code and cell
        id match no recorded task.
        """
        for name in names:
            task = self._identify_task(name, get_cell_id)
            if name in self._recorded_tasks:
                if self._recorded_tasks[name] != task:
                    return False
            elif any(
                other.code_digest == task.code_digest or (task.cell_id and other.cell_id == task.cell_id)
                for other in self._recorded_tasks.values()
            ):
                return False
        return True

    def _find_unregistered_tasks(
        self, record: DocumentRecord, tasks: dict[str, TaskIdentity]
    ) -> dict[str, TaskIdentity]:
        """Return the tasks of `record` that are in the saved file but not yet in the graph.

        nbclient sends one cell at a time, so the tasks of later cells must not be treated as removed.
        """
        cell_ids = {task.cell_id for task in tasks.values()} - {""}
        return {
            name: task._replace(is_removed=False)
            for name, task in record.tasks.items()
            if name not in self._registered_tasks
            and task.cell_id not in cell_ids
            and self._is_saved_task(name)
        }

    def _is_saved_task(self, name: str) -> bool:
        if self._saved_tasks is None:
            try:
                cells = read_notebook(self._path or "").get_code_cells()
            except NbdagError:
                return True
            self._saved_tasks = set(filter(None, (find_task_name(cell.source) for cell in cells)))
        return name in self._saved_tasks

    def _update_tasks(self, record: DocumentRecord, tasks: dict[str, TaskIdentity]) -> None:
        renames = find_task_renames(record.tasks, tasks)
        if renames:
            try:
                self._engine.rename_pins(renames)
            except StoreError as error:
                raise NbdagError(
                    f"the pins of the renamed tasks ({', '.join(renames)}) cannot be moved: {error}. "
                    "They are kept. Make the store writable, or undo the rename."
                ) from None
            from nbdag.history.task_renames import record_task_renames

            with suppress(OSError):
                record_task_renames(record.id, renames)
        if (merged_tasks := merge_task_identities(record.tasks, tasks, renames)) != record.tasks:
            save_record(record._replace(tasks=merged_tasks))
        self._recorded_tasks = merged_tasks

    def _update_evidence(self, record: DocumentRecord) -> None:
        if evidence := read_evidence(record.evidence.path):
            if moved_path := find_moved_original(record, evidence):
                resolve_document(resolve_canonical_path(Path(moved_path)), moved_path)
            else:
                save_record(record._replace(evidence=evidence))

    def _read_record(self) -> DocumentRecord | None:
        """Return the engine's document record, or None if that document is no longer at `_record_path`."""
        record = documents.read_record(self._record_path)
        return record if record and record.id == self._engine.scope else None
