"""Implements `Dag.main`: a command line with the flags of `nbdag run`, and one flag for each parameter."""

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path

from nbdag.api.parameter_flags import build_parameter_option, parse_schedule_date
from nbdag.api.protocol import DagProtocol
from nbdag.cli.commands.run import run
from nbdag.cli.frontend import FrontendKind
from nbdag.cli.process_frontend import ProcessFrontend
from nbdag.cli.progress import run_with_progress
from nbdag.core.requests import RunReport, RunRequest
from nbdag.engine.engine import Engine
from nbdag.notebook.parameters import check_parameters_known
from nbdag.schedule import dates


def run_command_line(dag: DagProtocol, argv: Sequence[str] | None = None) -> None:
    """Run `dag` with the arguments `argv`. On failure, exit with the exit code of `nbdag run`."""
    frontend = ScriptFrontend(dag)
    command = copy(run)
    reserved_flags = {flag for parameter in run.params for flag in parameter.opts} | {"--help"}
    parameter_options = (
        build_parameter_option(name, default, frontend.flag_values, reserved_flags)
        for name, default in dag.parameters.items()
    )
    command.params = [*run.params, *filter(None, parameter_options)]
    try:
        exit_code = frontend.invoke_command(command, argv, os.path.basename(sys.argv[0]))
    finally:
        # A caller that passes `argv` may keep running, so the redirection of stdout by `--json` is undone.
        if argv is not None:
            frontend.release_stdout()
    if exit_code:
        sys.exit(exit_code)


class ScriptFrontend(ProcessFrontend):
    """The front end through which the `run` command drives a Dag of functions."""

    kind = FrontendKind.SCRIPT

    def __init__(self, dag: DagProtocol) -> None:
        super().__init__()
        self.dag = dag
        self.flag_values: dict[str, object] = {}  # These are the parameters given as `--name VALUE`.
        self.parameter_values: dict[str, object] = {}

    def get_parameter_defaults(self) -> Mapping[str, object]:
        return self.dag.parameters

    def open_engine(self, parameters: Mapping[str, object]) -> Engine:
        defaults = self.dag.parameters
        check_parameters_known(parameters, defaults)
        explicit_values = {**parameters, **self.flag_values}
        tick_dates = dates.read_tick_dates()
        # The dates of a scheduled run override a parameter's default. Outside a schedule, the current time is
        # used only for a date parameter without a default.
        self.parameter_values = {
            name: date
            for name, date in (tick_dates or dates.get_default_dates()).items()
            if name in defaults and (tick_dates or not defaults[name])
        }
        self.parameter_values |= explicit_values | {
            name: parse_schedule_date(name, explicit_values[name])
            for name in dates.DATE_PARAMETER_NAMES
            if name in explicit_values
        }
        self.dag.engine.secrets.add_parameters({**defaults, **explicit_values})
        self.secrets = self.dag.engine.secrets
        return self.dag.engine

    def run_request(self, request: RunRequest, out: Path | None = None) -> RunReport:
        return run_with_progress(
            self.dag.engine,
            partial(self.dag.run_request, params=self.parameter_values),
            request,
            self._format_traceback,
        )

    def _format_traceback(self, key: str) -> str:
        return "".join(traceback.format_exception(self.dag.engine.get_error(key)))
