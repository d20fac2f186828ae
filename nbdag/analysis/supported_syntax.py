"""The syntax that static analysis supports: that of Python 3.14, and unpacking in comprehensions."""

import ast
from collections.abc import Iterable

SUPPORTED_NODE_TYPES = frozenset(
    """
    Module Interactive Expression

    FunctionDef AsyncFunctionDef ClassDef Return Delete Assign TypeAlias AugAssign AnnAssign For AsyncFor
    While If With AsyncWith Match Raise Try TryStar Assert Import ImportFrom Global Nonlocal Expr Pass Break
    Continue

    BoolOp NamedExpr BinOp UnaryOp Lambda IfExp Dict Set ListComp SetComp DictComp GeneratorExp Await Yield
    YieldFrom Compare Call FormattedValue Interpolation JoinedStr TemplateStr Constant Attribute Subscript
    Starred Name List Tuple Slice

    Load Store Del And Or Add Sub Mult MatMult Div Mod Pow LShift RShift BitOr BitXor BitAnd FloorDiv Invert
    Not UAdd USub Eq NotEq Lt LtE Gt GtE Is IsNot In NotIn

    comprehension ExceptHandler arguments arg keyword alias withitem match_case MatchValue MatchSingleton
    MatchSequence MatchMapping MatchClass MatchStar MatchAs MatchOr TypeIgnore TypeVar ParamSpec TypeVarTuple
    """.split()  # noqa: SIM905
)


def find_unsupported_syntax(nodes: Iterable[ast.AST]) -> str:
    """Return a description of the first of `nodes` that analysis does not support, or an empty string."""
    for node in nodes:
        if (type_name := type(node).__name__) not in SUPPORTED_NODE_TYPES:
            return f"unsupported syntax `{type_name}`"
        # A lazy import (Python 3.15) runs its module later, in whichever cell first reads the name.
        if type_name in ("Import", "ImportFrom") and getattr(node, "is_lazy", False):
            return "a lazy import"
    return ""


def describe_analysis_error(error: Exception) -> str:
    return f"analysis raised {type(error).__name__}"
