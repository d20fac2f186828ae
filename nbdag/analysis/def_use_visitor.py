"""A visitor that records a cell's reads and writes in the order in which Python evaluates them."""

import ast
from collections.abc import Iterable
from copy import replace
from typing import Any

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.analysis.def_use_state import DefUseState
from nbdag.analysis.function_summaries import get_call_arguments, summarize_function
from nbdag.analysis.magic_calls import parse_magic_call
from nbdag.analysis.mutation_heuristics import infer_call_mutations, sets_library_state

# Code that has only these node types, and reads only variables that hold numbers and strings, has no side
# effect and depends on nothing but those variables.
ARITHMETIC_NODE_TYPES = frozenset(
    {
        *(ast.Assign, ast.Expr, ast.If, ast.Pass, ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp),
        *(ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Subscript),
    }
)
LEAF_NODE_TYPES = ast.expr_context, ast.operator, ast.cmpop, ast.unaryop


class DefUseVisitor(DefUseState):
    """Dispatches each node to `on_<node type>`, or else visits its children in field order."""

    def __init__(self, last_statement: ast.stmt | None) -> None:
        super().__init__()
        self.last_statement = last_statement
        self.is_arithmetic = True

    def visit(self, node: ast.AST | None) -> None:
        if node is None:
            return
        node_type = type(node)
        if node_type not in ARITHMETIC_NODE_TYPES:
            self.is_arithmetic = False
        if method := getattr(self, f"on_{node_type.__name__}", None):
            method(node)
        else:
            self.visit_nodes(ast.iter_child_nodes(node))

    def visit_nodes(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if not isinstance(node, LEAF_NODE_TYPES):
                self.visit(node)

    def visit_conditionally(self, *nodes: ast.AST | None) -> set[str]:
        return self.analyze_conditionally(lambda: self.visit_nodes(nodes))

    def on_Constant(self, node: ast.Constant) -> None:
        pass

    def on_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self.record_binding(node.id)
            return
        self.record_reads(node.id)
        if isinstance(node.ctx, ast.Del):
            self.record_deletion(node.id)

    def on_BinOp(self, node: ast.expr) -> None:
        # A long sum is a deep tree, so its left side is visited in a loop instead of recursively.
        operands = []
        while isinstance(node, ast.BinOp):
            operands.append(node.right)
            node = node.left
        for operand in (node, *reversed(operands)):
            self.visit(operand)

    def on_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.visit_nodes(ast.iter_child_nodes(node))
        if not isinstance(node.ctx, ast.Load):
            self.record_mutations(*get_attribute_path(node)[:1])
            self.configured_names.update(get_attribute_path(node)[:1])

    on_Subscript = on_Attribute

    def on_Assign(self, node: ast.Assign) -> None:
        self.visit_nodes([node.value, *node.targets])

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit_nodes([node.value, node.target if node.value else None, node.annotation])

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        self.record_reads(*get_attribute_path(node.target)[:1])
        self.record_mutations(*get_attribute_path(node.target)[:1])
        self.visit_nodes([node.value, node.target])

    def on_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit_nodes([node.value, node.target])

    def on_Dict(self, node: ast.Dict) -> None:
        self.visit_nodes(child for pair in zip(node.keys, node.values, strict=True) for child in pair)

    def on_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)
        if isinstance(call := node.value, ast.Call):
            # A discarded result suggests that a call mutates its receiver or its arguments. The value of a
            # cell's last expression is displayed, so a method call there does not count as discarded. A call
            # such as `update(rows)`, whose callee is a bare name, counts as discarded even there.
            is_result_discarded = node is not self.last_statement or len(get_attribute_path(call)) == 1
            mutated_names = infer_call_mutations(call, is_result_discarded=is_result_discarded)
            if node is self.last_statement and isinstance(call.func, ast.Name):
                self.call_arguments[-1] = replace(
                    self.call_arguments[-1],
                    presumed_mutated_names=frozenset(mutated_names) - self.mutated_names,
                )
            self.record_mutations(*mutated_names)
            if sets_library_state(call):
                self.configured_names.add(get_attribute_path(call)[0])

    def on_Call(self, node: ast.Call) -> None:
        self.visit_nodes([node.func, *node.args, *node.keywords])
        self.record_mutations(*infer_call_mutations(node, is_result_discarded=False))
        if isinstance(node.func, ast.Name):
            self.call_arguments.append(get_call_arguments(node.func.id, node))
        if not (magic := parse_magic_call(node)):
            return
        if not (wrapped_code := magic.parse_wrapped_code()):
            self.record_reads(*magic.find_referenced_names())
        elif magic.name == "timeit":  # `%timeit` runs its code in a function, which binds no global.
            writes_before = dict(self.writes)
            self.visit_conditionally(*wrapped_code.body)
            self.writes = writes_before
        else:
            self.visit_nodes(wrapped_code.body)

    def on_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        self.visit_conditionally(*node.values[1:])

    def on_Compare(self, node: ast.Compare) -> None:
        self.visit_nodes([node.left, node.comparators[0]])
        self.visit_conditionally(*node.comparators[1:])

    def on_Assert(self, node: ast.Assert) -> None:
        self.visit(node.test)
        self.visit_conditionally(node.msg)

    def visit_branches(self, *branches: list[Any]) -> None:
        """Visit `branches`, of which exactly one runs."""
        bound_before = self.definitely_bound
        bound_by_branch = []
        for branch in branches:
            self.definitely_bound = set(bound_before)
            self.visit_nodes(branch)
            bound_by_branch.append(self.definitely_bound)
        self.definitely_bound = set.intersection(*bound_by_branch)

    def on_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        self.visit_branches([node.body], [node.orelse])

    def on_If(self, node: ast.If) -> None:
        self.visit(node.test)
        self.visit_branches(node.body, node.orelse)

    def on_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self.visit_conditionally(node.target, *node.body)
        self.visit_conditionally(*node.orelse)

    on_AsyncFor = on_For

    def on_While(self, node: ast.While) -> None:
        self.visit(node.test)
        self.visit_conditionally(*node.body)
        self.visit_conditionally(*node.orelse)

    def on_With(self, node: ast.With | ast.AsyncWith) -> None:
        self.visit_nodes(node.items)
        if any(
            get_attribute_path(item.context_expr)[-1:] in (("suppress",), ("raises",)) for item in node.items
        ):
            self.visit_conditionally(*node.body)
        else:
            self.visit_nodes(node.body)

    on_AsyncWith = on_With

    def on_Try(self, node: ast.Try | ast.TryStar) -> None:
        bound_by_path = [
            self.visit_conditionally(*node.body, *node.orelse),
            *(self.visit_conditionally(handler) for handler in node.handlers),
        ]
        self.visit_nodes(node.finalbody)
        self.definitely_bound |= set.intersection(*bound_by_path) - self.deletes

    on_TryStar = on_Try

    def on_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self.visit(node.type)
        if node.name:
            self.record_binding(node.name)
        self.visit_nodes(node.body)
        if node.name:  # Python deletes the exception's name when the handler ends.
            self.record_deletion(node.name)

    def on_Match(self, node: ast.Match) -> None:
        self.visit(node.subject)
        for case in node.cases:
            self.visit_conditionally(case.pattern, case.guard, *case.body)

    def on_MatchAs(self, node: ast.MatchAs | ast.MatchStar | ast.MatchMapping) -> None:
        self.visit_nodes(ast.iter_child_nodes(node))
        if name := node.rest if isinstance(node, ast.MatchMapping) else node.name:
            self.record_binding(name)

    on_MatchStar = on_MatchMapping = on_MatchAs

    def on_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self.has_star_import = True
                continue
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.ImportFrom):
                self.imports[name] = f"{node.module}.{alias.name}"
            else:
                self.imports[name] = alias.name if alias.asname else name
            self.record_binding(name)

    on_ImportFrom = on_Import

    def on_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        self.visit(node.generators[0].iter)
        outer_local_names = self.local_names
        targets = [child for generator in node.generators for child in ast.walk(generator.target)]
        self.local_names |= {
            target.id
            for target in targets
            if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store)
        }
        clauses = [child for generator in node.generators for child in (generator.iter, *generator.ifs)]
        clauses += [child for child in targets if isinstance(child, ast.Attribute | ast.Subscript)]
        elements = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self.visit_conditionally(*clauses[1:], *elements)
        self.local_names = outer_local_names

    on_SetComp = on_DictComp = on_GeneratorExp = on_ListComp

    def on_Lambda(self, node: ast.Lambda) -> None:
        self.visit(node.args)
        # The import is deferred to reduce start-up time.
        from nbdag.analysis.global_usage import analyze_global_usage

        self.record_reads(*sorted(analyze_global_usage(node).call_time_names))

    def on_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        # The import is deferred to reduce start-up time.
        from nbdag.analysis.global_usage import analyze_global_usage

        usage = analyze_global_usage(node)
        signature_nodes = (
            [*node.bases, *node.keywords] if isinstance(node, ast.ClassDef) else [node.args, node.returns]
        )
        outer_local_names = self.local_names
        self.local_names |= _get_parameter_names(node.type_params)
        self.visit_nodes([*node.decorator_list, *node.type_params, *signature_nodes])
        self.local_names = outer_local_names
        self.record_reads(*sorted(usage.definition_time_names))
        # A decorator may call the function, and a class body may call its own methods. In both cases, the
        # globals that those functions use are read and written as soon as the definition executes.
        if node.decorator_list or usage.has_definition_time_effects:
            self.record_global_writes(usage)
            self.record_reads(*sorted(usage.call_time_names))
        self.definitions.setdefault(node.name, []).append(usage)
        if not isinstance(node, ast.ClassDef):
            body_visitor = DefUseVisitor(None)
            body_visitor.visit_nodes(node.body)
            self.function_summaries[node.name] = summarize_function(node, body_visitor.mutated_free_names)
        self.record_binding(node.name)

    on_AsyncFunctionDef = on_ClassDef = on_FunctionDef

    def on_TypeAlias(self, node: ast.TypeAlias) -> None:
        outer_local_names = self.local_names
        self.local_names |= _get_parameter_names(node.type_params)
        self.visit_nodes([*node.type_params, node.value])
        self.local_names = outer_local_names
        self.visit(node.name)


def _get_parameter_names(type_parameters: Iterable[Any]) -> set[str]:
    return {parameter.name for parameter in type_parameters}
