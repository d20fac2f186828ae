"""The commands that compare runs: `sweep` and `compare`."""

import signal
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nbdag.cli import exit_codes, flags
from nbdag.cli.flags import notebook_command, option
from nbdag.cli.frontend import Frontend, FrontendKind

if TYPE_CHECKING:
    from nbdag.core.secrets import SecretSet
    from nbdag.results.sweep import CombinationOutcome

NameValuePairs = tuple[tuple[str, str], ...]
PAIR_SETTINGS: dict[str, Any] = {"nargs": 2, "multiple": True, "metavar": "NAME VALUE"}


@notebook_command(needs_idle=True)
@flags.tasks_argument
@option("-p", "--parameter", "typed_values", **PAIR_SETTINGS, help="Add a value, as for `run`. Repeat it.")
@option("-r", "--raw-parameter", "raw_values", **PAIR_SETTINGS, help="Add a value that is a string.")
@flags.parameters_file_option(help="Set fixed parameters from a YAML or JSON file.")
@option(
    "-j", "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Run N combinations at a time."
)
@flags.json_option
def sweep(
    frontend: Frontend,
    tasks: tuple[str, ...],
    typed_values: NameValuePairs,
    raw_values: NameValuePairs,
    parameter_files: tuple[Path, ...],
    jobs: int,
    as_json: bool = False,
) -> int:
    """Run each combination of parameter values, and compare the runs."""
    from nbdag.core.errors import NbdagError
    from nbdag.notebook.parameters import check_parameters_declared, merge_parameter_sources, parse_scalar
    from nbdag.results.sweep import Sweep, find_contended_file, group_values_by_name
    from nbdag.schedule.signals import handle_signals

    swept_values = group_values_by_name(
        [*((name, parse_scalar(text)) for name, text in typed_values), *raw_values]
    )
    if not swept_values:
        raise NbdagError("a sweep needs values. Repeat `-p NAME VALUE` for each value of a parameter.")
    fixed_values = merge_parameter_sources(files=parameter_files, defaults=frontend.get_parameter_defaults())
    values_by_name = group_values_by_name(fixed_values.items()) | swept_values
    notebook, scope = frontend.get_saved_notebook(), str(frontend.get_scope())
    check_parameters_declared(values_by_name, notebook)
    is_kernel = frontend.kind is FrontendKind.KERNEL
    parameter_sweep: Sweep = Sweep(
        notebook.path,
        scope,
        tasks,
        values_by_name,
        captures_output=is_kernel,
        on_finished=lambda outcome: frontend.show_note(_format_outcome(outcome, parameter_sweep.secrets)),
    )
    with nullcontext() if is_kernel else handle_signals(signal.default_int_handler, signal.SIGTERM):
        outcomes = parameter_sweep.run_combinations(jobs)
        if jobs > 1 and (path := find_contended_file(outcomes)):
            frontend.show_note(f"Several combinations write {path}, so they are checked one at a time.")
            parameter_sweep.discard_runs(outcomes)
            outcomes = parameter_sweep.run_combinations(1)
    _show_runs(frontend, scope, tuple(outcome.run_id for outcome in outcomes), as_json)
    return exit_codes.FAILED if any(outcome.response.error for outcome in outcomes) else exit_codes.SUCCESS


@notebook_command()
@click.argument("run_ids", nargs=-1, metavar="[RUN_ID]...")
@flags.json_option
def compare(frontend: Frontend, run_ids: tuple[str, ...], as_json: bool = False) -> None:
    """Show the parameters and scalar results that differ between runs."""
    _show_runs(frontend, str(frontend.get_scope()), run_ids, as_json)


def _show_runs(frontend: Frontend, scope: str, run_ids: tuple[str, ...], as_json: bool) -> None:
    import json

    from nbdag.results.comparison import compare_runs, select_runs, serialize_runs

    runs = select_runs(scope, run_ids)
    if as_json:
        frontend.show_message(json.dumps(serialize_runs(runs), indent=2))
        return
    table = compare_runs(runs)
    frontend.show_run_table(table)
    if not table.columns or not runs:
        frontend.show_note("No parameter or scalar result differs." if runs else "There are no runs yet.")


def _format_outcome(outcome: CombinationOutcome, secrets: SecretSet) -> str:
    from nbdag.core.secrets import SECRET_MASK, is_secret

    label = " ".join(
        f"{name}={SECRET_MASK if is_secret(name, value) else repr(value)}"
        for name, value in outcome.varied_parameters.items()
    )
    label = label or "the only combination"
    if error := outcome.response.error:
        return secrets.redact_text_and_literals(f"{outcome.output}✗ {label} · {error}")
    return secrets.redact_text_and_literals(f"✓ {label}")
