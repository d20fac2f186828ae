"""The databases that a task queried or wrote to, and the files that its lazily evaluated inputs read.

A database file is passed on to the file observer. The data on a server cannot be checked for changes, so only
this process's own writes to a server are tracked.
"""

import ast
import glob
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypedDict, cast

from nbdag.core.module_classification import get_class_package
from nbdag.core.reasons import data_access as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.execution import UnhashableInput
from nbdag.core.reasons.observation import ReadCurrentTime, UsedNetwork
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.database_access import (
    QUERY_METHOD_NAMES,
    SHARED_CONNECTIONS,
    STATEMENT_EVENT,
    STATEMENT_WATCHERS,
    SharedConnection,
    returns_single_row,
)
from nbdag.observe.extension_points import get_loaded_entries
from nbdag.observe.files.dependencies import is_equivalent_signature
from nbdag.observe.files.signatures import (
    WAL_SUFFIXES,
    format_display_path,
    get_stat_signature,
    list_database_and_wal_paths,
    make_absolute_path,
)
from nbdag.observe.function_events import WATCHED_CALL_EVENT
from nbdag.observe.instrumentation import NATIVE_CALL_EVENT
from nbdag.observe.protocol import ObservationResult, Observer, merge_nested_mappings
from nbdag.observe.resources import Resource, ResourceType
from nbdag.observe.task_events import is_called_by_user_code
from nbdag.serialization.connections import CONNECTIONS, ConnectionState
from nbdag.serialization.errors import classify_pickling_error
from nbdag.serialization.fingerprints import compute_snapshot
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects
from nbdag.serialization.snapshot import FIGURE_REASON, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

if TYPE_CHECKING:
    from nbdag.observe.sql_statements import StatementLog

MAX_SEARCHED_OBJECTS = 10_000
# An output stream leads to the objects of these packages, whose databases hold the shell's history and
# nbdag's index. Those change after every cell, and are no inputs of a task.
KERNEL_PACKAGES = frozenset({"IPython", "ipykernel", "nbdag"})

# A server database's name maps to a random token that identifies the latest execution that wrote to it.
_latest_write_tokens: dict[str, str] = {}


class DatabaseObservation(TypedDict):
    """The databases that a task used.

    In the first three fields, each database maps to a pair. The first item is the database's state before the
    task. The second is a write token, which is a random string if the task wrote to the database, and
    otherwise None.
    """

    # Each key is a database file's path, which is relative if it is inside the working directory. The state
    # is None, because the file observer records it.
    files: dict[str, tuple[None, str | None]]
    servers: dict[str, tuple[str | None, str | None]]  # The state is a token from `_latest_write_tokens`.
    shared_connections: dict[str, tuple[str | None, str | None]]  # The state is a fingerprint.
    # A key identifies a cursor by an input's name and an index into that input's `Snapshot.connections`. The
    # value is a query that a restore executes on the cursor, so that its `description` attribute names the
    # same columns as after the task.
    description_queries: dict[tuple[str, int], str]


