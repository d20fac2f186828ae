"""The commands that run tasks."""

from pathlib import Path

import click

from nbdag.cli import exit_codes, flags
from nbdag.cli.flags import Parameters, notebook_command, option
from nbdag.cli.frontend import Frontend, FrontendKind, RunFrontend


@notebook_command(needs_idle=True)
@flags.tasks_argument
@flags.parameter_options
@option("--from", "start", metavar="TASK", help="Run this task and its descendants again, cached or not.")
@option("--force", is_flag=True, help="Ignore cached results.")
@flags.worker_options
@flags.output_option(
    "Write the executed notebook as .ipynb or .html, also after a failure.", frontend_kinds=FrontendKind.SHELL
)
@flags.on_failure_option(frontend_kinds=flags.NON_KERNEL_FRONTENDS)
@option("--push", is_flag=True, help="Then upload the results to the remote cache.")
@flags.json_option
def run(
    frontend: RunFrontend,
    tasks: tuple[str, ...],
    start: str | None,
    force: bool,
    jobs: int | None,
    on: str | None,
    parameters: Parameters,
    push: bool,
    output_path: Path | None = None,
    on_failure: str | None = None,
    as_json: bool = False,
) -> int:
    """Bring these tasks, or all of them, up to date."""
    from nbdag.cli.formatting import format_statuses_json
    from nbdag.core.requests import RunRequest

    watchdog = None
    if on_failure:
        from nbdag.cli.failure_watchdog import FailureWatchdog

        watchdog = FailureWatchdog(on_failure)
    # The `finally` block sees this value if the `try` block raises an error, such as for an invalid notebook.
    exit_code = exit_codes.FAILED
    try:
        if as_json:
            frontend.reserve_stdout()
        engine = frontend.open_engine(parameters)
        if watchdog:
            watchdog.set_scope(engine.scope)
        if push:
            from nbdag.cli.push import Push

            pending_push = Push(engine, frontend.show_note)
        report = frontend.run_request(
            RunRequest(tasks, start, force=force, worker_count=jobs, dask_scheduler=on), output_path
        )
        if as_json:
            frontend.show_message(format_statuses_json(report.statuses, engine.secrets))
        exit_code = exit_codes.get_exit_code(report)
    except KeyboardInterrupt:
        exit_code = exit_codes.INTERRUPTED
        raise
    finally:
        if watchdog:
            watchdog.finish(has_failed=exit_code == exit_codes.FAILED)
    if push and not report.interrupted:
        push_exit_code = pending_push.push_results(report.statuses)
        return exit_code or push_exit_code
    return exit_code


@notebook_command(needs_idle=True)
@flags.tasks_argument
@flags.parameter_options
def verify(frontend: Frontend, tasks: tuple[str, ...], parameters: Parameters) -> int:
    """Run tasks again, and compare each output with the stored one."""
    from nbdag.cli.formatting import build_verification_table, format_verification_summary
    from nbdag.core.requests import RunMode, RunRequest

    frontend.reserve_stdout()
    engine = frontend.open_engine(parameters)
    if not (targets := tasks or tuple(engine.graph.task_names)):
        frontend.show_message("No cell is a task, so there is nothing to verify.")
        return exit_codes.SUCCESS
    report = frontend.run_request(RunRequest(targets, mode=RunMode.VERIFY))
    if mismatches := [result for result in report.verification_results if result.verdict != "same"]:
        frontend.show_table(*build_verification_table(mismatches))
    frontend.show_message(format_verification_summary(report.verification_results))
    has_difference = any(result.verdict == "differs" for result in mismatches)
    return exit_codes.get_exit_code(report) or (exit_codes.FAILED if has_difference else exit_codes.SUCCESS)


@notebook_command(needs_idle=True)
@click.argument("task", required=False)
@flags.parameter_options
def debug(frontend: Frontend, task: str | None, parameters: Parameters) -> int:
    """Open the debugger where a task fails."""
    frontend.open_engine(parameters)
    return frontend.debug_task(task)


@notebook_command(frontend_kinds=FrontendKind.KERNEL, needs_idle=True)
def cancel(frontend: Frontend) -> None:
    """Cancel the tasks that are running in the background."""
    engine = frontend.open_engine({})
    running_tasks = ", ".join(engine.remote_tasks)
    engine.cancel_remote_executions()
    frontend.show_message(f"Cancelled {running_tasks}." if running_tasks else "No task is running.")
