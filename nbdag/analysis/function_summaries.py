"""Summaries of the notebook's own functions and of the calls to them, for inferring indirect mutations."""

import ast

from nbdag.core.def_use import CallArguments, FunctionSummary


def get_call_arguments(function_name: str, call: ast.Call) -> CallArguments:
    arguments: dict[int | str, ast.expr] = dict(enumerate(call.args))
    arguments |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    names = {key: value.id for key, value in arguments.items() if isinstance(value, ast.Name)}
    return CallArguments(function_name, names)


def summarize_function(
    function: ast.FunctionDef | ast.AsyncFunctionDef, mutated_names: set[str]
) -> FunctionSummary:
    """Return the summary of `function`.

    `mutated_names` are the parameters and globals that its body mutates before any assignment to the same
    name.
    """
    positional = tuple(parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args))
    parameters = {*positional, *(parameter.arg for parameter in function.args.kwonlyargs)}
    return FunctionSummary(
        positional_parameters=positional,
        mutated_parameters=frozenset(mutated_names & parameters),
        mutated_globals=frozenset(mutated_names - parameters),
        returns_value=any(isinstance(node, ast.Return) and node.value for node in ast.walk(function)),
    )
