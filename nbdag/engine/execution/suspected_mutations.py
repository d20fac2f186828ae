"""Find the inputs that a call in a plain cell may have mutated, unnoticed by the mutation detector.

The detector checks mainly the inputs that are cheap to fingerprint. For the other inputs, static analysis
cannot tell that a call such as `connection.execute(...)` or `set_node_attributes(graph, ...)` mutates them.
"""

from collections.abc import Container, Iterator, Mapping

from nbdag.analysis import name_patterns
from nbdag.analysis.source_facts import CallSite
from nbdag.engine.state.node_state import VariableVersion
from nbdag.observe.code_units import CodeUnit
from nbdag.observe.database_access import may_write_database
from nbdag.serialization.array_predicates import is_array_or_frame
from nbdag.serialization.connections import is_connection
from nbdag.serialization.sampling import take_affordable_snapshot
from nbdag.serialization.snapshot import Namespace


def iter_suspected_mutations(
    unit: CodeUnit,
    versions: Mapping[str, VariableVersion],
    user_namespace: Namespace | None,
    compared_names: Container[str],
) -> Iterator[str]:
    """Yield the names in `versions` that a call in the cell `unit` may have mutated.

    Only a call whose result is discarded is considered. A connection counts as mutated if such a call may
    write through it, since its fingerprint omits state such as user-defined functions. A value in
    `compared_names` is fingerprinted and compared with the digest that a task last saw.
    """
    for call in unit.facts.calls:
        if not call.is_result_discarded or _is_read_only_call(call):
            continue
        argument_names = (getattr(argument, "id", "") for argument in call.arguments)
        for name in filter(versions.__contains__, (call.path[0], *argument_names)):
            version = versions[name]
            if is_connection(value := version.value):
                if may_write_database(call):
                    yield name
            elif name in compared_names and version.is_used_by_task and not is_array_or_frame(value):
                digest = version.digest and take_affordable_snapshot(value, user_namespace).digest
                if not digest or digest != version.digest:
                    yield name


def _is_read_only_call(call: CallSite) -> bool:
    name = call.path[-1]
    return name_patterns.READ_ONLY_FUNCTION.matches(name) or (
        name_patterns.READ_ONLY_METHOD.matches(name) and not name_patterns.DATABASE_WRITE.matches(name)
    )
