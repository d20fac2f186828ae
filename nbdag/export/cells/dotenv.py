"""Makes python-dotenv search from the current directory, as in a kernel, and not from the exported file."""

import ast
from collections.abc import Mapping

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.export.source_editing import apply_edits, build_replacement


def rewrite_dotenv_calls(code: str, import_paths: Mapping[str, str]) -> str:
    """Add `usecwd=True` to each search for `.env`. `import_paths` maps bound names to dotted names."""
    edits = []
    needs_import = False
    for call in ast.walk(ast.parse(code)):
        if not isinstance(call, ast.Call) or not (path := get_attribute_path(call.func)):
            continue
        dotted_name = ".".join([import_paths.get(path[0], ""), *path[1:]]).replace(".main.", ".")
        keywords = {keyword.arg for keyword in call.keywords}
        if dotted_name == "dotenv.find_dotenv" and len(call.args) < 3 and not keywords & {"usecwd", None}:
            call.keywords.append(ast.keyword("usecwd", ast.Constant(True)))
        elif dotted_name in ("dotenv.load_dotenv", "dotenv.dotenv_values") and not (
            call.args or keywords & {"dotenv_path", "stream", None}
        ):
            finder = ".".join([*path[:-1], "find_dotenv"])
            call.args.append(ast.Name(f"{finder}(usecwd=True)"))
            needs_import |= len(path) == 1
        else:
            continue
        edits.append(build_replacement(call, ast.unparse(call)))
    return ("from dotenv import find_dotenv\n" if needs_import else "") + apply_edits(code, edits)
