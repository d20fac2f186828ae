"""Imports jupytext without the slow dependencies that reading a percent file does not need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, reload
from types import ModuleType

from nbdag.core.patches import PatchSet
from nbdag.notebook.iri_grammar_stub import defer_iri_grammar_import

# jupytext imports these modules for the server's file manager. If such an import fails, jupytext binds the
# module's names to placeholders that raise the `ImportError`.
SERVER_MODULES = "jupytext.sync_contentsmanager", "jupytext.async_contentsmanager"
READER_PACKAGES = frozenset({"jupytext", "nbformat"})


@contextmanager
def import_reader_temporarily() -> Iterator[None]:
    """Provide a jupytext that can only read percent files, and that is imported in a quarter of the time.

    The schema validator of nbformat and the Markdown parser are left out. jupytext and nbformat are removed
    from `sys.modules` when the block exits, so that other code imports complete copies. The block must
    therefore run none of a notebook's code.
    """
    if not READER_PACKAGES.isdisjoint(sys.modules):
        yield
        return
    validator_stub = ModuleType("nbformat.validator")  # private API: nbformat.validator:validate
    vars(validator_stub).update(validate=None, ValidationError=ValueError)
    try:
        with PatchSet() as patches:
            patches.set_item(sys.modules, validator_stub.__name__, validator_stub)
            patches.set_item(sys.modules, "markdown_it", None)  # jupytext treats this package as optional.
            import_jupytext()
        yield
    finally:
        for module_name in list(sys.modules):
            if module_name.partition(".")[0] in READER_PACKAGES:
                del sys.modules[module_name]


def import_jupytext() -> None:
    """Import jupytext. The classes that need Jupyter's server are imported on their first access."""
    if "jupytext" in sys.modules:
        return
    with defer_iri_grammar_import(), PatchSet() as patches:
        for module_name in SERVER_MODULES:
            patches.set_item(sys.modules, module_name, None)
        jupytext = import_module("jupytext")
    members = vars(jupytext)
    server_names = [name for name in jupytext.__all__ if "contentsmanager" in name.replace("_", "").lower()]

    def load_server_member(name: str) -> object:
        if name not in server_names:
            raise AttributeError(f"module 'jupytext' has no attribute {name!r}")
        reload(jupytext)
        return members[name]

    for name in server_names:
        del members[name]
    members["__getattr__"] = load_server_member
