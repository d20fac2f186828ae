"""The user code that a task can reach, and its inputs and outputs, for observers to inspect."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from nbdag.analysis.source_facts import CallSite
from nbdag.core.module_classification import is_library_module_name, is_library_namespace
from nbdag.observe.code_units import CodeUnit, iter_function_code_units
from nbdag.observe.execution_trace import ExecutionTrace
from nbdag.observe.extension_points import get_library_traits
from nbdag.observe.files.access_log import FileAccessLog
from nbdag.observe.reachable_functions import find_reachable_functions
from nbdag.serialization.snapshot import Snapshot

if TYPE_CHECKING:
    from nbdag.observe.library_writes import LibraryWriteWatcher

__all__ = ["CodeUnit", "ObservationContext", "iter_snapshot_code_units"]

PLOTTING_ATTRIBUTES = frozenset({"plot", "hist", "boxplot", "plotting", "from_estimator", "from_predictions"})


class ObservationContext(Struct, dict=True):
    """The state of one execution of a task that is available to observers.

    `requested_modules` and the fields below it are filled in while the task runs. An observer may read a
    `cached_property` only in `collect_observation`, because an earlier read would cache an incomplete value.
    """

    node_key: str
    code_units: list[CodeUnit]
    inputs: Mapping[str, Snapshot]
    file_patterns: Sequence[str] = ()  # These glob patterns come from the task option `files=`.
    # The keys are the names of the modules that user code tried to import, in order.
    requested_modules: dict[str, None] = field(default_factory=dict)
    trace: ExecutionTrace = field(default_factory=ExecutionTrace)
    file_accesses: FileAccessLog = field(default_factory=FileAccessLog)  # Several observers add to this log.
    # The task passed these names or patterns to a function that looks up a library's options.
    requested_options: set[str] = field(default_factory=set)
    revalidated_urls: list[str] = field(default_factory=list)
    outputs: Mapping[str, Snapshot] = field(default_factory=dict)
    has_result: bool = False  # This is true if the last expression had a value other than None.
    displayed_output: bool = False
    write_watcher: LibraryWriteWatcher | None = None
    # These are the values of `ProcessState.settings_by_group` from before and after the task.
    initial_settings: Mapping[str, dict[str, Any]] = {}
    final_settings: Mapping[str, dict[str, Any]] = {}

    @property
    def string_literals(self) -> list[str]:
        return [literal for unit in self.code_units for literal in unit.facts.string_literals]

    @property
    def known_strings(self) -> list[str]:
        """The string literals, and the strings that the code reads from variables."""
        values = [snapshot.value for snapshot in self.inputs.values()]
        values += [unit.namespace.get(name) for unit in self.code_units for name in unit.global_names or ()]
        return self.string_literals + [value for value in values if type(value) is str]

    @property
    def expected_modules(self) -> set[str]:
        """The modules that the source imports, and the packages of the inputs."""
        imported_modules = {name for unit in self.code_units for name in unit.facts.imported_modules}
        return imported_modules.union(*(snapshot.packages for snapshot in self.inputs.values()))

    def uses_any_attribute(self, attribute_names: Collection[str]) -> bool:
        return any(not unit.facts.attributes.isdisjoint(attribute_names) for unit in self.code_units)

    def resolve_reachable_code(self) -> None:
        """Narrow `code_units` to the code that the task can reach.

        Initially, `code_units` has every function of each user module among the inputs. Afterwards, a
        function of a user module is included only if the cell, or another included function, names it.
        """
        module_inputs, other_inputs = [], []
        for snapshot in self.inputs.values():
            if snapshot.user_modules and not snapshot.global_names:
                module_inputs.append(snapshot.value)
            else:
                other_inputs.append(snapshot)
        if not module_inputs and not self.user_modules:
            return
        self.code_units = [
            *(unit for unit in self.code_units if unit.global_names is None),
            *iter_snapshot_code_units(other_inputs),
        ]
        member_names = [name for unit in self.code_units for name in unit.facts.member_names]
        roots = [*module_inputs, *self.user_modules.values()]
        self.code_units += iter_function_code_units(find_reachable_functions(roots, member_names))

    @cached_property
    def user_modules(self) -> dict[str, ModuleType]:
        """The user modules that the task imported, or that its outputs refer to."""
        output_modules = [
            module.__name__ for snapshot in self.outputs.values() for module in snapshot.user_modules
        ]
        return {
            name: module
            for name in (*self.requested_modules, *output_modules)
            if name != "__main__"
            and (module := sys.modules.get(name))
            and not is_library_namespace(vars(module))
        }

    @cached_property
    def resolved_calls(self) -> list[tuple[str | None, CallSite]]:
        """Every call site, with the qualified name of its callee if a library owns the callee."""
        return [
            (unit.resolve_library_name(call.path), call)
            for unit in self.code_units
            for call in unit.facts.calls
        ]

    @cached_property
    def packages(self) -> set[str]:
        """The top-level packages, including standard ones, that the task refers to directly.

        The task imports or calls each of them, or has one of its objects in an input or an output.
        """
        names = [name for name in (*self.expected_modules, *self.requested_modules) if name in sys.modules]
        names += [name for name, _ in self.resolved_calls if name]
        packages = {name.partition(".")[0] for name in names if is_library_module_name(name)}
        packages.update(*(snapshot.packages for snapshot in self.outputs.values()))
        return packages - {"nbdag"}

    @cached_property
    def reached_packages(self) -> set[str]:
        """The union of `packages` and the packages that only other libraries or the kernel called."""
        return self.packages | self.trace.packages

    @cached_property
    def uses_plotting(self) -> bool:
        return self.uses_any_attribute(PLOTTING_ATTRIBUTES) or any(
            get_library_traits(package).creates_plots for package in self.packages
        )

    @property
    def may_display(self) -> bool:
        """Whether the source suggests that the task displays a value."""
        return (
            any(call.path[-1] in ("display", "show") for _, call in self.resolved_calls)
            or self.uses_plotting
            or any(unit.facts.ends_with_value for unit in self.code_units)
        )


def iter_snapshot_code_units(snapshots: Iterable[Snapshot]) -> Iterator[CodeUnit]:
    """Yield a code unit for each user function inside the values of `snapshots`."""
    return iter_function_code_units(
        function for snapshot in snapshots for function in snapshot.user_functions
    )