class DatabaseObserver(Observer[DatabaseObservation]):
    observes_external_state = True
    merge_observations = staticmethod(merge_nested_mappings)

    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.start_time_ns = time.time_ns()
        self.server_writes: dict[str, bool] = {}
        self.written_paths: set[str] = set()
        self.shared_snapshots: dict[str, Snapshot] = {}
        self.statement_log: StatementLog | None = None
        for name, shared in get_loaded_entries(SHARED_CONNECTIONS).items():
            if shared.is_used(context):
                self.shared_snapshots[name] = _snapshot_shared_connection(shared)
        for snapshot in (*context.inputs.values(), *self.shared_snapshots.values()):
            for connection, state in snapshot.connections:
                self._record_initial_state(state)
                self._watch_statements(connection, "")
            for state in _find_hidden_connection_states(snapshot):
                self._record_connection(state)
            for source in snapshot.data_sources:
                self._record_data_source(source)

    def get_listeners(self) -> EventListeners:
        return {
            STATEMENT_EVENT: self._on_statement,
            NATIVE_CALL_EVENT: self._on_native_call,
            WATCHED_CALL_EVENT: self._on_watched_call,
        }

    def _get_statement_log(self) -> StatementLog:
        from nbdag.observe.sql_statements import StatementLog

        self.statement_log = self.statement_log or StatementLog()
        return self.statement_log

    def _watch_statements(self, receiver: Any, method_name: str) -> None:
        receiver_type: Any = type(receiver)
        if watch_statements := STATEMENT_WATCHERS.find(receiver_type):
            watch_statements(receiver, method_name, self._get_statement_log())

    def _on_watched_call(self, arguments: EventArguments) -> None:
        filename, callee, first_argument = arguments
        if callee.__name__.startswith("execute") and is_called_by_user_code(filename):
            self._watch_statements(getattr(callee, "__self__", first_argument), callee.__name__)

    def _on_native_call(self, arguments: EventArguments) -> None:
        function_name, *call_arguments = arguments
        if function_name.endswith(QUERY_METHOD_NAMES) and audit_hooks.classify_caller():
            for argument in call_arguments:
                if isinstance(argument, str):
                    self._get_statement_log().record_statement(argument)
                else:
                    self._watch_statements(argument, function_name)

    def _record_view_sources_and_clock_reads(self, log: StatementLog) -> None:
        # A call such as `connection.table("sales")` can read a view without an SQL statement, so all of the
        # task's strings are searched for view names.
        for text in self.context.known_strings:
            log.record_view_names(text)
        if log.reads_clock:
            self.result.external_effects.append(ReadCurrentTime())
        for source in log.iter_view_sources():
            if "://" in source or glob.has_magic(source) or os.path.exists(source):
                self._record_data_source(source)

    def _on_statement(self, arguments: EventArguments) -> None:
        if audit_hooks.classify_caller():
            statement = arguments[0](*arguments[1:])
            self._record_connection(statement.connection)
            if statement.connection.server_database is not None and statement.may_write:
                self.server_writes[_get_server_name(statement.connection)] = True

    def _record_initial_state(self, state: ConnectionState) -> None:
        self._record_connection(state)
        if state.has_uncommitted_writes:
            self.result.uncacheable_reasons.append(reasons.UsedUncommittedWrites(state.product))
        if state.has_pending_rows and not self.context.uses_any_attribute(QUERY_METHOD_NAMES):
            self.result.uncacheable_reasons.append(reasons.UsedPendingRows())

    def _record_connection(self, state: ConnectionState) -> None:
        if state.server_database is not None and (name := _get_server_name(state)) not in self.server_writes:
            self.server_writes[name] = False
            self.result.external_effects.append(reasons.QueriedServer(state.product))
        file_accesses = self.context.file_accesses
        for path in list_database_and_wal_paths(state.database_paths):
            if path not in file_accesses.database_paths:
                file_accesses.database_paths.add(path)
                file_accesses.read_files[path] = get_stat_signature(path)

    def _record_data_source(self, source: str) -> None:
        source = source.removeprefix("file://")
        if "://" in source:
            self.result.external_effects.append(UsedNetwork())
            return
        if os.path.isdir(source):
            source = os.path.join(glob.escape(source), "**")
        elif os.path.exists(source):
            source = glob.escape(source)
        self.context.file_accesses.read_files |= self.context.file_accesses.record_glob(source)

    def collect_observation(self) -> DatabaseObservation | None:
        if self.statement_log:
            self._record_view_sources_and_clock_reads(self.statement_log)
        shared_connections = dict(self._compare_shared_connections())
        description_queries = dict(self._inspect_input_connections())
        for snapshot in self.context.outputs.values():
            for _, state in snapshot.connections:
                self._record_final_state(state)
        if not (self.context.file_accesses.database_paths or self.server_writes) and not (
            shared_connections or description_queries
        ):
            return None
        observation = DatabaseObservation(
            files=dict(self._compare_database_files()),
            servers={
                name: (_latest_write_tokens.get(name), _create_write_token() if has_written else None)
                for name, has_written in self.server_writes.items()
            },
            shared_connections=shared_connections,
            description_queries=description_queries,
        )
        self.replay_effects(observation)
        return observation

    def _compare_shared_connections(self) -> Iterator[tuple[str, tuple[str | None, str | None]]]:
        for name, shared in get_loaded_entries(SHARED_CONNECTIONS).items():
            if not shared.is_used(self.context):
                continue
            # There is no initial snapshot if the task itself imported the library.
            initial = self.shared_snapshots.get(name) or compute_snapshot([], None)
            final = _snapshot_shared_connection(shared)
            for _, state in final.connections:
                self._record_final_state(state)
            has_changed = final.digest != initial.digest
            if not (initial.digest and final.digest):
                cause = initial.unpicklable_reason or final.unpicklable_reason
                self.result.uncacheable_reasons.append(UnhashableInput(name, cause))
            elif has_changed:
                self.result.uncacheable_reasons.append(reasons.WroteToDatabase(name))
            elif any(state.has_opaque_state and not state.server_database for _, state in final.connections):
                self.result.uncacheable_reasons.append(reasons.UsedOpaqueConnection(name))
            yield name, (initial.digest, _create_write_token() if has_changed else None)

    def _inspect_input_connections(self) -> Iterator[tuple[tuple[str, int], str]]:
        """Record the final state of each connection among the inputs.

        Yield the entries of `DatabaseObservation.description_queries`.
        """
        for name, initial in self.context.inputs.items():
            if not initial.connections:
                continue
            final = take_snapshot(initial.value, self._get_cell_namespace())
            initial_states = {id(connection): state for connection, state in initial.connections}
            for index, (connection, state) in enumerate(final.connections):
                self._record_final_state(state)
                initial_state = initial_states.get(id(connection), state)
                if state.session != initial_state.session:
                    self.result.uncacheable_reasons.append(reasons.WroteToDatabase(f"`{name}`"))
                if state.description_query and self.context.uses_any_attribute(["execute"]):
                    yield (name, index), state.description_query

    def _get_cell_namespace(self) -> Mapping[str, Any] | None:
        """Return the cell's namespace, for which `take_snapshot` has cached the inputs' snapshots."""
        return next((unit.namespace for unit in self.context.code_units if unit.global_names is None), None)

    def _record_final_state(self, state: ConnectionState) -> None:
        for path in state.database_paths:
            # A path that is not recorded yet belongs to a database that the task opened.
            is_new = path not in self.context.file_accesses.database_paths
            if state.has_uncommitted_writes or (is_new and self._was_modified(path)):
                self.written_paths.add(path)
        self._record_connection(state)
        if state.has_uncommitted_writes:
            self.result.uncacheable_reasons.append(reasons.UsedUncommittedWrites(state.product))
        if state.has_pending_rows and not self._fetches_only_single_rows():
            self.result.uncacheable_reasons.append(reasons.UsedPendingRows())

    def _fetches_only_single_rows(self) -> bool:
        """Return whether every `execute` call returns one row, and there are as many chained `fetch…` calls.

        An example is `cursor.execute("select count(*) from t").fetchone()`. A driver may report unfetched
        rows until a fetch returns nothing. If this method returns True, the task has fetched every row, so
        that report is ignored.
        """
        calls = [(unit, call) for unit in self.context.code_units for call in unit.facts.calls]
        fetch_count = sum(call.is_chained and call.path[-1].startswith("fetch") for _, call in calls)
        queries = [
            _get_query_text(call.arguments[0], unit.namespace)
            for unit, call in calls
            if call.path[-1] == "execute" and call.arguments
        ]
        return 0 < len(queries) <= fetch_count and all(map(returns_single_row, queries))

    def _was_modified(self, path: str) -> bool:
        signatures = map(get_stat_signature, list_database_and_wal_paths([path]))
        return any(
            isinstance(signature, tuple) and signature[0] and signature[1] >= self.start_time_ns
            for signature in signatures
        )

    def _compare_database_files(self) -> Iterator[tuple[str, tuple[None, str | None]]]:
        file_accesses = self.context.file_accesses
        for path in sorted(file_accesses.database_paths):
            if path.endswith(WAL_SUFFIXES):
                continue
            display_path = format_display_path(path)
            has_written = path in self.written_paths or not all(
                is_equivalent_signature(part, file_accesses.read_files[part], get_stat_signature(part))
                for part in list_database_and_wal_paths([path])
                if part in file_accesses.read_files
            )
            if has_written:
                file_accesses.written_paths.add(path)
                self.result.uncacheable_reasons.append(reasons.WroteToDatabase(f"`{display_path}`"))
            yield display_path, (None, _create_write_token() if has_written else None)

    @staticmethod
    def find_changes(observation: DatabaseObservation) -> Iterator[Reason]:
        for name, (initial_token, write_token) in observation["servers"].items():
            latest_token = _latest_write_tokens.get(name)
            if latest_token != initial_token and not (write_token and latest_token == write_token):
                yield reasons.DatabaseChanged(name)
        for name, (digest, write_token) in observation["shared_connections"].items():
            if not write_token and _compute_shared_digest(name) != digest:
                yield reasons.DatabaseChanged(name)

    @staticmethod
    def read_signatures(observation: DatabaseObservation) -> list[object]:
        return list(map(_latest_write_tokens.get, observation["servers"]))

    @staticmethod
    def replay_effects(observation: DatabaseObservation) -> None:
        for name, (_, write_token) in observation["servers"].items():
            if write_token:
                _latest_write_tokens[name] = write_token

    @staticmethod
    def iter_read_resources(observation: DatabaseObservation) -> Iterator[Resource]:
        return (resource for resource, _ in _iter_resources(observation))


