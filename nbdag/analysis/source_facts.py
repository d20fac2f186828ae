"""Facts from a task's source that run-time hooks cannot observe: its calls, strings and imports."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from copy import replace

from msgspec import Struct, field

from nbdag.analysis.attribute_paths import (
    AttributePath,
    get_argument_nodes,
    get_attribute_path,
    get_callee_name,
)
from nbdag.analysis.magic_calls import INTERPOLATION_PATTERN, MagicCall, parse_magic_call
from nbdag.analysis.supported_syntax import describe_analysis_error, find_unsupported_syntax
from nbdag.analysis.syntax_nodes import list_nodes
from nbdag.core.diagnostics import get_logger
from nbdag.core.lazy_patterns import compile_lazily

PLACEHOLDER_PATTERN = compile_lazily(r"\{(\w*)[^{}]*\}|%[sd]")
# More than half of all nodes have these types. `_collect_facts` skips them without trying its patterns.
FACTLESS_NODE_TYPES = frozenset({ast.Name, ast.Load, ast.Store, ast.Expr, ast.keyword, ast.Slice})


class CallSite(Struct, frozen=True):
    path: AttributePath  # The path of `a.b(x).c()` is ("a", "b", "c").
    is_chained: bool = False  # This is true if the receiver is the result of another call.
    arguments: tuple[ast.expr, ...] = ()  # The positional arguments precede the keyword arguments.
    is_result_discarded: bool = False
    is_last_statement: bool = False
    # This is true if the call's result is used only in a subtraction with another result of the same
    # function, as in `time.time() - start`.
    measures_elapsed_time: bool = False
    top_level_call: ast.Call | None = None  # This is the call's node if the call is a top-level statement.


class SourceFacts(Struct):
    tree: ast.AST | None = None  # This is None if the source is unavailable.
    calls: list[CallSite] = field(default_factory=list)
    # The path of each attribute or item that is assigned or deleted maps to the assigned expressions:
    # `a.b = 1` maps ("a", "b") to the node of `1`. The path of a decorator whose name starts with "register"
    # maps to the decorated definitions.
    member_assignments: dict[AttributePath, list[ast.AST]] = field(default_factory=dict)
    # These names and dotted names are passed as call arguments, or are items of a list, tuple or dict
    # literal.
    passed_paths: list[AttributePath] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    string_literals: list[str] = field(default_factory=list)
    # These are the formatted and concatenated strings, with `{name}` for each variable and `{}` for any other
    # value that is not a literal: `f"{root}/{years[0]}.csv"` gives "{root}/{}.csv".
    string_templates: list[str] = field(default_factory=list)
    imports: dict[str, str] = field(default_factory=dict)  # Each imported name maps to its dotted path.
    # A variable that is assigned a member, as in `style = module.styles["dark"]`, maps to that member's path.
    aliases: dict[str, AttributePath] = field(default_factory=dict)
    # These are the dotted paths that the imports may load: `from a import b` gives both "a" and "a.b",
    # because `b` may be a submodule.
    imported_modules: list[str] = field(default_factory=list)
    magic_calls: list[MagicCall] = field(default_factory=list)
    # This is true if the code has an `if` whose body only creates a directory.
    ensures_directory: bool = False
    ends_with_value: bool = False  # This is true if the last statement is an expression that a cell displays.
    analysis_error: str = ""  # If this is set, the other fields are empty and the code may do anything.

    @property
    def member_names(self) -> set[str]:
        """The names that may refer to a member of a module."""
        imported = (name.rpartition(".")[2] for name in self.imported_modules)
        return self.attributes.union(imported, (call.path[0] for call in self.calls))


def collect_source_facts(tree: ast.AST) -> SourceFacts:
    """Return the facts about `tree`, or only an `analysis_error` if `tree` cannot be analysed."""
    nodes = list_nodes(tree)
    if unsupported_syntax := find_unsupported_syntax(nodes):
        return SourceFacts(analysis_error=unsupported_syntax)
    try:
        return _collect_facts(tree, nodes)
    except Exception as error:  # Code that compiles must run, whatever its analysis raises.
        get_logger(__name__).debug("source analysis failed", exc_info=True)
        return SourceFacts(analysis_error=describe_analysis_error(error))


def _collect_facts(tree: ast.AST, nodes: list[ast.AST]) -> SourceFacts:
    facts = SourceFacts(tree)
    body = getattr(tree, "body", [])
    top_level_expressions = {statement.value for statement in body if isinstance(statement, ast.Expr)}
    for node in nodes:  # The loop appends the code that `exec` and magics such as `%time` wrap to `nodes`.
        if isinstance(node, ast.Call) and (magic := parse_magic_call(node)):
            if wrapped_code := magic.parse_wrapped_code():
                nodes += ast.walk(wrapped_code)
                if magic.name != "capture":
                    facts.calls.append(CallSite((f"%{magic.name}",), measures_elapsed_time=True))
            else:
                is_static = node in top_level_expressions and not INTERPOLATION_PATTERN.search(magic.line)
                facts.magic_calls.append(replace(magic, is_static=is_static))
        elif isinstance(node, ast.Call) and (executed_tree := _parse_executed_literal(node)):
            nodes += ast.walk(executed_tree)
    last_value = getattr(body[-1], "value", None) if isinstance(tree, ast.Module) and body else None
    facts.ends_with_value = (
        last_value is not None
        and last_value in top_level_expressions
        and get_attribute_path(last_value) != ("print",)
    )
    discarded_expressions = {_unwrap_await(node.value) for node in nodes if isinstance(node, ast.Expr)}
    discarded_expressions |= {node.elt for node in discarded_expressions if isinstance(node, ast.ListComp)}
    discarded_expressions |= {
        node.value
        for node in nodes
        if isinstance(node, ast.Assign) and get_attribute_path(node.targets[0]) == ("_",)
    }
    elapsed_time_calls = _find_elapsed_time_calls(nodes)
    for node in nodes:
        if type(node) in FACTLESS_NODE_TYPES:
            continue
        match node:
            case ast.Call(func=function) if _is_non_magic_call(path := get_attribute_path(function)):
                call = CallSite(
                    path=path,
                    is_chained=any(isinstance(child, ast.Call) for child in list_nodes(function)),
                    arguments=get_argument_nodes(node),
                    is_result_discarded=node in discarded_expressions,
                    is_last_statement=node is last_value,
                    measures_elapsed_time=node in elapsed_time_calls,
                    top_level_call=node if node in top_level_expressions else None,
                )
                facts.calls.append(call)
                facts.passed_paths += _get_attribute_paths(call.arguments)
            case ast.Call(
                ast.Attribute(ast.Constant(str(separator)), "join"), [ast.List(items) | ast.Tuple(items)]
            ):
                facts.string_templates.append(separator.join(map(_build_string_template, items)))
            case ast.Call():  # The receiver is a literal, as in `"{0.size}".format(module)`.
                facts.passed_paths += _get_attribute_paths(get_argument_nodes(node))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
                facts.passed_paths += _get_attribute_paths(items)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                facts.member_assignments.setdefault(get_attribute_path(node), [])
            case ast.Attribute(attr=name):
                facts.attributes.add(name)
            case ast.Constant(value=str(text)):
                facts.string_literals.append(text)
                if PLACEHOLDER_PATTERN.search(text):
                    facts.string_templates.append(PLACEHOLDER_PATTERN.sub("{}", text))
            case ast.JoinedStr() | ast.BinOp(op=ast.Add() | ast.Div()) if _has_string_operand(node):
                facts.string_templates.append(_build_string_template(node))
            case ast.Import() | ast.ImportFrom():
                _add_import(facts, node)
            case ast.If(body=[ast.Expr(value=ast.Call(func=function))], orelse=[]):
                facts.ensures_directory |= get_attribute_path(function)[-1:] in (("mkdir",), ("makedirs",))
            case ast.FunctionDef() | ast.ClassDef():
                paths = map(get_attribute_path, node.decorator_list)
                for path in (path for path in paths if path and path[-1].startswith("register")):
                    facts.member_assignments.setdefault(path, []).append(node)
            case ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target], value=value):
                facts.member_assignments.setdefault(get_attribute_path(target), []).append(value)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_member_access(value):
                facts.aliases[name] = get_attribute_path(value)
    return facts


def _parse_executed_literal(call: ast.Call) -> ast.Module | None:
    """Return the code of `call` if the call is `exec` of a string literal in the caller's namespace."""
    match call:
        case ast.Call(ast.Name("exec"), [ast.Constant(str(source))], []):
            with suppress(SyntaxError, ValueError):
                return ast.parse(source)
    return None


