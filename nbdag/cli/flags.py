"""The arguments and options that several commands share."""

import os
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from nbdag.cli.click_extensions import Argument, Command, Option
from nbdag.cli.frontend import FrontendKind, RunFrontend

Callback = Callable[..., Any]
Parameters = Mapping[str, object]
NON_KERNEL_FRONTENDS = FrontendKind.SHELL | FrontendKind.SCRIPT
NAME_VALUE_OPTION_SETTINGS: dict[str, Any] = {
    "nargs": 2,
    "multiple": True,
    "metavar": "NAME VALUE",
    "frontend_kinds": NON_KERNEL_FRONTENDS,
}

option = partial(click.option, cls=Option)
parameters_file_option = partial(
    option, "-f", "--parameters-file", "parameter_files", type=Path, metavar="FILE", multiple=True
)


def notebook_command(**kwargs: Any) -> Callable[[Callback], Command]:
    """Declare a command that takes the `Frontend` first and, in a shell, requires the `NB` argument."""
    return lambda callback: click.command(cls=Command, **kwargs)(
        _create_notebook_argument("NB")(click.pass_obj(callback))
    )


def parameter_options(callback: Callback) -> Callback:
    """Add papermill's `-p`, `-r` and `-f`, which `callback` receives merged as `parameters`."""

    @option(
        "-p",
        "--parameter",
        "typed_values",
        **NAME_VALUE_OPTION_SETTINGS,
        help="Set a parameter: a number, True, False, None, or else a string.",
    )
    @option(
        "-r",
        "--raw-parameter",
        "raw_values",
        **NAME_VALUE_OPTION_SETTINGS,
        help="Set a parameter to a string.",
    )
    @parameters_file_option(
        frontend_kinds=NON_KERNEL_FRONTENDS,
        help="Set parameters from a YAML or JSON file, or from stdin with -.",
    )
    @wraps(callback)
    def invoke_with_parameters(
        frontend: RunFrontend,
        typed_values: Any = (),
        raw_values: Any = (),
        parameter_files: Any = (),
        **kwargs: Any,
    ) -> Any:
        from nbdag.notebook.parameters import merge_parameter_sources

        defaults = frontend.get_parameter_defaults() if parameter_files else {}
        parameters = merge_parameter_sources(typed_values, raw_values, parameter_files, defaults)
        return callback(frontend, parameters=parameters, **kwargs)

    return invoke_with_parameters


def worker_options(callback: Callback) -> Callback:
    jobs_option = option(
        "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Run up to N tasks concurrently."
    )
    return jobs_option(option("--on", metavar="ADDRESS", help="Run tasks on this Dask scheduler.")(callback))


def resolve_user_path(text: str) -> Path:
    """Make `text` absolute before a run changes the current directory.

    `~` is expanded here because no shell processes the arguments of `%dag`.
    """
    return Path(os.path.expanduser(text)).absolute()


def _set_notebook_path(ctx: click.Context, _: click.Parameter, text: str | None) -> None:
    ctx.obj.path = None if text is None else Path(text)


def _create_notebook_argument(metavar: str, required: bool = True) -> Callable[[Callback], Callback]:
    return click.argument(
        "nb",
        metavar=metavar,
        required=required,
        type=click.Path(readable=False),
        expose_value=False,
        callback=_set_notebook_path,
        cls=Argument,
        frontend_kinds=FrontendKind.SHELL,
    )


def output_option(help_text: str, **kwargs: Any) -> Callable[[Callback], Callback]:
    return option(
        "-o", "--out", "output_path", type=resolve_user_path, metavar="FILE", help=help_text, **kwargs
    )


optional_notebook_argument = _create_notebook_argument("[NB]", required=False)
task_argument = click.argument("task")
tasks_argument = click.argument("tasks", nargs=-1, metavar="[TASK]...")
json_option = option(
    "--json", "as_json", is_flag=True, frontend_kinds=NON_KERNEL_FRONTENDS, help="Print only JSON on stdout."
)
on_failure_option = partial(
    option, "--on-failure", metavar="COMMAND", help="A shell command that gets a failed run's JSON on stdin."
)
overwrite_option = option("--force", is_flag=True, help="Overwrite the output file if it exists.")
timezone_option = option(
    "--tz", metavar="ZONE", help="A time zone, such as Europe/Paris. The default is the local one."
)
