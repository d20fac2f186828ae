"""Lets a function's parameters be unbound or global, as a notebook's variables are."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature, unwrap
from threading import RLock
from typing import Any

UNSET = ...  # `UNSET` is the value of a variable that was deleted or never assigned.


def share(namespace: dict[str, Any], /, **variables: Any) -> None:
    """Bind `variables` in `namespace`, for functions that read them as globals."""
    namespace.update(
        {name: value for name, value in variables.items() if value is not UNSET}
    )


def uses_globals(function: Callable[..., Any]) -> Callable[..., Any]:
    """Delete the globals that each call of `function` adds.

    Classes are kept, because pickle finds the class of an instance by its name.
    """
    # A lock cannot be pickled, so this lock also keeps `wrapper` from being sent to
    # a worker process, which would not have this module's globals.
    lock = RLock()

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with lock:
            namespace = unwrap(function).__globals__
            initial_names = set(namespace)
            try:
                return function(*args, **kwargs)
            finally:
                for name in namespace.keys() - initial_names:
                    if not isinstance(namespace[name], type):
                        del namespace[name]

    return wrapper


def reads_globals(
    *names: str, optional: Sequence[str] = (), item: str = ""
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a function the further inputs `names`, which are globals during the call.

    The notebook's functions, or its calls of `eval`, look these variables up by name.
    The inputs in `optional` may be unbound, and `item` names the item of a map.
    """
    item_names = [item] if item else []
    global_names = [*item_names, *names, *optional]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        kind = Parameter.POSITIONAL_OR_KEYWORD
        parameters = [
            *(Parameter(name, kind) for name in item_names),
            *signature(function).parameters.values(),
            *(Parameter(name, kind) for name in names),
            *(Parameter(name, kind, default=UNSET) for name in optional),
        ]
        parameters.sort(key=lambda parameter: parameter.default is UNSET)
        parameter_names = [parameter.name for parameter in parameters]

        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
            variables = {name: arguments.pop(name, UNSET) for name in global_names}
            share(unwrap(function).__globals__, **variables)
            return function(**arguments)

        vars(wrapper)["__signature__"] = Signature(parameters)
        return uses_globals(wrapper)

    return decorate
