"""Maps the action name of each button to its handler."""

from collections.abc import Callable
from typing import Any

from nbdag.core.requests import RunRequest
from nbdag.kernel.session import Session


def _run_from_button(session: Session, **request_fields: Any) -> None:
    if autoreload := session.shell.magics_manager.registry.get("AutoreloadMagics"):
        # A button sends a silent execute request, for which IPython does not call the hook of `%autoreload`.
        autoreload.pre_run_cell(None)
    session.engine.run(RunRequest(origin="button", **request_fields))


BUTTON_ACTIONS: dict[str, Callable[..., object]] = {
    "run_all": _run_from_button,
    "run_to": lambda session, task: _run_from_button(session, targets=(task,)),
    "rerun": lambda session, task: _run_from_button(session, rerun_tasks=(task,)),
    "rerun_from": lambda session, task: _run_from_button(session, start_task=task),
    "pin": lambda session, task: session.engine.pin_task(task),
    "unpin": lambda session, task: session.engine.unpin_task(task),
    "cancel": lambda session: session.engine.cancel_remote_executions(),
}
