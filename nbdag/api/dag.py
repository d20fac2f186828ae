"""The public `Dag` class, for the tasks of a notebook or the decorated functions of a program."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, nullcontext
from copy import replace
from types import FrameType
from typing import TYPE_CHECKING, Any, overload

from nbdag.api import scheduling
from nbdag.api.task import Task
from nbdag.api.task_definitions import (
    TaskDefinition,
    build_nodes,
    check_parameter_names,
    iter_free_parameters,
)
from nbdag.core.errors import NbdagError, format_suggestion
from nbdag.core.header import is_task_name
from nbdag.core.options import parse_options
from nbdag.core.requests import RunReport, RunRequest
from nbdag.documents.resolution import resolve_program_scope
from nbdag.engine.engine import Engine
from nbdag.execute.function_body import NoDefault
from nbdag.execute.script_function_bodies import create_function_body, infer_script_outputs
from nbdag.kernel.engine_factory import create_engine
from nbdag.observe.observers.random_state import detect_earlier_seeding
from nbdag.observe.program_configuration import track_program_configuration
from nbdag.schedule import dates

if TYPE_CHECKING:
    import graphviz
    import pandas

    from nbdag.api.explanation import FormattedExplanation
    from nbdag.kernel.session import Session

Function = Callable[..., Any]


class Dag:
    # A task's fingerprint omits a global whose class has this attribute, so a task function that refers to
    # its Dag does not depend on the Dag's state.
    __nbdag_scope__ = True

    def __init__(
        self,
        name: str | None = None,
        *,
        params: Mapping[str, object] | None = None,
        folder: str | os.PathLike[str] | None = None,
        session: "Session | None" = None,
        _scope: str | None = None,
    ) -> None:
        """`name` distinguishes the Dags of one file. `params` are defaults for the tasks' parameters.

        `folder` is the working directory of each run. `session` and `_scope` are for nbdag's own use.
        """
        self.params = dict(params or {})
        self.folder = folder
        self.session = session
        self.definitions: dict[str, TaskDefinition] = {}
        self._tasks: dict[str, Task] = {}
        self._is_graph_built = True
        self._engine = (
            session.engine if session else create_engine(_scope or _resolve_scope(sys._getframe(1), name))
        )
        detect_earlier_seeding(name for frame in _iter_user_stack_frames() for name in frame.f_code.co_names)

    @property
    def engine(self) -> Engine:
        """The engine, with its graph rebuilt if the definitions have changed."""
        if not self._is_graph_built:
            self._engine.set_nodes(list(build_nodes(self.definitions, self.params)))
            self._is_graph_built = True
        return self._engine

    @overload
    def task(self, function: Function, /) -> Task: ...
    @overload
    def task(
        self, /, *, name: str | None = None, final: bool = False, **options: Any
    ) -> Callable[[Function], Task]: ...
    def task(
        self,
        function: Function | None = None,
        /,
        *,
        name: str | None = None,
        final: bool = False,
        **options: Any,
    ) -> Task | Callable[[Function], Task]:
        """Make a function a task. The options are those of a `%%task` header.

        With `outputs=`, the function returns one value for each output, and `result=` may name one of them
        as the task's result. With `bash`, the function returns the script. A `plain` function behaves like
        a plain cell: it is not a task, and is never stored.
        """
        result_name = options.pop("result", None)
        is_plain = bool(options.pop("plain", False))

        def decorate(function: Function) -> Task:
            function = function.function if isinstance(function, Task) and function.function else function
            key = name or getattr(function, "__name__", "")
            if not is_task_name(key):
                raise NbdagError(
                    f"{key!r} cannot name a task. Give it a `name=` of letters, digits and underscores."
                )
            task_options = parse_options(key, options)
            if result_name and result_name not in (task_options.outputs or ()):
                raise NbdagError(
                    f"task {key!r} has result={result_name!r}, which is not one of its `outputs`."
                )
            if task_options.script:
                with self._enter_working_directory():
                    task_options = infer_script_outputs(task_options)
            return self.add_definition(
                TaskDefinition(
                    key,
                    create_function_body(function, task_options, result_name),
                    task_options,
                    final,
                    is_plain,
                )
            )

        return decorate(function) if function else decorate

    def add_subdag(self, other: Dag) -> None:
        """Add the tasks of `other`, under their own names."""
        if duplicate_name := next((name for name in other.definitions if name in self.definitions), None):
            raise NbdagError(f"both Dags have a task {duplicate_name!r}. Rename one of them.")
        self.params = other.params | self.params
        for definition in other.definitions.values():
            self.add_definition(definition)

    def add_dependency(self, earlier: str, later: str) -> None:
        """Make task `later` run after task `earlier`, as `earlier >> later` does."""
        if later not in self.definitions:
            raise NbdagError(f"task {later!r} is a cell. Add deps={earlier} to its header.")
        definition = self.definitions[later]
        options = replace(definition.options, deps=tuple(dict.fromkeys([*definition.options.deps, earlier])))
        self.definitions[later] = replace(definition, options=options)
        self._is_graph_built = False

    @property
    def parameters(self) -> dict[str, object]:
        """The default of each task parameter that no task supplies, or None if the parameter has no default.

        A task supplies a parameter that has the name of that task or of one of its outputs.
        """
        free_parameters = iter_free_parameters(self.definitions)
        return {
            name: None if default is NoDefault else default for _, name, default in free_parameters
        } | self.params

    def run(
        self,
        *tasks: str | Task,
        params: Mapping[str, object] | None = None,
        start: str | Task | None = None,
        force: bool = False,
        jobs: int | None = None,
        on: object = None,
    ) -> Any:
        """Bring `tasks` up to date and return their results.

        Without `tasks`, run every task and return the results of those declared with `final=True`.
        """
        names = tuple(map(str, tasks))
        report = self.run_request(
            RunRequest(
                names,
                start_task=str(start) if start else None,
                force=force,
                worker_count=jobs,
                dask_scheduler=on,
                includes_plain_cells=not (names or start or self.session),
                displays_all_outputs=True,
            ),
            params,
        )
        if report.errors:
            raise list(report.errors.values())[-1 if report.interrupted else 0]
        result_tasks = names or [name for name, definition in self.definitions.items() if definition.is_final]
        results = tuple(self._load_result(name, params) for name in result_tasks)
        if not results:
            return None
        return results[0] if len(results) == 1 else results

    def run_request(self, request: RunRequest, params: Mapping[str, object] | None = None) -> RunReport:
        """Run `request`. Unlike in `run`, the error of a task is returned in the report, not raised."""
        engine = self.engine
        if self.session:
            if params:
                raise NbdagError(
                    "a notebook's parameters are its variables, so `params` does not apply to it."
                )
            self.session.prepare_engine_access()
            return engine.run(replace(request, displays_all_outputs=False))
        engine.set_external_values(self.resolve_parameters(request, params))
        with (
            track_program_configuration(_iter_user_stack_frames()),
            self._enter_working_directory(),
        ):
            return engine.run(request)

    def resolve_parameters(
        self, request: RunRequest, params: Mapping[str, object] | None
    ) -> dict[str, object]:
        """Return the parameter values for `request`. Raise `NbdagError` if one is unknown or missing."""
        explicit_values = {**self.engine.params, **(params or {})}
        if explicit_values:
            check_parameter_names(
                self.definitions, params or (), {*self.parameters, *self._find_condition_reads()}
            )
        values = self.params | explicit_values
        return values | self._resolve_missing_parameters(request, values)

    def status(self) -> "pandas.DataFrame":
        """Return a table of each task's state, reason, duration and size in the store."""
        import pandas

        engine = self.engine
        engine.check_external_changes()
        statuses = {name: engine.get_status(name) for name in engine.graph.task_names}
        rows = [
            (status.state.value, self[name].reason, status.seconds, status.size_bytes)
            for name, status in statuses.items()
        ]
        index = pandas.Index(list(statuses), name="task")
        return pandas.DataFrame(rows, index, ["state", "reason", "seconds", "bytes"])

    def why(self, task: str | Task) -> "FormattedExplanation":
        """Explain the state of `task`: its inputs, and what changed since its stored result."""
        from nbdag.api.explanation import format_explanation

        return format_explanation(self.engine.explain_task(str(task)))

    def pin(self, task: str | Task) -> None:
        self.engine.pin_task(str(task))

    def unpin(self, task: str | Task) -> None:
        self.engine.unpin_task(str(task))

    def visualize(self) -> "graphviz.Digraph":
        from nbdag.render.dot import build_digraph
        from nbdag.render.task_graph import build_task_graph

        return build_digraph(
            build_task_graph(self.engine.graph),
            {key: self.engine.get_status(key) for key in self.engine.graph.execution_order},
        )

    def main(self, argv: Sequence[str] | None = None) -> None:
        """Run as a command line with the flags of `nbdag run`, and one flag for each parameter."""
        from nbdag.api.command_line import run_command_line

        run_command_line(self, argv)

    schedule = scheduling.schedule
    backfill = scheduling.backfill
    history = scheduling.history

    def __getitem__(self, name: str) -> Task:
        if name in self._tasks:
            return self._tasks[name]
        if name not in self:
            raise KeyError(f"there is no task {name!r}.{format_suggestion(name, self)}")
        return Task(self, name)

    def __contains__(self, name: object) -> bool:
        node = self.engine.graph.nodes.get(str(name))
        return node is not None and node.is_task

    def __iter__(self) -> Iterator[str]:
        return iter(self.engine.graph.task_names)

    def __len__(self) -> int:
        return len(self.engine.graph.task_names)

    def __repr__(self) -> str:
        from nbdag.render.text import format_state_counts

        return (
            f"<Dag: {format_state_counts(self.engine.get_status(name).state for name in self) or 'no tasks'}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle 'Dag' object")

    def add_definition(self, definition: TaskDefinition) -> Task:
        """Add the task that `definition` describes, and return its handle."""
        name = definition.name
        if self.session:
            raise NbdagError("a notebook's tasks are its `%%task` cells. Use nbdag.Dag() for functions.")
        if name in self.definitions and not _is_redefinition(self.definitions[name], definition):
            raise NbdagError(f"there is already a task {name!r}. Give one of them another `name=`.")
        self.definitions[name] = definition
        self._is_graph_built = False
        self._tasks[name] = Task(self, name, definition.body.function)
        return self._tasks[name]

    def _enter_working_directory(self) -> AbstractContextManager[None]:
        return chdir(self.folder) if self.folder else nullcontext()

    def _load_result(self, name: str, params: Mapping[str, object] | None) -> Any:
        try:
            return self.engine.get_result(name)
        except NbdagError:  # the stored value was corrupt and has been discarded, so run the task again
            report = self.run_request(RunRequest((name,), displays_all_outputs=True), params)
            if report.errors:
                raise next(iter(report.errors.values())) from None
            return self.engine.get_result(name)

    def _find_condition_reads(self) -> set[str]:
        conditional_nodes = (node for node in self.engine.graph.nodes.values() if node.options.expressions)
        return {name for node in conditional_nodes for name in node.def_use.reads if name not in self}

    def _resolve_missing_parameters(
        self, request: RunRequest, values: Mapping[str, object]
    ) -> dict[str, object]:
        """Return the current time for each missing date parameter. Raise for any other missing parameter."""
        missing_parameters = [
            (task, name)
            for task, name, default in iter_free_parameters(self.definitions)
            if default is NoDefault and name not in values
        ]
        known_targets = [name for name in request.targets if name in self]
        needed_tasks = (
            self.engine.graph.find_ancestors(known_targets)
            if missing_parameters and request.targets
            else self.definitions
        )
        for task, name in missing_parameters:
            if task in needed_tasks and name not in dates.DATE_PARAMETER_NAMES:
                hint = format_suggestion(name, (other for other in self.definitions if other != task))
                raise NbdagError(
                    f"task {task!r} takes {name!r}, which is not a task and is not in `params`.{hint}"
                )
        default_dates = dates.get_default_dates() if missing_parameters else {}
        return {name: default_dates[name] for _, name in missing_parameters if name in default_dates}


