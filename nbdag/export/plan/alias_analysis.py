"""Alias analysis: which steps may mutate an object that another step reads, under any name."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_attribute_path, get_callee_name
from nbdag.export.cells.block import analyze_statements, collect_names
from nbdag.export.cells.kernel_rewrites import walk_top_level
from nbdag.export.plan.plan import ExportPlan, PlanStep


class AliasAnalysis:
    """Partitions the variables into alias sets, whose members may refer to the same object."""

    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan
        # `merged_into` is a union-find forest, whose roots represent the alias sets.
        self.merged_into: dict[str, str] = {}
        self.stateful_variables: set[str] = set()
        aliased_by_step: dict[str, set[str]] = defaultdict(set)
        for step in plan.steps:
            for names in (names for names in self._iter_alias_groups(step) if len(names) > 1):
                root, *other_roots = self._find_roots(names)
                self.merged_into |= dict.fromkeys(other_roots, root)
                aliased_by_step[step.name] |= names
        # The remaining attributes identify each alias set by its root, which is the one variable name that
        # `_find_roots` returns for every member of the set.
        self.stateful_roots = self._find_roots(self.stateful_variables)
        self.aliased_by_step = {
            step.name: self._find_roots(aliased_by_step[step.name]) for step in plan.steps
        }
        self.mutations_by_step = {step.name: self._find_mutated_roots(step) for step in plan.steps}
        self.reads_by_step = {
            step.name: self._find_roots([*step.dataflow.inputs, *step.dataflow.header_reads])
            for step in plan.steps
        }
        self.last_mutation_indexes = {
            root: index for index, step in enumerate(plan.steps) for root in self.mutations_by_step[step.name]
        }

    def _find_roots(self, names: Iterable[str]) -> set[str]:
        """Return the representative of each alias set that holds one of `names`."""
        roots = set()
        for name in names:
            path = [name]
            while path[-1] in self.merged_into:
                path.append(self.merged_into[path[-1]])
            self.merged_into |= dict.fromkeys(path[:-1], path[-1])
            roots.add(path[-1])
        return roots

    def _find_mutated_roots(self, step: PlanStep) -> set[str]:
        statements = step.block.tree.body
        find_mutated_variables = self.plan.user_definitions.find_mutated_variables
        mutated_names = find_mutated_variables(statements[-1:])
        # The analysis treats a final expression as a cell's displayed result, and not as a possible mutation.
        # The appended `ast.Pass()` keeps `statement` from being final.
        for statement in statements[:-1]:
            mutated_names |= find_mutated_variables([statement, ast.Pass()])
        forwarded_names = {*step.dataflow.inputs} & {*step.dataflow.outputs} - {*step.block.names.writes}
        mutated_roots = self._find_roots(mutated_names | forwarded_names)
        return {
            root
            for root in self._find_roots(step.dataflow.inputs)
            if root in mutated_roots or root in self.stateful_roots
        }

    def _iter_alias_groups(self, step: PlanStep) -> Iterator[set[str]]:
        for node in walk_top_level(step.block.tree):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    yield {node.name} | _find_captured_variables(node, step)
                    continue
                case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                    def_use = analyze_statements(node)
                    targets = {*def_use.writes, *def_use.mutated_names}
                case ast.For(target=target, iter=value):
                    targets = collect_names(target, ast.Store)
                case ast.Expr(value=value) if node is step.block.tree.body[-1] and step.dataflow.binds_result:
                    targets = {step.name, *analyze_statements(node).mutated_names}
                case ast.Expr(value=value):
                    targets = {*analyze_statements(node).mutated_names}
                case _:
                    continue
            callee_names = get_attribute_path(value)[-1:] if isinstance(value, ast.Call) else ()
            if any(
                name_patterns.STATEFUL_FACTORY.matches(name) or self._is_class(name) for name in callee_names
            ):
                self.stateful_variables |= {name for name in targets if name not in self.plan.import_paths}
            names = {*self._iter_referenced_variables(value, step), *targets} - self.plan.preamble.bound_names
            yield {name for name in names if name not in self.plan.import_paths}

    def _is_class(self, name: str) -> bool:
        return any(
            isinstance(node, ast.ClassDef) for node in self.plan.user_definitions.definitions.get(name, ())
        )

    def _iter_referenced_variables(self, value: ast.AST, step: PlanStep) -> Iterator[str]:
        """Yield the variables whose objects may be part of the result of the expression `value`."""
        children: list[ast.AST] = []
        match value:
            case ast.Name(id=name):
                yield name
            case ast.Attribute(value=owner) | ast.Subscript(value=owner):
                children = [owner]
            case ast.Call(func=function):
                callee_name = get_callee_name(value)
                if (
                    name_patterns.ARGUMENT_RETAINING_CALL.matches(callee_name)
                    or callee_name in self.plan.user_definitions.definitions
                ):
                    children += [*value.args, *value.keywords]
                if name_patterns.VIEW_METHOD.matches(callee_name) or self._is_class(callee_name):
                    children.append(function)
            case ast.Lambda() | ast.GeneratorExp():
                yield from _find_captured_variables(value, step)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.JoinedStr():
                pass
            case _:
                children = list(ast.iter_child_nodes(value))
        for child in children:
            yield from self._iter_referenced_variables(child, step)


def _find_captured_variables(definition: ast.AST, step: PlanStep) -> set[str]:
    return (
        collect_names(definition)
        & {*step.dataflow.inputs, *step.block.names.writes} - step.dataflow.shared_globals
    )
