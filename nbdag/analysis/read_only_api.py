"""The extension point through which an integration lists the members that never mutate their object."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from nbdag.core.registry import ExtensionPoint


class ReadOnlyApi(Struct, frozen=True):
    """A library's rules for proving that code only reads its inputs.

    Omitting a read-only attribute costs only time: a task that uses that attribute has its inputs
    fingerprinted again after it runs.
    """

    read_only_attributes: frozenset[str]
    # These are keyword arguments that make a call mutate, such as `inplace`, and mutating methods that a
    # read-only method can call by name, as in `df.agg("pop")`.
    mutating_names: frozenset[str] = frozenset()
    # This is True if a function may write its result into a positional argument after the first, as
    # `np.sqrt(values, output)` does.
    has_positional_outputs: bool = False
    # This optional function takes a value and an attribute name. It returns whether the attribute only
    # selects a column of the value, as in `df.price`.
    is_column_attribute: Callable[[Any, str], bool] | None = None
    # These attributes build a table from Python objects, as `pd.DataFrame(rows)` does, or describe that
    # table, as `shape` does. Code that uses only these attributes of the library cannot mutate `rows`.
    constructor_attributes: frozenset[str] = frozenset()


READ_ONLY_APIS = ExtensionPoint[str, ReadOnlyApi]()  # The keys are top-level packages.

READ_ONLY_APIS.register(
    "builtins",
    ReadOnlyApi(
        frozenset({"copy", "count", "endswith", "get", "index", "items", "join", "keys", "lower"})
        | {"replace", "split", "startswith", "strip", "upper"},
        mutating_names=frozenset({"__import__", "delattr", "eval", "exec", "get_ipython", "getattr"})
        | {"globals", "insert", "locals", "pop", "setattr", "update", "vars"},
    ),
)
READ_ONLY_APIS.register(
    "datetime", ReadOnlyApi(frozenset({"date", "day", "hour", "month", "strftime", "year"}))
)
READ_ONLY_APIS.register("json", ReadOnlyApi(frozenset(), constructor_attributes=frozenset({"dumps"})))
