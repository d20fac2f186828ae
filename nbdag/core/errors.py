"""Errors that a user can cause. Each message says what happened, where, and what to do."""

from collections.abc import Iterable, Sequence


class NbdagError(Exception):
    """A usage error or an invalid notebook. Front ends show the message alone, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows instead of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class CycleError(NbdagError):
    """A dependency cycle. `path` starts and ends with the same task."""

    def __init__(self, path: Sequence[str]) -> None:
        super().__init__(f"these tasks wait for each other: {' → '.join(path)}. Remove one of their `deps=`.")
        self.path = tuple(path)


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean …?" with the closest of `choices` to `word`, or "" if none is close."""
    from difflib import get_close_matches

    close_matches = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {close_matches[0]!r}?" if close_matches else ""
