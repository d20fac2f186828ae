"""IPython's magics and shell escapes, recognised in the calls into which IPython transforms them."""

import ast

from msgspec import Struct

from nbdag.core.lazy_patterns import compile_lazily

# These magics only run the Python code in their arguments, so that code is analysed in place of the magic.
WRAPPER_MAGICS = frozenset({"time", "timeit", "prun", "capture"})
WRAPPER_FLAGS_PATTERN = compile_lazily(r"\s*(?:-[nrpvlsTD]\s*\S+\s+|-[tcqo]+\s+|--[\w-]+\s+)*")
INTERPOLATION_PATTERN = compile_lazily(r"\$(\w+)|\{([^{}]+)\}")
IDENTIFIER_PATTERN = compile_lazily(r"[^\W\d]\w*")


class MagicCall(Struct, frozen=True):
    name: str  # The name is "!" for a shell escape.
    line: str
    cell_body: str = ""
    # This is true if the magic is a top-level statement, and its `line` has no `$name` or `{expression}`.
    is_static: bool = False

    def parse_wrapped_code(self) -> ast.Module | None:
        """Return the code that a wrapper such as `%time` runs, or None if there is no valid Python."""
        if self.name not in WRAPPER_MAGICS:
            return None
        line = "" if self.name == "capture" else WRAPPER_FLAGS_PATTERN.sub("", f"{self.line} ", count=1)
        try:
            return ast.parse(f"{line.strip()}\n{self.cell_body}")
        except SyntaxError:
            return None

    def find_referenced_names(self) -> list[str]:
        """Return the names that a magic whose text is not Python may read."""
        text = f"{self.line}\n{self.cell_body}"
        if self.name == "!":
            text = " ".join(
                variable or expression for variable, expression in INTERPOLATION_PATTERN.findall(text)
            )
        return IDENTIFIER_PATTERN.findall(text)


def parse_magic_call(call: ast.Call) -> MagicCall | None:
    match call.func:
        case ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython")), attr=method):
            arguments = [
                argument.value
                for argument in call.args
                if isinstance(argument, ast.Constant) and isinstance(argument.value, str)
            ]
            if method in ("system", "getoutput") and len(arguments) == 1:
                return MagicCall("!", arguments[0])
            if method in ("run_line_magic", "run_cell_magic") and len(arguments) in (2, 3):
                return MagicCall(arguments[0], arguments[1], "".join(arguments[2:]))
    return None
