"""Refuses to pickle a pint quantity or unit of any `UnitRegistry` other than the application registry.

pint always unpickles into the application registry, so the loaded value would belong to the wrong registry.
"""

import sys
from typing import Any

from nbdag.integrations import REDUCERS, UnpicklableValueError


def _reject_foreign_registry(quantity: Any) -> None:
    # private API: pint.util:SharedRegistryObject()._REGISTRY
    if quantity._REGISTRY is not sys.modules["pint"].get_application_registry().get():
        raise UnpicklableValueError("units of a registry that is not the application's")


REDUCERS.register("pint.SharedRegistryObject", _reject_foreign_registry)
