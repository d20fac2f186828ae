"""Notebook variables that a library or a user module looked up itself.

The lookup goes through `__main__`, a caller's stack frame or a string annotation.

Such a variable is discovered too late to become an input, so the task is not reused.
"""

from collections.abc import Iterator
from types import FunctionType, ModuleType

from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.core.reasons.observation import LibraryReadVariable, ModuleReadNamespace
from nbdag.observe.audit_hooks import EventArguments, EventListeners, classify_source_file, find_caller_frame
from nbdag.observe.code_units import get_library_qualified_name
from nbdag.observe.configuration_log import iter_registered_functions
from nbdag.observe.context import ObservationContext
from nbdag.observe.library_mutation import RESUMABLE_CODE_FLAGS
from nbdag.observe.protocol import ObservationResult, Observer
from nbdag.serialization.snapshot_cache import take_snapshot

# A function whose code has one of these names can reach the notebook's namespace from another module.
NAMESPACE_ACCESS_NAMES = frozenset({"__main__", "f_globals", "f_locals", "user_ns", "user_global_ns"})


class IndirectReadObserver(Observer[None]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.annotation_names: set[str] = set()
        # A pickle that the task loaded named these classes and functions. `ImportObserver` records their
        # digests, so they do not count as untracked reads.
        self.unpickled_names: set[str] = set()

    def get_listeners(self) -> EventListeners:
        return {
            "nbdag.evaluate_annotation": self._on_evaluate_annotation,
            "compile": self._on_compile,
            "pickle.find_class": lambda arguments: self.unpickled_names.add(arguments[1].partition(".")[0]),
        }

    def collect_observation(self) -> None:
        context = self.context
        # Only a cell reads notebook variables. If the first code unit has `global_names`, the task is a
        # function.
        if not context.code_units or context.code_units[0].global_names is not None:
            return
        self.result.external_effects += map(ModuleReadNamespace, self._list_namespace_readers())
        names = {*self._iter_called_definitions(), *self._iter_annotation_variables()}
        if names := names.difference(context.inputs, context.outputs):
            self.result.external_effects += map(
                LibraryReadVariable, sorted(names - self._find_tracked_names())
            )

    def _on_evaluate_annotation(self, arguments: EventArguments) -> None:
        self.annotation_names.update(IDENTIFIER_PATTERN.findall(arguments[0].__forward_arg__))

    def _on_compile(self, arguments: EventArguments) -> None:
        """Record the names in an annotation that `get_annotations(eval_str=True)` passes to `eval`."""
        frame = find_caller_frame()
        if frame and frame.f_code.co_name == "get_annotations" and type(arguments[0]) is bytes:
            self.annotation_names.update(IDENTIFIER_PATTERN.findall(arguments[0].decode()))

    def _list_namespace_readers(self) -> list[str]:
        """Return the names of the functions of user modules that ran and may have read notebook variables."""
        namespace = self.context.code_units[0].namespace
        filenames = {
            unit.namespace.get("__file__")
            for unit in self.context.code_units
            if unit.global_names is not None and unit.function_globals is not namespace
        }
        return [
            code.co_qualname
            for code in (self.context.trace.code_objects if filenames else ())
            if code.co_filename in filenames and not NAMESPACE_ACCESS_NAMES.isdisjoint(code.co_names)
        ]

    def _iter_called_definitions(self) -> Iterator[str]:
        """Yield the notebook's functions and classes whose code ran."""
        namespace, trace = self.context.code_units[0].namespace, self.context.trace
        user_filenames = {name for name in trace.recorded_filenames if classify_source_file(name) == "user"}
        # A generator among the inputs runs its function's code without a lookup. Such an input has no
        # fingerprint, which already prevents reuse and is the reason to report.
        has_opaque_input = any(snapshot.unpicklable_reason for snapshot in self.context.inputs.values())
        ignored_flags = RESUMABLE_CODE_FLAGS if has_opaque_input else 0
        for code in trace.code_objects:
            if code.co_filename in user_filenames and not code.co_flags & ignored_flags:
                name = code.co_qualname.partition(".")[0]
                value = namespace.get(name)
                if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
                    yield name

    def _iter_annotation_variables(self) -> Iterator[str]:
        """Yield the notebook variables that the evaluated string annotations name.

        Modules are omitted, and so are library members that are bound to their own name, as by `from typing
        import Any`.
        """
        namespace = self.context.code_units[0].namespace
        for name in self.annotation_names & namespace.keys():
            library_name = get_library_qualified_name(namespace[name]) or ""
            if not (isinstance(namespace[name], ModuleType) or library_name.endswith(f".{name}")):
                yield name

    def _find_tracked_names(self) -> set[str]:
        """Return the names of the notebook's functions and classes whose edits already invalidate the task.

        They are inside an input or an output, are named by a loaded pickle, or are registered with a library
        as callbacks.
        """
        namespace = self.context.code_units[0].namespace
        snapshots = [*self.context.inputs.values(), *self.context.outputs.values()]
        snapshots += [take_snapshot(namespace.get(name), None) for name in self.unpickled_names]
        functions = [function for snapshot in snapshots for function in snapshot.user_functions]
        functions += iter_registered_functions(self.context.reached_packages)
        return {function.__code__.co_qualname.partition(".")[0] for function in functions}
