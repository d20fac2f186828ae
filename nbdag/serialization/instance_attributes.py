"""Building blocks for the reducers of integrations that pickle an instance as its attributes."""

from collections.abc import Container
from typing import Any

from nbdag.serialization.reconstructors import create_uninitialized_instance, update_instance_dict
from nbdag.serialization.reduction import Reduction


def overrides_getstate(cls: Any) -> bool:
    return cls.__getstate__ is not object.__getstate__


def reduce_to_instance_dict(value: Any) -> Reduction:
    """Reduce `value` to its `__dict__`, bypassing its `__getstate__` and `__setstate__`."""
    return create_uninitialized_instance, (type(value),), vars(value), None, None, update_instance_dict


def has_default_pickling(cls: type) -> bool:
    """Return whether the pickled state of an instance of `cls` is exactly its attributes."""
    inherits_methods = all(
        getattr(cls, name) is getattr(object, name) for name in ("__reduce__", "__getstate__")
    )
    return inherits_methods and not issubclass(cls, list | dict | tuple | str)


def get_eager_attributes(value: Any, lazy_names: Container[str]) -> dict[str, Any]:
    """Return the attributes of `value` in sorted order, without `lazy_names` and without class defaults.

    A class default is an instance attribute whose value is identical to the class attribute of the same name.
    A library may assign such an attribute, or one of `lazy_names`, when `value` is merely read, and such an
    assignment must not change the fingerprint.
    """
    cls = type(value)
    return {
        name: attribute
        for name, attribute in sorted(vars(value).items())
        if name not in lazy_names and attribute is not getattr(cls, name, cls)
    }
