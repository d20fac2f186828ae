"""Decide whether a task would access the same relative paths in another working directory."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePath

from nbdag.observe import audit_hooks
from nbdag.observe.context import ObservationContext


class RelocationCheck:
    """Collects the evidence that a task reached a file through the absolute path of `directory`.

    A library may convert a relative path to an absolute one, which is harmless. Any other absolute path
    inside `directory` would still name the original file when the task runs in a copy of the project, so
    checking the copy's file would not validate the result.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._absolute_paths: set[str] = set()  # The task passed these paths in absolute form.
        # A library built these absolute paths from relative paths.
        self._converted_paths: set[str] = set()
        self._is_directory_used = False

    def record_absolute_path(self, path: str) -> None:
        self._absolute_paths.add(path)

    def record_strings(self, texts: Iterable[str]) -> None:
        """Record whether any of `texts` contains `_directory`, since native code may open those paths."""
        self._is_directory_used = self._is_directory_used or any(
            self._directory in (os.path.expanduser(text) if text.startswith("~") else text) for text in texts
        )

    def record_directory_use(self) -> None:
        self._is_directory_used = True

    def record_library_getcwd(self) -> None:
        """Add to `_converted_paths` each relative path in a local variable of the caller of `getcwd`.

        A library calls `getcwd` in order to make such a path absolute.
        """
        frame = audit_hooks.find_caller_frame()
        for value in frame.f_locals.values() if frame else ():
            if isinstance(value, str | PurePath) and not os.path.isabs(value):
                self._converted_paths.add(os.path.normpath(os.path.join(self._directory, value)))

    def is_relocatable(self, context: ObservationContext, accessed_paths: Collection[str]) -> bool:
        self.record_strings(_iter_known_strings(context))
        if self._is_directory_used:
            return False
        prefix = os.path.join(self._directory, "")
        converted_prefixes = {os.path.join(path, "") for path in self._converted_paths} - {prefix}
        for path in self._absolute_paths.intersection(accessed_paths):
            path_prefix = os.path.join(os.path.normpath(path), "")
            is_converted = any(map(path_prefix.startswith, converted_prefixes))
            if not path_prefix.startswith(prefix):
                # A library converted a relative path that leads outside `_directory`, such as `../data`. That
                # path is stored in absolute form, whereas a copy of the project would access another file.
                if is_converted:
                    return False
            # A path inside the directory is harmless if a library converted it, or if it is an ancestor of a
            # converted path, since `realpath` inspects each ancestor.
            elif not (is_converted or any(other.startswith(path_prefix) for other in converted_prefixes)):
                return False
        return True


def _iter_known_strings(context: ObservationContext) -> Iterator[str]:
    yield from context.known_strings
    yield from context.file_patterns
    for snapshot in context.inputs.values():
        yield from snapshot.sampled_strings
