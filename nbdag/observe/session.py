"""Run all the observers around one execution of a task."""

import sys

from nbdag.core.reasons.observation import IntegrationFailed
from nbdag.core.registry import failed_integrations
from nbdag.observe import audit_hooks, instrumentation
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_all_library_traits
from nbdag.observe.native_entry_points import instrument_native_entry_points
from nbdag.observe.observer_table import OBSERVER_LOCATIONS, load_observer_type
from nbdag.observe.observers.random_state import install_seed_wrappers
from nbdag.observe.process_state import ProcessState
from nbdag.observe.protocol import ObservationResult


class ObservationSession:
    """A context manager around the task's body. Call `collect_result` once `context` has the outputs."""

    def __init__(self, context: ObservationContext, initial_state: ProcessState | None = None) -> None:
        """`initial_state` is the current state of the process, if the caller has just captured it."""
        context.initial_settings = (initial_state or ProcessState()).settings_by_group
        # The traits and observers are loaded now, so that their imports are not attributed to the task.
        get_all_library_traits()
        observer_types = {key: load_observer_type(key) for key in OBSERVER_LOCATIONS}
        self.context = context
        self.result = ObservationResult()
        self.observers = {
            key: observer_type(context, self.result) for key, observer_type in observer_types.items()
        }
        self.listeners: list[EventListeners] = [
            {instrumentation.IMPORT_EVENT: self._on_import, "nbdag.import_module": self._on_import_module},
            *(observer.get_listeners() for observer in self.observers.values()),
        ]
        self.module_count = len(sys.modules)

    def __enter__(self) -> None:
        audit_hooks.add_listeners(self.listeners)
        instrument_native_entry_points(self.context.expected_modules)
        for unit in self.context.code_units:
            if isinstance(namespace := unit.function_globals or unit.namespace, dict):
                names = unit.global_names or (*self.context.inputs, *unit.facts.imports)
                instrumentation.wrap_aliases(namespace, names)
        self.context.trace.start()

    def __exit__(self, *exception_info: object) -> None:
        self.context.trace.stop()
        audit_hooks.remove_listeners(self.listeners)
        # The listeners form a reference cycle, which would keep the inputs alive until a full garbage
        # collection.
        self.listeners = []

    def collect_result(self, final_state: ProcessState) -> ObservationResult:
        self.context.final_settings = final_state.settings_by_group
        self.context.resolve_reachable_code()
        for key, observer in self.observers.items():
            if (observation := observer.collect_observation()) is not None:
                self.result.observations[key] = observation
        if failed_integrations:
            self.result.uncacheable_reasons += [
                IntegrationFailed(package, failed_integrations[package])
                for package in sorted(self.context.reached_packages & failed_integrations.keys())
            ]
        return self.result

    def _on_import(self, arguments: EventArguments) -> None:
        module_name, importer_globals, member_names, level = arguments
        if audit_hooks.classify_caller() != "user":
            return
        if level:
            parent_package = str(importer_globals["__package__"]).rsplit(".", level - 1)[0]
            module_name = ".".join(filter(None, (parent_package, module_name)))
        self._record_requested_modules(
            [module_name, *(f"{module_name}.{name}" for name in member_names or ())]
        )

    def _on_import_module(self, arguments: EventArguments) -> None:
        if arguments and audit_hooks.classify_caller() == "user":
            module_name, package = (*arguments, "")[:2]
            self._record_requested_modules(
                [f"{package}{module_name}" if module_name.startswith(".") else module_name]
            )

    def _record_requested_modules(self, module_names: list[str]) -> None:
        """Record an import by user code, and instrument the modules that the import loaded."""
        self.context.requested_modules |= dict.fromkeys(filter(None, module_names))
        if self.module_count != len(sys.modules):
            install_seed_wrappers()
            self.module_count = len(sys.modules)
            instrumentation.install_event_wrappers(
                {event for listeners in self.listeners for event in listeners}
            )
        instrument_native_entry_points(module_names)
