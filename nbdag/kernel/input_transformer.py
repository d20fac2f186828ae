"""Transforms a cell with a task header into a call that executes the task.

Unlike a standard cell magic, the header may be `# task:`, and the body may be empty or use `await`.
"""

import threading
from collections.abc import Callable
from typing import Any

from nbdag.core.header import split_header_and_body
from nbdag.core.lazy_patterns import compile_lazily
from nbdag.core.patches import PatchSet
from nbdag.kernel.nested_tasks import NestedTaskTransformer
from nbdag.kernel.task_calls import TaskCallSource, skip_task_call_compilation

AWAIT_PATTERN = compile_lazily(r"\bawait\b|\basync\s+(for|with)\b")


def contains_await(source: str) -> bool:
    return ("await" in source or "async" in source) and bool(AWAIT_PATTERN.search(source))


def install_task_transformer(shell: Any, may_await: Callable[[str], bool]) -> Callable[[], None]:
    """Patch `shell` to transform task cells, and return the function that removes the patches.

    `may_await` takes a cell's body, and returns whether the generated call must be asynchronous. The shell is
    patched because registering an IPython input transformer would add 10% to the overhead of a small task.
    """
    original_transform_cell = shell.transform_cell
    original_should_run_async = shell.should_run_async
    nested_task_transformer = NestedTaskTransformer(shell)
    # ipykernel runs the cells of a subshell on another thread. A task cell is nested in the running task, as
    # under `%run`, only if it is executed on the thread `thread_id`.
    thread_id = threading.get_ident()

    def transform_cell(source: str) -> Any:
        header, body = split_header_and_body(source)
        if session := getattr(shell, "nbdag_session", None):
            session.prepare_cell_transformation(source)
        if header is None or session is None:
            return original_transform_cell(source)
        if shell.nbdag_session.engine.is_running and threading.get_ident() == thread_id:
            return nested_task_transformer.transform_task(header, body)
        body = body or "\n"  # IPython rejects a cell magic with an empty body.
        if may_await(body):  # the task can then await objects that belong to the kernel's event loop
            return f"await get_ipython().nbdag_session.execute_task_cell_async({header!r}, {body!r})\n"
        return TaskCallSource.build(header, body)

    def should_run_async(raw_cell: str, **keywords: Any) -> Any:
        """Return False for a synchronous task cell at once. IPython would compile the cell to find out."""
        is_synchronous_task = type(keywords.get("transformed_cell")) is TaskCallSource
        return not is_synchronous_task and original_should_run_async(raw_cell, **keywords)

    patches = PatchSet()
    patches.set_attribute(shell, "transform_cell", transform_cell)
    patches.set_attribute(shell, "should_run_async", should_run_async)
    skip_task_call_compilation(shell, patches)
    return patches.restore
