"""Heuristics that infer from syntax alone which variables a call mutates.

The graph uses these guesses to order cells that have not run yet. Once a cell has run, fingerprints show what
it mutated.
"""

import ast

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_argument_nodes, get_attribute_path


def infer_call_mutations(call: ast.Call, *, is_result_discarded: bool) -> list[str]:
    """Return the variables that `call` probably mutates.

    If `is_result_discarded` is true, the call is assumed to be made for a side effect: the statement
    `model.fit(data)` gives `model`, and `fit(data)` gives `data`.
    """
    path = get_attribute_path(call.func)
    if not path or name_patterns.READ_ONLY_FUNCTION.matches(path[0]):
        return []
    mutated_arguments = [keyword.value for keyword in call.keywords if keyword.arg == "out"]
    if name_patterns.FIRST_ARGUMENT_MUTATOR.matches(path[-1]):
        mutated_arguments += call.args[:1]
    elif is_result_discarded and len(path) == 1:
        mutated_arguments += get_argument_nodes(call)
    names = [name for argument in mutated_arguments for name in get_attribute_path(argument)[:1]]
    if len(path) > 1 and (
        any(keyword.arg == "inplace" for keyword in call.keywords)
        or name_patterns.MUTATING_METHOD.matches(path[-1])
        or (is_result_discarded and not name_patterns.READ_ONLY_METHOD.matches(path[-1]))
    ):
        names.append(path[0])
    return names


def sets_library_state(call: ast.Call) -> bool:
    """Return whether `call` is named like a setter, as `random.seed(0)` is and `time.sleep(1)` is not."""
    path = get_attribute_path(call.func)
    return bool(path) and name_patterns.PROBABLE_LIBRARY_SETTER.matches(path[-1])