def _is_non_magic_call(path: AttributePath) -> bool:
    """Return whether `path` starts with a name, and is not a magic that IPython transformed into a call."""
    return bool(path) and (path[0] != "get_ipython" or len(path) > 2)


def _is_member_access(node: ast.expr) -> bool:
    """Return whether `node` is a chain of attributes, string keys and `get…()` calls without arguments.

    The chain must start with a name, as `module.styles["dark"]` and `decimal.getcontext()` do.
    """
    match node:
        case ast.Call(func=function, args=[], keywords=[]) if get_callee_name(node).startswith("get"):
            return isinstance(function, ast.Name) or _is_member_access(function)
        case ast.Attribute(value=owner) | ast.Subscript(value=owner, slice=ast.Constant(value=str())):
            return isinstance(owner, ast.Name) or _is_member_access(owner)
    return False


def _get_attribute_paths(nodes: Iterable[ast.expr]) -> list[AttributePath]:
    return [get_attribute_path(node) for node in nodes if isinstance(node, ast.Attribute | ast.Name)]


def _unwrap_await(node: ast.expr) -> ast.expr:
    return node.value if isinstance(node, ast.Await) else node


def _add_import(facts: SourceFacts, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            package = alias.name.partition(".")[0]
            facts.imports[alias.asname or package] = alias.name if alias.asname else package
            facts.imported_modules.append(alias.name)
        elif node.module and not node.level:
            facts.imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            facts.imported_modules += [node.module, f"{node.module}.{alias.name}"]


def _has_string_operand(node: ast.expr) -> bool:
    operands = (node.left, node.right) if isinstance(node, ast.BinOp) else (node,)
    return any(
        isinstance(operand, ast.JoinedStr) or isinstance(getattr(operand, "value", None), str)
        for operand in operands
    )


def _build_string_template(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_build_string_template, parts))
        case ast.FormattedValue(value=ast.Name(id=name), format_spec=None) | ast.Name(id=name):
            return f"{{{name}}}"
        case ast.BinOp(op=ast.Add() | ast.Div()):
            separator = "/" if isinstance(node.op, ast.Div) else ""
            return _build_string_template(node.left) + separator + _build_string_template(node.right)
    return "{}"


