"""Generates the sections of an exported module that all targets share."""

import ast
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nbdag.analysis.dynamic_names import extract_identifiers, iter_string_literals
from nbdag.export import runtime
from nbdag.export.cells.block import collect_names
from nbdag.export.imports import (
    ALWAYS_INSTALLED_PACKAGES,
    Import,
    extract_imports,
    format_import_block,
    parse_imports,
)
from nbdag.export.plan.plan import ExportPlan
from nbdag.export.source_editing import (
    INDENT,
    format_docstring,
    format_literal,
    format_wrapped_comment,
    indent_code,
    strip_trailing_whitespace,
)
from nbdag.integrations import _export_names as library_names

CHDIR_HEADER = "with contextlib.chdir(FOLDER):"
CURRENT_IMPORT_PATH_SOURCE = 'sys.path.insert(0, "")  # Imports follow the current directory, as in Jupyter.'
LOCAL_IMPORT_PATH_SOURCE = (
    "sys.path.insert(0, str(FOLDER))  # The notebook imports modules from its directory."
)
GLOBALS_COMMENT = (
    "# Some variables are globals, because the notebook's own functions or classes look\n"
    "# them up by name when they run."
)
MAX_COLUMNS_PATTERN = re.compile(r"^\w+\.(set_option\(|options\.).*max_columns", re.MULTILINE)
# A string that matches may be code, such as a type annotation, a formula or an argument of `eval`.
CODE_STRING_PATTERN = re.compile(r"\A\w+\Z|\w(\.\w|[(\[])|[@|~]")
ModuleSection = tuple[list[Import], list[str]]  # A section holds imports and then other statements.
DEFINITION_PREFIXES = ("def ", "async def ", "class ", "@")


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """The arguments of an export other than the notebook and the target."""

    output_path: Path
    schedule: str | None = None
    timezone: str | None = None
    pinned_tasks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GeneratedModule:
    docstring: str
    sections: list[ModuleSection]
    # The imports of the `sections` at these indexes run with the notebook's directory as the current
    # directory.
    local_section_indexes: frozenset[int] = frozenset()

    def render_source(self) -> str:
        code = "\n".join(text for _, statements in self.sections for text in statements)
        used_names = collect_names(ast.parse(code)) | (
            {"contextlib"} if self.local_section_indexes else set()
        )
        emitted_imports: set[Import] = set()
        fragments = [self.docstring]
        for index, (imports, statements) in enumerate(self.sections):
            new_imports = [imported for imported in imports if imported not in emitted_imports]
            import_block = format_import_block(new_imports, used_names)
            if import_block and index in self.local_section_indexes:
                import_block = wrap_in_chdir(import_block)
            fragments += [import_block, *statements]
            emitted_imports.update(imports)
        return strip_trailing_whitespace(_join_with_blank_lines(filter(None, fragments)))


def wrap_in_chdir(code: str) -> str:
    return f"{CHDIR_HEADER}\n{indent_code(code)}"


def format_pin_warning(pinned_tasks: Sequence[str]) -> str:
    return (
        f"Pinned in the notebook: {', '.join(pinned_tasks)}. The export has no pins and runs every task, "
        "so its results may differ from the notebook's."
    )


def build_module(
    plan: ExportPlan, export_options: ExportOptions, usage: str, imports: str, body: Sequence[str]
) -> GeneratedModule:
    """Assemble the docstring, the target's `imports`, the notebook's preamble, and then `body`."""
    sections = [
        (
            [
                imported
                for statement in section.imports
                for imported in extract_imports(statement.node, statement.comments)
            ],
            [
                wrap_in_chdir(source) if index in section.path_dependent_indexes else source
                for index, source in enumerate(section.statement_sources)
            ],
        )
        for section in plan.preamble.sections
    ]
    used_names = collect_names(ast.parse("\n".join(body)))
    top_imports, statements = sections[0]
    directory_source = _generate_directory_expression(plan, export_options.output_path)
    constants = [
        "# Relative paths start at the notebook's directory.",
        f"FOLDER = {directory_source}",
    ]
    if any(step.creates_figures for step in plan.steps):
        constants.append(f"FIGURE_DIRECTORY = FOLDER / {format_literal(_get_figure_directory_name(plan))}")
    setup_statements = ["\n".join(constants)]
    top_imports += parse_imports(f"from pathlib import Path\n{imports}")
    if generate_display_setup(plan).startswith("pandas."):
        top_imports.append(Import("pandas"))  # The generated code calls `pandas.set_option`.
    if any(section.has_local_imports or section.path_dependent_indexes for section in plan.preamble.sections):
        top_imports += parse_imports("import contextlib")
    if plan.preamble.has_local_imports or plan.preamble.changes_directory:
        top_imports += parse_imports("import sys")
    if plan.preamble.has_local_imports:
        setup_statements.append(LOCAL_IMPORT_PATH_SOURCE)
    if plan.preamble.changes_directory:
        setup_statements.append(CURRENT_IMPORT_PATH_SOURCE)
    statements[:0] = setup_statements
    sections[-1][1].extend(filter(None, body))
    user_names = {
        *plan.preamble.bound_names,
        *(name for step in plan.steps for name in step.block.names.writes),
    }
    runtime_names = sorted((used_names - user_names) & runtime.MODULES_BY_NAME.keys())
    top_imports += parse_imports(runtime.generate_import_line(runtime_names))
    local_section_indexes = frozenset(
        index for index, section in enumerate(plan.preamble.sections) if section.has_local_imports
    )
    _remove_unused_imports(sections, ["contextlib"] if local_section_indexes else [])
    return GeneratedModule(_generate_docstring(plan, export_options, usage), sections, local_section_indexes)


