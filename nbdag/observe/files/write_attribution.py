"""Decide whether a cell, rather than another program, changed a file while the cell ran."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from nbdag.observe.context import ObservationContext
from nbdag.observe.files.database_files import open_without_unlocking
from nbdag.observe.files.signatures import get_stat_signature, remove_log_suffix
from nbdag.store.store import open_store

COMMAND_WORD_PATTERN = r"""[^\s'"<>|&;=()]+"""
BLOCK_BYTES = 512  # This is the unit of `ru_oublock` on Linux.
MAX_SCRIPT_BYTES = 1 << 18
PROCESS_START_EVENTS = ("os.system", "os.fork", "os.forkpty", "os.posix_spawn", "subprocess.Popen")


class _WriteCounts(NamedTuple):
    total_bytes: int  # This count includes the bytes that were written to pipes and terminals.
    storage_bytes: int  # This count is the size of the disk pages that were changed.


class ChildWriteDetector:
    """Compares the bytes that child processes wrote with the sizes of the files that changed.

    Linux does not tell which process changed a file, but it counts the bytes that each process writes. Only
    the children that ended after the first call of `record_process_start` are counted.
    """

    def __init__(self) -> None:
        self._has_children = False
        self._initial_counts: _WriteCounts | None = None

    def record_process_start(self, _arguments: object = ()) -> None:
        if not self._has_children:
            self._has_children = True
            # The store delays some writes and performs them on a timer thread. `_count_child_writes` cannot
            # tell the bytes of a finished thread from those of a child, so the delayed writes are performed
            # before counting starts.
            open_store().flush()
            self._initial_counts = _count_child_writes()

    def may_have_written(self, paths: Collection[str]) -> bool:
        """Return whether the children wrote enough bytes to account for all the files among `paths`.

        Without I/O counters, any child is assumed to have written enough.
        """
        if not (self._initial_counts and (counts := _count_child_writes())):
            return self._has_children
        total_bytes = counts.total_bytes - self._initial_counts.total_bytes
        storage_bytes = counts.storage_bytes - self._initial_counts.storage_bytes
        signatures = [signature for signature in map(get_stat_signature, paths) if type(signature) is tuple]
        file_bytes = sum(signature[0] for signature in signatures)
        # A file system with no block device of its own, such as tmpfs, may not count in `storage_bytes`.
        if not all(map(_has_block_device, paths)):
            storage_bytes = total_bytes
        return min(total_bytes, storage_bytes) >= max(file_bytes, 1)


def _has_block_device(path: str) -> bool:
    with suppress(OSError):
        return os.major(os.stat(path).st_dev) != 0
    return True


def _count_child_writes() -> _WriteCounts | None:
    """Return the counts of the reaped children, or None if they are unknown.

    `total_bytes` is the count of the process minus those of its running threads, so it also includes the
    threads that have ended.
    """
    for _ in range(10):  # The readings are repeated if a thread wrote or ended between them.
        with suppress(OSError):
            process_bytes = _read_written_bytes("/proc/self")
            thread_ids = os.listdir("/proc/self/task")
            thread_bytes = sum(_read_written_bytes(f"/proc/self/task/{name}") for name in thread_ids)
            if process_bytes == _read_written_bytes("/proc/self"):
                import resource  # Windows has no such module.

                block_count = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
                return _WriteCounts(process_bytes - thread_bytes, block_count * BLOCK_BYTES)
    return None


def _read_written_bytes(directory: str) -> int:
    with open(f"{directory}/io", "rb") as file:
        return int(file.read().partition(b"wchar:")[2].split()[0])


def collect_task_text(context: ObservationContext, script_paths: Iterable[str] = ()) -> str:
    """Return the strings in the code and inputs of `context`, and the text of scripts that they name."""
    texts = list(context.known_strings)
    for unit in context.code_units:
        texts += unit.facts.string_templates
        texts += (f"{magic.line} {magic.cell_body}" for magic in unit.facts.magic_calls)
    for snapshot in context.inputs.values():
        texts += snapshot.sampled_strings
        texts += (path for _, state in snapshot.connections for path in state.database_paths)
    words = re.findall(COMMAND_WORD_PATTERN, "\n".join(texts))
    return "\n".join([*texts, *iter_script_texts({*words, *script_paths})])


def is_path_mentioned(path: str, text: str) -> bool:
    """Return whether `text` may refer to `path`.

    That is the case if `text` contains the file's name, its stem or the name of its directory, or if `text`
    has a placeholder or a wildcard before the file's extension, as in `{name}.csv` or `*.csv`.
    """
    directory, name = os.path.split(remove_log_suffix(path))
    stem, extension = os.path.splitext(name)
    names = [name, stem] if directory == os.getcwd() else [name, stem, os.path.basename(directory)]
    pattern = rf"(?<![\w-])({'|'.join(map(re.escape, filter(None, names)))})(?![\w-])"
    if extension:
        pattern += rf"|(^|[}}*'\"]|\$\w+){re.escape(extension)}\b"
    return re.search(pattern, text, re.MULTILINE) is not None


def iter_script_texts(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if isinstance(signature := get_stat_signature(path), tuple) and signature[0] < MAX_SCRIPT_BYTES:
            with suppress(OSError, UnicodeDecodeError), open_without_unlocking(path) as file:
                yield file.read().decode()
