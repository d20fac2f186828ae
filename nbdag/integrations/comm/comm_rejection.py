"""Refuses to pickle a Jupyter comm: pickling would succeed, but a copy has no link to the front end."""

from typing import NoReturn

from nbdag.integrations import REDUCERS, UnpicklableValueError


def _reject_comm(_comm: object) -> NoReturn:
    raise UnpicklableValueError("a live widget")


REDUCERS.register("comm.Comm", _reject_comm)
