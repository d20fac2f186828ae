"""Generates the function for a plan step, with its inputs as parameters and its outputs returned."""

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from nbdag.analysis.dynamic_names import extract_identifiers, iter_string_literals
from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.export.cells.block import BUILTIN_NAMES, CellBlock, analyze_statements, collect_names
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.cells.magics import TIMED_VARIABLE_NAME
from nbdag.export.cells.purity import DefinitionNode, reads_variables_by_name
from nbdag.export.cells.setup_statements import is_library_configuration
from nbdag.export.plan.dataflow import BlockDataflow
from nbdag.export.plan.plan import ExportPlan, PlanStep
from nbdag.export.plan.result_expressions import convert_result_to_print, is_variable_preview
from nbdag.export.source_editing import (
    INDENT,
    MAX_LINE_CHARACTERS,
    apply_edits,
    build_aligned_insertions,
    build_prefix_insertion,
    build_replacement,
    collapse_blank_lines,
    format_bracketed_list,
    format_docstring,
    format_keyword_arguments,
    format_literal,
    format_wrapped_comment,
    indent_code,
    make_unique_name,
    prefix_statement,
)

RESULT_VARIABLE_NAMES = ("result", "task_result")
ASYNC_NODE_TYPES = (ast.Await, ast.AsyncFor, ast.AsyncWith)


@dataclass(frozen=True, slots=True)
class StepSignature:
    # The item of a mapped task is first. The inputs that the function reads as module globals are last.
    parameters: tuple[str, ...]
    # The function returns these variables: as a tuple if there are several, and otherwise as a bare value.
    returns: tuple[str, ...]
    result: str | None  # `result` is the element of `returns` that is the task's result.


def build_signature(step: PlanStep, plan: ExportPlan) -> StepSignature:
    result = _select_result_name(step, plan)
    returns = step.dataflow.outputs
    if result and result not in returns:
        returns = (*returns, result)
    item_names = (step.options.map or ())[:1]
    shared_globals = step.dataflow.shared_globals
    inputs = sorted(step.dataflow.inputs, key=lambda name: name if name in shared_globals else "")
    return StepSignature(parameters=(*item_names, *inputs), returns=returns, result=result)


def _is_result_only_printed(step: PlanStep, plan: ExportPlan) -> bool:
    """Return whether the function of `step` prints its result and does not also return it."""
    is_result_output = step.dataflow.binds_result and step.name in step.dataflow.outputs
    if not step.prints_result or step.options.map or is_result_output:
        return False
    # In the `script` target, `dag.run(name)` gives the user the return value of any task. A task therefore
    # returns its result too, unless that result only previews one of its outputs, as `data.head()` does.
    is_retrievable = plan.target == "script" and step.block.node.is_task
    return not is_retrievable or is_variable_preview(step.block, step.dataflow.outputs)


def _select_result_name(step: PlanStep, plan: ExportPlan) -> str | None:
    """Return the variable that holds the task's result, or None if the task has no result."""
    dataflow, block = step.dataflow, step.block
    if dataflow.binds_result and step.name in dataflow.outputs:
        return step.name
    if _is_result_only_printed(step, plan):
        return None
    if block.has_result_expression:
        match block.tree.body[-1]:
            case ast.Expr(value=ast.Name(id=name)) if (
                name in dataflow.outputs and name not in dataflow.possibly_unbound_outputs
            ):
                return name
    elif not step.options.branch and not step.options.map:
        return None
    if step.prints_result and not step.options.map:
        unused_names = (name for name in RESULT_VARIABLE_NAMES if name not in plan.used_names)
        return next(unused_names, make_unique_name(f"{step.function_name}_result", plan.used_names))
    if dataflow.binds_result:
        return step.name
    return make_unique_name(f"{step.function_name}_result", plan.used_names)


def build_decorator_options(
    step: PlanStep, plan: ExportPlan, explicit_outputs: bool = False
) -> dict[str, object]:
    """Return those of the decorator options `name`, `outputs` and `result` that differ from the defaults.

    By default, a task has its function's name, and its return value is bound to that name. With
    `explicit_outputs`, `outputs` is included even if the task's name is the only output.
    """
    signature, dataflow = build_signature(step, plan), step.dataflow
    options: dict[str, object] = {"name": step.name} if step.function_name != step.name else {}
    if dataflow.outputs and (
        explicit_outputs or not dataflow.binds_result or dataflow.outputs != (step.name,)
    ):
        options["outputs"] = signature.returns
        if signature.result and len(signature.returns) > 1:
            options["result"] = signature.result
    return options


