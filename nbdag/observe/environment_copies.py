"""Distinguish the reads that copy the whole environment from the read of a single variable."""

import os


class EnvironmentCopyDetector:
    """Recognizes a copy of `os.environ`, which iterates over the names and reads each one in order."""

    def __init__(self) -> None:
        self._remaining_names: list[str] = []  # The next expected name is last.

    def start_copy(self) -> None:
        """Expect a read of every variable, in order.

        Only an audit listener may call this method. Events are ignored while a listener runs, so the method's
        own iteration over `os.environ` is not recorded.
        """
        self._remaining_names = list(os.environ)[::-1]

    def consume_read(self, name: str) -> bool:
        """Return whether the read of `name` is part of a copy."""
        if self._remaining_names and self._remaining_names.pop() == name:
            return True
        self._remaining_names.clear()
        return False
