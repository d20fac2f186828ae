"""Serialize a task's outputs.

An output is deferred if it cannot be pickled, or if unpickling would not give an equal value. The record then
holds only the output's name and the cause, and a cell that reads the output makes the task run.
"""

import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from nbdag.core.reasons.base import Reason
from nbdag.core.reasons.serialization import BorrowedMemory, CostlyFingerprint
from nbdag.execute.body import RESULT_NAME
from nbdag.execute.job import Job
from nbdag.execute.record import MUTATION_DELTA_NAME, BlobsByDigest, ExecutionRecord
from nbdag.observe.observations import list_user_modules
from nbdag.observe.observers import random_state
from nbdag.serialization.array_predicates import is_array
from nbdag.serialization.bytecode import iter_code_objects
from nbdag.serialization.library_objects import find_library_references
from nbdag.serialization.payloads import SerializationError, serialize_values
from nbdag.serialization.reduction import LibraryReferences
from nbdag.serialization.round_trip_trust import CLOSED_HANDLE_COUNTERS, OBJECTS_PER_INSTANCE
from nbdag.serialization.snapshot import Snapshot

# Checking that an output survives pickling and unpickling takes about 5 µs for each object, so these limits
# allow 0.25 s plus half of the task's duration. The limits are object counts instead of timeouts, so that
# system load cannot make the check of a small output fail.
MIN_VERIFIED_OBJECTS = 50_000
VERIFIED_OBJECTS_PER_SECOND = 100_000


def store_outputs(job: Job, record: ExecutionRecord, outputs: Mapping[str, Snapshot]) -> BlobsByDigest:
    """Set the serialized values and the deferred outputs of `record`, and return their blobs.

    Raise `SerializationError` for an output that can be neither stored nor deferred.
    """
    references: LibraryReferences = {}
    causes: dict[str, Reason] = {name: CostlyFingerprint() for name in outputs if outputs[name].is_sampled}
    # Restoring `record` does not load the inputs that have no fingerprint, so a restored output could not
    # share an object with such an input. Each output that may share one is therefore deferred.
    if opaque_state := job.opaque_state:
        for name, output in outputs.items():
            if not output.digest or opaque_state.shares_objects_with(output) or _has_borrowed_memory(output):
                causes.setdefault(name, output.unpicklable_reason or BorrowedMemory())
    elif record.requires_sequence:
        cause = next((other.unpicklable_reason for other in job.inputs.values() if not other.digest), None)
        for name, output in outputs.items():
            if cause and (output.mutable_objects or not output.digest):
                causes.setdefault(name, cause)
    if causes:
        outputs = {name: output for name, output in outputs.items() if name not in causes}
    if any(output.mutable_objects or not output.digest for output in outputs.values()):
        variables = [output for name, output in outputs.items() if name != MUTATION_DELTA_NAME]
        module_names = list_user_modules(record.observations)
        references = find_library_references(
            variables, _iter_used_objects(job), _iter_used_names(job), module_names, job.user_namespace
        )
        causes |= _find_lossy_outputs(job, record, outputs, references)
    while True:
        for name, cause in causes.items():
            if not _can_defer_output(job, name):
                raise SerializationError(name, cause)
        stored = (
            {name: output for name, output in outputs.items() if name not in causes} if causes else outputs
        )
        try:
            record.serialized_values, blobs = serialize_values(
                stored, job.inputs, job.user_namespace, references
            )
        except SerializationError as error:
            causes[error.variable_name] = error.cause
        else:
            if causes:
                result_cause = causes.get(str(record.result_alias))
                record.deferred_outputs = causes | ({RESULT_NAME: result_cause} if result_cause else {})
            return blobs


def _has_borrowed_memory(output: Snapshot) -> bool:
    """Return whether `output` holds an array whose memory belongs to an object other than an array."""
    for region in output.memory_regions:
        owner = region.array
        while is_array(owner) and owner.base is not None:
            owner = owner.base
        if not (is_array(owner) and owner.flags.owndata):
            return True
    return False


def count_unverifiable_instances(record: ExecutionRecord, value: Any) -> int:
    """Return the number of instances in `value` if it is a closed file handle too large to verify, or 0.

    An example is a closed `pandas.ExcelWriter`, which holds an instance for each cell of its workbook. To
    verify an output is to check that pickling and unpickling it gives an equal value. An output that is too
    large for that check is deferred, so its fingerprint need not be computed.
    """
    value_type: Any = type(value)
    if not (count_instances := CLOSED_HANDLE_COUNTERS.find(value_type)):
        return 0
    instance_count = count_instances(value)
    object_count = instance_count * (OBJECTS_PER_INSTANCE + 1)  # Each instance also has a dict of its state.
    return instance_count if object_count > _compute_verification_limit(record) else 0


def _compute_verification_limit(record: ExecutionRecord) -> int:
    return MIN_VERIFIED_OBJECTS + int(record.duration_seconds * VERIFIED_OBJECTS_PER_SECOND)


def _can_defer_output(job: Job, name: str) -> bool:
    """Return whether the output `name` may be left out of the record.

    Every output is needed for a decorated function, a map item, a branch and a job in a worker.
    """
    options = job.node.options
    is_cell = job.user_namespace is not None
    return is_cell and name != MUTATION_DELTA_NAME and not (job.is_remote or options.map or options.branch)


def _find_lossy_outputs(
    job: Job, record: ExecutionRecord, outputs: Mapping[str, Snapshot], references: LibraryReferences
) -> dict[str, Reason]:
    snapshots = *outputs.values(), *job.inputs.values()
    if not any(snapshot.unverified_objects or snapshot.unpicklable_reason for snapshot in snapshots):
        return {}
    from nbdag.serialization.round_trip_verification import RoundTripVerifier  # deferred for start-up time

    max_object_count = _compute_verification_limit(record)
    verifier = RoundTripVerifier(job.inputs, job.user_namespace, references, max_object_count)
    # The verifier unpickles the outputs, which runs their classes' code. The prints and the random draws of
    # that code are no part of the task, so the prints are discarded and the random states are reset.
    initial_states = random_state.read_generator_states()
    with job.output_display.capture_outputs(lambda _output: None):
        causes = verifier.find_lossy_outputs(outputs, record.mutated_input_digests)
    for module_name, state in random_state.read_generator_states().items():
        if (initial_state := initial_states.get(module_name, state)) != state:
            random_state.restore_generator_state(module_name, *initial_state)
    return causes


def _iter_used_objects(job: Job) -> Iterator[object]:
    """Yield the inputs of `job`, and each imported module with its parent packages."""
    for snapshot in job.inputs.values():
        yield snapshot.value
        yield from snapshot.library_functions
    for path in job.node.def_use.imports.values():
        while path:
            yield sys.modules.get(path)
            path = path.rpartition(".")[0]


def _iter_used_names(job: Job) -> Iterator[str]:
    """Yield the global and attribute names in the body of `job` and in the user's functions that it reads."""
    functions = chain.from_iterable(snapshot.user_functions for snapshot in job.inputs.values())
    codes = [function.__code__ for function in dict.fromkeys(functions)]
    codes += filter(None, [job.body.get_code_object()])
    for code in iter_code_objects(codes):
        yield from code.co_names
