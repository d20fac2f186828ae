"""The owner of the graph and of each node's body, result and status.

Other modules read the fields of `EngineState`, but change them only through its methods.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import replace

from msgspec import Struct

from nbdag.core.events import EVENT_TYPES, Event, EventListener, GraphChanged, StatusChanged
from nbdag.core.graph import Graph, ReadWriteSet
from nbdag.core.node import Node
from nbdag.core.options import TaskOptions
from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.secrets import SecretSet
from nbdag.core.states import FAILURE_STATES, TaskState, TaskStatus
from nbdag.engine.state.execution_sequence import ExecutionSequence
from nbdag.engine.state.node_state import NodeResult, VariableVersion
from nbdag.engine.state.staleness import find_staleness_reason
from nbdag.execute.body import NodeBody
from nbdag.observe.configuration_log import LibraryCalls
from nbdag.observe.resources import Resource, ResourceType

PENDING_STATUS = TaskStatus()
UP_TO_DATE_STATES = frozenset({TaskState.RAN, TaskState.CACHED, TaskState.SKIPPED})


class _BlockedTask(Struct, frozen=True):
    """Why a task is blocked, and the code that it had at the time."""

    failed_key: str
    code_digest: str
    options: TaskOptions


class EngineState:
    def __init__(self, runtime_digest: str = "") -> None:
        """`runtime_digest` is the initial digest of the execution sequence."""
        self.sequence = ExecutionSequence(runtime_digest)
        self.is_suppressing_events = False
        self.graph = Graph()
        self.bodies: dict[str, NodeBody] = {}
        self.secrets = SecretSet()
        self.node_results: dict[str, NodeResult] = {}
        self.outdated_keys: set[str] = set()  # the nodes whose state is not in `UP_TO_DATE_STATES`
        self.external_versions: dict[str, VariableVersion] = {}  # values that no node bound
        self.preview_differences: dict[str, Sequence[Reason]] = {}
        # This maps a node's key to its calls to the packages whose state no observer can read.
        self.library_calls: dict[str, LibraryCalls] = {}
        # This maps a node's key to the calls that the node made when it last ran in this process. They differ
        # from `library_calls` after a restore.
        self.executed_library_calls: dict[str, LibraryCalls] = {}
        self.pinned_tasks: set[str] = set()
        self.script_tasks: set[str] = set()  # tasks whose body is, or once was, a file
        # This set may still contain tasks whose deferred outputs have since been bound.
        self.tasks_with_deferred_outputs: set[str] = set()
        self.has_skipped_nodes = False
        self._is_batch_run = False
        self.is_interactive = True  # If True, the user may execute any cell again.
        self._statuses: dict[str, TaskStatus] = {}
        self._blocked_tasks: dict[str, _BlockedTask] = {}
        # This maps each stale task to the node key and the serial of the result that made the task stale.
        self._staleness_causes: dict[str, tuple[str, int]] = {}
        self._setting_labels: set[str] = set()
        self._random_state_labels: set[str] = set()
        # No node in the first `_up_to_date_prefix_length` entries of `_prefix_order` is outdated. The length
        # is recomputed when the graph replaces its `execution_order` list.
        self._up_to_date_prefix_length = 0
        self._prefix_order: list[str] = []
        self._listeners_by_type: dict[type[Event], tuple[EventListener, ...]] = dict.fromkeys(EVENT_TYPES, ())

    def subscribe(self, listener: EventListener, event_types: Collection[type[Event]]) -> Callable[[], None]:
        """Send the events of `event_types` to `listener`, until the returned function is called."""
        listeners = self._listeners_by_type
        for event_type in event_types:
            listeners[event_type] += (listener,)

        def unsubscribe() -> None:
            for event_type in event_types:
                listeners[event_type] = tuple(
                    other for other in listeners[event_type] if other is not listener
                )

        return unsubscribe

    def emit_event(self, event: Event) -> None:
        for listener in self._listeners_by_type[type(event)]:
            listener(event)

    @contextmanager
    def suppress_events(self) -> Iterator[None]:
        """Send no event during the `with` block.

        This is used while lazily restored tasks are loaded, because the listeners have already received the
        events of those tasks.
        """
        listeners = self._listeners_by_type
        self._listeners_by_type, self.is_suppressing_events = dict.fromkeys(EVENT_TYPES, ()), True
        try:
            yield
        finally:
            self._listeners_by_type, self.is_suppressing_events = listeners, False

    def register_body(self, node: Node, body: NodeBody) -> None:
        self.bodies[node.key] = body
        if node.options.script:
            self.script_tasks.add(node.key)
        if node.key not in self.node_results:
            self._mark_outdated(node.key)

    def discard_node(self, key: str) -> None:
        """Forget the body, result and status of `key`. The caller removes the node from the graph."""
        self.node_results.pop(key, None)
        self._statuses.pop(key, None)
        self.bodies.pop(key, None)
        self.library_calls.pop(key, None)
        self.executed_library_calls.pop(key, None)
        self.outdated_keys.discard(key)
        self._blocked_tasks.pop(key, None)
        self._retract_staleness_note(key)

    def set_result(self, result: NodeResult, read_write_set: ReadWriteSet) -> None:
        """Record `result` and the edges that it implies. The caller then publishes its status."""
        key = result.node.key
        self.node_results[key] = result
        self.preview_differences.pop(key, None)
        if self.graph.update_read_write_set(key, read_write_set):
            self.emit_event(GraphChanged())

    def withdraw_result(self, key: str) -> NodeResult:
        """Remove and return the result of `key`, whose status stays until the node is committed again."""
        return self.node_results.pop(key)

    def adopt_status(self, key: str, status: TaskStatus) -> None:
        """Replace the status of the current result of `key` by `status`.

        A lazily restored task is committed a second time when its values are loaded. `status` is the status
        from the first commit, which the listeners have already received.
        """
        self.node_results[key].status = status
        self.refresh_statuses([key])

    def set_preview_differences(self, key: str, differences: Sequence[Reason]) -> None:
        self.preview_differences[key] = differences

    def get_status(self, key: str) -> TaskStatus:
        return self._statuses.get(key, PENDING_STATUS)

    def set_status(self, key: str, status: TaskStatus) -> None:
        if status.pinned != (key in self.pinned_tasks):
            status = replace(status, pinned=key in self.pinned_tasks)
        self.has_skipped_nodes |= status.state is TaskState.SKIPPED
        if status.state in UP_TO_DATE_STATES:
            self.outdated_keys.discard(key)
        else:
            self._mark_outdated(key)
        if status != self.get_status(key):
            self._statuses[key] = status
            self.emit_event(StatusChanged(key, status))
            if self._blocked_tasks and status.state is not TaskState.BLOCKED:
                self._blocked_tasks.pop(key, None)
            if self._staleness_causes and status.state is not TaskState.STALE:
                self._retract_staleness_note(key)

    def list_outdated_keys_before(self, end_index: int) -> list[str]:
        """Return the outdated nodes among the first `end_index` nodes in execution order.

        The nodes that an earlier call found up to date are not scanned again, so the amortised cost in a Run
        All is constant.
        """
        order = self.graph.execution_order
        index = self._up_to_date_prefix_length if order is self._prefix_order else 0
        while index < end_index and order[index] not in self.outdated_keys:
            index += 1
        self._prefix_order, self._up_to_date_prefix_length = order, index
        if end_index - index > len(self.outdated_keys):
            return [key for key in self.outdated_keys if self.graph.index_by_key[key] < end_index]
        return [key for key in order[index:end_index] if key in self.outdated_keys]

    def set_batch_mode(self, is_batch_run: bool, has_batch_client: bool) -> None:
        self._is_batch_run = is_batch_run
        self.is_interactive = not (is_batch_run or has_batch_client)

    def are_predecessors_final(self, key: str) -> bool:
        """Return whether no node before `key` is expected to execute again.

        If so, the mutations of node `key` never have to be undone, and their undo data can be discarded.
        """
        if not self._is_batch_run or self.tasks_with_deferred_outputs:
            return False
        return not self.list_outdated_keys_before(self.graph.index_by_key[key])

    def set_duration_estimate(self, key: str, seconds: float) -> None:
        """Set the expected execution time of `key`, without an event."""
        self._statuses[key] = replace(self.get_status(key), execution_seconds=seconds)

    def mark_outputs_deferred(self, task: str) -> None:
        self.tasks_with_deferred_outputs.add(task)

    def add_stored_pins(self, tasks: Iterable[str]) -> None:
        self.pinned_tasks.update(tasks)

    def set_pinned(self, task: str, is_pinned: bool) -> None:
        if is_pinned:
            self.pinned_tasks.add(task)
        else:
            self.pinned_tasks.discard(task)
        if result := self.node_results.get(task):
            result.set_pinned(is_pinned)
            self.refresh_statuses([task])
        else:
            self.set_status(task, self.get_status(task))

    def register_resource(self, resource: Resource) -> str:
        """Return the name under which `resource` has versions and edges, as a variable does."""
        label = resource.label
        if resource.is_setting:
            self._setting_labels.add(label)
        if resource.resource_type is ResourceType.RANDOM_STATE:
            self._random_state_labels.add(label)
        return label

    def writes_setting(self, key: str) -> bool:
        return not self._setting_labels.isdisjoint(self.graph.get_writes(key))

    def writes_random_state(self, key: str) -> bool:
        return not self._random_state_labels.isdisjoint(self.graph.get_writes(key))

    def set_external_versions(self, versions: Mapping[str, VariableVersion]) -> None:
        self.external_versions = dict(versions)

    def replace_version(self, name: str, writer: str | None, version: VariableVersion) -> None:
        """Replace the version of `name` that `writer` bound, or the external one if `writer` is None."""
        versions = self.node_results[writer].versions if writer else self.external_versions
        versions[name] = version
        if writer:
            self.sequence.mark_unstored_change()

    def find_visible_version(self, name: str, key: str | None) -> tuple[str | None, VariableVersion | None]:
        """Return the key of the last node before `key` that has bound `name`, and the version that it bound.

        A `key` of None means the end of the notebook. If no such node exists, return None and the entry for
        `name` in `external_versions`, which may be None too.
        """
        for writer in self.graph.iter_writers(name, key):
            if (result := self.node_results.get(writer)) and name in result.versions:
                return writer, result.versions[name]
        return None, self.external_versions.get(name)

    def refresh_statuses(self, keys: Collection[str]) -> list[str]:
        """Recompute the statuses of `keys` and propagate changes. Return the tasks that became stale."""
        if not (keys or self._blocked_tasks):
            return []
        index_by_key = self.graph.index_by_key
        heap = sorted((index_by_key[key], key) for key in set(keys) if key in self.node_results)
        queued_keys = {key for _, key in heap}
        stale_tasks = []
        while heap:
            key = heapq.heappop(heap)[1]
            previous_state = self.get_status(key).state
            if previous_state is TaskState.RUNNING:
                continue
            status = self._compute_status(key)
            self.set_status(key, status)
            if status.state is previous_state:
                continue
            if status.state is TaskState.STALE and self.graph.nodes[key].is_task:
                stale_tasks.append(key)
            for child in self.graph.get_children(key).keys() - queued_keys:
                if child in self.node_results:
                    queued_keys.add(child)
                    heapq.heappush(heap, (index_by_key[child], child))
        if self._blocked_tasks:
            stale_tasks += self._unblock_tasks()
        return stale_tasks

    def refresh_reader_statuses(self, key: str, names: Iterable[str]) -> list[str]:
        """Refresh the later readers of `names` and the declared dependents of `key`."""
        readers = {reader for name in names for reader in self._list_affected_readers(key, name)}
        return self.refresh_statuses(readers | self.graph.get_declared_dependents(key))

    def propagate_result(self, key: str, names: Iterable[str], invalidated_keys: Iterable[str]) -> int:
        """Refresh the nodes that the new result of `key` affects, and return how many tasks became stale.

        The caller publishes the status of `key` afterwards.
        """
        published_status = self.get_status(key)
        self.outdated_keys.discard(key)
        self._statuses[key] = self.node_results[key].status
        stale_tasks = self.refresh_reader_statuses(key, names)
        stale_tasks += self.refresh_statuses(set(invalidated_keys) - {key})
        self._statuses[key] = published_status
        self._staleness_causes |= dict.fromkeys(stale_tasks, (key, self.node_results[key].serial))
        return len(stale_tasks)

    def block_descendants(self, failed_key: str) -> None:
        reason = reasons.UpstreamFailure(self.graph.nodes[failed_key].label, TaskState.FAILED.value)
        for key in self.graph.find_descendants([failed_key]) - {failed_key}:
            node, status = self.graph.nodes[key], self.get_status(key)
            if node.is_task and not node.options.trigger and status.state not in FAILURE_STATES:
                blocked = TaskStatus(TaskState.BLOCKED, reason, execution_seconds=status.execution_seconds)
                self.set_status(key, blocked)
            if self.get_status(key).state is TaskState.BLOCKED:
                self._blocked_tasks[key] = _BlockedTask(failed_key, self.bodies[key].digest, node.options)

    def _is_still_blocked(self, key: str) -> bool:
        """A task stays blocked until it is edited, or the node that blocked it is no longer failed."""
        blocked_task = self._blocked_tasks.get(key)
        return (
            blocked_task is not None
            and self.get_status(blocked_task.failed_key).state is TaskState.FAILED
            and blocked_task.code_digest == self.bodies[key].digest
            and blocked_task.options == self.graph.nodes[key].options
        )

    def _unblock_tasks(self) -> list[str]:
        """Refresh the blocked tasks whose cause is gone, and return those that became stale."""
        keys = [key for key in self._blocked_tasks if not self._is_still_blocked(key)]
        for key in keys:
            del self._blocked_tasks[key]
            if key not in self.node_results:
                self.set_status(key, TaskStatus(execution_seconds=self.get_status(key).execution_seconds))
        return self.refresh_statuses(keys) if keys else []

    def _retract_staleness_note(self, task: str) -> None:
        """Decrement the `TasksBecameStale` note of the node that made `task` stale.

        This is called once `task` is no longer stale.
        """
        key, serial = self._staleness_causes.pop(task, ("", 0))
        if key in self.node_results and self.node_results[key].serial == serial:
            status = self.get_status(key)
            notes = (
                reasons.TasksBecameStale(note.task_count - 1)
                if isinstance(note, reasons.TasksBecameStale)
                else note
                for note in status.notes
                if note != reasons.TasksBecameStale(1)
            )
            self.set_status(key, replace(status, notes=tuple(notes)))

    def _list_affected_readers(self, key: str, name: str) -> list[str]:
        """Return the readers of `name` below `key`, up to the next node that has rebound `name`."""
        graph = self.graph
        readers = graph.get_readers(name)
        start_index = graph.index_by_key[key] + 1
        for index in range(start_index, min(start_index + len(readers), len(graph.execution_order))):
            later_key = graph.execution_order[index]
            if (result := self.node_results.get(later_key)) and name in result.versions:
                accesses = graph.get_read_write_set(later_key)
                if name in accesses.writes and name not in accesses.conditional_writes:
                    return [*filter(readers.__contains__, graph.execution_order[start_index : index + 1])]
        return [reader for reader in readers if graph.index_by_key[reader] >= start_index]

    def _mark_outdated(self, key: str) -> None:
        self.outdated_keys.add(key)
        self._up_to_date_prefix_length = min(self._up_to_date_prefix_length, self.graph.index_by_key[key])

    def _compute_status(self, key: str) -> TaskStatus:
        if self._blocked_tasks and self._is_still_blocked(key):
            return self.get_status(key)
        result = self.node_results[key]
        is_pinned = key in self.pinned_tasks and result.status.pinned
        if not is_pinned and (reason := find_staleness_reason(self, result)):
            return replace(result.status, state=TaskState.STALE, reason=reason, notes=())
        return result.status
