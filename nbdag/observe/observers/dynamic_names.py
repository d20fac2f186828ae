"""Variables that a query or a formula looked up through a string that was built at run time.

Such a variable is discovered too late to become an input, so the task is not reused.
"""

import re
from collections.abc import Iterator

from nbdag.analysis import io_heuristics
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.reasons.observation import ReadUntrackedVariable, SourceAnalysisFailed
from nbdag.observe import audit_hooks
from nbdag.observe.audit_hooks import EventArguments, EventListeners
from nbdag.observe.context import ObservationContext
from nbdag.observe.extension_points import get_library_traits
from nbdag.observe.instrumentation import NATIVE_CALL_EVENT
from nbdag.observe.protocol import ObservationResult, Observer

SQL_TABLE_PATTERN = compile_lazily(r"\b(?:from|join)\s+\"?(\w+)\b(?!\s*[(.])", re.IGNORECASE)


class DynamicNameObserver(Observer[None]):
    def __init__(self, context: ObservationContext, result: ObservationResult) -> None:
        super().__init__(context, result)
        self.candidate_names: set[str] = set()

    def get_listeners(self) -> EventListeners:
        return {"compile": self._on_compile, NATIVE_CALL_EVENT: self._on_native_call}

    def collect_observation(self) -> None:
        for unit in self.context.code_units:
            if analysis_error := unit.facts.analysis_error:
                self.result.uncacheable_reasons.append(SourceAnalysisFailed(analysis_error))
        if self.candidate_names:
            self.result.external_effects += map(ReadUntrackedVariable, sorted(self._iter_untracked_names()))

    def _on_compile(self, arguments: EventArguments) -> None:
        source = arguments[0]
        if not isinstance(source, bytes | str) or len(source) >= io_heuristics.MAX_STRING_LENGTH:
            return
        frame = audit_hooks.find_caller_frame()
        while frame and frame.f_globals.get("__name__") == "ast":
            frame = frame.f_back
        if frame and (pattern := get_library_traits(str(frame.f_globals.get("__name__"))).variable_pattern):
            text = source if isinstance(source, str) else source.decode(errors="replace")
            self.candidate_names.update(re.findall(pattern, text))

    def _on_native_call(self, arguments: EventArguments) -> None:
        texts = io_heuristics.iter_string_arguments(arguments[1:])
        if names := {name for text in texts for name in SQL_TABLE_PATTERN.findall(text)}:
            for snapshot in self.context.inputs.values():
                for connection, state in snapshot.connections:
                    if connection is arguments[1]:
                        names -= state.table_names
            self.candidate_names |= names

    def _iter_untracked_names(self) -> Iterator[str]:
        tracked_names = {name.partition(" ")[0] for name in (*self.context.inputs, *self.context.outputs)}
        for unit in self.context.code_units:
            names = self.candidate_names.difference(tracked_names, unit.global_names or ())
            yield from (name for name in names if name in unit.namespace)
