"""Serializes a Dag of functions for a scheduled run, and runs the Dag in the child process."""

import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle

from nbdag.api.command_line import ScriptFrontend
from nbdag.api.protocol import DagProtocol
from nbdag.api.task import Task
from nbdag.api.task_definitions import TaskDefinition
from nbdag.cli import exit_codes
from nbdag.cli.scheduled_jobs import JobSpec
from nbdag.core.errors import NbdagError
from nbdag.core.requests import RunRequest
from nbdag.schedule.job import ScheduledJob
from nbdag.serialization.itertools_reducers import reduce_iterator

# `BOOTSTRAP_CODE` runs in the child's `__main__` module, which later receives the globals of the user's
# script. It uses `__import__`, because an `import` statement would add a name to those globals.
BOOTSTRAP_CODE = (
    f"__import__('importlib').import_module({__name__!r}).run_dag_from_stdin(__import__('nbdag').Dag)"
)
CHILD_PROCESS_COMMAND = [sys.executable, "-c", BOOTSTRAP_CODE]

_is_deserializing = False  # This is true while `_deserialize_dag` imports the user's modules.


def build_dag_job(dag: DagProtocol, job_spec: JobSpec) -> ScheduledJob:
    """Return the job that runs `dag`. Invalid parameters raise here, instead of at the first tick."""
    if _is_deserializing:
        raise NbdagError('each run imports this module, so schedule it under `if __name__ == "__main__":`.')
    dag.resolve_parameters(RunRequest(job_spec.tasks), job_spec.parameters)
    dag.engine.secrets.add_parameters(dag.parameters)
    return job_spec.build_job(
        dag.engine, CHILD_PROCESS_COMMAND, Path.cwd(), lambda: _serialize_dag(dag, job_spec)
    )


def _serialize_dag(dag: DagProtocol, job_spec: JobSpec) -> bytes:
    """Pickle the current tasks of `dag`, with the helper functions and the globals that they use."""
    stream = io.BytesIO()
    pickle.dump((sys.path, sys.argv, dag.engine.scope, dag.folder), stream)
    pickler = _DagPickler(stream, dag)
    payloads_by_label: dict[str, object] = {"a parameter": (dag.params, job_spec)}
    for name, definition in dag.definitions.items():
        payloads_by_label[f"task {name!r}"] = definition, _get_condition_globals(dag, definition)
    for label, payload in payloads_by_label.items():
        try:
            pickler.dump(payload)
        except Exception as error:
            advice = "Open connections, files and locks inside a task."
            raise NbdagError(f"{label} cannot be sent to a fresh process: {error}. {advice}") from None
    pickler.dump(None)
    return stream.getvalue()


def run_dag_from_stdin(create_dag: Callable[..., DagProtocol]) -> NoReturn:
    """Unpickle a Dag from stdin, run it, and exit with the exit code that `nbdag run` would give.

    The dates of the scheduled run are read from the environment variable `NBDAG_TICK`.

    The bootstrap code passes the class `Dag` as `create_dag`, because `api.dag` imports this module.
    """
    dag, job_spec = _deserialize_dag(io.BytesIO(sys.stdin.buffer.read()), create_dag)
    frontend = ScriptFrontend(dag)
    frontend.open_engine(job_spec.parameters)
    report = frontend.run_request(
        RunRequest(job_spec.tasks, worker_count=job_spec.jobs, dask_scheduler=job_spec.on)
    )
    sys.exit(exit_codes.get_exit_code(report))


def _deserialize_dag(
    stream: io.BytesIO, create_dag: Callable[..., DagProtocol]
) -> tuple[DagProtocol, JobSpec]:
    global _is_deserializing
    sys.path[:], sys.argv[:], scope, working_directory = pickle.load(stream)
    dag = create_dag(folder=working_directory, _scope=scope)
    load = _DagUnpickler(stream, dag).load
    _is_deserializing = True
    dag.params, job_spec = load()
    for definition, condition_globals in iter(load, None):
        _get_function_globals(definition).update(condition_globals)
        dag.add_definition(definition)
    _is_deserializing = False
    return dag, job_spec


def _get_function_globals(definition: TaskDefinition) -> dict[str, Any]:
    return getattr(definition.body.function, "__globals__", {})


def _get_condition_globals(dag: DagProtocol, definition: TaskDefinition) -> dict[str, Any]:
    """Return the globals that `when=` and `version=` read, which pickling the function does not include."""
    if not definition.options.expressions:
        return {}
    function_globals = _get_function_globals(definition)
    reads = dag.engine.graph.nodes[definition.name].def_use.reads
    return {name: function_globals[name] for name in reads if name in function_globals and name not in dag}


class _DagPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the globals dict of each task function as a reference to the function's module.

    cloudpickle would give each unpickled function a separate dict. With the reference, the function shares
    its globals with the rest of its module, which `_DagUnpickler` imports.
    """

    def __init__(self, stream: io.BytesIO, dag: DagProtocol) -> None:
        super().__init__(stream)
        self._dag = dag
        self._persistent_ids: dict[int, object] = {id(dag): "dag"}
        for namespace in map(_get_function_globals, dag.definitions.values()):
            if namespace and id(namespace) not in self.globals_ref:
                placeholder = self.globals_ref[id(namespace)] = dict[str, object]()
                module_attributes = {
                    key: namespace.get(key) for key in ("__name__", "__package__", "__file__")
                }
                self._persistent_ids[id(placeholder)] = {
                    key: value for key, value in module_attributes.items() if value
                }

    def persistent_id(self, value: object) -> object:
        return self._persistent_ids.get(id(value))

    def reducer_override(self, value: object) -> Any:
        # A `Task` is pickled when another task's function calls it as a helper. The `Task` may belong to a
        # Dag that `add_subdag` merged into `self._dag`, so it is always rebuilt as a task of `self._dag`.
        if isinstance(value, Task):
            return Task, (self._dag, value.name, value.function)
        return reduce_iterator(value) or super().reducer_override(value)


class _DagUnpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, dag: DagProtocol) -> None:
        super().__init__(stream)
        self._dag = dag

    def persistent_load(self, reference: Any) -> object:
        if reference == "dag":
            return self._dag
        # `reference` holds a module's `__name__`, `__package__` and `__file__`. If the module cannot be
        # imported by name, because it was loaded from a path, `reference` itself becomes the globals dict.
        namespace = reference
        with suppress(KeyError, ImportError):
            namespace = vars(import_module(reference["__name__"]))
            namespace.update(reference)
        return namespace
