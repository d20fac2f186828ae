"""The body of a `script=` task: a Python file, which is reread whenever the task is scheduled."""

import ast
import linecache
import os
from functools import partial
from importlib.util import decode_source

from nbdag.analysis.def_use import analyze_def_use_with_fallback
from nbdag.core.def_use import DefUse
from nbdag.execute.cell_body import CellBody
from nbdag.execute.output_capture import OutputDisplay
from nbdag.serialization.snapshot import Namespace


class ScriptBody(CellBody):
    """Runs the file at `path` as a cell. A missing file or a syntax error is raised only by `run`."""

    def __init__(self, path: str, is_map_item: bool = False) -> None:
        self.path = path
        self.content = _read_script(path)
        try:
            source_text = decode_source(self.content or b"")
            tree = ast.parse(source_text)
        except SyntaxError, ValueError:
            source_text = repr(self.content)
            tree = None
        self.def_use = analyze_def_use_with_fallback(tree) if tree else DefUse()
        super().__init__(
            source_text,
            None if self.content is None else tree,
            partial(_parse_script, path, self.content),
            is_map_item=is_map_item,
            analysis_error=self.def_use.analysis_error,
        )

    def is_outdated(self) -> bool:
        """Return whether the file has changed since this body read it."""
        return _read_script(self.path) != self.content

    def to_picklable(self) -> ScriptBody:
        return self

    async def run(self, namespace: Namespace, output_display: OutputDisplay) -> object:
        shadowed_variables = {"__file__": namespace["__file__"]} if "__file__" in namespace else {}
        namespace["__file__"] = os.path.abspath(self.path)
        try:
            return await super().run(namespace, output_display)
        finally:
            namespace.pop("__file__", None)
            namespace.update(shadowed_variables)


def _read_script(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _parse_script(path: str, content: bytes | None) -> tuple[ast.Module, str, int]:
    if content is None:
        raise FileNotFoundError(f"the script {path!r} cannot be read from {os.getcwd()!r}")
    filename = os.path.abspath(path)
    linecache.checkcache(filename)
    return ast.parse(content, filename), filename, 0
