"""Bodies of decorated functions that delegate their work to a script: `bash=True` and `script=`."""

from collections.abc import Callable, Mapping
from copy import replace
from typing import Any

from nbdag.core.options import TaskOptions
from nbdag.execute.bash_body import run_bash
from nbdag.execute.function_body import FunctionBody
from nbdag.execute.output_capture import OutputDisplay
from nbdag.execute.script_body import ScriptBody
from nbdag.observe.context import CodeUnit
from nbdag.serialization.snapshot import Namespace


def create_function_body(
    function: Callable[..., Any], options: TaskOptions, result_name: str | None
) -> FunctionBody:
    """Return the body for `function`, of the type that `options` selects."""
    if options.bash:
        return BashFunctionBody(function, options, result_name)
    if options.script:
        return ScriptFunctionBody(function, options, result_name)
    return FunctionBody(function, options, result_name)


def infer_script_outputs(options: TaskOptions) -> TaskOptions:
    """Default `options.outputs` to the public names that `options.script` binds on every path."""
    if options.outputs is not None or options.map or not options.script:
        return options
    def_use = ScriptBody(options.script).def_use
    public_names = (name for name in def_use.definite_writes if not name.startswith("_"))
    return replace(options, outputs=tuple(name for name in public_names if name not in def_use.imports))


class BashFunctionBody(FunctionBody):
    """Runs the bash script that the function returns, with the function's arguments in the environment."""

    def __init__(self, function: Callable[..., Any], options: TaskOptions, result_name: str | None) -> None:
        super().__init__(function, options, result_name)
        self._has_arithmetic_code = False

    async def call_function(self, namespace: Namespace) -> Any:
        script = await super().call_function(namespace)
        if not isinstance(script, str):
            raise TypeError("a `bash` function must return its script, as a string")
        return run_bash(script, self.resolve_arguments(namespace))


class ScriptFunctionBody(FunctionBody):
    """Runs a Python script in place of the function, with the function's arguments as its globals."""

    def __init__(self, function: Callable[..., Any], options: TaskOptions, result_name: str | None) -> None:
        super().__init__(function, options, result_name)
        self._has_arithmetic_code = False
        self.path = str(options.script)

    def get_implicit_inputs(self) -> Mapping[str, object]:
        return {**super().get_implicit_inputs(), "<script>": ScriptBody(self.path).digest}

    def get_code_units(self, namespace: Namespace) -> list[CodeUnit]:
        return ScriptBody(self.path).get_code_units(namespace)

    async def call_function(self, namespace: Namespace) -> Any:
        script_globals = {"__name__": "__main__", **self.resolve_arguments(namespace)}
        result = await ScriptBody(self.path).run(script_globals, OutputDisplay())
        if self.output_names is None:
            return result
        for name in self.output_names:
            if name not in script_globals:
                raise NameError(f"{self.path} did not bind {name!r}, which is one of its `outputs`")
        values = tuple(script_globals[name] for name in self.output_names)
        return values[0] if len(values) == 1 else values
