"""The public handle of one task of a Dag."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nbdag.api.protocol import DagProtocol
from nbdag.core.errors import NbdagError
from nbdag.core.reasons.scheduling import NotCached
from nbdag.core.states import TaskState
from nbdag.serialization.reconstructors import return_unchanged


class Task:
    """A task of `dag`. Calling a decorated task calls its function directly, without the cache."""

    def __init__(self, dag: DagProtocol, name: str, function: Callable[..., Any] | None = None) -> None:
        self.dag = dag
        self.name = name
        self.function = function
        self.__doc__ = function.__doc__
        self.__name__ = name
        self.__wrapped__ = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.function is None:
            raise NbdagError(
                f"task {self.name!r} is a cell, so it cannot be called. Use dag.run({self.name!r})."
            )
        return self.function(*arguments, **keywords)

    def __nbdag_function__(self) -> object:
        """Return the function to fingerprint when another task calls this task as a helper."""
        return self.function

    def __reduce__(self) -> Any:
        """Pickle the task as its function, for workers and for the store."""
        return return_unchanged, (self.function,)

    @property
    def result(self) -> Any:
        """The value that the function returned, or of the last expression of the cell."""
        return self.dag.engine.get_result(self.name)

    @property
    def outputs(self) -> Mapping[str, Any]:
        """The variables that the task assigned or mutated, with their values at the end of the task."""
        return self.dag.engine.get_output_values(self.name)

    @property
    def state(self) -> str:
        return self.dag.engine.get_status(self.name).state.value

    @property
    def reason(self) -> str:
        """Why the task is in its state and, if it ran, why its result was not cached."""
        from nbdag.render.reasons import format_reason

        status = self.dag.engine.get_status(self.name)
        reasons = [status.reason]
        if status.state is TaskState.RAN:
            reasons += [note for note in status.notes if isinstance(note, NotCached)]
        return "; ".join(map(format_reason, reasons))

    @property
    def deps(self) -> list[str]:
        """The names of the parent tasks, declared and inferred."""
        return list(self.dag.engine.graph.find_task_parents(self.name))

    def __rshift__(self, other: Task | Iterable[Task]) -> Task | Iterable[Task]:
        for later in _list_tasks(other):
            later.dag.add_dependency(self.name, later.name)
        return other

    def __lshift__(self, other: Task | Iterable[Task]) -> Task | Iterable[Task]:
        self.__rrshift__(other)
        return other

    def __rrshift__(self, other: Task | Iterable[Task]) -> Task:
        for earlier in _list_tasks(other):
            self.dag.add_dependency(earlier.name, self.name)
        return self

    def __rlshift__(self, other: Iterable[Task]) -> Task:
        self >> other
        return self

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __str__(self) -> str:
        return self.name


def _list_tasks(tasks: Task | Iterable[Task]) -> list[Task]:
    return [tasks] if isinstance(tasks, Task) else list(tasks)