def generate_run_state_arguments(step: PlanStep) -> list[str]:
    """Return the arguments that describe the edges of `step` to `RunState.should_run`."""
    condition = step.skip_condition
    return format_keyword_arguments(
        deps=list(step.options.deps),
        reads=condition.writers,
        optional=list(condition.optional_reads),
        plain=not step.block.node.is_task,
    )


def generate_function(
    step: PlanStep, plan: ExportPlan, decorators: Sequence[str] = (), unset_defaults: bool = False
) -> str:
    """Return the source of `step`'s function.

    With `unset_defaults`, each parameter whose variable may be unbound at the call gets the default `UNSET`.
    """
    dataflow, block = step.dataflow, step.block
    signature = build_signature(step, plan)
    nodes = list(walk_top_level(block.tree))
    is_async = any(isinstance(node, ASYNC_NODE_TYPES) or getattr(node, "is_async", False) for node in nodes)
    keyword = "async def" if is_async else "def"
    figure_decorator = "captures_item_figures" if step.options.map else "captures_figures"
    runtime_decorators = [
        _generate_globals_decorator(step, signature, unset_defaults),
        f"@{figure_decorator}(FIGURE_DIRECTORY)" if step.creates_figures else "",
    ]
    if step.options.map:
        runtime_decorators.reverse()  # `captures_item_figures` needs the item as an argument.
    parameters = [name for name in signature.parameters if name not in dataflow.shared_globals]
    if unset_defaults:
        optional_names = [name for name in parameters if name in dataflow.possibly_unbound_inputs]
        parameters = [name for name in parameters if name not in optional_names]
        parameters += [f"{name}=UNSET" for name in optional_names]
    header_lines = [
        *decorators,
        *runtime_decorators,
        "@on_event_loop" if is_async else "",
        format_bracketed_list(f"{keyword} {step.function_name}(", parameters, "):"),
    ]
    docstring = format_docstring(block.description, INDENT) if block.description else ""
    body, return_statement = _generate_body(step, signature, plan)
    if return_statement and block.tree.body and isinstance(block.tree.body[-1], DefinitionNode):
        return_statement = f"\n{return_statement}"
    bound_names = list(block.names.writes)
    if signature.result == step.name and dataflow.binds_result:
        bound_names.append(step.name)
    global_statement = _generate_global_statement(step, plan, bound_names, body)
    unbinding_lines = _generate_unbinding_lines(step, signature, plan)
    return _format_definition(
        header_lines, [docstring, global_statement, *unbinding_lines, body, return_statement]
    )


def generate_section_comment(step: PlanStep) -> str:
    """Return the comment that introduces the section which starts with `step`, or an empty string."""
    return format_wrapped_comment(step.starting_heading)


def _generate_globals_decorator(step: PlanStep, signature: StepSignature, unset_defaults: bool) -> str:
    """Return the decorator that manages the variables which are module globals while `step` runs, or ""."""
    dataflow = step.dataflow
    names = [name for name in signature.parameters if name in dataflow.shared_globals]
    if not names:
        return "@uses_globals" if dataflow.shared_globals else ""
    item = names.pop(0) if step.options.map and step.options.map[0] in names else ""
    optional = [name for name in names if unset_defaults and name in dataflow.possibly_unbound_inputs]
    arguments = [format_literal(name) for name in names if name not in optional]
    arguments += format_keyword_arguments(optional=optional, item=item)
    return format_bracketed_list("@reads_globals(", arguments)


def _generate_global_statement(
    step: PlanStep, plan: ExportPlan, bound_names: Sequence[str], body: str
) -> str:
    """Return the `global` statements for the step's function, whose code is `body`.

    They declare each of `bound_names` that `body` itself binds and that other code reads as a module global.
    """
    names = step.block.names
    local_names = collect_names(ast.parse(body), ast.Store)
    local_names.update(names.imports, names.call_time_globals, names.deletes)
    for node in walk_top_level(step.block.tree):
        # Definitions, `except ... as` and match patterns bind a name without an `ast.Name`.
        if name := getattr(node, "name", None) or getattr(node, "rest", None):
            local_names.add(name)
    global_groups = step.dataflow.shared_globals, plan.preamble.bound_names, step.dataflow.module_variables
    global_names = [
        name
        for name in dict.fromkeys(bound_names)
        if name in local_names and any(name in group for group in global_groups)
    ]
    lines = textwrap.wrap(
        ", ".join(global_names), MAX_LINE_CHARACTERS - len(f"{INDENT}global "), break_long_words=False
    )
    return "".join(f"global {line.rstrip(',')}\n" for line in lines)


