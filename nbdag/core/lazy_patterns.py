"""Module-level regular expressions that are compiled on first use, which keeps `import nbdag` fast."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return attribute


def compile_lazily(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a proxy for `re.compile(pattern, flags)`.

    Call the proxy's methods, because functions such as `re.match` do not accept it as a pattern.
    """
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))
