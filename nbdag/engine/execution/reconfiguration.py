"""Track the nodes that call or configure a library, and invalidate the tasks that its state affects."""

from collections.abc import Iterable, Iterator

from nbdag.engine.state.engine_state import EngineState
from nbdag.observe.code_units import iter_called_modules, iter_function_code_units
from nbdag.observe.configuration_log import (
    BUILTINS_PACKAGE,
    LibraryCalls,
    PackageCalls,
    executed_setters,
    later_imports,
    pending_imports,
    preceding_calls,
    reconfigured_packages,
    user_imports,
)
from nbdag.observe.observer_table import LIBRARY_CONFIGURATION_KEY
from nbdag.observe.observers.library_configuration import LibraryConfigurationObserver
from nbdag.observe.reachable_functions import find_called_functions
from nbdag.serialization.snapshot import Namespace, Snapshot


def record_library_calls(state: EngineState, key: str, calls: LibraryCalls, has_run: bool) -> None:
    """Replace the library calls of the node `key`, and mark the packages whose calls have changed.

    `has_run` is false if the node was restored, so that this process has not made the calls.
    """
    previous_calls = state.library_calls.pop(key, {})
    reconfigured_packages.update(
        package for package in (*previous_calls, *calls) if previous_calls.get(package) != calls.get(package)
    )
    if calls:
        state.library_calls[key] = calls
    if has_run:
        state.executed_library_calls[key] = calls
        for package, (_, setter_names) in calls.items():
            if setter_names:
                executed_setters.setdefault(package, set()).update(setter_names)
    elif calls:
        state.mark_outputs_deferred(key)


def select_preceding_library_state(state: EngineState, key: str) -> None:
    """Fill `preceding_calls`, `later_imports` and `pending_imports` for the node `key`."""
    preceding_calls.clear()
    later_imports.clear()
    pending_imports.clear()
    get_index, index = state.graph.index_by_key.get, state.graph.index_by_key[key]
    if user_imports:
        later_imports.update(
            [name for name, importer in user_imports.items() if get_index(importer, -1) >= index]
        )
    if not state.bodies[key].is_arithmetic:
        for other_key in state.list_outdated_keys_before(index):
            if "import" in state.graph.nodes[other_key].source:
                for unit in state.bodies[other_key].get_code_units({}):
                    pending_imports.update(unit.facts.imported_modules)
    if state.library_calls:
        for _, package, calls in _iter_preceding_calls(state, key):
            preceding_calls.setdefault(package, []).append(calls)


def list_missing_library_states(
    state: EngineState, key: str, namespace: Namespace, inputs: Iterable[Snapshot] = ()
) -> list[tuple[str, str]]:
    """Return the nodes that must run before the node `key`, because a restore did not set a library's state.

    Each pair holds a description of that state, for the status line, and a node's key. The nodes are the
    restored tasks with a probable setter of a package that `key` uses, and every later node with a setter of
    the same package, so that the setters run in order. `inputs` are the resolved inputs of `key`.
    """
    callers_by_package: dict[str, list[str]] = {}
    for caller_key, package, calls in _iter_preceding_calls(state, key):
        _, setter_names = calls
        has_run = state.executed_library_calls.get(caller_key, {}).get(package) == calls
        can_run = caller_key in state.node_results and caller_key not in state.pinned_tasks
        if setter_names and can_run and (package in callers_by_package or not has_run):
            callers_by_package.setdefault(package, []).append(caller_key)
    if not callers_by_package:
        return []
    packages = {package for snapshot in inputs for package in snapshot.packages}
    for cell_unit in state.bodies[key].get_code_units(namespace):
        code_units = [cell_unit, *iter_function_code_units(find_called_functions(cell_unit))]
        packages.update(name.partition(".")[0] for name in iter_called_modules(code_units))
    return [
        (f"state of {package}", caller_key)
        for package in sorted(packages & callers_by_package.keys())
        for caller_key in callers_by_package[package]
    ]


def _iter_preceding_calls(state: EngineState, key: str) -> Iterator[tuple[str, str, PackageCalls]]:
    """Yield the key, the package and the calls of each node above `key` that calls a library.

    A task is omitted if `key` itself calls all of that task's probable setters. If those functions do set
    state, the calls of `key` replace that state, and otherwise the task's calls have no effect on `key`.
    """
    graph = state.graph
    for caller_key in graph.sort_keys(state.library_calls):
        if graph.index_by_key[caller_key] >= graph.index_by_key[key]:
            break
        for package, calls in state.library_calls[caller_key].items():
            _, setter_names = calls
            if not (graph.nodes[caller_key].is_task and _calls_all_functions(state, key, setter_names)):
                yield caller_key, package, calls


def _calls_all_functions(state: EngineState, key: str, qualified_names: Iterable[str]) -> bool:
    called_names = {
        call.path[-1] for unit in state.bodies[key].get_code_units({}) for call in unit.facts.calls
    }
    return all(name.rpartition(".")[2] in called_names for name in qualified_names)


def invalidate_reconfigured_tasks(state: EngineState, writer_key: str) -> list[str]:
    """Invalidate the tasks after `writer_key` that depend on a library configuration which has changed.

    Every change since the previous call is attributed to the node `writer_key`. Return the invalidated keys.
    """
    if not reconfigured_packages:
        return []
    packages = set(reconfigured_packages)
    reconfigured_packages.clear()
    index_by_key = state.graph.index_by_key
    invalidated_keys = []
    for key, result in state.node_results.items():
        if result.record and not result.invalidation_reason and index_by_key[key] > index_by_key[writer_key]:
            select_preceding_library_state(state, key)
            observation = result.record.observations.get(LIBRARY_CONFIGURATION_KEY, {})
            if not observation and state.bodies[key].is_arithmetic:
                # An arithmetic task has no observations, but may call a builtin such as `round`.
                observation = {BUILTINS_PACKAGE: ""}
            if reason := LibraryConfigurationObserver.find_change_in_packages(observation, packages):
                result.invalidate(reason)
                invalidated_keys.append(key)
    return invalidated_keys
