"""The names that a cell reads and mutates through the functions that preceding cells define."""

from collections.abc import Callable, Mapping

from nbdag.core.def_use import DefUse


def resolve_transitive_reads(
    def_use: DefUse, find_nearest_writer: Callable[[str], DefUse | None]
) -> dict[str, DefUse]:
    """Map each name that a cell reads to the `DefUse` of the name's nearest preceding writer.

    `def_use` describes the cell, and is also the value for a name that no preceding cell writes. If the cell
    reads a function or class `f` that uses the global `x`, the keys include both `f` and `x`.
    """
    writers: dict[str, DefUse] = {}
    worklist = list(def_use.reads)
    visited_names = set(worklist)
    # The loop appends to `worklist`, because calling a function reads the globals that the function uses.
    for name in worklist:
        writers[name] = writer = find_nearest_writer(name) or def_use
        read_step = def_use.reads.get(name, 0)
        free_globals = {
            global_name
            for global_name in writer.call_time_globals.get(name, ())
            if def_use.definite_writes.get(global_name, read_step) >= read_step
        }
        worklist += sorted(free_globals - visited_names)
        visited_names |= free_globals
    return writers


def infer_mutated_names(def_use: DefUse, writers: Mapping[str, DefUse]) -> list[str]:
    """Return the names in `writers`, from `resolve_transitive_reads`, that a cell appears to mutate."""
    summaries = {
        name: writer.function_summaries[name]
        for name, writer in writers.items()
        if name in writer.function_summaries
    }
    indirect_mutations = set().union(*(summary.mutated_globals for summary in summaries.values()))
    direct_mutations = def_use.mutated_names
    for call in def_use.call_arguments:
        if summary := def_use.function_summaries.get(call.function_name) or summaries.get(call.function_name):
            indirect_mutations |= call.find_mutated_arguments(summary) | summary.mutated_globals
            # The function returns a value, so the call probably ends the cell only to display that value.
            if summary.returns_value:
                direct_mutations -= call.presumed_mutated_names
    mutated_names = indirect_mutations | direct_mutations | def_use.configured_names
    return [name for name in writers if name in mutated_names]