def _format_definition(header_lines: Sequence[str], statements: Sequence[str]) -> str:
    body = "\n".join(filter(None, statements))
    if not ast.parse(body).body:
        body = f"{body}\npass".lstrip()
    return "\n".join([*filter(None, header_lines), indent_code(body)])


def _generate_unbinding_lines(step: PlanStep, signature: StepSignature, plan: ExportPlan) -> list[str]:
    """Return the statements that make a function's unbound variables behave as they do in a notebook.

    Reading an unbound global gives the builtin of that name, or raises `NameError`. The statements therefore
    delete each parameter whose value is `UNSET`, and import each builtin that a local variable would hide.
    """
    dataflow, names = step.dataflow, step.block.names
    lines = []
    for name in dataflow.inputs:
        if name in dataflow.possibly_unbound_inputs and name not in dataflow.shared_globals:
            statement = f"from builtins import {name}" if name in BUILTIN_NAMES else f"del {name}"
            lines.append(f"if {name} is UNSET:\n{INDENT}{statement}")
    read_before_write = {
        *names.reads,
        *(name for name in dataflow.outputs if name not in dataflow.definite_writes),
    }
    shadowed_builtins = {*names.writes} & read_before_write & BUILTIN_NAMES
    shadowed_builtins -= {
        *signature.parameters,
        *dataflow.shared_globals,
        *(shadowed_builtins & dataflow.module_variables),
    }
    if shadowed_builtins:
        lines.append(f"from builtins import {', '.join(sorted(shadowed_builtins))}")
    return lines


def _ends_in_suppressed_expression(block: CellBlock) -> bool:
    """Return whether `block` ends in an expression other than a call or an `await`.

    An example is `data`, left from a cell that ended in `data;`. Linters report such a statement as useless
    inside a function, so `_generate_body` assigns its value to `_`.
    """
    last_statement = block.tree.body[-1] if block.tree.body else None
    return isinstance(last_statement, ast.Expr) and not isinstance(last_statement.value, ast.Call | ast.Await)


def _find_default_return_variables(step: PlanStep, plan: ExportPlan) -> list[str]:
    """Return the variables that the last assignment in the task `step` binds.

    If the step's function would otherwise return nothing, `_generate_body` makes it return these variables,
    as the presumed purpose of the task. The list is empty if the task declares `outputs=`, or does not bind
    its result to the task's name. The list is also empty if the task seems to exist for a side effect: it
    draws, prints its result, formats a number as in `f"{x:.2f}"`, or ends in an assertion, a library's
    setting or a loop that prints.
    """
    block = step.block
    reports_number = any(getattr(node, "format_spec", None) for node in walk_top_level(block.tree))
    ends_in_effect = any(
        isinstance(node, ast.Assert)
        or is_library_configuration(node, plan.import_paths)
        or (isinstance(node, ast.For) and "print" in collect_names(node))
        for node in block.tree.body[-1:]
    )
    has_other_purpose = step.creates_figures or step.prints_result or reports_number or ends_in_effect
    if has_other_purpose or step.options.outputs is not None or not step.dataflow.binds_result:
        return []
    assignments = [
        node for node in block.tree.body if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    ]
    last_names = [names for node in assignments if (names := analyze_statements(node).writes)][-1:]
    return [
        name
        for name in chain(*last_names)
        if name in block.names.definite_writes and name not in block.names.deletes
        if name not in step.dataflow.module_variables and not name.startswith("_")
    ]


def _mark_unused_variables(
    block: CellBlock, needed_names: set[str], dataflow: BlockDataflow, plan: ExportPlan
) -> CellBlock:
    """Prefix an underscore to each assigned variable that nothing uses, as in `_fig, ax = plt.subplots()`.

    Linters accept an unused global in a notebook, but not an unused local variable in a function.
    """
    if reads_variables_by_name(block.tree):
        return block
    used_names = {*needed_names, *collect_names(block.tree), *block.names.reads, *block.names.deletes}
    for node in ast.walk(block.tree):
        used_names |= collect_names(node.target, ast.Store) if isinstance(node, ast.AugAssign) else set()
    used_names |= extract_identifiers(iter_string_literals(block.tree))
    global_names = {*plan.preamble.bound_names, *dataflow.shared_globals, *dataflow.module_variables}
    edits = []
    for node in walk_top_level(block.tree):
        if isinstance(node, ast.Assign):
            insertions = [
                build_prefix_insertion(element, "_")
                for element in ast.walk(node.targets[0])
                if isinstance(element, ast.Name) and isinstance(element.ctx, ast.Store)
                if not element.id.startswith("_")
                if element.id not in used_names and element.id not in global_names
                if f"_{element.id}" not in plan.used_names
            ]
            edits += build_aligned_insertions(block.code, node, insertions) if insertions else []
    return replace(block, code=apply_edits(block.code, edits)) if edits else block


