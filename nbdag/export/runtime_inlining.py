"""Embeds the runtime definitions that a generated module uses, so that it runs without nbdag."""

import ast
from collections.abc import Collection
from dataclasses import replace
from importlib.resources import files

from nbdag.export import runtime
from nbdag.export.cells.block import analyze_statements, collect_names
from nbdag.export.imports import Import, extract_imports
from nbdag.export.module_codegen import GeneratedModule
from nbdag.export.source_editing import (
    apply_edits,
    build_replacement,
    get_end_position,
    get_start_position,
    make_unique_name,
)


def inline_runtime(
    module: GeneratedModule, user_names: Collection[str], omitted_cases: Collection[str]
) -> GeneratedModule:
    """Replace the runtime imports of `module` with copies, renaming those that clash with `user_names`.

    The copies omit each `if` statement whose condition contains one of the words `omitted_cases`. For
    example, "category" removes the code that prints categorical data from `print_result`.
    """
    (imports, statements), *other_sections = module.sections
    runtime_imports = [imported for imported in imports if imported.module.startswith(runtime.__name__)]
    imports = [imported for imported in imports if imported not in runtime_imports]
    user_names = set(user_names) - {imported.bound_name for imported in runtime_imports}
    # The names in `runtime.MODULES_BY_NAME`, such as `print_result`, are never renamed. They cannot clash
    # with a global of the notebook, because `check_reserved_names` rejects a notebook that defines one.
    user_names -= runtime.MODULES_BY_NAME.keys()
    copies: list[str] = []
    for module_name in sorted({imported.module for imported in runtime_imports}):
        source = _remove_if_statements(
            _remove_annotations(_read_self_contained_source(module_name)), omitted_cases
        )
        required_imports, definitions = _find_required_definitions(
            ast.parse(source),
            {str(imported.member) for imported in runtime_imports if imported.module == module_name},
        )
        defined_names = [name for node in definitions for name in analyze_statements(node).writes]
        added_names = [
            imported.bound_name for imported in required_imports if imported not in imports
        ] + defined_names
        renames = {
            name: make_unique_name(f"_{name}", user_names) for name in added_names if name in user_names
        }
        imports += [
            replace(imported, alias=renames.get(imported.bound_name)) for imported in required_imports
        ]
        copies += [_copy_with_renames(source, node, renames) for node in definitions]
    copies += dict.fromkeys(
        f"{imported.alias} = {imported.member}" for imported in runtime_imports if imported.alias
    )
    if copies:
        copies.insert(0, "# These definitions replace the Jupyter and nbdag features that the notebook uses.")
    return replace(module, sections=[(imports, [*statements[:1], *copies, *statements[1:]]), *other_sections])


def _read_self_contained_source(module_name: str) -> str:
    """Return a module's source, with each import from nbdag replaced by the imported module's source."""
    package, _, stem = module_name.rpartition(".")
    source = files(package).joinpath(f"{stem}.py").read_text("utf-8")
    edits = [
        build_replacement(node, _read_self_contained_source(node.module))
        for node in ast.parse(source).body
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("nbdag.")
    ]
    return apply_edits(source, edits)


def _remove_if_statements(source: str, omitted_cases: Collection[str]) -> str:
    edits = [
        ((node.lineno, 0), (get_end_position(node)[0] + 1, 0), "")
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.If) and any(word in ast.unparse(node.test) for word in omitted_cases)
    ]
    return apply_edits(source, edits)


def _remove_annotations(source: str) -> str:
    """Return `source` without type annotations.

    With annotations, the exported file would also need the imports and type aliases that they refer to.
    """
    edits = []
    lines = source.encode().split(b"\n")
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.arg(annotation=ast.expr() as annotation):
                start = node.lineno, node.col_offset + len(node.arg)
                row, column = get_end_position(annotation)
                has_default = lines[row - 1][column:].startswith(b" = ")
                edits.append((start, (row, column + 3 * has_default), "=" * has_default))
            case ast.FunctionDef(returns=ast.expr() as annotation):
                row, column = get_start_position(annotation)
                edits.append(((row, column - len(" -> ")), get_end_position(annotation), ""))
            case ast.AnnAssign(target=target, annotation=annotation, value=ast.expr()):
                edits.append((get_end_position(target), get_end_position(annotation), ""))
    return apply_edits(source, edits)


def _find_required_definitions(tree: ast.Module, root_names: set[str]) -> tuple[list[Import], list[ast.stmt]]:
    """Return the imports and definitions in `tree` that `root_names` depend on, transitively."""
    required_names = set(root_names)
    while True:
        statements = [
            node for node in tree.body if not required_names.isdisjoint(analyze_statements(node).writes)
        ]
        read_names = {name for node in statements for name in collect_names(node)}
        if read_names <= required_names:
            break
        required_names |= read_names
    imports = [
        imported
        for node in statements
        for imported in extract_imports(node)
        if imported.bound_name in required_names
    ]
    return imports, [node for node in statements if not extract_imports(node)]


def _copy_with_renames(source: str, node: ast.stmt, renames: dict[str, str]) -> str:
    first_line = min(child.lineno for child in (node, *getattr(node, "decorator_list", ())))
    text = "\n".join(source.split("\n")[first_line - 1 : node.end_lineno])
    references = (
        child for child in ast.walk(ast.parse(text)) if isinstance(child, ast.Name) and child.id in renames
    )
    text = apply_edits(
        text, [build_replacement(reference, renames[reference.id]) for reference in references]
    )
    if (name := getattr(node, "name", "")) in renames:
        keyword = "class" if isinstance(node, ast.ClassDef) else "def"
        text = text.replace(f"{keyword} {name}", f"{keyword} {renames[name]}", 1)
    return text
