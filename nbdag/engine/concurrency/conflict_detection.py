"""Estimate what a node will access, and whether two nodes can therefore run at the same time.

The estimates come from source code and decide only which node waits. Whether a result is accepted is
decided afterwards, from the task's observations.
"""

import os
from collections.abc import Iterable
from types import ModuleType

from msgspec import Struct

from nbdag.analysis import name_patterns
from nbdag.analysis.dynamic_names import iter_names_in_strings, may_read_any_name
from nbdag.analysis.io_heuristics import WRITE_MODE_PATTERN
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.engine.state.engine_state import EngineState
from nbdag.observe.context import iter_snapshot_code_units
from nbdag.observe.observers.random_state import seeded_modules
from nbdag.serialization.snapshot import Namespace, Snapshot
from nbdag.serialization.snapshot_cache import take_snapshot

FILE_NAME_PATTERN = compile_lazily(r"[\w-]+\.[A-Za-z]\w{0,9}\b")
SETTING_INDEPENDENT_CALL_PREFIXES = ("builtins.", "time.", "math.", "nbdag.")
MAX_SEARCHED_VALUE_BYTES = 20_000
MAX_SEARCHED_STRING_LENGTH = 1000


class AccessSet(Struct, frozen=True):
    reads: frozenset[str]
    writes: frozenset[str]
    reads_any_name: bool
    mutable_object_ids: frozenset[int]  # The node could mutate the objects that have these ids.
    file_names: frozenset[str]
    reads_files: bool
    writes_files: bool
    lists_files: bool
    changes_settings: bool  # the node seeds a random generator or sets an option
    uses_random_numbers: bool
    may_read_settings: bool

    @property
    def uses_files(self) -> bool:
        return self.reads_files or self.writes_files or self.lists_files


def list_sampled_strings(snapshots: Iterable[Snapshot]) -> list[str]:
    """Return the `sampled_strings` of each snapshot that is smaller than `MAX_SEARCHED_VALUE_BYTES`.

    A small value may be configuration, whose strings name files or variables. A larger value is assumed to be
    data.
    """
    return [
        string
        for snapshot in snapshots
        if snapshot.size_bytes < MAX_SEARCHED_VALUE_BYTES
        for string in snapshot.sampled_strings
    ]


def estimate_access_set(
    state: EngineState, key: str, namespace: Namespace, user_namespace: Namespace | None
) -> AccessSet:
    body, graph = state.bodies[key], state.graph
    is_bash = graph.nodes[key].options.bash
    values = [namespace[name] for name in graph.get_reads(key) if name in namespace]
    snapshots = [take_snapshot(value, user_namespace) for value in values]
    snapshots += [take_snapshot(value, None) for value in body.get_implicit_inputs().values()]
    units = [*body.get_code_units(namespace), *iter_snapshot_code_units(snapshots)]
    input_strings = list_sampled_strings(snapshots)
    strings = [*input_strings, *(literal for unit in units for literal in unit.facts.string_literals)]
    qualified_calls = [
        unit.resolve_library_name(call.path) or "" for unit in units for call in unit.facts.calls
    ]
    call_names = {call.path[-1] for unit in units for call in unit.facts.calls}
    attributes = call_names.union(*(unit.facts.attributes for unit in units))
    magic_lines = [magic.line for unit in units for magic in unit.facts.magic_calls if magic.name != "dag"]
    has_opaque_io = bool(is_bash or magic_lines or any(map(name_patterns.OPAQUE_IO.matches, qualified_calls)))
    file_names = frozenset(
        name
        for string in (*strings, *magic_lines)
        for name in FILE_NAME_PATTERN.findall(string[:MAX_SEARCHED_STRING_LENGTH])
    )
    has_paths = bool(file_names) or any(isinstance(value, os.PathLike) for value in values)
    opens_files = any(map(name_patterns.FILE_OPEN.matches, call_names))
    opens_for_writing = opens_files and any(map(WRITE_MODE_PATTERN.fullmatch, strings))
    mutable_objects = (
        member
        for snapshot in snapshots
        for member in (*snapshot.mutable_objects, *(region.array.base for region in snapshot.memory_regions))
    )
    return AccessSet(
        reads=frozenset([*graph.get_reads(key), *iter_names_in_strings(units, input_strings)]),
        writes=frozenset(graph.get_writes(key)),
        reads_any_name=any(map(may_read_any_name, units)),
        mutable_object_ids=frozenset(map(id, filter(_is_data_object, mutable_objects))),
        file_names=file_names,
        reads_files=has_opaque_io
        or has_paths
        or any(map(name_patterns.POSSIBLE_FILE_READ.matches, call_names)),
        writes_files=has_opaque_io
        or opens_for_writing
        or any(map(name_patterns.POSSIBLE_FILE_WRITE.matches, call_names)),
        lists_files=any(map(name_patterns.FILE_LISTING.matches, call_names)),
        changes_settings=any(map(name_patterns.PROCESS_STATE_CHANGE.matches, attributes)),
        uses_random_numbers=any(map(name_patterns.RANDOM_DRAW.matches, attributes)),
        may_read_settings=is_bash
        or not all(name.startswith(SETTING_INDEPENDENT_CALL_PREFIXES) for name in qualified_calls),
    )


def has_access_conflict(earlier: AccessSet, later: AccessSet, both_remote: bool) -> bool:
    """Return whether the nodes with the access sets `earlier` and `later` must not run concurrently.

    `both_remote` means that both nodes run in workers. The check is then less strict, because a worker's
    result can be discarded and recomputed if the nodes turn out to interfere.
    """
    if later.reads_any_name or not later.reads.isdisjoint(earlier.writes):
        return True
    if earlier.changes_settings and later.may_read_settings:
        return True
    orderings = (earlier, later), (later, earlier)
    if both_remote:
        shares_file_name = not earlier.file_names.isdisjoint(later.file_names)
        if any(
            writer.writes_files and (shares_file_name or other.lists_files) for writer, other in orderings
        ):
            return True
        return bool(seeded_modules) and earlier.uses_random_numbers and later.uses_random_numbers
    may_advance_settings = bool(seeded_modules) or later.changes_settings
    return (
        not later.writes.isdisjoint(earlier.reads | earlier.writes)
        or not later.mutable_object_ids.isdisjoint(earlier.mutable_object_ids)
        or (may_advance_settings and earlier.may_read_settings and later.may_read_settings)
        or any(writer.writes_files and other.uses_files for writer, other in orderings)
    )


def _is_data_object(value: object) -> bool:
    return value is not None and not callable(value) and not isinstance(value, ModuleType)
