"""Def-use analysis: the global names that a cell reads and writes, in evaluation order."""

import ast

from nbdag.analysis.def_use_visitor import DefUseVisitor
from nbdag.analysis.supported_syntax import describe_analysis_error, find_unsupported_syntax
from nbdag.analysis.syntax_nodes import list_nodes
from nbdag.core.def_use import DefUse
from nbdag.core.diagnostics import get_logger


def analyze_def_use_with_fallback(tree: ast.Module) -> DefUse:
    """Return `analyze_def_use(tree)`, or a conservative result if `tree` cannot be analysed."""
    try:
        def_use = analyze_def_use(tree)
    except Exception as error:  # A cell that compiles must run, whatever its analysis raises.
        get_logger(__name__).debug("def-use analysis failed", exc_info=True)
        analysis_error = find_unsupported_syntax(ast.walk(tree)) or describe_analysis_error(error)
    else:
        # `is_arithmetic` is true if the cell has only simple nodes, such as assignments, operators and
        # literals. All of those are supported, so the search for unsupported syntax is skipped.
        if def_use.is_arithmetic or not (analysis_error := find_unsupported_syntax(list_nodes(tree))):
            return def_use
    variables = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    reads = dict.fromkeys((node.id for node in variables), 0)
    writes = tuple(dict.fromkeys(node.id for node in variables if not isinstance(node.ctx, ast.Load)))
    return DefUse(
        reads, writes, mutated_names=frozenset(reads), has_star_import=True, analysis_error=analysis_error
    )


def analyze_def_use(tree: ast.Module) -> DefUse:
    """Analyse the `tree` of a cell whose magics IPython has transformed into calls."""
    visitor = DefUseVisitor(tree.body[-1] if tree.body else None)
    visitor.visit_nodes(tree.body)
    return DefUse(
        reads=visitor.reads,
        writes=tuple(visitor.writes),
        definite_writes={
            name: visitor.binding_steps[name] for name in visitor.writes if name in visitor.definitely_bound
        },
        deletes=frozenset(visitor.deletes),
        # IPython transforms every magic into a method call on `get_ipython()`, which would otherwise count as
        # a mutation of `get_ipython`.
        mutated_names=frozenset(visitor.mutated_names & visitor.reads.keys()) - {"get_ipython"},
        configured_names=frozenset(visitor.configured_names),
        call_time_globals={
            name: frozenset().union(*(usage.call_time_names for usage in usages))
            for name, usages in visitor.definitions.items()
        },
        imports=visitor.imports,
        has_star_import=visitor.has_star_import,
        is_arithmetic=visitor.is_arithmetic,
        function_summaries=visitor.function_summaries,
        call_arguments=visitor.call_arguments,
    )
