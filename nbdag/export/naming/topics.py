"""Classifies code by the kind of data or syntax in use, for notebooks that have no headings."""

import ast
from collections import Counter
from collections.abc import Sequence

from nbdag.analysis.attribute_paths import get_callee_name
from nbdag.export.cells.block import BUILTIN_NAMES, analyze_statements
from nbdag.export.cells.kernel_rewrites import unwrap_printed_value
from nbdag.integrations import _export_names as library_names

# The first entry that a statement matches gives the statement's topic.
TOPICS_BY_NODE_TYPE: dict[type[ast.AST], str] = {
    ast.ClassDef: "classes",
    ast.Try: "exceptions",
    ast.Yield: "generators",
    ast.GeneratorExp: "generators",
    ast.FunctionDef: "functions",
    ast.Lambda: "functions",
    ast.comprehension: "comprehensions",
}
TOPICS_BY_OPERAND_TYPE: dict[type, str] = {
    ast.Set: "sets",
    ast.Dict: "dicts",
    ast.For: "control_flow",
    ast.While: "control_flow",
    ast.If: "control_flow",
    ast.List: "lists",
    ast.Tuple: "tuples",
    ast.JoinedStr: "strings",
    str: "strings",
    ast.operator: "operators",
    int: "type_conversions",
}


def list_topics(statements: Sequence[ast.stmt]) -> list[str]:
    """Return the one or two main topics of `statements`, such as "tuples" or "pivot_tables", or none."""
    topics_by_variable: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for statement in statements:
        names = analyze_statements(statement)
        # Each variable has the topic of the statement that bound it. `statement` may inherit the topic of the
        # most recently bound variable that it reads: after `x = [1]`, `x.sort()` has the topic "lists".
        inherited_topics = [topic for name, topic in topics_by_variable.items() if name in names.reads]
        topic = _find_topic(statement, inherited_topics[-1:])
        for name in names.writes:
            topics_by_variable.pop(name, None)
            topics_by_variable[name] = topic
        counts[topic] += 1
    del counts[""]
    if operations := [topic for topic in library_names.TABLE_OPERATION_CALLS if topic in counts]:
        return operations[:1]
    main_counts = counts.most_common(2)
    topics = [topic for topic, count in main_counts if 2 * count >= main_counts[0][1]]
    # A syntax topic such as "comprehensions" excludes a data topic such as "lists", because the lists are
    # then probably just the input with which the code demonstrates the syntax.
    return [topic for topic in topics if topic in TOPICS_BY_NODE_TYPE.values()] or topics


def _find_topic(statement: ast.stmt, inherited_topics: Sequence[str]) -> str:
    nodes = list(ast.walk(statement))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    callee_names, node_types = {*map(get_callee_name, calls)}, {*map(type, nodes)}
    function_names = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    topics = (
        *(
            topic
            for topic, pattern in library_names.TOPIC_CALLS.items()
            if any(map(pattern.matches, callee_names))
        ),
        *(topic for node_type, topic in TOPICS_BY_NODE_TYPE.items() if node_type in node_types),
        *inherited_topics,
        "functions" if function_names - BUILTIN_NAMES - {"print_result"} else "",
        TOPICS_BY_OPERAND_TYPE.get(_get_operand_type(statement), ""),
    )
    return next(filter(None, topics), "")


def _get_operand_type(node: ast.AST) -> type:
    """Return the type of the leftmost operand in the statement `node`: `ast.List` for `x = [1] + y`."""
    match node:
        case ast.Expr() | ast.Assign():
            return _get_operand_type(unwrap_printed_value(node.value))
        case (
            ast.BinOp(left=operand)
            | ast.Compare(left=operand)
            | ast.BoolOp(values=[operand, *_])
            | ast.UnaryOp(operand=operand)
        ):
            operand_type = _get_operand_type(operand)
            return operand_type if operand_type in TOPICS_BY_OPERAND_TYPE else ast.operator
        case ast.Call(func=ast.Name(id="set" | "dict" | "list" | "tuple" as name)):
            return {"set": ast.Set, "dict": ast.Dict, "list": ast.List, "tuple": ast.Tuple}[name]
        case ast.Call(func=ast.Name(id="int" | "float" | "bool")):
            return int
        case ast.Constant(value=str()):
            return str
    return type(node)
