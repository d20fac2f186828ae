"""The protocol of a node's executable code: a cell, a function, a script or a bash script."""

from collections.abc import Callable, Coroutine, Mapping
from types import CodeType
from typing import Any, Protocol

from nbdag.execute.output_capture import OutputDisplay
from nbdag.observe.context import CodeUnit
from nbdag.serialization.snapshot import Namespace

RESULT_NAME = "<result>"  # the key of a task's result among its outputs


class NodeBody(Protocol):
    @property
    def digest(self) -> str:
        """A hash of the code that ignores comments and formatting."""

    @property
    def source_text(self) -> str:
        """The source, from which a diff is shown when `digest` changes."""

    @property
    def is_arithmetic(self) -> bool:
        """Whether the body applies only operators and pure builtins, such as `round`.

        If its inputs are scalars, such a body has no effect other than binding names.
        """

    @property
    def may_display(self) -> bool:
        """Whether the body may display a value, even if `is_arithmetic` is true."""

    @property
    def function(self) -> Callable[..., Any] | None:
        """The decorated function, or None for a cell."""

    @property
    def parameter_defaults(self) -> Mapping[str, object]:
        """The default of each named parameter of `function`, or `NoDefault`."""

    def get_code_object(self) -> CodeType | None:
        """Return the bytecode of the body, or None if the body has no Python code."""

    def get_implicit_inputs(self) -> Mapping[str, object]:
        """Return the inputs that are not in the namespace, such as a function's closure."""

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        """Return the code for observers to analyze, excluding the functions among the inputs."""

    def to_picklable(self) -> NodeBody:
        """Return an equivalent body that can be sent to a worker."""

    async def run(self, namespace: Namespace, output_display: OutputDisplay) -> object:
        """Bind the outputs in `namespace`, and return the result or `NoResult`."""


class NoResult:
    """The sentinel result of a cell that does not end with an expression. None is an ordinary result."""


def run_synchronously[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine`, which must never suspend, without an event loop.

    The engine's methods are coroutines only so that a cell can use top-level await.
    """
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a body awaited outside an event loop")
