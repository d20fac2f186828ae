"""Describes a cell by a well-known call that it makes, such as `read_csv` or `fit`."""

import ast
from collections.abc import Mapping
from pathlib import PurePosixPath

from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.analysis.extension_points import NamePattern
from nbdag.export.naming.cell_summary import CellSummary, iter_strings
from nbdag.export.naming.words import (
    describe_identifier,
    describe_text,
    describe_variable,
    describe_variables,
)
from nbdag.integrations import _export_names as library_names

SHELL_FUNCTION = NamePattern("run_shell run_program shell_lines")
MODEL_VERBS = ("train", "apply", "cross_validate", "evaluate")
SOURCE_VERBS = ("load", "query", "download", "generate")


def describe_action(cell: CellSummary, classes_by_variable: Mapping[str, str]) -> tuple[str, str]:
    """Return a verb and its object, such as ("load", "sales"). Each is empty if it is unknown."""
    if commands := cell.find_calls(SHELL_FUNCTION):
        return "run", _describe_command(commands[-1]) or "command"
    calls_by_verb = {
        verb: calls
        for verb, pattern in library_names.TASK_VERBS.items()
        if (calls := cell.find_calls(pattern))
    }
    if not calls_by_verb:
        return "", ""
    verb, calls = next(iter(calls_by_verb.items()))
    if verb in SOURCE_VERBS:
        targets = [
            name for name, value in cell.assignments.items() if not set(calls).isdisjoint(ast.walk(value))
        ]
        subject = describe_variables(targets) or (_describe_source(calls[0]) if len(calls) == 1 else "")
        return verb, subject
    if verb == "evaluate" and isinstance(calls[-1].func, ast.Name):
        return "compute", describe_identifier(calls[-1].func.id) if len(calls) == 1 else "metrics"
    if verb in MODEL_VERBS:
        model = describe_model(cell, calls, classes_by_variable)
        if verb == "train" and "evaluate" in calls_by_verb:
            return "train_and_evaluate", model or "model"
        return verb, model or ("transformer" if verb == "apply" else "model")
    if verb == "cluster" and (model := describe_model(cell, calls, classes_by_variable)):
        return "run", model
    if verb == "predict":
        return "compute", "predictions"
    if verb == "merge":
        return verb, describe_variables([name for name in cell.reads if describe_variable(name)])
    variables = (*cell.reads, *cell.assignments)
    # The object of the verb is the call's receiver, as `sales` in `sales.to_csv(path)`, or its first
    # argument, as `model` in `dump(model, path)`.
    operands = [name for node in (calls[-1], *calls[-1].args[:1]) for name in get_attribute_path(node)[:1]]
    subject = describe_variables([name for name in operands if name in variables][:1] or cell.reads)
    keys = [describe_text(text) for text in iter_strings(calls[-1].args[:1])] if verb == "group" else []
    return verb, f"{subject or 'data'}_by_{'_and_'.join(keys[:2])}" if keys and all(keys) else subject


def find_class_name(value: ast.expr) -> str:
    """Return the name of the class that `value` instantiates. A pipeline is named after its last step."""
    match value:
        case ast.Call(func=ast.Attribute(value=ast.Call() as constructor, attr="fit")):
            return find_class_name(constructor)
        case ast.Call(args=[*_, last_step]) if get_callee_name(value) == "make_pipeline":
            return f"{find_class_name(last_step)}Pipeline"
        case ast.Call() if get_callee_name(value)[:1].isupper():
            return get_callee_name(value)
    return ""


def describe_model(cell: CellSummary, calls: list[ast.Call], classes_by_variable: Mapping[str, str]) -> str:
    """Return a phrase for the model that `calls` use, from the name of its variable or of its class.

    The result is "models" if `calls` use several models, and "" if they use none that has a name.
    """
    phrases = set()
    for call in calls:
        is_method = isinstance(call.func, ast.Attribute)
        if not is_method and not library_names.TASK_VERBS["cross_validate"].matches(get_callee_name(call)):
            continue
        model = call.func.value if isinstance(call.func, ast.Attribute) else next(iter(call.args), call)
        variable = getattr(model, "id", "")
        variable_phrase = describe_variable(variable) if variable in (*cell.reads, *cell.assignments) else ""
        class_phrase = describe_identifier(classes_by_variable.get(variable) or find_class_name(model))
        # A variable name of several words, such as `scaled_ridge`, is more specific than the class name
        # `Ridge`.
        is_preferred = variable_phrase and ("_" in variable_phrase or class_phrase in ("", "pipeline"))
        phrases.add(variable_phrase if is_preferred else class_phrase)
    return phrases.pop() if len(phrases) == 1 else "models" * bool(phrases)


def _describe_source(call: ast.Call) -> str:
    """Describe the file in `read_csv("sales.csv")`, or the data set in `load_iris()`."""
    if paths := [text for text in iter_strings(call.args[:1]) if " " not in text]:
        return describe_text(PurePosixPath(paths[-1]).name.partition(".")[0])
    prefix, _, data_set = get_callee_name(call).partition("_")
    data_set = describe_identifier(data_set.removesuffix("data"))
    return f"{data_set}_data" if data_set and prefix in ("load", "fetch", "make") else ""


def _describe_command(call: ast.Call) -> str:
    """Return the name of the program, or of the script, that the shell command in `call` runs."""
    words = " ".join(iter_strings(call.args)).split()
    scripts = [word for word in words[:2] if word.endswith((".py", ".sh"))]
    return describe_text(PurePosixPath([*scripts, *words, ""][0]).stem)
