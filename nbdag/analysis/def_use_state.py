"""The state of def-use analysis at one point in the evaluation of a cell."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from nbdag.core.def_use import CallArguments, FunctionSummary

if TYPE_CHECKING:
    from nbdag.analysis.global_usage import GlobalUsage


class DefUseState:
    """Accumulates the fields of `DefUse`. `DefUseVisitor` calls its methods in evaluation order.

    `current_step` increases with each read of a name that the cell may not have bound yet, and with each new
    binding. In `y = x`, `x` is read at step 1 and `y` is bound at step 2.
    """

    def __init__(self) -> None:
        self.current_step = 0
        self.reads: dict[str, int] = {}  # Each name maps to the step of its first read.
        self.writes: dict[str, None] = {}  # The dictionary serves as an ordered set.
        self.binding_steps: dict[str, int] = {}  # Each name maps to the step at which it was bound.
        self.definitely_bound: set[str] = set()  # These names are bound on every path to the current step.
        # These are comprehension variables and type parameters.
        self.local_names: frozenset[str] = frozenset()
        self.deletes: set[str] = set()
        self.mutated_names: set[str] = set()
        self.mutated_free_names: set[str] = set()  # These names were mutated before the cell bound them.
        self.configured_names: set[str] = set()
        self.definitions: dict[str, list[GlobalUsage]] = {}
        self.function_summaries: dict[str, FunctionSummary] = {}
        self.call_arguments: list[CallArguments] = []
        self.imports: dict[str, str] = {}
        self.has_star_import = False

    def record_reads(self, *names: str) -> None:
        self.record_global_reads(name for name in names if name not in self.local_names)

    def record_global_reads(self, names: Iterable[str]) -> None:
        worklist = list(dict.fromkeys(names))
        # Code that reads a function defined in this cell may call that function, so the loop appends the
        # globals that the function uses to `worklist`.
        for name in worklist:
            for usage in self.definitions.get(name, ()):
                worklist += sorted(usage.call_time_names.difference(worklist))
                self.record_global_writes(usage)
        for name in worklist:
            if name not in self.definitely_bound:
                self.current_step += 1
                self.reads.setdefault(name, self.current_step)

    def record_mutations(self, *names: str) -> None:
        self.mutated_names.update(names)
        self.mutated_free_names.update(name for name in names if name not in self.definitely_bound)

    def record_global_writes(self, usage: GlobalUsage) -> None:
        """Record the globals that a function or class assigns or deletes through `global` statements."""
        self.writes |= dict.fromkeys(sorted(usage.assigned_names))
        for name in sorted(usage.deleted_names):
            self.record_deletion(name)

    def record_binding(self, name: str) -> None:
        self.writes[name] = None
        if name not in self.definitely_bound:
            self.current_step += 1
            self.binding_steps[name] = self.current_step
            self.definitely_bound.add(name)

    def record_deletion(self, name: str) -> None:
        self.writes[name] = None
        self.deletes.add(name)
        self.definitely_bound.discard(name)

    def analyze_conditionally(self, visit: Callable[[], None]) -> set[str]:
        """Call `visit` for code that may not run or finish. Return the names bound if that code finishes."""
        bound_before = self.definitely_bound
        deletes_before = self.deletes
        self.definitely_bound = set(bound_before)
        self.deletes = set()
        visit()
        bound_after = self.definitely_bound
        self.definitely_bound = bound_before - self.deletes
        self.deletes = deletes_before | self.deletes
        return bound_after
