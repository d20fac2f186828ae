"""Select the directories to watch besides the working directory, which are those that the notebook names."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath

from nbdag.analysis.io_heuristics import iter_candidate_paths
from nbdag.core.module_classification import is_library_path
from nbdag.observe.context import ObservationContext
from nbdag.observe.files.signatures import is_system_path
from nbdag.serialization.builtin_containers import MAX_SAMPLED_STRINGS
from nbdag.serialization.object_graph import iter_strings

# A value with more strings than this is data and not configuration, so its strings are not searched.
MAX_CONFIGURATION_STRINGS = 100

# The keys are the string literals of plain cells that contain a path separator. A cell may pass such a path
# to a library, which then opens files there for a later task.
_plain_cell_literals: dict[str, None] = {}


def record_plain_cell_literals(literals: Iterable[str]) -> None:
    _plain_cell_literals.update((literal, None) for literal in literals if os.sep in literal)


def iter_task_paths(context: ObservationContext) -> Iterator[str]:
    """Yield the absolute form of each path among the strings and the inputs of the task."""
    values: list[object] = [*context.known_strings]
    for snapshot in context.inputs.values():
        values.append(snapshot.value)
        if len(snapshot.sampled_strings) <= MAX_CONFIGURATION_STRINGS:
            values += snapshot.sampled_strings
    return _iter_absolute_paths(values)


def iter_listed_directories(context: ObservationContext) -> Iterator[str]:
    """Yield the directories of the paths in each input that lists more paths than its snapshot has sampled.

    Only the sampled paths are checked one by one, so an access to any other must be seen in its directory.
    """
    for snapshot in context.inputs.values():
        strings = snapshot.sampled_strings
        if len(strings) >= MAX_SAMPLED_STRINGS and any(
            map(
                os.path.isfile,
                islice((text for text in strings if os.sep in text), MAX_CONFIGURATION_STRINGS),
            )
        ):
            directories = {text[: text.rfind(os.sep) + 1] for text in iter_strings(snapshot.value)}
            yield from filter(os.path.isdir, _iter_absolute_paths(directories))


def iter_notebook_paths(context: ObservationContext) -> Iterator[str]:
    """Yield the absolute form of each path that a variable holds or a plain cell contains."""
    variables = context.code_units[0].namespace.items() if context.code_units else ()
    values = [value for name, value in variables if not name.startswith("_")]
    return _iter_absolute_paths([*_plain_cell_literals, *values])


def is_watchable(directory: str) -> bool:
    """Return False if other programs open files in `directory` all the time.

    inotify cannot tell the accesses of those programs from the task's.
    """
    prefix = os.path.join(directory, "")
    return not (
        any(f"{shared}/".startswith(prefix) for shared in ("/tmp", "/var/log", os.path.expanduser("~")))
        or prefix.startswith(("/etc/", "/run/", "/bin/", "/lib/", "/usr/bin/", "/usr/lib/"))
        or directory == "/usr"
        or is_system_path(directory)
        or is_library_path(directory)
    )


def _iter_absolute_paths(values: Iterable[object]) -> Iterator[str]:
    texts = [str(value) for value in values if issubclass(type(value), str | PurePath)]
    paths = iter_candidate_paths(text for text in texts if os.sep in text)
    return (
        os.path.abspath(os.path.expanduser(path)) for path in paths if os.sep in path and "\0" not in path
    )