def find_elapsed_time_paths(trees: Iterable[ast.AST]) -> set[AttributePath]:
    """Return the paths of the functions whose calls in `trees` all only measure a duration.

    Unlike `CallSite.measures_elapsed_time`, the result covers a start time that one method stores in an
    attribute and another method subtracts.
    """
    nodes = [node for tree in trees for node in ast.walk(tree)]
    elapsed_time_calls = _find_elapsed_time_calls(nodes)
    calls = {node for node in nodes if isinstance(node, ast.Call)}
    return set(map(get_attribute_path, calls & elapsed_time_calls)).difference(
        map(get_attribute_path, calls - elapsed_time_calls)
    )


def _find_elapsed_time_calls(nodes: list[ast.AST]) -> set[ast.expr]:
    """Return the nodes that only measure a duration, as both calls in `start = clock(); clock() - start`."""
    differences = [node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)]
    if not differences:
        return set()
    assigned_values: dict[str, list[ast.expr]] = {}
    for node in nodes:
        match node:
            case ast.Assign(value=ast.Constant(None | 0)):
                pass  # An initializer such as `self.start = None` is replaced before the subtraction.
            case ast.Assign(targets=[target], value=value) if name := _get_variable_name(target):
                assigned_values.setdefault(name, []).append(value)

    def resolve_operand(operand: ast.expr) -> list[ast.expr]:
        return assigned_values.get(_get_variable_name(operand), [operand])

    subtracted_nodes: set[ast.expr] = set()
    for difference in differences:
        operands = resolve_operand(difference.left) + resolve_operand(difference.right)
        if (
            all(isinstance(operand, ast.Call) and not operand.args for operand in operands)
            and len(set(map(get_attribute_path, operands))) == 1
        ):
            subtracted_nodes |= {difference.left, difference.right, *operands}
    if not subtracted_nodes:
        return subtracted_nodes
    # If a variable such as `start` is also used outside a subtraction, as in `print(start)`, the task depends
    # on the clock's absolute value. The call that is assigned to that variable is then omitted.
    otherwise_used_names = {
        _get_variable_name(node)
        for node in nodes
        if isinstance(getattr(node, "ctx", None), ast.Load) and node not in subtracted_nodes
    }
    return subtracted_nodes - {
        call for name in otherwise_used_names for call in assigned_values.get(name, ())
    }


def _get_variable_name(node: ast.AST) -> str:
    """Return "start" for `start`, ".start" for that attribute of any object, and "" for any other node."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(attr=name):
            return f".{name}"
    return ""
