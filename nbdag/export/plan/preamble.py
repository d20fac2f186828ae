"""Moves imports, constants, definitions and library settings from cells to the top of the exported module.

Moving a statement is called hoisting, and the hoisted statements form the preamble. A statement is hoisted
only if every cell would see the same values as in the notebook.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from nbdag.analysis.attribute_paths import get_attribute_path
from nbdag.core.def_use import DefUse
from nbdag.export.cells.block import BUILTIN_NAMES, CellBlock
from nbdag.export.cells.cost_estimation import is_seed_call
from nbdag.export.cells.purity import (
    DefinitionNode,
    find_possibly_mutated_names,
    is_constant,
    is_constant_name,
    is_flat_literal,
    is_immutable_definition,
    is_stateless,
)
from nbdag.export.cells.setup_statements import is_library_configuration, is_setup_statement
from nbdag.export.imports import ALWAYS_INSTALLED_PACKAGES, extract_imports
from nbdag.export.plan.statements import Statement, remove_statements, split_statements
from nbdag.export.source_editing import format_wrapped_comment
from nbdag.integrations import _export_names as library_names

# Code that matches this pattern may change which module a later import finds, or how that module initialises.
IMPORT_SIDE_EFFECT_PATTERN = re.compile(
    r"sys\.path|sys\.modules|addsitedir|chdir|set_folder|set_variable|putenv|load_dotenv|"
    r"environ\[[^\]]*\] *=(?!=)|"
    r"environ\.(update|setdefault)|(?<!style)\.use\(|\b(pip3?|conda|git|unzip|tar)['\" ]|"
    r"(['\"]|[;&] )make['\" ]|"
    r"(?<!run_script\()['\"][^'\"\n]*\.py\b"
)
IMPORT_PATH_PATTERN = re.compile(r"sys\.path|addsitedir")
DIRECTORY_CHANGE_PATTERN = re.compile(r"\b(chdir|set_folder)\(")
# A library setting that matches may resolve a path against the current directory.
RELATIVE_PATH_PATTERN = re.compile(
    rf"{IMPORT_PATH_PATTERN.pattern}|load_dotenv|cwd|abspath|resolve|open\(|[fF]ile|"
    r"(?<!set_option\()['\"][\w./-]*[./][\w-]+['\"]"
)


@dataclass(slots=True)
class PreambleSection:
    """A part of the preamble: `imports`, which may be sorted, followed by statements in notebook order."""

    imports: list[Statement] = field(default_factory=list)
    statement_sources: list[str] = field(default_factory=list)
    # If true, `imports` must run with the notebook's directory as the current directory: one of them imports
    # the user's own module, which may read files, or follows a change to `sys.path`, which may be relative.
    has_local_imports: bool = False
    # The statements at these indexes of `statement_sources` may use relative paths.
    path_dependent_indexes: set[int] = field(default_factory=set)


@dataclass(slots=True)
class Preamble:
    sections: list[PreambleSection]
    bound_names: set[str]
    has_local_imports: bool = False  # If true, the notebook imports modules from its own directory.
    # If true, a cell changes the current directory. In Jupyter, later imports then search the new directory.
    changes_directory: bool = False

    def parse_statements(self) -> list[ast.stmt]:
        """Return the statements of all sections other than their imports."""
        return ast.parse(
            "\n".join(text for section in self.sections for text in section.statement_sources)
        ).body


def hoist_preamble(
    blocks: Sequence[CellBlock],
    directory: Path,
    fixed_names: Collection[str],
    reserved_names: dict[str, str],
    is_imported_per_task: bool,
) -> tuple[list[CellBlock], Preamble]:
    """Return `blocks` without the hoisted statements, and the preamble that holds those.

    A statement that binds one of `fixed_names` is never hoisted. `reserved_names` maps each name that the
    generated code needs to a dotted path, as in `{"Path": "pathlib.Path"}`. A statement that binds such a
    name is hoisted only if it imports that path. `is_imported_per_task` is true for Airflow, where each task
    imports the module in its own process. All library settings but those of `logging` are then hoisted.
    Otherwise a setting is hoisted only if a later import may depend on it, as on `sys.path.append(...)`, so
    that importing the exported module has as few effects as possible.
    """
    statements = {block.cell_number: split_statements(block) for block in blocks}
    notebook = _NotebookBindings(blocks, statements, directory, fixed_names, reserved_names)
    if is_imported_per_task:
        notebook.fixed_packages.add("logging")
        notebook.hoists_seeds = True
        notebook.hoistable_settings.update(*statements.values())
    # A function can be hoisted only if the globals that it reads are hoisted, and those may be defined
    # further down. The first pass therefore assumes that every name is hoisted. Each further pass drops the
    # names that the previous pass did not hoist, until the assumption holds.
    assumed_hoisted_names = set(notebook.binding_statements)
    while (
        not assumed_hoisted_names
        <= (hoisting_pass := _HoistingPass(notebook, assumed_hoisted_names)).preamble.bound_names
    ):
        assumed_hoisted_names &= hoisting_pass.preamble.bound_names
    imported_packages = set[str]().union(*(_find_imported_packages(block.tree) for block in blocks))
    runs_scripts = any(block.node.options.script for block in blocks)
    hoisting_pass.preamble.has_local_imports = runs_scripts or any(
        map(notebook.is_local_package, imported_packages)
    )
    hoisting_pass.preamble.changes_directory = any(
        DIRECTORY_CHANGE_PATTERN.search(block.code) for block in blocks
    )
    return hoisting_pass.blocks, hoisting_pass.preamble


class _NotebookBindings:
    """The statements that bind each name in the notebook, and the names that cannot be hoisted."""

    def __init__(
        self,
        blocks: Sequence[CellBlock],
        statements: dict[int, list[Statement]],
        directory: Path,
        fixed_names: Collection[str],
        reserved_names: dict[str, str],
    ) -> None:
        self.blocks = blocks
        self.next_blocks = {block.cell_number: next_block for block, next_block in pairwise(blocks)}
        self.statements = statements
        self.directory = directory
        self.reserved_names = reserved_names
        self.binding_statements: dict[str, list[Statement]] = defaultdict(list)
        self.unhoistable_names = {*fixed_names}
        self.mutated_names: set[str] = set()
        self.fixed_packages: set[str] = set()  # The settings of these packages are never hoisted.
        # If false, a call such as `np.random.seed(0)` stays in its cell. A hoisted call would run once, when
        # the module is imported, and not on each run of the steps.
        self.hoists_seeds = False
        self.hoistable_settings = _find_import_prerequisites(
            [item for items in statements.values() for item in items]
        )
        self.node_keys = {block.node.key for block in blocks}
        self.branch_keys = {block.node.key for block in blocks if block.node.options.branch}
        for block in blocks:
            for statement in statements[block.cell_number]:
                # A name is not hoisted if it is read as a builtin or as a task's result before any statement
                # binds it. If `max = 3` moved to the top, an earlier `max(values)` would fail.
                self.unhoistable_names |= (
                    statement.names.reads.keys()
                    & (BUILTIN_NAMES | self.node_keys) - self.binding_statements.keys()
                )
                self.unhoistable_names |= statement.names.deletes
                for name in statement.names.writes:
                    self.binding_statements[name].append(statement)
            for node in ast.walk(block.tree):
                if isinstance(node, ast.Global):
                    self.unhoistable_names.update(node.names)
                if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                    self.mutated_names.update(get_attribute_path(node)[:1])
        self.imported_names = {
            name for name in self.binding_statements if self.is_bound_by_single_import(name)
        }
        self.import_paths = {name: path for block in blocks for name, path in block.names.imports.items()}
        # `definition_inputs` holds the global variables that the notebook's functions and classes read, and
        # the variables from which those or upper-case constants are computed. A definition can be hoisted
        # only if the variables that it reads are hoisted too.
        self.definition_inputs = set[str]().union(*(_get_deferred_reads(block.names) for block in blocks))
        for statement in reversed([item for items in statements.values() for item in items]):
            if isinstance(statement.node, DefinitionNode) or any(
                (name in self.definition_inputs or is_constant_name(name))
                and len(self.binding_statements[name]) == 1
                for name in statement.names.writes
            ):
                self.definition_inputs.update(statement.names.reads)
        # `lookup_names` are the variables that function bodies read and that all code uses in read-only ways,
        # such as indexing and iteration.
        self.lookup_names = set[str]().union(*(_get_deferred_reads(block.names) for block in blocks))
        self.lookup_names.difference_update(*(find_possibly_mutated_names(block.tree) for block in blocks))
        self.variable_names = {*self.binding_statements, *fixed_names, *(self.node_keys - BUILTIN_NAMES)}

    def is_bound_by_single_import(self, name: str) -> bool:
        import_paths = {statement.names.imports.get(name) for statement in self.binding_statements[name]}
        is_rebound = any(
            isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)
            for statement in self.binding_statements[name]
            for node in ast.walk(statement.node)
        )
        return (
            not is_rebound
            and None not in import_paths
            and len(import_paths) == 1
            and import_paths == {self.reserved_names.get(name, *import_paths)}
        )

    def is_local_package(self, package: str) -> bool:
        return is_local_package(self.directory, package)


class _HoistingPass:
    """One pass over the blocks, which assumes that `assumed_hoisted_names` end up in the preamble."""

    def __init__(self, notebook: _NotebookBindings, assumed_hoisted_names: set[str]) -> None:
        self.notebook = notebook
        self.assumed_hoisted_names = assumed_hoisted_names
        self.preamble = Preamble([PreambleSection()], set())
        # Each hoisted import adds its package to `imported_packages`.
        self.imported_packages = {*ALWAYS_INSTALLED_PACKAGES}
        # This stays true while every statement so far has been hoisted. Hoisting the next statement then
        # cannot move it ahead of a statement that remains in a cell.
        self.is_in_hoisted_prefix = True
        # This becomes true once a statement that remains in a cell affects later imports.
        self.has_import_side_effects = False
        self.has_changed_import_path = False
        # This becomes true once the preamble imports a module from the notebook's directory, or has a setting
        # other than `sys.path` that may affect later imports, such as an assignment to `os.environ`.
        self.has_import_settings = False
        self.is_setup_by_cell: dict[int, bool] = {}
        self.blocks = [self.hoist_block(block) for block in notebook.blocks]

    def hoist_block(self, block: CellBlock) -> CellBlock:
        options = block.node.options
        statements = self.notebook.statements[block.cell_number]
        is_optional = bool(
            options.when or options.trigger or self.notebook.branch_keys.intersection(options.deps)
        )
        hoisted_statements = []
        source_positions = []
        for statement in statements:
            if isinstance(statement.node, ast.Import | ast.ImportFrom):
                is_hoisted = self.hoist_import(statement, is_optional)
            elif is_hoisted := self.can_hoist(statement, block):
                sources = self.preamble.sections[-1].statement_sources
                source_positions.append((sources, len(sources)))
                self.append_statement(statement)
            if is_hoisted:
                hoisted_statements.append(statement)
                self.preamble.bound_names.update(statement.names.writes)
            else:
                self.is_in_hoisted_prefix = False
                self.has_import_side_effects |= bool(IMPORT_SIDE_EFFECT_PATTERN.search(statement.source))
        has_result_expression = (
            block.has_result_expression and bool(statements) and statements[-1] not in hoisted_statements
        )
        block = replace(
            block,
            code=remove_statements(block.code, hoisted_statements),
            has_result_expression=has_result_expression,
        )
        if source_positions and not block.tree.body and not block.node.is_task:
            # The whole cell was hoisted, so its description and its comments move with its first statement.
            sources, index = source_positions[0]
            sources[index] = "\n".join(
                filter(None, [format_wrapped_comment(block.description), block.code, sources[index]])
            )
            return replace(block, description="", code="")
        return block

    def append_statement(self, statement: Statement) -> None:
        section = self.preamble.sections[-1]
        section.statement_sources.append(statement.source)
        if not is_library_configuration(statement.node, self.notebook.imported_names):
            return
        code = ast.unparse(statement.node)
        # In `rcParams['font.size'] = 9`, the dotted string is an option's name. Such a key is removed from
        # `code`, so that it is not mistaken for a file name.
        if RELATIVE_PATH_PATTERN.search(re.sub(r"\['[\w.]+'\] =", "", code)):
            section.path_dependent_indexes.add(len(section.statement_sources) - 1)
        self.has_changed_import_path |= bool(IMPORT_PATH_PATTERN.search(code))
        if IMPORT_SIDE_EFFECT_PATTERN.search(code):
            self.preamble.sections.append(PreambleSection())
            self.has_import_settings |= not IMPORT_PATH_PATTERN.search(code)

    def hoist_import(self, statement: Statement, is_optional: bool) -> bool:
        """Add the import `statement` to the preamble if that is safe, and return whether it was added."""
        packages = _find_imported_packages(statement.node)
        is_local = any(map(self.notebook.is_local_package, packages))
        names = set(statement.names.writes)
        if not names <= self.notebook.imported_names or names & self.notebook.unhoistable_names:
            return False
        if not packages <= self.imported_packages and (self.has_import_side_effects or is_optional):
            return False
        sections = self.preamble.sections
        if is_local and len(sections) == 1:
            sections.append(PreambleSection())
        is_common = not self.has_import_settings and all(map(library_names.COMMON_PACKAGE.matches, packages))
        belongs_in_first_section = not is_local and (is_common or packages <= ALWAYS_INSTALLED_PACKAGES)
        sections[0 if belongs_in_first_section else -1].imports.append(statement)
        if not belongs_in_first_section and (is_local or self.has_changed_import_path):
            sections[-1].has_local_imports = True
        self.imported_packages |= packages
        self.has_import_settings |= is_local
        return True

    def can_hoist(self, statement: Statement, block: CellBlock) -> bool:
        notebook = self.notebook
        def_use = statement.names
        node = statement.node
        if any(
            len(notebook.binding_statements[name]) > 1
            or name in notebook.unhoistable_names
            or (name in notebook.reserved_names and name != "display")
            for name in def_use.writes
        ):
            return False
        if not def_use.reads.keys() & notebook.variable_names <= self.preamble.bound_names:
            return False
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            reads_only_hoisted_names = (
                _get_deferred_reads(def_use) & notebook.variable_names <= self.assumed_hoisted_names
            )
            return reads_only_hoisted_names and node.name not in notebook.mutated_names and is_stateless(node)
        if block.node.is_task or _get_deferred_reads(def_use):
            return False
        if isinstance(node, ast.Assign | ast.AnnAssign) and def_use.writes:
            if def_use.mutated_names or not notebook.mutated_names.isdisjoint(def_use.writes):
                return False
            is_immutable = is_immutable_definition(node.value, notebook.import_paths)
            is_module_constant = all(
                is_constant_name(name)
                or name in notebook.definition_inputs
                # A capitalized name, as in `Row = tuple[int, str]`, is taken for a type.
                or (is_immutable and name[0].isupper())
                for name in def_use.writes
            )
            if not is_module_constant and not self.is_constants_cell(block):
                return False
            if is_immutable:
                return True
            is_lookup_table = notebook.lookup_names.issuperset(def_use.writes) and is_flat_literal(node.value)
            return (is_lookup_table or is_constant(node.value)) and notebook.imported_names.isdisjoint(
                def_use.reads
            )
        return (
            self.is_in_hoisted_prefix
            and statement in notebook.hoistable_settings
            and notebook.fixed_packages.isdisjoint(
                notebook.import_paths.get(name, "").partition(".")[0] for name in def_use.reads
            )
            and is_library_configuration(node, notebook.imported_names)
            and not DIRECTORY_CHANGE_PATTERN.search(statement.source)
            and (notebook.hoists_seeds or not any(map(is_seed_call, ast.walk(node))))
        )

    def is_constants_cell(self, block: CellBlock) -> bool:
        """Return whether the assignments in `block` count as module constants, whatever their names are.

        They do if `block` has only setup statements, unless they seem to be the sample data of the next cell.
        That is assumed if `block` follows a statement that was not hoisted, and the next cell is a plain cell
        under the same heading that has other statements than setup.
        """
        next_block = self.notebook.next_blocks.get(block.cell_number)
        is_continued = (
            next_block
            and not self.is_in_hoisted_prefix
            and not next_block.node.is_task
            and next_block.section is block.section
            and not self.holds_only_setup(next_block)
        )
        return self.holds_only_setup(block) and not is_continued

    def holds_only_setup(self, block: CellBlock) -> bool:
        """Return whether `block` has only imports, definitions, settings and assignments that are hoisted."""
        if block.cell_number not in self.is_setup_by_cell:
            self.is_setup_by_cell[block.cell_number] = all(
                self.assumed_hoisted_names.issuperset(statement.names.writes)
                if isinstance(statement.node, ast.Assign | ast.AnnAssign) and statement.names.writes
                else is_setup_statement(statement.node, self.notebook.imported_names)
                for statement in self.notebook.statements[block.cell_number]
            )
        return self.is_setup_by_cell[block.cell_number]


def _find_import_prerequisites(statements: Sequence[Statement]) -> set[Statement]:
    """Return the leading `statements`, up to the last one that may affect a later import of a new package."""
    imported_packages = {*ALWAYS_INSTALLED_PACKAGES}
    prerequisite_count = setting_count = 0
    for index, statement in enumerate(statements):
        if not (packages := _find_imported_packages(statement.node)) <= imported_packages:
            prerequisite_count = setting_count
            imported_packages |= packages
        if IMPORT_SIDE_EFFECT_PATTERN.search(statement.source):
            setting_count = index + 1
    return set(statements[:prerequisite_count])


def is_local_package(directory: Path, package: str) -> bool:
    return (directory / f"{package}.py").is_file() or any((directory / package).glob("*.py"))


def _find_imported_packages(tree: ast.AST) -> set[str]:
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return {imported_name.package for node in statements for imported_name in extract_imports(node)}


def _get_deferred_reads(def_use: DefUse) -> frozenset[str]:
    return frozenset().union(*def_use.call_time_globals.values())