def _is_redefinition(old: TaskDefinition, new: TaskDefinition) -> bool:
    """Return whether `new` may replace `old`, which has the same name.

    The replacement is allowed if a notebook cell was executed again and defined a new function. In a Python
    file, two tasks with the same name are an error.
    """
    code_objects = [getattr(definition.body.function, "__code__", None) for definition in (old, new)]
    in_notebook = "get_ipython" in getattr(new.body.function, "__globals__", ())
    return in_notebook and code_objects[0] is not code_objects[1]


def _resolve_scope(caller: FrameType, name: str | None) -> str:
    """Return the scope, which identifies a `Dag` in the store, for a `Dag` created in stack frame `caller`.

    The scope is derived from the caller's file, or else from its notebook, or else from the working
    directory.
    """
    if file := caller.f_globals.get("__file__"):
        return resolve_program_scope(os.path.realpath(file), name or "")
    get_shell = caller.f_globals.get("get_ipython")
    session = getattr(get_shell(), "nbdag_session", None) if get_shell else None
    notebook_path = str(session.path or "") if session else os.environ.get("JPY_SESSION_NAME")
    return resolve_program_scope(notebook_path or os.getcwd(), name or "Dag")


def _iter_user_stack_frames() -> Iterator[FrameType]:
    """Yield the frames on the call stack that belong to `__main__` or run module-level code."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        if frame.f_globals.get("__name__") == "__main__" or frame.f_code.co_name == "<module>":
            yield frame
        frame = frame.f_back
