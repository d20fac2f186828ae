"""The interfaces through which static analysis reads the code and inputs of a running task."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Protocol

from nbdag.analysis.source_facts import CallSite, SourceFacts


class AnalyzedCode(Protocol):
    """A cell, or a function that the cell may call."""

    @property
    def facts(self) -> SourceFacts: ...

    @property
    def global_names(self) -> Sequence[str] | None:
        """The globals that a function uses, or None for a cell."""


class TaskInput(Protocol):
    @property
    def value(self) -> object: ...


class AnalyzedTask(Protocol):
    @property
    def code_units(self) -> Iterable[AnalyzedCode]: ...

    @property
    def inputs(self) -> Mapping[str, TaskInput]: ...

    @property
    def outputs(self) -> Container[str]: ...

    @property
    def string_literals(self) -> Iterable[str]: ...

    @property
    def resolved_calls(self) -> Iterable[tuple[object, CallSite]]: ...
