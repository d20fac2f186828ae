"""The body of a decorated function, whose parameters name the task's inputs."""

import builtins
import linecache
import opcode
from collections.abc import Callable, Mapping
from functools import cached_property
from types import BuiltinFunctionType, CodeType, CoroutineType, FunctionType
from typing import Any, Self

from nbdag.analysis.pure_builtins import PURE_BUILTIN_NAMES
from nbdag.core.options import TaskOptions
from nbdag.core.partial_outputs import get_failed_call_locals
from nbdag.execute.body import NoResult
from nbdag.execute.event_loop import await_coroutine
from nbdag.execute.output_capture import OutputDisplay
from nbdag.observe.code_units import CodeUnit, get_function_source
from nbdag.serialization.code_hash import compute_code_fingerprint
from nbdag.serialization.snapshot import Namespace

# A job's inputs hold the function itself under this name, so that the cache key covers the function's
# closure, defaults and globals.
FUNCTION_INPUT_NAME = "<function>"
# A function with one of these opcodes is not arithmetic. Each opcode indicates a loop, an attribute access,
# an import, or another use of a name besides reading a global.
NON_ARITHMETIC_OPCODES = frozenset(
    {*opcode.hasname, opcode.opmap["JUMP_BACKWARD"]} - {opcode.opmap["LOAD_GLOBAL"]}
)


class NoDefault:
    """The sentinel default of a required parameter."""


class FunctionBody:
    """A `NodeBody` that calls a function with arguments from the namespace."""

    may_display = False

    def __init__(
        self, function: Callable[..., Any], options: TaskOptions, result_name: str | None = None
    ) -> None:
        """`result_name` is the name in `options.outputs` that is also the task's result."""
        self.function = function
        self.output_names = options.outputs
        self.result_name = result_name
        is_simple = isinstance(function, FunctionType) and _is_simple_function(function)
        code = function.__code__ if is_simple else None
        self.positional_only_names, self.parameter_defaults = (
            _read_code_parameters(code) if code else _inspect_parameters(function)
        )
        self._builtin_names = code.co_names if code else ()
        # Code counts as arithmetic if it uses no closure, no attribute and no global other than a pure
        # builtin. The bytecode and the arguments then determine its result.
        self._has_arithmetic_code = bool(
            code and (not code.co_names or _uses_only_pure_builtins(code)) and not code.co_freevars
        )

    @property
    def is_arithmetic(self) -> bool:
        """Whether the function is pure arithmetic.

        This property is recomputed on each access, because a global that is defined later may shadow a
        builtin that the function calls.
        """
        return self._has_arithmetic_code and (
            not self._builtin_names or _resolves_to_builtins(self.function, self._builtin_names)
        )

    @cached_property
    def digest(self) -> str:
        code = self.get_code_object()
        code_digest = compute_code_fingerprint(code).digest if code else type(self.function).__qualname__
        return f"{code_digest} {self.result_name}" if self.result_name else code_digest

    @cached_property
    def source_text(self) -> str:
        code = self.get_code_object()
        return get_function_source(code, linecache.getlines(code.co_filename)) if code else ""

    def get_code_object(self) -> CodeType | None:
        return getattr(self.function, "__code__", None)

    def get_implicit_inputs(self) -> Mapping[str, object]:
        is_self_contained = self._has_arithmetic_code and not self._builtin_names
        return {} if is_self_contained else {FUNCTION_INPUT_NAME: self.function}

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        return []

    def to_picklable(self) -> Self:
        return self

    def resolve_arguments(self, namespace: Namespace) -> dict[str, Any]:
        """Return the function's arguments by parameter name, with their values from `namespace`.

        A name is missing from `namespace` if the task that would bind the name was skipped. That parameter
        gets its default value, or None if it has no default.
        """
        return {
            name: namespace.get(name, None if default is NoDefault else default)
            for name, default in self.parameter_defaults.items()
        }

    async def call_function(self, namespace: Namespace) -> Any:
        arguments = self.resolve_arguments(namespace)
        value = self.function(*map(arguments.pop, self.positional_only_names), **arguments)
        return await await_coroutine(value) if isinstance(value, CoroutineType) else value

    async def run(self, namespace: Namespace, output_display: OutputDisplay) -> object:
        if self.output_names is None:
            return await self.call_function(namespace)
        try:
            value = await self.call_function(namespace)
        except Exception as error:
            variables = get_failed_call_locals(self.function, error)
            namespace.update({name: variables[name] for name in self.output_names if name in variables})
            raise
        values = () if value is None else value
        if len(self.output_names) == 1:
            values = (value,)
        if not isinstance(values, tuple | list) or len(values) != len(self.output_names):
            raise TypeError(
                f"it must return one value for each of its outputs: {', '.join(self.output_names)}"
            )
        outputs = dict(zip(self.output_names, values, strict=True))
        namespace.update(outputs)
        if self.result_name:
            return outputs[self.result_name]
        return value if self.output_names else NoResult


def _uses_only_pure_builtins(code: CodeType) -> bool:
    """Return whether `code` has no loop, and names only globals that are in `PURE_BUILTIN_NAMES`."""
    return PURE_BUILTIN_NAMES.issuperset(code.co_names) and NON_ARITHMETIC_OPCODES.isdisjoint(
        code.co_code[::2]
    )


def _resolves_to_builtins(function: Any, names: tuple[str, ...]) -> bool:
    """Return whether each of `names` refers to the interpreter's own builtin in `function`."""
    for name in names:
        value = function.__globals__.get(name, function.__builtins__.get(name))
        if type(value) is not BuiltinFunctionType or value.__self__ is not builtins or value.__name__ != name:
            return False
    return True


def _is_simple_function(function: Any) -> bool:
    """Return whether `function` has no defaults, attributes or nested code objects."""
    has_nested_code = CodeType in map(type, function.__code__.co_consts)
    return not (function.__defaults__ or function.__kwdefaults__ or vars(function) or has_nested_code)


def _read_code_parameters(code: CodeType) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return what `_inspect_parameters` would for a function without defaults, but much faster."""
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names[: code.co_posonlyargcount], dict.fromkeys(names, NoDefault)


def _inspect_parameters(function: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the names of the positional-only parameters, and the default of every named parameter."""
    from annotationlib import Format
    from inspect import Parameter, signature

    variadic_kinds = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    # With its default `annotation_format`, `signature` would evaluate the annotations, cache them on
    # `function`, and raise an error for a forward reference.
    parameters = signature(function, annotation_format=Format.STRING).parameters
    named_parameters = [
        parameter for parameter in parameters.values() if parameter.kind not in variadic_kinds
    ]
    defaults = {
        parameter.name: NoDefault if parameter.default is parameter.empty else parameter.default
        for parameter in named_parameters
    }
    return tuple(
        parameter.name for parameter in named_parameters if parameter.kind is parameter.POSITIONAL_ONLY
    ), defaults
