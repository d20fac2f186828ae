"""Decides which cells every Airflow task repeats, and rejects settings that would not reach later tasks."""

import ast
import sys
from collections.abc import Collection, Iterator

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.export.cells.block import AIRFLOW_SETUP_TAG, CellBlock, collect_names
from nbdag.export.cells.setup_statements import is_repeatable
from nbdag.export.plan.plan import ExportPlan, PlanStep
from nbdag.integrations import _export_names as library_names


def is_setup_block(block: CellBlock, plan: ExportPlan) -> bool:
    """Return whether `block` is a plain cell that gives the same result in every process that runs it."""
    return not block.node.is_task and (
        block.is_airflow_setup
        or all(
            _is_setting(statement, plan) or is_repeatable(statement, plan.import_paths)
            for statement in block.tree.body
        )
    )


def list_unknown_packages(plan: ExportPlan) -> list[str]:
    """Return the third-party packages that the notebook imports and that may hold settings of their own.

    Well-known packages such as pandas, which `SELF_CONTAINED_MODULE` lists, are omitted.
    """
    packages = {
        path.partition(".")[0] for name, path in plan.import_paths.items() if not plan.is_local_import(name)
    }
    return sorted(
        package
        for package in packages - {*sys.stdlib_module_names, "nbdag", "dotenv"}
        if not library_names.SELF_CONTAINED_MODULE.matches(package)
    )


def check_settings_transferable(plan: ExportPlan, task_names: Collection[str]) -> None:
    """Raise `NbdagError` if a step in `task_names` may change a library setting that later steps need.

    Those steps become Airflow tasks. Each has its own process, so the later steps would lack the setting.
    """
    unknown_packages = set(list_unknown_packages(plan))
    packages_by_name = {
        name: {path.partition(".")[0]} & unknown_packages for name, path in plan.import_paths.items()
    }
    used_packages = []  # Element `i` holds the unknown packages whose code or values step `i` uses.
    for step in plan.steps:
        trees = plan.user_definitions.find_reachable_definitions(step.block.tree)
        names = {*step.dataflow.inputs}.union(*map(collect_names, trees))
        used_packages.append(set[str]().union(*(packages_by_name.get(name, ()) for name in names)))
        packages_by_name |= dict.fromkeys(step.dataflow.outputs, used_packages[-1])
    last_use_indexes = {
        package: index for index, packages in enumerate(used_packages) for package in packages
    }
    for index, step in enumerate(plan.steps[:-1]):
        if step.name in task_names:
            # A `parallel` or mapped task may run in a worker process in the notebook too, so later steps
            # cannot rely on its settings. Its calls are therefore not checked against `later_packages`.
            later_packages = (
                []
                if step.options.parallel or step.options.map
                else [package for package in used_packages[index] if last_use_indexes[package] > index]
            )
            _reject_settings_in_step(step, plan, later_packages)


def _reject_settings_in_step(step: PlanStep, plan: ExportPlan, later_packages: Collection[str]) -> None:
    """Reject each setting in `step`, and each call that may configure one of `later_packages`."""
    block = step.block
    used_results = block.tree.body[-1:] if block.has_result_expression and not step.prints_result else []
    for statement, node in _iter_reachable_statements(block, plan):
        if _is_setting(node, plan):
            problem = f"`{_find_library_member(node, plan)}` would apply only to this task"
        elif node in used_results:
            continue
        elif (name := _find_possible_setter(node, block, plan)).partition(".")[0] in later_packages:
            problem = f"`{name}` may change a setting for this task only"
        else:
            continue
        raise block.build_export_error(
            f"{problem}, because each Airflow task has its own process. Move it to a plain cell with the tag "
            f"`{AIRFLOW_SETUP_TAG}`, which each later task runs first. If it is a call that changes no "
            "setting, assign its result to `_`.",
            statement,
        )


def _find_possible_setter(statement: ast.stmt, block: CellBlock, plan: ExportPlan) -> str:
    """Return the dotted name of the library function that `statement` may call to change a setting, or "".

    A call whose result is discarded, such as `mlflow.autolog()`, counts unless it writes a file. A call whose
    result is assigned to a variable other than `_` counts in two cases: the function is named like a setter,
    or it is named like a getter and `block` mutates its result, as in
    `config = get_config(); config.debug = True`.
    """
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Call() as call))):
            name = _find_library_member(ast.Expr(call), plan)
            return name if name_patterns.STATE_GETTER.matches(get_callee_name(call)) else ""
        case ast.Expr(value=ast.Call() as call):
            writes_file = name_patterns.FILE_WRITE.matches(get_callee_name(call))
            return "" if writes_file else _find_library_member(statement, plan)
        case ast.Assign(targets=[ast.Name(id=variable)], value=ast.Call() as call) if variable != "_":
            function_name = get_callee_name(call)
            is_setter = function_name.islower() and _is_setting(ast.Expr(call), plan)
            is_mutated_state = name_patterns.STATE_GETTER.matches(function_name) and any(
                isinstance(node, ast.Attribute | ast.Subscript)
                and isinstance(node.ctx, ast.Store)
                and get_attribute_path(node)[:1] == (variable,)
                for node in ast.walk(block.tree)
            )
            return _find_library_member(ast.Expr(call), plan) if is_setter or is_mutated_state else ""
    return ""


def _iter_reachable_statements(block: CellBlock, plan: ExportPlan) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """Yield each statement of `block`, paired with each statement in it or in a function that it names."""
    for statement in block.tree.body:
        for tree in plan.user_definitions.find_reachable_definitions(statement):
            yield from ((statement, node) for node in ast.walk(tree) if isinstance(node, ast.stmt))


def _is_setting(statement: ast.stmt, plan: ExportPlan) -> bool:
    """Return whether `statement` assigns a library's member, or calls one that is named like a setter."""
    dotted_name = _find_library_member(statement, plan)
    is_call = isinstance(statement, ast.Expr)
    return bool(dotted_name) and (
        not is_call or name_patterns.VALUE_RETURNING_SETTER.matches(dotted_name.rpartition(".")[2])
    )


def _find_library_member(statement: ast.stmt, plan: ExportPlan) -> str:
    """Return the dotted name of the library's member that `statement` assigns, or calls for its effect.

    The result is empty if there is none, or if `airflow/state_transfer` passes the change to later tasks.
    """
    target: ast.expr
    match statement:
        case ast.Expr(value=ast.Call(func=target)) if "(" not in ast.unparse(target):
            transferred_names = library_names.TRANSFERRED_SETTER
        case (
            ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target])
            | ast.AugAssign(target=ast.Attribute() | ast.Subscript() as target)
        ):
            transferred_names = library_names.TRANSFERRED_OPTION
        case _:
            return ""
    path = get_attribute_path(target)
    if not path or path[0] not in plan.import_paths or plan.is_local_import(path[0]):
        return ""
    dotted_name = ".".join([plan.import_paths[path[0]], *path[1:]])
    return "" if transferred_names.matches(dotted_name) else dotted_name
