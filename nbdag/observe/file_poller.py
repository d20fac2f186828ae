"""Poll the files of a finished task for changes."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

from nbdag.observe import observations
from nbdag.observe.files.signatures import WAL_SUFFIXES
from nbdag.observe.observations import Observations

if TYPE_CHECKING:
    from nbdag.observe.files.directory_watch import DirectoryWatch

type PathPredicate = Callable[[str], bool]

MIN_WATCHED_PATHS = 50  # With fewer paths, polling with `stat` is faster than inotify.


class FilePoller:
    def __init__(self, recorded: Observations) -> None:
        self._recorded = recorded
        self._watch: DirectoryWatch | None = None
        if len(paths := observations.list_accessed_paths(recorded)) >= MIN_WATCHED_PATHS:
            from nbdag.observe.files.directory_watch import watch_paths

            self._watch = watch_paths(paths, observations.list_listed_directories(recorded))
        self._signatures = observations.read_path_signatures(recorded)

    @property
    def is_watched(self) -> bool:
        """Whether inotify reports the changes, so that a poll reads no signature unless a path changed."""
        return self._watch is not None

    @property
    def signature_keys(self) -> tuple[tuple[str, str], ...]:
        """A pair for each polled path: the kind of access, such as "file" or "probe", and the path."""
        return tuple(self._signatures)

    def poll_changed_paths(self) -> list[str]:
        """Return the files and listed directories that changed since the previous call."""
        if not self._signatures or (self._watch and not self._watch.has_events()):
            return []
        previous, self._signatures = self._signatures, observations.read_path_signatures(self._recorded)
        return [key[1] for key, signature in self._signatures.items() if signature != previous[key]]


def make_write_predicate(written_paths: Iterable[str]) -> PathPredicate:
    """Return a predicate that tells whether writing `written_paths` may have changed a given path.

    The predicate is true for each of `written_paths`, for its ancestor directories and for its write-ahead
    log.
    """

    @cache
    def collect_affected_paths() -> set[str]:
        paths: set[str] = set()
        for path in map(os.path.realpath, written_paths):
            paths.update(path + suffix for suffix in WAL_SUFFIXES)
            while path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths

    return lambda path: os.path.realpath(path) in collect_affected_paths()
