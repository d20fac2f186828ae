"""The extension point through which integrations add their libraries' names to static analysis.

The exporter analyses source code without importing the libraries that it uses. These names therefore come
from one data-only module, and not from the integrations that load when their library is imported.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module

LIBRARY_NAMES_MODULE = "nbdag.integrations._library_names"


class NamePattern:
    """A category of function, attribute or module names. It is compiled on first use.

    `standard_names` holds whitespace-separated regular expressions for the standard library and for common
    naming conventions. The category also has the names of each category in `included`, and the names that
    `LIBRARY_NAMES_MODULE` lists for it.
    """

    def __init__(self, standard_names: str = "", *included: NamePattern) -> None:
        self._standard_names = standard_names
        self._included = included

    @cached_property
    def alternatives(self) -> frozenset[str]:
        """The regular expressions, one of which a name in this category matches in full."""
        tables: Mapping[str, Mapping[NamePattern, str]] = import_module(LIBRARY_NAMES_MODULE).NAMES_BY_LIBRARY
        library_names = " ".join(table.get(self, "") for table in tables.values())
        own_alternatives = frozenset(f"{self._standard_names} {library_names}".split())
        return own_alternatives.union(*(pattern.alternatives for pattern in self._included))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        """The union of the `alternatives` that are not identifiers. Identifiers are in `_plain_names`."""
        expressions = sorted(self.alternatives - self._plain_names)
        return re.compile("|".join(expressions) or "(?!)")

    @cached_property
    def _plain_names(self) -> frozenset[str]:
        return frozenset(filter(str.isidentifier, self.alternatives))

    def matches(self, name: str) -> bool:
        return name in self._plain_names or self._regex.fullmatch(name) is not None
