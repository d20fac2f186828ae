"""Infers which state, other than variables, each step may read or change.

A library is "opaque" unless `library_names.SELF_CONTAINED_MODULE` lists it, and so is a value that came from
an opaque library. The effects of either cannot be inferred, so a step that uses one counts as reading and
writing every file and database.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.export.cells.bash_and_script_bodies import parse_script
from nbdag.export.cells.block import analyze_statements, collect_names
from nbdag.export.imports import extract_imports
from nbdag.export.plan.file_access import ANY_FILE, infer_file_accesses
from nbdag.export.plan.plan import ExportPlan, PlanStep
from nbdag.integrations import _export_names as library_names

PROCESS_SETTER_NAMES = ("set_folder", "set_variable", "setLevel", "addHandler", "removeHandler", "addFilter")
SCALAR_BUILTINS = ("bool", "float", "int", "len", "str")


@dataclass(frozen=True, slots=True)
class SideEffects:
    files_read: set[str]  # Both sets hold base names or `ANY_FILE`, which also stands for any database.
    files_written: set[str]
    sets_process_state: bool


def infer_side_effects(plan: ExportPlan) -> Iterator[SideEffects]:
    """Yield the effects of each step of `plan`.

    Once any code has seeded a global random generator, every step that makes a call counts as setting process
    state, because the call may draw from that generator.
    """
    is_seeded = _has_seed_call(_list_calls(plan.preamble.parse_statements()))
    tracker = _OpaqueValueTracker(plan)
    for step in plan.steps:
        trees = plan.user_definitions.find_reachable_definitions(step.block.tree)
        script_trees = (
            [parse_script(plan.notebook_path.parent, step.options.script)] if step.options.script else []
        )
        calls = _list_calls([*trees, *script_trees])
        reads, writes = infer_file_accesses(calls)
        if step.options.files:
            reads.add(ANY_FILE)
        # With `parallel`, the user states that the task may run at the same time as others, so an opaque
        # library in such a task is not assumed to write every file.
        is_opaque = tracker.add_step(step, script_trees) and not step.options.parallel
        if is_opaque:
            writes.add(ANY_FILE)
        is_seeded = is_seeded or _has_seed_call(calls)
        imported_names = {name for tree in trees for name in collect_names(tree) if name in plan.import_paths}
        sets_process_state = (
            any(get_callee_name(call) in PROCESS_SETTER_NAMES for call in calls)
            or any(
                analyze_statements(*getattr(tree, "body", ())).configured_names & imported_names
                for tree in trees
            )
            or (is_opaque and any(map(plan.is_local_import, imported_names)))
        )
        yield SideEffects(reads, writes, sets_process_state or (is_seeded and bool(calls)))


class _OpaqueValueTracker:
    """Tracks, in notebook order, the variables that may hold an object of a library with unknown effects."""

    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan
        self.opaque_variables: set[str] = set()

    def add_step(self, step: PlanStep, script_trees: Sequence[ast.Module]) -> bool:
        """Record the variables that `step` binds, and return whether it uses an opaque library or value."""
        script_imports = {
            imported.bound_name: imported.module
            for tree in script_trees
            for node in ast.walk(tree)
            if isinstance(node, ast.stmt)
            for imported in extract_imports(node)
        }
        is_step_opaque = is_script_opaque = any(
            self._is_opaque(tree, script_imports) for tree in script_trees
        )
        for statement in step.block.tree.body:
            trees = self.plan.user_definitions.find_reachable_definitions(statement)
            is_opaque = is_script_opaque or any(
                self._is_opaque(tree, self.plan.import_paths) for tree in trees
            )
            is_step_opaque |= is_opaque
            names = analyze_statements(statement)
            if is_opaque and not self._assigns_plain_data(statement):
                self.opaque_variables.update(
                    names.writes, names.mutated_names - self.plan.import_paths.keys()
                )
            else:
                self.opaque_variables.difference_update(
                    () if step.skip_condition.is_skippable else names.definite_writes
                )
        if is_step_opaque and step.block.has_result_expression and step.dataflow.binds_result:
            self.opaque_variables.update(
                () if self._assigns_plain_data(step.block.tree.body[-1]) else [step.name]
            )
        return is_step_opaque

    def _is_opaque(self, tree: ast.AST, import_paths: Mapping[str, str]) -> bool:
        members = {id(node.value): node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
                continue
            if node.id not in import_paths:
                if node.id in self.opaque_variables:
                    return True
            elif not _is_self_contained(f"{import_paths[node.id]}.{members.get(id(node), '')}"):
                return True
        return False

    def _assigns_plain_data(self, statement: ast.stmt) -> bool:
        """Return whether the value of `statement` is plain data, even if an opaque value is an argument.

        Examples are `pd.read_sql(query, connection)` and `len(cursor)`, whose results do not hold their
        arguments.
        """
        call = getattr(statement, "value", None)
        if not isinstance(call, ast.Call) or not (path := get_attribute_path(call)):
            return False
        import_path = self.plan.import_paths.get(path[0], "")
        return path[0] in SCALAR_BUILTINS or library_names.DATA_READER.matches(
            ".".join([import_path, *path[1:]])
        )


def _is_self_contained(dotted_name: str) -> bool:
    package, member, *_ = dotted_name.split(".")
    return any(map(library_names.SELF_CONTAINED_MODULE.matches, (package, f"{package}.{member}")))


def _list_calls(trees: Sequence[ast.AST]) -> list[ast.Call]:
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _has_seed_call(calls: Sequence[ast.Call]) -> bool:
    return any(name_patterns.SEED.matches(get_callee_name(call)) for call in calls)
