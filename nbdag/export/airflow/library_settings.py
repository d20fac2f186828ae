"""Fails an Airflow task that uses a library which an upstream task has configured.

Each task has its own process, so the upstream task's setting would be missing without any error.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from nbdag.core.errors import NbdagError
from nbdag.observe.execution_trace import ExecutionTrace
from nbdag.observe.library_mutation import watch_library_writes

# The key is the dotted name of a library's variable, and the value names the task that set that variable.
LibrarySettings = Mapping[str, str]


@contextmanager
def watch_library_settings(
    packages: Collection[str], upstream_settings: LibrarySettings
) -> Iterator[list[str]]:
    """Yield a list that, after the block, names the variables of `packages` that the block has set.

    Raise `NbdagError` if the block ran code of a package that has one of `upstream_settings`.
    """
    variable_names: list[str] = []
    trace = ExecutionTrace()
    if not (watcher := watch_library_writes(trace, packages, ())):
        yield variable_names
        return
    trace.start()
    try:
        yield variable_names
    finally:
        trace.stop()
    for name, task_name in upstream_settings.items():
        if (package := name.partition(".")[0]) in trace.packages:
            raise NbdagError(
                f"this task uses {package}, and task {task_name!r} set `{name}` only in its own process. "
                "Move that setting to a plain cell with the tag `airflow-setup`, and export again. If no "
                f"other task needs the setting, add `parallel` to the header of {task_name!r}."
            )
    names = (write.qualified_name for write in watcher.writes)
    variable_names += [name for name in names if name.partition(".")[0] in packages]
