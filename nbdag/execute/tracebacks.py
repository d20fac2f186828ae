"""Rewrite tracebacks so that they show only the user's code, at the right lines."""

import linecache
from types import CodeType, TracebackType

from nbdag.core.module_classification import NBDAG_PATH_PREFIX


def strip_internal_frames(error: BaseException) -> BaseException:
    """Remove nbdag's frames from the traceback of `error`, and return `error`."""
    traceback: TracebackType | None = None
    for entry in reversed(_list_traceback_entries(error)):
        if not entry.tb_frame.f_code.co_filename.startswith(NBDAG_PATH_PREFIX):
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(traceback)


def fix_traceback_first_lines(error: BaseException) -> BaseException:
    """Correct `co_firstlineno` in the frames of `error`, which came from a worker, and return `error`.

    tblib, which pickles the worker's traceback, sets each function's first line to its failing line, so
    IPython would show the wrong context.
    """
    traceback: TracebackType | None = None
    for entry in reversed(_list_traceback_entries(error)):
        stub = _create_stub_entry(entry.tb_frame.f_code, entry.tb_lineno)
        traceback = TracebackType(traceback, stub.tb_frame, stub.tb_lasti, entry.tb_lineno)
    for chained_error in {error.__cause__, error.__context__}:
        if chained_error is not None:
            fix_traceback_first_lines(chained_error)
    return error.with_traceback(traceback)


def _list_traceback_entries(error: BaseException) -> list[TracebackType]:
    entries = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _create_stub_entry(code: CodeType, line_number: int) -> TracebackType:
    """Return a traceback entry whose frame is named like `code` and raised at `line_number`."""
    numbered_lines = enumerate(linecache.getlines(code.co_filename)[:line_number], 1)
    first_line = max((number for number, line in numbered_lines if f"def {code.co_name}(" in line), default=1)
    stub_code = compile("\n" * (line_number - first_line) + "1 / 0", code.co_filename, "exec")
    try:  # A frame object can be created only by executing code.
        exec(stub_code.replace(co_name=code.co_name, co_firstlineno=first_line), {})
    except ZeroDivisionError as error:
        return _list_traceback_entries(error)[-1]
    raise AssertionError("the stub did not raise")
