"""Reads the values of a notebook's parameters, which the history records for each run."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from nbdag.core.errors import NbdagError
from nbdag.core.stat_signatures import build_stat_signature
from nbdag.engine.engine import Engine


class NotebookParameterReader:
    """Returns the values of the names that the saved notebook declares as parameters."""

    def __init__(self, engine: Engine, get_path: Callable[[], Path | None]) -> None:
        self._engine = engine
        self._get_path = get_path
        self._names: Collection[str] = ()
        self._file_signature: tuple[int, ...] | None = None

    def __call__(self) -> Mapping[str, object]:
        if not (path := self._get_path()):
            return {}
        try:
            if (signature := build_stat_signature(os.stat(path))) != self._file_signature:
                self._file_signature = signature
                self._names = _read_parameter_names(path)
        except OSError, NbdagError:  # the names that were last read still apply
            pass
        return self._engine.get_parameter_values(self._names) if self._names else {}


def _read_parameter_names(path: Path) -> Collection[str]:
    # Searching the bytes is far cheaper than parsing the notebook.
    if b"parameters" not in path.read_bytes():
        return ()
    from nbdag.notebook.files import read_notebook
    from nbdag.notebook.parameters import find_declared_parameters

    return find_declared_parameters(read_notebook(path))
