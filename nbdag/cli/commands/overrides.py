"""The commands that override invalidation: `pin`, `unpin`, `accept` and `remove`."""

from nbdag.cli import flags
from nbdag.cli.flags import Parameters, notebook_command
from nbdag.cli.frontend import Frontend, FrontendKind
from nbdag.core.errors import NbdagError
from nbdag.core.reasons import scheduling
from nbdag.core.states import TaskState

# These reasons mean that a task has never run, or was not looked up in the cache because a parent is out of
# date. `accept` raises an error for a task that remains stale or pending, unless it has one of these reasons.
NO_RESULT_REASON_TYPES = (
    scheduling.FirstRun,
    scheduling.NotRunYet,
    scheduling.ParentOutdated,
    scheduling.ParentWouldRun,
)


@notebook_command()
@flags.task_argument
@flags.parameter_options
def pin(frontend: Frontend, task: str, parameters: Parameters) -> None:
    """Keep a task's result although its code or inputs change."""
    engine = frontend.open_engine(parameters)
    frontend.refresh_statuses([task])
    engine.pin_task(task)
    frontend.show_message(f"{task} is pinned.")


@notebook_command()
@flags.task_argument
def unpin(frontend: Frontend, task: str) -> None:
    """Let a pinned task run again."""
    frontend.open_engine({}).unpin_task(task)
    frontend.show_message(f"{task} is not pinned.")


@notebook_command(needs_idle=True)
@flags.tasks_argument
@flags.parameter_options
def accept(frontend: Frontend, tasks: tuple[str, ...], parameters: Parameters) -> None:
    """Keep the stored results after an edit that does not affect them."""
    from nbdag.render.reuse_report import find_uncached_cause
    from nbdag.render.text import format_status_lines

    frontend.reserve_stdout()
    engine = frontend.open_engine(parameters)
    names = tasks or engine.graph.task_names
    if names and engine.accept_results(names).interrupted:
        raise KeyboardInterrupt
    statuses = {name: engine.get_status(name) for name in names}
    frontend.show_message(format_status_lines(statuses))
    if rejected_names := [
        name
        for name, status in statuses.items()
        if status.state in (TaskState.STALE, TaskState.PENDING)
        and not isinstance(status.reason, NO_RESULT_REASON_TYPES)
        and not find_uncached_cause(status)
    ]:
        raise NbdagError(
            f"cannot accept {', '.join(map(repr, rejected_names))}: an input outside the notebook changed. "
            "Run the task again, or keep its result with `pin`."
        )


@notebook_command(frontend_kinds=FrontendKind.KERNEL, needs_idle=True)
@flags.task_argument
def remove(frontend: Frontend, task: str) -> None:
    """Remove a task and the variables that it bound."""
    frontend.open_engine({}).remove_task(task)
    frontend.show_message(f"{task} is removed. Delete its cell too, or it will come back.")
