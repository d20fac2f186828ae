"""The integration for Dask, which keeps a collection's fingerprint the same across processes and runs."""

from typing import Any

from nbdag.serialization.extension_points import CONTENT_FINGERPRINTS

# In the key of a Dask task, this prefix is followed by a hash of the process id and of a file's metadata.
# Such a key is omitted from the fingerprint, because it differs between processes and the file observer
# already tracks the file.
READ_BLOCK_KEY_PREFIX = "read-block-"


def _get_task_content(task: Any) -> tuple[str, object]:
    is_read_block = isinstance(task.key, str) and task.key.startswith(READ_BLOCK_KEY_PREFIX)
    return "Dask task", (None if is_read_block else task.key, task.func, task.args, task.kwargs)


def _get_expression_content(expression: Any) -> tuple[str, object]:
    """Return the type and the operands of `expression`, but not the attributes that Dask caches on it."""
    return "Dask expression", (type(expression), expression.operands)


CONTENT_FINGERPRINTS.register("dask.Expr", _get_expression_content)
CONTENT_FINGERPRINTS.register("dask.Task", _get_task_content, inherited=False)
