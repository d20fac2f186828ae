"""Prove that a task cannot mutate its DataFrames and arrays, so that they need no fingerprint after it runs.

The proof is conservative: the task assigns to no attribute or item, uses only libraries that registered a
`ReadOnlyApi`, and accesses only the attributes that those APIs list as read-only.
"""

import dis
from collections.abc import Collection
from functools import lru_cache
from types import CodeType, ModuleType

from msgspec import Struct

from nbdag.analysis.read_only_api import READ_ONLY_APIS, ReadOnlyApi
from nbdag.execute.job import Job
from nbdag.observe.reachable_functions import get_referenced_objects
from nbdag.serialization.array_predicates import is_array, is_array_backed_frame, is_self_contained_frame
from nbdag.serialization.builtin_containers import MUTABLE_CONTAINER_TYPES
from nbdag.serialization.snapshot import Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

ANALYSIS_THRESHOLD_SECONDS = 3e-4  # below this cost, fingerprinting the inputs is faster than the analysis
ATTRIBUTE_LOAD_OPCODES = "LOAD_ATTR", "LOAD_SUPER_ATTR"
MEMBER_OPCODE_SUFFIXES = "_SUBSCR", "_SLICE", "_ATTR"


class BytecodeSummary(Struct, frozen=True):
    """The operations of a code object and its nested code objects that may mutate a value."""

    attributes: frozenset[str]
    names_and_strings: frozenset[str]
    # The code assigns or deletes an attribute or an item, has an augmented assignment, or imports a module.
    has_write: bool
    # The code has a call with several arguments. The second argument may be an array that the call writes to,
    # as in `numpy.abs(source, target)`.
    has_second_argument: bool


def find_read_only_inputs(job: Job) -> list[str]:
    """Return the names of the inputs that `job` provably does not mutate."""
    if sum(snapshot.estimated_cost_seconds for snapshot in job.inputs.values()) < ANALYSIS_THRESHOLD_SECONDS:
        return []
    if job.node.options.bash or job.node.options.script:
        return []
    apis = READ_ONLY_APIS.get_entries()
    buffer_packages = {package for package, api in apis.items() if api.has_positional_outputs}
    data_inputs = {
        name: snapshot for name, snapshot in job.inputs.items() if is_flat_array_or_dataframe(snapshot)
    }
    other_inputs = [snapshot for name, snapshot in job.inputs.items() if name not in data_inputs]
    for snapshot in other_inputs:
        if not _is_analyzable_input(snapshot, apis) or _holds_package_member_directly(
            job, snapshot, buffer_packages
        ):
            return []
    if not (body_code := job.body.get_code_object()):
        return []
    function_codes = [function.__code__ for snapshot in other_inputs for function in snapshot.user_functions]
    data_values = [snapshot.value for snapshot in data_inputs.values()]
    uses_buffers = any(map(is_array, data_values)) or any(
        not buffer_packages.isdisjoint(snapshot.packages) for snapshot in other_inputs
    )
    for code in (body_code, *function_codes):
        if _may_mutate(_summarize_bytecode(code), apis.values(), data_values, uses_buffers):
            return []
    return [
        name
        for name, snapshot in job.inputs.items()
        if name in data_inputs or MUTABLE_CONTAINER_TYPES.issuperset(map(type, snapshot.mutable_objects))
    ]


def is_flat_array_or_dataframe(snapshot: Snapshot) -> bool:
    """Return whether the value of `snapshot` is a DataFrame or an array that has no mutable element."""
    value = snapshot.value
    if not snapshot.digest or snapshot.user_functions:
        return False
    if is_self_contained_frame(value):
        return True
    # `api` is None for an instance of a user's subclass.
    api = READ_ONLY_APIS.get_entries().get(type(value).__module__)
    is_library_array = is_array(value) and api is not None and api.has_positional_outputs
    return (is_library_array or is_array_backed_frame(value)) and all(
        is_array_backed_frame(member) or is_array(member) for member in snapshot.mutable_objects
    )


def _is_analyzable_input(snapshot: Snapshot, known_packages: Collection[str]) -> bool:
    if not snapshot.digest or snapshot.memory_regions or snapshot.user_modules:
        return False
    return all(package in known_packages for package in snapshot.packages)


def _holds_package_member_directly(job: Job, snapshot: Snapshot, packages: set[str]) -> bool:
    """Return whether `snapshot` holds a member of `packages` directly, as after `from numpy import copyto`.

    The proof checks the attribute names that code loads, such as `copyto` in `numpy.copyto`. A call of a
    directly imported member loads no attribute, so the proof cannot check that call.
    """
    if packages.isdisjoint(snapshot.packages):
        return False
    function_ids = set(map(id, snapshot.user_functions))
    referenced_values = [snapshot.value]
    for function in snapshot.user_functions:
        referenced_values += get_referenced_objects(function)
    return any(
        not packages.isdisjoint(take_snapshot(value, job.user_namespace).packages)
        for value in referenced_values
        if id(value) not in function_ids and not isinstance(value, ModuleType)
    )


def _may_mutate(
    summary: BytecodeSummary, apis: Collection[ReadOnlyApi], data_values: list[object], uses_buffers: bool
) -> bool:
    if summary.has_write or any(summary.names_and_strings & api.mutating_names for api in apis):
        return True
    unknown_attributes = summary.attributes.difference(*(api.read_only_attributes for api in apis))
    if uses_buffers:
        return summary.has_second_argument or bool(unknown_attributes)
    predicates = [api.is_column_attribute for api in apis if api.is_column_attribute]
    return not all(
        any(is_column(value, name) for is_column in predicates for value in data_values)
        for name in unknown_attributes
    )


@lru_cache(maxsize=256)
def _summarize_bytecode(code: CodeType) -> BytecodeSummary:
    attributes: set[str] = set()
    names_and_strings = set(code.co_names)
    has_write = has_second_argument = False
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested = _summarize_bytecode(constant)
            attributes |= nested.attributes
            names_and_strings |= nested.names_and_strings
            has_write |= nested.has_write
            has_second_argument |= nested.has_second_argument
        else:
            items = constant if type(constant) is tuple else (constant,)
            names_and_strings.update(item for item in items if type(item) is str)
    for instruction in dis.get_instructions(code):
        if _is_write_instruction(instruction):
            has_write = True
        elif instruction.opname in ATTRIBUTE_LOAD_OPCODES:
            attributes.add(instruction.argval)
        elif instruction.opname.startswith("CALL"):
            has_second_argument |= instruction.opname == "CALL_FUNCTION_EX" or (instruction.arg or 0) > 1
    return BytecodeSummary(
        frozenset(attributes), frozenset(names_and_strings), has_write, has_second_argument
    )


def _is_write_instruction(instruction: dis.Instruction) -> bool:
    opname = instruction.opname
    if opname.startswith(("STORE", "DELETE")):
        return opname.endswith(MEMBER_OPCODE_SUFFIXES)
    return opname == "IMPORT_NAME" or (opname == "BINARY_OP" and instruction.argrepr.endswith("="))
