"""Class aliases: module attributes by which a class is pickled instead of by its own qualified name.

For example, `tqdm.auto.tqdm` refers to one class in a kernel and to another class in a terminal.
"""

import sys

from nbdag.core.registry import TypeExtensionPoint

type ClassAlias = tuple[str, str]  # The items are the names of a module and of its attribute.

# Each class maps to its alias. While the alias refers to that class, the class is fingerprinted and stored as
# the alias.
CLASS_ALIASES = TypeExtensionPoint[ClassAlias]()


def find_class_alias(cls: type) -> ClassAlias | None:
    if alias := CLASS_ALIASES.find(cls):
        module_name, name = alias
        if getattr(sys.modules.get(module_name), name, None) is cls:
            return alias
    return None
