"""The state of an `xml.etree.ElementTree.Element`, which is native and has no `__dict__`."""

from typing import Any

ELEMENT_FIELDS = "tag", "text", "tail", "attrib"


def is_element_type(cls: type) -> bool:
    """Return False for `xml.dom.minidom.Element`, which the registry's name "xml.Element" also matches."""
    return hasattr(cls, "makeelement")


def create_lazy_fields(element: Any) -> None:
    """Read the fields of `element`, so that a later read does not change its pickle.

    An element holds the parser's text fragments until its text is read, and creates `attrib` on first access.
    """
    for name in ELEMENT_FIELDS:
        getattr(element, name)
