"""Serializes a job for a worker, or raises `DispatchError` if the job must run in the kernel."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType

from nbdag.core.module_classification import is_library_namespace
from nbdag.core.reasons import dispatch
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.error import ReasonError
from nbdag.execute.job import Job
from nbdag.execute.output_capture import DEFAULT_INTERACTIVITY
from nbdag.observe.configuration_effects import find_configuration_effects
from nbdag.observe.configuration_log import (
    BUILTINS_PACKAGE,
    INTERPRETER_PACKAGES,
    MODULE_TABLE,
    SHELL_PACKAGE,
    find_configured_packages,
    is_display_configured,
    list_preceding_setters,
)
from nbdag.observe.context import ObservationContext
from nbdag.runners import blob_spool, state_transfer
from nbdag.runners.protocol import SerializedJob, WorkerShellFactory
from nbdag.serialization.payloads import SerializationError, SerializedValue
from nbdag.serialization.snapshot import Snapshot
from nbdag.store.store import StoreError

BODY_NAME = "<body>"
IMPORTING_BUILTINS = ("__import__", "eval", "exec")
# A task must run in the kernel if it calls a function whose qualified name starts with one of these keys.
# Integrations do not fill this table, because an integration loads only after the kernel has imported its
# library, and the task may be the first code to import that library.
KERNEL_ONLY_CALLS: dict[str, Reason] = {
    "builtins.input": dispatch.RequestsUserInput(),
    "getpass.": dispatch.RequestsUserInput(),
    "ipywidgets.": dispatch.CreatesWidget(),
    "nbdag.current": dispatch.UsesNotebookDag(),
}


class DispatchError(ReasonError):
    """A job cannot run in a worker, for `reason`."""


def serialize_job(
    job: Job, blob_directories: Sequence[str], worker_shell_factory: WorkerShellFactory | None, is_local: bool
) -> SerializedJob:
    code_units = job.list_code_units()
    context = ObservationContext(job.node.key, code_units, job.inputs, has_result=True)
    if reason := next(_iter_kernel_only_reasons(job, context), None):
        raise DispatchError(reason)
    try:
        body = Snapshot(job.body.to_picklable(), "")
        process_state = state_transfer.serialize_process_state(context.packages, is_local)
    except Exception as error:
        # The body may have a syntax error, which running it in the kernel will report, or a library setting
        # may have an unpicklable value such as a lambda.
        raise DispatchError(dispatch.JobSerializationFailed(type(error).__name__)) from None
    with _pickle_modules_by_value(job, is_local):
        layer = _serialize_layer({**job.inputs, BODY_NAME: body}, {}, job, blob_directories)
    input_digests = {name: snapshot.digest for name, snapshot in job.inputs.items()}
    return SerializedJob(
        node=job.node,
        layers=[layer],
        input_digests=input_digests,
        ordering_run_ids=job.ordering_run_ids,
        process_state=process_state,
        blob_directories=blob_directories,
        worker_shell_factory=worker_shell_factory,
    )


def add_map_item(serialized_job: SerializedJob, job: Job, name: str) -> SerializedJob:
    """Return a copy of `serialized_job` with one item of a `map=` task added.

    `serialized_job` holds the body and the inputs that all items share. The item is `job.inputs[name]`.
    """
    item = job.inputs[name]
    shared_inputs = {key: snapshot for key, snapshot in job.inputs.items() if key != name}
    if not item.digest:
        raise DispatchError(dispatch.UnpicklableMapItem(item.unpicklable_reason))
    if item.pickle_bytes and not item.mutable_objects and not item.buffer_digests:
        layer = SerializedValue((name,), item.pickle_bytes)
    else:
        with _pickle_modules_by_value(job, is_local=True):
            layer = _serialize_layer({name: item}, shared_inputs, job, serialized_job.blob_directories)
    return serialized_job._replace(
        layers=[*serialized_job.layers, layer],
        input_digests={**serialized_job.input_digests, name: item.digest},
    )


def _iter_kernel_only_reasons(job: Job, context: ObservationContext) -> Iterator[Reason]:
    for name, snapshot in job.inputs.items():
        if not snapshot.digest:
            yield dispatch.UnpicklableInput(name, snapshot.unpicklable_reason)
        elif name.endswith("(global)"):
            yield dispatch.DynamicGlobalRead()
    for callee_name in filter(None, (name for name, _ in context.resolved_calls)):
        yield from (reason for prefix, reason in KERNEL_ONLY_CALLS.items() if callee_name.startswith(prefix))
    yield from (
        dispatch.ConfiguresLibrary(effect.reason)
        for effect in find_configuration_effects(context)
        if effect.is_certain
    )
    used_packages = context.packages - {SHELL_PACKAGE}
    # `builtins` always counts as used, because any name in the task may refer to one of its members.
    used_packages.add(BUILTINS_PACKAGE)
    if _may_import_modules(job, context):
        used_packages |= {MODULE_TABLE}
    # A job stays in the kernel if user code has configured one of `used_packages`, because a worker would
    # lack that configuration. `find_configured_packages` also adds the configuration of `packages` to
    # `configuration_log`, which is sent to the worker. `packages` includes `INTERPRETER_PACKAGES`, such as
    # `sys` and `locale`, only for that side effect.
    packages = {*used_packages, *INTERPRETER_PACKAGES}
    for package in find_configured_packages(packages):
        if package in used_packages:
            yield dispatch.PackageConfiguredLocally(package)
    yield from map(dispatch.PackageConfiguredLocally, filter(list_preceding_setters, sorted(used_packages)))
    if job.output_display.interactivity != DEFAULT_INTERACTIVITY or (
        is_display_configured() and context.may_display
    ):
        yield dispatch.DisplayConfiguredLocally()


def _may_import_modules(job: Job, context: ObservationContext) -> bool:
    """Return whether running `job` may import a module.

    Such a job must run in the kernel if a cell has assigned `sys.modules[name] = substitute`, because a
    worker would import the real module instead of the substitute.
    """
    return bool(
        context.packages - {BUILTINS_PACKAGE}
        or any(unit.facts.imported_modules for unit in context.code_units)
        or any(snapshot.user_modules for snapshot in job.inputs.values())
        or any(call.path[0] in IMPORTING_BUILTINS for _, call in context.resolved_calls)
    )


def _serialize_layer(
    values: Mapping[str, Snapshot],
    earlier_values: Mapping[str, Snapshot],
    job: Job,
    blob_directories: Sequence[str],
) -> SerializedValue:
    """Serialize `values`, with references to the objects of `earlier_values`, and spool the blobs."""
    from nbdag.serialization.reference_pickler import serialize_with_references

    try:
        layer, buffers = serialize_with_references(values, earlier_values, job.user_namespace)
        blob_spool.write_missing_blobs(blob_directories, dict(zip(layer.blob_digests, buffers, strict=True)))
    except (SerializationError, StoreError) as error:
        raise DispatchError(error.reason) from None
    return layer


@contextmanager
def _pickle_modules_by_value(job: Job, is_local: bool) -> Iterator[None]:
    """Make cloudpickle embed the code of the modules that a worker cannot or should not import."""
    import cloudpickle

    input_module_names = {
        function.__module__ for snapshot in job.inputs.values() for function in snapshot.user_functions
    }
    task_module_names = {
        getattr(function, "__module__", "") for function in job.body.get_implicit_inputs().values()
    }
    modules = [
        module
        for name in {"__main__", *input_module_names, *task_module_names}
        if (module := sys.modules.get(name))
    ]
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for module in modules
        if module.__name__ not in registered_names
        and _must_pickle_by_value(module, task_module_names, is_local)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _must_pickle_by_value(module: ModuleType, task_module_names: set[str], is_local: bool) -> bool:
    if is_library_namespace(vars(module)):
        return False
    return module.__name__ in {"__main__", *task_module_names} or not module.__spec__ or not is_local
