"""One cell or function in the graph."""

from msgspec import Struct

from nbdag.core.def_use import DefUse
from nbdag.core.options import DEFAULT_OPTIONS, TaskOptions


class Node(Struct, frozen=True):
    """A task, whose `key` is its name, or a plain cell, whose `key` starts with `#`."""

    key: str
    def_use: DefUse
    source: str = ""  # The source excludes the header.
    options: TaskOptions = DEFAULT_OPTIONS
    is_task: bool = True

    @property
    def result_variable(self) -> str:
        """The variable for a task's result: `key`, normalized as Python normalizes an identifier."""
        if self.key.isascii():
            return self.key
        from unicodedata import normalize

        return normalize("NFKC", self.key)

    @property
    def label(self) -> str:
        """The name of the node in messages."""
        if self.key[0] != "#":
            return self.key
        lines = (line.strip() for line in self.source.splitlines())
        first_line = next((line for line in lines if line and not line.startswith("#")), "")
        # The label ends before the first equals sign or quote in `first_line`, because the text after it may
        # be a password, and labels are written to logs.
        end = min((index for index in map(first_line.find, "=\"'") if index >= 0), default=40)
        ellipsis = "…" if end < len(first_line) else ""
        return f"cell {first_line[:end].strip()}{ellipsis}"