def _remove_final_show(block: CellBlock) -> CellBlock:
    """Remove a final `save_figures()` from `block`, because its function's decorator saves the figures."""
    match block.tree.body:
        case [*_, ast.Expr(value=ast.Call(func=ast.Name(id="save_figures"), args=[])) as statement]:
            return replace(block, code=apply_edits(block.code, [build_replacement(statement, "")]))
    return block


def _generate_body(step: PlanStep, signature: StepSignature, plan: ExportPlan) -> tuple[str, str]:
    """Return the step's code, and the `return` statement to append to that code.

    The statement is empty if the function returns nothing, or if the code already ends in a `return`.
    """
    dataflow, block, result = step.dataflow, _remove_final_show(step.block), signature.result
    default_returns = [] if signature.returns else _find_default_return_variables(step, plan)
    if _is_result_only_printed(step, plan):
        block = convert_result_to_print(block)
    block = _mark_unused_variables(block, {*signature.returns, *default_returns}, dataflow, plan)
    code = block.code
    expressions = {name: name for name in (*signature.returns, *default_returns)}
    for name in dataflow.possibly_unbound_outputs:
        namespace = "globals()" if name in dataflow.shared_globals else "locals()"
        expressions[name] = f"{namespace}.get({format_literal(name)}, UNSET)"
    if block.has_result_expression and result:
        last_statement = block.tree.body[-1]
        is_printed = step.prints_result and not step.options.map
        if signature.returns == (result,) and result not in dataflow.shared_globals and not is_printed:
            return collapse_blank_lines(prefix_statement(code, last_statement, "return ")), ""
        if isinstance(last_statement, ast.Expr) and isinstance(last_statement.value, ast.Name):
            expressions[result] = last_statement.value.id
            replacement = f"print_result({expressions[result]})" if is_printed else ""
            lines = apply_edits(code, [build_replacement(last_statement, replacement)]).split("\n")
            code = "\n".join(
                [*lines[: last_statement.lineno - 1], *map(str.strip, lines[last_statement.lineno - 1 :])]
            )
        else:
            # A local variable that is named after the task would shadow the task's function.
            if result not in dataflow.shared_globals and not (is_printed and len(signature.returns) > 1):
                expressions[result] = _select_result_variable(code, signature, plan) or result
            code = prefix_statement(code, last_statement, f"{expressions[result]} = ")
            code = code.rstrip() + (f"\nprint_result({expressions[result]})" if is_printed else "")
    elif _ends_in_suppressed_expression(block) and "_" not in (*signature.parameters, *signature.returns):
        code = apply_edits(code, [build_prefix_insertion(block.tree.body[-1], "_ = ")])
    if result and not block.has_result_expression and result not in block.names.writes:
        expressions[result] = "None"
    returned_sources = list(expressions.values())
    local_name = _select_result_variable(code, signature, plan)
    if local_name and TIMED_VARIABLE_NAME not in (*signature.parameters, *plan.global_names):
        code = _rename_variable(code, TIMED_VARIABLE_NAME, local_name)
        returned_sources = [local_name if text == TIMED_VARIABLE_NAME else text for text in returned_sources]
    return collapse_blank_lines(code), _generate_return_statement(returned_sources)


def _select_result_variable(code: str, signature: StepSignature, plan: ExportPlan) -> str:
    """Return the first of `RESULT_VARIABLE_NAMES` that is not in `code`, a parameter or a global, or ""."""
    local_names = {*IDENTIFIER_PATTERN.findall(code), *signature.parameters}
    candidates = (name for name in RESULT_VARIABLE_NAMES if name not in plan.global_names)
    return next((name for name in candidates if name not in local_names), "")


def _rename_variable(code: str, name: str, new_name: str) -> str:
    nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name) and node.id == name)
    return apply_edits(code, [build_replacement(node, new_name) for node in nodes])


def _generate_return_statement(expressions: list[str]) -> str:
    if expressions in ([], ["None"]):
        return ""
    line = f"return {', '.join(expressions)}"
    if len(expressions) == 1 or len(INDENT + line) <= MAX_LINE_CHARACTERS:
        return line
    return format_bracketed_list("return (", expressions, depth=1)
