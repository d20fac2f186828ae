"""Variables that code reads through strings: `eval`, `globals()`, `df.query("@x")`, formulas and SQL.

The engine calls `may_read_any_name` and `iter_names_in_strings` for a whole task, and also supplies the
strings among the task's inputs. The exporter has only the source, and calls `find_dynamic_reads` for each
call.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from types import CodeType, MappingProxyType

from nbdag.analysis import name_patterns
from nbdag.analysis.attribute_paths import get_callee_path
from nbdag.analysis.magic_calls import IDENTIFIER_PATTERN
from nbdag.analysis.protocols import AnalyzedCode
from nbdag.analysis.source_facts import CallSite
from nbdag.core.lazy_patterns import compile_lazily

# `find_dynamic_reads` returns this marker instead of names if a call may read any variable.
ALL_VARIABLES = "*"
# `find_dynamic_reads` returns this marker for a call such as `eval(text)` inside a function. The call may
# read any variable that is named in a string which is passed to that function.
NAMES_IN_ARGUMENTS = "(…)"

EVALUATED_STRING_PATTERN = compile_lazily(r"@\w|\w\W*~|(\bselect\b.*\bfrom\b)", re.IGNORECASE | re.DOTALL)
QUERY_VARIABLE_PATTERN = r"@([^\W\d]\w*)"
# This pattern matches `In` and `Out` without a subscript. In a string, they are then taken for English words,
# and not for IPython's history variables as in `Out[3]`.
HISTORY_WORD_PATTERN = r"\b(In|Out)\b(?!\[)"
NAMESPACE_LOOKUP_NAMES = frozenset({"globals", "locals", "vars", "dir", "modules", "__main__"})
MAX_SCANNED_CHARACTERS = 20_000
MAX_CLASSIFIED_CHARACTERS = 2_000


def may_read_names_dynamically(code_or_constant: object) -> bool:
    """Return whether compiled code or a constant may look up a variable through a string.

    The check is cheap. If the result is False, the source need not be parsed.
    """
    if isinstance(code_or_constant, CodeType):
        code = code_or_constant
        names = *code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars
        return not _get_dynamic_lookup_names().isdisjoint(names) or may_read_names_dynamically(code.co_consts)
    if isinstance(code_or_constant, tuple | frozenset):
        return any(map(may_read_names_dynamically, code_or_constant))
    return isinstance(code_or_constant, str) and (
        code_or_constant.startswith("__main__") or _looks_like_evaluated_string(code_or_constant)
    )


def may_read_any_name(code_unit: AnalyzedCode) -> bool:
    """Return whether the names that `code_unit` reads cannot be determined from its source."""
    facts = code_unit.facts
    if facts.analysis_error or "__main__" in facts.imported_modules:
        return True
    if not name_patterns.NAMESPACE_ATTRIBUTE.alternatives.isdisjoint(facts.attributes):
        return True
    # A string such as "__main__.helper" names a notebook variable, which `pkgutil.resolve_name`, `mock.patch`
    # and `logging.config` can look up.
    if any(text.startswith(("__main__.", "__main__:")) for text in facts.string_literals):
        return True
    if "__main__" in facts.string_literals and any(
        name_patterns.MODULE_LOOKUP.matches(name) for name in facts.member_names
    ):
        return True
    if "modules" in facts.attributes and (
        "__main__" in facts.string_literals
        or "__module__" in facts.attributes
        or "__name__" in (code_unit.global_names or ())
    ):
        return True
    in_cell = code_unit.global_names is None
    return any(
        _exposes_namespace(call, in_cell) for call in facts.calls if len(call.path) == 1 or call.is_chained
    )


def iter_names_in_strings(
    code_units: Sequence[AnalyzedCode],
    input_strings: Iterable[str],
    includes_sql: bool = True,
    tables_by_connection: Mapping[str, frozenset[str]] = MappingProxyType({}),
) -> Iterator[str]:
    """Yield the identifiers that may be looked up as variables, from `input_strings` and string literals.

    `includes_sql` tells whether `code_units` may call a SQL engine that treats a table name as the name of a
    Python variable, as DuckDB does. `tables_by_connection` maps each variable that holds a connection to the
    names of that connection's tables. Such a name refers to the table, even if a variable has the same name.
    """
    literals = [text for code_unit in code_units for text in code_unit.facts.string_literals]
    evaluating_calls = [
        call
        for code_unit in code_units
        for call in code_unit.facts.calls
        if call.path[-1] in name_patterns.STRING_EVALUATION.alternatives
        or call.path in (("globals",), ("globals", "get"))
    ]
    receiver_names = {call.path[0] for call in evaluating_calls}
    evaluates_strings = bool(receiver_names)
    # If `includes_sql` is false, `execute` looks up no variable by itself, so a string such as the table name
    # in `metadata.tables["customers"]` is ignored. A string that holds a query still counts, since SQLAlchemy
    # may pass the query to DuckDB.
    needs_query = not includes_sql and all(call.path[-1] == "execute" for call in evaluating_calls)
    table_sets = [tables_by_connection.get(name, frozenset()) for name in receiver_names]
    table_names = frozenset.intersection(*table_sets) if table_sets else frozenset[str]()
    for text in dict.fromkeys((*literals, *input_strings)):
        match = _search_evaluated_string(text[:MAX_CLASSIFIED_CHARACTERS])
        is_evaluated = (evaluates_strings and (match or not needs_query)) or (
            match and (includes_sql or not match[1])
        )
        if is_evaluated and len(text) < MAX_SCANNED_CHARACTERS:
            code = text if evaluates_strings else re.sub(HISTORY_WORD_PATTERN, "", text)
            may_be_formula = match and not match[1]
            yield from (
                name for name in IDENTIFIER_PATTERN.findall(code) if may_be_formula or name not in table_names
            )


def find_dynamic_reads(call: ast.Call, notebook_strings: Iterable[str], in_function: bool) -> set[str]:
    """Return the variable names that `call` may look up through its string argument.

    If that argument is not a literal, its value is assumed to be any of `notebook_strings`.
    """
    path = get_callee_path(call)
    if path == ("globals",):
        return {ALL_VARIABLES}
    keyword_values = (keyword.value for keyword in call.keywords if keyword.arg in ("expr", "formula"))
    argument = call.args[0] if call.args else next(keyword_values, None)
    if argument is None:
        return set()
    is_literal = isinstance(argument, ast.Constant)
    texts = iter_string_literals(argument) if is_literal else notebook_strings
    if path in (("eval",), ("exec",)):
        if len(call.args) > 1:  # The second argument replaces the notebook's namespace.
            return set()
        if is_literal:
            return extract_identifiers(texts)
        return {NAMES_IN_ARGUMENTS if in_function and isinstance(argument, ast.Name) else ALL_VARIABLES}
    # `evaluate` with an argument that is not a literal is usually a model's method, as in
    # `model.evaluate(data)`, and not `numexpr.evaluate`.
    if name_patterns.CODE_EVALUATION.matches(path[-1]) and (is_literal or path[-1] != "evaluate"):
        return extract_identifiers(texts)
    if path[-1] == "query":
        if name_patterns.VARIABLE_QUERY_MODULE.matches(path[0]):
            return extract_identifiers(texts)
        return {name for text in texts for name in re.findall(QUERY_VARIABLE_PATTERN, text)}
    if name_patterns.FORMULA_EVALUATION.matches(path[-1]):
        return extract_identifiers(text for text in texts if is_literal or "~" in text or "+" in text)
    if is_literal and path[-1] != "print":
        return extract_identifiers(text for text in texts if "~" in text)
    return set()


def is_dynamic_binding(node: ast.AST) -> bool:
    """Return whether `node` binds or deletes variables whose names the source does not show."""
    match node:
        case ast.Call(func=ast.Name(id="exec"), args=[_] | [_, ast.Call(func=ast.Name(id="globals"))]):
            return True
        case ast.Subscript(value=ast.Call(func=ast.Name(id="globals")), ctx=ast.Store() | ast.Del()):
            return True
        case ast.Attribute(value=ast.Call(func=ast.Name(id="globals")), attr="update" | "pop" | "setdefault"):
            return True
    return False


def iter_string_literals(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def extract_identifiers(texts: Iterable[str]) -> set[str]:
    return {identifier for text in texts for identifier in IDENTIFIER_PATTERN.findall(text)}


@cache
def _get_dynamic_lookup_names() -> frozenset[str]:
    return NAMESPACE_LOOKUP_NAMES.union(
        name_patterns.STRING_EVALUATION.alternatives, name_patterns.NAMESPACE_ATTRIBUTE.alternatives
    )


def _looks_like_evaluated_string(text: str) -> bool:
    return _search_evaluated_string(text[:MAX_CLASSIFIED_CHARACTERS]) is not None


@lru_cache(maxsize=1024)
def _search_evaluated_string(text: str) -> re.Match[str] | None:
    """Search `text` for `EVALUATED_STRING_PATTERN`.

    The result is cached, because each task that uses a function searches the strings of that function.
    """
    return EVALUATED_STRING_PATTERN.search(text)


def _exposes_namespace(call: CallSite, in_cell: bool) -> bool:
    name = call.path[0]
    if name == "eval" and call.arguments:
        return not isinstance(call.arguments[0], ast.Constant)
    if name in ("locals", "vars", "dir"):
        return in_cell and len(call.path) == 1 and not call.arguments
    return name in ("exec", "eval", "globals")
