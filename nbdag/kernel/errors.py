"""Formats the error of a task as a cell output, and opens the debugger on the error."""

import sys
from typing import Any

from nbdag.core.cell_outputs import CellOutput
from nbdag.core.errors import NbdagError
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.requests import RunRequest
from nbdag.engine.engine import Engine
from nbdag.render.reasons import format_reason

# IPython 9.19 passes highlighted source lines through Pygments a second time, and Pygments 3 then writes the
# escape character of each colour code as the text `^[`. This pattern matches that text.
ESCAPED_COLOUR_CODE_PATTERN = compile_lazily(r"\^\[(?=\[[\d;]*m)")


def build_error_output(shell: Any, error: BaseException) -> CellOutput:
    error_type = type(error)
    if isinstance(error, SyntaxError):
        lines = shell.SyntaxTB.structured_traceback(error_type, error, [])
    elif error_type.__name__ == "UsageError" or not error.__traceback__:
        lines = [f"{error_type.__name__}: {error}", *getattr(error, "__notes__", ())]
    else:
        lines = shell.InteractiveTB.structured_traceback(error_type, error, error.__traceback__, tb_offset=0)
    lines = [ESCAPED_COLOUR_CODE_PATTERN.sub("\x1b", line) for line in lines]
    return {"output_type": "error", "ename": error_type.__name__, "evalue": str(error), "traceback": lines}


def set_last_exception(error: BaseException) -> None:
    """Set `sys.last_exc` and its legacy equivalents, which `%debug` and `%tb` read."""
    vars(sys).update(
        last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__
    )


def debug_failed_task(shell: Any, engine: Engine, task: str | None) -> None:
    """Open the debugger on the error of `task`, or of the latest failed task if `task` is None.

    A task that failed in a worker is first run again in this process, because the debugger needs the task's
    stack frames, which existed only in the worker.
    """
    if task:
        engine.graph.get_task(task)
    failed_keys = [key for key in engine.graph.task_names if engine.get_error(key) and task in (key, None)]
    if not failed_keys:
        raise NbdagError(f"task {task!r} has not failed." if task else "no task has failed.")
    key = max(failed_keys, key=lambda key: engine.get_status(key).started_at)
    error = engine.get_error(key)
    if not error or not error.__traceback__:
        raise NbdagError(
            f"there is no line to stop at in {key!r}: {format_reason(engine.get_status(key).reason)}."
        )
    if engine.has_remote_result(key):
        engine.run(RunRequest((key,), runs_in_process=True, origin="magic"))
        if not (error := engine.get_error(key)):
            raise NbdagError(f"task {key!r} failed in a worker, but succeeded when it was run again here.")
    set_last_exception(error)
    shell.InteractiveTB.tb = error.__traceback__
    shell.debugger(force=True)