def _generate_docstring(plan: ExportPlan, export_options: ExportOptions, usage: str) -> str:
    has_figures = any(step.creates_figures for step in plan.steps)
    figure_note = f"\nFigures are saved in {_get_figure_directory_name(plan)}/." if has_figures else ""
    separator = "\n" if plan.introduction else "\n\n"  # A docstring's first line stands alone.
    paragraphs = [
        plan.introduction,
        f"Exported from {plan.notebook_path.name}.{separator}{usage}{figure_note}",
        "\n".join(f"Requires: {command}" for command in plan.install_commands),
        format_pin_warning(export_options.pinned_tasks) if export_options.pinned_tasks else "",
    ]
    return format_docstring("\n\n".join(filter(None, paragraphs)))


def _get_figure_directory_name(plan: ExportPlan) -> str:
    return f"{plan.notebook_path.stem}_figures"


def _remove_unused_imports(sections: Sequence[ModuleSection], required_names: Sequence[str]) -> None:
    """Remove from `sections` each import that no code or string names, unless it may have a side effect."""
    tree = ast.parse("\n".join(text for _, statements in sections for text in statements))
    code_strings = filter(CODE_STRING_PATTERN.search, iter_string_literals(tree))
    used_names = {*required_names, *collect_names(tree), *extract_identifiers(code_strings)}

    def is_needed(imported: Import) -> bool:
        is_inert = imported.package in ALWAYS_INSTALLED_PACKAGES or library_names.INERT_MODULE.matches(
            imported.module
        )
        return imported.bound_name in used_names or imported.module == "__future__" or not is_inert

    for imports, _ in sections:
        imports[:] = filter(is_needed, imports)


def generate_display_setup(plan: ExportPlan) -> str:
    """Return the code that sets pandas' `display.max_columns` as in Jupyter, or "" if none is needed.

    Without that code, pandas truncates a printed DataFrame to the terminal's width.
    """
    sources = [text for section in plan.preamble.sections for text in section.statement_sources]
    sources += [step.block.code for step in plan.steps[:1]]
    prints_values = any(step.prints_result or "print_result" in step.block.names.reads for step in plan.steps)
    if not prints_values and plan.used_names.isdisjoint(("print", "display")):
        return ""
    if any(map(MAX_COLUMNS_PATTERN.search, sources)):
        return ""
    imports = [
        imported
        for section in plan.preamble.sections
        for statement in section.imports
        for imported in extract_imports(statement.node)
    ]
    alias = next((item.bound_name for item in imports if item.module == "pandas" and not item.member), "")
    uses_pandas = any(item.package == "pandas" for item in imports) or (
        "pandas" not in plan.used_names and any(map(library_names.FRAME_PRODUCER.matches, plan.used_names))
    )
    statement = f'{alias or "pandas"}.set_option("display.max_columns", 20)  # This is Jupyter\'s default.'
    return statement if uses_pandas else ""


def _generate_directory_expression(plan: ExportPlan, output_path: Path) -> str:
    """Return the source of a `Path` expression that evaluates to the notebook's directory.

    The path is relative to the exported file at `output_path`, so that it stays valid if a directory that
    holds both files is moved. The path is absolute only if the two files are on different drives.
    """
    export_directory_source = "Path(__file__).resolve().parent"
    notebook_directory = plan.notebook_path.resolve().parent
    if notebook_directory.anchor != output_path.resolve().anchor:
        return f"Path({format_literal(str(notebook_directory))})"
    path = Path(os.path.relpath(notebook_directory, output_path.resolve().parent)).as_posix()
    return export_directory_source if path == "." else f"{export_directory_source} / {format_literal(path)}"


def generate_globals_comment(plan: ExportPlan) -> str:
    has_globals = any(step.dataflow.shared_globals or step.dataflow.module_variables for step in plan.steps)
    return GLOBALS_COMMENT if has_globals else ""


def generate_parameters_dict(plan: ExportPlan) -> str:
    if not plan.parameters:
        return ""
    lines = [*filter(None, [format_wrapped_comment(plan.parameters_description)]), "PARAMETERS = {"]
    for parameter in plan.parameters:
        lines += [INDENT + line for line in parameter.comments]
        lines.append(f"{INDENT}{format_literal(parameter.name)}: {format_literal(parameter.default)},")
    return "\n".join([*lines, "}"])


def _join_with_blank_lines(fragments: Iterable[str]) -> str:
    text = previous = ""
    for fragment in fragments:
        if previous.startswith(CHDIR_HEADER) and fragment.startswith(CHDIR_HEADER):
            text += fragment.removeprefix(CHDIR_HEADER)
            continue
        if previous:
            text += "\n" * (1 + _count_blank_lines(previous, fragment))
        text += fragment
        previous = fragment
    return text + "\n"


def _count_blank_lines(*adjacent_fragments: str) -> int:
    """Return the number of blank lines between the two `adjacent_fragments`.

    The number is 2 if either is a function or a class. It is 1 if either has several lines, or is a
    docstring, a comment, an import or the assignment of `dag`. Otherwise it is 0.
    """
    if any(map(_is_definition, adjacent_fragments)):
        return 2
    needs_separation = any(
        "\n" in fragment or fragment.startswith(('"', "#", "import ", "from ", "dag = "))
        for fragment in adjacent_fragments
    )
    return 1 if needs_separation else 0


def _is_definition(fragment: str) -> bool:
    code_lines = (line for line in fragment.split("\n") if not line.startswith("#"))
    return next(code_lines, "").startswith(DEFINITION_PREFIXES)
