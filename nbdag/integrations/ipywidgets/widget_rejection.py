"""Refuses to pickle a widget: pickling would succeed, but a copy has no link to the front end."""

from typing import NoReturn

from nbdag.integrations import REDUCERS, UnpicklableValueError


def _reject_widget(_widget: object) -> NoReturn:
    raise UnpicklableValueError("a live widget")


REDUCERS.register("ipywidgets.Widget", _reject_widget)
