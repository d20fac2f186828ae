"""Preserves unevaluated SymPy expressions: SymPy's own pickle would load `2*(x + 1)` as `2*x + 2`."""

from functools import partial
from typing import Any

from nbdag.integrations import REDUCERS, UnpicklableValueError
from nbdag.serialization.reduction import Reduction


def _reduce_expression(expression: Any) -> Reduction | None:
    arguments = expression.args
    if not arguments or expression.func(*arguments) == expression:
        return None
    create_unevaluated = partial(expression.func, evaluate=False)
    if create_unevaluated(*arguments) != expression:
        raise UnpicklableValueError("an expression that would be simplified")
    return create_unevaluated, arguments


REDUCERS.register("sympy.Basic", _reduce_expression)
