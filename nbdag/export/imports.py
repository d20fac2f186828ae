"""Merges, groups and sorts imports in the style of isort and ruff."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from nbdag.export.source_editing import INDENT, MAX_LINE_CHARACTERS

ALWAYS_INSTALLED_PACKAGES = frozenset({*sys.stdlib_module_names, "nbdag"})
UNUSED_IMPORT_COMMENT = "  # noqa: F401"


@dataclass(frozen=True, slots=True)
class Import:
    module: str
    member: str | None = None
    alias: str | None = None
    comments: tuple[str, ...] = field(default=(), compare=False)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def bound_name(self) -> str:
        return self.alias or self.member or self.package

    def __str__(self) -> str:
        return (self.member or self.module) + (f" as {self.alias}" if self.alias else "")


def extract_imports(node: ast.stmt, comments: Iterable[str] = ()) -> list[Import]:
    """Return one `Import` per name that `node` imports. The first one carries `comments`."""
    match node:
        case ast.Import(names=aliases):
            imports = [Import(alias.name, alias=alias.asname) for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            module_path = "." * level + (module or "")
            imports = [Import(module_path, member=alias.name, alias=alias.asname) for alias in aliases]
        case _:
            return []
    imports[0] = replace(imports[0], comments=tuple(line for line in comments if "noqa" not in line))
    return imports


def parse_imports(code: str) -> list[Import]:
    return [imported for node in ast.parse(code).body for imported in extract_imports(node)]


def format_import_block(imports: Iterable[Import], used_names: Collection[str]) -> str:
    """Format `imports` as source.

    An import whose name is not in `used_names` is kept, with a `noqa` comment, since it may have side
    effects.
    """
    # The imports under one key of `imports_by_statement` become one statement, such as `from a import b, c`.
    imports_by_statement: dict[Import, list[Import]] = defaultdict(list)
    for imported in imports:
        imports_by_statement[
            imported if imported.alias or not imported.member else Import(imported.module, "")
        ].append(imported)
    lines_by_section: dict[int, list[str]] = defaultdict(list)
    for key in sorted(
        imports_by_statement, key=lambda key: _statement_sort_key(key, imports_by_statement[key])
    ):
        section = lines_by_section[_get_section_index(key.module)]
        if comments := dict.fromkeys(
            line for imported in imports_by_statement[key] for line in imported.comments
        ):
            section += ["", *comments] if section else comments
        section.append(
            _format_import_statement(sorted(set(imports_by_statement[key]), key=_member_sort_key), used_names)
        )
    return "\n\n".join("\n".join(lines_by_section[section]) for section in sorted(lines_by_section))


def _format_import_statement(members: list[Import], used_names: Collection[str]) -> str:
    module = members[0].module
    suffixes = [
        "" if imported.bound_name in used_names or module == "__future__" else UNUSED_IMPORT_COMMENT
        for imported in members
    ]
    if members[0].member is None:
        return f"import {members[0]}{suffixes[0]}"
    line = f"from {module} import {', '.join(map(str, members))}{max(suffixes)}"
    if len(line) <= MAX_LINE_CHARACTERS:
        return line
    rows = [f"{INDENT}{imported},{suffix}" for imported, suffix in zip(members, suffixes, strict=True)]
    return "\n".join([f"from {module} import (", *rows, ")"])


def _get_section_index(module: str) -> int:
    package = module.partition(".")[0]
    if package == "__future__":
        return 0
    return 1 if package in sys.stdlib_module_names else 2


def _natural_sort_key(text: str) -> list[str]:
    return [part.zfill(9) if part.isdigit() else part for part in re.findall(r"\d+|.", text.lower())]


def _member_sort_key(imported: Import) -> tuple[object, ...]:
    member = imported.member or ""
    is_capitalized = member[:1].isupper()
    is_constant = len(member) > 1 and member.isupper()
    return (
        not is_constant,
        not (is_constant or is_capitalized),
        _natural_sort_key(member),
        member,
        imported.alias or "",
    )


def _statement_sort_key(key: Import, members: list[Import]) -> tuple[object, ...]:
    return (
        key.member is not None,
        _natural_sort_key(key.module),
        key.module,
        min(map(_member_sort_key, members)),
    )
