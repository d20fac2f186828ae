"""Syntax from after Python 3.14, built by hand because this parser rejects it."""

import ast

import pytest

from nbdag.analysis.def_use import analyze_def_use_with_fallback
from nbdag.analysis.source_facts import collect_source_facts
from nbdag.analysis.supported_syntax import SUPPORTED_NODE_TYPES


def parse_with_unpacking(source):
    """Parse `source`, then turn each comprehension into its unpacking form (PEP 798)."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.DictComp):
            node.value = None
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.GeneratorExp):
            node.elt = ast.Starred(node.elt)
    return tree


@pytest.mark.parametrize("template", ["{{{}: 0 {}}}", "[{} {}]", "{{{} {}}}", "({} {})"])
def test_unpacking_comprehension_is_analysed(template):
    comprehension = template.format("convert(row)", "for row in rows")
    tree = parse_with_unpacking(f"def flatten(): return {comprehension}\nflat = {comprehension}")
    def_use = analyze_def_use_with_fallback(tree)
    assert set(def_use.reads) == def_use.call_time_globals["flatten"] == {"convert", "rows"}
    assert (def_use.analysis_error, collect_source_facts(tree).analysis_error) == ("", "")


def test_unknown_node_type_may_read_and_write_any_name():
    class Pipeline(ast.expr):
        _fields = ("value",)

    tree = ast.parse("total = rows")
    tree.body[0].value = Pipeline(tree.body[0].value)
    def_use = analyze_def_use_with_fallback(tree)
    assert def_use.has_star_import
    assert def_use.writes == ("total",)
    assert def_use.definite_writes == {}
    assert "rows" in def_use.reads
    assert (
        def_use.analysis_error == collect_source_facts(tree).analysis_error == "unsupported syntax `Pipeline`"
    )


def test_every_node_type_of_this_python_is_supported():
    node_types = [
        node_type
        for node_type in vars(ast).values()
        if isinstance(node_type, type) and issubclass(node_type, ast.AST)
    ]
    abstract_types = {node_type.__base__ for node_type in node_types}
    deprecated_names = {"AugLoad", "AugStore", "ExtSlice", "Index", "Param", "Suite"}
    names = {node_type.__name__ for node_type in node_types if node_type not in abstract_types}
    assert names - deprecated_names - {"FunctionType"} == SUPPORTED_NODE_TYPES