def iter_write_tokens(observation: DatabaseObservation) -> Iterator[tuple[Resource, str]]:
    return ((resource, token) for resource, token in _iter_resources(observation) if token)


def restore_cursor_descriptions(observation: DatabaseObservation, inputs: Mapping[str, Snapshot]) -> None:
    """Give each cursor among `inputs` the `description` that the task's latest query left."""
    for (name, index), query in observation["description_queries"].items():
        if name in inputs and index < len(inputs[name].connections):
            inputs[name].connections[index][0].execute(query).fetchall()


def _iter_resources(observation: DatabaseObservation) -> Iterator[tuple[Resource, str | None]]:
    for path, (_, write_token) in observation["files"].items():
        yield Resource(ResourceType.FILE, make_absolute_path(path)), write_token
    for name, (_, write_token) in (observation["servers"] | observation["shared_connections"]).items():
        yield Resource(ResourceType.DATABASE, name), write_token


def _is_outside_kernel(value: object) -> bool:
    return get_class_package(type(value)) not in KERNEL_PACKAGES


def _find_hidden_connection_states(snapshot: Snapshot) -> list[ConnectionState]:
    """Return the states of the connections inside a value that has no fingerprint.

    Fingerprinting stops at the first object that cannot be pickled, such as a `threading.local`, so
    `snapshot.connections` may lack the connections behind that object.
    """
    if snapshot.digest or snapshot.is_sampled or snapshot.unpicklable_reason in (None, FIGURE_REASON):
        return []
    members: dict[int, Any] = {}
    with suppress(ObjectBudgetError):
        members = find_reachable_objects([snapshot.value], MAX_SEARCHED_OBJECTS, _is_outside_kernel)
    return [
        state
        for member in members.values()
        if CONNECTIONS.find(cast(Any, type(member)))
        for _, state in take_snapshot(member, None).connections
    ]


def _get_query_text(argument: ast.expr, namespace: Mapping[str, object]) -> str:
    """Return the text of `argument` with `_` for each formatted value, or an empty string if unknown."""
    match argument:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_get_query_text(part, namespace) or "_" for part in parts)
        case ast.Name(name) if type(value := namespace.get(name)) is str:
            return value
    return ""


def _snapshot_shared_connection(shared: SharedConnection) -> Snapshot:
    try:
        return compute_snapshot(shared.list_state(), None)
    except Exception as error:  # Another package of the same name may be installed, with another API.
        return Snapshot(None, None, classify_pickling_error(error, shared))


def _compute_shared_digest(name: str) -> str | None:
    shared = get_loaded_entries(SHARED_CONNECTIONS).get(name)
    return (_snapshot_shared_connection(shared) if shared else compute_snapshot([], None)).digest


def _get_server_name(state: ConnectionState) -> str:
    """Return the resource name of the server database of `state`.

    Equally named databases on different servers get one name, which at worst adds needless dependencies.
    """
    return f"the {state.product} database {os.path.basename(state.server_database or '')}".rstrip()


def _create_write_token() -> str:
    return os.urandom(8).hex()
