"""Implements `%load_ext nbdag` and `%unload_ext nbdag`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from nbdag.core.errors import NbdagError
from nbdag.kernel.notebook_locator import get_client_notebook_path
from nbdag.kernel.session import Session, get_current_session
from nbdag.magics import dag, task
from nbdag.schedule import dates
from nbdag.widgets.lazy_connection import attach_frontend

_unload_callbacks = ExitStack()


def load_extension(shell: Any) -> None:
    """Register the magics and the completer with `shell`.

    A `Session` is created unless `shell` already has one, as it does under `nbdag run`.
    """
    session = get_current_session()
    if not session or session.shell is not shell:
        session = Session(shell, get_client_notebook_path(shell), track_file=True)
        _unload_callbacks.callback(session.close)
        session.engine.register_lazy_values(
            dict.fromkeys(dates.DATE_PARAMETER_NAMES, dates.get_default_dates)
        )
        session.register_earlier_cells()
    _unload_callbacks.callback(attach_frontend(session))
    for magic_kind, name, function in (
        ("cell", "task", task.run_task_magic),
        # IPython calls this line magic for a `%%task` that is not the first line of its cell.
        ("line", "%task", task.reject_misplaced_header),
        ("line", "dag", dag.run_dag_magic),
    ):
        magic = _wrap_magic(session, name, function)
        shell.register_magic_function(
            no_var_expand(magic) if magic_kind == "cell" else magic, magic_kind, name
        )
        _unload_callbacks.callback(shell.magics_manager.magics[magic_kind].pop, name, None)
    if completer := getattr(shell, "Completer", None):
        completer.custom_matchers.append(matcher := _create_completion_matcher(session))
        _unload_callbacks.callback(completer.custom_matchers.remove, matcher)


def unload_extension(shell: Any) -> None:
    _unload_callbacks.close()


def _wrap_magic(session: Session, name: str, function: Callable[..., object]) -> Callable[..., object]:
    """Return `function` as the magic `name`: bound to `session`, and raising IPython's `UsageError`."""

    def run_magic(*arguments: str) -> object:
        try:
            session.prepare_engine_access()
            return function(session, *arguments)
        except NbdagError as error:
            raise UsageError(str(error)) from None

    run_magic.__doc__ = function.__doc__
    run_magic.__name__ = name
    return run_magic


def _create_completion_matcher(session: Session) -> Callable[[Any], Any]:
    def match_completions(context: Any) -> Any:
        from IPython.core.completer import SimpleCompletion

        line = context.text_until_cursor.lstrip().replace("# task:", "%%task", 1)
        completions = []
        if line.startswith("%%task ") and context.cursor_line == 0:
            completions = task.complete_task_header(session, line)
        elif line.startswith("%dag "):
            completions = dag.complete_dag_line(session, line.removeprefix("%dag "))
        return {
            "completions": [SimpleCompletion(word, type="nbdag") for word in completions],
            "suppress": bool(completions),
        }

    vars(match_completions).update(matcher_api_version=2, matcher_priority=100, matcher_identifier="nbdag")
    return match_completions
