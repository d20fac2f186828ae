"""Recognizes immutable values, definitions that hold no mutable state, and read-only uses of variables."""

import ast
from collections.abc import Mapping

from nbdag.analysis.attribute_paths import get_argument_nodes, get_attribute_path
from nbdag.analysis.dynamic_names import find_dynamic_reads

IMMUTABLE_NODE_TYPES = (
    *(ast.Constant, ast.Name, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.JoinedStr, ast.FormattedValue),
    *(ast.expr_context, ast.operator, ast.unaryop),
)
GENERIC_BUILTINS = ("dict", "frozenset", "list", "set", "tuple", "type")
TYPING_MODULES = ("typing.", "collections.abc.")
IMMUTABLE_FACTORIES = frozenset(
    {
        *("collections.namedtuple", "decimal.Decimal", "fractions.Fraction", "frozenset", "pathlib.Path"),
        *("range", "re.compile", "tuple", "typing.NewType", "typing.TypeVar"),
    }
)
READ_ONLY_BUILTINS = ("enumerate", "len", "list", "print", "set", "sorted", "sum", "tuple", "zip")
READ_ONLY_METHODS = ("count", "get", "index", "items", "keys", "values")
STATELESS_DECORATORS = frozenset(
    {
        *("abstractmethod", "asynccontextmanager", "cached_property", "classmethod", "contextmanager"),
        *("dataclass", "deleter", "property", "setter", "staticmethod", "total_ordering", "unique"),
    }
)
# `reads_variables_by_name` assumes these values for a string argument that is not a literal. "@any ~" looks
# both like a pandas query that reads a variable (`@any`) and like a model formula (`~`). A call such as
# `frame.query(text)` therefore always counts as reading a variable.
WORST_CASE_STRINGS = ("@any ~",)
DefinitionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_constant(value: ast.expr | None) -> bool:
    """Return whether `value` is immutable, provided that the names in it are constants."""
    return value is not None and all(isinstance(node, IMMUTABLE_NODE_TYPES) for node in ast.walk(value))


def is_constant_name(name: str) -> bool:
    """Return whether `name` is in upper case. A single letter, as in `X` or `X2`, usually names data."""
    return name.isupper() and sum(map(str.isalpha, name)) > 1


def is_immutable_definition(value: ast.expr | None, import_paths: Mapping[str, str]) -> bool:
    """Return whether `value` is a type, a pattern or another immutable object that is quick to create."""
    match value:
        case ast.Subscript(value=ast.Name(id=name)):
            return name in GENERIC_BUILTINS or import_paths.get(name, "").startswith(TYPING_MODULES)
        case ast.BinOp(op=ast.BitOr(), left=left, right=right):
            return all(
                is_constant(side) or is_immutable_definition(side, import_paths) for side in (left, right)
            )
        case ast.Attribute(value=ast.Constant()):
            return True
        case ast.Call(func=function) if path := get_attribute_path(function):
            dotted_name = ".".join([import_paths.get(path[0], path[0]), *path[1:]])
            return dotted_name in IMMUTABLE_FACTORIES and all(map(is_flat_literal, get_argument_nodes(value)))
    return False


def is_flat_literal(value: ast.expr | None) -> bool:
    """Return whether `value` is a constant, or a literal container whose elements are constants."""
    if isinstance(value, ast.List | ast.Set | ast.Dict):
        return all(is_constant(child) for child in ast.iter_child_nodes(value) if isinstance(child, ast.expr))
    return is_constant(value)


def find_possibly_mutated_names(tree: ast.AST) -> set[str]:
    """Return the names that `tree` uses in any way but to look up, count or iterate over their elements."""
    read_only_ids = set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=container, ctx=ast.Load())
                | ast.For(iter=container)
                | ast.comprehension(iter=container)
            ):
                read_only_ids.add(id(container))
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[container]):
                read_only_ids.add(id(container))
            case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in READ_ONLY_METHODS:
                read_only_ids.add(id(container))
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in READ_ONLY_BUILTINS:
                read_only_ids.update(map(id, arguments))
    loads = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    return {node.id for node in loads if id(node) not in read_only_ids}


def reads_variables_by_name(tree: ast.AST) -> bool:
    """Return whether `tree` may read a variable through a string, as `eval("x")` does."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(find_dynamic_reads(call, WORST_CASE_STRINGS, in_function=True) for call in calls)


def is_stateless(definition: DefinitionNode) -> bool:
    """Return whether `definition` holds no mutable state, such as a default argument `[]`."""
    if any(
        get_attribute_path(decorator)[-1:] not in {(name,) for name in STATELESS_DECORATORS}
        for decorator in definition.decorator_list
    ):
        return False
    if isinstance(definition, ast.ClassDef):
        return all(map(_is_stateless_member, definition.body))
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            path = get_attribute_path(node)
            if path[:1] in (("cls",), ("type",)) or "__class__" in path:
                return False
    defaults = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    return all(is_constant(value) or isinstance(value, ast.Attribute) for value in defaults)


def _is_stateless_member(member: ast.stmt) -> bool:
    match member:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return is_stateless(member)
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.Expr(value=value):
            return (
                value is None
                or is_constant(value)
                or get_attribute_path(value)[-1:] in (("field",), ("auto",))
            )
    return isinstance(member, ast.Pass)
