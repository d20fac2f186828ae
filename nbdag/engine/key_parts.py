"""Compute the parts of a cache key besides the code and the inputs, such as the task's options.

A record stores these parts, so that a later cache miss can name the part that changed.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from nbdag.core.reasons import scheduling as reasons
from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.data_access import DatabaseChanged
from nbdag.core.reasons.observation import LibraryConfigurationChanged
from nbdag.execute.cell_body import CellBody
from nbdag.execute.job import Job
from nbdag.execute.output_capture import DEFAULT_INTERACTIVITY
from nbdag.observe.configuration_log import (
    BUILTINS_PACKAGE,
    SHELL_PACKAGE,
    compute_configuration_digest,
    configuration_log,
)
from nbdag.observe.database_access import QUERY_METHOD_NAMES
from nbdag.serialization.aliasing import compute_aliasing_signature
from nbdag.serialization.digest_cache import compute_repr_digest

# The keys of this dict are the names of the parts, and belong to the stored format.
REASON_TYPES_BY_PART: dict[str, Callable[[], Reason]] = {
    "options": reasons.HeaderChanged,
    "aliasing": reasons.InputAliasingChanged,
    "display": reasons.DisplaySettingsChanged,
    "interactivity": reasons.DisplaySettingsChanged,
    "compilation": reasons.CompilationChanged,
    "builtins": partial(LibraryConfigurationChanged, BUILTINS_PACKAGE),
    "connections": partial(DatabaseChanged, "a connection's transaction or cursor"),
}


def compute_key_parts(job: Job) -> dict[str, str]:
    """Return, by name, the key parts of `job` that differ from their defaults. Most tasks have none."""
    parts = {}
    options = job.node.options
    if options.outputs is not None or options.files or options.map:
        parts["options"] = repr((options.outputs, options.files, options.map))
    if len(job.inputs) > 1 and (
        signature := compute_aliasing_signature([job.inputs[name] for name in sorted(job.inputs)])
    ):
        parts["aliasing"] = compute_repr_digest(signature)
    # The shell's configuration, such as `%precision`, changes how a result is displayed. The observers
    # normally record that configuration, but a pure arithmetic task runs without them, so the key includes a
    # digest of the configuration.
    if SHELL_PACKAGE in configuration_log and job.body.may_display:
        parts["display"] = compute_configuration_digest(SHELL_PACKAGE)
    # For the same reason, the key of such a task covers changes to `builtins`, such as a replaced `round`.
    if BUILTINS_PACKAGE in configuration_log and job.body.is_arithmetic:
        parts["builtins"] = compute_configuration_digest(BUILTINS_PACKAGE)
    if (interactivity := job.output_display.interactivity) != DEFAULT_INTERACTIVITY:
        parts["interactivity"] = interactivity
    if type(job.body) is CellBody and (digest := job.body.compute_compilation_digest()):
        parts["compilation"] = digest
    if any(snapshot.connections for snapshot in job.inputs.values()) and _sees_unfinished_statement(job):
        parts["connections"] = "unfinished"
    return parts


def _sees_unfinished_statement(job: Job) -> bool:
    """Return whether `job` may read uncommitted writes, or the rows that an earlier query left in a cursor.

    Neither shows in a connection's fingerprint or in the database's file. Such a job is never stored, and
    must not restore a result that was computed without those writes or rows.
    """
    code_units = job.list_code_units()
    has_own_query = any(not unit.facts.attributes.isdisjoint(QUERY_METHOD_NAMES) for unit in code_units)
    return any(
        state.has_uncommitted_writes or (state.has_pending_rows and not has_own_query)
        for snapshot in job.inputs.values()
        for _, state in snapshot.connections
    )


def iter_key_part_changes(job: Job, stored_parts: Mapping[str, str]) -> Iterator[Reason]:
    parts = compute_key_parts(job)
    for name, reason_type in REASON_TYPES_BY_PART.items():
        if parts.get(name) != stored_parts.get(name):
            yield reason_type()
