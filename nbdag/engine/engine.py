"""The engine's facade, which is all that other packages import from this package."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.errors import NbdagError
from nbdag.core.events import EVENT_TYPES, Event, EventListener, GraphChanged, ScopeChanged
from nbdag.core.graph import Graph
from nbdag.core.interrupts import defer_interrupts
from nbdag.core.node import Node
from nbdag.core.requests import Explanation, RunMode, RunReport, RunRequest
from nbdag.core.states import TaskStatus
from nbdag.engine.concurrency.concurrency_policy import ConcurrencyPolicy
from nbdag.engine.concurrency.remote_executions import RemoteExecutionManager
from nbdag.engine.concurrency.runner_provider import RunnerProvider
from nbdag.engine.execution.deferred_outputs import list_deferred_reads
from nbdag.engine.execution.external_invalidation import ExternalChangeMonitor
from nbdag.engine.execution.node_execution import NodeExecution
from nbdag.engine.execution.overwritten_input_files import list_outputs_with_written_sources
from nbdag.engine.execution.plain_cell_tracker import PlainCellTracker
from nbdag.engine.execution.reconfiguration import list_missing_library_states
from nbdag.engine.execution.sequence_restore import SequenceRestorer
from nbdag.engine.observed_accesses import merge_observed_accesses
from nbdag.engine.pins import PinManager
from nbdag.engine.queries.live_values import LiveValue, get_live_values
from nbdag.engine.queries.parameter_values import get_parameter_values
from nbdag.engine.queries.task_values import TaskValueReader
from nbdag.engine.result_cache import RUNTIME_DIGEST, ResultCache
from nbdag.engine.scheduling.planning import build_collection_plan, build_run_plan
from nbdag.engine.scheduling.run_loop import RunLoop
from nbdag.engine.scheduling.scheduler import Scheduler
from nbdag.engine.scheduling.setup_cells import is_setup_cell
from nbdag.engine.state.engine_state import EngineState
from nbdag.engine.state.node_state import NodeResult, ReleasedValue, VariableVersion
from nbdag.engine.state.undo_log import Rollback, UndoLog
from nbdag.engine.state.versioned_namespace import LazyValueProvider, VersionedNamespace
from nbdag.execute.body import RESULT_NAME, NodeBody, run_synchronously
from nbdag.execute.output_capture import OutputDisplay
from nbdag.execute.secret_guard import add_body_secrets
from nbdag.observe import audit_hooks
from nbdag.serialization.digest_cache import thread_digest_cache
from nbdag.serialization.snapshot import Namespace
from nbdag.serialization.snapshot_cache import evict_cheap_snapshots, evict_unbound_snapshots
from nbdag.store.store import Store, StoreError

if TYPE_CHECKING:
    from nbdag.engine.publication import Publication
    from nbdag.runners.protocol import WorkerShellFactory

__all__ = ["Engine", "LiveValue", "PlainCellTracker"]

# If more than this many seconds have passed since the previous run ended, the cached snapshots are discarded,
# so every value is fingerprinted again.
SNAPSHOT_IDLE_EXPIRY_SECONDS = 0.25
# If more than this many seconds have passed since the previous run ended, the index of the remote cache is
# fetched again.
REMOTE_INDEX_IDLE_EXPIRY_SECONDS = 5


class Engine:
    """Keeps the nodes of one notebook or `Dag` up to date. Callers must not modify `graph` directly."""

    def __init__(
        self,
        scope: str,
        *,
        store: Store,
        runners: RunnerProvider,
        user_namespace: Namespace | None = None,
        output_display: OutputDisplay | None = None,
        worker_shell_factory: WorkerShellFactory | None = None,
    ) -> None:
        """The nodes are cells that share `user_namespace`, or functions if `user_namespace` is None."""
        self.scope = scope
        self.store = store
        self.params: dict[str, object] = {}
        self._runners = runners
        self._state = state = EngineState(RUNTIME_DIGEST)
        self._variables = VersionedNamespace(state, user_namespace)
        self.secrets = self._state.secrets
        self._cache = ResultCache(
            store, scope, self.secrets, lambda key: state.bodies[key].digest if key in state.bodies else None
        )
        self._is_notebook = user_namespace is not None
        # A `Dag` of functions keeps no values between runs, so it has no mutations to undo.
        self._undo_log = UndoLog() if self._is_notebook else None
        self._remote_executions = RemoteExecutionManager(state, self._cache, runners, worker_shell_factory)
        self._external_monitor = ExternalChangeMonitor(state, store, self._remote_executions.active)
        self._task_values = TaskValueReader(state, self._undo_log, store, user_namespace)
        self._pins = PinManager(state, self._cache, self._task_values, user_namespace)
        self._create_node_execution = partial(
            NodeExecution,
            state=state,
            variables=self._variables,
            undo_log=self._undo_log,
            store=store,
            get_scope=lambda: self.scope,
            external_monitor=self._external_monitor,
            output_display=output_display or OutputDisplay(),
            are_digests_equal=self._cache.are_digests_equal,
        )
        self._sequence_restorer = SequenceRestorer(
            state, self._cache, self._variables, self._external_monitor, self._create_node_execution
        )
        self._is_running = False
        self._idle_since = 0.0
        self._last_executed_key: str | None = None

    def subscribe(self, listener: EventListener, *event_types: type[Event]) -> Callable[[], None]:
        """Send events to `listener` until the returned function is called.

        Only the events of `event_types` are sent, or all events if no type is given.
        """
        return self._state.subscribe(listener, event_types or EVENT_TYPES)

    # The graph and the namespace

    @property
    def graph(self) -> Graph:
        return self._state.graph

    def get_body(self, key: str) -> NodeBody:
        return self._state.bodies[key]

    def put_node(self, node: Node, body: NodeBody) -> None:
        """Append `node`, or replace the node that has its key."""
        state, key = self._state, node.key
        if key in state.node_results:
            self.complete_lazy_restores()
        previous_writes = self.graph.get_writes(key) if key in self.graph.nodes else ()
        self.graph.put_node(node)
        state.register_body(node, body)
        if key in state.node_results:
            merge_observed_accesses(state, key, None)
            state.refresh_statuses([key])
            state.refresh_reader_statuses(key, {*previous_writes, *self.graph.get_writes(key)})
        state.emit_event(GraphChanged())

    def set_nodes(self, nodes: Sequence[tuple[Node, NodeBody]]) -> None:
        """Replace all nodes by `nodes`, in order. A removed task's variables and mutations are undone."""
        state, graph = self._state, self.graph
        changed_nodes = [(node, body) for node, body in nodes if graph.nodes.get(node.key) is not node]
        removed_keys = graph.nodes.keys() - {node.key for node, _ in nodes}
        executed_keys = [key for key in graph.notebook_order if key in state.node_results]
        if self.has_lazy_restores and [graph.nodes[key] for key in executed_keys] != [
            node for node, _ in nodes[: len(executed_keys)]
        ]:
            self.complete_lazy_restores()
        # Removing or moving an executed node changes the values that later nodes read.
        if executed_keys != [node.key for node, _ in nodes if node.key in state.node_results]:
            state.sequence.mark_unstored_change()
        if removed_keys and any(node.options.deps for node, _ in nodes):
            # The constructor raises an error for a dependency cycle, before any state is discarded.
            Graph(node for node, _ in nodes)
        removed_results = [
            result for key in reversed(graph.sort_keys(removed_keys)) if (result := self._discard_node(key))
        ]
        graph.set_nodes([node for node, _ in nodes])
        for result in removed_results:
            if result.node.is_task:
                self._variables.withdraw_versions(result, result.versions)
            self._variables.untrack_versions(result)
        for node, body in changed_nodes:
            state.register_body(node, body)
            merge_observed_accesses(state, node.key, self._cache if self._is_notebook else None)
        state.refresh_statuses(state.node_results)
        state.emit_event(GraphChanged())

    def remove_task(self, name: str) -> None:
        graph = self.graph
        graph.get_task(name)
        self.set_nodes(
            [(graph.nodes[key], self.get_body(key)) for key in graph.notebook_order if key != name]
        )

    def set_external_values(self, values: Mapping[str, object]) -> None:
        """Replace the values that no node binds, such as parameters."""
        for name, value in values.items():
            self.secrets.add_variable(name, value)
        versions = {name: VariableVersion(value) for name, value in values.items()}
        for name in self._state.external_versions.keys() - versions.keys():
            self._variables.install_version(name, None)
        self._state.set_external_versions(versions)
        for name, version in versions.items():
            self._variables.install_version(name, version)

    def collect_secrets(self) -> None:
        """Add the secrets in the environment and in the nodes' source code to `self.secrets`."""
        self.secrets.add_environment()
        for body in self._state.bodies.values():
            add_body_secrets(self.secrets, body)

    def register_lazy_values(self, providers: Mapping[str, LazyValueProvider]) -> None:
        """Register `providers`, which maps variable names to functions that compute variables on demand.

        When a node reads one of these names while the name is unbound, its provider is called, and all
        variables that the provider returns are bound.
        """
        self._variables.register_lazy_values(providers)

    def is_setup_cell(self, key: str) -> bool:
        """Return whether the source of node `key` may change the state of a module or of the shell."""
        return is_setup_cell(self._state, key)

    # Runs

    @property
    def is_running(self) -> bool:
        return self._is_running

    def track_plain_cell(self, key: str) -> PlainCellTracker:
        """Return a tracker for the plain cell `key`, which the user is about to execute.

        The caller commits the tracker after the execution.
        """
        self._last_executed_key = key
        return PlainCellTracker(
            self.graph.nodes[key],
            self._state,
            self._variables,
            self._undo_log,
            self.store,
            self._external_monitor,
        )

    def run(self, request: RunRequest) -> RunReport:
        return run_synchronously(self.run_async(request))

    async def run_async(self, request: RunRequest, tasks_to_accept: Collection[str] = ()) -> RunReport:
        self._validate_request(request)
        if not request.allows_lazy_restores:
            self.complete_lazy_restores()
        if request.is_cell_execution:
            self._last_executed_key = request.targets[0]
        audit_hooks.dispatch_event("nbdag.run", ())
        self._pins.load_pins()
        self._cache.begin_run(
            request.mode is RunMode.PREVIEW,
            request.origin == "cell"
            and time.monotonic() - self._idle_since < REMOTE_INDEX_IDLE_EXPIRY_SECONDS,
        )
        if request.is_cell_execution and time.monotonic() - self._idle_since < SNAPSHOT_IDLE_EXPIRY_SECONDS:
            evict_cheap_snapshots()
        else:
            thread_digest_cache.clear()
        with defer_interrupts():
            self._is_running = True
            try:
                return await self._create_run_loop(request, tasks_to_accept).run()
            finally:
                self._is_running = False
                self._idle_since = time.monotonic()
                if request.is_cell_execution:
                    evict_unbound_snapshots(self._variables.namespace)
                else:
                    thread_digest_cache.clear()

    def check_external_changes(self) -> None:
        """Mark as stale the tasks whose files or environment variables have changed."""
        if tasks := self.graph.task_names:
            self._external_monitor.invalidate_changed_tasks(tasks[-1], includes_target=True)

    # Lazy restores and deferred outputs

    def record_callback(self) -> None:
        """Record that code outside any node, such as a widget's callback, may be about to mutate a value.

        Any thread may call this method.
        """
        self._state.sequence.mark_callback()

    @property
    def has_lazy_restores(self) -> bool:
        return bool(self._sequence_restorer.lazy_restores)

    @property
    def has_unloaded_values(self) -> bool:
        """Whether lazy restores are pending or are being completed. Any thread may read this property."""
        return self._sequence_restorer.has_unloaded_values

    def complete_lazy_restores(self) -> RunReport:
        """Load the values and replay the effects of the lazily restored tasks. Run those that fail to load.

        A lazily restored task has displayed its stored cell outputs, but has not loaded its values yet.
        """
        if self._is_running or not self.has_lazy_restores:
            return RunReport()
        self._is_running = True  # an import or an unpickled value may call back into the engine
        try:
            failed_keys = tuple(self._sequence_restorer.complete_restores())
        finally:
            self._is_running = False
            thread_digest_cache.clear()
        if not failed_keys:
            return RunReport()
        return self.run(RunRequest(refreshed_keys=failed_keys, runs_in_process=True, origin="cell"))

    def reads_deferred_outputs(self, key: str) -> bool:
        """Return whether the plain cell `key` may read an output that a restored task left unbound.

        The result is always True while a lazily restored task has not loaded its values.
        """
        return self.has_lazy_restores or bool(
            self._state.tasks_with_deferred_outputs and self._list_needed_deferred_outputs(key)
        )

    def resolve_deferred_outputs(self, key: str) -> RunReport:
        """Bind the deferred outputs that the plain cell `key` may read."""
        if not (report := self.complete_lazy_restores()).is_successful:
            return report
        return self._resolve_deferred_names(self._list_needed_deferred_outputs(key), key)

    def _list_needed_deferred_outputs(self, key: str) -> list[tuple[str, str]]:
        """Return the deferred outputs that the plain cell `key` may read, or whose sources it may change."""
        state, namespace = self._state, self._variables.namespace
        return [
            *list_deferred_reads(state, key, namespace),
            *list_outputs_with_written_sources(state, key, namespace),
            *list_missing_library_states(state, key, namespace),
        ]

    def _resolve_deferred_names(
        self, names_and_tasks: Iterable[tuple[str, str]], reader: str | None
    ) -> RunReport:
        """Load or recompute each deferred output in `names_and_tasks`, which pairs a name with its task.

        `reader` is the key of the plain cell that needs the outputs. None is treated as a reader below the
        last node. If recomputing an output makes nodes before `reader` stale, the stale nodes that write
        variables are executed again.
        """
        state, graph = self._state, self.graph
        tasks = set()
        for name, task in names_and_tasks:
            result = state.node_results[task]
            if name not in result.versions or result.versions[name].reload_value() is ReleasedValue:
                result.request_rebuild(name)
                tasks.add(task)
            elif self._variables.live_versions.get(name) is result.versions[name]:
                self._variables.install_version(name, result.versions[name])
        report = RunReport()
        end_index = graph.index_by_key[reader] if reader else len(graph.index_by_key)
        current_keys = [key for key in graph.execution_order[:end_index] if key not in state.outdated_keys]
        state.refresh_statuses(tasks)
        written_names: set[str] = set()
        keys = graph.sort_keys(tasks)
        while keys and report.is_successful:
            # Each request refreshes only one node, because that node's result may make the later stale nodes
            # valid again.
            report = self.run(RunRequest(refreshed_keys=(keys[0],), runs_in_process=True, origin="cell"))
            written_names.update(graph.get_writes(keys[0]))
            keys = [
                key
                for key in graph.sort_keys({*current_keys, *tasks} & state.outdated_keys)
                if graph.index_by_key[key] > graph.index_by_key[keys[0]] and graph.get_writes(key)
            ]
        if reader:
            self._variables.install_versions_at(written_names - set(graph.get_writes(reader)), reader)
        return report

    # Tasks in workers

    @property
    def remote_tasks(self) -> Set[str]:
        """The tasks that were submitted to a runner and have not been collected."""
        return self._remote_executions.active.keys()

    @property
    def has_unreported_failures(self) -> bool:
        """Whether a task failed after its cell returned, and no cell has raised the error yet."""
        return bool(self._remote_executions.unreported_failures)

    def clear_unreported_failures(self) -> None:
        self._remote_executions.set_unreported_failures({})

    def set_remote_message_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback`, from a runner's thread, whenever `poll_remote_executions` has work."""
        self._remote_executions.set_message_callback(callback)

    def poll_remote_executions(self) -> bool:
        """Process the workers' messages. Return whether `collect_remote_results` can make progress."""
        self._remote_executions.process_messages(wait=False)
        executions = self._remote_executions.active.values()
        return any(execution.is_finished or not execution.predecessors_finished for execution in executions)

    def collect_remote_results(self, *keys: str) -> RunReport:
        """Commit the finished remote tasks, and wait for `keys` and the tasks that they depend on."""
        return self.run(RunRequest(keys, collects_remote_only=True, origin="cell"))

    def cancel_remote_executions(self) -> None:
        for execution in self._remote_executions.active.values():
            self._remote_executions.cancel_execution(execution)
        if self.remote_tasks and not self._is_running:
            self.collect_remote_results()

    # Statuses and results

    @property
    def outdated_keys(self) -> Set[str]:
        """The nodes that have not run, been restored or been skipped for their current code and inputs."""
        return self._state.outdated_keys

    def get_status(self, key: str) -> TaskStatus:
        return self._state.get_status(key)

    def has_result(self, key: str) -> bool:
        return key in self._state.node_results

    def has_remote_result(self, key: str) -> bool:
        return self.has_result(key) and self._state.node_results[key].was_remote

    def get_result(self, name: str) -> Any:
        return self._get_task_values(name, [RESULT_NAME]).get(RESULT_NAME)

    def get_output_values(self, name: str) -> Mapping[str, Any]:
        """Return the variables that the task bound or mutated, as they were when the task ended."""
        result = self._state.node_results.get(name)
        record = result.record if result else None
        names = (*record.output_digests, *record.mutated_input_digests) if record else ()
        return self._get_task_values(name, [output for output in names if output != RESULT_NAME])

    def get_live_values(self, task: str) -> dict[str, LiveValue]:
        """Return the current in-memory outputs of `task`, without copying or fingerprinting them."""
        self.complete_lazy_restores()
        return get_live_values(self._state, task)

    def get_parameter_values(self, names: Collection[str] | None) -> dict[str, object]:
        """Return the values of a notebook's parameters `names`, or all external values if `names` is None."""
        return get_parameter_values(self._state, names)

    def get_observations(self, task: str) -> Mapping[str, Any]:
        result = self._state.node_results.get(task)
        return result.record.observations if result and result.record else {}

    def get_cell_outputs(self, key: str) -> list[CellOutput]:
        return list(self._state.node_results[key].cell_outputs) if self.has_result(key) else []

    def get_error(self, key: str) -> BaseException | None:
        return self._state.node_results[key].error if self.has_result(key) else None

    def explain_task(self, name: str) -> Explanation:
        self.graph.get_task(name)
        if self._is_notebook and not self._is_running:
            self.check_external_changes()
        from nbdag.engine.queries.explanation import build_explanation  # deferred for start-up time

        return build_explanation(self._state, self._cache, name)

    # The remote cache

    @property
    def working_directory(self) -> str:
        """The directory in which the engine was created."""
        return self._cache.working_directory

    def build_publication(self, tasks: Iterable[str], project_directory: str) -> Publication:
        """Return the cache entries of `tasks` to push to the remote, and a reason for each withheld task."""
        from nbdag.engine.publication import PublicationBuilder

        self.collect_secrets()
        builder = PublicationBuilder(self._state, self.store, self.scope, project_directory)
        return builder.build_publication(tasks)

    # Overrides of the cache

    def pin_task(self, name: str) -> None:
        self.graph.get_task(name)
        self.complete_lazy_restores()
        self._pins.pin_task(name)

    def unpin_task(self, name: str) -> None:
        self.graph.get_task(name)
        self._pins.unpin_task(name)

    def set_scope(self, scope: str) -> None:
        """Use the pins, results and history of `scope` from now on."""
        if scope != self.scope:
            self.scope = self._cache.scope = scope
            self._reload_pins()
            self._state.emit_event(ScopeChanged(scope))

    def rename_pins(self, renames: Mapping[str, str]) -> None:
        """Move the pins from the old task names in `renames` to the new ones, or raise `StoreError`."""
        self.store.pins.rename_tasks(self.scope, renames)
        self._reload_pins()

    def accept_results(self, names: Sequence[str] = ()) -> RunReport:
        """Declare the newest results of `names`, or of all tasks, valid for the current code and inputs."""
        request = RunRequest(
            tuple(names), mode=RunMode.PREVIEW, includes_plain_cells=not self._state.node_results
        )
        return run_synchronously(self.run_async(request, set(names or self.graph.task_names)))

    def _reload_pins(self) -> None:
        state = self._state
        self._pins = PinManager(state, self._cache, self._task_values, self._variables.user_namespace)
        state.pinned_tasks.intersection_update(self.graph.nodes)
        with suppress(StoreError):  # the next run reports a pin that cannot be read
            for task in sorted(state.pinned_tasks - self.store.get_pinned_entries(self.scope).keys()):
                state.set_pinned(task, False)

    def _validate_request(self, request: RunRequest) -> None:
        if self._is_running:
            raise NbdagError("a run cannot be started from inside one of its own tasks.")
        if not request.collects_remote_only:
            for name in (*request.targets, *request.rerun_tasks):
                self.graph.get_task(name)
        if request.start_task:
            self.graph.get_task(request.start_task)
        if request.worker_count is not None and request.worker_count < 1:
            raise NbdagError(f"the number of jobs must be 1 or more, not {request.worker_count}.")
        if request.dask_scheduler is not None:
            # Connect now, so that a wrong address is a usage error and not the failure of a task.
            self._runners.get_cluster_runner(request.dask_scheduler)

    def _create_run_loop(self, request: RunRequest, tasks_to_accept: Collection[str]) -> RunLoop:
        state, remote = self._state, self._remote_executions
        if request.collects_remote_only:
            plan = build_collection_plan(self.graph, request, {*remote.active, *remote.unreported_failures})
        else:
            plan = build_run_plan(state, request, self._external_monitor, self._is_notebook)
        for key in list(remote.active):
            if key in plan.force_reasons or (request.is_cell_execution and key in request.targets):
                # This run executes the task again, so the unfinished remote execution is cancelled.
                remote.remove_execution(key)
        scheduler = Scheduler(state, request, plan, remote.active, remote.unreported_failures)
        return RunLoop(
            request,
            plan,
            scheduler=scheduler,
            state=state,
            cache=self._cache,
            policy=ConcurrencyPolicy(request, scheduler, state, self._variables, remote, self._runners),
            remote_executions=remote,
            create_node_execution=self._create_node_execution,
            install_final_versions=partial(self._install_final_versions, request),
            tasks_to_accept=tasks_to_accept,
            sequence_restorer=self._sequence_restorer if self._is_notebook else None,
        )

    def _install_final_versions(self, request: RunRequest, names: Collection[str]) -> None:
        """Bind `names` to the versions that they have directly after the cell that the user executed.

        If `request` does not come from the execution of one cell, use the versions that the names have at the
        end of the notebook.
        """
        if not self._is_notebook:
            return
        key = None
        if request.targets and not self.graph.nodes[request.targets[0]].is_task:
            key = request.targets[0]
        elif request.is_cell_execution or request.collects_remote_only:
            key = self._last_executed_key
        self._variables.install_versions_at(names, key if key in self.graph.nodes else None)

    def _discard_node(self, key: str) -> NodeResult | None:
        result = self._state.node_results.get(key)
        self._remote_executions.discard_task(key)
        if self._undo_log:
            if result and result.node.is_task:
                rollback = Rollback(self._state, self._undo_log, self.store.read_blobs, key)
                rollback.undo_own_mutation(result)
                rollback.redo_changes(has_same_code=False)
            self._undo_log.remove_node(key)
        self._external_monitor.discard_task(key)
        self._state.discard_node(key)
        return result

    def _get_task_values(self, task: str, names: Iterable[str]) -> dict[str, Any]:
        self.graph.get_task(task)
        self.complete_lazy_restores()
        if task in self.remote_tasks and not self._is_running:
            self.collect_remote_results(task)
        if not (result := self._state.node_results.get(task)):
            raise NbdagError(f"task {task!r} has not run yet, so it has no result.")
        names = list(names)
        if result.record and not self._is_running:
            unstored = result.record.deferred_outputs.keys() & names
            if unbound := [(name, task) for name in unstored if result.versions[name].value is ReleasedValue]:
                self._resolve_deferred_names(unbound, None)
                result = self._state.node_results[task]
        try:
            return self._task_values.get_values(result, [name for name in names if name in result.versions])
        finally:
            thread_digest_cache.clear()
