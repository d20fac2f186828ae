"""Refuses to pickle IPython's shell: pickling would succeed, but a copy is not the running kernel."""

from typing import NoReturn

from nbdag.integrations import REDUCERS, UnpicklableValueError


def _reject_shell(_shell: object) -> NoReturn:
    raise UnpicklableValueError("the kernel")


REDUCERS.register("IPython.InteractiveShell", _reject_shell)
