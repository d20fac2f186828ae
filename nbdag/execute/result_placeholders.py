"""The objects that stand for deferred results in the shell's output history, such as in `_` and `Out`."""

from functools import cache


class ResultPlaceholder:
    def __init__(self, task: str) -> None:
        self.task = task

    def __repr__(self) -> str:
        return f"<the result of task {self.task!r}, which is not stored>"


@cache
def get_result_placeholder(task: str) -> ResultPlaceholder:
    """Return the same placeholder for each call with `task`."""
    return ResultPlaceholder(task)
