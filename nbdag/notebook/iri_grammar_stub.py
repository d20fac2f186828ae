"""Speeds up the import of nbformat and jupytext by deferring the IRI grammar of jsonschema.

Wherever Jupyter's server is installed, jsonschema imports `rfc3987_syntax`, which takes a second to
build that grammar. No notebook schema uses the grammar.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from nbdag.core.patches import PatchSet

IRI_GRAMMAR_MODULE = "rfc3987_syntax"


@contextmanager
def defer_iri_grammar_import() -> Iterator[None]:
    """Substitute a stub for `rfc3987_syntax` that imports the real module on first use."""

    def is_valid_syntax(*arguments: object) -> object:
        return import_module(IRI_GRAMMAR_MODULE).is_valid_syntax(*arguments)

    with PatchSet() as patches:
        if IRI_GRAMMAR_MODULE not in sys.modules and find_spec(IRI_GRAMMAR_MODULE):
            stub_module = ModuleType(IRI_GRAMMAR_MODULE)
            vars(stub_module)["is_valid_syntax"] = is_valid_syntax
            patches.set_item(sys.modules, IRI_GRAMMAR_MODULE, stub_module)
        yield
