"""Detect that a task changes an input which has no fingerprint.

An opt-in such as `ttl=` allows a task to be reused although it reads such an input. A restore could not
repeat a change to the input, so a task that makes one must always run.
"""

from collections.abc import Iterator
from io import FileIO

from nbdag.core.module_classification import get_class_package
from nbdag.execute.job import Job
from nbdag.serialization.object_graph import ObjectBudgetError, find_reachable_objects
from nbdag.serialization.snapshot import Snapshot

# An input with more objects than this is assumed to hold a writable file.
MAX_SEARCHED_OBJECTS = 1_000_000
# `_holds_writable_file` does not search the objects of these packages, such as a logger or a kernel's output
# stream, because a restore replays log records and printed text.
REPLAYED_PACKAGES = frozenset({"logging", "ipykernel", "IPython"})


def iter_written_opaque_inputs(job: Job) -> Iterator[str]:
    """Yield the inputs with no fingerprint that `job` assigns into, or that hold a file open for writing."""
    assigned_names = {
        path[0]
        for unit in job.body.get_code_units(job.namespace)
        for path in unit.facts.member_assignments
        if path
    }
    for name, snapshot in job.inputs.items():
        if not (snapshot.digest or snapshot.is_sampled) and (
            name in assigned_names or _holds_writable_file(snapshot)
        ):
            yield name


def _holds_writable_file(snapshot: Snapshot) -> bool:
    try:
        members = find_reachable_objects([snapshot.value], MAX_SEARCHED_OBJECTS, _should_search_object)
    except ObjectBudgetError:
        return True
    return any(
        type(member) is FileIO and not member.closed and member.writable() and not _is_stream(member)
        for member in members.values()
    )


def _should_search_object(value: object) -> bool:
    return get_class_package(type(value)) not in REPLAYED_PACKAGES


def _is_stream(file: FileIO) -> bool:
    """Return whether `file` is a pipe, a terminal or a standard stream, rather than a named file."""
    return isinstance(file.name, int) or file.fileno() <= 2
