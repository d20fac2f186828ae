"""The call of the `%%task` magic that a task cell is transformed into.

Parsing and compiling that call would take IPython a tenth of the time of a trivial task. Every call differs
only in its header and body, so this module inserts those two strings into a syntax tree and a code object
that are built once.
"""

import ast
from typing import Any, Self

from nbdag.core.patches import PatchSet

CALL_FILENAME = "<task call>"  # The task's body is compiled separately, under the cell's own file name.

_TEMPLATE_SOURCE = "get_ipython().run_cell_magic('task', 'header', 'body')"
_TEMPLATE_CODE = compile(_TEMPLATE_SOURCE, CALL_FILENAME, "exec")
_TEMPLATE_CALL: Any = ast.parse(_TEMPLATE_SOURCE, mode="eval").body
_LOCATION: dict[str, Any] = {"lineno": 1, "col_offset": 0}


class TaskCallSource(str):
    """The source code of the call for a cell with the given `header` and `body`."""

    header: str
    body: str

    @classmethod
    def build(cls, header: str, body: str) -> Self:
        source = cls(f"get_ipython().run_cell_magic('task', {header!r}, {body!r})\n")
        source.header, source.body = header, body
        return source


class _TaskCallStatement(ast.Expr):
    """The statement that a `TaskCallSource` parses to."""


def skip_task_call_compilation(shell: Any, patches: PatchSet) -> None:
    """Patch `shell` to run a `TaskCallSource` without caching, parsing or compiling it."""
    original_cache = shell.compile.cache
    original_parse = shell.compile.ast_parse
    original_run_nodes = shell.run_ast_nodes

    def cache_source(source: str, *arguments: Any, **keywords: Any) -> Any:
        # ipykernel derives a file name from a hash of the whole cell, which it computes in pure Python.
        if type(source) is TaskCallSource:
            return CALL_FILENAME
        return original_cache(source, *arguments, **keywords)

    def parse_source(source: str, *arguments: Any, **keywords: Any) -> Any:
        # An AST transformer could mutate the nodes of `_TEMPLATE_CALL`, which all calls share.
        if type(source) is not TaskCallSource or shell.ast_transformers:
            return original_parse(source, *arguments, **keywords)
        header, body = ast.Constant(source.header, **_LOCATION), ast.Constant(source.body, **_LOCATION)
        call = ast.Call(_TEMPLATE_CALL.func, [_TEMPLATE_CALL.args[0], header, body], [], **_LOCATION)
        return ast.Module([_TaskCallStatement(call, **_LOCATION)], [])

    def run_nodes(nodes: list[Any], filename: str, *arguments: Any, **keywords: Any) -> Any:
        if len(nodes) != 1 or type(nodes[0]) is not _TaskCallStatement:
            return original_run_nodes(nodes, filename, *arguments, **keywords)
        call: Any = nodes[0].value
        _, header, body = call.args
        replacements = {"header": header.value, "body": body.value}
        constants = tuple([replacements.get(constant, constant) for constant in _TEMPLATE_CODE.co_consts])
        code = _TEMPLATE_CODE.replace(co_consts=constants)
        return shell.run_code(code, keywords.get("result"))

    patches.set_attribute(shell.compile, "cache", cache_source)
    patches.set_attribute(shell.compile, "ast_parse", parse_source)
    patches.set_attribute(shell, "run_ast_nodes", run_nodes)
