"""Find the inputs of SQL statements that are not in the database file: the clock and other files.

A statement reads another file through a view whose definition names that file.
"""

import re
from collections.abc import Iterable, Iterator

from nbdag.analysis.io_heuristics import QUOTED_STRING_PATTERN, looks_like_file

CLOCK_FUNCTION_PATTERN = re.compile(
    r"""
    \b(current_(local)?(date|time|timestamp)|localtime(stamp)?(?!'))\b  # 'localtime' is an SQLite modifier
    | \b(now|today|get_current_\w+|transaction_timestamp|date|time|datetime|julianday|unixepoch)\s*\(\s*\)
    | \bstrftime\s*\(\s*'[^']*'\s*\)
    | \b(date|time|datetime|julianday|unixepoch|strftime|timediff)\s*\(.*'now'
    """,
    re.VERBOSE | re.DOTALL,
)
# A statement matches `CLOCK_FUNCTION_PATTERN` only if it matches this pattern, which is ten times as fast.
CLOCK_HINT_PATTERN = re.compile(r"now|current_|time|\(\s*\)")


class StatementLog:
    """What the statements of one task read, directly or through the views that they name."""

    def __init__(self) -> None:
        self.reads_clock = False
        self._unused_definitions: dict[str, str] = {}  # The key is a view's name in lower case.
        self._used_definitions: list[str] = []

    def add_views(self, views: Iterable[tuple[str, str]]) -> None:
        """Add `views`, each of which is a name and the statement that defines that view."""
        self._unused_definitions.update((name.lower(), definition) for name, definition in views)

    def record_statement(self, statement: str) -> None:
        text = statement.lower()
        if not self.reads_clock and CLOCK_HINT_PATTERN.search(text):
            self.reads_clock = bool(CLOCK_FUNCTION_PATTERN.search(text))
        if self._unused_definitions:
            self.record_view_names(text)

    def record_view_names(self, text: str) -> None:
        """Pass the definition of each view that `text` names to `record_statement`."""
        text = text.lower()
        for name in [name for name in self._unused_definitions if name in text]:
            if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) and (
                definition := self._unused_definitions.pop(name, None)
            ):
                self._used_definitions.append(definition)
                self.record_statement(definition)

    def iter_view_sources(self) -> Iterator[str]:
        """Yield the quoted paths, glob patterns and URLs in the definitions of the views that were named."""
        for definition in self._used_definitions:
            yield from filter(looks_like_file, QUOTED_STRING_PATTERN.findall(definition))
